"""The tape loop: read one login's inputs from tape into the spool, write its outputs from there, and clear it."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from functools import partial

from django.db.models import F, QuerySet
from django.utils import timezone

from sites.claims import claim
from sites.database import CHUNK, chunks, delete_rows, update_rows
from sites.disks import is_full
from sites.errors import SiteFault
from sites.leases import Turn, soonest, until, wake
from sites.models import Login, Loop
from sites.places import tape_login_of
from sites.shells import call
from transfers import disks, queue, setbacks, settling, tasks, versions
from transfers.models import SPOOL, TAPE_KINDS, Spooled, Task, Transfer, path_of
from transfers.movers import Move, Moved
from transfers.movers.tape import TapeMover

State, Direction = Transfer.State, Transfer.Direction

MAX_WRITES = 2
# While one write runs, outputs are gathered for this long before another starts.
GATHER_FOR = timedelta(seconds=10)


def run(turn: Turn) -> float | None:
    login = turn.login
    running = _follow(turn)
    if not (states := set(Spooled.objects.filter(login=login).values_list("state", flat=True).distinct())):
        return tasks.next_look(turn, running)
    if (home := tape_login_of(login)) is None:
        raise SiteFault(versions.no_library(login))
    more = Spooled.State.REMOVING in states and _clear(turn, home)
    running += _start_reads(turn, home)
    later = _start_write(turn, home, running)
    if turn.lease.faults and Spooled.State.WANTED in states and not running:
        # Its reads gave up their room while it was held.
        turn.in_doubt = not turn.progressed
        wake(Loop.STORAGE)
    retries = [Spooled.objects.filter(login=login).exclude(state=Spooled.State.WANTED), _unwritten(login)]
    return soonest(0 if more else None, later, *map(setbacks.next_retry, retries), tasks.next_look(turn, running))


def _unwritten(login: Login) -> QuerySet[Transfer]:
    return Transfer.objects.filter(login=login, state=State.TAPE, direction=Direction.OUTPUT).order_by("id")


def _follow(turn: Turn) -> list[Task]:
    open_tasks = Task.objects.filter(login=turn.login, kind__in=TAPE_KINDS).select_related("home__site", "home__user")
    return tasks.follow(turn, list(open_tasks), _moves, _settle)


def _moves(task: Task) -> list[Move]:
    if task.kind == Task.Kind.WRITE:
        outputs = Transfer.objects.filter(task=task, state=State.ACTIVE).select_related("spooled").order_by("id")
        return [
            Move(it.id, it.spooled.path, path_of(it.exact_remote), "", it.size, "", it.checksum, it.cancel_requested)
            for it in outputs
        ]
    reading = Spooled.objects.filter(task=task, state=Spooled.State.READING).order_by("file__data_key", "id")
    rows = reading.values_list("id", "file__uri", "path", "size", "file__checksum")
    return [Move(id, path_of(uri), path, f"{path}.part", size, "", checksum) for id, uri, path, size, checksum in rows]


def _start_reads(turn: Turn, home: Login) -> list[Task]:
    """One task for each volume. The storage loop grants room to only so many at once."""
    granted = Spooled.objects.filter(setbacks.due(), login=turn.login, state=Spooled.State.GRANTED, file__isnull=False)
    by_volume = defaultdict(list)
    for file in granted:
        by_volume[file.volume].append(file)
    if not by_volume:
        return []
    if not home.site.jget:
        raise SiteFault(f"site {home.site} has no jget command to read from tape")
    claim(home, home.root, home.spool)

    def open_task(files: Sequence[Spooled]) -> Task | None:
        with queue.writing(turn):
            if not (ids := list(granted.filter(id__in=[each.id for each in files]).values_list("id", flat=True))):
                return None
            task = tasks.create(turn.login, home, Task.Kind.READ, inbound=True)
            reading = {"state": Spooled.State.READING, "task_id": task.id}
            update_rows(Spooled, {id: reading | {"path": f"{home.spool}/{id}"} for id in ids})
            return _checked(task, home)

    set_aside = partial(_set_aside, turn)
    opened = [task for files in by_volume.values() for task in setbacks.isolating(files, open_task, set_aside)]
    return _start(turn, home, opened)


def _start_write(turn: Turn, home: Login, running: list[Task]) -> float | None:
    """Adds the task to `running`. Returns when to try again, if that does not depend on the end of a task."""
    writes = [task.started_at for task in running if task.kind == Task.Kind.WRITE and not task.retry_at]
    if len(writes) >= MAX_WRITES or not (waiting := list(_unwritten(turn.login).filter(setbacks.due())[:CHUNK])):
        return None
    if writes and (wait := until(max(writes) + GATHER_FOR)):
        return wait
    claim(home, home.root)

    def open_task(outputs: Sequence[Transfer]) -> Task | None:
        with queue.writing(turn):
            if not (ids := [each.id for each in queue.still(outputs, State.TAPE)]):
                return None
            task = tasks.create(turn.login, home, Task.Kind.WRITE, inbound=False)
            Transfer.objects.filter(id__in=ids).update(state=State.ACTIVE, task=task, wait_reason="", retry_at=None)
            return _checked(task, home)

    opened = setbacks.isolating(waiting, open_task, lambda it, error: setbacks.set_transfers_aside(turn, [it], error))
    running += _start(turn, home, opened)
    return None


def _checked(task: Task, home: Login) -> Task:
    """A file for which no script can be written must not get into a task."""
    TapeMover(task.login, home).script(task, _moves(task))
    return task


def _start(turn: Turn, home: Login, opened: Sequence[Task | None]) -> list[Task]:
    for task in filter(None, opened):
        tasks.start(turn, TapeMover(turn.login, home), task, _moves)
    return list(filter(None, opened))


def _set_aside(turn: Turn, file: Spooled, error: Exception) -> None:
    setbacks.set_spooled_aside(turn, [file], error)


def _settle(task: Task, results: Mapping[int, Moved], interrupted: Collection[int]) -> None:
    if task.kind == Task.Kind.WRITE:
        settling.settle(task, results, interrupted)
    else:
        _settle_reads(task, results, interrupted)


def _settle_reads(task: Task, results: Mapping[int, Moved], interrupted: Collection[int]) -> None:
    reading = Spooled.objects.filter(task=task, state=Spooled.State.READING)
    if full := {id: moved.error for id, moved in results.items() if is_full(moved.error)}:
        _wait_for_room(task, [each for each in reading if each.id in full], min(full.values()))
        results = {id: moved for id, moved in results.items() if id not in full}
    files: dict[int | None, Moved] = {
        file_id: results[id] for id, file_id in reading.values_list("id", "file_id") if id in results
    }
    arrived = {"state": Spooled.State.PRESENT, "maybe_unused": True}
    update_rows(Spooled, {id: {"state": Spooled.State.REMOVING} if it.error else arrived for id, it in results.items()})
    if interrupted:
        # They go to the back of the queue, so that one bad volume does not stop the others.
        reading.update(state=Spooled.State.WANTED, tries=F("tries") + 1, maybe_unused=True, wanted_at=timezone.now())
    changes = {
        each.id: settling.failure(each, files[each.file_id]) if files[each.file_id].error else {"state": State.READY}
        for each in _awaiting(task.login_id, files)
    }
    queue.record({id: change | {"wait_reason": ""} for id, change in changes.items()})
    wake(Loop.STORAGE)
    if changes:
        wake(Loop.TRANSFER, task.login_id)


def _wait_for_room(task: Task, files: Sequence[Spooled], error: str) -> None:
    again = {"state": Spooled.State.WANTED, "maybe_unused": True}
    update_rows(Spooled, {each.id: again | setbacks.pause(each) for each in files})
    reason = f"waiting for room in the tape spool, since the disk is full: {error.rpartition(': ')[2]}"
    setbacks.explain_spooled(files, reason)
    disks.ran_out(task.login_id, SPOOL, error)
    disks.tell_of_full_disk(Loop.TAPE, task.login, reason)


def _awaiting(login_id: int, file_ids: Collection[int | None]) -> Sequence[Transfer]:
    waiting = Transfer.objects.filter(login_id=login_id, state=State.TAPE)
    return [each for ids in chunks(file_ids) for each in waiting.filter(file_id__in=ids)]


def _clear(turn: Turn, home: Login) -> bool:
    """Remove what is no longer wanted in the spool. Returns whether there may be more."""
    leaving = list(Spooled.objects.filter(setbacks.due(), login=turn.login, state=Spooled.State.REMOVING)[:CHUNK])
    setbacks.isolating(leaving, partial(_remove, turn, home), partial(_set_aside, turn))
    return len(leaving) == CHUNK


def _remove(turn: Turn, home: Login, leaving: Sequence[Spooled]) -> None:
    # An output has a directory to itself.
    paths = [each.path if each.file_id else posixpath.dirname(each.path) for each in leaving if each.path]
    home.shell().ask("", [call("rm", "-rf", "--one-file-system", "--", *chunk) for chunk in chunks(paths, 100)])
    with queue.writing(turn):
        delete_rows(Spooled.objects.filter(id__in=[each.id for each in leaving]))
        # These asked for a file while it was being removed.
        if late := _awaiting(turn.login.id, [each.file_id for each in leaving if each.file_id]):
            queue.record({each.id: {"state": State.READY} for each in late})
            wake(Loop.TRANSFER, turn.login.id)
        wake(Loop.STORAGE)

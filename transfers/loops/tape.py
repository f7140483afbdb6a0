"""The tape loop: read one login's inputs from tape into the spool, write its outputs from there, and clear it."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta

from django.db.models import F
from django.utils import timezone

from sites.claims import claim
from sites.database import CHUNK, chunks, delete_rows, update_rows
from sites.errors import SiteFault
from sites.leases import Turn, soonest, until, wake
from sites.models import Login, Loop
from sites.places import tape_login_of
from sites.shells import call
from transfers import queue, settling, tasks, versions
from transfers.models import TAPE_KINDS, Spooled, Task, Transfer, path_of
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
    return soonest(0 if more else None, later, tasks.next_look(turn, running))


def _follow(turn: Turn) -> list[Task]:
    open_tasks = Task.objects.filter(login=turn.login, kind__in=TAPE_KINDS).select_related("home__site", "home__user")
    return tasks.follow(turn, {task: _moves(task) for task in open_tasks}, _settle)


def _moves(task: Task) -> list[Move]:
    if task.kind == Task.Kind.WRITE:
        outputs = Transfer.objects.filter(task=task, state=State.ACTIVE).select_related("spooled").order_by("id")
        return [
            Move(it.id, it.spooled.path, path_of(it.remote), "", it.size, "", it.checksum, it.cancel_requested)
            for it in outputs
        ]
    reading = Spooled.objects.filter(task=task, state=Spooled.State.READING).order_by("file__data_key", "id")
    rows = reading.values_list("id", "file__uri", "path", "size", "file__checksum")
    return [Move(id, path_of(uri), path, f"{path}.part", size, "", checksum) for id, uri, path, size, checksum in rows]


def _start_reads(turn: Turn, home: Login) -> list[Task]:
    """One task for each volume. The storage loop grants room to only so many at once."""
    granted = Spooled.objects.filter(login=turn.login, state=Spooled.State.GRANTED, file__isnull=False)
    if not granted.exists():
        return []
    if not home.site.jget:
        raise SiteFault(f"site {home.site} has no jget command to read from tape")
    claim(home, home.root, home.spool)
    started = []
    with queue.writing(turn):
        by_volume = defaultdict(list)
        for spooled_id, volume in granted.values_list("id", "volume"):
            by_volume[volume].append(spooled_id)
        for ids in by_volume.values():
            started.append(task := tasks.create(turn.login, home, Task.Kind.READ, inbound=True))
            reading = {"state": Spooled.State.READING, "task_id": task.id}
            update_rows(Spooled, {id: reading | {"path": f"{home.spool}/{id}"} for id in ids})
    for task in started:
        TapeMover(turn.login, home).start(task, _moves(task))
    return started


def _start_write(turn: Turn, home: Login, running: list[Task]) -> float | None:
    """Adds the task to `running`. Returns when to try again, if that does not depend on the end of a task."""
    waiting = Transfer.objects.filter(login=turn.login, state=State.TAPE, direction=Direction.OUTPUT).order_by("id")
    writes = [task.started_at for task in running if task.kind == Task.Kind.WRITE]
    if len(writes) >= MAX_WRITES or not waiting.exists():
        return None
    if writes and (wait := until(max(writes) + GATHER_FOR)):
        return wait
    claim(home, home.root)
    with queue.writing(turn):
        if not (ids := list(waiting.values_list("id", flat=True)[:CHUNK])):
            return None
        running.append(task := tasks.create(turn.login, home, Task.Kind.WRITE, inbound=False))
        Transfer.objects.filter(id__in=ids).update(state=State.ACTIVE, task=task)
    TapeMover(turn.login, home).start(task, _moves(task))
    return None


def _settle(task: Task, results: Mapping[int, Moved], interrupted: Collection[int]) -> None:
    if task.kind == Task.Kind.WRITE:
        settling.settle(task, results, interrupted)
    else:
        _settle_reads(task, results, interrupted)


def _settle_reads(task: Task, results: Mapping[int, Moved], interrupted: Collection[int]) -> None:
    reading = Spooled.objects.filter(task=task, state=Spooled.State.READING)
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
    update_rows(Transfer, changes)
    wake(Loop.STORAGE)
    if changes:
        wake(Loop.TRANSFER, task.login_id)
    if any(change["state"] == State.FAILED for change in changes.values()):
        wake(Loop.ANALYSIS)


def _awaiting(login_id: int, file_ids: Collection[int | None]) -> Sequence[Transfer]:
    waiting = Transfer.objects.filter(login_id=login_id, state=State.TAPE)
    return [each for ids in chunks(file_ids) for each in waiting.filter(file_id__in=ids)]


def _clear(turn: Turn, home: Login) -> bool:
    """Remove what is no longer wanted in the spool. Returns whether there may be more."""
    leaving = list(Spooled.objects.filter(login=turn.login, state=Spooled.State.REMOVING)[:CHUNK])
    # An output has a directory to itself.
    paths = [each.path if each.file_id else posixpath.dirname(each.path) for each in leaving if each.path]
    home.shell().ask("", [call("rm", "-rf", "--one-file-system", "--", *chunk) for chunk in chunks(paths, 100)])
    with queue.writing(turn):
        delete_rows(Spooled.objects.filter(id__in=[each.id for each in leaving]))
        # These asked for a file while it was being removed.
        if late := _awaiting(turn.login.id, [each.file_id for each in leaving if each.file_id]):
            update_rows(Transfer, {each.id: {"state": State.READY} for each in late})
            wake(Loop.TRANSFER, turn.login.id)
        wake(Loop.STORAGE)
    return len(leaving) == CHUNK

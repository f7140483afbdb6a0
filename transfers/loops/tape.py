"""The tape loop: read one login's inputs from tape into the spool, write its outputs from there, and clear it."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from functools import partial

from django.db.models import F, QuerySet
from django.utils import timezone

from sites.db.bulk import delete_rows, update_rows
from sites.db.chunks import CHUNK, chunks
from sites.errors import SiteFault
from sites.logins.selection import tape_login_of
from sites.loops.leases import PassContext, soonest, until, wake
from sites.models import Login, Loop
from sites.shells import call
from sites.storage.claims import claim
from sites.storage.disks import is_full
from transfers import backoff, queue
from transfers.loops import task_results, tasks
from transfers.models import SPOOL, TAPE_KINDS, TAPE_READ, TAPE_WRITE, MoverTask, Spooled, Transfer, path_of
from transfers.movers import Move, Moved
from transfers.movers.tape.mover import TapeMover
from transfers.quotas import disks
from transfers.staging import versions

State, Direction = Transfer.State, Transfer.Direction

MAX_WRITES = 2
# While one write runs, outputs are gathered for this long before another starts.
GATHER_FOR = timedelta(seconds=10)


def run(ctx: PassContext) -> float | None:
    login = ctx.login
    running = _follow(ctx)
    if not (states := set(Spooled.objects.filter(login=login).values_list("state", flat=True).distinct())):
        return tasks.next_look(ctx, running)
    if (home := tape_login_of(login)) is None:
        raise SiteFault(versions.no_library(login))
    more = Spooled.State.REMOVING in states and _clear(ctx, home)
    running += _start_reads(ctx, home)
    later = _start_write(ctx, home, running)
    if ctx.lease.faults and Spooled.State.WANTED in states and not running:
        # Its reads gave up their room while it was held.
        ctx.in_doubt = not ctx.progressed
        wake(Loop.STORAGE)
    retries = [Spooled.objects.filter(login=login).exclude(state=Spooled.State.WANTED), _unwritten(login)]
    return soonest(0 if more else None, later, *map(backoff.next_retry, retries), tasks.next_look(ctx, running))


def _unwritten(login: Login) -> QuerySet[Transfer]:
    return Transfer.objects.filter(login=login, state=State.TAPE, direction=Direction.OUTPUT).order_by("id")


def _follow(ctx: PassContext) -> list[MoverTask]:
    open_tasks = MoverTask.objects.filter(login=ctx.login, kind__in=TAPE_KINDS).select_related(
        "home__site", "home__user"
    )
    return tasks.follow(ctx, list(open_tasks), _moves, _settle)


def _moves(task: MoverTask) -> list[Move]:
    if task.kind == TAPE_WRITE:
        outputs = Transfer.objects.filter(task=task, state=State.ACTIVE).select_related("spooled").order_by("id")
        return [
            Move(it.id, it.spooled.path, path_of(it.exact_remote), "", it.size, "", it.checksum, it.cancel_requested)
            for it in outputs
        ]
    reading = Spooled.objects.filter(task=task, state=Spooled.State.READING).order_by("file__data_key", "id")
    rows = reading.values_list("id", "file__uri", "path", "size", "file__checksum")
    return [Move(id, path_of(uri), path, f"{path}.part", size, "", checksum) for id, uri, path, size, checksum in rows]


def _start_reads(ctx: PassContext, home: Login) -> list[MoverTask]:
    """One task for each volume. The storage loop grants room to only so many at once."""
    granted = Spooled.objects.filter(backoff.due(), login=ctx.login, state=Spooled.State.GRANTED, file__isnull=False)
    by_volume = defaultdict(list)
    for file in granted:
        by_volume[file.volume].append(file)
    if not by_volume:
        return []
    if not home.site.jget:
        raise SiteFault(f"site {home.site} has no jget command to read from tape")
    claim(home, home.root, home.spool)

    def open_task(files: Sequence[Spooled]) -> MoverTask | None:
        with queue.writing(ctx):
            if not (ids := list(granted.filter(id__in=[each.id for each in files]).values_list("id", flat=True))):
                return None
            task = tasks.create(ctx.login, home, TAPE_READ, inbound=True)
            reading = {"state": Spooled.State.READING, "task_id": task.id}
            update_rows(Spooled, {id: reading | {"path": f"{home.spool}/{id}"} for id in ids})
            return _checked(task, home)

    set_aside = partial(_set_aside, ctx)
    opened = [task for files in by_volume.values() for task in backoff.isolating(files, open_task, set_aside)]
    return _start(ctx, home, opened)


def _start_write(ctx: PassContext, home: Login, running: list[MoverTask]) -> float | None:
    """Adds the task to `running`. Returns when to try again, if that does not depend on the end of a task."""
    writes = [task.started_at for task in running if task.kind == TAPE_WRITE and not task.retry_at]
    if len(writes) >= MAX_WRITES or not (waiting := list(_unwritten(ctx.login).filter(backoff.due())[:CHUNK])):
        return None
    if writes and (wait := until(max(writes) + GATHER_FOR)):
        return wait
    claim(home, home.root)

    def open_task(outputs: Sequence[Transfer]) -> MoverTask | None:
        with queue.writing(ctx):
            if not (ids := [each.id for each in queue.still(outputs, State.TAPE)]):
                return None
            task = tasks.create(ctx.login, home, TAPE_WRITE, inbound=False)
            Transfer.objects.filter(id__in=ids).update(state=State.ACTIVE, task=task, wait_reason="", retry_at=None)
            return _checked(task, home)

    opened = backoff.isolating(waiting, open_task, lambda it, error: backoff.set_transfers_aside(ctx, [it], error))
    running += _start(ctx, home, opened)
    return None


def _checked(task: MoverTask, home: Login) -> MoverTask:
    """A file for which no script can be written must not get into a task."""
    TapeMover(task.login, home).script(task, _moves(task))
    return task


def _start(ctx: PassContext, home: Login, opened: Sequence[MoverTask | None]) -> list[MoverTask]:
    for task in filter(None, opened):
        tasks.start(ctx, TapeMover(ctx.login, home), task, _moves)
    return list(filter(None, opened))


def _set_aside(ctx: PassContext, file: Spooled, error: Exception) -> None:
    backoff.set_spooled_aside(ctx, [file], error)


def _settle(task: MoverTask, results: Mapping[int, Moved], interrupted: Collection[int]) -> None:
    if task.kind == TAPE_WRITE:
        task_results.settle(task, results, interrupted)
    else:
        _settle_reads(task, results, interrupted)


def _settle_reads(task: MoverTask, results: Mapping[int, Moved], interrupted: Collection[int]) -> None:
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
        each.id: task_results.failure(each, files[each.file_id])
        if files[each.file_id].error
        else {"state": State.READY}
        for each in _awaiting(task.login_id, files)
    }
    queue.record({id: change | {"wait_reason": ""} for id, change in changes.items()})
    wake(Loop.STORAGE)
    if changes:
        wake(Loop.TRANSFER, task.login_id)


def _wait_for_room(task: MoverTask, files: Sequence[Spooled], error: str) -> None:
    again = {"state": Spooled.State.WANTED, "maybe_unused": True}
    update_rows(Spooled, {each.id: again | backoff.pause(each) for each in files})
    reason = f"waiting for room in the tape spool, since the disk is full: {error.rpartition(': ')[2]}"
    backoff.explain_spooled(files, reason)
    disks.ran_out(task.login_id, SPOOL, error)
    disks.tell_of_full_disk(Loop.TAPE, task.login, reason)


def _awaiting(login_id: int, file_ids: Collection[int | None]) -> Sequence[Transfer]:
    waiting = Transfer.objects.filter(login_id=login_id, state=State.TAPE)
    return [each for ids in chunks(file_ids) for each in waiting.filter(file_id__in=ids)]


def _clear(ctx: PassContext, home: Login) -> bool:
    """Remove what is no longer wanted in the spool. Returns whether there may be more."""
    leaving = list(Spooled.objects.filter(backoff.due(), login=ctx.login, state=Spooled.State.REMOVING)[:CHUNK])
    backoff.isolating(leaving, partial(_remove, ctx, home), partial(_set_aside, ctx))
    return len(leaving) == CHUNK


def _remove(ctx: PassContext, home: Login, leaving: Sequence[Spooled]) -> None:
    # An output has a directory to itself.
    paths = [each.path if each.file_id else posixpath.dirname(each.path) for each in leaving if each.path]
    home.shell().ask("", [call("rm", "-rf", "--one-file-system", "--", *chunk) for chunk in chunks(paths, 100)])
    with queue.writing(ctx):
        delete_rows(Spooled.objects.filter(id__in=[each.id for each in leaving]))
        # These asked for a file while it was being removed.
        if late := _awaiting(ctx.login.id, [each.file_id for each in leaving if each.file_id]):
            queue.record({each.id: {"state": State.READY} for each in late})
            wake(Loop.TRANSFER, ctx.login.id)
        wake(Loop.STORAGE)

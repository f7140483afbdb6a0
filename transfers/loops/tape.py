"""The tape loop: read one login's inputs from tape into the spool, write its outputs from there, and clear it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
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
from sites.storage.claims import claim
from sites.storage.disks import is_full
from transfers import backoff, queue, states
from transfers.loops import task_results, tasks
from transfers.models import SPOOL, TAPE_KINDS, TAPE_READ, TAPE_WRITE, MoverTask, Spooled, Transfer
from transfers.movers import INTERRUPTED, RETURNED
from transfers.movers.tape import no_library, spool
from transfers.movers.tape.mover import TapeMover
from transfers.quotas import disks

State, Direction = Transfer.State, Transfer.Direction

MAX_WRITES = 2
# While one write runs, outputs are gathered for this long before another starts.
GATHER_FOR = timedelta(seconds=10)


def run(ctx: PassContext) -> float | None:
    login = ctx.login
    open_tasks = MoverTask.objects.filter(login=login, kind__in=TAPE_KINDS).select_related("home__site", "home__user")
    running = tasks.follow(ctx, list(open_tasks), spool.moves_of, _settle)
    if not (spooled := set(Spooled.objects.filter(login=login).values_list("state", flat=True).distinct())):
        return tasks.next_poll(ctx, running)
    if (home := tape_login_of(login)) is None:
        raise SiteFault(no_library(login))
    more = Spooled.State.REMOVING in spooled and _clear(ctx, home)
    running += _start_reads(ctx, home)
    later = _start_write(ctx, home, running)
    if ctx.lease.faults and Spooled.State.WANTED in spooled and not running:
        # The login's reads gave up their room while it was blocked.
        ctx.in_doubt = not ctx.progressed
        wake(Loop.STORAGE)
    retries = [Spooled.objects.filter(login=login).exclude(state=Spooled.State.WANTED), _unwritten(login)]
    return soonest(0 if more else None, later, *map(backoff.next_retry, retries), tasks.next_poll(ctx, running))


def _unwritten(login: Login) -> QuerySet[Transfer]:
    return Transfer.objects.filter(login=login, state=State.TAPE, direction=Direction.OUTPUT).order_by("id")


def _start_reads(ctx: PassContext, home: Login) -> list[MoverTask]:
    """Start one task for each volume that has been granted room. The storage loop limits how many have."""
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

    set_aside = partial(backoff.set_spooled_aside, ctx)
    opened = [task for files in by_volume.values() for task in backoff.isolating(files, open_task, set_aside)]
    return _start(ctx, home, opened)


def _start_write(ctx: PassContext, home: Login, running: list[MoverTask]) -> float | None:
    """Perhaps start a write, and add it to `running`. Return the seconds to wait if outputs are being gathered."""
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
            states.activate(ids, State.TAPE, task)
            return _checked(task, home)

    running += _start(ctx, home, backoff.isolating(waiting, open_task, partial(backoff.set_transfers_aside, ctx)))
    return None


def _checked(task: MoverTask, home: Login) -> MoverTask:
    """Raise if no script can be written for the task, which keeps the bad file out of it."""
    TapeMover(task.login, home).script(task, spool.moves_of(task))
    return task


def _start(ctx: PassContext, home: Login, opened: Sequence[MoverTask | None]) -> list[MoverTask]:
    for task in filter(None, opened):
        tasks.start(ctx, TapeMover(ctx.login, home), task, spool.moves_of)
    return list(filter(None, opened))


def _settle(task: MoverTask, results: tasks.Results) -> None:
    (task_results.settle if task.kind == TAPE_WRITE else _settle_reads)(task, results)


def _settle_reads(task: MoverTask, results: tasks.Results) -> None:
    interrupted = {id for id, moved in results.items() if moved is INTERRUPTED or moved is RETURNED}
    results = {id: moved for id, moved in results.items() if id not in interrupted}
    reading = Spooled.objects.filter(task=task, state=Spooled.State.READING)
    if full := {id: moved.error for id, moved in results.items() if is_full(moved.error)}:
        _wait_for_room(task, [each for each in reading if each.id in full], min(full.values()))
        results = {id: moved for id, moved in results.items() if id not in full}
    by_file = {file_id: results[id] for id, file_id in reading.values_list("id", "file_id") if id in results}
    arrived: states.Values = {"state": Spooled.State.PRESENT, "maybe_unused": True}
    unusable: states.Values = {"state": Spooled.State.REMOVING}
    update_rows(Spooled, {id: unusable if moved.error else arrived for id, moved in results.items()})
    if interrupted:
        # Interrupted reads go to the back of the queue, so that one bad volume does not stop the others.
        reading.update(state=Spooled.State.WANTED, tries=F("tries") + 1, maybe_unused=True, wanted_at=timezone.now())
    changes = {}
    for transfer in _awaiting(task.login_id, by_file):
        moved = by_file[transfer.file_id or 0]
        changes[transfer.id] = task_results.failure(transfer, moved) if moved.error else {"state": State.READY}
    states.move_each(State.TAPE, {id: values | {"wait_reason": ""} for id, values in changes.items()})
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
    """Remove the files that are no longer wanted in the spool. Return whether there may be more."""
    leaving = list(Spooled.objects.filter(backoff.due(), login=ctx.login, state=Spooled.State.REMOVING)[:CHUNK])
    backoff.isolating(leaving, partial(_remove, ctx, home), partial(backoff.set_spooled_aside, ctx))
    return len(leaving) == CHUNK


def _remove(ctx: PassContext, home: Login, leaving: Sequence[Spooled]) -> None:
    spool.remove(home, leaving)
    with queue.writing(ctx):
        delete_rows(Spooled.objects.filter(id__in=[each.id for each in leaving]))
        # These inputs asked for a file while it was being removed.
        if late := _awaiting(ctx.login.id, [each.file_id for each in leaving if each.file_id]):
            states.move_each(State.TAPE, {each.id: {"state": State.READY} for each in late})
            wake(Loop.TRANSFER, ctx.login.id)
        wake(Loop.STORAGE)

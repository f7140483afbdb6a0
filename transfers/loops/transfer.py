"""The transfer loop: start and follow the moves between one login's site and home."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial

from django.db.models import Q, QuerySet
from django.db.models.functions import Left
from django.db.models.lookups import Exact
from django.utils import timezone
from django.utils.crypto import salted_hmac

from sites.db.bulk import update_rows
from sites.db.chunks import CHUNK, chunks
from sites.logins.selection import home_of, tape_login_of
from sites.loops.leases import PassContext, soonest, until, wake
from sites.models import Login, Loop, Storage
from sites.shells import call
from sites.storage.claims import claim, unusable
from sites.storage.disks import is_full
from transfers import backoff, queue
from transfers.loops import examine, task_results, tasks
from transfers.models import TAPE_KINDS, MoverTask, Spooled, StagedCopy, Transfer, on_tape, path_of
from transfers.movers import Move, Moved, Mover, detached
from transfers.quotas import disks
from transfers.sources import stalls
from transfers.sources.stalls import Stalls
from transfers.staging import copies

State, Direction = Transfer.State, Transfer.Direction

# A pass waits this long for the tasks that it starts, which spares small files a second pass.
QUICK_COPY_SECONDS = 0.1


def run(ctx: PassContext) -> float | None:
    login = ctx.login
    open_tasks = MoverTask.objects.filter(login=login).exclude(kind__in=TAPE_KINDS)
    running = _follow(ctx, list(open_tasks.select_related("home__site", "home__user", "storage")))
    later = disks.watch(ctx)
    more = examine.examine(ctx)
    if ready := set(_ready(login).values_list("direction", "cancel_requested").distinct()):
        if any(cancelled for _, cancelled in ready):
            _remove_partial_files(ctx)
        started: list[MoverTask] = []
        stalled, busy = _stalled_and_busy(running)
        # Outputs come first, since delivering them makes room.
        for direction in (each for each in (Direction.OUTPUT, Direction.INPUT) if (each, False) in ready):
            new, wait = _start(ctx, direction, [*busy, *started], stalled)
            started, later = started + new, soonest(later, wait)
        still = _follow(ctx, started, QUICK_COPY_SECONDS)
        running += still
        more |= len(still) < len(started) and _waiting(login).filter(backoff.due()).exists()
        later = soonest(later, backoff.next_retry(_ready(login)))
    # This may have to wait for a directory, so it comes last.
    later = later if more else soonest(later, examine.examine_again(ctx))
    return soonest(0.02 if more else None, later, tasks.next_look(ctx, running))


def _stalled_and_busy(running: Sequence[MoverTask]) -> tuple[Stalls, list[MoverTask]]:
    """A task that stands still, or was set aside, takes none of the login's places."""
    active = Transfer.objects.filter(task__in=running, state=State.ACTIVE)
    busy = set(active.filter(wait_reason="").values_list("task_id", flat=True).distinct())
    stuck = active.exclude(wait_reason="").values_list("remote", flat=True)
    stalled = Stalls(path_of(uri) for uri in stuck if not on_tape(uri))
    return stalled, [task for task in running if task.id in busy and not task.retry_at]


def _ready(login: Login) -> QuerySet[Transfer]:
    return Transfer.objects.filter(login=login, state=State.READY)


def _waiting(login: Login) -> QuerySet[Transfer]:
    return Transfer.objects.filter(login=login, state__in=[State.QUEUED, State.READY])


def _follow(ctx: PassContext, open_tasks: Sequence[MoverTask], wait: float = 0) -> list[MoverTask]:
    return tasks.follow(ctx, open_tasks, _moves, task_results.settle, wait)


def _moves(task: MoverTask) -> list[Move]:
    active = Transfer.objects.filter(task=task, state=State.ACTIVE).order_by("id")
    if not task.inbound:
        return [_output_move(each) for each in active.select_related("spooled")]
    inputs = list(active.select_related("copy__file"))
    taped = [each.file_id for each in inputs if on_tape(each.remote)]
    spooled = Spooled.objects.filter(login_id=task.login_id).values_list("file_id", "path")
    paths = dict(row for ids in chunks(taped) for row in spooled.filter(file_id__in=ids))
    return [_input_move(each, paths.get(each.file_id or 0, "")) for each in inputs]


def _input_move(transfer: Transfer, in_spool: str) -> Move:
    copy = transfer.copy
    assert copy is not None
    file = copy.file
    source, stamp, checksum = (
        (in_spool, "", file.checksum) if on_tape(file.uri) else (path_of(file.uri), file.stamp, "")
    )
    return Move(transfer.id, source, copy.path, copy.partial, file.size, stamp, checksum, transfer.cancel_requested)


def partial_file(output: Transfer) -> str:
    return _output_move(output).partial


def _output_move(transfer: Transfer) -> Move:
    destination = transfer.spooled.path if on_tape(transfer.remote) else path_of(transfer.exact_remote)
    # Nobody who may write to the same directory can guess the name, and plant something there.
    token = salted_hmac("transfers.partial", f"{transfer.attempt_id} {transfer.remote}").hexdigest()[:24]
    partial = posixpath.join(posixpath.dirname(destination), f".swif-{token}.part")
    move = Move(
        transfer.id, transfer.exact_local, destination, partial, transfer.size, cancelled=transfer.cancel_requested
    )
    if on_tape(transfer.remote):
        return move
    return replace(move, replaceable=transfer.replaceable, kept_as=str(transfer.attempt_id), refusal=transfer.refusal)


def _remove_partial_files(ctx: PassContext) -> None:
    """Of outputs that were cancelled after a copy had broken off."""
    cancelled = list(_ready(ctx.login).filter(cancel_requested=True)[:CHUNK])
    detached.ask(home_of(ctx.login), [call("remove_parts", *map(partial_file, cancelled))])
    with queue.writing(ctx):
        queue.record({each.id: {"state": State.CANCELLED, "has_partial": False} for each in cancelled})
        wake(Loop.REAP, ctx.login.id)


def _start(
    ctx: PassContext, direction: str, running: Sequence[MoverTask], stalled: Stalls
) -> tuple[list[MoverTask], float | None]:
    """Returns the new tasks, and when to try again if that does not depend on the end of a task."""
    login, inbound = ctx.login, direction == Direction.INPUT
    kind = tasks.mover_class(login.site.moves_by)
    alike = [task.started_at for task in running if task.inbound == inbound]
    # One place is kept for the other direction.
    if (room := min(kind.max_tasks - len(running), max(kind.max_tasks - 1, 1) - len(alike))) <= 0:
        return [], None
    ready = _not_frozen(ctx, _ready(login).filter(backoff.due(), direction=direction, cancel_requested=False), stalled)
    if not (candidates := _farthest(ready.order_by("id"), stalled, kind.task_files * room)):
        return [], None
    gathered_at = max(alike) + timedelta(seconds=kind.gather_seconds) if alike else timezone.now()
    if len(candidates) < kind.task_files and gathered_at > timezone.now():
        return [], until(gathered_at)
    mover, started = kind(login, home_of(login)), list[MoverTask]()
    storages = Storage.objects.in_bulk({each.storage_id for each in candidates})
    if not inbound and not login.site.is_remote:
        _make_room_for_tasks(login, [each for each in candidates if each.setbacks and not is_full(each.wait_reason)])
    claim(mover.home, mover.home.root, exclusive=False)
    if inbound:
        if reasons := unusable(login, storages.values()):
            _refuse(ctx, [each for each in candidates if each.storage_id in reasons], reasons)
            return [], 0
        claim(login, *(storage.root_of(login) for storage in storages.values()))
    spool = "" if inbound or not any(on_tape(each.remote) for each in candidates) else _spool(login)
    while len(started) < room and candidates:
        batch, candidates = _next_batch(candidates, kind)
        opening = partial(_open, ctx, mover, storages[batch[0].storage_id], spool)
        for task in backoff.isolating(batch, opening, lambda it, error: backoff.set_transfers_aside(ctx, [it], error)):
            if task:
                started.append(task)
                tasks.start(ctx, mover, task, _moves)
    return started, 0.02 if len(started) < room and ready.exists() else None


def _below(directories: Sequence[str]) -> Q:
    """Unlike startswith, this tells upper case from lower on SQLite too."""
    uris = (f"file:{each}" for each in directories)
    return Q(*(Exact(Left("remote", len(uri)), uri) for uri in uris), _connector=Q.OR)


def _not_frozen(ctx: PassContext, ready: QuerySet[Transfer], stalled: Stalls) -> QuerySet[Transfer]:
    """The others wait until the files that have stalled in their directory go on."""
    for directory in stalled.frozen:
        if (unexplained := ready.filter(_below([directory]), wait_reason="")).exists():
            with queue.writing(ctx):
                unexplained.update(wait_reason=stalls.reason(directory))
                wake(Loop.STAGING, ctx.login.id)
    return ready.exclude(_below(stalled.frozen)) if stalled.frozen else ready


def _farthest(ready: QuerySet[Transfer], stalled: Stalls, most: int) -> list[Transfer]:
    """The files that share the least of their path with one that has stalled go first, and in tasks of their own."""
    choices = [*(ready.exclude(_below(level)) for level in stalled.levels), ready]
    return next((found for choice in choices if (found := list(choice[:most]))), [])


def _make_room_for_tasks(login: Login, outputs: Sequence[Transfer]) -> None:
    """Their last task may have found no room for its own records."""
    directories = {
        each.exact_local[: found.end()]
        for each in outputs
        for found in re.finditer(f"/{each.attempt_id}(?=/)", each.exact_local)
    }
    if directories:
        detached.ask(login, [call("make_room_for_tasks", *directories)])


def _refuse(ctx: PassContext, inputs: Sequence[Transfer], reasons: Mapping[int, str]) -> None:
    with queue.writing(ctx):
        inputs = queue.still(inputs, State.READY)
        queue.record({it.id: task_results.failure(it, Moved(error=reasons[it.storage_id])) for it in inputs})
        queue.flag_spooled(inputs)


def _spool(login: Login) -> str:
    at_library = tape_login_of(login) or home_of(login)
    claim(at_library, at_library.spool)
    return at_library.spool


def _next_batch(candidates: list[Transfer], kind: type[Mover]) -> tuple[list[Transfer], list[Transfer]]:
    """The files for one task, all of one storage and none twice, and those that are left for another."""
    first, leaders = candidates[0], dict[int, Transfer]()
    for transfer in [first] if first.alone else candidates:
        if (transfer.storage_id, transfer.alone) == (first.storage_id, first.alone):
            leaders.setdefault(transfer.copy_id or transfer.id, transfer)
    batch = next(tasks.batches(list(leaders.values()), kind))
    taken = {each.copy_id or each.id for each in batch}
    return batch, [each for each in candidates if (each.copy_id or each.id) not in taken]


def _open(ctx: PassContext, mover: Mover, storage: Storage, spool: str, batch: Sequence[Transfer]) -> MoverTask | None:
    """Commit a task for those that still need one."""
    submission_id = mover.reserve()
    with queue.writing(ctx):
        if batch[0].direction == Direction.INPUT:
            batch = copies.sort_out(ctx.login, [each.id for each in batch])
        else:
            batch = [each for each in queue.still(batch, State.READY) if not each.cancel_requested]
        return _create(mover, batch, storage, submission_id, spool) if batch else None


def _create(mover: Mover, batch: Sequence[Transfer], storage: Storage, submission_id: str, spool: str) -> MoverTask:
    login, inbound = mover.login, batch[0].direction == Direction.INPUT
    task = tasks.create(
        login, mover.home, login.site.moves_by, inbound=inbound, storage=storage, submission_id=submission_id
    )
    for chunk in chunks(batch):
        Transfer.objects.filter(id__in=[each.id for each in chunk]).update(
            state=State.ACTIVE, task=task, wait_reason="", retry_at=None
        )
        if inbound:
            copy_ids = [each.copy_id for each in chunk if each.copy_id]
            _ready(login).filter(copy_id__in=copy_ids).update(state=State.WAITING, wait_reason="")
            # The storage may have been given another root since they were reserved.
            StagedCopy.objects.filter(id__in=copy_ids).update(root=storage.root_of(login))
        elif names := {each.id: posixpath.basename(each.remote) for each in chunk if on_tape(each.remote)}:
            new = Spooled.objects.filter(transfer_id__in=list(names), path="").values_list("id", "transfer_id")
            update_rows(Spooled, {id: {"path": f"{spool}/{id}/{names[transfer_id or 0]}"} for id, transfer_id in new})
    # A file of which no move can be made must not get into a task.
    _moves(task)
    return task

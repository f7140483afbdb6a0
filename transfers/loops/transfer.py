"""The transfer loop: start and follow the moves between one login's site and home."""

import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import partial

from django.db.models import Q, QuerySet
from django.db.models.functions import Left
from django.db.models.lookups import Exact
from django.utils import timezone
from django.utils.crypto import salted_hmac

from sites.db.chunks import CHUNK, chunks
from sites.logins.selection import home_of
from sites.loops.leases import PassContext, soonest, until, wake
from sites.models import Login, Loop, Storage
from sites.shells import call
from sites.storage.claims import claim, unusable
from sites.storage.disks import is_full
from transfers import backoff, queue, states
from transfers.loops import examine, task_results, tasks
from transfers.models import TAPE_KINDS, MoverTask, StagedCopy, Transfer, on_tape, path_of
from transfers.movers import Move, Moved, Mover, batches, detached, mover_class
from transfers.movers.tape import spool
from transfers.quotas import disks
from transfers.sources import stalls
from transfers.sources.stalls import Stalls
from transfers.staging import copies

State, Direction = Transfer.State, Transfer.Direction
Transfers = Sequence[Transfer]

# A pass waits this long for the tasks that it starts, which spares small files a second pass.
QUICK_COPY_SECONDS = 0.1
# The fields of a transfer that `_output_move` reads.
OF_OUTPUT_MOVE = [
    *("attempt_id", "local", "remote", "escaped", "size"),
    *("cancel_requested", "replaceable", "refusal", "spooled__path"),
]


def run(ctx: PassContext) -> float | None:
    login = ctx.login
    open_tasks = MoverTask.objects.filter(login=login).select_related("home__site", "home__user", "storage")
    running = tasks.follow(ctx, list(open_tasks.exclude(kind__in=TAPE_KINDS)), _moves, task_results.settle)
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
        unfinished = tasks.follow(ctx, started, _moves, task_results.settle, QUICK_COPY_SECONDS)
        running += unfinished
        waiting = Transfer.objects.filter(backoff.due(), login=login, state__in=[State.QUEUED, State.READY])
        more |= len(unfinished) < len(started) and waiting.exists()
        later = soonest(later, backoff.next_retry(_ready(login)))
    # This may have to wait for a frozen directory, so it comes last.
    later = later if more else soonest(later, examine.examine_again(ctx))
    return soonest(0.02 if more else None, later, tasks.next_poll(ctx, running))


def _stalled_and_busy(running: Sequence[MoverTask]) -> tuple[Stalls, list[MoverTask]]:
    """Return the stalled paths, and the tasks that count against the limit: those not stalled or set aside."""
    active = Transfer.objects.filter(task__in=running, state=State.ACTIVE)
    busy = set(active.filter(wait_reason="").values_list("task_id", flat=True).distinct())
    stuck = active.exclude(wait_reason="").values_list("remote", flat=True)
    stalled = Stalls(path_of(uri) for uri in stuck if not on_tape(uri))
    return stalled, [task for task in running if task.id in busy and not task.retry_at]


def _ready(login: Login) -> QuerySet[Transfer]:
    return Transfer.objects.filter(login=login, state=State.READY)


def _moves(task: MoverTask) -> list[Move]:
    active = Transfer.objects.filter(task=task, state=State.ACTIVE).order_by("id")
    if not task.inbound:
        return [_output_move(each) for each in active.select_related("spooled").only(*OF_OUTPUT_MOVE)]
    inputs = list(active.select_related("copy__file"))
    paths = spool.input_paths(task.login_id, inputs)
    return [_input_move(each, paths.get(each.file_id, "")) for each in inputs]


def _input_move(transfer: Transfer, in_spool: str) -> Move:
    copy = transfer.copy
    assert copy is not None
    file = copy.file
    source, stamp, md5 = (in_spool, "", file.checksum) if on_tape(file.uri) else (path_of(file.uri), file.stamp, "")
    return Move(transfer.id, source, copy.path, copy.partial, file.size, stamp, md5, transfer.cancel_requested)


def partial_file(output: Transfer) -> str:
    return _output_move(output).partial


def _output_move(transfer: Transfer) -> Move:
    destination = transfer.spooled.path if on_tape(transfer.remote) else path_of(transfer.exact_remote)
    # Nobody who may write to the same directory can guess the name, and plant something there.
    token = salted_hmac("transfers.partial", f"{transfer.attempt_id} {transfer.remote}").hexdigest()[:24]
    partial = f"{destination.rpartition('/')[0]}/.swif-{token}.part"
    paths, cancelled = (transfer.exact_local, destination, partial), transfer.cancel_requested
    if on_tape(transfer.remote):
        return Move(transfer.id, *paths, transfer.size, cancelled=cancelled)
    rules = transfer.replaceable, str(transfer.attempt_id), transfer.refusal
    return Move(transfer.id, *paths, transfer.size, "", "", cancelled, *rules)


def _remove_partial_files(ctx: PassContext) -> None:
    """Remove the partial files of outputs that were cancelled after an interrupted copy."""
    cancelled = list(_ready(ctx.login).filter(cancel_requested=True)[:CHUNK])
    detached.ask(home_of(ctx.login), [call("remove_parts", *map(partial_file, cancelled))])
    with queue.writing(ctx):
        states.move_each(State.READY, {row.id: {"state": State.CANCELLED, "has_partial": False} for row in cancelled})
        wake(Loop.REAP, ctx.login.id)


def _start(
    ctx: PassContext, direction: str, running: Sequence[MoverTask], stalled: Stalls
) -> tuple[list[MoverTask], float | None]:
    """Start tasks. Return them, and the seconds until the next try unless that depends on the end of a task."""
    login, inbound = ctx.login, direction == Direction.INPUT
    mover_type = mover_class(login.site.moves_by)
    start_times = [task.started_at for task in running if task.inbound == inbound]
    # One slot is kept for the other direction.
    if (slots := min(mover_type.max_tasks - len(running), max(mover_type.max_tasks - 1, 1) - len(start_times))) <= 0:
        return [], None
    ready = _not_frozen(ctx, _ready(login).filter(backoff.due(), direction=direction, cancel_requested=False), stalled)
    if not (candidates := _farthest_from_stalls(ready.order_by("id"), stalled, mover_type.task_files * slots)):
        return [], None
    gathered_at = max(start_times) + timedelta(seconds=mover_type.gather_seconds) if start_times else timezone.now()
    if len(candidates) < mover_type.task_files and gathered_at > timezone.now():
        return [], until(gathered_at)
    mover, started = mover_type(login, home_of(login)), list[MoverTask]()
    storages = Storage.objects.in_bulk({each.storage_id for each in candidates})
    if not inbound and not login.site.is_remote:
        _make_room_for_tasks(login, [each for each in candidates if each.setbacks and not is_full(each.wait_reason)])
    claim(mover.home, mover.home.root, exclusive=False)
    if inbound:
        if reasons := unusable(login, storages.values()):
            _refuse(ctx, [each for each in candidates if each.storage_id in reasons], reasons)
            return [], 0
        claim(login, *(storage.root_of(login) for storage in storages.values()))
    spool_dir = spool.claim_directory(login) if not inbound and any(on_tape(t.remote) for t in candidates) else ""
    while len(started) < slots and candidates:
        batch, candidates = _next_batch(candidates, mover_type)
        opening = partial(_open, ctx, mover, storages[batch[0].storage_id], spool_dir)
        for task in filter(None, backoff.isolating(batch, opening, partial(backoff.set_transfers_aside, ctx))):
            started.append(task)
            tasks.start(ctx, mover, task, _moves)
    return started, 0.02 if len(started) < slots and ready.exists() else None


def _below(directories: Sequence[str]) -> Q:
    """Match the transfers under these directories. Unlike startswith, this is case-sensitive on SQLite too."""
    uris = (f"file:{each}" for each in directories)
    return Q(*(Exact(Left("remote", len(uri)), uri) for uri in uris), _connector=Q.OR)


def _not_frozen(ctx: PassContext, ready: QuerySet[Transfer], stalled: Stalls) -> QuerySet[Transfer]:
    """Return the transfers outside frozen directories, and give the others their wait reason."""
    for directory in stalled.frozen:
        if (unexplained := ready.filter(_below([directory]), wait_reason="")).exists():
            with queue.writing(ctx):
                unexplained.update(wait_reason=stalls.reason(directory))
                wake(Loop.STAGING, ctx.login.id)
    return ready.exclude(_below(stalled.frozen)) if stalled.frozen else ready


def _farthest_from_stalls(ready: QuerySet[Transfer], stalled: Stalls, most: int) -> list[Transfer]:
    """Return the files that share the least of their path with a stalled one, to go first in tasks of their own."""
    choices = [*(ready.exclude(_below(level)) for level in stalled.levels), ready]
    return next((found for choice in choices if (found := list(choice[:most]))), [])


def _make_room_for_tasks(login: Login, outputs: Transfers) -> None:
    """Free a little space in these outputs' attempts, since their last task may have had none for its records."""
    directories = {
        each.exact_local[: found.end()]
        for each in outputs
        for found in re.finditer(f"/{each.attempt_id}(?=/)", each.exact_local)
    }
    if directories:
        detached.ask(login, [call("make_room_for_tasks", *directories)])


def _refuse(ctx: PassContext, inputs: Transfers, reasons: Mapping[int, str]) -> None:
    with queue.writing(ctx):
        inputs = queue.still(inputs, State.READY)
        failures = {each.id: task_results.failure(each, Moved(error=reasons[each.storage_id])) for each in inputs}
        states.move_each(State.READY, failures)
        queue.flag_spooled(inputs)


def _next_batch(candidates: list[Transfer], mover_type: type[Mover]) -> tuple[list[Transfer], list[Transfer]]:
    """Split off the files for one task, all of one storage and no copy twice. Return them and the rest."""
    first, leaders = candidates[0], dict[int, Transfer]()
    for transfer in [first] if first.alone else candidates:
        if (transfer.storage_id, transfer.alone) == (first.storage_id, first.alone):
            leaders.setdefault(transfer.copy_id or transfer.id, transfer)
    batch = next(batches(leaders.values(), mover_type.task_files, mover_type.task_bytes))
    taken = {each.copy_id or each.id for each in batch}
    return batch, [each for each in candidates if (each.copy_id or each.id) not in taken]


def _open(ctx: PassContext, mover: Mover, storage: Storage, spool_dir: str, batch: Transfers) -> MoverTask | None:
    """Commit a task for the transfers of the batch that still need one."""
    login, inbound, submission_id = ctx.login, batch[0].direction == Direction.INPUT, mover.reserve()
    with queue.writing(ctx):
        if inbound:
            batch = copies.route_ready(login, [each.id for each in batch])
        else:
            batch = [each for each in queue.still(batch, State.READY) if not each.cancel_requested]
        if not batch:
            return None
        kind = login.site.moves_by
        task = tasks.create(login, mover.home, kind, inbound=inbound, storage=storage, submission_id=submission_id)
        for chunk in chunks(batch):
            states.activate([each.id for each in chunk], State.READY, task)
            if inbound:
                copy_ids = [each.copy_id for each in chunk if each.copy_id]
                states.move(_ready(login).filter(copy_id__in=copy_ids), [State.READY], State.WAITING, wait_reason="")
                # The storage may have been given another root since the copies were reserved.
                StagedCopy.objects.filter(id__in=copy_ids).update(root=storage.root_of(login))
            else:
                spool.assign_paths(chunk, spool_dir)
        # This raises for a file whose move cannot be built, which keeps that file out of the task.
        _moves(task)
        return task

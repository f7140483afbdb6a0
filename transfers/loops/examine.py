"""The first step of every transfer: find out whether it can be made at all, and what it needs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from functools import partial

from django.db.models import QuerySet
from django.utils import timezone

from sites.db.bulk import insert_rows
from sites.db.chunks import CHUNK, chunks
from sites.logins.selection import tape_login_of
from sites.loops.leases import PassContext, until, wake
from sites.models import Login, Loop, Site, Storage
from transfers import backoff, queue, states
from transfers.models import SPOOL, Spooled, Transfer, on_tape, path_of
from transfers.movers.tape import no_library, spool
from transfers.quotas import disks
from transfers.sources import PATIENCE_SECONDS, Source, stalls
from transfers.staging import copies, versions
from transfers.states import Values

State, Direction = Transfer.State, Transfer.Direction

# The longest wait for a directory, in seconds. Meanwhile the loop does nothing else for the login.
MOST_PATIENCE = 3
UNHINDERED: Values = {"wait_reason": "", "retry_at": None}

Refusal = tuple[str, str]


def examine(ctx: PassContext) -> bool:
    """Examine the login's queued transfers. Return whether there may be more."""
    return _examine_chunk(ctx, _queued(ctx).filter(retry_at=None), PATIENCE_SECONDS)


def examine_again(ctx: PassContext) -> float | None:
    """Examine the queued transfers that were set aside. Return the seconds until the next are due."""
    aside = _queued(ctx).exclude(retry_at=None)
    if not (first := aside.order_by("retry_at").first()):
        return None
    if not until(first.retry_at):
        # A frozen directory costs the same wait for many files as for one. The timeout grows, so a slow one answers.
        soon = aside.filter(retry_at__lte=timezone.now() + timedelta(seconds=backoff.LONGEST_PAUSE_SECONDS))
        _examine_chunk(ctx, soon.order_by("retry_at", "id"), min(PATIENCE_SECONDS + first.setbacks / 4, MOST_PATIENCE))
        # The next pass takes their next step.
        return 0.02
    return until(first.retry_at)


def _queued(ctx: PassContext) -> QuerySet[Transfer]:
    return Transfer.objects.filter(login=ctx.login, state=State.QUEUED).order_by("id")


def _examine_chunk(ctx: PassContext, queued: QuerySet[Transfer], patience: float) -> bool:
    if not (first := list(queued[:CHUNK])):
        return False
    # An attempt's inputs are measured, and given room, all at once.
    attempt_ids = {each.attempt_id for each in first if each.direction != Direction.OUTPUT}
    by_attempt = defaultdict(list)
    for transfer in queued.filter(attempt_id__in=attempt_ids) if len(first) == CHUNK else first:
        if transfer.direction != Direction.OUTPUT:
            by_attempt[transfer.attempt_id].append(transfer)
    groups = [*by_attempt.values(), *([each] for each in first if each.direction == Direction.OUTPUT)]
    backoff.isolating(groups, partial(_examine, ctx, patience), partial(backoff.set_transfers_aside, ctx))
    return len(first) == CHUNK


def _examine(ctx: PassContext, patience: float, groups: Sequence[Sequence[Transfer]]) -> None:
    login, transfers = ctx.login, [each for group in groups for each in group]
    inputs = [each for each in transfers if each.direction != Direction.OUTPUT]
    outputs = [each for each in transfers if each.direction == Direction.OUTPUT]
    found = versions.look(login, {each.remote for each in inputs}, patience)
    home = Site.find_home() if any(on_tape(each.remote) for each in transfers) else None
    uses_spool = any(on_tape(each.remote) and each.direction != Direction.CHECK for each in transfers)
    if home and uses_spool and tape_login_of(login):
        disks.measure(ctx, SPOOL)
    ample = _with_ample_room(ctx, [each for each in inputs if each.direction == Direction.INPUT], found)
    with queue.writing(ctx):
        _route_inputs(login, queue.still(inputs, State.QUEUED), found, home, ample)
        _route_outputs(login, queue.still(outputs, State.QUEUED), home)


def _with_ample_room(ctx: PassContext, inputs: Sequence[Transfer], found: Mapping[str, Source]) -> set[int]:
    """Return the ids of the storages with ample room for these inputs. Measure the others for the storage loop."""
    sizes = Counter[int]()
    for storage_id, uri in {(each.storage_id, each.remote) for each in inputs if not found[each.remote].error}:
        sizes[storage_id] += found[uri].size
    storages = Storage.objects.filter(id__in=list(sizes))
    ample = {each.id for each in storages if disks.has_ample_room(ctx.login, each, sizes[each.id])}
    for storage_id in sizes.keys() - ample:
        disks.measure(ctx, storage_id)
    return ample


def _route_inputs(
    login: Login, transfers: Sequence[Transfer], found: Mapping[str, Source], home: Site | None, ample: Collection[int]
) -> None:
    by_attempt = defaultdict(list)
    for transfer in transfers:
        by_attempt[transfer.attempt_id].append(transfer)
    changes: dict[int, Values] = {}
    by_storage: dict[int, list[Transfer]] = defaultdict(list)
    for group in by_attempt.values():
        if frozen := next((found[each.remote].frozen for each in group if found[each.remote].frozen), ""):
            later = backoff.pause(group[0]) | {"wait_reason": stalls.reason(frozen)}
            states.move_each(State.QUEUED, dict.fromkeys((each.id for each in group), later))
            if not group[0].wait_reason:
                wake(Loop.STAGING, login.id)
            continue
        refusals = _refusals(group, found, home)
        for transfer in group:
            if transfer.id in refusals:
                changes[transfer.id] = _settled(*refusals[transfer.id])
            elif refusals:
                changes[transfer.id] = {"state": State.CANCELLED}
            elif transfer.direction == Direction.CHECK:
                changes[transfer.id] = _settled(State.DONE)
            else:
                by_storage[transfer.storage_id].append(transfer)
    wanted = [transfer for group in by_storage.values() for transfer in group]
    numbers = versions.number(login.user_id, {each.remote: found[each.remote] for each in wanted})
    for transfer in wanted:
        transfer.file_id = numbers[transfer.remote]
        size = found[transfer.remote].size
        changes[transfer.id] = {"state": State.NO_ROOM, "file_id": transfer.file_id, "size": size, "takes_room": False}
    states.move_each(State.QUEUED, {id: change | UNHINDERED for id, change in changes.items()})
    for storage in Storage.objects.filter(id__in=list(by_storage)):
        if storage.quota or storage.id not in ample or not copies.admit(login, storage, by_storage[storage.id]):
            wake(Loop.STORAGE)


def _refusals(transfers: Sequence[Transfer], found: Mapping[str, Source], home: Site | None) -> dict[int, Refusal]:
    """Return the state and the error for each of one attempt's inputs and checks that fails."""
    inputs = [each for each in transfers if each.direction == Direction.INPUT]
    total = sum(found[uri].size for uri in {each.remote for each in inputs})
    if inputs and (disk_bytes := inputs[0].disk_bytes) and total > disk_bytes:
        error = f"Inputs of {total} bytes exceed the disk request of {disk_bytes} bytes"
        return {each.id: (State.TOO_LARGE, error) for each in inputs}
    refusals: dict[int, Refusal] = {}
    for transfer in transfers:
        source, path = found[transfer.remote], path_of(transfer.remote)
        if transfer.direction == Direction.CHECK:
            error = "" if source.error else f"File already exists on tape: {path}"
        elif source.error:
            error = f"{transfer.remote.removeprefix('file:')}: {source.error}"
        else:
            error = spool.why_too_large(transfer, source.size, home)
        if error:
            refusals[transfer.id] = (State.FAILED, error)
    return refusals


def _route_outputs(login: Login, transfers: Sequence[Transfer], home: Site | None) -> None:
    changes: dict[int, Values] = {}
    spooled = Spooled.objects.values_list("transfer_id", flat=True)
    for_tape = [each.id for each in transfers if on_tape(each.remote)]
    in_spool = {id for chunk in chunks(for_tape) for id in spooled.filter(transfer_id__in=chunk)}
    wanted = []
    for transfer in transfers:
        if not on_tape(transfer.remote):
            changes[transfer.id] = {"state": State.READY}
        elif home is None or not home.jput:
            changes[transfer.id] = _settled(State.FAILED, f"{transfer.remote}: {no_library(login)}")
        elif error := spool.why_too_large(transfer, transfer.size, home):
            changes[transfer.id] = _settled(State.FAILED, error)
        elif transfer.id in in_spool:
            changes[transfer.id] = {"state": State.READY}
        else:
            changes[transfer.id] = {"state": State.NO_ROOM}
            wanted.append({"login_id": login.id, "transfer_id": transfer.id, "size": transfer.size})
    states.move_each(State.QUEUED, {id: change | UNHINDERED for id, change in changes.items()})
    insert_rows(Spooled, wanted)
    if wanted:
        wake(Loop.STORAGE)


def _settled(state: str, error: str = "") -> Values:
    return {"state": state, "error": error, "finished_at": timezone.now()}

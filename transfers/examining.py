"""The first step of every transfer: a look at whether it can be made at all, and at what it needs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from django.utils import timezone

from sites.database import CHUNK, chunks, insert_rows, update_rows
from sites.leases import Turn, wake
from sites.models import Login, Loop, Site, Storage
from transfers import queue, staging, versions
from transfers.models import Spooled, Transfer, on_tape, path_of
from transfers.movers import Source

State, Direction = Transfer.State, Transfer.Direction

Refusal = tuple[str, str]


def examine(turn: Turn) -> bool:
    """Take up the login's queued transfers. Returns whether there may be more."""
    login = turn.login
    queued = Transfer.objects.filter(login=login, state=State.QUEUED).order_by("id")
    if not (first := list(queued[:CHUNK])):
        return False
    # An attempt's inputs are measured, and given room, all at once.
    attempt_ids = {each.attempt_id for each in first if each.direction != Direction.OUTPUT}
    inputs = list(queued.filter(attempt_id__in=attempt_ids)) if len(first) == CHUNK else first
    inputs = [each for each in inputs if each.direction != Direction.OUTPUT]
    outputs = [each for each in first if each.direction == Direction.OUTPUT]
    found = versions.look(login, {each.remote for each in inputs})
    home = Site.find_home() if any(on_tape(each.remote) for each in (*inputs, *outputs)) else None
    with queue.writing(turn):
        _take_inputs(login, queue.still(inputs, State.QUEUED), found, home)
        _take_outputs(login, queue.still(outputs, State.QUEUED), home)
    return len(first) == CHUNK


def _take_inputs(login: Login, transfers: Sequence[Transfer], found: Mapping[str, Source], home: Site | None) -> None:
    by_attempt = defaultdict(list)
    for transfer in transfers:
        by_attempt[transfer.attempt_id].append(transfer)
    changes: dict[int, dict[str, Any]] = {}
    by_storage: dict[int, list[Transfer]] = defaultdict(list)
    for group in by_attempt.values():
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
    if changes:
        wake(Loop.ANALYSIS)
    wanted = [transfer for group in by_storage.values() for transfer in group]
    numbers = versions.number(login.user_id, {each.remote: found[each.remote] for each in wanted})
    for transfer in wanted:
        transfer.file_id = numbers[transfer.remote]
        size = found[transfer.remote].size
        changes[transfer.id] = {"state": State.NO_ROOM, "file_id": transfer.file_id, "size": size, "takes_room": False}
    update_rows(Transfer, changes)
    for storage in Storage.objects.filter(id__in=list(by_storage)):
        if storage.quota or not staging.admit(login, storage, by_storage[storage.id]):
            wake(Loop.STORAGE)


def _refusals(transfers: Sequence[Transfer], found: Mapping[str, Source], home: Site | None) -> dict[int, Refusal]:
    """Why those of one attempt's inputs and checks fail that do."""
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
            error = _beyond_spool(transfer, source.size, home)
        if error:
            refusals[transfer.id] = (State.FAILED, error)
    return refusals


def _take_outputs(login: Login, transfers: Sequence[Transfer], home: Site | None) -> None:
    changes: dict[int, dict[str, Any]] = {}
    spooled = Spooled.objects.values_list("transfer_id", "state")
    for_tape = [each.id for each in transfers if on_tape(each.remote)]
    states = dict(row for chunk in chunks(for_tape) for row in spooled.filter(transfer_id__in=chunk))
    wanted = []
    for transfer in transfers:
        if not on_tape(transfer.remote):
            changes[transfer.id] = {"state": State.READY}
        elif home is None or not home.jput:
            changes[transfer.id] = _settled(State.FAILED, f"{transfer.remote}: {versions.no_library(login)}")
        elif error := _beyond_spool(transfer, transfer.size, home):
            changes[transfer.id] = _settled(State.FAILED, error)
        elif transfer.id in states:
            changes[transfer.id] = {"state": State.READY}
        else:
            changes[transfer.id] = {"state": State.NO_ROOM}
            wanted.append({"login_id": login.id, "transfer_id": transfer.id, "size": transfer.size})
    update_rows(Transfer, changes)
    insert_rows(Spooled, wanted)
    if wanted:
        wake(Loop.STORAGE)
    if any(change["state"] == State.FAILED for change in changes.values()):
        wake(Loop.ANALYSIS)


def _beyond_spool(transfer: Transfer, size: int, home: Site | None) -> str:
    if on_tape(transfer.remote) and home and home.spool_quota and size > home.spool_quota:
        return f"{transfer.remote}: its {size} bytes exceed the tape spool's quota of {home.spool_quota} bytes"
    return ""


def _settled(state: str, error: str = "") -> dict[str, Any]:
    return {"state": state, "error": error, "finished_at": timezone.now()}

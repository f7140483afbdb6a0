"""What becomes of transfers when their task has news of them. Hold the owner's lock."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from django.utils import timezone

from sites.database import chunks, delete_rows, update_rows
from sites.leases import wake
from sites.models import Loop
from transfers import queue, tasks
from transfers.models import NO_ATTEMPT, CatalogFile, Copy, Spooled, Task, Transfer, on_tape
from transfers.movers import Moved

State = Transfer.State

# For a source that changes while it is copied, and a copy that arrives damaged.
MAX_TRIES = 3


def settle(task: Task, results: Mapping[int, Moved], interrupted: Collection[int]) -> None:
    rows = Transfer.objects.filter(task=task, state=State.ACTIVE).order_by("id")
    transfers = [each for each in rows if each.id in results or each.id in interrupted]
    changes = {each.id: _outcome(task, each, results.get(each.id)) for each in transfers}
    update_rows(Transfer, changes)
    if task.inbound:
        _settle_copies(task, transfers, results, changes)
    elif spooled := [each.id for each in transfers if changes[each.id]["state"] == State.TAPE]:
        for ids in chunks(spooled):
            Spooled.objects.filter(transfer_id__in=ids).update(state=Spooled.State.PRESENT)
        wake(Loop.TAPE, task.login_id)
    queue.flag_spooled([each for each in transfers if changes[each.id]["state"] not in (State.TAPE, State.READY)])
    if left := [each for each in transfers if each.attempt_id == NO_ATTEMPT]:
        queue.flag_for_reaping((each.copy_id, each.login_id) for each in left if each.copy_id)
        delete_rows(Transfer.objects.filter(id__in=[each.id for each in left]))
    if transfers:
        wake(Loop.ANALYSIS)
    # A clean-up may have been waiting for them.
    if any(each.cancel_requested for each in transfers):
        wake(Loop.REAP, task.login_id)
    if any(change["state"] in (State.QUEUED, State.READY) for change in changes.values()):
        wake(Loop.TRANSFER, task.login_id)


def failure(transfer: Transfer, moved: Moved) -> dict[str, Any]:
    if moved.error == "cancelled" or (moved.transient and transfer.tries + 1 < MAX_TRIES):
        return {"state": State.QUEUED, "tries": transfer.tries + 1}
    return {"state": State.FAILED, "error": moved.error, "finished_at": timezone.now()}


def _outcome(task: Task, transfer: Transfer, moved: Moved | None) -> dict[str, Any]:
    writing = task.kind == Task.Kind.WRITE
    to_spool = on_tape(transfer.remote) and not task.inbound and not writing
    if moved and not moved.error and not to_spool:
        checksum = moved.checksum or transfer.checksum
        return {
            "state": State.DONE,
            "checksum": checksum,
            "size": moved.size,
            "carried": True,
            "has_partial": False,
        } | {"finished_at": timezone.now()}
    if moved is None:
        # The task was killed, met a fault, or never started. That is no fault of this file.
        has_partial = tasks.mover_class(task.kind).resumes and not task.inbound and not on_tape(transfer.remote)
        if transfer.cancel_requested and not has_partial:
            return {"state": State.CANCELLED}
        return {"state": State.TAPE if writing else State.READY, "has_partial": has_partial}
    if transfer.cancel_requested:
        return {"state": State.CANCELLED}
    if not moved.error:
        return {"state": State.TAPE, "checksum": moved.checksum, "size": moved.size}
    if task.inbound and on_tape(transfer.remote):
        # What lies in the spool may have been purged or damaged, so it is read from tape again.
        spooled = Spooled.objects.filter(file_id=transfer.file_id, login_id=task.login_id)
        if moved.error != "cancelled" and spooled.update(state=Spooled.State.REMOVING):
            wake(Loop.TAPE, task.login_id)
        return failure(transfer, Moved(error=moved.error, transient=True))
    return failure(transfer, moved)


def _settle_copies(
    task: Task, leaders: Sequence[Transfer], results: Mapping[int, Moved], changes: Mapping[int, dict[str, Any]]
) -> None:
    """Other attempts wait for the same copies."""
    staged = [each for each in leaders if changes[each.id]["state"] == State.DONE]
    update_rows(Copy, {it.copy_id or 0: {"state": Copy.State.PRESENT, "stamp": results[it.id].stamp} for it in staged})
    checksums = {each.file_id or 0: changes[each.id]["checksum"] for each in staged}
    update_rows(CatalogFile, {file_id: {"checksum": checksum} for file_id, checksum in checksums.items() if checksum})
    outcomes = {each.copy_id: changes[each.id] for each in leaders}
    followers: dict[int, dict[str, Any]] = {}
    waiting = Transfer.objects.filter(state=State.WAITING, login_id=task.login_id).values_list("id", "copy_id")
    for transfer_id, copy_id in (row for row in waiting if row[1] in outcomes):
        outcome = outcomes[copy_id]
        if outcome["state"] in (State.DONE, State.FAILED):
            followers[transfer_id] = outcome | {"carried": False}
        else:
            followers[transfer_id] = {"state": State.QUEUED if outcome["state"] == State.QUEUED else State.READY}
    update_rows(Transfer, followers)

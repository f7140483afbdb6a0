"""Applies a mover task's results to its transfers. Callers hold the owner's lock."""

import posixpath
from collections.abc import Mapping, Sequence

from django.utils import timezone

from sites.db.bulk import delete_rows, update_rows
from sites.db.chunks import chunks
from sites.loops.leases import wake
from sites.models import Loop
from sites.storage.disks import is_full
from transfers import backoff, queue, states
from transfers.models import (
    NO_ATTEMPT,
    SPOOL,
    TAPE_WRITE,
    CatalogFile,
    MoverTask,
    Spooled,
    StagedCopy,
    Transfer,
    on_tape,
    path_of,
)
from transfers.movers import INTERRUPTED, RETURNED, Moved, mover_class
from transfers.quotas import disks
from transfers.states import Values

State = Transfer.State

# The tries for a transient error, such as a source that changes or a copy that arrives damaged.
MAX_TRIES = 3
# A copy that is interrupted more often than this backs off before its next try.
FREE_SETBACKS = 2


def settle(task: MoverTask, results: Mapping[int, Moved]) -> None:
    active = Transfer.objects.filter(task=task, state=State.ACTIVE).order_by("id")
    transfers = [each for each in active if each.id in results]
    changes = {each.id: {"wait_reason": "", **_outcome(task, each, results[each.id])} for each in transfers}
    states.move_each(State.ACTIVE, changes)
    _note_full_disks(task, [each for each in transfers if met_full_disk(task, results[each.id].error)], results)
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
    # A clean-up may have been waiting for the cancelled transfers.
    if any(each.cancel_requested for each in transfers):
        wake(Loop.REAP, task.login_id)
    if any(change["state"] == State.NO_ROOM for change in changes.values()):
        wake(Loop.STORAGE)
    if any(change["state"] in (State.QUEUED, State.READY) for change in changes.values()):
        wake(Loop.TRANSFER, task.login_id)


def failure(transfer: Transfer, moved: Moved) -> Values:
    if moved.error == "cancelled" or (moved.transient and transfer.tries + 1 < MAX_TRIES):
        return {"state": State.QUEUED, "tries": transfer.tries + 1}
    return {"state": State.FAILED, "error": moved.error, "finished_at": timezone.now()}


def met_full_disk(task: MoverTask, error: str) -> bool:
    """Tell whether the error means that Swif must wait for room. In a tape write, a full disk is the library's."""
    return task.kind != TAPE_WRITE and is_full(error)


def _waiting_for_room(transfer: Transfer, error: str) -> str:
    where = "in the tape spool" if on_tape(transfer.remote) else f"in {posixpath.dirname(path_of(transfer.remote))}"
    if transfer.direction == Transfer.Direction.INPUT:
        where = "for its inputs"
    return f"waiting for room {where}, since the disk is full: {error.rpartition(': ')[2]}"


def _note_full_disks(task: MoverTask, transfers: Sequence[Transfer], results: Mapping[int, Moved]) -> None:
    own = {row.storage_id if task.inbound else SPOOL: row for row in transfers if task.inbound or on_tape(row.remote)}
    for storage_id, transfer in own.items():
        disks.ran_out(task.login_id, storage_id, results[transfer.id].error)
    for transfer in transfers[:1]:
        disks.tell_of_full_disk(Loop.TRANSFER, task.login, _waiting_for_room(transfer, results[transfer.id].error))


def _outcome(task: MoverTask, transfer: Transfer, moved: Moved) -> Values:
    to_spool = on_tape(transfer.remote) and not task.inbound and not task.uses_tape
    if not moved.error and not to_spool:
        done: Values = {"state": State.DONE, "finished_at": timezone.now(), "has_partial": False, "size": moved.size}
        return done | {"checksum": moved.checksum or transfer.checksum, "carried": not moved.left_alone}
    if moved is RETURNED or moved is INTERRUPTED:
        return _unfinished(task, transfer, is_setback=moved is INTERRUPTED)
    if transfer.cancel_requested:
        return {"state": State.CANCELLED}
    if met_full_disk(task, moved.error):
        # An input gives up its room, so that half-staged attempts do not wait for each other.
        paused = backoff.pause(transfer) | {"wait_reason": _waiting_for_room(transfer, moved.error)}
        return paused | ({"state": State.NO_ROOM, "takes_room": False} if task.inbound else {"state": State.READY})
    if not moved.error:
        return {"state": State.TAPE, "checksum": moved.checksum, "size": moved.size}
    if task.inbound and on_tape(transfer.remote):
        # The spooled file may have been purged or damaged, so it is read from tape again.
        spooled = Spooled.objects.filter(file_id=transfer.file_id, login_id=task.login_id)
        if moved.error != "cancelled" and spooled.update(state=Spooled.State.REMOVING):
            wake(Loop.TAPE, task.login_id)
        return failure(transfer, Moved(error=moved.error, transient=True))
    return failure(transfer, moved)


def _unfinished(task: MoverTask, transfer: Transfer, *, is_setback: bool) -> Values:
    """Return the values for a transfer whose task stalled, died, met a fault or never started. It costs no try."""
    has_partial = mover_class(task.mover_name).leaves_parts and not task.inbound and not on_tape(transfer.remote)
    if transfer.cancel_requested and not has_partial:
        return {"state": State.CANCELLED}
    if task.kind == TAPE_WRITE:
        return {"state": State.TAPE}
    again: Values = {"state": State.READY, "has_partial": has_partial}
    if not is_setback:
        return again
    if task.setbacks:
        longest = backoff.LONGEST_PAUSE_AFTER_ERROR_SECONDS
        # Only a task with one file shows which file is to blame.
        paused = backoff.pause(transfer, longest) | {"wait_reason": task.note} if transfer.alone else {}
        return again | paused | {"alone": True}
    if transfer.setbacks < FREE_SETBACKS:
        return again | {"setbacks": transfer.setbacks + 1}
    reason = f"the tasks that move its files end with no result; is the disk that holds {task.root} full?"
    return again | backoff.pause(transfer) | {"wait_reason": reason}


def _settle_copies(
    task: MoverTask, leaders: Sequence[Transfer], results: Mapping[int, Moved], changes: Mapping[int, Values]
) -> None:
    """Mark the staged copies as present, and pass each outcome on to the transfers that wait for the same copy."""
    staged = [each for each in leaders if changes[each.id]["state"] == State.DONE]
    stamps = {each.copy_id or 0: results[each.id].stamp for each in staged}
    update_rows(StagedCopy, {id: {"state": StagedCopy.State.PRESENT, "stamp": stamp} for id, stamp in stamps.items()})
    checksums = {each.file_id or 0: changes[each.id]["checksum"] for each in staged}
    update_rows(CatalogFile, {file_id: {"checksum": checksum} for file_id, checksum in checksums.items() if checksum})
    outcomes = {each.copy_id: changes[each.id] for each in leaders}
    followers: dict[int, Values] = {}
    waiting = Transfer.objects.filter(state=State.WAITING, login_id=task.login_id).values_list("id", "copy_id")
    for transfer_id, copy_id in (row for row in waiting if row[1] in outcomes):
        outcome = outcomes[copy_id]
        if outcome["state"] in (State.DONE, State.FAILED):
            followers[transfer_id] = outcome | {"carried": False}
        else:
            # Followers wait for room, or for a later try, together with their leader.
            same = {key: value for key, value in outcome.items() if key != "tries"}
            followers[transfer_id] = same | ({"state": State.READY} if outcome["state"] == State.CANCELLED else {})
    states.move_each(State.WAITING, followers)

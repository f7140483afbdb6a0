"""The only module that changes the state of a transfer. docs/architecture.md draws the usual paths.

Callers hold the owner's lock (`queue.lock`). A transfer that is not in the expected old state is left as it is.
"""

from collections.abc import Collection, Mapping

from django.db.models import QuerySet

from sites.db.bulk import update_rows
from sites.db.chunks import chunks
from sites.db.planner import unindexed
from transfers import signals
from transfers.models import UNSETTLED, MoverTask, Transfer

S = Transfer.State

# Any state may go back to queued, when inputs are staged again. Any idle state may be cancelled, or go to ready so
# that the transfer loop removes a partial file first. Staying in a state is always legal.
MOVES: dict[str, set[str]] = {
    S.CONTESTED: {S.QUEUED, S.READY, S.CANCELLED},
    # A check is done as soon as it has been examined.
    S.QUEUED: {S.NO_ROOM, S.READY, S.DONE, S.FAILED, S.TOO_LARGE, S.CANCELLED},
    S.NO_ROOM: {S.QUEUED, S.READY, S.TOO_LARGE, S.CANCELLED},
    # An input is ready once it has been read into the spool. An output is active while it is written to tape.
    S.TAPE: {S.QUEUED, S.READY, S.ACTIVE, S.FAILED, S.CANCELLED},
    # An input is done at once if its copy is already staged.
    S.READY: {S.QUEUED, S.TAPE, S.WAITING, S.ACTIVE, S.DONE, S.FAILED, S.CANCELLED},
    # It shares the outcome of the transfer that is staging its copy.
    S.WAITING: {S.QUEUED, S.NO_ROOM, S.READY, S.DONE, S.FAILED, S.CANCELLED},
    S.ACTIVE: {S.QUEUED, S.NO_ROOM, S.TAPE, S.READY, S.DONE, S.FAILED, S.CANCELLED},
    # A staged input gives up its room while its attempt cannot go on.
    S.DONE: {S.QUEUED, S.NO_ROOM},
    S.FAILED: {S.QUEUED},
    S.TOO_LARGE: {S.QUEUED},
    S.CANCELLED: {S.QUEUED},
}

# New values for the fields of a row.
Values = dict[str, object]


class IllegalMove(Exception):
    """A bug: the table has no such move."""


def move(transfers: QuerySet[Transfer], old: Collection[str], new: str, **values: object) -> None:
    """Move the transfers that are in one of the `old` states, in one statement. The engine is not told."""
    for state in old:
        _check(state, new)
    transfers.filter(unindexed(state__in=old)).update(state=new, **values)


def move_each(old: str, changes: Mapping[int, Values]) -> None:
    """Give each transfer, by id, its own values and perhaps a new "state". Tell the engine of those that settle."""
    new_states = {id: str(values.get("state", old)) for id, values in changes.items()}
    for state in set(new_states.values()):
        _check(old, state)
    update_rows(Transfer, changes, only_if=("state", str(old)))
    for ids in chunks(id for id, state in new_states.items() if state not in UNSETTLED):
        attempt_ids = Transfer.objects.filter(id__in=ids).values_list("attempt_id", flat=True)
        signals.settled.send(Transfer, attempt_ids=set(attempt_ids))


def activate(ids: Collection[int], old: str, task: MoverTask) -> None:
    """Hand the transfers to a mover task."""
    move(Transfer.objects.filter(id__in=ids), [old], S.ACTIVE, task=task, wait_reason="", retry_at=None)


def _check(old: str, new: str) -> None:
    if new != old and new not in MOVES[old]:
        raise IllegalMove(f"a transfer cannot go from {old} to {new}")

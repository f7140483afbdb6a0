"""The engine's interface to transfers. Call these functions inside the transaction that moves the attempts."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from django.db.models import Q, QuerySet

from sites.db.bulk import delete_rows, insert_rows
from sites.db.chunks import among, chunks
from sites.loops.leases import PassContext, wake
from sites.models import Login, Loop
from transfers import names, states
from transfers.models import IDLE, NO_ATTEMPT, CatalogFile, Lock, Spooled, StagedCopy, Transfer, on_tape, source_key

State, Direction = Transfer.State, Transfer.Direction


@dataclass(frozen=True)
class Wanted:
    attempt_id: int
    login_id: int
    storage_id: int
    local: str
    remote: str
    size: int = 0
    disk_bytes: int | None = None
    replaceable: str = ""
    state: str = State.QUEUED.value


def lock(owner_id: int) -> None:
    """Lock this user's transfers, copies and spool until the transaction ends. Lock the lease and workflows first."""
    if not Lock.objects.select_for_update().filter(owner_id=owner_id):
        Lock.objects.get_or_create(owner_id=owner_id)
        Lock.objects.select_for_update().get(owner_id=owner_id)


@contextmanager
def writing(ctx: PassContext, owner_id: int | None = None) -> Iterator[None]:
    """Open a transaction of the pass with the lock of that user, or else of the user of the pass's login."""
    with ctx.write():
        lock(ctx.login.user_id if owner_id is None else owner_id)
        yield


def still(transfers: Iterable[Transfer], state: str) -> list[Transfer]:
    """Reload the transfers, and return those still in `state`. A user may have cancelled some since they were read."""
    rows = Transfer.objects.order_by("id")
    found = (row for ids in chunks(each.id for each in transfers) for row in rows.filter(id__in=ids))
    return [row for row in found if row.state == state]


def enqueue(direction: Transfer.Direction, files: Sequence[Wanted]) -> None:
    same = {"direction": direction.value, "takes_room": direction == Direction.OUTPUT}
    insert_rows(Transfer, [vars(file) | same | _storable(file) | _first_state(direction, file) for file in files])
    for login_id in {file.login_id for file in files}:
        wake(Loop.TRANSFER, login_id)


def _first_state(direction: Transfer.Direction, file: Wanted) -> dict[str, object]:
    """Make an output ready at once, unless it is contested. Only one that goes to tape has to be examined."""
    is_ready = direction == Direction.OUTPUT and file.state == State.QUEUED and not on_tape(file.remote)
    return {"state": State.READY.value if is_ready else file.state}


def _storable(file: Wanted) -> dict[str, object]:
    if names.is_text(file.local) and names.is_text(file.remote):
        return {"escaped": False}
    return {"escaped": True, "local": names.escape(file.local), "remote": names.escape(file.remote)}


def restage(owner_id: int, attempt_ids: Collection[int]) -> None:
    """Examine the attempts' inputs again, and stage those that are missing or have changed."""
    lock(owner_id)
    inputs = _inputs(attempt_ids)
    inputs.update(cancel_requested=False)
    inputs.filter(state=State.ACTIVE).update(takes_room=True)
    afresh = {"tries": 0, "error": "", "finished_at": None, "setbacks": 0, "retry_at": None, "wait_reason": ""}
    states.move(inputs, [each for each in State if each != State.ACTIVE], State.QUEUED, **afresh)
    for login_id in set(inputs.values_list("login_id", flat=True)):
        wake(Loop.TRANSFER, login_id)


def forget(direction: Transfer.Direction, attempt_ids: Collection[int]) -> None:
    """Delete the attempts' old outputs or checks, which must all be settled, before new ones are queued."""
    delete_rows(Transfer.objects.filter(attempt_id__in=attempt_ids, direction=direction))


def cancel(owner_id: int, attempt_ids: Collection[int]) -> None:
    """Cancel the attempts' transfers. An active one stays active until its mover has stopped moving it."""
    lock(owner_id)
    transfers = Transfer.objects.filter(attempt_id__in=attempt_ids)
    idle = transfers.filter(state__in=IDLE)
    flag_spooled(list(idle.filter(remote__startswith="mss:")))
    states.move(idle.filter(has_partial=False), IDLE, State.CANCELLED)
    # The rest have partial files, which the transfer loop must remove first.
    states.move(idle, IDLE, State.READY, cancel_requested=True)
    transfers.filter(state=State.ACTIVE).update(cancel_requested=True)
    for login_id in set(idle.values_list("login_id", flat=True)):
        wake(Loop.TRANSFER, login_id)


def withdraw(owner_id: int, attempt_ids: Collection[int]) -> None:
    """Drop the transfers of attempts that leave for another site, and release what was staged for them."""
    cancel(owner_id, attempt_ids)
    transfers = Transfer.objects.filter(attempt_id__in=attempt_ids)
    flag_for_reaping(transfers.filter(copy__isnull=False).values_list("copy_id", "login_id"))
    transfers.filter(state=State.ACTIVE).update(attempt_id=NO_ATTEMPT, takes_room=False)
    delete_rows(transfers)


def mark_lost(owner_id: int, copies: Iterable[StagedCopy]) -> None:
    """Mark copies that were purged or changed at the site as absent, unless they have been staged again since."""
    lock(owner_id)
    for copy in copies:
        unchanged = StagedCopy.objects.filter(id=copy.id, state=StagedCopy.State.PRESENT, stamp=copy.stamp)
        unchanged.update(state=StagedCopy.State.ABSENT)


def unpin(owner_id: int, attempt_ids: Collection[int]) -> None:
    """Allow the staged inputs of ended attempts to be evicted."""
    for ids in chunks(attempt_ids):
        # Look for pins only under the lock, since the transfer loop may be pinning these inputs now.
        if (inputs := _inputs(ids)).exists():
            lock(owner_id)
            if inputs.filter(~Q(copy=None)).update(takes_room=False):
                offer_room()


def give_up_room(owner_id: int, attempt_ids: Collection[int]) -> None:
    """Release the room of attempts that cannot go on for now. Their inputs wait for room again."""
    lock(owner_id)
    states.move(_inputs(attempt_ids), [State.DONE], State.NO_ROOM, takes_room=False)
    wake(Loop.STORAGE)


def write_off(owner_id: int, attempt_ids: Collection[int]) -> None:
    """Stop counting outputs that will never be delivered against the quota."""
    outputs = Transfer.objects.filter(direction=Direction.OUTPUT)
    if outputs.filter(among(attempt_ids, "attempt_id")).exists():
        lock(owner_id)
        outputs.filter(attempt_id__in=attempt_ids).update(takes_room=False)
        offer_room()


def unlink(owner_id: int, attempt_ids: Collection[int]) -> None:
    """Record that the attempts' directories are gone, with their outputs and their links to staged copies."""
    lock(owner_id)
    transfers = Transfer.objects.filter(attempt_id__in=attempt_ids)
    flag_for_reaping(transfers.filter(copy__isnull=False).values_list("copy_id", "login_id"))
    if transfers.update(copy=None, takes_room=False):
        offer_room()


def with_stuck_inputs(login: Login) -> QuerySet[Transfer, Mapping[str, object]]:
    """Return the ids of the attempts with an input that waits for a frozen directory, or was set aside."""
    unsettled = [State.QUEUED, State.READY, State.WAITING, State.ACTIVE]
    inputs = Transfer.objects.filter(login=login, state__in=unsettled, direction=Direction.INPUT)
    return inputs.exclude(wait_reason="").values("attempt_id")


def offer_room() -> None:
    """Wake the storage loop if anything waits for room, since some may have come free."""
    if Transfer.objects.filter(state=State.NO_ROOM).exists():
        wake(Loop.STORAGE)


def release_sources(owner_id: int, source_keys: Iterable[int]) -> None:
    """Have the copies of these sources checked for removal, since jobs that needed them have finished."""
    for keys in chunks(set(source_keys)):
        lock(owner_id)
        of_files = {"file__source_key__in": keys, "file__owner_id": owner_id}
        flag_for_reaping(StagedCopy.objects.filter(**of_files).values_list("id", "login_id"))
        _flag(Spooled.objects.filter(**of_files))


def refresh(owner_id: int, uris: Iterable[str]) -> None:
    """Have these sources staged afresh, under new catalog numbers, even if they look unchanged."""
    for uri in uris:
        lock(owner_id)
        CatalogFile.objects.filter(source_key=source_key(uri), owner_id=owner_id, uri=uri).update(identity=None)


def flag_for_reaping(copies: Iterable[tuple[int, int]]) -> None:
    """Have the reap loop check whether these copies are still needed. Each is a copy's id and a login's id."""
    logins = dict(copies)
    for ids in chunks(logins):
        StagedCopy.objects.filter(id__in=ids).update(maybe_unused=True)
    for login_id in set(logins.values()):
        wake(Loop.REAP, login_id)


def flag_spooled(transfers: Sequence[Transfer]) -> None:
    """Have the storage loop check whether the spooled files of these transfers are still needed."""
    for chunk in chunks(each for each in transfers if on_tape(each.remote)):
        _flag(Spooled.objects.filter(transfer_id__in=[each.id for each in chunk if not each.file_id]))
        _flag(Spooled.objects.filter(file_id__in=[each.file_id for each in chunk if each.file_id]))


def _flag(spooled: QuerySet[Spooled]) -> None:
    if ids := list(spooled.values_list("id", flat=True)):
        Spooled.objects.filter(id__in=ids).update(maybe_unused=True)
        wake(Loop.STORAGE)


def _inputs(attempt_ids: Collection[int]) -> QuerySet[Transfer]:
    return Transfer.objects.filter(attempt_id__in=attempt_ids, direction=Direction.INPUT)

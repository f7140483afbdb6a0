"""What the engine asks of this package. Call these inside the transaction that moves the attempts."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from sites.database import chunks, delete_rows, insert_rows
from sites.leases import wake
from sites.models import Loop
from transfers.models import CatalogFile, Copy, Lock, Transfer, source_key

State = Transfer.State


@dataclass(frozen=True)
class Wanted:
    attempt_id: int
    login_id: int
    storage_id: int
    local: str
    remote: str
    size: int = 0
    disk_bytes: int | None = None


def lock(owner_id: int) -> None:
    """Keep everyone else from changing this user's transfers, copies and spool until the transaction ends.

    Take the pass's lease and workflows' locks first.
    """
    if not Lock.objects.select_for_update().filter(owner_id=owner_id):
        Lock.objects.get_or_create(owner_id=owner_id)
        Lock.objects.select_for_update().get(owner_id=owner_id)


def enqueue(direction: Transfer.Direction, files: Sequence[Wanted]) -> None:
    insert_rows(Transfer, [vars(file) | {"direction": direction.value} for file in files])
    for login_id in {file.login_id for file in files}:
        wake(Loop.TRANSFER, login_id)


def restage(owner_id: int, attempt_ids: Collection[int]) -> None:
    """Look at the attempts' inputs again, and stage those that are missing or have changed."""
    lock(owner_id)
    inputs = Transfer.objects.filter(attempt_id__in=attempt_ids, direction=Transfer.Direction.INPUT)
    inputs.update(cancel_requested=False)
    inputs.exclude(state=State.ACTIVE).update(state=State.QUEUED, tries=0, error="", finished_at=None)
    for login_id in set(inputs.values_list("login_id", flat=True)):
        wake(Loop.TRANSFER, login_id)


def forget_outputs(attempt_ids: Collection[int]) -> None:
    """Make way for a new delivery. None of the attempts' transfers may be unsettled."""
    delete_rows(Transfer.objects.filter(attempt_id__in=attempt_ids, direction=Transfer.Direction.OUTPUT))


def cancel(owner_id: int, attempt_ids: Collection[int]) -> None:
    """Stop the attempts' transfers. One that is active stays so until its mover has let go of it."""
    lock(owner_id)
    transfers = Transfer.objects.filter(attempt_id__in=attempt_ids)
    transfers.filter(state__in=[State.QUEUED, State.WAITING]).update(state=State.CANCELLED)
    transfers.filter(state=State.ACTIVE).update(cancel_requested=True)


def mark_lost(owner_id: int, copies: Iterable[Copy]) -> None:
    """These copies were purged or changed at the site, unless they have been staged again since."""
    lock(owner_id)
    for copy in copies:
        Copy.objects.filter(id=copy.id, state=Copy.State.PRESENT, stamp=copy.stamp).update(state=Copy.State.ABSENT)


def unpin(owner_id: int, attempt_ids: Collection[int]) -> None:
    """The attempts' directories are gone, so their links to staged copies no longer count."""
    lock(owner_id)
    pins = Transfer.objects.filter(attempt_id__in=attempt_ids, copy__isnull=False)
    _flag_for_reaping(pins.values_list("copy_id", "login_id"))
    pins.update(copy=None)


def release_sources(owner_id: int, source_keys: Iterable[int]) -> None:
    """Jobs that needed these sources have finished."""
    for keys in chunks(set(source_keys)):
        lock(owner_id)
        copies = Copy.objects.filter(file__source_key__in=keys, file__owner_id=owner_id)
        _flag_for_reaping(copies.values_list("id", "login_id"))


def refresh(owner_id: int, uris: Iterable[str]) -> None:
    """Have these sources staged afresh, under new catalog numbers, even if they look unchanged."""
    for uri in uris:
        lock(owner_id)
        CatalogFile.objects.filter(source_key=source_key(uri), owner_id=owner_id, uri=uri).update(identity=None)


def _flag_for_reaping(copies: Iterable[tuple[int, int]]) -> None:
    logins = dict(copies)
    for ids in chunks(logins):
        Copy.objects.filter(id__in=ids).update(maybe_unused=True)
    for login_id in set(logins.values()):
        wake(Loop.REAP, login_id)

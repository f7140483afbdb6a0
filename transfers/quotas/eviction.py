"""Evicts staged copies and spooled files that are not in use. The first three functions need the owner's lock."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from django.db.models import Exists, OuterRef, Q, QuerySet

from sites.db.bulk import delete_rows
from sites.db.chunks import chunks
from sites.loops.leases import PassContext, wake
from sites.models import Login, Loop
from transfers import queue
from transfers.models import SPOOL, Disk, Spooled, StagedCopy, Transfer

State = Transfer.State

# An input in one of these states has room at its site, so its file will leave the spool by itself.
ADMITTED = [State.TAPE, State.READY, State.WAITING, State.ACTIVE]


def evict_copies(login_id: int, storage_id: int, file_ids: Iterable[int]) -> None:
    for chunk in chunks(file_ids):
        idle = _idle_copies().filter(login_id=login_id, storage_id=storage_id, file_id__in=chunk)
        ids = list(idle.values_list("id", flat=True))
        Transfer.objects.filter(copy_id__in=ids).update(copy=None)
        StagedCopy.objects.filter(id__in=ids).update(state=StagedCopy.State.REMOVING)
        queue.flag_for_reaping((copy_id, login_id) for copy_id in ids)


def evict_spooled(login_id: int, ids: Iterable[int]) -> None:
    for chunk in chunks(ids):
        drop_spooled(login_id, list(_read_ahead().filter(id__in=chunk).values_list("id", flat=True)))


def drop_spooled(login_id: int, ids: Collection[int]) -> None:
    rows = Spooled.objects.filter(id__in=ids)
    delete_rows(rows.filter(path=""))
    if rows.update(state=Spooled.State.REMOVING):
        wake(Loop.TAPE, login_id)


def make_way(ctx: PassContext, shortfalls: Mapping[Disk, int], blocked: Collection[int]) -> None:
    """On each file system, evict others' files for the login that lacks the fewest bytes."""
    largest_first = sorted(shortfalls, key=lambda disk: -shortfalls[disk])
    for disk in {each.device: each for each in largest_first}.values():
        _evict_others(ctx, disk, shortfalls[disk], blocked)


def _evict_others(ctx: PassContext, disk: Disk, short: int, blocked: Collection[int]) -> None:
    """Evict `short` bytes of what others have on the same file system, or nothing if they have too few."""
    others = Disk.objects.filter(device=disk.device).exclude(id=disk.id)
    if disk.storage_id == SPOOL:
        others = others.exclude(storage_id=SPOOL)
    if not (places := {each for each in others.values_list("login_id", "storage_id") if each[0] not in blocked}):
        return
    theirs = Q(login_id__in=others.values("login_id"))
    leaving = StagedCopy.objects.filter(theirs, state=StagedCopy.State.REMOVING)
    short -= sum(row[2] for row in leaving.values_list("login_id", "storage_id", "file__size") if row[:2] in places)
    unspooling = Spooled.objects.filter(theirs, state=Spooled.State.REMOVING)
    short -= sum(each.size for each in unspooling if (each.login_id, SPOOL) in places)
    copies = _idle_copies().filter(theirs).exclude(state=StagedCopy.State.REMOVING).order_by("used_at")
    # Spooled files go last, because reading from tape again costs the most.
    idle = [
        *copies.values_list("login_id", "storage_id", "file_id", "file__size"),
        *((row.login_id, SPOOL, row.id, row.size) for row in _read_ahead().filter(theirs).order_by("-id")),
    ]
    victims = defaultdict(list)
    for login_id, storage_id, victim, size in idle:
        if short > 0 and (login_id, storage_id) in places:
            victims[login_id, storage_id].append(victim)
            short -= size
    for (login_id, storage_id), ids in victims.items() if short <= 0 else ():
        with queue.writing(ctx, Login.objects.get(id=login_id).user_id):
            if storage_id == SPOOL:
                evict_spooled(login_id, ids)
            else:
                evict_copies(login_id, storage_id, ids)


def _idle_copies() -> QuerySet[StagedCopy]:
    in_use = Transfer.objects.filter(Q(takes_room=True) | Q(state=State.ACTIVE), copy=OuterRef("id"))
    return StagedCopy.objects.filter(~Exists(in_use))


def _read_ahead() -> QuerySet[Spooled]:
    awaited = Transfer.objects.filter(state__in=ADMITTED, login_id=OuterRef("login_id"), file_id=OuterRef("file_id"))
    return Spooled.objects.filter(~Exists(awaited), state=Spooled.State.PRESENT, file__isnull=False)

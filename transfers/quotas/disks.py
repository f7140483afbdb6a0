"""Measures the disks under the staged inputs and the spool, and says how much of them Swif may take.

The transfer loop measures, since it may ask a site. The storage loop shares out the room by those figures.
"""

from collections import Counter
from collections.abc import Collection
from datetime import timedelta

from django.db.models import Q, Sum
from django.utils import timezone

from sites.db.chunks import chunks
from sites.logins.selection import home_of, tape_login_of
from sites.loops import message_log
from sites.loops.leases import PassContext, patience, soonest, until, wake
from sites.models import Login, Loop, Storage
from sites.storage import disks
from transfers import queue
from transfers.models import SPOOL, UNSETTLED, Disk, Spooled, StagedCopy, Transfer

# Without a quota, a login's staged inputs take at most this share of their room, and so does the spool.
SHARE = 0.5
# Inputs that together take less than this share of the free space bypass the storage loop.
NEGLIGIBLE_SHARE = 0.002
FEWEST_INODES = 30
# A Unix user's disk quota shows only in a failed write. For this long, the usage at that time counts as the limit.
QUOTA_REMEMBERED = timedelta(minutes=2)

# A login's id, and a storage's or SPOOL.
Place = tuple[int, int]


def has_ample_room(login: Login, storage: Storage, more: int) -> bool:
    """Tell whether `more` bytes of inputs, with those on their way, are negligible on the storage's disk."""
    if Disk.objects.filter(login=login, storage_id=storage.id, short_since__isnull=False).exists():
        return False
    space = disks.measure(login, [root := storage.root_of(login)])[root]
    coming = Transfer.objects.filter(login=login, state__in=UNSETTLED, direction=Transfer.Direction.INPUT)
    return more + coming.aggregate(size=Sum("size", default=0))["size"] < _usable(space) * NEGLIGIBLE_SHARE


def measure(ctx: PassContext, storage_id: int) -> bool:
    """Measure a disk and store the result. Return whether it has changed."""
    login = ctx.login
    if storage_id == SPOOL:
        seen_by = tape_login_of(login) or home_of(login)
        path = seen_by.spool
    else:
        seen_by, path = login, Storage.objects.get(id=storage_id).root_of(login)
    space = disks.measure(seen_by, [path], afresh=True)[path]
    with queue.writing(ctx):
        found = {"path": path, "device": space.device or f"{login.id}"}
        disk, _ = Disk.objects.update_or_create(login=login, storage_id=storage_id, defaults=found)
        capacity = _usable(space) + _bytes_on(disk.device, present=True).total()
        Disk.objects.filter(id=disk.id).update(capacity=capacity, measured_at=timezone.now())
    return not disk.measured_at or capacity != disk.capacity


def watch(ctx: PassContext) -> float | None:
    """Measure again the disks for which work waits. Return the seconds until the next measurement."""
    delays = []
    for disk in Disk.objects.filter(login=ctx.login, short_since__isnull=False):
        assert disk.short_since is not None
        pause = patience(disk.short_since, 1, 30)
        if not (delay := until(disk.measured_at and disk.measured_at + timedelta(seconds=pause))):
            if disk.storage_id != SPOOL and not Storage.objects.filter(id=disk.storage_id).exists():
                with queue.writing(ctx):
                    disk.delete()
                continue
            if measure(ctx, disk.storage_id):
                wake(Loop.STORAGE)
        delays.append(delay or pause)
    return soonest(*delays)


def ran_out(login_id: int, storage_id: int, error: str) -> None:
    """Record a write that found no room. None is granted until the disk is measured. Hold the owner's lock."""
    disk, _ = Disk.objects.get_or_create(login_id=login_id, storage_id=storage_id)
    disk.measured_at, disk.short_since = None, disk.short_since or timezone.now()
    if "quota" in error.rpartition(": ")[2]:
        disk.refused_at = timezone.now()
        disk.taken_when_refused = _bytes_on(disk.device, present=True)[login_id, storage_id]
    disk.save()
    wake(Loop.TRANSFER, login_id)


def note_shortage(ctx: PassContext, found: Collection[Disk], short: Collection[Disk]) -> None:
    """Record that work waits for the `short` disks, and for no other of those `found`."""
    began = [each for each in short if not each.short_since]
    if ended := [each.id for each in set(found) - set(short) if each.short_since and each.measured_at]:
        with ctx.write():
            for ids in chunks(ended):
                Disk.objects.filter(id__in=ids, measured_at__isnull=False).update(short_since=None)
    for chunk in chunks(began):
        with ctx.write():
            Disk.objects.filter(id__in=[each.id for each in chunk]).update(short_since=timezone.now())
            for disk in chunk:
                wake(Loop.TRANSFER, disk.login_id)


def tell_of_full_disk(loop: str, login: Login, reason: str) -> None:
    message_log.post(message_log.Level.WARNING, loop, f"work is {reason}", login=login)


class Bookings:
    """The bytes that Swif has, or has promised, on each file system."""

    def __init__(self) -> None:
        self._by_device: dict[str, Counter[Place]] = {}
        self._staged, self._spooled = Counter[str](), Counter[str]()

    def room(self, disk: Disk) -> int:
        """Return the bytes that the login's staged inputs, or the whole spool, could grow to."""
        booked = self._on(disk.device)
        if disk.storage_id == SPOOL:
            return disk.capacity - self._staged[disk.device]
        others = self._staged[disk.device] + self._spooled[disk.device] - booked[disk.login_id, disk.storage_id]
        return disk.capacity - others

    def share(self, disk: Disk, *, has_quota: bool) -> float:
        """Return the part of `room` that may be used. Only a request that has the disk to itself may exceed it."""
        share = self.room(disk) * (1 if has_quota else SHARE)
        if disk.refused_at and timezone.now() - disk.refused_at < QUOTA_REMEMBERED:
            share = min(share, disk.taken_when_refused * SHARE)
        return max(share, 0)

    def add_staged(self, disk: Disk, size: int) -> None:
        self._on(disk.device)[disk.login_id, disk.storage_id] += size
        self._staged[disk.device] += size

    def _on(self, device: str) -> Counter[Place]:
        if device not in self._by_device:
            self._by_device[device] = _bytes_on(device, present=False)
            for (_, storage_id), size in self._by_device[device].items():
                (self._spooled if storage_id == SPOOL else self._staged)[device] += size
        return self._by_device[device]


def _usable(space: disks.Space) -> int:
    """Return the free bytes less two reserves: one stays free, and one is for the attempts' directories."""
    return (space.free if space.inodes >= FEWEST_INODES else 0) - 2 * space.reserve


def _bytes_on(device: str, *, present: bool) -> Counter[Place]:
    there = Disk.objects.filter(device=device)
    places = set(there.values_list("login_id", "storage_id"))
    theirs = Q(login_id__in=there.values("login_id"))
    copies = StagedCopy.objects.filter(theirs, Q(state=StagedCopy.State.PRESENT) if present else Q())
    counted = Q(state=Spooled.State.PRESENT) if present else ~Q(state=Spooled.State.WANTED)
    spooled = Spooled.objects.filter(theirs, counted)
    sizes = {row[:2]: row[2] for row in copies.values_list("login_id", "storage_id").annotate(Sum("file__size"))}
    sizes |= {(login_id, SPOOL): size for login_id, size in spooled.values_list("login_id").annotate(Sum("size"))}
    return Counter({place: size for place, size in sizes.items() if place in places})

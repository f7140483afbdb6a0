"""Shares out the room in the tape spool, within its quota and its disk, and clears files that are no longer needed.

A tape is mounted only for an attempt that waits for it, and then all that other jobs will want of it is read ahead.
Such files are evicted for whatever is needed now, so the spool cannot fill up with files that nobody takes.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import accumulate

from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from sites.db.bulk import insert_rows
from sites.db.chunks import CHUNK, chunks
from sites.loops.leases import PassContext, wake
from sites.models import Login, Loop, Site
from transfers import backoff, queue, states
from transfers.models import SPOOL, UNSETTLED, CatalogFile, Disk, Spooled, StagedCopy, Transfer, tape_of
from transfers.quotas import disks, eviction
from transfers.quotas.eviction import ADMITTED
from transfers.quotas.fair_share import Sharer, in_turn

State, Direction = Transfer.State, Transfer.Direction
WANTED, GRANTED, READING, PRESENT, REMOVING = Spooled.State

# The most files for one mount.
READ_FILES = 1000
# How much of the quota may be taken by files that were read ahead.
READ_AHEAD_SHARE = 0.75

# Takes a login and the name of a source key in the outer query. Matches if a job that is to run there needs the source.
Needed = Callable[[Login, str], Exists]


def tidy(ctx: PassContext, needed: Needed) -> bool:
    """Drop the spooled files that nobody wants any more. Return whether there may be more."""
    flagged = list(Spooled.objects.filter(backoff.due(), maybe_unused=True).select_related("login")[:CHUNK])
    by_login = defaultdict(list)
    for file in flagged:
        by_login[file.login].append(file)
    for login, files in by_login.items():
        backoff.isolating(files, partial(_tidy, ctx, needed, login), partial(backoff.set_spooled_aside, ctx))
    return len(flagged) == CHUNK


def _tidy(ctx: PassContext, needed: Needed, login: Login, files: Sequence[Spooled]) -> None:
    rows = Spooled.objects.filter(id__in=[each.id for each in files])
    of_file = {"login": login, "file_id": OuterRef("file_id")}
    written = ~Exists(Transfer.objects.filter(id=OuterRef("transfer_id"), state__in=UNSETTLED))
    awaited = Exists(Transfer.objects.filter(state__in=ADMITTED, **of_file))
    staged = Exists(StagedCopy.objects.filter(state=StagedCopy.State.PRESENT, **of_file))
    no_use = staged | ~needed(login, "file__source_key") | Q(state=WANTED) | Q(file__identity=None)
    unused = Q(written, file=None) | Q(~awaited, no_use, file__isnull=False)
    with queue.writing(ctx, login.user_id):
        eviction.drop_spooled(login.id, list(rows.filter(unused).exclude(state=READING).values_list("id", flat=True)))
        rows.update(maybe_unused=False)


def share(ctx: PassContext, home: Site, weights: Mapping[int, float], blocked: Collection[int], needed: Needed) -> None:
    """Grant room to waiting files, fairly by the users' `weights`. The `blocked` logins get none."""
    spool = _Spool(ctx, home, blocked, needed)
    queues, holding = defaultdict(list), Counter[Sharer]()

    def sharer(file: Spooled) -> Sharer:
        user_id = spool.logins[file.login_id].user_id
        return Sharer(user_id, 0, weights.get(user_id, 1))

    for request in spool.requests():
        queues[sharer(request[0])].append(request)
    for file in spool.moving:
        holding[sharer(file)] += file.size
    for request in in_turn(queues, holding, _size):
        served = backoff.isolating([request], lambda one: spool.serve(one[0]), partial(backoff.set_spooled_aside, ctx))
        if False in served:
            break
    eviction.make_way(ctx, spool.shortfalls, blocked)
    disks.note_shortage(ctx, spool.disks.values(), spool.short)


class _Spool:
    def __init__(self, ctx: PassContext, home: Site, blocked: Collection[int], needed: Needed) -> None:
        self.ctx, self.home, self.blocked, self.needed = ctx, home, blocked, needed
        self.files = list(Spooled.objects.order_by("tries", "wanted_at", "id"))
        self.logins = Login.objects.in_bulk({each.login_id for each in self.files})
        admitted = Transfer.objects.filter(state__in=ADMITTED, login_id__in=list(self.logins))
        awaited = set(admitted.values_list("login_id", "file_id"))
        with_room = [each for each in self.files if each.state != WANTED]
        inputs = [each for each in with_room if each.file_id and each.state != REMOVING]
        ahead = [each for each in inputs if (each.login_id, each.file_id) not in awaited]
        self.idle = [each for each in ahead if each.state == PRESENT and each.login_id not in blocked]
        idle_ids = {each.id for each in self.idle}
        self.moving = [each for each in with_room if each.login_id not in blocked and each.id not in idle_ids]
        self.taken, self.taken_ahead = _size(with_room), _size(ahead)
        self.bookings, self.short = disks.Bookings(), set[Disk]()
        self.shortfalls: dict[Disk, int] = {}
        watched = Disk.objects.filter(storage_id=SPOOL, short_since__isnull=False)
        rows = [row for ids in chunks(self.logins) for row in Disk.objects.filter(storage_id=SPOOL, login_id__in=ids)]
        self.disks = {each.login_id: each for each in (*rows, *watched)}
        waiting = Transfer.objects.filter(state__in=[State.TAPE, State.NO_ROOM], login_id__in=list(self.logins))
        self.reasons: dict[tuple[int, int | None, int | None], str] = {
            (login_id, file_id, None if file_id else id): reason
            for id, login_id, file_id, reason in waiting.values_list("id", "login_id", "file_id", "wait_reason")
        }
        self.reads = {
            (row.login_id, row.volume) for row in with_room if row.file_id and row.state in (GRANTED, READING)
        }

    def requests(self) -> list[list[Spooled]]:
        """Group the waiting files: each output by itself, and a login's inputs by volume."""
        groups: dict[object, list[Spooled]] = defaultdict(list)
        due = (each for each in self.files if not each.retry_at or each.retry_at <= timezone.now())
        for file in (each for each in due if each.state == WANTED and each.login_id not in self.blocked):
            groups[(file.login_id, file.volume) if file.file_id else file.id].append(file)
        return [group[:READ_FILES] for group in groups.values()]

    def serve(self, files: list[Spooled]) -> bool:
        """Grant room to one request. Return False if it must wait, and then no later request may take the room."""
        login_id, volume = files[0].login_id, files[0].volume
        if files[0].file_id and not self._has_drive(login_id, volume):
            return True
        if not (files := self._could_fit(files)):
            return True
        disk, quota = self.disks.get(login_id), self.home.spool_quota or float("inf")
        limit = min(quota, self.bookings.share(disk, has_quota=bool(self.home.spool_quota))) if disk else quota
        free = limit - self.taken
        ahead = _within(self._ahead(files), limit * READ_AHEAD_SHARE - self.taken_ahead) if volume else []
        # Waiting until there is room for the whole volume saves a mount.
        must_wait = bool(volume and self.moving and min(_size(files) + _size(ahead), limit) > free)
        granted = []
        if not must_wait and not (
            _size(files) > free and not self.moving and self._evict_read_ahead(_size(files) - free)
        ):
            # A file that exceeds the disk's share, or a quota which was lowered under it, passes alone.
            room = min(quota, self.bookings.room(disk) if disk else quota) - self.taken
            alone = not self.taken or (not self.moving and files[0].size <= room)
            granted = _within(files, free) or (files[:1] if alone else [])
        if granted:
            self._grant(granted, _within(ahead, free - _size(granted)) if granted == files else [])
        if disk and limit < quota and granted != files:
            reason = f"waiting for room in the tape spool, on {disk}, of which Swif leaves a part free"
            self._defer([each for each in files if each not in granted], disk, reason)
        return granted == files

    def _could_fit(self, files: list[Spooled]) -> list[Spooled]:
        """Return the files that would fit in an empty spool. The others must not keep anything else waiting."""
        if (disk := self.disks.get(files[0].login_id)) is None:
            return files
        if not disk.measured_at:
            return []
        room = self.bookings.room(disk)
        if too_large := [each for each in files if each.size > room]:
            self._defer(too_large, disk, f"waiting for room in the tape spool, on {disk}, which is too full")
            short = min(each.size for each in too_large) - room
            self.shortfalls[disk] = min(self.shortfalls.get(disk, short), short)
        return [each for each in files if each.size <= room]

    def _defer(self, files: Sequence[Spooled], disk: Disk, reason: str) -> None:
        self.short.add(disk)
        if unexplained := [each for each in files if self.reasons.get(_key(each), reason) != reason]:
            with queue.writing(self.ctx, self.logins[disk.login_id].user_id):
                backoff.explain_spooled(unexplained, reason)

    def _has_drive(self, login_id: int, volume: str) -> bool:
        busy = {each for login, each in self.reads if login == login_id}
        return volume not in busy and (not volume or len(busy - {""}) < self.home.tape_reads)

    def _ahead(self, files: Sequence[Spooled]) -> list[Spooled]:
        """Return the other files on the same volume that jobs will need, to be read in the same mount."""
        login, volume = self.logins[files[0].login_id], files[0].volume
        of_file = {"login": login, "file_id": OuterRef("id")}
        owned = CatalogFile.objects.filter(owner_id=login.user_id)
        on_volume = owned.filter(
            self.needed(login, "source_key"),
            ~Exists(Spooled.objects.filter(**of_file)),
            ~Exists(StagedCopy.objects.filter(state=StagedCopy.State.PRESENT, **of_file)),
            ~Exists(owned.filter(source_key=OuterRef("source_key"), id__gt=OuterRef("id"))),
            data_key__range=tape_of(volume),
            volume=volume,
            cached=False,
        ).exclude(identity=None)
        rows = on_volume.order_by("data_key").values_list("id", "size")[: READ_FILES - len(files)]
        return [Spooled(login=login, file_id=file_id, size=size, volume=volume) for file_id, size in rows]

    def _grant(self, files: Sequence[Spooled], ahead: Sequence[Spooled]) -> None:
        login = self.logins[files[0].login_id]
        with queue.writing(self.ctx, login.user_id):
            Spooled.objects.filter(id__in=[each.id for each in files], state=WANTED).update(state=GRANTED)
            backoff.explain_spooled((each for each in files if self.reasons.get(_key(each))), "")
            # An attempt may have asked for some of the read-ahead files meanwhile.
            asked = Spooled.objects.filter(login=login, file_id__in=[each.file_id for each in ahead])
            known = set(asked.values_list("file_id", flat=True))
            asked.filter(state=WANTED).update(state=GRANTED)
            same = {"login_id": login.id, "volume": files[0].volume, "state": GRANTED}
            new = [each for each in ahead if each.file_id not in known]
            insert_rows(Spooled, [same | {"file_id": each.file_id, "size": each.size} for each in new])
            if output_id := files[0].transfer_id:
                states.move(Transfer.objects.filter(id=output_id), [State.NO_ROOM], State.READY)
            wake(Loop.TRANSFER if output_id else Loop.TAPE, login.id)
        self.taken += _size(files) + _size(ahead)
        self.taken_ahead += _size(ahead)
        self.moving += files
        if not output_id:
            self.reads.add((login.id, files[0].volume))

    def _evict_read_ahead(self, short: float) -> bool:
        """Evict `short` bytes of read-ahead files, the latest first. Return whether there were any."""
        victims = defaultdict(list)
        while short > 0 and self.idle:
            file = self.idle.pop()
            victims[file.login_id].append(file.id)
            short -= file.size
        for login_id, ids in victims.items():
            with queue.writing(self.ctx, self.logins[login_id].user_id):
                eviction.evict_spooled(login_id, ids)
        return bool(victims)


def _key(file: Spooled) -> tuple[int, int | None, int | None]:
    return file.login_id, file.file_id, file.transfer_id


def _size(files: Sequence[Spooled]) -> int:
    return sum(file.size for file in files)


def _within(files: list[Spooled], room: float) -> list[Spooled]:
    return [file for file, total in zip(files, accumulate(each.size for each in files), strict=True) if total <= room]

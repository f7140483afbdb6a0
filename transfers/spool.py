"""The tape spool's quota: which files are given room in it, and which leave it.

A tape is mounted only for an attempt that waits for it, and then all that other jobs will want of it is read too.
What was read ahead makes way for whatever is needed now, so the spool cannot fill up with files that nobody takes.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import accumulate

from django.db.models import Exists, OuterRef, Q

from sites.database import CHUNK, chunks, delete_rows, insert_rows
from sites.leases import Turn, wake
from sites.models import Login, Loop, Site
from transfers import queue
from transfers.fairness import Sharer, in_turn
from transfers.models import UNSETTLED, CatalogFile, Copy, Spooled, Transfer, tape_of

State, Direction = Transfer.State, Transfer.Direction
WANTED, GRANTED, READING, PRESENT, REMOVING = Spooled.State

# The most files for one mount.
READ_FILES = 1000
# How much of the quota may be taken by files that were read ahead.
READ_AHEAD_SHARE = 0.75
# An input in one of these states has room at its site, so its file will leave the spool by itself.
ADMITTED = [State.TAPE, State.READY, State.WAITING, State.ACTIVE]

# Given a login and the name of a source key in the outer query: whether a job that is to run there needs that source.
Needed = Callable[[Login, str], Exists]


def tidy(turn: Turn, needed: Needed) -> bool:
    """Let go of the files that nobody wants any more. Returns whether there may be more."""
    flagged = dict(Spooled.objects.filter(maybe_unused=True).values_list("id", "login_id")[:CHUNK])
    for login in Login.objects.filter(id__in=set(flagged.values())):
        rows = Spooled.objects.filter(id__in=[id for id, login_id in flagged.items() if login_id == login.id])
        of_file = {"login": login, "file_id": OuterRef("file_id")}
        written = ~Exists(Transfer.objects.filter(id=OuterRef("transfer_id"), state__in=UNSETTLED))
        awaited = Exists(Transfer.objects.filter(state__in=ADMITTED, **of_file))
        staged = Exists(Copy.objects.filter(state=Copy.State.PRESENT, **of_file))
        no_use = staged | ~needed(login, "file__source_key") | Q(state=WANTED) | Q(file__identity=None)
        unused = Q(written, file=None) | Q(~awaited, no_use, file__isnull=False)
        with turn.write():
            queue.lock(login.user_id)
            _drop(login.id, list(rows.filter(unused).exclude(state=READING).values_list("id", flat=True)))
            rows.update(maybe_unused=False)
    return len(flagged) == CHUNK


def share(turn: Turn, home: Site, weights: Mapping[int, float], held: Collection[int], needed: Needed) -> None:
    """`weights` is by user. Nothing moves for the logins that are `held`."""
    spool = _Spool(turn, home, held, needed)
    queues, holding = defaultdict(list), Counter[Sharer]()

    def sharer(file: Spooled) -> Sharer:
        user_id = spool.logins[file.login_id].user_id
        return Sharer(user_id, 0, weights.get(user_id, 1))

    for request in spool.requests():
        queues[sharer(request[0])].append(request)
    for file in spool.moving:
        holding[sharer(file)] += file.size
    for request in in_turn(queues, holding, _size):
        if not spool.serve(request):
            break


class _Spool:
    def __init__(self, turn: Turn, home: Site, held: Collection[int], needed: Needed) -> None:
        self.turn, self.home, self.held, self.needed = turn, home, held, needed
        self.files = list(Spooled.objects.order_by("tries", "wanted_at", "id"))
        self.logins = Login.objects.in_bulk({each.login_id for each in self.files})
        admitted = Transfer.objects.filter(state__in=ADMITTED, login_id__in=list(self.logins))
        awaited = set(admitted.values_list("login_id", "file_id"))
        there = [each for each in self.files if each.state != WANTED]
        ahead = [it for it in there if it.file_id and it.state != REMOVING and (it.login_id, it.file_id) not in awaited]
        ahead_ids = {each.id for each in ahead}
        self.idle = [each for each in ahead if each.state == PRESENT and each.login_id not in held]
        self.moving = [
            it for it in there if it.login_id not in held and (it.id not in ahead_ids or it.state != PRESENT)
        ]
        self.quota = home.spool_quota or float("inf")
        self.free = self.quota - _size(there)
        self.free_for_ahead = self.quota * READ_AHEAD_SHARE - _size(ahead)
        self.reads = {(it.login_id, it.volume) for it in there if it.file_id and it.state in (GRANTED, READING)}

    def requests(self) -> list[list[Spooled]]:
        """Each output is one, and so is all that a login waits for from one volume."""
        groups: dict[object, list[Spooled]] = defaultdict(list)
        for file in (each for each in self.files if each.state == WANTED and each.login_id not in self.held):
            groups[(file.login_id, file.volume) if file.file_id else file.id].append(file)
        return [group[:READ_FILES] for group in groups.values()]

    def serve(self, files: list[Spooled]) -> bool:
        """Returns False if they must wait for room, which nothing behind them may then take."""
        login_id, volume = files[0].login_id, files[0].volume
        if files[0].file_id and not self._has_drive(login_id, volume):
            return True
        ahead = self._ahead(files) if volume else []
        # To wait for room for all of them saves a mount.
        if volume and self.moving and min(_size(files) + _size(ahead), self.quota) > self.free:
            return False
        if _size(files) > self.free and not self.moving and self._make_way(_size(files) - self.free):
            return False
        # A file that exceeds a quota which was lowered under it passes alone.
        granted = _within(files, self.free) or (files[:1] if self.free == self.quota else [])
        if granted:
            self._grant(granted, _within(ahead, self.free - _size(granted)) if granted == files else [])
        return granted == files

    def _has_drive(self, login_id: int, volume: str) -> bool:
        busy = {each for login, each in self.reads if login == login_id}
        return volume not in busy and (not volume or len(busy - {""}) < self.home.tape_reads)

    def _ahead(self, files: Sequence[Spooled]) -> list[Spooled]:
        login, volume = self.logins[files[0].login_id], files[0].volume
        of_file = {"login": login, "file_id": OuterRef("id")}
        newer = CatalogFile.objects.filter(
            source_key=OuterRef("source_key"), owner=login.user_id, id__gt=OuterRef("id")
        )
        on_volume = CatalogFile.objects.filter(
            self.needed(login, "source_key"),
            ~Exists(Spooled.objects.filter(**of_file)),
            ~Exists(Copy.objects.filter(state=Copy.State.PRESENT, **of_file)),
            ~Exists(newer),
            data_key__range=tape_of(volume),
            volume=volume,
            owner_id=login.user_id,
            cached=False,
        ).exclude(identity=None)
        rows = on_volume.order_by("data_key").values_list("id", "size")[: READ_FILES - len(files)]
        wanted = [Spooled(login=login, file_id=file_id, size=size, volume=volume) for file_id, size in rows]
        return _within(wanted, self.free_for_ahead)

    def _grant(self, files: Sequence[Spooled], ahead: Sequence[Spooled]) -> None:
        login = self.logins[files[0].login_id]
        with self.turn.write():
            queue.lock(login.user_id)
            Spooled.objects.filter(id__in=[each.id for each in files], state=WANTED).update(state=GRANTED)
            # An attempt may have asked for some of them meanwhile.
            asked = Spooled.objects.filter(login=login, file_id__in=[each.file_id for each in ahead])
            known = set(asked.values_list("file_id", flat=True))
            asked.filter(state=WANTED).update(state=GRANTED)
            same = {"login_id": login.id, "volume": files[0].volume, "state": GRANTED}
            insert_rows(
                Spooled, [same | {"file_id": it.file_id, "size": it.size} for it in ahead if it.file_id not in known]
            )
            if output_id := files[0].transfer_id:
                Transfer.objects.filter(id=output_id, state=State.NO_ROOM).update(state=State.READY)
            wake(Loop.TRANSFER if output_id else Loop.TAPE, login.id)
        self.free -= _size(files) + _size(ahead)
        self.free_for_ahead -= _size(ahead)
        self.moving += files
        if not output_id:
            self.reads.add((login.id, files[0].volume))

    def _make_way(self, short: float) -> bool:
        """Evict what was read ahead, the latest first. Returns whether there was any."""
        victims = defaultdict(list)
        while short > 0 and self.idle:
            file = self.idle.pop()
            victims[file.login_id].append(file.id)
            short -= file.size
        for login_id, ids in victims.items():
            awaited = Transfer.objects.filter(state__in=ADMITTED, login_id=login_id, file_id=OuterRef("file_id"))
            with self.turn.write():
                queue.lock(self.logins[login_id].user_id)
                for chunk in chunks(ids):
                    _drop(
                        login_id,
                        list(Spooled.objects.filter(~Exists(awaited), id__in=chunk).values_list("id", flat=True)),
                    )
        return bool(victims)


def _size(files: Sequence[Spooled]) -> int:
    return sum(file.size for file in files)


def _within(files: list[Spooled], room: float) -> list[Spooled]:
    return [file for file, total in zip(files, accumulate(each.size for each in files), strict=True) if total <= room]


def _drop(login_id: int, ids: Collection[int]) -> None:
    rows = Spooled.objects.filter(id__in=ids)
    delete_rows(rows.filter(path=""))
    if rows.update(state=REMOVING):
        wake(Loop.TAPE, login_id)

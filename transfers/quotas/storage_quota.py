"""Grants attempts room for their inputs, within a storage's quota and its disk, and evicts copies to make room.

An attempt gets room for all of its inputs at once, or for none, so no two attempts can wait for each other.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django.db.models import QuerySet, Sum
from django.db.models.functions import Left
from django.utils import timezone

from sites import units
from sites.db.chunks import chunks
from sites.loops.leases import PassContext, wake
from sites.models import Login, Loop, Storage
from transfers import queue, signals, states
from transfers.models import SPOOL, Disk, StagedCopy, Transfer, on_tape
from transfers.quotas import disks, eviction
from transfers.quotas.fair_share import Sharer, in_turn
from transfers.staging import copies

State, Direction = Transfer.State, Transfer.Direction

# Attempts whose files are all pinned by others may pass one that waits for room, until it has waited this long.
PASSING_TIME = timedelta(minutes=10)

# A login's id and a catalog number.
Key = tuple[int, int]


@dataclass
class Request:
    attempt_id: int
    login_id: int
    since: datetime
    sizes: dict[Key, int] = field(default_factory=dict)
    largest_on_tape: int = 0
    # The wait reason that its transfers have now.
    reason: str = ""

    @property
    def size(self) -> int:
        return sum(self.sizes.values())


@dataclass
class Plan:
    admitted: list[Request] = field(default_factory=list)
    too_large: list[Request] = field(default_factory=list)
    evicted: list[Key] = field(default_factory=list)
    jammed: bool = False
    # Why attempts wait for a disk, by their ids.
    reasons: dict[int, str] = field(default_factory=dict)


def used(storage_ids: Collection[int]) -> dict[int, int]:
    """Return each storage's bytes of copies, including those on their way, and of outputs not yet removed."""
    copies = StagedCopy.objects.filter(storage_id__in=storage_ids).values_list("storage_id").annotate(Sum("file__size"))
    outputs = _taking_room(storage_ids, Direction.OUTPUT).values_list("storage_id").annotate(Sum("size"))
    totals = Counter(dict(copies)) + Counter(dict(outputs))
    return {storage_id: totals[storage_id] for storage_id in storage_ids}


def waiting() -> QuerySet[Transfer]:
    return Transfer.objects.filter(state=State.NO_ROOM, direction=Direction.INPUT)


def share(
    ctx: PassContext,
    storage: Storage,
    attempt_ids: Collection[int],
    sharers: Mapping[int, Sharer],
    failed: Collection[int],
    blocked: Collection[int],
) -> None:
    """Share out the storage's room among the attempts.

    `sharers` has the attempts that may go on, and `failed` those whose outputs wait for a person. Nothing can be staged
    or removed through the `blocked` logins.
    """
    requests = [each for each in _requests(storage, set(attempt_ids)) if each.attempt_id in sharers]
    requests = [each for each in requests if each.login_id not in blocked]
    on_disks = _DiskPlanner(storage, {each.login_id for each in requests}, blocked)
    feasible = [each for each in requests if each.size > (storage.quota or each.size) or on_disks.could_fit(each)]
    if storage.quota and feasible:
        plan = _QuotaPlanner(storage, storage.quota, blocked).plan(feasible, sharers, failed)
    else:
        queues = defaultdict(list)
        for request in feasible:
            queues[sharers[request.attempt_id]].append(request)
        plan = Plan(list(in_turn(queues, {}, lambda each: each.size)))
    on_disks.limit(plan)
    _carry_out(ctx, storage, plan)
    _explain(ctx, requests, plan)
    eviction.make_way(ctx, on_disks.shortfalls, blocked)
    disks.note_shortage(ctx, on_disks.disks.values(), on_disks.short)


def _requests(storage: Storage, attempt_ids: Collection[int]) -> list[Request]:
    requests: dict[int, Request] = {}
    rows = waiting().filter(storage=storage).order_by("attempt_id").annotate(scheme=Left("remote", 4))
    fields = "attempt_id", "login_id", "queued_at", "file_id", "size", "scheme", "wait_reason"
    for attempt_id, login_id, since, file_id, size, scheme, reason in rows.values_list(*fields):
        if attempt_id in attempt_ids:
            request = requests.setdefault(attempt_id, Request(attempt_id, login_id, since))
            request.sizes[login_id, file_id] = size
            request.largest_on_tape = max(request.largest_on_tape, size if on_tape(scheme) else 0)
            request.reason = request.reason or reason
    return list(requests.values())


class _DiskPlanner:
    """Keeps each login's copies within its share of its disk. A request that exceeds the share goes alone."""

    def __init__(self, storage: Storage, login_ids: Collection[int], blocked: Collection[int]) -> None:
        self.storage, self.bookings = storage, disks.Bookings()
        watched = Disk.objects.filter(storage_id=storage.id, short_since__isnull=False)
        rows = [row for ids in chunks(login_ids) for row in Disk.objects.filter(login_id__in=ids)]
        self.disks = {row.login_id: row for row in (*rows, *watched) if row.storage_id == storage.id}
        self.disks = {login_id: disk for login_id, disk in self.disks.items() if login_id not in blocked}
        self.spool_devices = {row.login_id: row.device for row in rows if row.storage_id == SPOOL}
        self.reasons: dict[int, str] = {}
        self.short: set[Disk] = set()
        # The bytes that other logins would have to give up before another request fits.
        self.shortfalls: dict[Disk, int] = {}

    def could_fit(self, request: Request) -> bool:
        """Tell whether the request would fit if the login had nothing else on the disk. If not, defer it."""
        if (disk := self.disks.get(request.login_id)) is None:
            return True
        # A file from tape lies in the spool until it has been staged.
        size = request.size + request.largest_on_tape * (self.spool_devices.get(disk.login_id) == disk.device)
        if not disk.measured_at:
            self._defer(request, request.reason)
        elif (short := size - self.bookings.room(disk)) > 0:
            self._defer(request, f"waiting for room on {disk}, which is too full for {units.rounded(size)} of inputs")
            self.shortfalls[disk] = min(self.shortfalls.get(disk, short), short)
        return request.attempt_id not in self.reasons

    def limit(self, plan: Plan) -> None:
        by_login = defaultdict(list)
        for request in (each for each in plan.admitted if each.login_id in self.disks):
            by_login[request.login_id].append(request)
        copies, pinned = self._holdings()
        for login_id, disk in self.disks.items():
            if disk.measured_at:
                plan.evicted += self._share(disk, by_login[login_id], copies[login_id], pinned[login_id])
                if (room := self.bookings.room(disk)) < 0:
                    self.shortfalls.setdefault(disk, -room)
        plan.admitted = [each for each in plan.admitted if each.attempt_id not in self.reasons]
        plan.reasons = self.reasons

    def _holdings(self) -> tuple[dict[int, list[tuple[Key, int, str]]], dict[int, set[Key]]]:
        copies, pinned = defaultdict(list), defaultdict(set)
        for ids in chunks(self.disks):
            rows = StagedCopy.objects.filter(storage=self.storage, login_id__in=ids).order_by("used_at")
            for login_id, file_id, size, state in rows.values_list("login_id", "file_id", "file__size", "state"):
                copies[login_id].append(((login_id, file_id), size, state))
            pins = _taking_room([self.storage.id], Direction.INPUT).filter(login_id__in=ids)
            for key in pins.values_list("login_id", "copy__file_id"):
                pinned[key[0]].add(key)
        return copies, pinned

    def _share(
        self, disk: Disk, requests: Sequence[Request], copies: Sequence[tuple[Key, int, str]], pinned: set[Key]
    ) -> list[Key]:
        """Defer the requests that do not fit yet, and return the copies to evict."""
        share = self.bookings.share(disk, has_quota=bool(self.storage.quota))
        on_disk = {key: size for key, size, _ in copies}
        # `wanted` would be pinned once the idle copies had gone, and `taken` is on the disk until then.
        wanted, taken = {key: size for key, size in on_disk.items() if key in pinned}, sum(on_disk.values())
        total, is_next, may_go = sum(wanted.values()), True, True
        for request in requests:
            more = sum(size for key, size in request.sizes.items() if key not in wanted)
            lacking = sum(size for key, size in request.sizes.items() if key not in on_disk)
            may_pass = not more and timezone.now() - requests[0].since < PASSING_TIME
            if is_next := is_next and total + more <= max(share, request.size, total):
                wanted.update(request.sizes)
                total += more
            if may_go := may_go and is_next and (not lacking or taken + lacking <= max(share, request.size)):
                on_disk.update(request.sizes)
                taken += lacking
                self.bookings.add_staged(disk, lacking)
            elif not (may_pass and pinned.issuperset(request.sizes)):
                self._defer(request, f"waiting for room on {disk}, of which Swif leaves a part free")
        idle = [(key, size) for key, size, state in copies if key not in wanted and state != StagedCopy.State.REMOVING]
        excess, evicted = total + sum(size for _, size in idle) - max(share, total), []
        for key, size in idle:
            if excess > 0:
                evicted.append(key)
                excess -= size
        return evicted

    def _defer(self, request: Request, reason: str) -> None:
        self.reasons[request.attempt_id] = reason
        self.short.add(self.disks[request.login_id])


def _explain(ctx: PassContext, requests: Sequence[Request], plan: Plan) -> None:
    gone = {each.attempt_id for each in (*plan.admitted, *plan.too_large)}
    changed = defaultdict(list)
    for request in (each for each in requests if each.attempt_id not in gone):
        if (reason := plan.reasons.get(request.attempt_id, "")) != request.reason:
            changed[request.login_id, reason].append(request.attempt_id)
    for (login_id, reason), attempt_ids in changed.items():
        with queue.writing(ctx, Login.objects.get(id=login_id).user_id):
            for ids in chunks(attempt_ids):
                waiting().filter(attempt_id__in=ids).update(wait_reason=reason)


def _taking_room(storage_ids: Collection[int], direction: str) -> QuerySet[Transfer]:
    return Transfer.objects.filter(takes_room=True, storage_id__in=storage_ids, direction=direction)


class _QuotaPlanner:
    """Keeps a storage's copies and outputs within its quota."""

    def __init__(self, storage: Storage, quota: int, blocked: Collection[int]) -> None:
        self.quota = quota
        copies = StagedCopy.objects.filter(storage=storage).order_by("used_at")
        rows = list(copies.values_list("login_id", "file_id", "file__size", "state"))
        # The least recently used come first.
        self.copies = {(login, file): size for login, file, size, state in rows if state != StagedCopy.State.REMOVING}
        self.leaving = {(login, file): size for login, file, size, state in rows if state == StagedCopy.State.REMOVING}
        self.blocked = blocked
        pins = _taking_room([storage.id], Direction.INPUT)
        self.pins = list(pins.values_list("attempt_id", "login_id", "copy__file_id", "size"))
        self.outputs = list(_taking_room([storage.id], Direction.OUTPUT).values_list("attempt_id", "size"))
        self.pinned = {(login_id, file_id) for _, login_id, file_id, _ in self.pins}
        self.free = quota - sum(row[2] for row in rows) - sum(size for _, size in self.outputs)

    def plan(self, requests: Collection[Request], sharers: Mapping[int, Sharer], failed: Collection[int]) -> Plan:
        plan = Plan(too_large=[each for each in requests if each.size > self.quota])
        within_reach = self.quota - sum(size for attempt_id, size in self.outputs if attempt_id in failed)
        queues, holding = defaultdict(list), Counter[Sharer]()
        for request in (each for each in requests if each.size <= within_reach or not self._lacking(each)):
            queues[sharers[request.attempt_id]].append(request)
        for attempt_id, *_, size in (row for row in (*self.pins, *self.outputs) if row[0] in sharers):
            holding[sharers[attempt_id]] += size
        unserved: list[Request] = []
        for request in in_turn(queues, holding, lambda each: each.size):
            may_pass = unserved and self._is_pinned(request) and timezone.now() - unserved[0].since < PASSING_TIME
            if may_pass or (not unserved and self._fits(request)):
                self._admit(request, plan)
            else:
                unserved.append(request)
        plan.evicted = self._choose_evictions(unserved)
        plan.jammed = not queues and len(plan.too_large) < len(requests)
        return plan

    def _is_pinned(self, request: Request) -> bool:
        return self.pinned.issuperset(request.sizes)

    def _lacking(self, request: Request) -> dict[Key, int]:
        return {key: size for key, size in request.sizes.items() if key not in self.copies}

    def _fits(self, request: Request) -> bool:
        lacking = self._lacking(request)
        return self.leaving.keys().isdisjoint(lacking) and sum(lacking.values()) <= max(self.free, 0)

    def _admit(self, request: Request, plan: Plan) -> None:
        self.free -= sum(self._lacking(request).values())
        self.copies |= request.sizes
        self.pinned.update(request.sizes)
        plan.admitted.append(request)

    def _choose_evictions(self, unserved: Collection[Request]) -> list[Key]:
        """Choose the copies to evict, for as many of the requests in their order as eviction can help."""
        free = self.free + sum(size for (login_id, _), size in self.leaving.items() if login_id not in self.blocked)
        next_use = {key: place for place, each in reversed(list(enumerate(unserved))) for key in each.sizes}
        idle = [key for key in self.copies if key not in self.pinned and key[0] not in self.blocked]
        idle.sort(key=lambda key: -next_use.get(key, len(unserved)))
        evicted: list[Key] = []
        for place, request in enumerate(unserved):
            lacking, enough = self._lacking(request), len(evicted)
            free -= sum(lacking.values())
            while free < 0 and enough < len(idle) and next_use.get(idle[enough], len(unserved)) > place:
                free += self.copies.pop(idle[enough])
                enough += 1
            if free < 0:
                break
            evicted += idle[len(evicted) : enough]
            self.copies |= lacking
        return evicted


def _carry_out(ctx: PassContext, storage: Storage, plan: Plan) -> None:
    login_ids = {each.login_id for each in (*plan.admitted, *plan.too_large)} | {key[0] for key in plan.evicted}
    for login in Login.objects.filter(id__in=login_ids).select_related("site", "user"):
        inputs = waiting().filter(login=login, storage=storage)
        with queue.writing(ctx, login.user_id):
            for requests in chunks(each for each in plan.admitted if each.login_id == login.id):
                planned = {(each.attempt_id, file_id) for each in requests for _, file_id in each.sizes}
                rows = list(inputs.filter(attempt_id__in=[each.attempt_id for each in requests]))
                # An attempt whose source has changed meanwhile needs other room than was planned.
                changed = {each.attempt_id for each in rows if (each.attempt_id, each.file_id) not in planned}
                copies.admit(login, storage, [each for each in rows if each.attempt_id not in changed])
            for request in (each for each in plan.too_large if each.login_id == login.id):
                error = f"Inputs of {request.size} bytes exceed the quota of {storage.quota} bytes of storage {storage}"
                refused = inputs.filter(attempt_id=request.attempt_id)
                states.move(refused, [State.NO_ROOM], State.TOO_LARGE, error=error, finished_at=timezone.now())
                signals.settled.send(Transfer, attempt_ids=[request.attempt_id])
            eviction.evict_copies(login.id, storage.id, (key[1] for key in plan.evicted if key[0] == login.id))
    if plan.jammed != storage.jammed:
        with ctx.write():
            Storage.objects.filter(id=storage.id).update(jammed=plan.jammed)
            wake(Loop.NOTIFY)

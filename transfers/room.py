"""A storage's quota: which attempts are given room for their inputs, and which copies make way for them.

An attempt gets room for all of its inputs at once, or holds none. So no two can wait for each other.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django.db.models import Exists, OuterRef, Q, QuerySet, Sum
from django.utils import timezone

from sites.database import chunks
from sites.leases import Turn, wake
from sites.models import Login, Loop, Storage
from transfers import queue, staging
from transfers.fairness import Sharer, in_turn
from transfers.models import Copy, Transfer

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

    @property
    def size(self) -> int:
        return sum(self.sizes.values())


@dataclass
class Plan:
    admitted: list[Request] = field(default_factory=list)
    too_large: list[Request] = field(default_factory=list)
    evicted: list[Key] = field(default_factory=list)
    jammed: bool = False


def used(storage_ids: Collection[int]) -> dict[int, int]:
    """Bytes of copies, also of those that are on their way, and of outputs that have not been removed."""
    copies = Copy.objects.filter(storage_id__in=storage_ids).values_list("storage_id").annotate(Sum("file__size"))
    outputs = _taking_room(storage_ids, Direction.OUTPUT).values_list("storage_id").annotate(Sum("size"))
    totals = Counter(dict(copies)) + Counter(dict(outputs))
    return {storage_id: totals[storage_id] for storage_id in storage_ids}


def waiting() -> QuerySet[Transfer]:
    return Transfer.objects.filter(state=State.NO_ROOM, direction=Direction.INPUT)


def share(
    turn: Turn, storage: Storage, sharers: Mapping[int, Sharer], failed: Collection[int], held: Collection[int]
) -> None:
    """`sharers` has the attempts that may go on, and `failed` those whose outputs wait for a person.

    Nothing can be staged or removed through the logins that are `held`.
    """
    requests: dict[int, Request] = {}
    rows = waiting().filter(storage=storage).order_by("attempt_id")
    for attempt_id, login_id, since, file_id, size in rows.values_list(
        "attempt_id", "login_id", "queued_at", "file_id", "size"
    ):
        if attempt_id in sharers and login_id not in held:
            requests.setdefault(attempt_id, Request(attempt_id, login_id, since)).sizes[login_id, file_id] = size
    plan = Plan(list(requests.values()))
    if storage.quota and requests:
        plan = _Planner(storage, storage.quota, held).plan(requests.values(), sharers, failed)
    _carry_out(turn, storage, plan)


def _taking_room(storage_ids: Collection[int], direction: str) -> QuerySet[Transfer]:
    return Transfer.objects.filter(takes_room=True, storage_id__in=storage_ids, direction=direction)


class _Planner:
    def __init__(self, storage: Storage, quota: int, held: Collection[int]) -> None:
        self.quota = quota
        copies = Copy.objects.filter(storage=storage).order_by("used_at")
        rows = list(copies.values_list("login_id", "file_id", "file__size", "state"))
        # The least recently used come first.
        self.copies = {(login, file): size for login, file, size, state in rows if state != Copy.State.REMOVING}
        self.leaving = {(login, file): size for login, file, size, state in rows if state == Copy.State.REMOVING}
        self.held = held
        self.pins = list(
            _taking_room([storage.id], Direction.INPUT).values_list("attempt_id", "login_id", "copy__file_id", "size")
        )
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
        blocked: list[Request] = []
        for request in in_turn(queues, holding, lambda each: each.size):
            may_pass = blocked and self._is_pinned(request) and timezone.now() - blocked[0].since < PASSING_TIME
            if may_pass or (not blocked and self._fits(request)):
                self._admit(request, plan)
            else:
                blocked.append(request)
        plan.evicted = self._make_way(blocked)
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

    def _make_way(self, blocked: Collection[Request]) -> list[Key]:
        """Evict for as many of the requests, in their order, as can be helped by that."""
        free = self.free + sum(size for (login_id, _), size in self.leaving.items() if login_id not in self.held)
        next_use = {key: place for place, each in reversed(list(enumerate(blocked))) for key in each.sizes}
        idle = [key for key in self.copies if key not in self.pinned and key[0] not in self.held]
        idle.sort(key=lambda key: -next_use.get(key, len(blocked)))
        evicted: list[Key] = []
        for place, request in enumerate(blocked):
            lacking, enough = self._lacking(request), len(evicted)
            free -= sum(lacking.values())
            while free < 0 and enough < len(idle) and next_use.get(idle[enough], len(blocked)) > place:
                free += self.copies.pop(idle[enough])
                enough += 1
            if free < 0:
                break
            evicted += idle[len(evicted) : enough]
            self.copies |= lacking
        return evicted


def _carry_out(turn: Turn, storage: Storage, plan: Plan) -> None:
    login_ids = {each.login_id for each in (*plan.admitted, *plan.too_large)} | {key[0] for key in plan.evicted}
    for login in Login.objects.filter(id__in=login_ids).select_related("site", "user"):
        inputs = waiting().filter(login=login, storage=storage)
        with turn.write():
            queue.lock(login.user_id)
            for requests in chunks(each for each in plan.admitted if each.login_id == login.id):
                planned = {(each.attempt_id, file_id) for each in requests for _, file_id in each.sizes}
                rows = list(inputs.filter(attempt_id__in=[each.attempt_id for each in requests]))
                # One whose source has changed meanwhile needs other room than was planned.
                changed = {each.attempt_id for each in rows if (each.attempt_id, each.file_id) not in planned}
                staging.admit(login, storage, [each for each in rows if each.attempt_id not in changed])
            for request in (each for each in plan.too_large if each.login_id == login.id):
                error = f"Inputs of {request.size} bytes exceed the quota of {storage.quota} bytes of storage {storage}"
                refused = {"state": State.TOO_LARGE, "error": error, "finished_at": timezone.now()}
                inputs.filter(attempt_id=request.attempt_id).update(**refused)
                wake(Loop.ANALYSIS)
            _evict(login, storage, (file_id for login_id, file_id in plan.evicted if login_id == login.id))
    if plan.jammed != storage.jammed:
        with turn.write():
            Storage.objects.filter(id=storage.id).update(jammed=plan.jammed)
            wake(Loop.NOTIFY)


def _evict(login: Login, storage: Storage, file_ids: Iterable[int]) -> None:
    in_use = Transfer.objects.filter(Q(takes_room=True) | Q(state=State.ACTIVE), copy=OuterRef("id"))
    for chunk in chunks(file_ids):
        idle = Copy.objects.filter(~Exists(in_use), login=login, storage=storage, file_id__in=chunk)
        ids = list(idle.values_list("id", flat=True))
        Transfer.objects.filter(copy_id__in=ids).update(copy=None)
        Copy.objects.filter(id__in=ids).update(state=Copy.State.REMOVING)
        queue.flag_for_reaping((copy_id, login.id) for copy_id in ids)

"""Which of the passes that are due a cluster starts next, so that no user and no site keeps the others waiting."""

import socket
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta
from itertools import chain, zip_longest
from typing import NamedTuple

from django.conf import settings
from django.db import connection
from django.db.models import Exists, OuterRef, Q, QuerySet, Window
from django.db.models.functions import Least, RowNumber
from django.utils import timezone

from sites import leases
from sites.models import Lease, Login, Loop, Priority

# How many passes a worker may have under way. Nearly all would be waiting for a site, each with a few files open.
PASSES_PER_WORKER = 60
# A site may have one pass for every so many places that are still free. So however many sites hang, places are left.
FREE_FOR_EACH = {Priority.PROMPT: 4, Priority.TIMER: 8, Priority.SWEEP: 8}
FREE_FOR_EACH_AFTER_A_FAULT = 32
LEAST_AT_A_SITE = 3
# A pass that is older than this is most likely waiting, and not using a core.
YOUNG = timedelta(seconds=0.25)
# The worker that has just ended a pass gets the first chance at the next: it may have a WDL evaluator at hand.
FIRST_REFUSAL = timedelta(seconds=0.02)
CANDIDATES = 60
# The global loops and sharing work for everyone.
GLOBAL_FIRST = Least("user_id", 1)
# Planning takes about as long as analysing a workflow that has to wait, so a worker gets so many of a backlog at once.
BATCH = 8
LATE, RECENT = timedelta(seconds=2), timedelta(seconds=15)
# It is asked many times a second, and building a query would cost more than running it.
ANY_DUE = (
    f"EXISTS (SELECT 1 FROM {Lease._meta.db_table}"
    " WHERE priority = %s AND due_at <= %s AND expires_at <= %s AND held_until <= %s)"
)


class Candidate(NamedTuple):
    id: int
    epoch: int
    loop: str
    user_id: int
    site_id: int
    priority: Priority
    faults: int
    due_at: datetime
    started_at: datetime | None


class Load:
    """The passes that are under way."""

    def __init__(self, passes: Iterable[Candidate], now: datetime) -> None:
        self.workers: int = settings.Q_CLUSTER["workers"]
        self.third = max(self.workers // 3, 1)
        self.now, self.total = now, 0
        self.by_site: Counter[int] = Counter()
        self.analysing: Counter[int] = Counter()
        # Of the young ones.
        self.by_user: Counter[int] = Counter()
        self.routine = self.late = 0
        for each in passes:
            self.add(each)

    def add(self, one: Candidate) -> None:
        young = one.started_at is None or self.now - one.started_at < YOUNG
        self.total += 1
        self.by_site[one.site_id] += 1
        self.analysing[one.user_id] += one.loop == Loop.ANALYSIS
        self.by_user[one.user_id] += young
        self.routine += young and one.priority != Priority.PROMPT
        self.late += young and self.is_late(one)

    def allows(self, one: Candidate) -> bool:
        ratio = FREE_FOR_EACH_AFTER_A_FAULT if one.faults else FREE_FOR_EACH[one.priority]
        if one.site_id and self._is_full(one.site_id, ratio):
            return False
        if one.loop == Loop.ANALYSIS and self.analysing[one.user_id] >= self.third:
            return False
        # What can wait, and a backlog, leave workers and cores to what is new.
        if one.priority == Priority.PROMPT:
            return not self.is_late(one) or self.late < self.third
        return self.routine < (self.third if one.priority == Priority.TIMER else 1)

    def closed(self, priority: Priority) -> Q:
        """Leases that would only keep others out of the candidates."""
        sites = [site_id for site_id in self.by_site if site_id]
        users = [id for id, count in self.analysing.items() if count >= self.third]
        return (
            Q(site_id__in=[id for id in sites if self._is_full(id, FREE_FOR_EACH[priority])])
            | Q(site_id__in=[id for id in sites if self._is_full(id, FREE_FOR_EACH_AFTER_A_FAULT)], faults__gt=0)
            | Q(loop=Loop.ANALYSIS, user_id__in=users)
        )

    def is_late(self, one: Candidate) -> bool:
        waited = (one.started_at or self.now) - one.due_at
        return one.priority == Priority.PROMPT and bool(one.user_id) and waited > LATE

    def _is_full(self, site_id: int, ratio: int) -> bool:
        free = self.workers * PASSES_PER_WORKER - self.total
        return self.by_site[site_id] >= max(free / ratio, LEAST_AT_A_SITE)


def due_here(now: datetime | None = None) -> QuerySet[Lease]:
    """The passes that are due and that this cluster may run."""
    here = socket.gethostname()
    # A connection that took a code is on one host. Work at the user's other sites needs it too, if it leads home.
    elsewhere = Login.objects.filter(kept_on__gt="", user=OuterRef("login__user")).exclude(kept_on=here)
    needed = elsewhere.filter(Q(id=OuterRef("login")) | Q(site__home=True))
    sites = Q(login__site__pinned_to=here) | Q(login__kept_on=here) | Q(~Exists(needed), login__site__pinned_to="")
    if settings.SWIF_CLUSTER_SITES:
        sites &= Q(login__site__name__in=settings.SWIF_CLUSTER_SITES)
    return leases.due(now).filter(Q(login=None) | sites)


def priorities_due(before: datetime) -> list[Priority]:
    moment = connection.ops.adapt_datetimefield_value(before)
    with connection.cursor() as cursor:
        values = [value for priority in Priority.values for value in (priority, moment, moment, moment)]
        cursor.execute(f"SELECT {', '.join([ANY_DUE] * len(Priority))}", values)
        return [priority for priority, any_due in zip(Priority, cursor.fetchone(), strict=True) if any_due]


def plan(queued: Collection[Candidate] = (), *, may_sweep: bool = True) -> list[list[Candidate]]:
    """The tasks to start now, in order, each with its passes. `queued` are those that were handed out lately."""
    now = timezone.now()
    if not (priorities := [each for each in priorities_due(now) if may_sweep or each != Priority.SWEEP]):
        return []
    load, taken = Load(_rows(leases.held_on_this_host()), now), {each[:2] for each in queued}
    due = due_here(now).filter(expires_at__lte=now - FIRST_REFUSAL)
    open_to = {each: due.filter(~load.closed(each), priority=each) for each in priorities}
    order = {Priority.TIMER: [GLOBAL_FIRST]}
    found = {each: _first(open_to[each], *order.get(each, ()), "due_at") for each in priorities}
    prompt = _in_turn(found.get(Priority.PROMPT, []), load)
    if len(prompt) == CANDIDATES:
        prompt = _in_a_backlog(open_to[Priority.PROMPT], load)
    line = [*_alternating(prompt, found.get(Priority.TIMER, [])), *found.get(Priority.SWEEP, ())]
    for each in (each for each in line if each[:2] in taken):
        load.add(each)
    tasks: list[list[Candidate]] = []
    batch: list[Candidate] = []
    for each in (each for each in line if each[:2] not in taken):
        goes_in_a_batch = each.loop == Loop.ANALYSIS and load.is_late(each)
        if goes_in_a_batch and 0 < len(batch) < BATCH:
            batch.append(each)
        elif len(tasks) < load.workers and load.allows(each):
            load.add(each)
            tasks.append([each])
            batch = tasks[-1] if goes_in_a_batch else batch
    return tasks


def _in_a_backlog(due: QuerySet[Lease], load: Load) -> list[Candidate]:
    """The newest and the oldest take turns, so that thousands that were woken at once hold up nothing that is new."""
    analysis = Q(loop=Loop.ANALYSIS)
    recent = due.filter(analysis | Q(due_at__gt=load.now - LATE), due_at__gt=load.now - RECENT)
    # Attempts that are under way go on before analysis starts more.
    others = _in_turn(_first(due.filter(~analysis), GLOBAL_FIRST, "due_at"), load)
    newest, oldest = _by_user(recent, "-due_at", load), _by_user(due.filter(analysis), "due_at", load)
    return list(dict.fromkeys(_alternating(newest, [*others, *oldest])))


def _by_user(due: QuerySet[Lease], order: str, load: Load) -> list[Candidate]:
    place = Window(RowNumber(), partition_by="user_id", order_by=order)
    return _in_turn(_first(due.annotate(place=place), "place", order), load)


def _alternating(first: list[Candidate], second: list[Candidate]) -> Iterator[Candidate]:
    return filter(None, chain(*zip_longest(first, second)))


def _in_turn(candidates: list[Candidate], load: Load) -> list[Candidate]:
    """Each user's first comes before anyone's second, counting those that they have under way."""
    counts, places = load.by_user.copy(), {}
    for each in candidates:
        places[each] = counts[each.user_id]
        counts[each.user_id] += 1
    return sorted(candidates, key=places.__getitem__)


def _first(due: QuerySet[Lease], *order: str | Least) -> list[Candidate]:
    return [each._replace(started_at=None) for each in _rows(due.order_by(*order)[:CANDIDATES])]


def _rows(leases: QuerySet[Lease]) -> Iterator[Candidate]:
    return map(Candidate._make, leases.values_list(*Candidate._fields))

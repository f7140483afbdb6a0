"""Which of the passes that are due a cluster starts next, so that no user and no site keeps the others waiting.

Passes for everyone, and for the users who have just given a command, start at once. All others share a third of the
workers, user by user. So a backlog, however long, leaves room for what a person is waiting for.
"""

import socket
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import chain, zip_longest
from typing import NamedTuple

from django.conf import settings
from django.db import connection
from django.db.models import Count, Exists, Max, OuterRef, Q, QuerySet, Window
from django.db.models.functions import RowNumber
from django.utils import timezone

from sites.loops import leases
from sites.models import Lease, Login, Loop, Priority

# How many passes a worker may have under way. Nearly all would be waiting for a site, each with a few files open.
PASSES_PER_WORKER = 60
# A site may have one pass for every so many places that are still free. So however many sites hang, places are left.
FREE_FOR_EACH = {Priority.PROMPT: 4, Priority.TIMER: 8, Priority.SWEEP: 8}
FREE_FOR_EACH_AFTER_A_FAULT = 32
LEAST_AT_A_SITE = 3
# A command puts its user first for this long, or until so many other users have given one.
FIRST_FOR = timedelta(seconds=30)
FIRST_USERS = 10
# Whoever wakes more loops than these in that time has a backlog like any other.
MOST_ASKED_FOR = 100
# The worker that has just ended a pass gets the first chance at the next: it may have a WDL evaluator at hand.
FIRST_REFUSAL = timedelta(seconds=0.02)
CANDIDATES = 60
# Planning takes about as long as a short pass, so a worker gets up to so many of a backlog at once.
MOST_IN_A_TASK = 8
# A task that is still not under way by then keeps no others back, and later its passes are handed out again.
SLOW, LOST = timedelta(seconds=2), timedelta(seconds=5)
# It is asked many times a second, and building a query would cost more than running it.
ANY_DUE = (
    f"EXISTS (SELECT 1 FROM {Lease._meta.db_table}"
    " WHERE priority = %s AND due_at <= %s AND expires_at <= %s AND blocked_until <= %s)"
)


class Candidate(NamedTuple):
    id: int
    epoch: int
    loop: str
    user_id: int
    site_id: int
    priority: Priority
    faults: int


class Task(NamedTuple):
    """Passes that one worker runs, one after the other."""

    passes: list[Candidate]
    planned_at: datetime
    goes_first: bool = False


class Load:
    """The passes that are under way or handed out."""

    def __init__(self, tasks: Iterable[Sequence[Candidate]]) -> None:
        self.workers: int = settings.Q_CLUSTER["workers"]
        self.third = max(self.workers // 3, 1)
        self.total = 0
        self.by_site: Counter[int] = Counter()
        # How many workers analyse each user's workflows.
        self.analysing: Counter[int] = Counter()
        for passes in tasks:
            for place, each in enumerate(passes):
                self._add(each, passes[:place])

    def admit(self, one: Candidate, after: Sequence[Candidate] = ()) -> bool:
        """Counts it in, if there is room. The same worker runs the passes `after` which it comes."""
        ratio = FREE_FOR_EACH_AFTER_A_FAULT if one.faults else FREE_FOR_EACH[one.priority]
        if one.site_id and self._is_full(one.site_id, ratio):
            return False
        if _begins_analysis(one, after) and self.analysing[one.user_id] >= self.third:
            return False
        self._add(one, after)
        return True

    def closed(self, priority: Priority) -> Q:
        """Leases that would only keep others out of the candidates."""
        sites = [site_id for site_id in self.by_site if site_id]
        users = [id for id, count in self.analysing.items() if count >= self.third]
        return (
            Q(site_id__in=[id for id in sites if self._is_full(id, FREE_FOR_EACH[priority])])
            | Q(site_id__in=[id for id in sites if self._is_full(id, FREE_FOR_EACH_AFTER_A_FAULT)], faults__gt=0)
            | Q(loop=Loop.ANALYSIS, user_id__in=users)
        )

    def _add(self, one: Candidate, after: Sequence[Candidate]) -> None:
        self.total += 1
        self.by_site[one.site_id] += 1
        self.analysing[one.user_id] += _begins_analysis(one, after)

    def _is_full(self, site_id: int, ratio: int) -> bool:
        free = self.workers * PASSES_PER_WORKER - self.total
        return self.by_site[site_id] >= max(free / ratio, LEAST_AT_A_SITE)


def _begins_analysis(one: Candidate, after: Sequence[Candidate]) -> bool:
    return one.loop == Loop.ANALYSIS and not any((it.loop, it.user_id) == (one.loop, one.user_id) for it in after)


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


def not_begun(tasks: Collection[Task]) -> list[Task]:
    """What is left of those that were handed out."""
    now = timezone.now()
    recent = [task for task in tasks if now - task.planned_at < LOST]
    ids = [each.id for task in recent for each in task.passes]
    epochs = dict(Lease.objects.filter(id__in=ids).values_list("id", "epoch")) if ids else {}
    left = (task._replace(passes=[it for it in task.passes if epochs.get(it.id) == it.epoch]) for task in recent)
    return [task for task in left if task.passes]


def plan(handed_out: Collection[Task] = (), *, may_sweep: bool = True) -> list[Task]:
    """The tasks to start now, in order. `handed_out` are the earlier ones that have not begun."""
    now = timezone.now()
    if not (priorities := [each for each in priorities_due(now) if may_sweep or each != Priority.SWEEP]):
        return []
    load = Load([*([each] for each in _rows(leases.running_on_this_host())), *(task.passes for task in handed_out)])
    due = due_here(now).filter(expires_at__lte=now - FIRST_REFUSAL)
    due = due.exclude(id__in=[each.id for task in handed_out for each in task.passes])
    first: list[Candidate] = []
    if urgent := [each for each in priorities if each != Priority.SWEEP]:
        first = _going_first(due.filter(~load.closed(Priority.PROMPT), priority__in=urgent), load, now)
    tasks = [Task([each], now, goes_first=True) for each in first]
    room = load.third - sum(not task.goes_first and now - task.planned_at < SLOW for task in handed_out)
    if room > 0:
        due = due.exclude(id__in=[each.id for each in first])
        open_to = {each: due.filter(~load.closed(each), priority=each) for each in priorities}
        tasks += [Task(passes, now) for passes in _sharing_the_rest(open_to, load, room)]
    return tasks


def _going_first(due: QuerySet[Lease], load: Load, now: datetime) -> list[Candidate]:
    """Each user's first comes before anyone's second, and the latest command before earlier ones."""
    commands = Lease.objects.filter(asked_at__gt=now - FIRST_FOR, user_id__gt=0).values("user_id")
    modest = commands.annotate(at=Max("asked_at"), woken=Count("id")).filter(woken__lte=MOST_ASKED_FOR)
    # The global loops and sharing have no user.
    users = [0, *modest.order_by("-at").values_list("user_id", flat=True)[:FIRST_USERS]]
    counts: Counter[int] = Counter()
    places = {}
    for each in _rows(due.filter(user_id__in=users).order_by("-due_at")[:CANDIDATES]):
        places[each] = counts[each.user_id], users.index(each.user_id)
        counts[each.user_id] += 1
    chosen: list[Candidate] = []
    for each in sorted(places, key=places.__getitem__):
        if len(chosen) < load.workers and load.admit(each):
            chosen.append(each)
    return chosen


def _sharing_the_rest(due: dict[Priority, QuerySet[Lease]], load: Load, room: int) -> list[list[Candidate]]:
    """Passes that were woken and passes on a timer alternate, and a sweep gets what room they leave."""
    place = Window(RowNumber(), partition_by="user_id", order_by="due_at")
    lines = [
        _rows(rows.annotate(place=place).order_by("place", "due_at")[:CANDIDATES])
        for priority, rows in due.items()
        if priority != Priority.SWEEP
    ]
    line = list(filter(None, chain(*zip_longest(*lines))))
    size = min(max(len(line) // load.workers, 1), MOST_IN_A_TASK)
    tasks: list[list[Candidate]] = [[] for _ in range(room)]
    for each in line:
        if (task := next((task for task in tasks if len(task) < size), None)) is None:
            break
        if load.admit(each, task):
            task.append(each)
    if not tasks[-1] and Priority.SWEEP in due:
        tasks[-1] = [each for each in _rows(due[Priority.SWEEP].order_by("due_at")[:1]) if load.admit(each)]
    return [task for task in tasks if task]


def _rows(leases: QuerySet[Lease]) -> Iterator[Candidate]:
    return map(Candidate._make, leases.values_list(*Candidate._fields))

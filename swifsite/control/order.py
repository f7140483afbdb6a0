"""Chooses which due passes a cluster starts next, so that no user and no site keeps the others waiting.

Global passes, and those of users who have just given a command, start at once. All others share a third of the
workers, user by user. So a backlog, however long, leaves workers free for what a person is waiting for.
"""

import socket
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import chain, zip_longest
from typing import NamedTuple

from django.conf import settings
from django.db import connection
from django.db.models import Count, Max, OuterRef, Q, QuerySet, Window
from django.db.models.functions import RowNumber
from django.utils import timezone

from sites.db.prepared import Exists
from sites.loops import leases
from sites.models import Lease, Login, Loop, Priority

# How many passes a worker may have under way. Nearly all would be waiting for a site, each with a few files open.
PASSES_PER_WORKER = 60
# A site may have one pass for every N slots that are still free. So however many sites hang, slots are left.
FREE_FOR_EACH = {Priority.PROMPT: 4, Priority.TIMER: 8, Priority.SWEEP: 8}
FREE_FOR_EACH_AFTER_A_FAULT = 32
LEAST_AT_A_SITE = 3
# A command gives its user priority for this long, or until this many other users have given one.
FIRST_FOR = timedelta(seconds=30)
FIRST_USERS = 10
# A user who wakes more loops than this in that time has a backlog, and loses the priority.
MOST_ASKED_FOR = 100
# The worker that has just ended a pass gets the first chance at the next: it may have a WDL evaluator at hand.
FIRST_REFUSAL = timedelta(seconds=0.02)
CANDIDATES = 60
# Planning takes about as long as a short pass, so a worker gets up to this many passes of a backlog at once.
MOST_IN_A_TASK = 8
# A worker task that has not begun after SLOW stops counting. After LOST its passes are handed out again.
SLOW, LOST = timedelta(seconds=2), timedelta(seconds=5)
# This runs many times a second, and building it with the ORM would cost more than running it.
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


class WorkerTask(NamedTuple):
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

    def admit(self, candidate: Candidate, after: Sequence[Candidate] = ()) -> bool:
        """Count the pass in, if the limits allow it. `after` holds the passes that the same worker runs first."""
        ratio = FREE_FOR_EACH_AFTER_A_FAULT if candidate.faults else FREE_FOR_EACH[candidate.priority]
        if candidate.site_id and self._is_full(candidate.site_id, ratio):
            return False
        if _begins_analysis(candidate, after) and self.analysing[candidate.user_id] >= self.third:
            return False
        self._add(candidate, after)
        return True

    def closed(self, priority: Priority) -> Q:
        """Return a filter for the leases that cannot be admitted, and would only crowd out other candidates."""
        sites = [site_id for site_id in self.by_site if site_id]
        users = [id for id, count in self.analysing.items() if count >= self.third]
        return (
            Q(site_id__in=[id for id in sites if self._is_full(id, FREE_FOR_EACH[priority])])
            | Q(site_id__in=[id for id in sites if self._is_full(id, FREE_FOR_EACH_AFTER_A_FAULT)], faults__gt=0)
            | Q(loop=Loop.ANALYSIS, user_id__in=users)
        )

    def _add(self, candidate: Candidate, after: Sequence[Candidate]) -> None:
        self.total += 1
        self.by_site[candidate.site_id] += 1
        self.analysing[candidate.user_id] += _begins_analysis(candidate, after)

    def _is_full(self, site_id: int, ratio: int) -> bool:
        free = self.workers * PASSES_PER_WORKER - self.total
        return self.by_site[site_id] >= max(free / ratio, LEAST_AT_A_SITE)


def _begins_analysis(candidate: Candidate, after: Sequence[Candidate]) -> bool:
    key = candidate.loop, candidate.user_id
    return candidate.loop == Loop.ANALYSIS and not any((each.loop, each.user_id) == key for each in after)


def due_here(now: datetime | None = None) -> QuerySet[Lease]:
    """Return the leases that are due and that this cluster may run."""
    here = socket.gethostname()
    # A connection that needed a one-time code lives on one host. If it leads home, the user's other sites need it too.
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


def not_begun(tasks: Collection[WorkerTask]) -> list[WorkerTask]:
    """Return the handed-out tasks, with only the passes that no worker has begun."""
    now = timezone.now()
    recent = [task for task in tasks if now - task.planned_at < LOST]
    ids = [each.id for task in recent for each in task.passes]
    epochs = dict(Lease.objects.filter(id__in=ids).values_list("id", "epoch")) if ids else {}
    left = (task._replace(passes=[it for it in task.passes if epochs.get(it.id) == it.epoch]) for task in recent)
    return [task for task in left if task.passes]


def plan(handed_out: Collection[WorkerTask] = (), *, may_sweep: bool = True) -> list[WorkerTask]:
    """Return the tasks to start now, in order. `handed_out` are the earlier ones that have not begun."""
    now = timezone.now()
    if not (priorities := [each for each in priorities_due(now) if may_sweep or each != Priority.SWEEP]):
        return []
    load = Load([*([each] for each in _rows(leases.running_on_this_host())), *(task.passes for task in handed_out)])
    due = due_here(now).filter(expires_at__lte=now - FIRST_REFUSAL)
    due = due.exclude(id__in=[each.id for task in handed_out for each in task.passes])
    first: list[Candidate] = []
    if urgent := [each for each in priorities if each != Priority.SWEEP]:
        first = _priority_passes(due.filter(~load.closed(Priority.PROMPT), priority__in=urgent), load, now)
    tasks = [WorkerTask([each], now, goes_first=True) for each in first]
    free = load.third - sum(not task.goes_first and now - task.planned_at < SLOW for task in handed_out)
    if free > 0:
        due = due.exclude(id__in=[each.id for each in first])
        open_to = {each: due.filter(~load.closed(each), priority=each) for each in priorities}
        tasks += [WorkerTask(passes, now) for passes in _backlog_tasks(open_to, load, free)]
    return tasks


def _priority_passes(due: QuerySet[Lease], load: Load, now: datetime) -> list[Candidate]:
    """Choose each user's first pass before anyone's second, and the latest command before earlier ones."""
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


def _backlog_tasks(due: dict[Priority, QuerySet[Lease]], load: Load, free: int) -> list[list[Candidate]]:
    """Fill the free tasks with woken passes and timed passes by turns. A sweep gets the last task if it is empty."""
    place = Window(RowNumber(), partition_by="user_id", order_by="due_at")
    queues = [
        _rows(rows.annotate(place=place).order_by("place", "due_at")[:CANDIDATES])
        for priority, rows in due.items()
        if priority != Priority.SWEEP
    ]
    queue = list(filter(None, chain(*zip_longest(*queues))))
    size = min(max(len(queue) // load.workers, 1), MOST_IN_A_TASK)
    tasks: list[list[Candidate]] = [[] for _ in range(free)]
    for each in queue:
        if (task := next((task for task in tasks if len(task) < size), None)) is None:
            break
        if load.admit(each, task):
            task.append(each)
    if not tasks[-1] and Priority.SWEEP in due:
        tasks[-1] = [each for each in _rows(due[Priority.SWEEP].order_by("due_at")[:1]) if load.admit(each)]
    return [task for task in tasks if task]


def _rows(leases: QuerySet[Lease]) -> Iterator[Candidate]:
    return map(Candidate._make, leases.values_list(*Candidate._fields))

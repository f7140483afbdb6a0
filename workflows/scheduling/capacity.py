"""How many places the sites' limits leave, and which of a user's logins are held."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

from django.db.models import Count, Exists, OuterRef, Q, QuerySet, Sum

from sites.db.planner import unindexed
from sites.limits import holds
from sites.loops import leases
from sites.models import Login, Loop, Site, SubmitLimit
from transfers import queue
from workflows.models import Attempt, AttemptState, JobCount, Progress
from workflows.models.choices import ACTIVE

UNSUBMITTED = [AttemptState.PREPARING, AttemptState.READY]
# Nothing gets to run at a site while one of these is held.
ON_THE_WAY = [Loop.TRANSFER, Loop.DISPATCH, Loop.POLLING]


@dataclass
class Pool:
    """Places for attempts, and how many each workflow has."""

    size: int
    taken: Counter[int] = field(default_factory=Counter)
    # Attempts that wait for an image, a frozen directory or a submit limit. They count only against their own workflow.
    idle: Counter[int] = field(default_factory=Counter)

    @property
    def free(self) -> int:
        return max(self.size - self.taken.total(), 0)

    def free_for(self, workflow_id: int) -> int:
        return max(self.free - self.idle[workflow_id], 0)


def active_at(site: Site) -> Pool | None:
    """The site's max_active."""
    if not site.max_active:
        return None
    job_counts = JobCount.objects.filter(progress__in=ACTIVE, site=site)
    # What a suspended workflow has not submitted must not keep others out.
    job_counts = job_counts.exclude(workflow__suspended=True, progress=Progress.PREPARING)
    taken = Counter(dict(job_counts.values_list("workflow_id").annotate(Sum("count"))))
    idle = _by_workflow(held_back(SubmitLimit.objects.filter(login__site=site)))
    return Pool(site.max_active, taken - idle, idle)


def ahead_at(login: Login) -> Pool:
    """The login's attempts that have inputs and are not yet submitted."""
    attempts = Attempt.objects.filter(state__in=UNSUBMITTED, login=login, workflow__suspended=False)
    pool = Pool(login.site.most_staged_ahead)
    counts = attempts.exclude(job__data_key=0).values_list("workflow_id", "pulling").annotate(Count("id"))
    for workflow_id, pulling, count in counts:
        (pool.idle if pulling else pool.taken)[workflow_id] = count
    if pool.taken:
        limited = _by_workflow(held_back(login.submit_limits.all()).exclude(job__data_key=0))
        stuck = attempts.filter(id__in=queue.with_stuck_inputs(login), state=AttemptState.PREPARING)
        limited += _by_workflow(stuck.exclude(job__data_key=0))
        pool.taken -= limited
        pool.idle += limited
    return pool


def held_back(limits: Collection[SubmitLimit] | QuerySet[SubmitLimit]) -> QuerySet[Attempt]:
    """The attempts that wait under these limits."""
    if not limits:
        return Attempt.objects.none()
    among = SubmitLimit.objects.filter(id__in=[each.id for each in limits])
    logins = {each.login_id for each in limits}
    ready = Attempt.objects.filter(unindexed(may_be_running=False), state=AttemptState.READY, login_id__in=logins)
    theirs = Exists(among.filter(login=OuterRef("login"), queue=OuterRef("queue")))
    return ready.filter(theirs, workflow__suspended=False)


class Capacity:
    """As one user finds it at one moment."""

    def __init__(self, user_id: int) -> None:
        self.user_id = user_id
        self._active: dict[int, Pool | None] = {}
        self._ahead: dict[int, Pool] = {}

    def active(self, site: Site) -> Pool | None:
        if site.id not in self._active:
            self._active[site.id] = active_at(site)
        return self._active[site.id]

    def ahead(self, login: Login) -> Pool:
        if login.id not in self._ahead:
            self._ahead[login.id] = ahead_at(login)
        return self._ahead[login.id]

    def is_held(self, login: Login) -> bool:
        return login.site_id in self.held_sites or login.id in self.blocked_logins

    @cached_property
    def held_sites(self) -> set[int]:
        return set(holds.in_force().values_list("site_id", flat=True))

    @cached_property
    def blocked_logins(self) -> set[int]:
        return leases.blocked_logins(Q(unindexed(loop__in=ON_THE_WAY), user_id=self.user_id))

    @cached_property
    def submit_limits(self) -> list[SubmitLimit]:
        return list(SubmitLimit.objects.filter(login__user_id=self.user_id))


def _by_workflow(attempts: QuerySet[Attempt]) -> Counter[int]:
    return Counter(dict(attempts.values_list("workflow_id").annotate(Count("id"))))

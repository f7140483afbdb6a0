"""How many attempts may start under a workflow's own limits, and under the limits of its sites and logins."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache, cached_property

from django.db.models import Count, OuterRef, Q, QuerySet, Sum

from sites.db.planner import unindexed
from sites.db.prepared import Exists
from sites.limits import holds
from sites.loops import leases
from sites.models import Login, Loop, Site, SubmitLimit
from transfers import queue
from transfers.models import UNSETTLED, Transfer
from workflows.bundles.states import followed
from workflows.models import Attempt, AttemptState, Job, JobCount, Progress, SiteJob, Workflow
from workflows.models.choices import ACTIVE
from workflows.state.summaries import Counts

UNSUBMITTED = [AttemptState.PREPARING, AttemptState.READY]
# No job can run through a login while one of these loops is blocked.
ESSENTIAL_LOOPS = [Loop.TRANSFER, Loop.DISPATCH, Loop.POLLING]


@dataclass(frozen=True)
class Headroom:
    """How many more attempts a workflow's limits allow, and which limit is the tightest."""

    size: int
    reason: str


def headroom(workflow: Workflow, counts: Counts) -> Headroom:
    if workflow.suspended:
        return Headroom(0, "the workflow is suspended; swif2 run starts it")
    if workflow.max_problems is not None and counts.progress[Progress.PROBLEM] >= max(workflow.max_problems, 1):
        reason = f"the problem limit of {workflow.max_problems} is reached; resolve some, or raise -errorlimit"
        return Headroom(0, reason)
    if workflow.phase_limit is not None and counts.phase is not None and counts.phase > workflow.phase_limit:
        return Headroom(0, f"the phase limit of {workflow.phase_limit} is reached; raise -phaselimit")
    free = max(workflow.max_concurrent - counts.active, 0)
    if workflow.job_limit is not None:
        started = counts.total() - counts.total([Progress.PENDING, Progress.ABANDONED])
        if (left := max(workflow.job_limit - started, 0)) <= free:
            return Headroom(left, f"the job limit of {workflow.job_limit} is reached; raise -joblimit")
    return Headroom(free, f"the limit of {workflow.max_concurrent} concurrent attempts is reached")


def batch_jobs_allowed(login: Login) -> float:
    """Return how many more batch jobs the login may have under its site's max_jobs. A bundle counts as one."""
    if not login.site.max_jobs:
        return math.inf
    alone = Attempt.objects.filter(may_be_running=True, login=login, bundle_queue="")
    return max(login.site.max_jobs - alone.count() - followed(login).count(), 0)


def has_unsettled_transfers(attempt_id: str) -> Exists:
    return Exists(Transfer.objects.filter(attempt_id=OuterRef(attempt_id), state__in=UNSETTLED))


def unblocked(workflow: Workflow, phase: int | None) -> QuerySet[Job]:
    """Return the pending jobs of this phase that wait for no other job and no file."""
    return Job.objects.filter(workflow=workflow, progress=Progress.PENDING, phase=phase or 0, unmet=0)


def runs_at(site_ids: Collection[int]) -> Exists:
    return Exists(SiteJob.objects.filter(job=OuterRef("id"), site_id__in=site_ids))


@dataclass
class Slots:
    """The slots under one limit, and how many each workflow has taken."""

    size: int
    taken: Counter[int] = field(default_factory=Counter)
    # Attempts that wait for an image, a frozen directory or a submit limit. They count only against their own workflow.
    idle: Counter[int] = field(default_factory=Counter)

    @property
    def free(self) -> int:
        return max(self.size - self.taken.total(), 0)

    def free_for(self, workflow_id: int) -> int:
        return max(self.free - self.idle[workflow_id], 0)


def active_at(site: Site) -> Slots | None:
    """Return the slots under the site's max_active, if it has one."""
    if not site.max_active:
        return None
    job_counts = JobCount.objects.filter(progress__in=ACTIVE, site=site)
    # A suspended workflow's unsubmitted attempts must not keep others out.
    job_counts = job_counts.exclude(workflow__suspended=True, progress=Progress.PREPARING)
    taken = Counter(dict(job_counts.values_list("workflow_id").annotate(Sum("count"))))
    idle = _by_workflow(under_submit_limits(SubmitLimit.objects.filter(login__site=site)))
    return Slots(site.max_active, taken - idle, idle)


def ahead_at(login: Login) -> Slots:
    """Return the slots under stage_ahead, which the login's unsubmitted attempts with inputs take."""
    attempts = Attempt.objects.filter(state__in=UNSUBMITTED, login=login, workflow__suspended=False)
    slots = Slots(login.site.most_staged_ahead)
    counts = attempts.exclude(job__data_key=0).values_list("workflow_id", "pulling").annotate(Count("id"))
    for workflow_id, pulling, count in counts:
        (slots.idle if pulling else slots.taken)[workflow_id] = count
    if slots.taken:
        limited = _by_workflow(under_submit_limits(login.submit_limits.all()).exclude(job__data_key=0))
        stuck = attempts.filter(id__in=queue.with_stuck_inputs(login), state=AttemptState.PREPARING)
        limited += _by_workflow(stuck.exclude(job__data_key=0))
        slots.taken -= limited
        slots.idle += limited
    return slots


def under_submit_limits(limits: Collection[SubmitLimit] | QuerySet[SubmitLimit]) -> QuerySet[Attempt]:
    if not limits:
        return Attempt.objects.none()
    among = SubmitLimit.objects.filter(id__in=[each.id for each in limits])
    logins = {each.login_id for each in limits}
    ready = Attempt.objects.filter(unindexed(may_be_running=False), state=AttemptState.READY, login_id__in=logins)
    theirs = Exists(among.filter(login=OuterRef("login"), queue=OuterRef("queue")))
    return ready.filter(theirs, workflow__suspended=False)


class Capacity:
    """A snapshot of the slots, holds and blocked logins that concern one user."""

    def __init__(self, user_id: int) -> None:
        self.user_id = user_id
        self.active, self.ahead = cache(active_at), cache(ahead_at)

    def is_held(self, login: Login) -> bool:
        return login.site_id in self.held_sites or login.id in self.blocked_logins

    @cached_property
    def held_sites(self) -> set[int]:
        return set(holds.in_force().values_list("site_id", flat=True))

    @cached_property
    def blocked_logins(self) -> set[int]:
        return leases.blocked_logins(Q(unindexed(loop__in=ESSENTIAL_LOOPS), user_id=self.user_id))

    @cached_property
    def submit_limits(self) -> list[SubmitLimit]:
        return list(SubmitLimit.objects.filter(login__user_id=self.user_id))


def _by_workflow(attempts: QuerySet[Attempt]) -> Counter[int]:
    return Counter(dict(attempts.values_list("workflow_id").annotate(Count("id"))))

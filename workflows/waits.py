"""Why a job or a workflow is not moving, in words for its user."""

from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from functools import cached_property

from django.db import transaction
from django.db.models import Count, Exists, OuterRef, QuerySet, Sum
from django.utils import timezone

from sites import batch
from sites.models import Lease, Login, Loop
from transfers.models import UNSETTLED, Copy, Transfer
from workflows import scheduling, summaries
from workflows.models import Attempt, AttemptState, Barrier, Dependency, Job, JobState, Progress, Summary, Workflow
from workflows.models.choices import IN_BATCH_SYSTEM, LIVE_ATTEMPT, UNFINISHED

# A finished workflow counts as moving while its clean-up runs, but a dead site must not keep it so.
CLEANUP_PATIENCE = timedelta(seconds=15)
NO_WORKER_AFTER_SECONDS = 10
BARRIERS_SHOWN = 20


class Outlook(StrEnum):
    MOVING = "moving"
    FINISHED = "finished"
    # Nothing more can happen without a person.
    STUCK = "stuck"


@dataclass(frozen=True)
class Reason:
    jobs: int
    reason: str


def outlook(workflow_id: int) -> Outlook:
    if Waits(Workflow.objects.get(id=workflow_id)).outlook() is Outlook.MOVING:
        return Outlook.MOVING
    # A change that committed between two of those queries could have made it look final.
    with transaction.atomic():
        Summary.objects.select_for_update().get(workflow_id=workflow_id)
        return Waits(Workflow.objects.get(id=workflow_id)).outlook()


class Waits:
    """The reasons for one workflow at one moment."""

    def __init__(self, workflow: Workflow) -> None:
        self.workflow = workflow
        self.counts = summaries.count(workflow.id)
        self.room = scheduling.room(workflow, self.counts)

    @cached_property
    def logins(self) -> dict[int, Login]:
        return Login.objects.filter(user_id=self.workflow.owner_id).select_related("site").in_bulk()

    @cached_property
    def leases(self) -> dict[tuple[str, int], Lease]:
        return {(each.loop, each.scope): each for each in Lease.objects.filter(scope__in=[0, *self.logins])}

    def outlook(self) -> Outlook:
        workflow, counts = self.workflow, self.counts
        if not counts.total(UNFINISHED):
            return Outlook.MOVING if self._cleaning_up() else Outlook.FINISHED
        moving = (
            counts.total([*IN_BATCH_SYSTEM, Progress.REAPING])
            or (counts.active and not workflow.suspended and workflow.max_concurrent)
            or self._attempts(may_be_running=True).exists()
            or (self.room.size and counts.progress[Progress.PENDING] and self._could_start())
        )
        return Outlook.MOVING if moving else Outlook.STUCK

    def _attempts(self, **conditions: object) -> QuerySet[Attempt]:
        # The logins lead the database to the indexes that hold only live work.
        return Attempt.objects.filter(login_id__in=list(self.logins), workflow=self.workflow, **conditions)

    def _cleaning_up(self) -> bool:
        return timezone.now() - self.workflow.summary.updated_at < CLEANUP_PATIENCE and (
            self._attempts(cleanup_due=True).exists()
            or Copy.objects.filter(login_id__in=list(self.logins), maybe_unused=True).exists()
        )

    def _could_start(self) -> bool:
        barriers = Barrier.objects.filter(workflow=self.workflow)
        if barriers.filter(changed=True).exists():
            return True
        jobs = scheduling.unblocked(self.workflow, self.counts.phase)
        if barriers.filter(kind=Barrier.Kind.FILE, met=False).exists():
            # A file may yet appear.
            on_jobs = Dependency.objects.filter(job=OuterRef("id"), satisfied=False, barrier__kind=Barrier.Kind.JOBS)
            jobs = self._pending_in_phase().filter(~Exists(on_jobs))
        return scheduling.with_login(jobs, self.workflow).exists()

    def _pending_in_phase(self) -> QuerySet[Job]:
        return Job.objects.filter(workflow=self.workflow, progress=Progress.PENDING, phase=self.counts.phase or 0)

    def diagnose(self) -> list[Reason]:
        """Each reason with the number of jobs that it holds up. A job with two antecedents counts under both."""
        reasons: Counter[str] = Counter()
        for problem, jobs in self.counts.problems.items():
            reasons[f"{problem}, until someone acts"] += jobs
        for attempt in self._attempts(state__in=LIVE_ATTEMPT).defer("command"):
            reasons[self.of_attempt(attempt)] += 1
        if pending := self.counts.progress[Progress.PENDING]:
            reasons.update(self._pending_reasons(pending))
        return [Reason(jobs, reason) for reason, jobs in reasons.most_common() if reason and jobs]

    def _pending_reasons(self, pending: int) -> Counter[str]:
        if self.workflow.suspended:
            return Counter({self.room.reason: pending})
        tallies = self.workflow.tallies.filter(progress=Progress.PENDING, phase=self.counts.phase or 0)
        in_phase = tallies.aggregate(jobs=Sum("count"))["jobs"] or 0
        reasons = Counter({self._phase_reason(): pending - in_phase})
        edges = Dependency.objects.filter(
            barrier__workflow=self.workflow,
            barrier__met=False,
            job__progress=Progress.PENDING,
            job__phase=self.counts.phase or 0,
        )
        waiting = dict(edges.values_list("barrier_id").annotate(jobs=Count("id")).order_by("barrier_id")[:5000])
        barriers = Barrier.objects.in_bulk(list(waiting))
        # Those that need a person come first, and the rest are summed up once there are many.
        blocked = self._blocked_antecedents([each.subject for each in barriers.values()])
        for position, barrier in enumerate(sorted(barriers.values(), key=lambda each: each.subject not in blocked)):
            reason = (
                self._barrier_reason(barrier, blocked)
                if position < BARRIERS_SHOWN
                else "waiting for other antecedents or files"
            )
            reasons[reason] += waiting[barrier.id]
        unblocked = scheduling.unblocked(self.workflow, self.counts.phase)
        unblocked_count = in_phase - self._pending_in_phase().filter(unmet__gt=0).count()
        if not self.room.size:
            reasons[self.room.reason] += unblocked_count
            return reasons
        sample = list(
            unblocked.select_related("latest_attempt").prefetch_related("site_jobs__site").order_by("id")[:50]
        )
        for job in sample:
            reasons[last := self._unblocked_reason(job)] += 1
        if len(sample) == 50:
            reasons[last] += unblocked_count - len(sample)
        return reasons

    def of_job(self, job: Job) -> str:
        """Why this job is waiting, or nothing if it is running or finished."""
        if job.state == JobState.ATTEMPTING and job.latest_attempt:
            return self.of_attempt(job.latest_attempt)
        if job.state != JobState.PENDING:
            return ""
        if self.workflow.suspended:
            return self.room.reason
        if job.phase != self.counts.phase:
            return self._phase_reason()
        if barriers := [each.barrier for each in job.dependencies.all() if not each.barrier.met]:
            blocked = self._blocked_antecedents([barrier.subject for barrier in barriers])
            return self._barrier_reason(min(barriers, key=lambda each: each.subject not in blocked), blocked)
        return self._unblocked_reason(job) if self.room.size else self.room.reason

    def _phase_reason(self) -> str:
        return f"waiting for phase {self.counts.phase} to finish"

    def _blocked_antecedents(self, names: list[str]) -> dict[str, str]:
        """Those of the names under which a job is abandoned or has a problem, with the words for that."""
        jobs = Job.objects.filter(workflow=self.workflow, name__in=names)
        stopped = jobs.filter(progress__in=[Progress.PROBLEM, Progress.ABANDONED]).order_by("-progress")
        return {
            name: f"has the problem {problem}" if problem else "was abandoned"
            for name, problem, _ in stopped.values_list("name", "problem", "progress").distinct()
        }

    def _barrier_reason(self, barrier: Barrier, blocked: dict[str, str]) -> str:
        if barrier.kind == Barrier.Kind.FILE:
            return f"waiting for the file {barrier.subject.removeprefix('file:')}"
        which = f", which {blocked[barrier.subject]}" if barrier.subject in blocked else ""
        return f"waiting for the antecedent {barrier.subject}{which}"

    def _unblocked_reason(self, job: Job) -> str:
        sites = [site_job.site for site_job in job.site_jobs.all()]
        if not {site.id for site in sites} & {login.site_id for login in self.logins.values()}:
            return f"{self.workflow.owner} has no login at {' or '.join(site.name for site in sites)}"
        if earlier := job.latest_attempt:
            if earlier.may_be_running:
                return self._stalled(Loop.POLLING, earlier) or "waiting for the earlier batch job to be confirmed gone"
            if Transfer.objects.filter(attempt_id=earlier.id, state__in=UNSETTLED).exists():
                return self._stalled(Loop.TRANSFER, earlier) or "waiting for the earlier attempt's transfers to stop"
        return self._stalled(Loop.ANALYSIS) or "about to start"

    def of_attempt(self, attempt: Attempt) -> str:
        match attempt.state:
            case AttemptState.PROBLEM if not attempt.resolution:
                return f"{attempt.problem}, until someone acts"
            case AttemptState.PREPARING:
                return self._stalled(Loop.TRANSFER, attempt) or "staging its inputs"
            case AttemptState.READY:
                return self._ready_reason(attempt)
            case AttemptState.DISPATCHED:
                return self._stalled(Loop.POLLING, attempt) or self._batch_reason(attempt)
            case AttemptState.REAPING if attempt.may_be_running:
                return self._stalled(Loop.POLLING, attempt) or "waiting for its batch job to be confirmed gone"
            case AttemptState.REAPING if attempt.outputs_queued:
                return self._stalled(Loop.TRANSFER, attempt) or "delivering its outputs"
            case AttemptState.REAPING:
                return self._stalled(Loop.REAP, attempt) or "looking for its outputs"
        return ""

    def _ready_reason(self, attempt: Attempt) -> str:
        site = self.logins[attempt.login_id].site
        if attempt.submitted_at:
            return self._stalled(Loop.POLLING, attempt) or "submitted, and the batch system has yet to confirm it"
        if self.workflow.suspended:
            return self.room.reason
        if self.counts.total(IN_BATCH_SYSTEM) >= self.workflow.max_concurrent:
            return f"the limit of {self.workflow.max_concurrent} concurrent attempts is reached"
        limit = f"; {site} takes {site.max_jobs} at a time" if site.max_jobs else ""
        return self._stalled(Loop.DISPATCH, attempt) or f"waiting to be submitted{limit}"

    def _batch_reason(self, attempt: Attempt) -> str:
        if attempt.silent_secs:
            return "the batch system has no word of it; it expires after five days of that"
        if attempt.batch_state == batch.RUNNING:
            return ""
        state = attempt.batch_state.lower() or "somewhere"
        return f"{state} in the batch system" + (f": {attempt.batch_reason}" if attempt.batch_reason else "")

    def _stalled(self, loop: Loop, attempt: Attempt | None = None) -> str:
        """What keeps the loop from working for the attempt's login, if anything."""
        site = self.logins[attempt.login_id].site if attempt else None
        if (lease := self.leases.get((loop, attempt.login_id if attempt else 0))) is None:
            return ""
        if lease.hold_reason:
            return f"the login at {site} is held: {lease.hold_reason}"
        if lease.error:
            return f"the {loop} loop is failing: {lease.error}"
        if lease.lag(timezone.now()) > NO_WORKER_AFTER_SECONDS:
            where = f" on {site.pinned_to}" if site and site.pinned_to else ""
            return f"no worker{where} is running the {loop} loop"
        return ""

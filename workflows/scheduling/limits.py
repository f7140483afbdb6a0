"""Which of a workflow's jobs may start, and how many, by its own limits."""

from collections.abc import Collection
from dataclasses import dataclass

from django.db.models import Exists, OuterRef, QuerySet

from sites.logins.selection import places
from transfers.models import UNSETTLED, Transfer
from workflows.models import Job, Progress, SiteJob, Workflow
from workflows.state.summaries import Counts


@dataclass(frozen=True)
class Room:
    """How many more attempts a workflow's limits allow, and which limit allows the fewest."""

    size: int
    reason: str


def room(workflow: Workflow, counts: Counts) -> Room:
    if workflow.suspended:
        return Room(0, "the workflow is suspended; swif2 run starts it")
    if workflow.max_problems is not None and counts.progress[Progress.PROBLEM] >= max(workflow.max_problems, 1):
        return Room(0, f"the problem limit of {workflow.max_problems} is reached; resolve some, or raise -errorlimit")
    if workflow.phase_limit is not None and counts.phase is not None and counts.phase > workflow.phase_limit:
        return Room(0, f"the phase limit of {workflow.phase_limit} is reached; raise -phaselimit")
    free = max(workflow.max_concurrent - counts.active, 0)
    if workflow.job_limit is not None:
        started = counts.total() - counts.total([Progress.PENDING, Progress.ABANDONED])
        if (left := max(workflow.job_limit - started, 0)) <= free:
            return Room(left, f"the job limit of {workflow.job_limit} is reached; raise -joblimit")
    return Room(free, f"the limit of {workflow.max_concurrent} concurrent attempts is reached")


def has_unsettled_transfers(attempt_id: str) -> Exists:
    return Exists(Transfer.objects.filter(attempt_id=OuterRef(attempt_id), state__in=UNSETTLED))


def unblocked(workflow: Workflow, phase: int | None) -> QuerySet[Job]:
    """The pending jobs of this phase that wait for no other job and no file."""
    return Job.objects.filter(workflow=workflow, progress=Progress.PENDING, phase=phase or 0, unmet=0)


def runs_at(site_ids: Collection[int]) -> Exists:
    return Exists(SiteJob.objects.filter(job=OuterRef("id"), site_id__in=site_ids))


def with_login(jobs: QuerySet[Job], workflow: Workflow) -> QuerySet[Job]:
    return jobs.filter(runs_at(list(places(workflow.owner_id))))

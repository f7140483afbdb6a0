"""The two ends of an attempt: which jobs may start, starting them, and completing them."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import Count, Exists, Min, OuterRef, QuerySet, Sum

from sites.database import CHUNK
from sites.models import Login, slug
from transfers import queue
from transfers.models import UNSETTLED, Transfer
from workflows import summaries
from workflows.formats.spec import link_name
from workflows.models import SETTINGS, Attempt, AttemptState, Input, Job, JobState, Outcome, Progress, SiteJob, Workflow
from workflows.states import AttemptRow, Change
from workflows.summaries import Counts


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


def with_login(jobs: QuerySet[Job], workflow: Workflow) -> QuerySet[Job]:
    sites = list(Login.objects.filter(user_id=workflow.owner_id).values_list("site_id", flat=True))
    return jobs.filter(Exists(SiteJob.objects.filter(job=OuterRef("id"), site_id__in=sites)))


def start_next(change: Change) -> bool:
    """Start as many attempts as the limits allow, up to a chunk. Returns whether there may be more to start now."""
    workflow = change.workflow
    counts = summaries.count(workflow.id)
    size = min(room(workflow, counts).size, CHUNK)
    if not size or not counts.progress[Progress.PENDING]:
        return False
    # An earlier attempt must have let go of its batch job and its files.
    quiet = unblocked(workflow, counts.phase).exclude(latest_attempt__may_be_running=True)
    startable = with_login(quiet.filter(~has_unsettled_transfers("latest_attempt_id")), workflow)
    jobs = list(startable.order_by("id").values("id", "name", "attempt_count", "execution")[:size])
    if jobs:
        _start(change, {job["id"]: job for job in jobs})
    # The others wait for a login or an earlier attempt, so they are looked at again on every pass.
    if len(jobs) < size and unblocked(workflow, counts.phase).exclude(id__in=[job["id"] for job in jobs]).exists():
        change.summary.needs_analysis = True
    return len(jobs) == CHUNK


def _start(change: Change, jobs: dict[int, Any]) -> None:
    logins = dict(Login.objects.filter(user_id=change.workflow.owner_id).values_list("site_id", "id"))
    attempts: dict[int, dict[str, Any]] = {}
    site_jobs = SiteJob.objects.filter(job_id__in=list(jobs)).order_by("job_id", "id")
    for settings in site_jobs.values("job_id", "site_id", *SETTINGS):
        job, login_id = jobs[settings.pop("job_id")], logins.get(settings.pop("site_id"))
        if login_id and job["id"] not in attempts:
            attempts[job["id"]] = settings | {
                "login_id": login_id,
                "storage_id": Login.objects.get(id=login_id).storage.id,
                "number": job["attempt_count"] + 1,
                "execution": job["execution"],
                "batch_name": f"{slug(job['name'])}.{secrets.token_hex(8)}",
            }
    ids = change.start_attempts(attempts)
    inputs = [
        queue.Wanted(
            ids[job_id],
            attempts[job_id]["login_id"],
            attempts[job_id]["storage_id"],
            link_name(local),
            remote,
            0,
            attempts[job_id]["disk_bytes"],
        )
        for job_id, local, remote in Input.objects.filter(job_id__in=list(ids)).values_list("job_id", "local", "remote")
    ]
    queue.enqueue(Transfer.Direction.INPUT, inputs)
    staging = {file.attempt_id for file in inputs}
    change.move_attempts(change.attempts(each for each in ids.values() if each not in staging), AttemptState.READY)


def complete(change: Change, attempts: Sequence[AttemptRow]) -> None:
    """These attempts' outputs are all safe, so they and their jobs are done."""
    if not attempts:
        return
    change.move_attempts(attempts, AttemptState.DONE)
    ids = [attempt.id for attempt in attempts]
    blessed = {attempt.job_id for attempt in change.attempts(ids, blessed=True)}
    jobs = change.jobs(attempt.job_id for attempt in attempts)
    change.move_jobs([job for job in jobs if job.id in blessed], JobState.DONE, outcome=Outcome.BLESSED)
    change.move_jobs([job for job in jobs if job.id not in blessed], JobState.DONE, outcome=Outcome.SUCCEEDED)
    # One that was reopened has waited for a person, which says nothing of the pace.
    straight = Attempt.objects.filter(id__in=ids, reopened=False).aggregate(jobs=Count("id"), since=Min("submitted_at"))
    if straight["since"]:
        change.summary.keep_pace(straight["jobs"], straight["since"], change.now)
    moved = dict(Transfer.objects.filter(attempt_id__in=ids).values_list("direction").annotate(Sum("size")))
    change.summary.input_bytes += moved.get(Transfer.Direction.INPUT, 0)
    change.summary.output_bytes += moved.get(Transfer.Direction.OUTPUT, 0)

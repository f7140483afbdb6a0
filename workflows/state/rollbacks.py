"""Stores a rollback, and carries it out a chunk at a time. Nothing in the workflow starts meanwhile."""

from collections.abc import Collection, Iterable

from django.db.models import F

from sites.db.bulk import insert_rows
from sites.db.chunks import chunks
from workflows.datasets import products
from workflows.models import Job, JobState, Resolution, Rollback
from workflows.models.choices import FINISHED_JOB
from workflows.state import slices
from workflows.state.states import Change

JOBS_PER_CHUNK = 500
JOBS_PER_ROW = 5000


def schedule(change: Change, executions: Iterable[tuple[int, int]]) -> None:
    """Have the analysis loop reset these jobs, given as pairs of an id and the current execution."""
    same = {"workflow_id": change.workflow.id, "actor": change.actor}
    if rows := [same | {"jobs": jobs} for jobs in chunks(executions, JOBS_PER_ROW)]:
        insert_rows(Rollback, rows)
        change.require_analysis()


def apply_next_chunk(change: Change) -> bool:
    """Carry out the next chunk of rollbacks, and return whether there was one."""
    if (rollback := Rollback.objects.filter(workflow=change.workflow).order_by("id").first()) is None:
        return False
    slices.mark_slice(change)
    change.actor, executions = rollback.actor, dict(rollback.jobs[:JOBS_PER_CHUNK])
    now = dict(Job.objects.filter(id__in=list(executions), superseded=False).values_list("id", "execution"))
    # A job that is in a later execution has already been reset by other means.
    due = [(job_id, execution) for job_id, execution in executions.items() if now.get(job_id) == execution]
    most = slices.jobs_per_slice(change.workflow, JOBS_PER_CHUNK)
    reset(change, [job_id for job_id, _ in due[:most]], "rolled back")
    if left := [*due[most:], *rollback.jobs[JOBS_PER_CHUNK:]]:
        Rollback.objects.filter(id=rollback.id).update(jobs=left)
    else:
        rollback.delete()
    return True


def reset(change: Change, job_ids: Collection[int], reason: str) -> None:
    """Make the jobs pending again, each in a new execution."""
    for ids in chunks(job_ids):
        change.end_attempts(ids, Resolution.ROLLBACK)
        jobs = change.jobs(ids)
        attempting = [job for job in jobs if job.state == JobState.ATTEMPTING]
        change.move_jobs(attempting, JobState.PENDING, reason, execution=F("execution") + 1)
        # A job may register datasets while it runs.
        products.supersede(job.id for job in attempting)
        change.move_jobs([job for job in jobs if job.state in FINISHED_JOB], JobState.PENDING, reason)


def supersede(change: Change, job_ids: Collection[int]) -> None:
    """Mark the jobs as superseded: they stay visible, and never run again."""
    for ids in chunks(job_ids):
        change.end_attempts(ids, Resolution.ABANDONED)
        jobs = change.jobs(ids)
        change.move_jobs([job for job in jobs if job.state not in FINISHED_JOB], JobState.ABANDONED, "superseded")
        for job in (job for job in jobs if job.state in FINISHED_JOB):
            change.record("superseded", job.id)
        Job.objects.filter(id__in=ids).update(superseded=True)
        products.supersede(ids)

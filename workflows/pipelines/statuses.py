"""SRS's statuses, and how they follow from the engine's job and attempt states."""

from typing import NamedTuple

from django.db import models

from sites import batch
from workflows.models import AttemptState, JobState, Outcome, Problem, Resolution


class Status(models.TextChoices):
    # WAITING waits for its conditions, READY for room under the throttles, and QUEUED for the engine.
    WAITING = "WAITING", "WAITING"
    READY = "READY", "READY"
    QUEUED = "QUEUED", "QUEUED"
    SUBMITTED = "SUBMITTED", "SUBMITTED"
    RUNNING = "RUNNING", "RUNNING"
    # These two last until the batch job is confirmed gone.
    TERMINATING = "TERMINATING", "TERMINATING"
    CANCELING = "CANCELING", "CANCELING"
    SUCCESS = "SUCCESS", "SUCCESS"
    FAILED = "FAILED", "FAILED"
    TERMINATED = "TERMINATED", "TERMINATED"
    CANCELED = "CANCELED", "CANCELED"
    SKIPPED = "SKIPPED", "SKIPPED"


UNADMITTED: list[str] = [Status.WAITING, Status.READY]
UNDER_WAY: list[str] = [Status.QUEUED, Status.SUBMITTED, Status.RUNNING, Status.TERMINATING, Status.CANCELING]
# The most serious comes first.
FAILURES: list[str] = [Status.FAILED, Status.TERMINATED, Status.CANCELED]
FINAL: list[str] = [Status.SUCCESS, *FAILURES, Status.SKIPPED]
OF_STREAMS: list[str] = [Status.WAITING, Status.RUNNING, Status.SUCCESS, *FAILURES]

_OF_PROBLEMS: dict[str, str] = {Problem.USER_CANCEL: Status.CANCELED, Problem.SWIF_EXPIRATION: Status.TERMINATED}


class JobFacts(NamedTuple):
    """The columns from which an instance's status follows. Each name is an ORM lookup from Job."""

    state: str
    outcome: str
    execution: int
    latest_attempt__execution: int | None
    latest_attempt__state: str
    latest_attempt__batch_state: str
    latest_attempt__problem: str
    latest_attempt__resolution: str
    latest_attempt__may_be_running: bool
    latest_attempt__rules_due_at: object
    latest_attempt__login_id: int | None


def of_problem(problem: str) -> str:
    return _OF_PROBLEMS.get(problem, Status.FAILED)


def of_job(job: JobFacts, before: str) -> str:
    """Return an instance's status. `before` is its previous status in the same execution."""
    if job.state == JobState.DONE:
        return Status.SKIPPED if job.outcome == Outcome.SKIPPED else Status.SUCCESS
    if job.state == JobState.PENDING:
        return before if before in (*UNADMITTED, Status.QUEUED) else Status.WAITING
    if job.state == JobState.ABANDONED and (
        job.latest_attempt__execution != job.execution or job.latest_attempt__resolution != Resolution.ABANDONED
    ):
        return Status.CANCELED
    if job.latest_attempt__state == AttemptState.PROBLEM:
        return _of_failure(job, before)
    if job.latest_attempt__state == AttemptState.DISPATCHED and job.latest_attempt__batch_state == batch.PENDING:
        return Status.SUBMITTED
    is_unsubmitted = job.latest_attempt__state in (AttemptState.PREPARING, AttemptState.READY)
    return Status.QUEUED if is_unsubmitted else Status.RUNNING


def _of_failure(job: JobFacts, before: str) -> str:
    # Rules revisit old problems whenever the rules change, and that must not undo what followed from a failure.
    if before in FAILURES:
        return before
    if job.latest_attempt__may_be_running:
        return Status.CANCELING if job.latest_attempt__problem == Problem.USER_CANCEL else Status.TERMINATING
    return Status.RUNNING if job.latest_attempt__rules_due_at else of_problem(job.latest_attempt__problem)

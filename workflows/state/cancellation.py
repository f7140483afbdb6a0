"""Cancels jobs' live attempts, and closes their problems."""

from transfers import queue
from workflows.models import Attempt, AttemptState, Problem, Resolution
from workflows.models.choices import (
    LIVE_ATTEMPT,
)
from workflows.state.states import AttemptRow, Change


def cancel_live_attempts(change: Change, job_ids: list[int]) -> None:
    _cancel(change, change.latest_attempts(job_ids))


def _cancel(change: Change, attempts: list[AttemptRow]) -> None:
    live = [each for each in attempts if each.state in LIVE_ATTEMPT]
    change.fail(live, Problem.USER_CANCEL, f"Cancelled by {change.actor}")


def end_attempts(change: Change, job_ids: list[int], resolution: Resolution) -> None:
    """Cancel the jobs' live attempts, and close their problems for good."""
    unresolved = change.latest_attempts(job_ids, resolution="")
    _cancel(change, unresolved)
    problems = [each for each in unresolved if each.state != AttemptState.DONE]
    Attempt.objects.filter(id__in=[each.id for each in problems]).update(resolution=resolution, rules_due_at=None)
    if resolution != Resolution.ABANDONED:
        queue.write_off(change.workflow.owner_id, [each.id for each in problems])

"""Retry, modify, abandon, bless and resume. Each passes over the selected jobs to which it does not apply."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.db.models import BooleanField, ExpressionWrapper, Q

from sites.database import update_rows
from transfers import queue
from workflows.actions.selection import Selector, select
from workflows.errors import Invalid
from workflows.formats.values import MAX_BIG_INT, MAX_INT
from workflows.models import Attempt, AttemptState, Job, JobState, Problem, Progress, Resolution, SiteJob, Workflow
from workflows.models.choices import FINISHED_JOB, LIVE_ATTEMPT
from workflows.permissions import Right, require
from workflows.states import AttemptRow, Change, changing

_HAS_PROBLEM = Q(progress=Progress.PROBLEM)
_UNFINISHED = ~Q(state__in=FINISHED_JOB)
_RESUMABLE = [Problem.SWIF_INPUT_FAIL, Problem.SWIF_OUTPUT_FAIL, Problem.SWIF_MISSING_OUTPUT]

# The jobs to which each action applies.
APPLIES = {
    "retry": _HAS_PROBLEM,
    "modify": _UNFINISHED,
    "abandon": _UNFINISHED,
    "bless": _HAS_PROBLEM & Q(latest_attempt__started_at__isnull=False),
    "resume": _HAS_PROBLEM & Q(problem__in=_RESUMABLE),
}
LARGEST = {"ram_bytes": MAX_BIG_INT, "disk_bytes": MAX_BIG_INT, "time_secs": MAX_INT}


@dataclass(frozen=True)
class Adjustment:
    operation: str
    value: float

    def apply(self, old: int | None) -> int | None:
        if self.operation == "mult":
            # Rounded first, so that 1.1 times 1000 is 1100.
            return None if old is None else math.ceil(round(old * self.value, 3))
        return int(self.value) + (old or 0 if self.operation == "add" else 0)


@dataclass(frozen=True)
class Options:
    # Retry and modify: take finished jobs too.
    resurrect: bool = False
    # Do not wait for the old batch job to be confirmed gone.
    force: bool = False
    # Retry and modify: URIs of inputs to stage afresh.
    refresh_inputs: Sequence[str] = ()
    # Modify: changes to the keys of LARGEST, and other settings' new values.
    adjustments: Mapping[str, Adjustment] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Result:
    changed: int = 0
    passed_over: int = 0
    # Abandon: jobs that had run and whose outputs were not all delivered.
    discarded: int = 0


def applicable(job_ids: Sequence[int]) -> dict[int, list[str]]:
    """For each job, the actions that would change it now."""
    tests = {action: ExpressionWrapper(applies, BooleanField()) for action, applies in APPLIES.items()}
    rows: Any = Job.objects.filter(id__in=job_ids).values("id", **tests)
    return {row["id"]: [action for action in APPLIES if row[action]] for row in rows}


def act(user: Any, workflow: Workflow, action: str, selector: Selector, options: Options | None = None) -> Result:
    options = options or Options()
    require(user, Right.CHANGE_WHAT_RUNS if options.settings else Right.ACT, workflow)
    if action == "modify" and not options.adjustments and not options.settings:
        raise Invalid("say what to change: -ram, -disk, -time, -stdout or -stderr")
    applies = APPLIES[action]
    if options.resurrect and action in ("retry", "modify"):
        applies |= Q(state__in=FINISHED_JOB)
    result = Result()
    for chunk in select(workflow, selector):
        with changing(workflow.id, user.username) as change:
            selected = Job.objects.filter(id__in=chunk, **selector.conditions())
            total = selected.count()
            ids = list(selected.filter(applies).values_list("id", flat=True))
            if action == "abandon":
                result.discarded += _count_with_undelivered_outputs(ids)
            queue.refresh(workflow.owner_id, options.refresh_inputs if ids else ())
            EFFECTS[action](change, ids, options)
            forced = _force(change, list(selected.values_list("id", flat=True)) + ids) if options.force else set()
            changed = len(forced.union(ids))
            result.changed += changed
            result.passed_over += total - changed
    return result


def _retry(change: Change, ids: list[int], options: Options) -> None:
    end_attempts(change, ids, Resolution.RETRIED)
    change.move_jobs(change.jobs(ids), JobState.PENDING, "retried")


def _modify(change: Change, ids: list[int], options: Options) -> None:
    site_jobs = SiteJob.objects.filter(job_id__in=ids).values("id", *LARGEST)
    update_rows(SiteJob, {row["id"]: {**_adjusted(row, options.adjustments), **options.settings} for row in site_jobs})
    words = [f"{key} {each.operation} {each.value:.15g}" for key, each in options.adjustments.items()]
    reason = "modified: " + ", ".join(words + [f"{key} {value}" for key, value in options.settings.items()])
    end_attempts(change, ids, Resolution.MODIFIED)
    jobs = change.jobs(ids)
    change.move_jobs([job for job in jobs if job.state != JobState.PENDING], JobState.PENDING, reason)
    for job in jobs:
        if job.state == JobState.PENDING:
            change.record(reason, job.id)


def _adjusted(site_job: Mapping[str, Any], adjustments: Mapping[str, Adjustment]) -> dict[str, int | None]:
    new = {key: adjustment.apply(site_job[key]) for key, adjustment in adjustments.items()}
    return {key: value and min(value, LARGEST[key]) for key, value in new.items()}


def abandon(change: Change, ids: list[int], options: Options | None = None) -> None:
    end_attempts(change, ids, Resolution.ABANDONED)
    change.move_jobs(change.jobs(ids), JobState.ABANDONED, "abandoned")


def _bless(change: Change, ids: list[int], options: Options) -> None:
    attempts = _latest_attempts(change, ids)
    waived = [each for each in attempts if each.problem == Problem.SWIF_MISSING_OUTPUT]
    others = [each for each in attempts if each.problem != Problem.SWIF_MISSING_OUTPUT]
    reason = "blessed, waiving the missing outputs"
    change.move_attempts(waived, AttemptState.REAPING, reason, reopened=True, blessed=True, waive_missing_outputs=True)
    change.move_attempts(others, AttemptState.REAPING, "blessed", reopened=True, blessed=True)


def _resume(change: Change, ids: list[int], options: Options) -> None:
    attempts = _latest_attempts(change, ids)
    staging = [each for each in attempts if each.problem == Problem.SWIF_INPUT_FAIL]
    change.move_attempts(staging, AttemptState.PREPARING, "resumed")
    queue.restage(change.workflow.owner_id, [each.id for each in staging])
    delivering = [each for each in attempts if each.problem != Problem.SWIF_INPUT_FAIL]
    change.move_attempts(delivering, AttemptState.REAPING, "resumed", reopened=True)


EFFECTS: dict[str, Callable[[Change, list[int], Options], None]] = {
    "retry": _retry,
    "modify": _modify,
    "abandon": abandon,
    "bless": _bless,
    "resume": _resume,
}


def cancel_live_attempts(change: Change, job_ids: list[int]) -> None:
    live = _latest_attempts(change, job_ids, state__in=LIVE_ATTEMPT)
    change.fail(live, Problem.USER_CANCEL, f"Cancelled by {change.actor}")


def end_attempts(change: Change, job_ids: list[int], resolution: Resolution) -> None:
    """Cancel the jobs' live attempts, and close their problems for good."""
    cancel_live_attempts(change, job_ids)
    problems = _latest_attempts(change, job_ids, state=AttemptState.PROBLEM, resolution="")
    Attempt.objects.filter(id__in=[each.id for each in problems]).update(resolution=resolution)


def _force(change: Change, job_ids: list[int]) -> set[int]:
    """Take it on the user's word that these jobs' cancelled batch jobs are gone. Returns the jobs that had one."""
    doubtful = _latest_attempts(change, job_ids, may_be_running=True, cancel_requested=True)
    change.set_facts({each.id: {"may_be_running": False} for each in doubtful})
    for attempt in doubtful:
        change.record("forced: its batch job is taken to be gone", attempt.job_id, attempt.id)
    return {attempt.job_id for attempt in doubtful}


def _latest_attempts(change: Change, job_ids: list[int], **conditions: Any) -> list[AttemptRow]:
    jobs = Job.objects.filter(id__in=job_ids, latest_attempt__isnull=False)
    return change.attempts(jobs.values_list("latest_attempt_id", flat=True), **conditions)


def _count_with_undelivered_outputs(job_ids: list[int]) -> int:
    ran = Job.objects.filter(id__in=job_ids, state=JobState.ATTEMPTING, latest_attempt__started_at__isnull=False)
    return sum(map(bool, ran.values_list("outputs", flat=True)))

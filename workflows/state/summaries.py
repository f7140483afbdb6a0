"""Reads how many of a workflow's jobs are in each state, from JobCount and never from the job table."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django.db.models import Min, QuerySet, Sum
from django.utils import timezone

from sites.db.chunks import chunks
from workflows.models import JobCount, Outcome, Progress, Workflow
from workflows.models.choices import ACTIVE, STOPPABLE, UNFINISHED

# An estimate beyond this is not shown.
FURTHEST_FINISH = timedelta(days=3650)


@dataclass
class Counts:
    progress: dict[str, int] = field(default_factory=lambda: dict.fromkeys(Progress.values, 0))
    problems: Counter[str] = field(default_factory=Counter)
    # The lowest phase that has an unfinished job.
    phase: int | None = None
    # The skipped jobs, which also count as done.
    skipped: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        phases = [phase for phase in (self.phase, other.phase) if phase is not None]
        progress = {state: jobs + other.progress[state] for state, jobs in self.progress.items()}
        return Counts(progress, self.problems + other.problems, min(phases, default=None), self.skipped + other.skipped)

    def total(self, among: Iterable[str] = Progress.values) -> int:
        return sum(self.progress[progress] for progress in among)

    @property
    def active(self) -> int:
        return self.total(ACTIVE)

    @property
    def stoppable(self) -> int:
        return self.total(STOPPABLE)

    @property
    def finished(self) -> bool:
        return self.total() > 0 and self.phase is None


def count_by(field: str, job_counts: QuerySet[JobCount]) -> dict[int, Counts]:
    found: dict[int, Counts] = {}
    groups = job_counts.values_list(field, "progress", "problem", "outcome").annotate(Sum("count"), Min("phase"))
    for key, progress, problem, outcome, jobs, phase in groups:
        counts = found.setdefault(key, Counts())
        counts.progress[progress] += jobs
        counts.skipped += jobs if outcome == Outcome.SKIPPED else 0
        if problem:
            counts.problems[problem] += jobs
        if progress in UNFINISHED and (counts.phase is None or phase < counts.phase):
            counts.phase = phase
    return found


def count_all(workflow_ids: Iterable[int]) -> dict[int, Counts]:
    found = {workflow_id: Counts() for workflow_id in workflow_ids}
    for ids in chunks(list(found)):
        found |= count_by("workflow_id", JobCount.objects.filter(workflow_id__in=ids))
    return found


def count(workflow_id: int) -> Counts:
    return count_all([workflow_id])[workflow_id]


def estimated_finish(workflow: Workflow, counts: Counts) -> datetime | None:
    """Estimate from the recent pace. Jobs with a problem are left out, and running jobs count as half done."""
    summary, half_done = workflow.summary, counts.progress[Progress.RUNNING] / 2
    if workflow.suspended or not counts.active or not summary.paced_at:
        return None
    left = counts.total([Progress.PENDING, *ACTIVE]) - half_done
    seconds = left * summary.pace_secs / (summary.pace_jobs + half_done)
    return timezone.now() + timedelta(seconds=seconds) if seconds < FURTHEST_FINISH.total_seconds() else None

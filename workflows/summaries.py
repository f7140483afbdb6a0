"""A workflow's counts, read from its tallies and never from its jobs."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from django.db.models import Min, Sum

from sites.database import chunks
from workflows.models import Progress, Tally
from workflows.models.choices import ACTIVE, UNFINISHED


@dataclass
class Counts:
    progress: dict[str, int] = field(default_factory=lambda: dict.fromkeys(Progress.values, 0))
    problems: Counter[str] = field(default_factory=Counter)
    # The lowest phase that has an unfinished job.
    phase: int | None = None

    def total(self, among: Iterable[str] = Progress.values) -> int:
        return sum(self.progress[progress] for progress in among)

    @property
    def active(self) -> int:
        return self.total(ACTIVE)

    @property
    def finished(self) -> bool:
        return self.total() > 0 and self.phase is None


def count_all(workflow_ids: Iterable[int]) -> dict[int, Counts]:
    found = {workflow_id: Counts() for workflow_id in workflow_ids}
    for ids in chunks(found):
        groups = Tally.objects.filter(workflow_id__in=ids).values_list("workflow_id", "progress", "problem")
        for workflow_id, progress, problem, jobs, phase in groups.annotate(Sum("count"), Min("phase")):
            counts = found[workflow_id]
            counts.progress[progress] += jobs
            if problem:
                counts.problems[problem] += jobs
            if progress in UNFINISHED and (counts.phase is None or phase < counts.phase):
                counts.phase = phase
    return found


def count(workflow_id: int) -> Counts:
    return count_all([workflow_id])[workflow_id]

"""The samples of one subject over one period, as points for plots. The trends loop stores these figures:

    done, failed:CODE, node:NAME   attempts that succeeded, and that failed
    sum:M, count:M, most:M         of a measure: wait, wall, cpu, held (core seconds), asked and used (memory), timings
    bytes:DIRECTION                bytes moved
    held:WORKFLOW_ID               core seconds
    change:STATE                   by how much the number of jobs changed
    early:STATE                    each change times the share of the step that was left, from which the mean follows

Only changes are kept, so a subject to which nothing happens costs no rows.
"""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypedDict

from django.db.models import Q
from django.utils import timezone

from sites import samples
from sites.models import Sample
from sites.samples import DAY, HOUR, MINUTE, Figures, Key

EVERYTHING: Key = (Sample.Scope.ALL.value, 0)
LEAST_POINTS = 12


class Checkpoint(TypedDict, total=False):
    """How a subject stood at the last pass, which the next pass compares with. It is the sample of step 0."""

    jobs: dict[str, int]
    loops: dict[str, float]
    updated_at: str
    # The ids of the last event that was counted, and of the last that was looked at for pruning.
    event: int
    pruned: int


@dataclass(frozen=True)
class Period:
    label: str
    seconds: int
    # The seconds that each stored row covers, and that each point covers.
    step: int
    width: int


PERIODS = {
    "hour": Period("Hour", HOUR, MINUTE, MINUTE),
    "6h": Period("6 hours", 6 * HOUR, MINUTE, 5 * MINUTE),
    "day": Period("Day", DAY, 10 * MINUTE, 20 * MINUTE),
    "week": Period("Week", 7 * DAY, HOUR, 2 * HOUR),
    "month": Period("Month", 30 * DAY, HOUR, 8 * HOUR),
    "year": Period("Year", 365 * DAY, DAY, 4 * DAY),
}


def period_since(moment: datetime) -> str:
    age = (timezone.now() - moment).total_seconds()
    return next((name for name, period in PERIODS.items() if age <= period.seconds), "year")


class Series:
    def __init__(self, key: Key, period: Period, since: datetime | None = None) -> None:
        """Read the period, from no earlier than `since` unless that would leave very few points."""
        self.period, self.now = period, timezone.now()
        now = int(self.now.timestamp())
        seconds = max(now - int(since.timestamp()), LEAST_POINTS * period.width) if since else period.seconds
        first = (now - min(seconds, period.seconds)) // period.width * period.width
        self._starts = range(first, now + 1, period.width)
        rows = samples.of(key).filter(Q(step=0) | Q(step=period.step, start__gte=first))
        self._rows: dict[int, Figures] = dict(rows.values_list("start", "figures"))
        self._jobs_now: dict[str, int] = self._rows.pop(0, {}).get("jobs", {})  # type: ignore[assignment]
        self.points: list[Figures] = [{} for _ in self._starts]
        for start, figures in self._rows.items():
            samples.merge(self.points[min((start - first) // period.width, len(self.points) - 1)], figures)

    @property
    def times(self) -> list[datetime]:
        return [datetime.fromtimestamp(start, UTC) for start in self._starts]

    def of(self, *names: str) -> list[float]:
        return [sum(point.get(name, 0) for name in names) for point in self.points]

    def mean(self, measure: str) -> list[float | None]:
        counts = self.of(f"count:{measure}")
        return [
            total / count if count else None for total, count in zip(self.of(f"sum:{measure}"), counts, strict=True)
        ]

    def most(self, measure: str) -> list[float | None]:
        return [point.get(f"most:{measure}") for point in self.points]

    def totals(self, word: str) -> Counter[str]:
        """Return the sums over the whole period of the figures named `word:NAME`, by NAME."""
        found: Counter[str] = Counter()
        for point in self.points:
            found.update({name[len(word) + 1 :]: n for name, n in point.items() if name.startswith(f"{word}:")})
        return found

    def jobs(self, state: str) -> list[float]:
        """Return the mean number of jobs during each point, worked backwards from now, and then the number now."""
        step, width = self.period.step, self.period.width
        latest = level = self._jobs_now.get(state, 0)
        means = []
        for first in reversed(self._starts):
            total = 0.0
            for start in range(first + width - step, first - 1, -step):
                figures = self._rows.get(start, {})
                level -= int(figures.get(f"change:{state}", 0))
                total += step * (level + figures.get(f"early:{state}", 0))
            to_come = max(first + width - self.now.timestamp(), 0)
            mean = (total - latest * to_come) / (width - to_come) if width - to_come >= 1 else latest
            means.append(max(round(mean, 5), 0))
        return [*reversed(means), latest]

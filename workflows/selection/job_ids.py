"""The ids of all the jobs that a question is about, which may be millions."""

import heapq
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from django.db.models import QuerySet, Sum

from sites.db.chunks import all_ids
from sites.db.planner import through_index
from workflows.models import Job, JobCount

STRETCH = 20_000


@dataclass
class JobIds:
    """Ascending ids, of which long stretches with no gap are kept as ranges."""

    singles: list[int]
    ranges: list[range] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.singles) + sum(map(len, self.ranges))

    def __iter__(self) -> Iterator[int]:
        return heapq.merge(self.singles, *self.ranges)


def read(jobs: QuerySet[Job], counts: QuerySet[JobCount]) -> JobIds:
    """Read the ids of the jobs that `counts` counts, a state at a time. A stretch with no gap is only counted."""
    singles: set[int] = set()
    ranges: list[range] = []
    for progress in counts.values_list("progress", flat=True).distinct():
        part, last = through_index(jobs.filter(progress=progress), "job_progress").order_by("id"), 0
        if whole := _as_one_range(part, counts.filter(progress=progress)):
            ranges.append(whole)
            continue
        while ids := all_ids(part.filter(id__gt=last)[:STRETCH]):
            singles.update(ids)
            last = ids[-1]
            while ids[-1] - ids[0] == STRETCH - 1 and _has_no_gap(part, last):
                last += STRETCH
            if last > ids[-1]:
                ranges.append(range(ids[-1] + 1, last + 1))
    # A job that changes its state meanwhile may be seen in two parts.
    ranges.sort(key=lambda each: each.start)
    for position in range(1, len(ranges)):
        start = max(ranges[position].start, ranges[position - 1].stop)
        ranges[position] = range(start, max(start, ranges[position].stop))
    ordered = sorted(singles)
    for each in ranges:
        del ordered[bisect_left(ordered, each.start) : bisect_left(ordered, each.stop)]
    return JobIds(ordered, ranges)


def _as_one_range(jobs: QuerySet[Job], counts: QuerySet[JobCount]) -> range | None:
    """Return the jobs' ids if there are many, and as many as lie between the first and the last."""
    total = partial(counts.aggregate, jobs=Sum("count", default=0))
    if (before := total()["jobs"]) <= STRETCH:
        return None
    ends = [*all_ids(jobs[:1]), *all_ids(jobs.reverse()[:1])]
    span = range(min(ends, default=0), max(ends, default=0) + 1)
    # The second count shows that the ends were not read in the middle of a change.
    return span if len(span) == before == total()["jobs"] else None


def _has_no_gap(jobs: QuerySet[Job], after: int) -> bool:
    return jobs.filter(id__gt=after, id__lte=after + STRETCH).count() == STRETCH

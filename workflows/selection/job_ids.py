"""The ids of all the jobs that a question is about, which may be millions."""

import heapq
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from django.db.models import QuerySet

from sites.db.chunks import all_ids
from sites.db.planner import through_index
from workflows.models import Job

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


def read(parts: Iterable[QuerySet[Job]]) -> JobIds:
    """Read the ids of jobs that are split by state. A stretch with no gap is only counted off in the index."""
    singles: set[int] = set()
    ranges: list[range] = []
    for part in parts:
        jobs, last = through_index(part, "job_progress").order_by("id"), 0
        while ids := all_ids(jobs.filter(id__gt=last)[:STRETCH]):
            singles.update(ids)
            last = ids[-1]
            while ids[-1] - ids[0] == STRETCH - 1 and _has_no_gap(jobs, last):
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


def _has_no_gap(jobs: QuerySet[Job], after: int) -> bool:
    return jobs.filter(id__gt=after, id__lte=after + STRETCH).count() == STRETCH

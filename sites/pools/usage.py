"""Demand, supply and node hours over time."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from django.db.models import F, QuerySet, Sum

from sites.db import samples
from sites.db.bulk import delete_chunk
from sites.pools.models import Pilot, Pool, Renter, Sample

FIGURES = ["waiting", "running", "requested", "rented", "used", "idle"]
# Nothing is known of the queue while the server is away.
LONGEST_GAP = timedelta(minutes=5)


class Findings:
    def __init__(self, now: datetime) -> None:
        self.now = now
        self.rows: dict[tuple[int, int], Counter[str]] = defaultdict(Counter)

    def add(self, begin: datetime, end: datetime, levels: Mapping[str, float]) -> None:
        """Those levels held from `begin` to `end`."""
        for step in samples.STEPS if any(levels.values()) else ():
            first, last = max(begin.timestamp(), samples.kept_since(step, self.now)), end.timestamp()
            for start in range(int(first // step * step), int(last) + 1, step):
                if (seconds := min(last, start + step) - max(first, start)) > 0:
                    self.rows[step, start].update({name: level * seconds for name, level in levels.items()})


def record(pool: Pool, renter: Renter, pilots: Sequence[Pilot], now: datetime) -> None:
    """Count the time since the last pass, at the levels that it found. The caller holds the pool's lock."""
    findings, since = Findings(now), max(renter.looked_at or now, now - LONGEST_GAP)
    findings.add(since, now, {"waiting": renter.waiting_cores, "running": renter.running_cores})
    for pilot in pilots:
        end = pilot.ended_at or now
        findings.add(max(since, pilot.requested_at), pilot.started_at or end, {"requested": pilot.size.cores})
        if pilot.started_at:
            levels = {"rented": pilot.size.cores, "used": pilot.load, "idle": 1 - pilot.load}
            findings.add(pilot.counted_until or pilot.started_at, end, levels)
            pilot.counted_until = end
    added = []
    for (step, start), figures in findings.rows.items():
        key = {"pool": pool, "step": step, "start": start, "user_id": renter.login.user_id}
        if not Sample.objects.filter(**key).update(**{name: F(name) + value for name, value in figures.items()}):
            added.append(Sample(**key, **figures))
    if added:
        Sample.objects.bulk_create(added)
        delete_chunk(pool.samples.filter(samples.expired(now)))


def sums(samples: QuerySet[Sample], by: str) -> dict[Any, dict[str, float]]:
    rows = samples.values_list(by).annotate(*(Sum(name) for name in FIGURES)).order_by(by)
    return {key: dict(zip(FIGURES, figures, strict=True)) for key, *figures in rows}

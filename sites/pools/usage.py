"""A pool's demand, supply and node hours over time, as samples.

The figures waiting, running, requested and rented are seconds of cores. Used and idle are seconds of nodes.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db.models import QuerySet

from sites import samples
from sites.models import Sample
from sites.pools.models import Pilot, Pool, Renter

FIGURES = ["waiting", "running", "requested", "rented", "used", "idle"]
# Nothing is known of the queue while the server is down.
LONGEST_GAP = timedelta(minutes=5)


def record(pool: Pool, renter: Renter, pilots: Sequence[Pilot], now: datetime) -> None:
    """Count the time since the last pass, at the levels that it found. The caller holds the pool's lock."""
    writer, key = samples.Writer(renter.login.user_id), (Sample.Scope.POOL.value, pool.id)
    since = max(renter.looked_at or now, now - LONGEST_GAP)
    writer.add_levels(key, since, now, {"waiting": renter.waiting_cores, "running": renter.running_cores})
    for pilot in pilots:
        end, cores = pilot.ended_at or now, pilot.size.cores
        writer.add_levels(key, max(since, pilot.requested_at), pilot.started_at or end, {"requested": cores})
        if pilot.started_at:
            levels = {"rented": cores, "used": pilot.load, "idle": 1 - pilot.load}
            writer.add_levels(key, pilot.counted_until or pilot.started_at, end, levels)
            pilot.counted_until = end
    writer.store()


def samples_from(pool: Pool, step: int, start: int) -> QuerySet[Sample]:
    return samples.of((Sample.Scope.POOL, pool.id)).filter(step=step, start__gte=start)

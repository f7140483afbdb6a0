"""When the polling loop next reads a login's records, and when it next asks the batch system."""

import math
import time
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import lru_cache

from django.db.models import Count, Max, Min, Q, QuerySet
from django.utils import timezone

from sites import batch
from sites.limits.query_limit import BURST, QueryLimit
from sites.loops.leases import PassContext, patience
from sites.models import Lease, Login, Loop, Priority
from workflows.bundles.states import followed
from workflows.models import Attempt

MAX_BATCHING_DELAY = 10.0
# Ends are cheaper in bulk, but a bundle may get through hundreds of attempts in a second, and must not run out.
SECONDS_PER_TICKET = 0.0005
# Each read starts a shell. All logins together get only this many for jobs that have not changed lately.
LOOKS_PER_SECOND = 5
# While a login has so few jobs, and one was submitted or started so lately, its looks wait at the site for an end.
FEW_JOBS, LATELY = 4, timedelta(seconds=2)
# After a longer wait, the worker would leave the pass, and not go on to the passes that it wakes.
AWAIT_SECONDS = 0.05


@dataclass(frozen=True)
class Live:
    """A summary of a login's work: either the attempts and bundles in its batch system, or the direct ones."""

    login: Login
    direct: bool
    jobs: int
    waiting: int
    waiting_since: datetime | None
    submitted: datetime
    started: datetime | None
    urgent: datetime | None
    cancelled: datetime | None
    # Attempts that wait for a bundle, and those in or for one that are cancelled. The batch system knows of neither.
    ticketed: int = 0
    unwanted_in_bundles: int = 0

    @property
    def has_new_cancellation(self) -> bool:
        polled_at = self.login.polled_at
        return bool(self.cancelled and (not polled_at or self.cancelled > polled_at))

    def seconds_until_looking(self) -> float:
        """Return when to read the wrappers' records next, which costs the batch system nothing."""
        delay = self._batching_delay() + min(self.ticketed * SECONDS_PER_TICKET, 1)
        moments = [self.submitted, self.started, self.urgent if self.direct else None]
        return patience(max(filter(None, moments)), 0.03, longest_between_looks()) + delay

    def seconds_until_asking(self, limit: QueryLimit, *, after_a_fault: bool) -> float:
        """Return when to query next: once per poll interval, or sooner with cause, within the query limit.

        A poll for a lesser cause leaves more queries in reserve, for forgotten jobs and for cancelling.
        """
        polled_at = self.login.polled_at
        since = (timezone.now() - polled_at).total_seconds() if polled_at else math.inf
        # After a burst, routine polls come at half the rate until the burst has been earned back.
        routine = min(limit.seconds_until(BURST), max(2 * limit.interval - since, limit.seconds_until(3)))
        waits = [max(routine, limit.interval - since)]
        # A long queue costs the controller more to list. Where there is none to spare, only our own time counts.
        shortest = 0.05 + self.jobs / (1000 if limit.applies else 10_000)
        if after_a_fault:
            waits.append(limit.seconds_until(2))
        if self.urgent:
            gap = min(patience(self.urgent, shortest, limit.interval) + self._batching_delay(), limit.interval)
            # The fewer queries are left, the wider they are spaced, so that a slow epilog does not outlast them all.
            spacing = limit.interval / 4 ** max(limit.left - 1, 1) if limit.applies else 0
            waits.append(max(gap - since, spacing - since, limit.seconds_until(2)))
        if self.has_new_cancellation:
            waits.append(max(shortest - since, limit.seconds_until(1)))
        return min(waits)

    def _batching_delay(self) -> float:
        """Return an extra delay while many jobs are queued: the nodes have work, and ends are cheaper in bulk."""
        if self.direct or self.waiting_since is None:
            return 0
        # The wait of the oldest job estimates how long the queue lasts.
        lasts = (timezone.now() - self.waiting_since).total_seconds()
        per_job = batch.load_batch_system(self.login.site.batch).leisure_per_waiting_job
        return min(self.waiting * per_job, max(lasts / 2, 1), MAX_BATCHING_DELAY)


def about_to_end(ctx: PassContext, submitted: QuerySet[Attempt]) -> list[Attempt]:
    """Return the attempts for whose ends a look should wait at the site, so that a short job's is seen at once."""
    jobs = list(submitted.only("root", "directory", "submitted_at", "started_at", "urgent_since")[: FEW_JOBS + 1])
    now = timezone.now()
    if len(jobs) > FEW_JOBS or any(each.urgent_since and each.urgent_since <= now for each in jobs):
        return []
    # A start is by the node's clock, which may be far ahead.
    is_recent = any(at and abs(now - at) < LATELY for each in jobs for at in (each.submitted_at, each.started_at))
    return jobs if is_recent and ctx.has_spare_worker() else []


def longest_between_looks() -> float:
    return max(2.0, _busy_logins(int(time.monotonic() // 30)) / LOOKS_PER_SECOND)


@lru_cache(maxsize=1)
def _busy_logins(period: int) -> int:
    """Count the logins that are polling. `period` only makes the cache expire."""
    return Lease.objects.filter(loop=Loop.POLLING).exclude(priority=Priority.SWEEP).count()


def survey(login: Login, submitted: QuerySet[Attempt]) -> tuple[Live | None, Live | None]:
    """Summarise the batch attempts, and the direct ones."""
    alone = Q(bundle_queue="")
    urgent = alone & Q(urgent_since__lte=timezone.now())
    waiting = alone & Q(started_at=None, cancel_requested=False)
    sums = {
        "jobs": Count("id", filter=alone),
        "waiting": Count("id", filter=waiting),
        "waiting_since": Min("submitted_at", filter=waiting),
        "submitted": Max("submitted_at"),
        "started": Max("started_at"),
        "urgent": Max("urgent_since", filter=urgent),
        "cancelled": Max("urgent_since", filter=urgent & Q(cancel_requested=True)),
        "ticketed": Count("id", filter=~alone & Q(batch_id="")),
        "unwanted_in_bundles": Count("id", filter=~alone & Q(cancel_requested=True)),
    }
    rows = submitted.values("direct").annotate(**sums).values_list("direct", *sums)
    found = {direct: Live(login, direct, **dict(zip(sums, values, strict=True))) for direct, *values in rows}
    return _with_bundles(login, found.get(False)), found.get(True)


def _with_bundles(login: Login, live: Live | None) -> Live | None:
    if not (rows := list(followed(login).values_list("submitted_at", "urgent_since"))):
        return live
    submitted = max(at for at, _ in rows)
    live = live or Live(login, False, 0, 0, None, submitted, None, None, None)
    urgent = max(filter(None, [live.urgent, *(since for _, since in rows)]), default=None)
    return replace(live, jobs=live.jobs + len(rows), submitted=max(live.submitted, submitted), urgent=urgent)

"""The figures of /metrics. Each comes from stored counts or from an index on live work, never from a table scan."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from django.db.models import Count, Max, Min, Q, Value
from django.db.models.functions import Coalesce, Greatest
from django.utils import timezone
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from sites.limits import holds
from sites.loops import leases
from sites.models import Lease, Priority, Site
from swifsite.control.models import Cluster
from transfers.models import UNSETTLED, Transfer
from workflows.models import Attempt, AttemptState, JobCount, Notice, Workflow
from workflows.state import summaries

Labels = TypeVar("Labels", str, tuple[str, str])


def queue_depths() -> dict[str, int]:
    return {
        "passes due": leases.due().filter(priority__in=[Priority.PROMPT, Priority.TIMER]).count(),
        "tasks queued": leases.due().filter(priority=Priority.PROMPT).count(),
        "attempts to submit": Attempt.objects.filter(state=AttemptState.READY).count(),
        "files to move": Transfer.objects.filter(state__in=UNSETTLED).count(),
        "attempts to reap": Attempt.objects.filter(state=AttemptState.REAPING).count(),
        "notices to send": Notice.objects.filter(due_at__isnull=False).count(),
    }


class Metrics(Collector):
    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield from _jobs()
        yield from _loops()
        depths = {name.replace(" ", "_"): depth for name, depth in queue_depths().items()}
        yield _gauge("swif_queue_depth", "What waits for a loop", ["queue"], depths)
        held = set(holds.in_force().values_list("site_id", flat=True))
        sites = {name: site_id in held for site_id, name in Site.objects.values_list("id", "name")}
        yield _gauge("swif_site_held", "1 while an operator holds the site", ["site"], sites)
        yield GaugeMetricFamily("swif_worker_clusters", "Sets of workers that are alive", Cluster.alive().count())


def _jobs() -> Iterator[GaugeMetricFamily]:
    # Archived workflows pile up over the years.
    job_counts = JobCount.objects.filter(workflow__in=Workflow.objects.listed().filter(archived=False))
    counts = summaries.count_by("workflow__listed", job_counts).get(True, summaries.Counts())
    yield _gauge("swif_jobs", "Jobs by progress", ["progress"], counts.progress)
    yield GaugeMetricFamily("swif_jobs_skipped", "Of the jobs that are done, those that were skipped", counts.skipped)
    yield _gauge("swif_problems", "Jobs that have a problem, by its code", ["code"], counts.problems)


def _loops() -> Iterator[GaugeMetricFamily]:
    now, labels = timezone.now(), ["loop", "site"]
    by_site = Lease.objects.annotate(site=Coalesce("login__site__name", Value(""))).values_list(*labels)
    rows = by_site.annotate(
        since=Min(Greatest("due_at", "expires_at", "blocked_until"), filter=~Q(priority=Priority.SWEEP)),
        longest=Max("duration", default=0),
        failing=Count("id", filter=~Q(error="", set_aside__isnull=True)),
        held=Count("id", filter=~Q(block_reason="")),
    )
    lag, duration, failing, held = {}, {}, {}, {}
    for loop, site, since, *figures in rows:
        lag[loop, site] = max((now - (since or now)).total_seconds(), 0)
        duration[loop, site], failing[loop, site], held[loop, site] = figures
    yield _gauge("swif_loop_lag_seconds", "The longest that a due pass has waited", labels, lag)
    yield _gauge("swif_loop_duration_seconds", "The longest of the latest passes", labels, duration)
    yield _gauge(
        "swif_loop_failing", "Logins or workflows whose latest pass failed, or set something aside", labels, failing
    )
    yield _gauge("swif_logins_held", "Logins held by a fault of the site", labels, held)


def _gauge(name: str, meaning: str, labels: Sequence[str], values: Mapping[Labels, float]) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(name, meaning, labels=labels)
    for key, value in values.items():
        gauge.add_metric(key if isinstance(key, tuple) else [key], value)
    return gauge

import logging
from collections.abc import Iterator

from django.db import Error as DatabaseError
from django.db.models import Sum
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils import timezone
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from sites.models import Lease
from swifsite.control.models import Cluster
from workflows.models import Progress, Tally


@require_safe
def health(request: HttpRequest) -> HttpResponse:
    try:
        checks = {"web": True, "database": True, "loops": Cluster.any_alive()}
    except DatabaseError:
        checks = {"web": True, "database": False, "loops": False}
    return JsonResponse(checks, status=200 if all(checks.values()) else 503)


def is_not_a_health_check(record: logging.LogRecord) -> bool:
    """A 503 from `health` is its answer, and Django would log each as an error."""
    return getattr(record, "status_code", None) != 503


logging.getLogger("django.request").addFilter(is_not_a_health_check)


class Metrics(Collector):
    def collect(self) -> Iterator[GaugeMetricFamily]:
        jobs = GaugeMetricFamily("swif_jobs", "Jobs by progress", labels=["progress"])
        totals = dict(Tally.objects.filter(workflow__listed=True).values_list("progress").annotate(Sum("count")))
        for progress in Progress.values:
            jobs.add_metric([progress], totals.get(progress, 0))
        yield jobs

        now = timezone.now()
        by_loop_and_site: dict[tuple[str, str], list[Lease]] = {}
        for lease in Lease.objects.select_related("login__site"):
            by_loop_and_site.setdefault((lease.loop, lease.login.site.name if lease.login else ""), []).append(lease)
        labels = ["loop", "site"]
        lag = GaugeMetricFamily("swif_loop_lag_seconds", "The longest that a due pass has waited", labels=labels)
        duration = GaugeMetricFamily("swif_loop_duration_seconds", "The longest of the latest passes", labels=labels)
        failing = GaugeMetricFamily("swif_loop_failing", "Logins whose latest pass raised an error", labels=labels)
        held = GaugeMetricFamily("swif_logins_held", "Logins held by a fault of the site", labels=labels)
        for key, leases in by_loop_and_site.items():
            lag.add_metric(key, max(lease.lag(now) for lease in leases))
            duration.add_metric(key, max(lease.duration or 0 for lease in leases))
            failing.add_metric(key, sum(bool(lease.error) for lease in leases))
            held.add_metric(key, sum(bool(lease.hold_reason) for lease in leases))
        yield from (lag, duration, failing, held)


@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    return HttpResponse(generate_latest(Metrics()), content_type=CONTENT_TYPE_LATEST)

import logging

from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from swifsite.control.metrics import Metrics
from swifsite.control.models import Cluster


@require_safe
def health(request: HttpRequest) -> HttpResponse:
    try:
        checks = {"web": True, "database": True, "loops": Cluster.alive().exists()}
    except DatabaseError:
        checks = {"web": True, "database": False, "loops": False}
    return JsonResponse(checks, status=200 if all(checks.values()) else 503)


def is_not_a_health_check(record: logging.LogRecord) -> bool:
    """A 503 from these views is their answer, and Django would log each as an error."""
    return getattr(record, "status_code", None) != 503


logging.getLogger("django.request").addFilter(is_not_a_health_check)


@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    try:
        return HttpResponse(generate_latest(Metrics()), content_type=CONTENT_TYPE_LATEST)
    except DatabaseError:
        return HttpResponse("The database does not answer.\n", content_type="text/plain", status=503)

"""/healthz and /metrics."""

import logging

from django.conf import settings
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from swifsite.accounts import proxy
from swifsite.accounts.authentication import TokenAuthentication
from swifsite.control.metrics import Metrics
from swifsite.control.models import Cluster

REFUSAL = "Ask on loopback, or send `Authorization: Token TOKEN`. SWIF_METRICS_FROM opens this to other addresses.\n"


@require_safe
def health(request: HttpRequest) -> HttpResponse:
    try:
        checks = {"web": True, "database": True, "loops": Cluster.alive().exists()}
    except DatabaseError:
        checks = {"web": True, "database": False, "loops": False}
    return JsonResponse(checks, status=200 if all(checks.values()) else 503)


def is_not_a_health_check(record: logging.LogRecord) -> bool:
    """Filter out 503s. They are these views' normal answer, and Django would log each as an error."""
    return getattr(record, "status_code", None) != 503


logging.getLogger("django.request").addFilter(is_not_a_health_check)


@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    try:
        if not _may_scrape(request):
            return HttpResponse(REFUSAL, content_type="text/plain", status=403)
        return HttpResponse(generate_latest(Metrics()), content_type=CONTENT_TYPE_LATEST)
    except DatabaseError:
        return HttpResponse("The database does not answer.\n", content_type="text/plain", status=503)


class ScraperAuthentication(TokenAuthentication):
    """Accepts `Bearer TOKEN`, which is what Prometheus sends by default."""

    keyword = "Bearer"


def _may_scrape(request: HttpRequest) -> bool:
    address = proxy.client_address(request)
    if proxy.is_from_this_host(request) or any(
        address in network if address else network.prefixlen == 0 for network in settings.SWIF_METRICS_FROM
    ):
        return True
    try:
        return any(kind().authenticate(Request(request)) for kind in (TokenAuthentication, ScraperAuthentication))
    except AuthenticationFailed:
        return False

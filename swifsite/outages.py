"""While the database is down, the web server says so, and the workers wait for it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import OperationalError, connection
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.deprecation import MiddlewareMixin

log = logging.getLogger(__name__)

# MySQL's numbers for a server that is shutting down, cannot be reached, or has dropped the connection.
CODES = {1053, 1927, 2002, 2003, 2006, 2013, 4031}
REASON = "the server's database does not answer"


def is_outage(error: Exception) -> bool:
    return isinstance(error, OperationalError) and bool(error.args) and error.args[0] in CODES


@contextmanager
def sitting_out() -> Iterator[None]:
    """For work that will be asked for again. The watchdog tells of the outage."""
    try:
        yield
    except OperationalError as error:
        if not is_outage(error):
            raise
        log.debug("%s: %s", REASON, error)
        connection.close()


class OutageMiddleware(MiddlewareMixin):
    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not is_outage(error):
            return None
        # It may have gone just after a commit, so a client is to ask again under the same Idempotency-Key.
        if request.path.startswith("/api/"):
            return JsonResponse({"detail": REASON, "retry": True}, status=503)
        return HttpResponse(f"{REASON.capitalize()}. Try again in a moment.\n", "text/plain", status=503)

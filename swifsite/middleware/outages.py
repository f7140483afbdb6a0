"""While the database is down or its disk is full, the web server says so, and the workers wait for it."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import Error as DatabaseError
from django.db import OperationalError, connection
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.deprecation import MiddlewareMixin

from swifsite.middleware import disk_reserve

log = logging.getLogger(__name__)

# MySQL's numbers for a server that is shutting down, cannot be reached, or has dropped the connection.
CODES = {1053, 1927, 2002, 2003, 2006, 2013, 4031}
REASON = "the server's database does not answer"
FULL_REASON = "the disk of the server's database is full; work goes on when it has room"
# MySQL's and SQLite's errors for a full disk. Without inodes or quota, SQLite gives UNWRITABLE.
FULL_CODES = {1021, 1114, "database or disk is full"}
UNWRITABLE = {"disk I/O error", "unable to open database file"}
UNWRITABLE_REASON = "the server's database cannot be written; its disk may be full"


def _reason(error: BaseException | None) -> str:
    if not isinstance(error, DatabaseError | sqlite3.Error):
        return ""
    code = error.args[0] if isinstance(error, OperationalError) and error.args else None
    if code in CODES:
        return REASON
    # SQLite ends the transaction by itself, and then the rollback fails too.
    return (
        FULL_REASON if code in FULL_CODES else UNWRITABLE_REASON if code in UNWRITABLE else _reason(error.__context__)
    )


@contextmanager
def sitting_out() -> Iterator[None]:
    """Suppress a database outage in work that will be tried again. The watchdog reports the outage."""
    try:
        yield
    except DatabaseError as error:
        if not (reason := _reason(error)):
            raise
        log.debug("%s: %s", reason, error)
        if reason != REASON:
            disk_reserve.tend(is_full=True)
        connection.close()


class OutageMiddleware(MiddlewareMixin):
    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not (reason := _reason(error)):
            return None
        # The outage may have begun just after a commit, so the client repeats its Idempotency-Key.
        if request.path.startswith("/api/"):
            return JsonResponse({"detail": reason, "retry": True}, status=503)
        return HttpResponse(f"{reason.capitalize()}. Try again in a moment.\n", "text/plain", status=503)

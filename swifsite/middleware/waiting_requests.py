"""Keeps requests that wait for a site, as for a log, from taking all of the web server's threads."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from django.http import HttpRequest, HttpResponse

from sites.errors import SiteFault
from sites.shells.waiting import on_waiting

# A web process's threads, how many of them may wait for sites, and how many for one user.
THREADS, MOST, MOST_FOR_A_USER = 8, 6, 3
# A request waits for its turn, unless all that are ahead of it have waited this long already.
SLOW_SECONDS = 5.0


class WaitingRequestsMiddleware:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response
        self._change = threading.Condition()
        # By thread: the user who is waiting, and since when.
        self._waits: dict[int, tuple[int | None, float]] = {}

    def __call__(self, request: HttpRequest) -> HttpResponse:
        token = on_waiting.set(partial(self._waiting, request))
        try:
            return self.get_response(request)
        finally:
            on_waiting.reset(token)

    @contextmanager
    def _waiting(self, request: HttpRequest) -> Iterator[None]:
        user_id, thread = request.user.pk, threading.get_ident()
        with self._change:
            while since := self._blocked_since(user_id):
                if (left := since + SLOW_SECONDS - time.monotonic()) <= 0:
                    raise SiteFault("other requests are still waiting for a site that is slow; try again later")
                self._change.wait(left)
            self._waits[thread] = user_id, time.monotonic()
        try:
            yield
        finally:
            with self._change:
                self._waits.pop(thread, None)
                self._change.notify_all()

    def _blocked_since(self, user_id: int | None) -> float | None:
        """Return when the latest wait began, if this user may not start another."""
        if len(own := [since for whose, since in self._waits.values() if whose == user_id]) >= MOST_FOR_A_USER:
            return max(own)
        return max(since for _, since in self._waits.values()) if len(self._waits) >= MOST else None

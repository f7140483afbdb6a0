import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from sites.errors import SiteFault
from sites.shells.waiting import waiting
from swifsite.middleware import waiting_requests

pytestmark = pytest.mark.once


def test_requests_for_a_site_that_hangs_leave_threads_for_other_users_and_for_pages(monkeypatch):
    monkeypatch.setattr(waiting_requests, "SLOW_SECONDS", 0.01)
    answer, entered = threading.Event(), threading.Semaphore(0)

    def view(request):
        with waiting():
            entered.release()
            return request.hangs and answer.wait(30)

    middleware = waiting_requests.WaitingRequestsMiddleware(view)

    def ask(user_id, hangs=False):
        return middleware(SimpleNamespace(user=SimpleNamespace(pk=user_id), hangs=hangs))

    with ThreadPoolExecutor(6) as threads:
        for user_id in (1, 2):
            assert (ask(user_id), entered.acquire(timeout=30)) == (False, True)
            for _ in range(3):
                threads.submit(ask, user_id, hangs=True)
                assert entered.acquire(timeout=30)
            with pytest.raises(SiteFault, match="still waiting for a site"):
                ask(user_id)
        with pytest.raises(SiteFault):
            ask(3)
        answer.set()
    assert ask(1) is False

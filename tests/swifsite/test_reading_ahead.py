"""The client asks for a list's next page while its caller works through the last."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from queue import SimpleQueue

import pytest

from swifsite.client import Client, Unreachable

pytestmark = pytest.mark.once


@pytest.fixture
def server():
    """Serves two pages. It hangs up on as many requests for the second as `failures` says."""

    class Pages(BaseHTTPRequestHandler):
        def do_GET(self):
            is_second = "cursor" in self.path
            listener.asked.put(2 if is_second else 1)
            if is_second and listener.failures:
                listener.failures -= 1
                return
            page = {"next": None, "results": [3]} if is_second else {"next": "/?cursor=x", "results": [1, 2]}
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(page).encode())

    with HTTPServer(("127.0.0.1", 0), Pages) as listener:
        listener.asked, listener.failures = SimpleQueue(), 0
        listener.rows = Client(f"http://127.0.0.1:{listener.server_port}", "token").pages("jobs/")
        threading.Thread(target=listener.serve_forever, args=[0.01]).start()
        yield listener
        listener.shutdown()


def test_the_next_page_is_asked_for_before_the_first_row_is_used(server):
    assert next(server.rows) == 1
    assert [server.asked.get(timeout=30) for _ in range(2)] == [1, 2]
    assert (list(server.rows), server.asked.empty()) == ([2, 3], True)


def test_a_page_that_was_lost_is_asked_for_again(server):
    server.failures = 1
    assert list(server.rows) == [1, 2, 3]


def test_an_error_comes_after_the_rows_before_it(server):
    server.failures = 2
    assert [next(server.rows), next(server.rows)] == [1, 2]
    with pytest.raises(Unreachable, match="closed the connection"):
        next(server.rows)

"""A CAS server, after protocols 1 to 3, that signs in whomever the test names without asking for a password."""

import secrets
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit
from xml.sax.saxutils import escape

ENVELOPE = '<cas:serviceResponse xmlns:cas="http://www.yale.edu/tp/cas">{}</cas:serviceResponse>'


class Cas(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/cas/"
        self.user = "alice"
        self.tickets = {}
        # In place of a verdict: a status and a body, or "trickle" for a reply that never ends.
        self.fault = None
        self.stopping = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.stopping.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        cas, path, query = self.server, urlsplit(self.path).path, dict(parse_qsl(urlsplit(self.path).query))
        if path == "/cas/login":
            cas.tickets[ticket := f"ST-{secrets.token_hex(8)}"] = (query["service"], cas.user)
            return self.answer(302, "", Location=f"{query['service']}{'?&'['?' in query['service']]}ticket={ticket}")
        if cas.fault == "trickle":
            return self.trickle()
        if cas.fault:
            return self.answer(*cas.fault)
        # A ticket is good once, and for one service.
        service, user = cas.tickets.pop(query["ticket"], (None, None))
        good = service == query["service"]
        if path == "/cas/validate":
            return self.answer(200, f"yes\n{user}\n" if good else "no\n\n")
        if path not in ("/cas/serviceValidate", "/cas/p3/serviceValidate"):
            return self.answer(404, "")
        if not good:
            return self.answer(200, ENVELOPE.format('<cas:authenticationFailure code="INVALID_TICKET"/>'))
        inner = f"<cas:user>{escape(user)}</cas:user>"
        if "/p3/" in path:
            inner += f"<cas:attributes><cas:mail>{escape(user)}@example.org</cas:mail></cas:attributes>"
        return self.answer(200, ENVELOPE.format(f"<cas:authenticationSuccess>{inner}</cas:authenticationSuccess>"))

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def trickle(self):
        self.answer(200, "")
        with suppress(OSError):
            while not self.server.stopping.wait(0.05):
                self.wfile.write(b" ")

    def log_message(self, *args):
        pass

"""Globus Auth and Transfer on loopback, for the unmodified SDK. Written from Globus's documents, not from its traffic.

with Globus() as globus:
    server.env |= globus.env            # or, in this process: globus.install(settings, monkeypatch)
    collection = globus.add_collection(directory)
    code = globus.authorize(url)        # or: globus.link(user)
"""

import json
import re
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

from django.utils.html import format_html

from tests.standins.globus_auth import AUTH, TRANSFER, Auth, Refusal
from tests.standins.globus_transfer import Collection, Transfer

ALICE = "alice@example.org"
ALWAYS = float("inf")
SIGN_IN_PAGE = """<!doctype html><title>Globus stand-in</title><form method="post"><p>Swif asks for: {}</p>
<label>Identity <input name="identity" value="{}"></label> <button>Allow</button></form>"""
CODE_PAGE = '<!doctype html><title>Globus stand-in</title><p>Paste this code: <code id="code">{}</code></p>'


class Globus(ThreadingHTTPServer):
    def __init__(self, confidential=False):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.auth = Auth(confidential)
        self.transfer = Transfer(self.auth)
        self.env = {
            "GLOBUS_SDK_SERVICE_URL_AUTH": self.url,
            "GLOBUS_SDK_SERVICE_URL_TRANSFER": self.url,
            "SWIF_GLOBUS_CLIENT_ID": self.auth.client_id,
            "SWIF_GLOBUS_CLIENT_SECRET": self.auth.secret,
        }
        # The path of each request so far.
        self.requests = []
        # Lists of a part of a path, a refusal or None for a lost reply, and how many more times.
        self.request_faults = []
        self.seconds_per_file = 0.001
        self.lock, self.stopping = threading.RLock(), threading.Event()
        self.mover = threading.Thread(target=self._move_files, daemon=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        self.mover.start()
        return self

    def __exit__(self, *error):
        self.stopping.set()
        self.mover.join()
        self.shutdown()
        self.server_close()

    def install(self, settings, monkeypatch):
        """Make this process use it."""
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
            if name.startswith("SWIF_"):
                setattr(settings, name, value)
        monkeypatch.setattr("transfers.movers.globus.clients.LONGEST_PAUSE_SECONDS", 0)
        return self

    def add_collection(self, root, unix_user=None, needs_consent=False):
        """Globus calls `root` "/", and acts there as `unix_user`: a name, or a dictionary of names by identity."""
        with self.lock:
            self.transfer.collections[name := str(uuid.uuid4())] = Collection(
                Path(root).resolve(), unix_user, needs_consent
            )
        return name

    def authorize(self, url, identity=ALICE):
        """Sign in at that address and allow what it asks. Returns the code."""
        with self.lock:
            return self.auth.authorize(dict(parse_qsl(urlsplit(url).query)), identity)

    def link(self, user, identity=ALICE):
        from transfers.movers.globus import oauth

        return oauth.finish(user, self.authorize(oauth.begin(user), identity))

    @property
    def tasks(self):
        with self.lock:
            return list(self.transfer.tasks.values())

    @property
    def most_open(self):
        return self.transfer.most_open

    def expire_access_tokens(self):
        with self.lock:
            self.auth.access_tokens.clear()

    def expire_refresh_tokens(self):
        """And the access tokens that came of them."""
        with self.lock:
            self.auth.access_tokens.clear()
            self.auth.refresh_tokens.clear()

    def withdraw_consent(self):
        """For the collections that need it. Their open tasks are INACTIVE until it is given again."""
        with self.lock:
            self.auth.consents.clear()

    def demand_session(self, collection, high_assurance=False, **parameters):
        """Such as single_domain=["example.org"], identities=[...], policies=[...] or mfa=True."""
        with self.lock:
            it = self.transfer.collections[collection]
            it.demand = {f"session_required_{name}": value for name, value in parameters.items()}
            it.high_assurance = high_assurance

    def age_sessions(self):
        with self.lock:
            for identity, session in self.auth.sessions.items():
                self.auth.stale[identity] |= {name for name, _ in session}
                session.clear()

    def deactivate_tasks(self, for_good=False):
        """The open tasks are INACTIVE until their owner signs in again."""
        with self.lock:
            for task in self.tasks:
                task.needs_sign_ins = ALWAYS if for_good else self.auth.sign_ins[task.identity] + 1

    def pause(self, after=0):
        """All tasks, once so many more files have been moved."""
        with self.lock:
            self.transfer.allowance = after

    def resume(self):
        self.pause(ALWAYS)

    def lose_reply(self, path="/v0.10/transfer", times=1):
        """Do what such a request asks, and then hang up. The SDK itself repeats a request once."""
        self.request_faults.append([path, None, times])

    def fail_requests(self, path="", times=ALWAYS, status=503, code="ServiceUnavailable"):
        self.request_faults.append([path, Refusal(status, code=code, message=f"It went wrong: {code}"), times])

    def fail_tasks(self, code="EXPIRED"):
        """End the open ones."""
        with self.lock:
            for task in self.tasks:
                if task.open:
                    task.fail(code)

    def fail_file(self, pattern, code="PERMISSION_DENIED", at_source=False, times=ALWAYS):
        """Each try of a file whose Globus path, at either end, matches. VERIFY_CHECKSUM really garbles it."""
        self.transfer.file_faults.append([pattern, code, at_source, times])

    def fail_collection(self, collection, code="CONNECT_FAILED"):
        self.transfer.collections[collection].fault = code

    def mend(self):
        """Undo fail_requests, lose_reply, fail_file and fail_collection."""
        with self.lock:
            self.request_faults.clear()
            self.transfer.file_faults.clear()
            for collection in self.transfer.collections.values():
                collection.fault = ""

    def wait_for(self, condition=None):
        """By default, until no task is open."""
        give_up = time.monotonic() + 60
        while not (condition() if condition else not any(task.open for task in self.tasks)):
            assert time.monotonic() < give_up, "it did not happen in time"
            time.sleep(0.005)

    def _move_files(self):
        busy = False
        while not self.stopping.wait(self.seconds_per_file if busy else 0.01):
            with self.lock:
                busy = sum(map(self.transfer.advance, self.tasks))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        globus, address = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        with globus.lock:
            globus.requests.append(address.path)
            fault = next((it for it in globus.request_faults if it[0] in address.path and it[2] > 0), None)
            try:
                if fault:
                    fault[2] -= 1
                    if fault[1]:
                        raise fault[1]
                status, reply = self.route(address.path, dict(parse_qsl(address.query)), body)
            except Refusal as refusal:
                status, reply = refusal.status, refusal.body
        if not fault or fault[1]:
            self.answer(status, reply)

    do_POST = do_GET

    def route(self, path, query, body):
        auth, form, authorization = self.server.auth, dict(parse_qsl(body)), self.headers.get("Authorization", "")
        match self.command, path:
            case "GET", "/v2/oauth2/authorize":
                return 200, format_html(SIGN_IN_PAGE, query.get("scope"), ALICE)
            case "POST", "/v2/oauth2/authorize":
                answer = {"code": auth.authorize(query, form.get("identity", ALICE)), "state": query["state"]}
                return 302, f"{query['redirect_uri']}?{urlencode(answer)}"
            case "GET", "/v2/web/auth-code":
                return 200, format_html(CODE_PAGE, query.get("code"))
            case "POST", "/v2/oauth2/token":
                return 200, auth.token(form, authorization)
            case "POST", "/v2/oauth2/token/revoke":
                return 200, auth.revoke(form, authorization)
            case "GET", "/v2/oauth2/userinfo":
                name = auth.identify(authorization, AUTH)
                return 200, {"sub": str(uuid.uuid5(uuid.NAMESPACE_DNS, name)), "preferred_username": name}
        transfer, identity = self.server.transfer, auth.identify(authorization, TRANSFER)
        match self.command, path:
            case "GET", "/v0.10/submission_id":
                return 200, transfer.submission_id()
            case "POST", "/v0.10/transfer":
                return transfer.submit(identity, json.loads(body))
            case "GET", "/v0.10/task_list":
                return 200, transfer.task_list(identity, query)
        if task := re.fullmatch(
            r"/v0.10/task/([\w-]+)/?(|cancel|event_list|successful_transfers|skipped_errors)", path
        ):
            return 200, transfer.about_task(identity, task[1], task[2], query)
        raise Refusal(404, code="ClientError.NotFound", message="No such resource")

    def answer(self, status, reply):
        is_page = isinstance(reply, str)
        body = (reply if is_page else json.dumps(reply)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/html; charset=utf-8" if is_page else "application/json")
        self.send_header("Content-Length", str(len(body)))
        if status == 302:
            self.send_header("Location", reply)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass

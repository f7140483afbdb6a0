"""Finding the server and its credentials, sending API requests, and repeating those whose reply is lost."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice, repeat

from swifsite.client.errors import ClientError, NoReply, NotFound, Unreachable, UsageError
from swifsite.client.http.transport import Body, Transport
from swifsite.client.untyped import Any
from swifsite.home import CLIENT_SETTINGS, swif_home

# Takes the step's name, the amount done and the total.
OnProgress = Callable[[str, int, int], object]

JSON = "application/json"
READ_SECONDS = 120
# The server cuts this down to 1,000 for most lists.
PAGE_SIZE = 1000
# The pauses before repeating a request whose reply was lost. Together they outlast a restart.
PAUSES = [0.1, 0.5, 1, 2, 4, 8, 15]
# What a proxy answers when it has lost the server.
GATEWAY_ERRORS = (502, 503, 504)
# What `swif2 login` saves. It is apart from CLIENT_SETTINGS, which a server writes anew at each start.
SAVED_LOGIN = "login.json"


class NotSignedIn(ClientError):
    """The server did not accept our credentials."""


def read_saved(name: str) -> dict[str, str]:
    """Read a file of settings in SWIF_HOME. A missing file is empty."""
    path = os.path.join(swif_home(), name)
    try:
        with open(path, encoding="utf-8-sig") as file:
            saved = json.load(file)
        return {"url": str(saved["url"])} | {key: str(saved.get(key) or "") for key in ("token", "cert", "key", "ca")}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ClientError(f"{path} cannot be read: {error}") from None


def tls_from_environment(url: str) -> dict[str, str]:
    """Return the TLS variables, for https only, so that they do not prevent using a local server."""
    found: dict[str, str] = {}
    if url.startswith("https:"):
        if cert := os.environ.get("SWIF_CERT"):
            found |= {"cert": cert, "key": os.environ.get("SWIF_KEY", "")}
        if ca := os.environ.get("SWIF_CA_BUNDLE"):
            found["ca"] = ca
    return found


def find_server() -> dict[str, str]:
    """Return the server's settings: from the environment, else `swif2 login`, else a local server's file."""
    url, token = os.environ.get("SWIF_URL", ""), os.environ.get("SWIF_TOKEN", "")
    if token and url.startswith("http:"):
        return {"url": url, "token": token}
    # Saved credentials are sent only to the server that they were saved for.
    files = filter(None, map(read_saved, (SAVED_LOGIN, CLIENT_SETTINGS)))
    saved = next((each for each in files if not url or _canonical(each["url"]) == _canonical(url)), {})
    if not (url := url or saved.get("url", "")):
        raise ClientError(
            "no server is known: run `swif2 login URL`, start one with `swifsite serve`, or set SWIF_URL and SWIF_TOKEN"
            f" ({os.path.join(swif_home(), CLIENT_SETTINGS)} is missing)"
        )
    tls = tls_from_environment(url)
    # The server prefers a token to a certificate, so a saved one would override SWIF_CERT.
    return saved | tls | {"url": url, "token": token or ("" if "cert" in tls else saved.get("token", ""))}


def _canonical(url: str) -> str:
    return url.rstrip("/").replace("//localhost:", "//127.0.0.1:")


def _route(path: str, query: dict[str, object]) -> str:
    if not query:
        return f"/api/v1/{path}"
    from urllib.parse import urlencode

    given = {key: value for key, value in query.items() if value is not None}
    return f"/api/v1/{path}?{urlencode(given, errors='replace')}"


def _rows(results: Any) -> Iterator[Any]:
    """Return a page's rows. The longest lists come as columns, which docs/api.md describes."""
    if isinstance(results, list):
        return iter(results)
    return map(dict, map(zip, repeat(list(results)), zip(*map(_values, results.values()), strict=False)))


def _values(column: Any) -> Iterable[Any]:
    if isinstance(column, dict):
        return map(list, map(islice, repeat(_rows(column["columns"])), column["lengths"]))
    return column if isinstance(column, list) else repeat(column)


class Connection:
    def __init__(self, url: str = "", token: str = "", *, cert: str = "", key: str = "", ca: str = "") -> None:
        """Without a `url`, use swif2's server and credentials. `cert`, `key` and `ca` are PEM files."""
        found = {} if url else find_server()
        self.url = (url or found["url"]).rstrip("/")
        self.use_token(token or found.get("token", ""))
        if not cert:
            cert, key = found.get("cert", ""), key or found.get("key", "")
        self.cert = cert
        self.transport = Transport(self.url, cert, key, ca or found.get("ca", ""))

    def use_token(self, token: str) -> None:
        self.token = token.strip()
        if not (self.token.isascii() and self.token.isprintable()):
            raise ClientError("the token holds characters that no token has")

    def require_privacy(self, secret: str, advice: str = "") -> None:
        """Refuse to send a secret over plain HTTP to another host."""
        from urllib.parse import urlsplit

        address = urlsplit(self.url)
        if address.scheme != "https" and address.hostname not in ("localhost", "127.0.0.1", "::1"):
            raise UsageError(f"{self.url} is not https, so {secret} would travel in the clear{advice}")

    def get(self, path: str, /, **query: object) -> Any:
        return self.request("GET", path, query)

    def get_patiently(self, path: str, /, **query: object) -> Any:
        """GET with no timeout, for a reply that must wait for the user's files to be read."""
        return self._decode(*self.transport.send("GET", _route(path, query), self._headers(), b"", None))

    def post(self, path: str, /, **body: object) -> Any:
        return self.request("POST", path, {}, json.dumps(body, default=os.fspath).encode())

    def patch(self, path: str, /, **body: object) -> Any:
        return self.request("PATCH", path, {}, json.dumps(body, default=os.fspath).encode())

    def fetch(self, path: str, /, **body: object) -> bytes:
        """POST a request whose reply is bytes rather than JSON."""
        return self._change("POST", _route(path, {}), json.dumps(body).encode(), raw=True)

    def send_bytes(self, path: str, content: bytes) -> None:
        self._change("POST", _route(path, {}), content, "application/octet-stream")

    def pages(self, path: str, /, **query: object) -> Iterator[Any]:
        """Yield every row of a list. The server makes the next page while the caller works through this one."""
        headers = self._headers() | {"Accept": f"{JSON}; layout=columns"}
        reply = self.transport.send("GET", _route(path, {"page_size": PAGE_SIZE} | query), headers, b"", READ_SECONDS)
        while (page := self._decode(*reply))["next"]:
            following = _route(f"{path}?{page['next'].partition('?')[2]}", {})
            wait = self.transport.get_ahead(following, headers, READ_SECONDS)
            yield from _rows(page.pop("results"))
            reply = wait()
        yield from _rows(page["results"])

    def request(self, method: str, path: str, query: dict[str, object], body: Body = b"") -> Any:
        if method == "GET":
            return self._decode(*self.transport.send(method, _route(path, query), self._headers(), body, READ_SECONDS))
        return self._change(method, _route(path, query), body)

    def follow(self, path: str, query: dict[str, object], body: Body, on_step: OnProgress) -> Any:
        """POST a request whose reply reports its progress line by line, and return the result."""

        def attempt(headers: dict[str, str]) -> Any:
            unread, last = b"", {}

            def sink(piece: bytes) -> None:
                nonlocal unread, last
                *lines, unread = (unread + piece).split(b"\n")
                for line in lines:
                    if "step" in (last := self._decode(200, line)):
                        on_step(last["step"], last["done"], last["total"])

            route = _route(path, query | {"progress": "true"})
            status, content = self.transport.send("POST", route, headers, body, None, sink, partial(on_step, "sending"))
            if status != 200:
                return self._decode(status, content)
            if "status" not in last:
                raise NoReply(f"the reply from the server at {self.url} was cut short")
            return self._decode(last["status"], json.dumps(last["reply"]).encode())

        return self._repeat("POST", self._headers(), attempt)

    def stream_line(self, path: str, write: Callable[[bytes], object]) -> None:
        """Pass a reply of one long line to `write`, piece by piece."""
        last = b""

        def sink(piece: bytes) -> None:
            nonlocal last
            write(last := piece)

        status, content = self.transport.send("GET", _route(path, {}), self._headers(), b"", READ_SECONDS, sink)
        if status != 200:
            self._decode(status, content)
        if not last.endswith(b"\n"):
            raise Unreachable(f"the reply from the server at {self.url} was cut short")

    def _headers(self, content_type: str = JSON) -> dict[str, str]:
        return {"Content-Type": content_type} | ({"Authorization": f"Token {self.token}"} if self.token else {})

    def _change(self, method: str, route: str, body: Body, content_type: str = JSON, *, raw: bool = False) -> Any:
        def attempt(headers: dict[str, str]) -> Any:
            # There is no timeout, since a large action may take long.
            status, content = self.transport.send(method, route, headers, body, None)
            return content if raw and status == 200 else self._decode(status, content)

        return self._repeat(method, self._headers(content_type), attempt)

    def _repeat(self, method: str, headers: dict[str, str], attempt: Callable[[dict[str, str]], Any]) -> Any:
        """Repeat a request whose reply is lost. Its Idempotency-Key keeps the server from acting twice."""
        headers = headers | {"Idempotency-Key": os.urandom(16).hex()}
        lost = None
        for pause in [0, *PAUSES]:
            time.sleep(pause)
            try:
                return attempt(headers)
            except NotFound:
                if lost and method == "DELETE":
                    return None
                raise
            except Unreachable as error:
                if not (lost := lost or (error if isinstance(error, NoReply) else None)):
                    raise
        raise NoReply(f"{lost}; the request may or may not have been carried out")

    def _decode(self, status: int, content: bytes) -> Any:
        if status == 204:
            return None
        try:
            reply = json.loads(content)
            if status < 300:
                return reply
            detail = reply["detail"]
        except (ValueError, KeyError, TypeError):
            # nginx's own pages, for a certificate that it cannot verify and for none.
            if status == 400 and b"SSL certificate" in content:
                why = f"it does not accept the certificate {self.cert}" if self.cert else "it needs a certificate"
                raise ClientError(f"{self.url} refused us: {why}") from None
            if status == 413:
                raise ClientError(f"the request is larger than the proxy at {self.url} allows") from None
            if status == 500:
                raise Unreachable(f"the server at {self.url} failed with status 500; its log has the cause") from None
            error = NoReply if status in GATEWAY_ERRORS else Unreachable if status >= 500 else ClientError
            raise error(f"the server at {self.url} answered with status {status}, and not as Swif does") from None
        if reply.get("retry"):
            raise NoReply(detail)
        if status == 401:
            why = detail if self.token or self.cert else "there is no token; run `swif2 login`, or set SWIF_TOKEN"
            raise NotSignedIn(f"{self.url} refused us: {why}")
        raise (NotFound if status == 404 else ClientError)(detail)

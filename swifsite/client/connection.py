import json
import os
import time
from collections.abc import Callable, Iterator
from io import BufferedReader

from swifsite.client.errors import ClientError, NoReply, NotFound, Unreachable
from swifsite.client.transport import Transport
from swifsite.client.untyped import Any
from swifsite.home import CLIENT_SETTINGS, swif_home

READ_SECONDS = 120
# Before each repeat of a request whose reply was lost. Together they outlast a restart of the server.
PAUSES = [0.1, 0.5, 1, 2, 4, 8, 15]
# What a proxy answers when it has lost the server.
GATEWAY_ERRORS = (502, 503, 504)


def find_server() -> tuple[str, str]:
    """The URL and token: from the environment, or else from the settings that the server wrote."""
    url, token = os.environ.get("SWIF_URL"), os.environ.get("SWIF_TOKEN")
    if url and token:
        return url, token
    path = os.path.join(swif_home(), CLIENT_SETTINGS)
    try:
        with open(path, encoding="utf-8-sig") as file:
            saved = json.load(file)
        # The saved token is for the saved server alone.
        is_saved_server = not url or url.rstrip("/").replace("//localhost:", "//127.0.0.1:") == saved["url"]
        return url or saved["url"], token or (saved["token"] if is_saved_server else "")
    except FileNotFoundError:
        if url:
            return url, ""
        raise ClientError(
            f"no server is known: start one with `swifsite serve`, or set SWIF_URL and SWIF_TOKEN ({path} is missing)"
        ) from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ClientError(f"{path} cannot be read: {error}") from None


class Connection:
    def __init__(self, url: str = "", token: str = "") -> None:
        """Without a `url`, the server and the token that swif2 would use."""
        if not url:
            url, saved_token = find_server()
            token = token or saved_token
        self.url = url.rstrip("/")
        self.token = token.strip()
        if not (self.token.isascii() and self.token.isprintable()):
            raise ClientError("the token holds characters that no token has")
        self.transport = Transport(self.url)

    def get(self, path: str, **query: object) -> Any:
        return self.request("GET", path, query)

    def post(self, path: str, **body: object) -> Any:
        return self.request("POST", path, {}, json.dumps(body, default=os.fspath).encode())

    def pages(self, path: str, **query: object) -> Iterator[Any]:
        """Every row of a list, a page at a time."""
        page = self.get(path, page_size=500, **query)
        yield from page["results"]
        while page["next"]:
            page = self.get(f"{path}?{page['next'].partition('?')[2]}")
            yield from page["results"]

    def request(self, method: str, path: str, query: dict[str, object], body: bytes | BufferedReader = b"") -> Any:
        if query:
            from urllib.parse import urlencode

            path += "?" + urlencode({key: value for key, value in query.items() if value is not None}, errors="replace")
        if method == "GET":
            return self._decode(*self.transport.send(method, f"/api/v1/{path}", self._headers(), body, READ_SECONDS))
        return self._change(method, f"/api/v1/{path}", body)

    def stream_line(self, path: str, write: Callable[[bytes], object]) -> None:
        """Pass on a reply that is one line, however long."""
        last = b""

        def sink(piece: bytes) -> None:
            nonlocal last
            write(last := piece)

        status, content = self.transport.send("GET", f"/api/v1/{path}", self._headers(), b"", READ_SECONDS, sink)
        if status != 200:
            self._decode(status, content)
        if not last.endswith(b"\n"):
            raise Unreachable(f"the reply from the server at {self.url} was cut short")

    def _headers(self) -> dict[str, str]:
        return {"Content-Type": "application/json"} | ({"Authorization": f"Token {self.token}"} if self.token else {})

    def _change(self, method: str, path: str, body: bytes | BufferedReader) -> Any:
        """If the reply is lost, ask again under the same key, with which the server does nothing twice."""
        headers = self._headers() | {"Idempotency-Key": os.urandom(16).hex()}
        lost = None
        for pause in [0, *PAUSES]:
            time.sleep(pause)
            try:
                # A large import or action takes as long as it takes.
                return self._decode(*self.transport.send(method, path, headers, body, None))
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
            error = NoReply if status in GATEWAY_ERRORS else Unreachable if status >= 500 else ClientError
            raise error(f"the server at {self.url} answered with status {status}, and not as Swif does") from None
        if status == 401:
            detail = f"{self.url} refused us: {detail if self.token else 'there is no token; set SWIF_TOKEN'}"
        raise (NotFound if status == 404 else ClientError)(detail)

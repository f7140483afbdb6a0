import http.client
import json
import os
import select
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader
from typing import Any
from urllib.parse import urlencode, urlsplit

from swifsite.client.errors import ClientError, Unreachable
from swifsite.home import CLIENT_SETTINGS, swif_home

CONNECT_SECONDS = 10
READ_SECONDS = 120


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
    def __init__(self, url: str, token: str) -> None:
        self.url = url.rstrip("/")
        self.token = token.strip()
        if not (self.token.isascii() and self.token.isprintable()):
            raise ClientError("the token holds characters that no token has")
        try:
            address = urlsplit(self.url)
            kind = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}[address.scheme]
            self.http = kind(address.hostname or "", address.port, timeout=CONNECT_SECONDS)
        except (KeyError, ValueError, http.client.InvalidURL):
            raise ClientError(f"{url} is not a server's address, such as http://127.0.0.1:8000") from None
        self.prefix = f"{address.path}/api/v1/"

    def get(self, path: str, **query: object) -> Any:
        return self.request("GET", path, query)

    def post(self, path: str, **body: object) -> Any:
        return self.request("POST", path, {}, json.dumps(body).encode())

    def pages(self, path: str, **query: object) -> Iterator[Any]:
        """Every row of a list, a page at a time."""
        page = self.get(path, page_size=500, **query)
        yield from page["results"]
        while page["next"]:
            page = self.get(f"{path}?{urlsplit(page['next']).query}")
            yield from page["results"]

    def request(self, method: str, path: str, query: dict[str, object], body: bytes | BufferedReader = b"") -> Any:
        parameters = urlencode({key: value for key, value in query.items() if value is not None}, errors="replace")
        size = len(body) if isinstance(body, bytes) else os.fstat(body.fileno()).st_size
        headers = {"Content-Type": "application/json", "Content-Length": str(size)}
        if self.token:
            headers["Authorization"] = f"Token {self.token}"
        try:
            self._connect()
        except OSError as error:
            raise Unreachable(f"cannot reach the server at {self.url}: {error.strerror or error}") from None
        try:
            # A large import or action takes as long as it takes.
            self.http.sock.settimeout(READ_SECONDS if method == "GET" else None)
            # The server may refuse the request before it has read it all, and say why.
            with suppress(BrokenPipeError, ConnectionResetError):
                self.http.request(method, self.prefix + path + (parameters and f"?{parameters}"), body, headers)
            response = self.http.getresponse()
            content = response.read()
        except (OSError, http.client.HTTPException) as error:
            self.http.close()
            doubt = "" if method == "GET" else "; the request may or may not have been carried out"
            raise Unreachable(f"no reply from the server at {self.url}: {error}{doubt}") from None
        return self._decode(response, content)

    def _connect(self) -> None:
        # An idle connection that has something to read has been closed by the server.
        if self.http.sock and select.select([self.http.sock], [], [], 0)[0]:
            self.http.close()
        if not self.http.sock:
            self.http.connect()

    def _decode(self, response: http.client.HTTPResponse, content: bytes) -> Any:
        if response.status == http.client.NO_CONTENT:
            return None
        try:
            reply = json.loads(content)
            if response.status < 300:
                return reply
            detail = reply["detail"]
        except (ValueError, KeyError, TypeError):
            error = Unreachable if response.status >= 500 else ClientError
            raise error(f"the server at {self.url} answered {response.status} {response.reason}") from None
        if response.status == http.client.UNAUTHORIZED:
            detail = f"{self.url} refused us: {detail if self.token else 'there is no token; set SWIF_TOKEN'}"
        raise ClientError(detail)

import json
import os
from collections.abc import Iterator
from io import BufferedReader

from swifsite.client.errors import ClientError, Unreachable
from swifsite.client.transport import Transport
from swifsite.client.untyped import Any
from swifsite.home import CLIENT_SETTINGS, swif_home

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
        self.transport = Transport(self.url)

    def get(self, path: str, **query: object) -> Any:
        return self.request("GET", path, query)

    def post(self, path: str, **body: object) -> Any:
        return self.request("POST", path, {}, json.dumps(body).encode())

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
        headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Token {self.token}"} if self.token else {}
        )
        # A large import or action takes as long as it takes.
        timeout = READ_SECONDS if method == "GET" else None
        return self._decode(*self.transport.send(method, f"/api/v1/{path}", headers, body, timeout))

    def _decode(self, status: int, content: bytes) -> Any:
        if status == 204:
            return None
        try:
            reply = json.loads(content)
            if status < 300:
                return reply
            detail = reply["detail"]
        except (ValueError, KeyError, TypeError):
            error = Unreachable if status >= 500 else ClientError
            raise error(f"the server at {self.url} answered with status {status}, and not as Swif does") from None
        if status == 401:
            detail = f"{self.url} refused us: {detail if self.token else 'there is no token; set SWIF_TOKEN'}"
        raise ClientError(detail)

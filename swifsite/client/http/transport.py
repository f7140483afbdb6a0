"""One HTTP request on a connection of its own.

Importing http.client takes longer than all the rest of `swif2 add-job`, which scripts call thousands of times.
With HTTP/1.0 the reply is simply everything up to the end of the connection.
"""

import os
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader

from swifsite.client.errors import ClientError, NoReply, Unreachable

CONNECT_SECONDS = 10
PIECE_BYTES = 2**22
ADDRESS = re.compile(r"(https?)://((?:([\w-][\w.-]*)|\[([0-9a-fA-F:.]+)\])(?::(\d{1,5}))?)(/[!-~]*)?", re.ASCII)

Body = bytes | BufferedReader
# Takes the bytes sent so far, and the total.
OnSent = Callable[[int, int], object]


class Transport:
    def __init__(self, url: str, cert: str = "", key: str = "", ca: str = "") -> None:
        if not (found := ADDRESS.fullmatch(url)) or int(found[5] or 0) > 65535:
            raise ClientError(f"{url} is not a server's address, such as http://127.0.0.1:8000")
        self.url, self.secure, self.authority, self.base = url, found[1] == "https", found[2], found[6] or ""
        self.host, self.port = found[3] or found[4], int(found[5] or (443 if self.secure else 80))
        self.tls = None
        if self.secure:
            from swifsite.client.http import tls

            self.tls = tls.context(cert, key, ca)
        elif cert or key or ca:
            raise ClientError(f"certificates need an address that begins with https://, not {url}")

    def send(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        body: Body,
        timeout: float | None,
        sink: Callable[[bytes], object] | None = None,
        on_sent: OnSent | None = None,
    ) -> tuple[int, bytes]:
        """Return the reply's status and content. With a `sink`, a successful reply is streamed there instead."""
        return self._reply(self._request(method, path, headers, body, timeout, on_sent), sink)

    def get_ahead(self, path: str, headers: dict[str, str], timeout: float) -> Callable[[], tuple[int, bytes]]:
        """Send a GET now, and return a function that waits for its reply.

        A thread takes the reply in, so that a caller who is slow to ask for it holds up none of the server's.
        """
        from threading import Thread

        replies: list[tuple[int, bytes]] = []

        def receive(connection: socket.socket) -> None:
            with suppress(ClientError):
                replies.append(self._reply(connection))

        def wait() -> tuple[int, bytes]:
            thread.join()
            # After a failure the request is repeated, which also raises any error at the right time.
            return replies.pop() if replies else self.send("GET", path, headers, b"", timeout)

        try:
            thread = Thread(target=receive, args=[self._request("GET", path, headers, b"", timeout)], daemon=True)
        except ClientError:
            return lambda: self.send("GET", path, headers, b"", timeout)
        thread.start()
        return wait

    def _request(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        body: Body,
        timeout: float | None,
        on_sent: OnSent | None = None,
    ) -> socket.socket:
        size = len(body) if isinstance(body, bytes) else os.fstat(body.fileno()).st_size
        fields = {"Host": self.authority, "Content-Length": size, **headers}
        lines = [f"{method} {self.base}{path} HTTP/1.0", *(f"{name}: {value}" for name, value in fields.items())]
        head = "\r\n".join([*lines, "", ""]).encode()
        connection = self._connect()
        connection.settimeout(timeout)
        try:
            _write(connection, head, body, size, on_sent)
        except OSError as error:
            connection.close()
            raise self._no_reply(error) from None
        return connection

    def _reply(self, connection: socket.socket, sink: Callable[[bytes], object] | None = None) -> tuple[int, bytes]:
        with connection, connection.makefile("rb") as reply:
            try:
                status, length = _read_head(reply)
                if not sink or status != 200:
                    return status, _read_content(reply, length)
            except OSError as error:
                raise self._no_reply(error) from None
            # This is outside the `try`, since an error in the sink is not the server's.
            while piece := _read_some(reply):
                sink(piece)
            return status, b""

    def _no_reply(self, error: OSError) -> NoReply:
        # In TLS 1.3 the server's verdict on our certificate comes after the handshake.
        _check_certificates(self.url, error)
        return NoReply(f"no reply from the server at {self.url}: {error.strerror or error}")

    def _connect(self) -> socket.socket:
        try:
            # As bytes, the name needs no IDNA codec.
            connection = socket.create_connection((self.host.encode(), self.port), CONNECT_SECONDS)  # type: ignore[arg-type]
            return self.tls.wrap_socket(connection, server_hostname=self.host) if self.tls else connection
        except OSError as error:
            _check_certificates(self.url, error)
            raise Unreachable(f"cannot reach the server at {self.url}: {error.strerror or error}") from None


def _check_certificates(url: str, error: OSError) -> None:
    """Raise ClientError for a certificate error, since trying again would not help."""
    if why := getattr(error, "verify_message", ""):
        hint = "; name its authority with SWIF_CA_BUNDLE or swif2 login -ca" * bool(
            re.search("issuer|self.signed", why)
        )
        raise ClientError(f"the certificate of {url} is not trusted: {why}{hint}") from None
    if alert := re.search(r"ALERT_(\w*(CERTIFICATE|UNKNOWN_CA)\w*)", str(getattr(error, "reason", ""))):
        raise ClientError(f"{url} refused our certificate: {alert[1].lower().replace('_', ' ')}") from None


def _write(connection: socket.socket, head: bytes, body: Body, size: int, on_sent: OnSent | None) -> None:
    try:
        connection.sendall(head + body if isinstance(body, bytes) else head)
        if not isinstance(body, bytes):
            for offset in range(0, size, PIECE_BYTES):
                # Over TLS, sendfile seeks only to an offset that is not 0.
                body.seek(offset)
                sent = connection.sendfile(body, offset, min(PIECE_BYTES, size - offset))
                if on_sent:
                    on_sent(offset + sent, size)
    except (BrokenPipeError, ConnectionResetError):
        # The server may have refused the request before it had read it all, and said why.
        return


def _read_head(reply: BufferedReader) -> tuple[int, int | None]:
    """Return the status, and the Content-Length if there is one."""
    if not (status := re.match(rb"HTTP/1\.[01] (\d{3})", line := reply.readline(1000))):
        raise OSError("it does not speak HTTP" if line else "it closed the connection")
    length = None
    while line := reply.readline(65536).strip():
        if found := re.fullmatch(rb"content-length: *(\d{1,18})", line.lower()):
            length = int(found[1])
    return int(status[1]), length


def _read_content(reply: BufferedReader, length: int | None) -> bytes:
    # Read in pieces, since `read` allocates as much memory as it is asked for.
    pieces, left = [], length
    while left and (piece := reply.read(min(left, 2**24))):
        pieces.append(piece)
        left -= len(piece)
    if left:
        raise OSError("the reply was cut short")
    return reply.read() if length is None else b"".join(pieces)


def _read_some(reply: BufferedReader) -> bytes:
    """Return b"" if the connection has broken. The caller checks that the reply is whole."""
    try:
        return reply.read1(2**16)
    except OSError:
        return b""

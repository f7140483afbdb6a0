"""A bash that stays open on one channel of a connection, and runs scripts in turn."""

import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from sites.errors import SiteFault
from sites.shells import REPLY_LIMIT, last_line, library
from sites.shells.ssh.connection import BROKEN, Connection
from sites.shells.ssh.shell import GRACE_SECONDS

SLICE_BYTES = 2**17


class Session:
    """One thread at a time may use a session. A SiteFault closes it."""

    def __init__(self, connection: Connection, seconds: float) -> None:
        self.connection = connection
        self.used_at = time.monotonic()
        with connection.within(seconds):
            self._channel = connection.bash(library("sites.shells.ssh", "session.sh") + "serve")
        # The user's rc files may be slow, and that is no reason to end the connection's other sessions.
        self._channel.settimeout(seconds)
        self._exchange(b"", 0, seconds + GRACE_SECONDS, f"bash did not start on {connection.name}")
        self._channel.settimeout(None)

    @property
    def open(self) -> bool:
        return self.connection.alive and not (self._channel.closed or self._channel.eof_received)

    def close(self) -> None:
        with suppress(*BROKEN):
            self._channel.close()

    def answers(self, seconds: float) -> bool:
        try:
            self._exchange(b"", 0, seconds)
        except SiteFault:
            return False
        return True

    def run(self, script: bytes, seconds: float, data: bytes = b"") -> tuple[bytes, bytes] | None:
        """Return the script's stdout and stderr, or None if it timed out."""
        deadline = time.monotonic() + seconds
        # bash would drop a NUL and miscount. To `timeout`, 0 would mean for ever.
        reply = self._exchange(script.replace(b"\0", b""), seconds + 0.001, seconds + GRACE_SECONDS, data=data)
        if time.monotonic() < deadline:
            return reply
        # A process that survived the kill must not write into a later reply.
        self.close()
        return None

    def _exchange(
        self, script: bytes, seconds: float, timeout: float, failure: str = "", data: bytes = b""
    ) -> tuple[bytes, bytes]:
        marker = secrets.token_hex(16)
        output, errors = _Stream(marker), _Stream(marker)
        with self.connection.within(timeout):
            # Both streams share one window, so neither may be left unread.
            reader = threading.Thread(target=errors.read, args=[self._channel.recv_stderr], daemon=True)
            reader.start()
            with suppress(*BROKEN):
                self._channel.sendall(f"{marker} {seconds:.3f} {len(script)} {len(data)}\n".encode() + script)
                # For each packet, paramiko copies all that is left to send.
                for start in range(0, len(data), SLICE_BYTES):
                    self._channel.sendall(data[start : start + SLICE_BYTES])
            output.read(self._channel.recv)
            reader.join()
            self.used_at = time.monotonic()
            if output.whole and errors.whole:
                return bytes(output.kept), bytes(errors.kept)
            self.close()
        if not self.connection.alive:
            raise self.connection.lost()
        said = last_line((errors.kept or output.kept if failure else errors.kept).decode(errors="replace"))
        raise SiteFault(f"{failure or f'the shell on {self.connection.name} ended'}: {said}")


class _Stream:
    """Keeps the output between two markers, up to REPLY_LIMIT. Until the first marker, it keeps the last 1 kB."""

    def __init__(self, marker: str) -> None:
        self.marker = marker.encode()
        self.kept = bytearray()
        self.whole = False

    def read(self, receive: Callable[[int], bytes]) -> None:
        begun, pending = False, b""
        with suppress(*BROKEN):
            while piece := receive(2**20):
                pending += piece
                if not begun:
                    self.kept = (self.kept + piece)[-1000:]
                    if self.marker not in pending:
                        pending = pending[-len(self.marker) :]
                        continue
                    begun, self.kept, pending = True, bytearray(), pending.partition(self.marker)[2]
                end = pending.find(self.marker)
                # The last bytes may be the start of the marker.
                certain = end if end >= 0 else max(len(pending) - len(self.marker), 0)
                self.kept += pending[: min(certain, REPLY_LIMIT - len(self.kept))]
                pending = pending[certain:]
                if end >= 0:
                    self.whole = True
                    return

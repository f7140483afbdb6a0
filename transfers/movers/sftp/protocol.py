"""Reads and writes files in version 3 of the sftp protocol, with many requests in flight at once.

paramiko's SFTPClient cannot replace this. It drops the errors of the last pipelined writes, so a full disk goes
unnoticed. Its prefetch limits the requests but not the data that it buffers, so a slow writer fills the memory. It also
fails if the user's rc files print a greeting.
"""

import re
import struct
from collections import deque
from collections.abc import Generator, Iterable
from contextlib import suppress

from paramiko import Message, SFTPAttributes, sftp

from sites.errors import SiteFault
from sites.shells.ssh.connection import BROKEN, Connection

# Every server takes this much in one request.
BLOCK = 32 * 1024
MOST_REQUESTS = 256
LONGEST_PACKET = 256 * 1024
_VERSION = re.compile(rb"\0\0..\x02\0\0\0\x03", re.DOTALL)


class Refusal(Exception):
    """The server would not do something with a file."""

    def __init__(self, code: int, text: str) -> None:
        super().__init__(text)
        self.code = code


class Sftp:
    """One sftp session. Its methods raise Refusal or SiteFault."""

    def __init__(self, connection: Connection, stall_seconds: float) -> None:
        self.connection = connection
        with connection.within(stall_seconds):
            self._channel = connection.subsystem("sftp")
        self._channel.settimeout(stall_seconds)
        self._incoming, self._outgoing = bytearray(), bytearray(struct.pack(">IBI", 5, sftp.CMD_INIT, 3))
        self._last_id = 0
        # The replies that are still wanted, by request id. None has not arrived yet.
        self._replies: dict[int, tuple[int, Message] | None] = {}
        # The user's rc files may have printed something first.
        while not (version := _VERSION.search(self._incoming)):
            del self._incoming[:-8]
            self._exchange()
        del self._incoming[: version.start()]
        self._packet()

    def read(self, path: str, start: int, end: int) -> Generator[bytes, None, None]:
        """Yield the file's bytes from `start` to `end`, or to the end of the file if that comes first."""
        handle = self._open(path, sftp.SFTP_FLAG_READ)
        waiting: deque[int] = deque()
        asked = start
        try:
            while start < end:
                # Asking for many at a time makes fewer packets.
                free_slots = MOST_REQUESTS - len(waiting) if len(waiting) <= MOST_REQUESTS * 3 // 4 else 0
                for offset in range(asked, end, BLOCK)[:free_slots]:
                    asked = min(offset + BLOCK, end)
                    waiting.append(self._ask(sftp.CMD_READ, handle + struct.pack(">QI", offset, asked - offset)))
                try:
                    data = self._reply(waiting.popleft(), sftp.CMD_DATA).get_binary()
                except Refusal as refusal:
                    if refusal.code != sftp.SFTP_EOF:
                        raise
                    data = b""
                if not data:
                    return
                yield data
                start += len(data)
                if len(data) < BLOCK:
                    # A server may give less than was asked, and then the later replies do not join up.
                    self._replies.clear()
                    waiting.clear()
                    asked = start
        finally:
            self._ask(sftp.CMD_CLOSE, handle)
            self._replies.clear()

    def write(self, path: str, start: int, pieces: Iterable[bytes], known: tuple[int, int] = (0, 0)) -> None:
        """Write a new file, or append to one that has the size `start` and the `known` time and owner.

        Neither writes through a link that has been put in the file's place.
        """
        handle = self._open(path, sftp.SFTP_FLAG_WRITE | (0 if start else sftp.SFTP_FLAG_CREATE | sftp.SFTP_FLAG_EXCL))
        waiting: deque[int] = deque()
        try:
            if start:
                found = SFTPAttributes._from_msg(self._reply(self._ask(sftp.CMD_FSTAT, handle), sftp.CMD_ATTRS))  # type: ignore[attr-defined]
                if (found.st_size, found.st_mtime, found.st_uid) != (start, *known):
                    raise Refusal(sftp.SFTP_NO_SUCH_FILE, "it was replaced")
            for piece in pieces:
                for offset in range(0, len(piece), BLOCK):
                    block = piece[offset : offset + BLOCK]
                    waiting.append(self._ask(sftp.CMD_WRITE, handle + struct.pack(">Q", start) + _string(block)))
                    start += len(block)
                self._flush()
                while len(waiting) > MOST_REQUESTS:
                    self._reply(waiting.popleft())
        except Exception:
            # The writes in flight must finish before anyone looks at the file.
            with suppress(Refusal, SiteFault):
                self._reply(self._ask(sftp.CMD_CLOSE, handle))
            self._replies.clear()
            raise
        for request in [*waiting, self._ask(sftp.CMD_CLOSE, handle)]:
            self._reply(request)

    def _open(self, path: str, flags: int) -> bytes:
        self._replies.clear()
        private = struct.pack(">II", SFTPAttributes.FLAG_PERMISSIONS, 0o600)
        name = path.encode(errors="surrogateescape")
        request = self._ask(sftp.CMD_OPEN, _string(name) + struct.pack(">I", flags) + private)
        return _string(self._reply(request, sftp.CMD_HANDLE).get_binary())

    def _ask(self, kind: int, body: bytes) -> int:
        self._last_id = (self._last_id + 1) % 2**32
        self._outgoing += struct.pack(">IBI", len(body) + 5, kind, self._last_id) + body
        self._replies[self._last_id] = None
        return self._last_id

    def _reply(self, request: int, expected: int = sftp.CMD_STATUS) -> Message:
        while not (reply := self._replies[request]):
            kind, message = self._packet()
            if (answered := message.get_int()) in self._replies:
                self._replies[answered] = kind, message
        del self._replies[request]
        kind, message = reply
        if kind == sftp.CMD_STATUS and (code := message.get_int()) != sftp.SFTP_OK:
            raise Refusal(code, message.get_binary()[:200].decode(errors="replace"))
        if kind != expected:
            raise self._garbled()
        return message

    def _packet(self) -> tuple[int, Message]:
        while len(self._incoming) < 4:
            self._exchange()
        length = int.from_bytes(self._incoming[:4])
        if not 0 < length <= LONGEST_PACKET:
            raise self._garbled()
        while len(self._incoming) < 4 + length:
            self._exchange()
        kind, body = self._incoming[4], bytes(self._incoming[5 : 4 + length])
        del self._incoming[: 4 + length]
        return kind, Message(body)

    def _flush(self) -> None:
        try:
            self._channel.sendall(bytes(self._outgoing))
        except BROKEN as error:
            raise self._broken(error) from None
        self._outgoing.clear()

    def _exchange(self) -> None:
        self._flush()
        try:
            piece = self._channel.recv(LONGEST_PACKET)
        except BROKEN as error:
            raise self._broken(error) from None
        if not piece:
            raise self._broken(None)
        self._incoming += piece

    def _broken(self, error: BaseException | None) -> SiteFault:
        if isinstance(error, TimeoutError):
            self.connection.abandon()
        return SiteFault(f"sftp on {self.connection.name} ended") if self.connection.alive else self.connection.lost()

    def _garbled(self) -> SiteFault:
        self.connection.close()
        return SiteFault(f"the reply of sftp on {self.connection.name} was garbled")


def _string(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data

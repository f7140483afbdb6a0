"""The two ends of an sftp task. Each does everything as the user of its route, so the task itself opens no file."""

import re
import socket
import subprocess
import time
from abc import abstractmethod
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from tempfile import TemporaryFile
from typing import IO

from paramiko import Channel, sftp

from sites.errors import SiteFault
from sites.shells import Shell, call, exports, last_line
from sites.shells.routes import Route
from sites.shells.ssh.background import BackgroundShell
from sites.shells.ssh.connection import CONNECT_SECONDS, Connection, Dialer, OwnConnections
from sites.shells.ssh.session import Session
from sites.shells.ssh.shell import ssh_directory
from transfers.movers.sftp.protocol import Refusal, Sftp

PIECE = 256 * 1024
# On a shared connection, pieces are sized to take this long, including the wait for their turn.
TURN_SECONDS = 1.0
SMALLEST_TURN, LARGEST_TURN = 64 * 1024, 32 * 2**20
NO_ROOM = "the disk may be full, or over its quota"
_DISK_FAULT = re.compile(
    rf"({NO_ROOM}|No space left on device|Disk quota exceeded|Read-only file system|Stale file handle"
    r"|Transport endpoint is not connected|Cannot send after transport endpoint shutdown)\Z"
)


class FileError(Exception):
    """An error that concerns only one file."""

    def __init__(self, text: str, *, transient: bool = False) -> None:
        super().__init__(" ".join(text.split())[-500:] or "it failed with no message")
        self.transient = transient

    @property
    def is_disk_fault(self) -> bool:
        return bool(_DISK_FAULT.search(str(self)))


@dataclass(frozen=True)
class Part:
    """The size, time and owner of a partial file."""

    size: int = 0
    changed: int = 0
    owner: int = 0


class End(Shell):
    """A shell that can also read and write files. Those methods raise FileError or SiteFault."""

    def __init__(self, stall_seconds: float) -> None:
        # How long the host may be silent, and how long an operation on a file may take.
        self.stall_seconds = self.file_seconds = stall_seconds

    @abstractmethod
    def converse(self, script: str) -> socket.socket | Channel:
        """Run the script, and return a socket to its stdin and stdout."""

    @abstractmethod
    def read(self, path: str, start: int, end: int) -> Generator[bytes, None, None]: ...

    @abstractmethod
    def write(self, path: str, part: Part, pieces: Iterable[bytes]) -> None:
        """Append to the partial file, or make a new file that only its owner can read."""


def reach(route: Route, swif_home: str, stall_seconds: float) -> End:
    if not route.ssh:
        return LocalEnd(route, stall_seconds)
    if route.ssh.interactive:
        return SharedEnd(route.shell(swif_home), stall_seconds)
    return SshEnd(route, Dialer(route.ssh, route.ssh.agent_socket, ssh_directory(swif_home)), stall_seconds)


class SshEnd(End):
    """Uses ssh connections of its own, so that the loops' scripts never wait behind the data."""

    def __init__(self, route: Route, dialer: Dialer, stall_seconds: float) -> None:
        super().__init__(stall_seconds)
        self.exports = exports(route.env)
        self.connections = OwnConnections(dialer, stall_seconds)

    @cached_property
    def _session(self) -> Session:
        return self.connections.start(lambda connection: Session(connection, CONNECT_SECONDS))

    @cached_property
    def _sftp(self) -> Sftp:
        return self.connections.start(lambda connection: Sftp(connection, self.file_seconds))

    def execute(self, script: bytes, timeout: float, data: bytes = b"") -> tuple[bytes, bytes]:
        if reply := self._session.run(self.exports.encode() + script, timeout, data):
            return reply
        raise SiteFault(f"no answer from {self.connections.name} within {timeout:.0f} s")

    def converse(self, script: str) -> Channel:
        def start(connection: Connection) -> Channel:
            with connection.within(CONNECT_SECONDS):
                return connection.bash(self.exports + script)

        channel = self.connections.start(start)
        channel.settimeout(self.stall_seconds)
        return channel

    def read(self, path: str, start: int, end: int) -> Generator[bytes, None, None]:
        try:
            yield from self._sftp.read(path, start, end)
        except Refusal as refusal:
            raise FileError(f"{path} cannot be read: {refusal}", transient=refusal.code == sftp.SFTP_FAILURE) from None

    def write(self, path: str, part: Part, pieces: Iterable[bytes]) -> None:
        try:
            self._sftp.write(path, part.size, pieces, (part.changed, part.owner))
        except Refusal as refusal:
            # The protocol has no word for a full disk.
            reason = NO_ROOM if refusal.code == sftp.SFTP_FAILURE else refusal
            gone = refusal.code == sftp.SFTP_NO_SUCH_FILE
            raise FileError(f"{path} cannot be written: {reason}", transient=gone) from None


class SharedEnd(End):
    """Uses the one connection that the user opened with a one-time code. Each piece is a script that waits its turn."""

    def __init__(self, shell: Shell, stall_seconds: float) -> None:
        super().__init__(stall_seconds)
        self.shell = shell
        self._size = PIECE

    def execute(self, script: bytes, timeout: float, data: bytes = b"") -> tuple[bytes, bytes]:
        # Run it in the background, because a large file's checksum takes minutes.
        return BackgroundShell(self.shell).execute(script, timeout, data)

    def converse(self, script: str) -> socket.socket:
        line = BackgroundShell(self.shell).converse(script, self.stall_seconds)
        line.settimeout(self.stall_seconds)
        return line

    def read(self, path: str, start: int, end: int) -> Generator[bytes, None, None]:
        while start < end and (piece := self._dd(_reading(path, start, min(start + self._size, end)))):
            yield piece
            start += len(piece)

    def write(self, path: str, part: Part, pieces: Iterable[bytes]) -> None:
        start, waiting = part.size, bytearray()
        for piece in pieces:
            waiting += piece
            while len(waiting) >= (size := self._size):
                self._dd(_writing(path, start), bytes(waiting[:size]))
                del waiting[:size]
                start += size
        if waiting or not start:
            self._dd(_writing(path, start), bytes(waiting))

    def _dd(self, line: str, data: bytes = b"") -> bytes:
        began = time.monotonic()
        # Without data, its stdin would be the script.
        script = f"umask 077; {line}{'' if data else ' </dev/null'}; printf '\\n%s' $? >&2"
        output, errors = self.shell.execute(script.encode(), self.stall_seconds, data)
        message, _, status = errors.decode(errors="replace").rpartition("\n")
        if status != "0":
            raise FileError(message.removeprefix("dd: "), transient=not message or "No such file" in message)
        if (moved := len(data or output)) >= self._size:
            fitting = int(moved * min(TURN_SECONDS / (time.monotonic() - began), 4))
            self._size = min(max(fitting, SMALLEST_TURN), LARGEST_TURN)
        return output


class LocalEnd(End):
    """Works on this host, as the server's own user or through sudo."""

    def __init__(self, route: Route, stall_seconds: float) -> None:
        super().__init__(stall_seconds)
        self.shell = route.local_shell()

    def execute(self, script: bytes, timeout: float, data: bytes = b"") -> tuple[bytes, bytes]:
        return self.shell.execute(script, timeout, data)

    def converse(self, script: str) -> socket.socket:
        return self._start(script, None)[0]

    def read(self, path: str, start: int, end: int) -> Generator[bytes, None, None]:
        with self._dd(path, _reading(path, start, end)) as dd:
            while piece := dd.recv(PIECE):
                yield piece

    def write(self, path: str, part: Part, pieces: Iterable[bytes]) -> None:
        with self._dd(path, _writing(path, part.size)) as dd:
            for piece in pieces:
                dd.sendall(piece)

    @contextmanager
    def _dd(self, path: str, command: str) -> Iterator[socket.socket]:
        script = f"umask 077; printf +; {command}"
        with TemporaryFile() as errors:
            line, process = self._start(script, errors)
            begun = False
            try:
                with line, suppress(ConnectionError):
                    if begun := bool(line.recv(1)):
                        line.settimeout(self.file_seconds)
                        yield line
                status = process.wait(self.file_seconds)
            except (TimeoutError, subprocess.TimeoutExpired):
                raise SiteFault(f"the disk that has {path} stopped answering") from None
            finally:
                # dd ends by itself once its socket is closed. Another user's process could not be killed.
                with suppress(subprocess.TimeoutExpired):
                    process.wait(1)
            errors.seek(0)
            message = errors.read(4096).decode(errors="replace")
        if not begun:
            raise SiteFault(f"the files at home cannot be reached: {last_line(message)}")
        if status:
            raise FileError(message.removeprefix("dd: "), transient=not message)

    def _start(self, script: str, errors: IO[bytes] | None) -> tuple[socket.socket, subprocess.Popen[bytes]]:
        ours, theirs = socket.socketpair()
        ours.settimeout(self.stall_seconds)
        with theirs:
            process = subprocess.Popen(
                self.shell.command("exec /bin/bash --norc -s"),
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=errors or subprocess.STDOUT,
                env=self.shell.environment,
                cwd="/",
            )
        with suppress(ConnectionError):
            ours.sendall(f"{{\n{script}\nexit\n}}\n".encode())
        return ours, process


def _reading(path: str, start: int, end: int) -> str:
    return _dd_line(f"if={path}", "iflag=skip_bytes,count_bytes", f"skip={start}", f"count={end - start}")


def _writing(path: str, start: int) -> str:
    conversion = "conv=nocreat,notrunc" if start else "conv=excl"
    return _dd_line(f"of={path}", conversion, "oflag=seek_bytes,nofollow", f"seek={start}")


def _dd_line(*operands: str) -> str:
    return "LC_ALL=C " + call("dd", f"bs={PIECE}", "status=none", *operands)

"""Running long scripts without occupying an ssh session, since a host may allow only one."""

import atexit
import select
import socket
import threading
import time
from base64 import b64decode
from contextlib import suppress

from sites.errors import SiteFault
from sites.shells import Shell, call, library

LONGEST_PAUSE_SECONDS = 5
# The polling interval of a conversation while an answer is due, and otherwise.
ANSWER_SECONDS, QUIET_SECONDS = 0.02, 1.0
NO_DIRECTORY = "the host's temporary directory cannot be written, or Swif's files in it were removed"


class BackgroundShell(Shell):
    """Scripts get no stdin. Keep their output short, since it passes through a temporary file."""

    def __init__(self, shell: Shell) -> None:
        self.shell = shell

    def execute(self, script: bytes, timeout: float, data: bytes = b"") -> tuple[bytes, bytes]:
        assert not data
        started, line = time.monotonic(), call("begin", f"{timeout:.3f}", script.decode())
        while replies := self._ask(line):
            [(state, first, second)] = replies
            if state == "ended":
                return b64decode(first), b64decode(second)
            if (age := time.monotonic() - started) > timeout:
                raise SiteFault(f"no answer within {timeout:.0f} s")
            time.sleep(min(age / 5, LONGEST_PAUSE_SECONDS))
            line = call("collect", first)
        raise SiteFault(NO_DIRECTORY)

    def converse(self, script: str, silence: float) -> socket.socket:
        """Start a script, and return a socket to its stdin and stdout. Its stdin closes at our exit or on silence."""
        for (directory,) in self._ask(call("begin_conversation", f"{silence:.0f}", script)):
            ours, theirs = socket.socketpair()
            threading.Thread(target=self._relay, args=[theirs, directory], daemon=True).start()
            atexit.register(self._hang_up, directory)
            return ours
        raise SiteFault(NO_DIRECTORY)

    def _relay(self, line: socket.socket, directory: str) -> None:
        read, pause, ended = 0, ANSWER_SECONDS, ""
        with line, suppress(SiteFault, OSError):
            while not ended:
                sent = b""
                while not sent.endswith(b"\n") and select.select([line], [], [], None if sent else pause)[0]:
                    if not (piece := line.recv(2**16)):
                        return
                    sent += piece
                [(ended, text)] = self._ask(call("converse", directory, sent.decode(), read))
                line.sendall(output := b64decode(text))
                read += len(output)
                pause = QUIET_SECONDS if output else ANSWER_SECONDS if sent else min(pause * 2, QUIET_SECONDS)

    def _hang_up(self, directory: str) -> None:
        with suppress(SiteFault):
            self._ask(call("converse", directory, "\x04\n", 0))

    def _ask(self, line: str) -> list[list[str]]:
        return self.shell.ask(library("sites.shells.ssh", "background.sh"), [line])

"""Asks the server through files, so that any worker on any host can answer, also after a restart."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

FIRST_POLL_SECONDS = 0.001
LAST_POLL_SECONDS = 0.1
ASK_AGAIN_SECONDS = 1.5
MAX_REMEMBERED_BYTES = 64_000_000


def write_atomically(path: Path, content: bytes) -> None:
    part = path.with_name(f"{path.name}.part")
    part.write_bytes(content)
    part.replace(path)


class Questions:
    """Asks the server through files, so that any worker on any host can answer, also after a restart."""

    def __init__(self, directory: Path, pause: Callable[[float], None]) -> None:
        self.directory = directory
        self.pause = pause
        self.asked = 0
        self.remembered: dict[bytes, bytes] = {}
        self.remembered_bytes = 0

    def ask(self, question: bytes) -> bytes:
        if question in self.remembered:
            return self.remembered[question]
        answer = self._ask_server(question)
        if self.remembered_bytes < MAX_REMEMBERED_BYTES:
            self.remembered[question] = answer
            self.remembered_bytes += len(question) + len(answer)
        return answer

    def _ask_server(self, question: bytes) -> bytes:
        self.asked += 1
        asking, answer = self.directory / "question", self.directory / f"answer.{self.asked}"
        line = b"%d %s\n" % (self.asked, question)
        write_atomically(asking, line)
        last_seen, delay = time.monotonic(), FIRST_POLL_SECONDS
        while not answer.exists():
            if asking.exists():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > ASK_AGAIN_SECONDS:
                # The server took the question, and died before it answered.
                write_atomically(asking, line)
            self.pause(delay)
            # Another host may answer. NFS remembers that a name was missing until its directory is opened.
            with suppress(OSError):
                os.close(os.open(self.directory, os.O_RDONLY))
            delay = min(delay * 1.2, LAST_POLL_SECONDS)
        content = answer.read_bytes()
        answer.unlink(missing_ok=True)
        # The question is still there if it was repeated just before the answer came.
        asking.unlink(missing_ok=True)
        return content

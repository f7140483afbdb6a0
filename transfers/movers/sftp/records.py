"""How an sftp task reports, and hears of cancellations: through `record` in sftp.sh, which runs at home."""

import json
import os
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict

from sites.errors import SiteFault
from sites.shells import PRELUDE, call, detached, last_line, library
from sites.shells.ssh.connection import BROKEN
from transfers.movers import Moved
from transfers.movers.sftp.ends import End

BEAT_SECONDS = 0.25


class Records:
    def __init__(self, home: End, directory: str, stall_seconds: float) -> None:
        """Makes the task's record."""
        self.directory, self.bytes_moved = directory, 0
        self.cancelled: set[int] = set()
        self.settled: set[int] = set()
        self._turn = threading.Lock()
        record = call("record", directory, f"{stall_seconds + 10:.0f}")
        functions = [library("transfers.movers", "detached.sh"), library("transfers.movers.sftp", "sftp.sh")]
        self._line = home.converse("\n".join([PRELUDE, detached.functions(), *functions, f"{record} 2>&1"]))
        self._answers = self._line.makefile("rb")
        said = b""
        with suppress(*BROKEN):
            while answer := self._answers.readline(1000):
                if answer == b"recording\n":
                    return
                said = answer
        raise SiteFault(f"{directory} cannot be written: {last_line(said.decode(errors='replace'))}")

    def keep_beating(self) -> None:
        while True:
            time.sleep(BEAT_SECONDS)
            self.beat()

    def beat(self) -> None:
        with self._turn:
            self._say(f"bytes - {self.bytes_moved}")

    def result(self, move_id: int, moved: Moved) -> None:
        with self._turn:
            self._say(f"result {move_id} {json.dumps(asdict(moved))}")
            self.settled.add(move_id)

    def stall(self, kept: Collection[int], *, is_over: bool) -> None:
        with self._turn:
            self._say(f"{'unstuck' if is_over else 'stalled'} {','.join(map(str, kept))} -")

    def fault(self, reason: str) -> None:
        with self._turn:
            self._say(f"fault - {json.dumps(reason)}")

    def _say(self, line: str) -> None:
        answer = b""
        with suppress(*BROKEN):
            self._line.sendall(f"{line}\n".encode())
            answer = self._answers.readline(2**20)
        if not answer.startswith(b"skip."):
            # Its record has ended, so the task counts as ended, and another may be about to take up its files.
            os._exit(1)
        self.cancelled = {int(name[5:]) for name in answer.split() if name[5:].isdigit()}

"""Reports an sftp task's results and stalls, and learns of cancellations, through `record` in sftp.sh at home."""

import json
import os
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict

from sites.errors import SiteFault
from sites.shells import PRELUDE, call, detached, last_line, library
from sites.shells.ssh.connection import BROKEN
from transfers.movers import Moved
from transfers.movers.sftp.ends import End

BEAT_SECONDS = 0.25
STALL_SECONDS = 1.5


class Records:
    def __init__(self, home: End, directory: str, stall_seconds: float) -> None:
        self.directory, self.bytes_moved = directory, 0
        self.cancelled: set[int] = set()
        self.settled: set[int] = set()
        self._lock = threading.Lock()
        record = call("record", directory, f"{stall_seconds + 10:.0f}")
        functions = [library("transfers.movers", "detached.sh"), library("transfers.movers.sftp", "sftp.sh")]
        self._channel = home.converse("\n".join([PRELUDE, detached.functions(), *functions, f"{record} 2>&1"]))
        self._answers = self._channel.makefile("rb")
        last = b""
        with suppress(*BROKEN):
            while answer := self._answers.readline(1000):
                if answer == b"recording\n":
                    return
                last = answer
        raise SiteFault(f"{directory} cannot be written: {last_line(last.decode(errors='replace'))}")

    def keep_beating(self) -> None:
        while True:
            time.sleep(BEAT_SECONDS)
            self.beat()

    def beat(self) -> None:
        self._send(f"bytes - {self.bytes_moved}")

    def result(self, move_id: int, moved: Moved) -> None:
        self._send(f"result {move_id} {json.dumps(asdict(moved))}")
        self.settled.add(move_id)

    def stall(self, kept: Collection[int], *, is_over: bool) -> None:
        self._send(f"{'unstuck' if is_over else 'stalled'} {','.join(map(str, kept))} -")

    def fault(self, reason: str) -> None:
        self._send(f"fault - {json.dumps(reason)}")

    def _send(self, line: str) -> None:
        answer = b""
        with self._lock:
            with suppress(*BROKEN):
                self._channel.sendall(f"{line}\n".encode())
                answer = self._answers.readline(2**20)
            if not answer.startswith(b"skip."):
                # The recorder has ended, so this task counts as ended, and another may be about to take its files.
                os._exit(1)
            self.cancelled = {int(name[5:]) for name in answer.split() if name[5:].isdigit()}


class Stalled(Exception):
    """The task has given up all of its moves except those `kept`, and must not touch the others again."""

    def __init__(self, kept: set[int]) -> None:
        super().__init__()
        self.kept = kept


class Watch:
    """Notices when a step stalls at home, as stalls.sh does for the copy mover."""

    def __init__(self, records: Records) -> None:
        self._records, self._lock = records, threading.Lock()
        self._ids: Collection[int] = ()
        self._deadline = 0.0
        self._is_stalled = False
        # The moves that the last stall left to the task, and those of which the copier has been told.
        self._kept: set[int] | None = None
        self._announced: set[int] | None = None

    @contextmanager
    def step(self, ids: Collection[int], seconds: float = 0) -> Iterator[None]:
        """Watch a step at home for these moves, which may take `seconds` longer than usual. No ids means no watch."""
        self.now_at(ids, seconds)
        try:
            yield
        finally:
            self.now_at(())
            if self._kept is not None and self._kept != self._announced:
                self._announced = self._kept
                raise Stalled(self._kept)

    def now_at(self, ids: Collection[int], seconds: float = 0) -> None:
        with self._lock:
            if self._is_stalled:
                self._records.stall(self._ids, is_over=True)
            self._ids, self._deadline, self._is_stalled = ids, time.monotonic() + STALL_SECONDS + seconds, False

    def keep_watching(self) -> None:
        while True:
            time.sleep(STALL_SECONDS / 6)
            with self._lock:
                if self._ids and not self._is_stalled and time.monotonic() > self._deadline:
                    self._kept, self._is_stalled = set(self._ids), True
                    self._records.stall(self._ids, is_over=False)

"""Notices when a step of an sftp task stands still at home, as stalls.sh does for a copy."""

import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from transfers.movers.sftp.records import Records

STALL_SECONDS = 1.5


class Stalled(Exception):
    """The task has given up its moves, but for these. It must touch no other again."""

    def __init__(self, kept: set[int]) -> None:
        super().__init__()
        self.kept = kept


class Watch:
    def __init__(self, records: Records) -> None:
        self._records, self._lock = records, threading.Lock()
        self._ids: Collection[int] = ()
        self._deadline = 0.0
        self._is_stalled = False
        # The moves that the last stall left to the task, and those that the task believes it has.
        self._kept: set[int] | None = None
        self._told: set[int] | None = None

    @contextmanager
    def step(self, ids: Collection[int], seconds: float = 0) -> Iterator[None]:
        """A step at home for these moves, which may take that much longer than others. With none, it is elsewhere."""
        self.now_at(ids, seconds)
        try:
            yield
        finally:
            self.now_at(())
            if self._kept is not None and self._kept != self._told:
                self._told = self._kept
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

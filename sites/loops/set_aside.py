"""Rows on which a loop has failed. The loop skips them for a while, so that they delay nothing else."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from django.utils import timezone

FIRST_PAUSE_SECONDS = 5
LONGEST_PAUSE_SECONDS = 300


# A lease's `set_aside`: each row's kind and id, its error, how often it failed, and the timestamp of its next try.
Stored = list[tuple[str, int, str, int, float]] | None


class Row(NamedTuple):
    # Such as "workflow" or "attempt".
    kind: str
    id: int


class Failure(NamedTuple):
    error: str
    # How often in a row.
    times: int
    until: datetime


def pause_after(failures: int) -> timedelta:
    return timedelta(seconds=min(FIRST_PAUSE_SECONDS * 2 ** min(failures - 1, 20), LONGEST_PAUSE_SECONDS))


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:1000]


def read(stored: Stored) -> dict[Row, Failure]:
    return {
        Row(kind, id): Failure(error, times, datetime.fromtimestamp(until, UTC))
        for kind, id, error, times, until in stored or ()
    }


class SetAside:
    """A lease's set-aside rows during one pass. A row whose pause had ended when the pass began is tried again."""

    def __init__(self, stored: Stored) -> None:
        self._before, now = read(stored), timezone.now()
        self._paused = {row: failure for row, failure in self._before.items() if failure.until > now}
        self.new: dict[Row, Failure] = {}

    def __contains__(self, row: Row) -> bool:
        return row in self._paused or row in self.new

    def ids(self, kind: str) -> list[int]:
        return [row.id for row in (*self._paused, *self.new) if row.kind == kind]

    def add(self, row: Row, error: BaseException) -> None:
        times = self._before[row].times + 1 if row in self._before else 1
        self.new[row] = Failure(describe(error), times, timezone.now() + pause_after(times))

    def next_try(self) -> datetime | None:
        return min((failure.until for failure in (self._paused | self.new).values()), default=None)

    def tried_again(self) -> list[Row]:
        """Return the rows whose pause is over, and on which this pass has not failed."""
        return [row for row in self._before if row not in self]

    def to_store(self, *, complete: bool) -> Stored:
        """Return the new value for the lease. Only a `complete` pass proves that a retried row is cured."""
        kept: Mapping[Row, Failure] = (self._paused if complete else self._before) | self.new
        return [(*row, error, times, until.timestamp()) for row, (error, times, until) in kept.items()] or None

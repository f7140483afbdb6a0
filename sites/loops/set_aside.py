"""Rows on which a loop has failed. It passes over them for a while, so that they hold up nothing else."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from django.utils import timezone

FIRST_PAUSE_SECONDS = 5
LONGEST_PAUSE_SECONDS = 300


class Row(NamedTuple):
    # Such as "workflow" or "attempt".
    kind: str
    id: int


class Failure(NamedTuple):
    error: str
    # In a row.
    times: int
    until: datetime


def pause_after(failures: int) -> timedelta:
    return timedelta(seconds=min(FIRST_PAUSE_SECONDS * 2 ** min(failures - 1, 20), LONGEST_PAUSE_SECONDS))


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:1000]


def read(stored: Any) -> dict[Row, Failure]:
    """From a lease's `set_aside`."""
    return {
        Row(kind, id): Failure(error, times, datetime.fromtimestamp(until, UTC))
        for kind, id, error, times, until in stored or ()
    }


class SetAside:
    """As it stands during one pass. A row whose pause was over at the start is tried again."""

    def __init__(self, stored: Any) -> None:
        self._before, now = read(stored), timezone.now()
        self._resting = {row: failure for row, failure in self._before.items() if failure.until > now}
        self.new: dict[Row, Failure] = {}

    def __contains__(self, row: Row) -> bool:
        return row in self._resting or row in self.new

    def ids(self, kind: str) -> list[int]:
        return [row.id for row in (*self._resting, *self.new) if row.kind == kind]

    def add(self, row: Row, error: BaseException) -> None:
        times = self._before[row].times + 1 if row in self._before else 1
        self.new[row] = Failure(describe(error), times, timezone.now() + pause_after(times))

    def next_try(self) -> datetime | None:
        return min((failure.until for failure in (self._resting | self.new).values()), default=None)

    def tried_again(self) -> list[Row]:
        """Those whose pause is over, and on which this pass has not failed."""
        return [row for row in self._before if row not in self]

    def to_store(self, *, complete: bool) -> list[Any] | None:
        """A pass that was not `complete` has cured nothing."""
        kept: Mapping[Row, Failure] = (self._resting if complete else self._before) | self.new
        return [[*row, it.error, it.times, it.until.timestamp()] for row, it in kept.items()] or None

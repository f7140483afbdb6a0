"""Where an attempt's time went, and how much of what it asked for it used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from django.utils import timezone

from workflows.formats import resources
from workflows.models import Attempt, AttemptState, Progress
from workflows.web.tags import duration, size


@dataclass(frozen=True)
class Span:
    state: str
    seconds: float
    # Of the longest attempt on the page.
    percent: float = 0


@dataclass(frozen=True)
class Meter:
    name: str
    used: str
    asked: str
    percent: int | None


def lines(attempts: Sequence[Attempt], done_at: Mapping[int | None, datetime]) -> list[tuple[Attempt, list[Span]]]:
    """Each starts at the left, on one scale: on a common clock, a night's wait for a person would dwarf them all."""
    found = [_spans(attempt, done_at.get(attempt.id)) for attempt in attempts]
    longest = max((sum(span.seconds for span in spans) for spans in found), default=0) or 1
    return [
        (attempt, [Span(span.state, span.seconds, round(100 * span.seconds / longest, 2)) for span in spans])
        for attempt, spans in zip(attempts, found, strict=True)
    ]


def _spans(attempt: Attempt, done_at: datetime | None) -> list[Span]:
    failed_at = attempt.failed_at if attempt.state == AttemptState.PROBLEM else None
    end = done_at or failed_at or timezone.now()
    marks = {
        Progress.PREPARING: attempt.created_at,
        Progress.QUEUED: attempt.submitted_at,
        Progress.RUNNING: attempt.started_at,
    }
    starts = [(state.value, at) for state, at in marks.items() if at]
    spans, at = [], attempt.created_at
    # A node's clock is not ours, and tells only seconds, so a later mark can bear an earlier time.
    for (state, _), until in zip(starts, [*(at for _, at in starts[1:]), attempt.ended_at or end], strict=True):
        spans.append(Span(state, max((until - at).total_seconds(), 0)))
        at = max(at, until)
    if attempt.reaping_since:
        spans.append(Span(Progress.REAPING.value, max((end - attempt.reaping_since).total_seconds(), 0)))
    return spans


def meters(attempt: Attempt) -> list[Meter]:
    asked = resources.requested(vars(attempt), vars(attempt))
    running = attempt.started_at and attempt.may_be_running
    ended_at = attempt.ended_at or (timezone.now() if running else None)
    wall = max((ended_at - attempt.started_at).total_seconds(), 0) if attempt.started_at and ended_at else None
    busy = attempt.cpu_secs / wall if attempt.cpu_secs is not None and wall else None
    cores = asked["cores"] or 1
    return [
        Meter(
            "Memory",
            size(attempt.max_rss_bytes),
            size(asked["ram_bytes"]),
            _percent(attempt.max_rss_bytes, asked["ram_bytes"]),
        ),
        Meter("Time", duration(wall), duration(asked["time_secs"]), _percent(wall, asked["time_secs"])),
        Meter("Cores", "" if busy is None else f"{busy:.2f}", str(cores), _percent(busy, cores)),
    ]


def _percent(used: float | None, asked: float | None) -> int | None:
    return round(100 * used / asked) if used is not None and asked else None

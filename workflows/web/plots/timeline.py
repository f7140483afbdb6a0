"""The bars that show where an attempt's time went, and how much of its request it used."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from django.utils import timezone

from workflows.formats import resources
from workflows.models import Attempt, AttemptState, Progress
from workflows.web.tags import duration, size


class Span(NamedTuple):
    state: str
    seconds: float
    # As a share of the longest attempt on the page.
    percent: float = 0


class Meter(NamedTuple):
    name: str
    used: str
    asked: str
    percent: int | None


def lines(attempts: Sequence[Attempt], done_at: Mapping[int | None, datetime]) -> list[tuple[Attempt, list[Span]]]:
    """Return each attempt's spans. All start at the left: on a common clock, a night's wait would dwarf them."""
    found = [_spans(attempt, done_at.get(attempt.id)) for attempt in attempts]
    longest = max((sum(span.seconds for span in spans) for spans in found), default=0) or 1
    scaled = ([span._replace(percent=round(100 * span.seconds / longest, 2)) for span in spans] for spans in found)
    return list(zip(attempts, scaled, strict=True))


def _spans(attempt: Attempt, done_at: datetime | None) -> list[Span]:
    failed_at = attempt.failed_at if attempt.state == AttemptState.PROBLEM else None
    end = done_at or failed_at or timezone.now()
    marks = [attempt.created_at, attempt.submitted_at, attempt.started_at]
    starts = [(state, at) for state, at in zip(("preparing", "queued", "running"), marks, strict=True) if at]
    spans, at = [], attempt.created_at
    # A node's clock differs from the server's and has whole seconds, so a later step can have an earlier time.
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
    used_ram, asked_ram = attempt.max_rss_bytes, asked["ram_bytes"]
    return [
        Meter("Memory", size(used_ram), size(asked_ram), _percent(used_ram, asked_ram)),
        Meter("Time", duration(wall), duration(asked["time_secs"]), _percent(wall, asked["time_secs"])),
        Meter("Cores", "" if busy is None else f"{busy:.2f}", str(cores), _percent(busy, cores)),
    ]


def _percent(used: float | None, asked: float | None) -> int | None:
    return round(100 * used / asked) if used is not None and asked else None

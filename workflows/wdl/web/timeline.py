"""The Gantt charts of a run's calls and of their attempts."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Avg, Count, DurationField, ExpressionWrapper, F, Max, Min, Q, QuerySet
from django.utils import timezone

from workflows.models import Attempt, AttemptState, Event, Progress
from workflows.models.choices import LIVE_ATTEMPT
from workflows.wdl.models import Run
from workflows.web.decorators import Context
from workflows.web.plots import timeline
from workflows.web.tags import duration

MAX_TICKS = 6
TICK_SECONDS = [1, 2, 5, 10, 15, 30, *(60 * n for n in (1, 2, 5, 10, 15, 30)), *(3600 * n for n in (1, 2, 3, 6, 12))]


class Line(NamedTuple):
    # An attempt, or the sums of a call's attempts.
    subject: object
    start: datetime
    spans: list[timeline.Span]

    @property
    def seconds(self) -> float:
        return sum(span.seconds for span in self.spans)


def attempts_of(run: Run) -> QuerySet[Attempt]:
    return Attempt.objects.filter(workflow_id=run.workflow_id, job__call__run=run)


def of_calls(run: Run) -> Context:
    """Chart each call from its first attempt to its first start, and from there to its last end."""
    wall = ExpressionWrapper(F("ended_at") - F("started_at"), DurationField())
    sums = (
        attempts_of(run)
        .values(node=F("job__call__node"))
        .annotate(
            attempts=Count("id"),
            live=Count("id", filter=Q(state__in=LIVE_ATTEMPT)),
            problems=Count("id", filter=Q(state=AttemptState.PROBLEM, resolution="")),
            created=Min("created_at"),
            started=Min("started_at"),
            ended=Max("ended_at"),
            failed=Max("failed_at"),
            mean=Avg(wall),
            longest=Max(wall),
        )
    )
    lines = []
    for row in sorted(sums, key=lambda row: row["created"]):
        # A node's clock differs from the server's, so a later step can have an earlier time.
        end = max(filter(None, [row["created"], row["ended"] or row["failed"], row["live"] and timezone.now()]))
        started = min(max(row["started"] or end, row["created"]), end)
        state = Progress.PROBLEM if row["problems"] else Progress.RUNNING if row["live"] else Progress.DONE
        spans = [timeline.Span(Progress.QUEUED.value, (started - row["created"]).total_seconds())]
        spans += [timeline.Span(state.value, (end - started).total_seconds())] * bool(row["started"] or row["problems"])
        lines.append(Line(row, row["created"], spans))
    return _chart(lines)


def of_attempts(attempts: Sequence[Attempt]) -> Context:
    events = Event.objects.filter(job_id__in={each.job_id for each in attempts}, subject="attempt")
    done = events.filter(new_state=AttemptState.DONE)
    done_at: dict[int | None, datetime] = dict(done.values_list("attempt_id", "at"))
    return _chart([Line(each, each.created_at, spans) for each, spans in timeline.lines(attempts, done_at)])


def _chart(lines: Sequence[Line]) -> Context:
    """Return a chart's context, in which each line has its left edge and its width in percent."""
    if not lines:
        return {}
    start = min(line.start for line in lines)
    offsets = [(line, (line.start - start).total_seconds()) for line in lines]
    seconds = max(1, *(offset + line.seconds for line, offset in offsets))
    days = 86400 * (int(seconds / MAX_TICKS // 86400) + 1)
    step = next((each for each in TICK_SECONDS if seconds / each <= MAX_TICKS), days)
    return {
        "start": start,
        "length": timedelta(seconds=seconds),
        "lines": [(line, 100 * offset / seconds, 100 * line.seconds / seconds) for line, offset in offsets],
        "ticks": [(duration(at), 100 * at / seconds) for at in range(0, int(seconds * 0.93) + 1, step)],
        "step": 100 * step / seconds,
    }

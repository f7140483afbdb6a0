"""The engine's loops. Each `run(ctx)` is one bounded pass, and returns the seconds until the next."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from django.db import Error as DatabaseError
from django.db.models import QuerySet

from sites.batch import BatchSystem
from sites.db.chunks import grouped
from sites.errors import SiteFault
from sites.loops.leases import LeaseLost, PassContext
from sites.models import Login
from workflows.models import Attempt, Problem, Workflow
from workflows.models.choices import LIVE_ATTEMPT
from workflows.state.states import Change, changing

log = logging.getLogger(__name__)

T = TypeVar("T")


@contextmanager
def writing(ctx: PassContext, workflow_id: int) -> Iterator[Change]:
    """Open a change to the workflow under the pass's lease. An unexpected error inside sets the workflow aside."""
    with (
        ctx.working_on("workflow", workflow_id),
        ctx.write(),
        changing(workflow_id, f"loop:{ctx.lease.loop}", savepoint=False) as change,
    ):
        yield change


def attempts_of(ctx: PassContext) -> QuerySet[Attempt]:
    """Return the login's attempts, without those that this loop has set aside."""
    attempts = Attempt.objects.filter(login=ctx.login)
    for field, kind in (("workflow_id__in", "workflow"), ("id__in", "attempt")):
        if ids := ctx.set_aside.ids(kind):
            attempts = attempts.exclude(**{field: ids})
    return attempts


def with_workflows(rows: Iterable[Attempt]) -> list[Attempt]:
    """Load the attempts, and each of their workflows once. Django's own ways take longer than the attempts do."""
    attempts = list(rows)
    workflows = Workflow.objects.in_bulk({each.workflow_id for each in attempts})
    for attempt in attempts:
        Attempt.workflow.field.set_cached_value(attempt, workflows[attempt.workflow_id])
    return attempts


def by_workflow(attempts: Iterable[Attempt]) -> Iterable[tuple[int, list[Attempt]]]:
    return grouped((attempt.workflow_id, attempt) for attempt in attempts).items()


def by_batch_system(login: Login, attempts: Sequence[Attempt]) -> Iterator[tuple[BatchSystem, list[Attempt]]]:
    for direct in sorted({attempt.direct for attempt in attempts}):
        yield login.batch_system(direct), [attempt for attempt in attempts if attempt.direct == direct]


def isolating(ctx: PassContext, attempts: Sequence[Attempt], step: Callable[[Sequence[Attempt]], list[T]]) -> list[T]:
    """Run a repeatable step on the attempts. After a bug, repeat it for each, and fail only those that trigger it."""
    try:
        return step(attempts) if attempts else []
    except (SiteFault, LeaseLost, DatabaseError, OSError):
        raise
    except Exception as error:
        if len(attempts) > 1:
            return [result for attempt in attempts for result in isolating(ctx, [attempt], step)]
        log.exception("%s failed on %s", ctx.lease, attempts[0])
        with writing(ctx, attempts[0].workflow_id) as change:
            live = change.attempts([attempts[0].id], state__in=LIVE_ATTEMPT)
            change.fail(live, Problem.SWIF_SYSTEM_ERROR, f"{type(error).__name__}: {error}")
        return []

"""Finds work that no loop is going to do. Work that waits for a reason that its user can read is not stuck."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial

from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from sites.limits import holds
from sites.loops.leases import TROUBLED
from sites.models import Lease, Login, Loop, Priority, Wakeup
from transfers.models import MoverTask, Transfer
from workflows.audit.findings import Check, Finding, Kind
from workflows.models import Attempt, AttemptState, Workflow
from workflows.models.choices import IN_BATCH_SYSTEM
from workflows.scheduling import limits
from workflows.state import summaries

A = AttemptState

# An idle loop makes a sweep well within this time.
QUIET_FOR = timedelta(minutes=1)


def check(workflow: Workflow) -> Iterator[Finding]:
    """Find outstanding work in a workflow that is not marked for analysis."""
    if workflow.summary.needs_analysis:
        return
    if workflow.rollbacks.exists():
        yield unscheduled("a rollback is unfinished")
    if workflow.reviews.exists():
        yield unscheduled("jobs may have read older files than were delivered")
    if workflow.suspended:
        return
    if workflow.barriers.filter(changed=True).exists():
        yield unscheduled("jobs have yet to be told of their antecedents")
    counts = summaries.count(workflow.id)
    if limits.headroom(workflow, counts).size and (job := limits.unblocked(workflow, counts.phase).first()):
        yield unscheduled(f"job {job.id} ({job.name}) could start")


def unscheduled(work: str, loop: Loop = Loop.ANALYSIS) -> Finding:
    return Finding(Kind.STUCK, f"{work}, and the {loop} loop is not going to look")


def checks(login: Login) -> Iterator[Check]:
    """Return checks for the attempts that a loop has passed over, though nothing is in their way."""
    quiet = ~Q(limits.has_unsettled_transfers("id")) & Q(may_be_running=False)
    idle = Transfer.objects.filter(state__in=[Transfer.State.QUEUED, Transfer.State.READY], wait_reason="")
    unmoved = idle.filter(attempt_id=OuterRef("id"))
    ready = Q(state=A.READY, workflow__suspended=False, batch_reason="")
    work = [
        (Loop.ANALYSIS, quiet & Q(state=A.PREPARING, awaited_image=""), "has all of its inputs"),
        (Loop.ANALYSIS, quiet & Q(state=A.REAPING, outputs_queued=True), "has no output left to deliver"),
        (Loop.REAP, quiet & Q(state=A.REAPING, outputs_queued=False), "has outputs to be looked for"),
        (Loop.REAP, quiet & Q(cleanup_due=True), "has a directory to be removed"),
        (Loop.DISPATCH, quiet & ready, "is ready to be submitted"),
        (Loop.TRANSFER, Q(Exists(unmoved), state__in=[A.PREPARING, A.REAPING]), "has files to be moved"),
    ]
    return (partial(_passed_over, login, *each) for each in work)


def _passed_over(login: Login, loop: Loop, condition: Q, what: str) -> Iterator[Finding]:
    quiet_since = timezone.now() - QUIET_FOR
    attempts = Attempt.objects.filter(condition, workflow__summary__updated_at__lt=quiet_since, login=login)
    workflow_ids = set(attempts.values_list("workflow_id", flat=True).distinct())
    if not workflow_ids or _is_full(login, loop):
        return
    for workflow in Workflow.objects.filter(id__in=workflow_ids).select_related("summary"):
        looked_at = _at_rest_since(loop, workflow.id if loop == Loop.ANALYSIS else login.id)
        if not looked_at or workflow.summary.updated_at >= min(looked_at, quiet_since):
            continue
        if loop == Loop.DISPATCH and summaries.count(workflow.id).total(IN_BATCH_SYSTEM) >= workflow.max_concurrent:
            continue
        if first := attempts.filter(workflow=workflow).order_by("id").values_list("id", flat=True).first():
            yield Finding(Kind.STUCK, f"attempt {first} of {workflow} {what}, and the {loop} loop has passed it over")


def _at_rest_since(loop: Loop, scope: int) -> datetime | None:
    """Return when the last pass began, if it found nothing to do and nothing has woken the loop since."""
    if Wakeup.objects.filter(loop=loop, scope=scope).exists():
        return None
    lease = Lease.objects.filter(~TROUBLED, loop=loop, scope=scope, priority=Priority.SWEEP, started_at=None).first()
    return lease.finished_at - timedelta(seconds=lease.duration or 0) if lease and lease.finished_at else None


def _is_full(login: Login, loop: Loop) -> bool:
    if loop == Loop.TRANSFER:
        return MoverTask.objects.filter(login=login).exists()
    if loop != Loop.DISPATCH:
        return False
    return not limits.batch_jobs_allowed(login) or holds.not_over().filter(site_id=login.site_id).exists()

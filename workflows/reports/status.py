"""Decide whether a workflow is moving, finished or stuck."""

from datetime import timedelta
from enum import StrEnum

from django.db import transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone

from sites.db.prepared import reusing_statements
from sites.logins.selection import places
from transfers.models import StagedCopy, Transfer
from workflows import plugins
from workflows.models import AttemptState, Barrier, Dependency, JobCount, Progress, Summary, Workflow
from workflows.models.choices import IN_BATCH_SYSTEM, UNFINISHED
from workflows.reports.pending_reasons import PendingReasons
from workflows.scheduling import limits

# A finished workflow counts as moving while its clean-up runs, but a dead site must not keep it so.
CLEANUP_PATIENCE = timedelta(seconds=15)
JAM_PATIENCE = timedelta(seconds=5)
# Jobs in these states move on without anyone's help.
UNDER_WAY = [*IN_BATCH_SYSTEM, Progress.REAPING]


class Outlook(StrEnum):
    MOVING = "moving"
    FINISHED = "finished"
    # Nothing more can happen without a person.
    STUCK = "stuck"


@reusing_statements()
def of(workflow_id: int) -> Outlook:
    under_way = JobCount.objects.filter(workflow_id=workflow_id, progress__in=UNDER_WAY)
    if under_way.exists() or judge(PendingReasons(Workflow.objects.get(id=workflow_id))) is Outlook.MOVING:
        return Outlook.MOVING
    # Judge again under the lock: a commit between two queries could have made the workflow look final.
    with transaction.atomic():
        Summary.objects.select_for_update().get(workflow_id=workflow_id)
        return judge(PendingReasons(Workflow.objects.get(id=workflow_id)))


def judge(reasons: PendingReasons) -> Outlook:
    workflow, counts = reasons.workflow, reasons.counts
    if reasons.outstanding:
        return Outlook.MOVING
    if not counts.total(UNFINISHED):
        if plugins.of(workflow).lacks_outputs(workflow):
            return Outlook.STUCK
        return Outlook.MOVING if _cleaning_up(reasons) else Outlook.FINISHED
    jammed = _jammed(reasons) if counts.active else 0
    # By now, any job that could start would have, unless the jammed attempts use up every slot.
    at_rest = jammed and timezone.now() - workflow.summary.updated_at > JAM_PATIENCE
    moving = (
        counts.total(UNDER_WAY)
        or (counts.active > jammed and not workflow.suspended and workflow.max_concurrent)
        or reasons.attempts(may_be_running=True).exists()
        or reasons.attempts(rules_due_at__isnull=False).exists()
        or (reasons.room.size and counts.progress[Progress.PENDING] and not at_rest and _could_start(reasons))
    )
    return Outlook.MOVING if moving else Outlook.STUCK


def _jammed(reasons: PendingReasons) -> int:
    """Count the attempts that wait for disk space that only a person can free."""
    no_room = Exists(Transfer.objects.filter(attempt_id=OuterRef("id"), state=Transfer.State.NO_ROOM))
    if not (jammed := reasons.jammed_storages):
        return 0
    return reasons.attempts(state=AttemptState.PREPARING, storage_id__in=jammed).filter(no_room).count()


def _cleaning_up(reasons: PendingReasons) -> bool:
    return timezone.now() - reasons.workflow.summary.updated_at < CLEANUP_PATIENCE and (
        reasons.attempts(cleanup_due=True).exists()
        or StagedCopy.objects.filter(login_id__in=list(reasons.logins), maybe_unused=True).exists()
    )


def _could_start(reasons: PendingReasons) -> bool:
    barriers = Barrier.objects.filter(workflow=reasons.workflow)
    if barriers.filter(changed=True).exists():
        return True
    jobs = limits.unblocked(reasons.workflow, reasons.counts.phase)
    if barriers.filter(kind=Barrier.Kind.FILE, met=False).exists():
        # A file may yet appear, so a job that waits only for files counts as able to start.
        unmet = Dependency.objects.filter(job=OuterRef("id"), satisfied=False)
        jobs = reasons.pending_in_phase().filter(~Exists(unmet.exclude(barrier__kind=Barrier.Kind.FILE)))
    return jobs.filter(limits.runs_at(list(places(reasons.workflow.owner_id)))).exists()

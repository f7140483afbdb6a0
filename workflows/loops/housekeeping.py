"""The analysis loop's slow chores: archive dormant workflows, and purge deleted ones."""

from datetime import timedelta

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from sites.database import CHUNK, delete_rows, id_chunks
from sites.leases import Turn, soonest
from transfers.models import Transfer
from workflows import plugins
from workflows.actions import jobs, lifecycle
from workflows.loops import writing
from workflows.models import (
    Attempt,
    Barrier,
    Dependency,
    Event,
    Input,
    Job,
    Results,
    Sample,
    SiteJob,
    Tag,
    Tally,
    Workflow,
)
from workflows.models.choices import ACTIVE, FINISHED_JOB
from workflows.scheduling import has_unsettled_transfers

# An import that has written nothing for this long has lost its process.
IMPORT_PATIENCE = timedelta(hours=1)
CLEANUP_WAIT_SECONDS = 2.0


def run(turn: Turn) -> float | None:
    _archive_dormant(turn)
    delays: list[float | None] = []
    for workflow in Workflow.objects.filter(listed__isnull=True).select_related("summary"):
        if workflow.deleted:
            delays.append(_purge(turn, workflow.id))
        elif workflow.summary.updated_at < timezone.now() - IMPORT_PATIENCE:
            with turn.write():
                lifecycle.discard(workflow.id, "loop:analysis")
            delays.append(0)
    return soonest(*delays)


def _archive_dormant(turn: Turn) -> None:
    since = timezone.now() - timedelta(days=settings.SWIF_ARCHIVE_DAYS)
    dormant = Workflow.objects.listed().filter(archived=False, used_at__lt=since, summary__updated_at__lt=since)
    busy = Tally.objects.filter(progress__in=ACTIVE).values("workflow_id")
    for workflow_id in dormant.exclude(id__in=busy).values_list("id", flat=True)[:CHUNK]:
        with writing(turn, workflow_id) as change:
            if change.workflow.used_at < since:
                Workflow.objects.filter(id=workflow_id).update(archived=True)
                change.record(f"archived after {settings.SWIF_ARCHIVE_DAYS:g} days without use")


def _purge(turn: Turn, workflow_id: int) -> float | None:
    """Remove one chunk of a deleted workflow, once nothing of those jobs is left at any site."""
    with writing(turn, workflow_id) as change:
        ids = next(id_chunks(Job.objects.filter(workflow_id=workflow_id)), [])
        jobs.abandon(change, [job.id for job in change.jobs(ids) if job.state not in FINISHED_JOB])
    attempts = Attempt.objects.filter(job_id__in=ids)
    if attempts.filter(Q(cleaned=False) | Q(may_be_running=True) | has_unsettled_transfers("id")).exists():
        return CLEANUP_WAIT_SECONDS
    with turn.write():
        if plugins.of(change.workflow).purge(workflow_id, ids):
            return 0
        if ids:
            attempt_ids = list(attempts.values_list("id", flat=True))
            for model in (Transfer, Results):
                delete_rows(model.objects.filter(attempt_id__in=attempt_ids))
            for part in (Event, Attempt, Dependency, Input, Tag, SiteJob):
                delete_rows(part.objects.filter(job_id__in=ids))
            delete_rows(Job.objects.filter(id__in=ids))
            return 0
        for table in (Event, Barrier):
            if rest := list(table.objects.filter(workflow_id=workflow_id).values_list("id", flat=True)[:CHUNK]):
                delete_rows(table.objects.filter(id__in=rest))
                return 0
        delete_rows(Sample.objects.filter(scope=Sample.Scope.WORKFLOW, subject_id=workflow_id))
        Workflow.objects.filter(id=workflow_id).delete()
    return None

"""The analysis loop's slow work: archiving a dormant workflow, and purging a deleted one."""

from datetime import timedelta

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from sites.db import sqlite_write_lock
from sites.db.bulk import delete_rows
from sites.db.chunks import CHUNK, id_chunks
from sites.loops.leases import PassContext, until, wake
from sites.models import Loop, Sample
from transfers.models import Transfer
from workflows import plugins
from workflows.actions import jobs, lifecycle
from workflows.loops import trends, writing
from workflows.models import Attempt, Event, KeptFile, Results, Workflow
from workflows.models.choices import ACTIVE, FINISHED_JOB
from workflows.models.job import Barrier, Dependency, Input, Job, Output, SiteJob, Tag
from workflows.scheduling.limits import has_unsettled_transfers

# An import that has written nothing for this long has lost its process.
IMPORT_PATIENCE = timedelta(hours=1)
CLEANUP_WAIT_SECONDS = 2.0
COUNTING_WAIT_SECONDS = 0.5


def run(ctx: PassContext, workflow: Workflow) -> float | None:
    if workflow.deleted:
        return _purge(ctx, workflow.id)
    if workflow.listed:
        _archive_if_dormant(ctx, workflow)
        return None
    if wait := until(workflow.summary.updated_at + IMPORT_PATIENCE):
        return wait
    with ctx.write():
        lifecycle.discard(workflow.id, "loop:analysis")
    return 0


def _archive_if_dormant(ctx: PassContext, workflow: Workflow) -> None:
    since = timezone.now() - timedelta(days=settings.SWIF_ARCHIVE_DAYS)
    if max(workflow.used_at, workflow.summary.updated_at) >= since and not workflow.archived:
        return
    if workflow.job_counts.filter(progress__in=ACTIVE).exists() or workflow.demands.exists():
        return
    with writing(ctx, workflow.id) as change:
        if change.workflow.used_at < since and not change.workflow.archived:
            Workflow.objects.filter(id=workflow.id).update(archived=True)
            change.record(f"archived after {settings.SWIF_ARCHIVE_DAYS:g} days without use")
        # Drop the lease, since archived workflows pile up over the years.
        ctx.is_last = change.workflow.used_at < since and not change.summary.needs_analysis


def _purge(ctx: PassContext, workflow_id: int) -> float | None:
    """Remove one chunk of a deleted workflow, once nothing of those jobs is left at any site."""
    with writing(ctx, workflow_id) as change:
        ids = next(id_chunks(Job.objects.filter(workflow_id=workflow_id)), [])
        jobs.abandon(change, [job.id for job in change.jobs(ids) if job.state not in FINISHED_JOB])
    attempts = Attempt.objects.filter(job_id__in=ids)
    if attempts.filter(Q(cleaned=False) | Q(may_be_running=True) | has_unsettled_transfers("id")).exists():
        return CLEANUP_WAIT_SECONDS
    if trends.has_yet_to_count(workflow_id):
        with ctx.write():
            wake(Loop.TRENDS)
        return COUNTING_WAIT_SECONDS
    with ctx.write():
        if plugins.of(change.workflow).purge(workflow_id, ids):
            return 0
        if ids:
            attempt_ids = list(attempts.values_list("id", flat=True))
            for model in (Transfer, Results):
                delete_rows(model.objects.filter(attempt_id__in=attempt_ids))
            for part in (Event, Attempt, Dependency, Input, Tag, SiteJob):
                delete_rows(part.objects.filter(job_id__in=ids))
            delete_rows(Job.objects.filter(id__in=ids))
            sqlite_write_lock.give_way_after()
            return 0
        for table in (Event, Barrier, Output, KeptFile):
            if rest := list(table.objects.filter(workflow_id=workflow_id).values_list("id", flat=True)[:CHUNK]):
                delete_rows(table.objects.filter(id__in=rest))
                return 0
        delete_rows(Sample.objects.filter(scope=Sample.Scope.WORKFLOW, subject_id=workflow_id))
        Workflow.objects.filter(id=workflow_id).delete()
    ctx.is_last = True
    return None

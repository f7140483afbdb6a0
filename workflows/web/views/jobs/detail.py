"""The pages of one job and of one attempt."""

from collections.abc import Sequence

from django.db.models import prefetch_related_objects
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render

from transfers.models import REFUSED, Transfer
from workflows import plugins
from workflows.actions import jobs
from workflows.models import Attempt, AttemptState, Barrier, Dependency, Job, Workflow
from workflows.models.choices import FINISHED_JOB
from workflows.permissions import Right, may
from workflows.reports.pending_reasons import PendingReasons
from workflows.web import pages, tables
from workflows.web.decorators import Context, PageRequest, page
from workflows.web.plots import timeline
from workflows.web.tables.paging import paged
from workflows.web.views import find_workflow
from workflows.web.views.jobs import logs
from workflows.web.views.jobs.lists import has_ended

ATTEMPTS_SHOWN = 100
NEIGHBOURS_SHOWN = 15
ROWS = 20


@page
def job_page(request: PageRequest, job_id: int) -> HttpResponse:
    job = get_object_or_404(Job.objects.select_related("site"), id=job_id)
    job.workflow = workflow = find_workflow(request, job.workflow_id, Right.SEE_DETAILS)
    attempts = list(job.attempts.select_related("login__site", "login__user").order_by("-number")[:ATTEMPTS_SHOWN])
    latest = attempts[0] if attempts else None
    prefetch_related_objects([job], "dependencies__barrier", "site_jobs__site", "tags")
    phase = (waits := PendingReasons(workflow)).counts.phase
    context = _common(request, job, attempts, latest)
    context |= {"actions": _actions(request, workflow, job), "reason": waits.of_job(job)}
    if own := pages.of(workflow).job_page(request, job, attempts):
        return render(request, own.template, context | own.context)
    context["earlier_phase"] = phase if phase is not None and phase < job.phase else None
    context["later_phases"] = workflow.job_counts.filter(phase__gt=job.phase).exists()
    return render(request, "job/job.html", context | _antecedents(workflow, job) | _dependents(workflow, job))


@page
def attempt_page(request: PageRequest, attempt_id: int) -> HttpResponse:
    attempt = logs.find_attempt(request, attempt_id)
    job, workflow = attempt.job, attempt.workflow
    job.workflow = workflow
    context = _common(request, job, [attempt], attempt, attempt_id=attempt.id) | {
        "actions": _actions(request, workflow, job) if job.latest_attempt_id == attempt.id else [],
        "reason": PendingReasons(workflow).of_attempt(attempt),
        "subject": attempt,
    }
    template, more = pages.of(workflow).attempt_page(request, attempt) or ("job/attempt.html", {})
    return render(request, template, context | more)


def _common(request: PageRequest, job: Job, attempts: Sequence[Attempt], attempt: Attempt | None, **of: int) -> Context:
    events = tables.EventTable(job.events.filter(**of).order_by("-id"), exclude=["workflow", "job"])
    files = tables.FileTable(_files(job, attempt), prefix="files-")
    for table in (events, files):
        paged(request, table, ROWS)
    done = job.events.filter(subject="attempt", new_state=AttemptState.DONE).values_list("attempt_id", "at")
    if attempt:
        attempt.workflow = job.workflow
    return {
        "section": "workflows",
        "workflow": job.workflow,
        "job": job,
        "attempt": attempt,
        "query": {"job": job.id},
        "timeline": timeline.lines(attempts, dict(done)),
        "meters": timeline.meters(attempt) if attempt else [],
        "logs": logs.unread(attempt) if attempt else [],
        "events": events,
        "files": files,
    }


def _actions(request: PageRequest, workflow: Workflow, job: Job) -> list[str]:
    if not may(request.user, Right.ACT, workflow):
        return []
    # Where a plug-in makes the jobs, a rerun would be a rollback without its preview.
    rerun = ["rerun"] * (job.state in FINISHED_JOB and not plugins.of(workflow).makes_jobs)
    return [*jobs.applicable([job.id]).get(job.id, []), *rerun, *["rollback"] * has_ended(workflow, job)]


def _files(job: Job, attempt: Attempt | None) -> list[Context]:
    """Return the attempt's transfers, and the job's declared files that have no transfer yet."""
    rows: list[Context] = [
        {
            "direction": "input" if each.direction == Transfer.Direction.INPUT else "output",
            "local": each.local.removeprefix(f"{attempt.directory}/") if attempt and attempt.directory else each.local,
            "remote": each.remote,
            "size": each.size if each.size or each.state == Transfer.State.DONE else None,
            "moved": each,
        }
        for each in Transfer.objects.filter(attempt_id=attempt.id if attempt else 0).order_by("id")
        if each.direction != Transfer.Direction.CHECK or each.state in REFUSED
    ]
    declared = [{"direction": "input", **each} for each in job.inputs.values("local", "remote")]
    declared += [{"direction": "output", **each} for each in job.outputs]
    known = {(row["direction"], row[key]) for row in rows for key in ("local", "remote")}
    rows += [row for row in declared if known.isdisjoint((row["direction"], row[key]) for key in ("local", "remote"))]
    return sorted(rows, key=lambda row: str(row["direction"]))


def _antecedents(workflow: Workflow, job: Job) -> Context:
    barriers = sorted((each.barrier for each in job.dependencies.all()), key=lambda barrier: barrier.met)
    shown = barriers[:NEIGHBOURS_SHOWN]
    alone = [each.subject for each in shown if each.kind == Barrier.Kind.JOBS and each.members == 1]
    named = {each.name: each for each in workflow.jobs.filter(name__in=alone)}
    prefetch_related_objects(shown, "writer")
    jobs = [named.get(each.subject) if each.kind == Barrier.Kind.JOBS else each.writer for each in shown]
    return {"antecedents": list(zip(shown, jobs, strict=True)), "more_antecedents": len(barriers) - len(shown)}


def _dependents(workflow: Workflow, job: Job) -> Context:
    named = workflow.barriers.filter(key=Barrier.key_of(Barrier.Kind.JOBS, job.name))
    written = Barrier.objects.filter(writer=job)
    barrier_ids = [*named.values_list("id", flat=True), *written.values_list("id", flat=True)]
    waiting = Dependency.objects.filter(barrier_id__in=barrier_ids).order_by("job_id").values_list("job_id", flat=True)
    shown = Job.objects.filter(id__in=list(waiting.distinct()[:NEIGHBOURS_SHOWN])).order_by("id")
    return {"dependents": shown, "dependent_count": waiting.distinct().count()}

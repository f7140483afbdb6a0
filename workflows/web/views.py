from typing import Any

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe
from django_tables2 import LazyPaginator, RequestConfig

from transfers.models import Transfer
from workflows import logs, summaries
from workflows.actions import jobs, lifecycle
from workflows.actions.selection import Selector
from workflows.errors import NotFound
from workflows.models import Attempt, Job, Progress, Workflow
from workflows.permissions import Right, may
from workflows.waits import Waits
from workflows.web import tables

LOG_BYTES = 100_000
BUTTONS = {"bless": "Blessed", "retry": "Retried", "resume": "Resumed", "abandon": "Abandoned"}


def _paged(request: HttpRequest, table: Any) -> Any:
    # LazyPaginator does not count the rows, of which there may be a million.
    return RequestConfig(request, paginate={"per_page": 50, "paginator_class": LazyPaginator}).configure(table)


def _buttons(request: HttpRequest, workflow: Workflow, job_ids: list[int]) -> dict[int, list[str]]:
    allowed = jobs.applicable(job_ids) if may(request.user, Right.ACT, workflow) else {}
    return {job_id: [action for action in BUTTONS if action in allowed.get(job_id, ())] for job_id in job_ids}


@login_required
@require_safe
def overview(request: HttpRequest) -> HttpResponse:
    archived = "archived" in request.GET
    workflows = Workflow.objects.listed().filter(archived=archived).select_related("owner", "site", "summary")
    table = _paged(request, tables.WorkflowTable(workflows.order_by("-summary__updated_at")))
    shown = [row.record for row in table.paginated_rows]
    counts = summaries.count_all(workflow.id for workflow in shown)
    for workflow in shown:
        workflow.counts = counts[workflow.id]
    return render(request, "workflows/overview.html", {"table": table, "archived": archived})


@login_required
@require_safe
def workflow_page(request: HttpRequest, workflow_id: int) -> HttpResponse:
    workflow = get_object_or_404(Workflow.objects.listed().select_related("summary"), id=workflow_id)
    lifecycle.use(request.user, workflow, Right.SEE_COUNTS)
    waits = Waits(workflow)
    progress = request.GET.get("progress", "")
    context = {
        "workflow": workflow,
        "counts": waits.counts,
        "progress": progress,
        "may_act": may(request.user, Right.ACT, workflow),
    }
    if may(request.user, Right.SEE_DETAILS, workflow):
        rows = workflow.jobs.filter(progress=progress) if progress in Progress.values else workflow.jobs.all()
        table = _paged(request, tables.JobTable(rows.select_related("latest_attempt").order_by("id")))
        problems = [row.record for row in table.paginated_rows if row.record.progress == Progress.PROBLEM]
        buttons = _buttons(request, workflow, [job.id for job in problems])
        for job in problems:
            job.buttons = buttons[job.id]
        context |= {"table": table, "reasons": waits.diagnose()[:8]}
    return render(request, "workflows/workflow.html", context)


@login_required
@require_POST
def control_workflow(request: HttpRequest, workflow_id: int) -> HttpResponse:
    workflow = get_object_or_404(Workflow.objects.listed(), id=workflow_id)
    lifecycle.use(request.user, workflow, Right.ACT)
    match request.POST.get("action"):
        case "run":
            lifecycle.run(request.user, workflow)
        case "pause":
            lifecycle.pause(request.user, workflow)
        case _:
            raise BadRequest("unknown action")
    return redirect(workflow)


@login_required
@require_safe
def job_page(request: HttpRequest, job_id: int) -> HttpResponse:
    job = get_object_or_404(Job.objects.filter(workflow__listed=True).select_related("workflow"), id=job_id)
    lifecycle.use(request.user, job.workflow, Right.SEE_DETAILS)
    context = {
        "job": job,
        "buttons": _buttons(request, job.workflow, [job.id])[job.id],
        "reason": Waits(job.workflow).of_job(job),
        "site_jobs": job.site_jobs.select_related("site"),
        "dependencies": job.dependencies.select_related("barrier"),
        "attempts": tables.AttemptTable(job.attempts.select_related("login__site").order_by("-number")),
        "events": _paged(request, tables.EventTable(job.events.order_by("-id"))),
    }
    return render(request, "workflows/job.html", context)


@login_required
@require_POST
def act_on_job(request: HttpRequest, job_id: int) -> HttpResponse:
    job = get_object_or_404(Job.objects.filter(workflow__listed=True), id=job_id)
    lifecycle.use(request.user, job.workflow, Right.ACT)
    if (action := request.POST.get("action", "")) not in BUTTONS:
        raise BadRequest("unknown action")
    result = jobs.act(request.user, job.workflow, action, Selector(ids=[job.id]))
    if result.changed:
        discarded = " Its undelivered outputs are discarded." if result.discarded else ""
        messages.success(request, f"{BUTTONS[action]} {job.name}.{discarded}")
    else:
        messages.warning(request, f"Nothing was done: {action} does not apply to {job.name} now.")
    return redirect(job.workflow)


@login_required
@require_safe
def attempt_page(request: HttpRequest, attempt_id: int) -> HttpResponse:
    attempts = Attempt.objects.filter(workflow__listed=True).select_related("workflow", "job", "login__site")
    attempt = get_object_or_404(attempts, id=attempt_id)
    lifecycle.use(request.user, attempt.workflow, Right.SEE_DETAILS)
    streams: dict[str, Any] = {}
    for stream in ("stderr", "stdout"):
        try:
            streams[stream] = {"log": logs.read(request.user, attempt, stream, LOG_BYTES)}
        except NotFound as error:
            streams[stream] = {"error": str(error), "kept": attempt.stderr_tail if stream == "stderr" else ""}
    is_latest = attempt.job.latest_attempt_id == attempt.id
    context = {
        "attempt": attempt,
        "job": attempt.job,
        "buttons": _buttons(request, attempt.workflow, [attempt.job_id])[attempt.job_id] if is_latest else [],
        "reason": Waits(attempt.workflow).of_attempt(attempt),
        "transfers": Transfer.objects.filter(attempt_id=attempt.id).order_by("id")[:200],
        "streams": streams,
        "log_bytes": LOG_BYTES,
    }
    return render(request, "workflows/attempt.html", context)

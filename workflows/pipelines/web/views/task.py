"""The list of tasks, and a task's or subtask's overview, file and plots."""

from django.http import HttpResponse, JsonResponse
from django.shortcuts import render
from django.urls import reverse

from workflows.models import Workflow
from workflows.permissions import Right
from workflows.pipelines import lookup
from workflows.pipelines.web import drawing, filters, plots, processes, tables, totals
from workflows.pipelines.web.views import find_task, named_process, render_tab
from workflows.web.decorators import Context, PageRequest, attachment, page
from workflows.web.plots import as_json
from workflows.web.tables.paging import paged


@page
def overview(request: PageRequest, task_id: int) -> HttpResponse:
    workflow, task = find_task(request, task_id, Right.SEE_COUNTS)
    context = processes.describe(workflow, task)
    context |= processes.table(workflow, task, context["process_totals"])
    context["versions"] = lookup.versions(workflow.owner, task.line[0].name)
    return render_tab(request, workflow, task, "overview", context)


@page
def xml(request: PageRequest, task_id: int) -> HttpResponse:
    workflow, task = find_task(request, task_id, Right.SEE_DETAILS)
    # A refresh takes only the heading from this page.
    return render_tab(request, workflow, task, "xml", {"xml": "" if request.htmx else _xml(workflow)})


@page
def download_xml(request: PageRequest, task_id: int) -> HttpResponse:
    workflow, _ = find_task(request, task_id, Right.SEE_DETAILS)
    return HttpResponse(_xml(workflow), "application/xml; charset=utf-8", headers=attachment(f"{workflow.name}.xml"))


@page
def download_dot(request: PageRequest, task_id: int) -> HttpResponse:
    _, task = find_task(request, task_id, Right.SEE_COUNTS)
    headers = attachment(f"{task.name}.dot")
    return HttpResponse(drawing.source(task), "text/vnd.graphviz; charset=utf-8", headers=headers)


def _xml(workflow: Workflow) -> str:
    return workflow.tasks.values_list("xml", flat=True).get(parent=None)


@page
def show_plots(request: PageRequest, task_id: int) -> HttpResponse:
    workflow, task = find_task(request, task_id, Right.SEE_COUNTS)
    if process := named_process(request, task):
        found = totals.of_processes(workflow, task)[process.id]
    else:
        found = totals.of_own_streams(workflow, task.id)
    context: Context = {
        "process": process,
        "plots": plots.OF_A_PROCESS if process else plots.OF_STREAMS,
        "source": reverse("task-figures", args=[task.id], query={"process": process.path} if process else None),
        "ended": sum(found.counts[status] for status in plots.MEASURED),
        "sample": plots.SAMPLE,
    }
    return render_tab(request, workflow, task, "plots", context)


@page
def figures(request: PageRequest, task_id: int) -> JsonResponse:
    workflow, task = find_task(request, task_id, Right.SEE_COUNTS)
    if process := named_process(request, task):
        wanted, sample = plots.OF_A_PROCESS, plots.sample_of_process(workflow, process)
    else:
        wanted, sample = plots.OF_STREAMS, plots.sample_of_streams(task)
    return as_json({name: plot.make(sample) for name, plot in wanted.items()})


@page
def listing(request: PageRequest) -> HttpResponse:
    tasks = filters.top_level_tasks().select_related("workflow__owner", "workflow__summary").defer("xml", "variables")
    filterset = filters.TaskFilter(request.GET, tasks.order_by("-workflow__summary__updated_at", "-id"))
    for task in paged(request, table := tables.TaskTable(filterset.rows)):
        task.totals = totals.of_own_streams(task.workflow, task.id)
    return render(request, "pipelines/tasks.html", {"section": "tasks", "filters": filterset, "table": table})

"""The list of tasks."""

from django.http import HttpResponse
from django.shortcuts import render

from workflows.pipelines.web import filters, tables, totals
from workflows.web.request import PageRequest
from workflows.web.views import page, paged


@page
def listing(request: PageRequest) -> HttpResponse:
    tasks = filters.top_level_tasks().select_related("workflow__owner", "workflow__summary").defer("xml", "variables")
    narrowed = filters.TaskFilter(request.GET, tasks.order_by("-workflow__summary__updated_at", "-id"))
    for task in paged(request, table := tables.TaskTable(narrowed.rows)):
        task.totals = totals.of_own_streams(task.workflow, task.id)
    return render(request, "pipelines/tasks.html", {"section": "tasks", "filters": narrowed, "table": table})

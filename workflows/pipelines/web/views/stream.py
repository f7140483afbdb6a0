"""The page of one stream or substream."""

from typing import Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render

from workflows.models import Job, Workflow
from workflows.permissions import Right
from workflows.pipelines.launch.context import Context
from workflows.pipelines.models import Stream
from workflows.pipelines.statuses import FAILURES
from workflows.pipelines.tree import TaskNode
from workflows.pipelines.web import instance, processes, totals
from workflows.pipelines.web.views import lists
from workflows.web.decorators import PageRequest, page
from workflows.web.views import find_workflow, rights

SUBSTREAMS_SHOWN = 10


@page
def show(request: PageRequest, stream_id: int) -> HttpResponse:
    stream = get_object_or_404(Stream, id=stream_id)
    workflow = find_workflow(request, stream.workflow_id, Right.SEE_COUNTS)
    may, known = rights(request, workflow), Context(workflow)
    task, own = known.tree.tasks[stream.task_id], list(stream.instances.order_by("id").values_list("id", flat=True))
    table = lists.instance_table(request, workflow, own, "tick", "stream", "submitted")
    pages = {each.process_id: each.job.get_absolute_url() for each in table.data} if may["see_details"] else {}
    twins = Stream.objects.filter(task_id=task.id, path=stream.path).exclude(id=stream.id).defer("below", "earlier")
    context: dict[str, Any] = {
        "section": "tasks",
        "workflow": workflow,
        "may": may,
        "stream": stream,
        "line": list(zip(task.line, known.line(stream.id), strict=True))[:-1],
        "creator": Job.objects.filter(id=stream.creator_id or 0).only("name").first(),
        "table": table,
        "executions": instance.executions(stream, "arguments"),
        "twins": sorted(twins, key=lambda each: -each.id)[: instance.TWINS_SHOWN],
        "subtasks": _subtasks(request, workflow, task, stream),
        # A refresh leaves out the variables, which may be costly to evaluate.
        "variables": instance.variables_of(known, stream) if may["see_details"] and not request.htmx else [],
        **processes.describe(workflow, task, stream, pages),
    }
    context["has_failures"] = any(each.counts.keys() & FAILURES for each in context["process_totals"].values())
    return render(request, "pipelines/stream.html", context)


def _subtasks(request: PageRequest, workflow: Workflow, task: TaskNode, stream: Stream) -> list[dict[str, object]]:
    found = totals.of_substreams(workflow, stream)
    substreams = stream.substreams.filter(latest=stream.latest).order_by("number").values_list("id", flat=True)
    rows: list[dict[str, object]] = []
    for subtask in task.subtasks.values():
        ids = list(substreams.filter(task_id=subtask.id)[:SUBSTREAMS_SHOWN])
        table = lists.stream_table(request, workflow, ids, "tick", "ended_at")
        url = processes.streams_url(subtask, stream)
        rows.append({"task": subtask, "totals": found[subtask.id], "url": url, "table": table})
    return rows

"""The statuses of a task's processes, as a coloured graph and as a table."""

from collections.abc import Mapping
from typing import Any

from django.urls import reverse

from workflows.models import Workflow
from workflows.pipelines.models import Process, Stream, Task
from workflows.pipelines.statuses import Status
from workflows.pipelines.tree import ProcessNode, TaskNode
from workflows.pipelines.web import drawing, totals
from workflows.pipelines.web.totals import Totals

# The table has a column for another status only while something has it.
ALWAYS_SHOWN = (Status.WAITING, Status.RUNNING, Status.SUCCESS, Status.FAILED)


def instances_url(process: ProcessNode, within: Stream | None = None) -> str:
    return _list_url("instances", process.task, within, process=process.path)


def streams_url(task: TaskNode, within: Stream | None = None) -> str:
    return _list_url("streams", task, within)


def _list_url(route: str, task: TaskNode, within: Stream | None, **filters: str) -> str:
    if within:
        filters |= {"within": within.path} | ({} if within.latest else {"executions": "superseded"})
    return reverse(route, args=[task.id], query=filters)


def describe(
    workflow: Workflow, task: TaskNode, within: Stream | None = None, pages: Mapping[int, str] | None = None
) -> dict[str, Any]:
    """Return the graph's context. `pages` has addresses, by process id, that replace the links to lists."""
    found, drawn = totals.of_processes(workflow, task, within), drawing.draw(task)
    urls = {each.id: instances_url(each, within) for each in task.all_processes()} | dict(pages or {})
    boxes = [(box, found[box.node.id], urls[box.node.id]) for box in drawn.processes] if drawn else []
    return {"node": task, "drawing": drawn, "boxes": boxes, "process_totals": found}


def table(workflow: Workflow, task: TaskNode, found: Mapping[int, Totals]) -> dict[str, object]:
    streams, ids = totals.of_streams(workflow, task), [each.id for each in task.walk()]
    had = {status for each in (*found.values(), *streams.values()) for status in each.counts}
    statuses = [status for status in Status.values if status in had or status in ALWAYS_SHOWN]
    # The cached tree may have old throttles.
    of_tasks = dict(Task.objects.filter(id__in=ids).values_list("id", "throttle"))
    of_processes = dict(Process.objects.filter(task_id__in=ids).values_list("id", "throttle"))

    def row(process: ProcessNode) -> dict[str, object]:
        shares, throttle = found[process.id].of(statuses), of_processes[process.id]
        return {"process": process, "url": instances_url(process), "shares": shares, "throttle": throttle}

    groups = [
        {
            "task": each,
            "depth": len(each.line) - len(task.line),
            "url": streams_url(each),
            "streams": streams[each.id].total,
            "shares": streams[each.id].of(statuses),
            "throttle": of_tasks[each.id] if each.parent else workflow.max_concurrent,
            "rows": [row(process) for process in each.processes.values()],
        }
        for each in task.walk()
    ]
    return {"statuses": statuses, "had": had, "groups": groups, "streams": streams[task.id]}

"""The views of tasks and streams. This module has what they share."""

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render

from workflows.errors import NotFound
from workflows.formats.values import show
from workflows.models import Workflow
from workflows.permissions import Right
from workflows.pipelines import tree
from workflows.pipelines.models import Task
from workflows.pipelines.tree import ProcessNode, TaskNode
from workflows.state import summaries
from workflows.web import badges
from workflows.web.decorators import Context, PageRequest
from workflows.web.views import find_workflow, rights


def find_task(request: PageRequest, task_id: int, right: Right) -> tuple[Workflow, TaskNode]:
    workflow = find_workflow(request, get_object_or_404(Task.objects.only("workflow"), id=task_id).workflow_id, right)
    return workflow, tree.of(workflow).tasks[task_id]


def named_process(request: PageRequest, task: TaskNode) -> ProcessNode | None:
    """Return the process that the query string names, or None if it names none."""
    if not (path := request.GET.get("process")):
        return None
    if process := next((each for each in task.all_processes() if each.path == path), None):
        return process
    raise NotFound(f"task {task.name} has no process {show(path)}")


def render_tab(request: PageRequest, workflow: Workflow, task: TaskNode, tab: str, context: Context) -> HttpResponse:
    """Render a page under a task's heading."""
    counts = summaries.count(workflow.id)
    frame = {"section": "tasks", "tab": tab, "workflow": workflow, "node": task, "counts": counts}
    frame |= {"standing": badges.of_workflow(workflow, counts), "may": rights(request, workflow)}
    return render(request, f"pipelines/{tab}.html", frame | context)

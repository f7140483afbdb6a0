"""Creating streams, and setting throttles."""

from typing import Any

from django.http import HttpResponse
from django.urls import reverse

from workflows.errors import Invalid
from workflows.permissions import Right
from workflows.pipelines import actions
from workflows.pipelines.formats.variables import check_arguments
from workflows.pipelines.models import Process
from workflows.pipelines.streams import creation
from workflows.pipelines.web import forms
from workflows.pipelines.web.views import find_task, named_process
from workflows.web.decorators import PageRequest, form_page, posted
from workflows.web.forms.confirmations import once
from workflows.web.questions import ask


@form_page
def create_streams(request: PageRequest, task_id: int) -> HttpResponse:
    workflow, node = find_task(request, task_id, Right.CHANGE_WHAT_RUNS)
    if node.parent:
        raise Invalid(f"{node.name} is a subtask, whose streams are created by a process")
    task = workflow.tasks.defer("xml").get(id=task_id)
    form = forms.NewStreams(task, posted(request))
    created: list[int] = []

    def do(answer: dict[str, Any]) -> str:
        first, arguments = creation.ASSIGN if answer["first"] is None else answer["first"], form.all_arguments()
        wanted = (first, check_arguments(arguments), answer["count"], answer["mode"])
        created.extend(actions.create_streams(request.user, task, *wanted, once(request, answer)))
        which = f"streams {created[0]} to {created[-1]}" if created[1:] else f"stream {created[0]}"
        return f"Created {which} of {task}."

    def then() -> str:
        if created[1:]:
            return reverse("streams", args=[task.id])
        return task.streams.get(path=str(created[0])).get_absolute_url()

    explanation = "It waits until the task is run again." if workflow.suspended else "It starts at once."
    words = {"question": f"Create a stream of {task}", "explanation": explanation, "answer": "Create"}
    return ask(request, form, do, task.get_absolute_url(), words, then=then, template="pipelines/create.html")


@form_page
def throttle(request: PageRequest, task_id: int) -> HttpResponse:
    workflow, node = find_task(request, task_id, Right.ACT)
    task = workflow.tasks.defer("xml").get(id=task_id)
    if process := named_process(request, node):
        name, now = process.path, Process.objects.get(id=process.id).throttle
        explanation = "It counts this process's instances in all streams."
    else:
        name, now = task.name, task.throttle if node.parent else workflow.max_concurrent
        explanation = "It counts the processes of its subtasks too."
        explanation += "" if node.parent else " This is its workflow's limit, so lifting it brings back the default."

    def do(answer: dict[str, Any]) -> str:
        actions.throttle(request.user, task, process.id if process else None, most := answer["most"])
        return f"Lifted the throttle of {name}." if most is None else f"Set the throttle of {name} to {most:,}."

    words = {
        "question": f"Throttle {name}",
        "explanation": f"{explanation} What has started goes on.",
        "answer": "Save",
    }
    return ask(request, forms.Throttle(posted(request), initial={"most": now}), do, task.get_absolute_url(), words)

"""The buttons in a workflow's heading."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from workflows import plugins
from workflows.actions import lifecycle
from workflows.errors import Invalid
from workflows.models import Workflow
from workflows.models.choices import UNFINISHED
from workflows.permissions import Right
from workflows.reports import storage
from workflows.state import summaries
from workflows.web import pages
from workflows.web.decorators import PageRequest, button, form_page, posted
from workflows.web.forms import workflows
from workflows.web.forms.confirmations import GROWN, Counted, Counting
from workflows.web.questions import ask, way_back
from workflows.web.tags import counted
from workflows.web.views import find_workflow
from workflows.web.views.jobs import job_actions


@button
def run(request: PageRequest, workflow_id: int) -> HttpResponse:
    lifecycle.run(request.user, workflow := find_workflow(request, workflow_id, Right.ACT))
    messages.success(request, f"Running {workflow}.")
    return redirect(way_back(request, workflow.get_absolute_url()))


@form_page
def pause(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.ACT)
    form = workflows.Pause(posted(request))

    def do(answer: dict[str, Any]) -> str:
        if not answer["cancel_attempts"]:
            lifecycle.pause(request.user, workflow)
            return f"Paused {workflow}."
        stopped = _stop_counted(
            workflow, answer["counted"], partial(lifecycle.pause, request.user, workflow, cancel_attempts=True)
        )
        return f"Paused {workflow}. {counted(stopped, 'job')} went back to pending."

    def words() -> dict[str, Any]:
        if live := lifecycle.stoppable_ids(workflow):
            form.fields["cancel_attempts"].label = f"Cancel the {counted(len(live), 'job')} under way too"
        else:
            del form.fields["cancel_attempts"]
        explanation = "Nothing more starts until it is run again. Jobs that are in the batch system go on."
        return {
            "question": f"Pause {workflow}?",
            "explanation": explanation,
            "answer": "Pause",
            "counted": Counted(live),
        }

    return ask(request, form, do, workflow.get_absolute_url(), words)


@form_page
def cancel(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.ACT)

    def do(answer: dict[str, Any]) -> str:
        stopped = _stop_counted(workflow, answer["counted"], partial(lifecycle.cancel, request.user, workflow))
        return f"Cancelled {workflow}, and stopped {counted(stopped, 'attempt')}."

    def words() -> dict[str, Any]:
        live = counted(len(ids := sorted(lifecycle.stoppable_ids(workflow))), "attempt")
        return {
            "question": f"Cancel {workflow}?",
            "explanation": f"This pauses it and stops {live}. Each gets the problem USER_CANCEL, and can be retried.",
            "answer": f"Cancel {live}",
            "danger": True,
            "counted": Counted(ids),
            **job_actions.names(ids),
        }

    form = Counting(posted(request))
    return ask(request, form, do, workflow.get_absolute_url(), words, template="workflow/act.html")


def _stop_counted(workflow: Workflow, asked: Counted, stop: Callable[..., int]) -> int:
    """Ask again if other jobs have started. `stop` pauses the workflow, so a second answer is the last."""
    stopped = stop(only=asked.among(lifecycle.stoppable_ids(workflow)))
    if others := len(lifecycle.stoppable_ids(workflow)):
        raise Invalid(
            f"the workflow is paused, and {counted(stopped, 'attempt')} stopped. That leaves {counted(others, 'job')}"
            " that started while you were being asked. Here is the question for those"
        )
    return stopped


@form_page
def delete(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.DELETE)
    counts = summaries.count(workflow.id)
    total, left = counts.total(), counts.total(UNFINISHED)
    # Such a one would be asked about for ever.
    is_growing = bool(plugins.of(workflow).makes_jobs and left and not workflow.suspended)
    reach = {"jobs": total, "unfinished": bool(left), "growing": is_growing}

    def do(answer: dict[str, Any]) -> str:
        asked = answer["counted"].reach
        if not asked.get("growing") and any(now > asked.get(key, 0) for key, now in reach.items()):
            raise Invalid(GROWN)
        lifecycle.delete(request.user, workflow)
        return f"Deleted {workflow}."

    unfinished = f"It has {counted(left, 'unfinished job')}, whose undelivered outputs are discarded. " * bool(left)
    unfinished += "The jobs that it makes before you answer go too. " * is_growing
    kept = storage.kept_files(workflow).count()
    staying = "Delivered outputs and logs stay."
    staying += f" Its {counted(kept, 'kept file')} will stay too, in .swif-kept beside the outputs." * bool(kept)
    words = {
        "question": f"Delete {workflow}?",
        "explanation": f"{unfinished}Its history goes, and this cannot be undone. {staying}",
        "answer": f"Delete it and its {counted(total, 'job')}",
        "danger": True,
        "counted": Counted(reach=reach),
    }
    rest = reverse(pages.of(workflow).list_route)
    return ask(request, Counting(posted(request)), do, workflow.get_absolute_url(), words, then=lambda: rest)


@form_page
def limits(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.ACT)
    highest = lifecycle.highest_priority(request.user, workflow)
    form = workflows.Limits(posted(request), initial=vars(workflow), highest_priority=highest)

    def do(answer: dict[str, Any]) -> str:
        lifecycle.set_limits(request.user, workflow, {name: answer[name] for name in form.changed_data})
        return f"Saved the limits of {workflow}." if form.has_changed() else "No limit was changed."

    return ask(request, form, do, workflow.get_absolute_url(), {"question": "Limits and priority", "answer": "Save"})


@form_page
def share(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.SHARE)

    def do(answer: dict[str, Any]) -> str:
        lifecycle.share(request.user, workflow, (group := answer["group"]) and group.name)
        return f"{workflow} is shared with {group}." if group else f"{workflow} is not shared."

    words = {
        "question": f"Share {workflow}",
        "explanation": "The group's members see its commands, files and logs, and act on its jobs."
        " They cannot change what runs, or delete it.",
        "answer": "Save",
    }
    form = workflows.Share(posted(request), initial={"group": workflow.group})
    return ask(request, form, do, workflow.get_absolute_url(), words)

"""The buttons in a workflow's heading."""

from collections.abc import Callable
from functools import partial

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
from workflows.web.forms.confirmations import GROWN, Counted, Counting
from workflows.web.forms.workflows import Limits, Pause, Share
from workflows.web.questions import Answer, Question, ask, return_url
from workflows.web.tags import counted
from workflows.web.views import find_workflow
from workflows.web.views.jobs import job_actions


@button
def run(request: PageRequest, workflow_id: int) -> HttpResponse:
    lifecycle.run(request.user, workflow := find_workflow(request, workflow_id, Right.ACT))
    messages.success(request, f"Running {workflow}.")
    return redirect(return_url(request, workflow.get_absolute_url()))


@form_page
def pause(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.ACT)
    form = Pause(posted(request))

    def act(answer: Answer) -> str:
        if not answer["cancel_attempts"]:
            lifecycle.pause(request.user, workflow)
            return f"Paused {workflow}."
        stop = partial(lifecycle.pause, request.user, workflow, cancel_attempts=True)
        stopped = _stop_counted(workflow, answer["counted"], stop)
        return f"Paused {workflow}. {counted(stopped, 'job')} went back to pending."

    def question() -> Question:
        if live := lifecycle.stoppable_ids(workflow):
            form.fields["cancel_attempts"].label = f"Cancel the {counted(len(live), 'job')} under way too"
        else:
            del form.fields["cancel_attempts"]
        explanation = "Nothing more starts until it is run again. Jobs that are in the batch system go on."
        return Question(f"Pause {workflow}?", "Pause", explanation, counted=Counted(live))

    return ask(request, form, act, workflow.get_absolute_url(), question)


@form_page
def cancel(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.ACT)

    def act(answer: Answer) -> str:
        stopped = _stop_counted(workflow, answer["counted"], partial(lifecycle.cancel, request.user, workflow))
        return f"Cancelled {workflow}, and stopped {counted(stopped, 'attempt')}."

    def question() -> Question:
        live = counted(len(ids := sorted(lifecycle.stoppable_ids(workflow))), "attempt")
        explanation = f"This pauses it and stops {live}. Each gets the problem USER_CANCEL, and can be retried."
        question = Question(f"Cancel {workflow}?", f"Cancel {live}", explanation, danger=True, counted=Counted(ids))
        return question._replace(template="workflow/act.html", context=job_actions.names(ids))

    return ask(request, Counting(posted(request)), act, workflow.get_absolute_url(), question)


def _stop_counted(workflow: Workflow, asked: Counted, stop: Callable[..., int]) -> int:
    """Stop the counted jobs, and ask again if others have started. `stop` pauses, so no third answer is needed."""
    stopped = stop(only=sorted(set(asked.ids).intersection(lifecycle.stoppable_ids(workflow))))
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
    # A workflow that keeps making jobs would otherwise be asked about forever.
    is_growing = bool(plugins.of(workflow).makes_jobs and left and not workflow.suspended)
    reach = {"jobs": total, "unfinished": bool(left), "growing": is_growing}

    def act(answer: Answer) -> str:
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
    explanation = f"{unfinished}Its history goes, and this cannot be undone. {staying}"
    label = f"Delete it and its {counted(total, 'job')}"
    question = Question(f"Delete {workflow}?", label, explanation, danger=True, counted=Counted(reach=reach))
    rest = reverse(pages.of(workflow).list_route)
    return ask(request, Counting(posted(request)), act, workflow.get_absolute_url(), question, then=lambda: rest)


@form_page
def limits(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.ACT)
    highest = lifecycle.highest_priority(request.user, workflow)
    form = Limits(posted(request), initial=vars(workflow), highest_priority=highest)

    def act(answer: Answer) -> str:
        lifecycle.set_limits(request.user, workflow, {name: answer[name] for name in form.changed_data})
        return f"Saved the limits of {workflow}." if form.has_changed() else "No limit was changed."

    return ask(request, form, act, workflow.get_absolute_url(), Question("Limits and priority", "Save"))


@form_page
def share(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.SHARE)

    def act(answer: Answer) -> str:
        lifecycle.share(request.user, workflow, (group := answer["group"]) and group.name)
        return f"{workflow} is shared with {group}." if group else f"{workflow} is not shared."

    explanation = "The group's members see its commands, files and logs, and act on its jobs."
    question = Question(f"Share {workflow}", "Save", f"{explanation} They cannot change what runs, or delete it.")
    form = Share(posted(request), initial={"group": workflow.group})
    return ask(request, form, act, workflow.get_absolute_url(), question)

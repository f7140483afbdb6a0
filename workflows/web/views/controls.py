"""The buttons in a workflow's heading, and its rules."""

from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from workflows import storage, summaries
from workflows.actions import lifecycle, rules
from workflows.formats.rules import read as read_rule
from workflows.models.choices import UNFINISHED
from workflows.permissions import Right
from workflows.web import forms
from workflows.web.tags import counted
from workflows.web.views import ask, button, find_workflow, form_page, page, posted, render_tab, task_of, way_back


@button
def run(request: Any, workflow_id: int) -> HttpResponse:
    lifecycle.run(request.user, workflow := find_workflow(request, workflow_id, Right.ACT))
    messages.success(request, f"Running {workflow}.")
    return redirect(way_back(request, workflow.get_absolute_url()))


@form_page
def pause(request: Any, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.ACT)
    form = forms.Pause(posted(request))
    if live := lifecycle.pause(request.user, workflow, cancel_attempts=True, dry_run=True):
        form.fields["cancel_attempts"].label = f"Cancel the {counted(live, 'job')} under way too"
    else:
        del form.fields["cancel_attempts"]

    def do(answer: dict[str, Any]) -> str:
        stopped = lifecycle.pause(request.user, workflow, **answer)
        return f"Paused {workflow}." + f" {counted(stopped, 'job')} went back to pending." * bool(stopped)

    explanation = "Nothing more starts until it is run again. Jobs that are in the batch system go on."
    words = {"question": f"Pause {workflow}?", "explanation": explanation, "answer": "Pause"}
    return ask(request, form, do, workflow.get_absolute_url(), words)


@form_page
def cancel(request: Any, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.ACT)
    live = counted(lifecycle.cancel(request.user, workflow, dry_run=True), "attempt")

    def do(answer: dict[str, Any]) -> str:
        return f"Cancelled {workflow}, and stopped {counted(lifecycle.cancel(request.user, workflow), 'attempt')}."

    words = {
        "question": f"Cancel {workflow}?",
        "explanation": f"This pauses it and stops {live}. Each gets the problem USER_CANCEL, and can be retried.",
        "answer": f"Cancel {live}",
        "danger": True,
    }
    return ask(request, forms.Form(posted(request)), do, workflow.get_absolute_url(), words)


@form_page
def delete(request: Any, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.DELETE)
    counts = summaries.count(workflow.id)
    left = counts.total(UNFINISHED)

    def do(answer: dict[str, Any]) -> str:
        lifecycle.delete(request.user, workflow)
        return f"Deleted {workflow}."

    unfinished = f"It has {counted(left, 'unfinished job')}, whose undelivered outputs are discarded. " * bool(left)
    kept = storage.kept_files(workflow).count()
    staying = "Delivered outputs and logs stay."
    staying += f" Its {counted(kept, 'kept file')} will stay too, in .swif-kept beside the outputs." * bool(kept)
    words = {
        "question": f"Delete {workflow}?",
        "explanation": f"{unfinished}Its history goes, and this cannot be undone. {staying}",
        "answer": f"Delete it and its {counted(counts.total(), 'job')}",
        "danger": True,
    }
    rest = reverse("tasks" if task_of(workflow) else "overview")
    return ask(request, forms.Form(posted(request)), do, workflow.get_absolute_url(), words, then=lambda: rest)


@form_page
def limits(request: Any, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.ACT)
    highest = lifecycle.highest_priority(request.user, workflow)
    form = forms.Limits(posted(request), initial=vars(workflow), highest_priority=highest)

    def do(answer: dict[str, Any]) -> str:
        lifecycle.set_limits(request.user, workflow, {name: answer[name] for name in form.changed_data})
        return f"Saved the limits of {workflow}."

    return ask(request, form, do, workflow.get_absolute_url(), {"question": "Limits and priority", "answer": "Save"})


@form_page
def share(request: Any, workflow_id: int) -> HttpResponse:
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
    form = forms.Share(posted(request), initial={"group": workflow.group})
    return ask(request, form, do, workflow.get_absolute_url(), words)


@page
def list_rules(request: Any, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.SEE_DETAILS)
    return render_tab(
        request,
        workflow,
        "rules",
        {
            "rules": rules.in_force(request.user, workflow),
            "subscriptions": workflow.subscriptions.order_by("email", "id"),
        },
    )


@form_page
def add_rule(request: Any, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.ACT)
    initial = {
        "problems": request.GET.getlist("problem"),
        **{key: request.GET.get(key) for key in ("exit_code", "log_matches")},
        **forms.factors(request.GET),
    }
    form = forms.NewRule(posted(request), initial=initial)

    def do(answer: dict[str, Any]) -> str:
        rule = rules.add(request.user, workflow, read_rule(form.given))
        return f"Added {rule}: {rule.flags}"

    words = {
        "question": "Add a rule",
        "explanation": "It resolves such problems without asking, those that there are now too.",
        "answer": "Add the rule",
    }
    return ask(request, form, do, reverse("rules", args=[workflow.id]), words, template="workflow/add_rule.html")


@button
def remove_rule(request: Any, workflow_id: int, rule_id: int) -> HttpResponse:
    rules.remove(request.user, find_workflow(request, workflow_id, Right.ACT), rule_id)
    messages.success(request, f"Removed rule {rule_id}.")
    return redirect("rules", workflow_id)

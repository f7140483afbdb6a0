"""A task's buttons: creating streams, setting throttles, and rolling back streams and process instances."""

from datetime import datetime
from functools import partial

from django.db.models import QuerySet
from django.http import HttpResponse
from django.urls import reverse

from workflows.errors import Invalid
from workflows.models import Job
from workflows.permissions import Right
from workflows.pipelines import actions
from workflows.pipelines.formats.variables import check_arguments
from workflows.pipelines.models import Process, Stream
from workflows.pipelines.statuses import Status
from workflows.pipelines.streams import creation
from workflows.pipelines.web import forms
from workflows.pipelines.web.filters import InstanceFilter, StreamFilter
from workflows.pipelines.web.views import find_task, named_process
from workflows.web.decorators import PageRequest, form_page, posted
from workflows.web.forms.confirmations import answered, once
from workflows.web.questions import Answer, Question, ask
from workflows.web.tables import csv_export
from workflows.web.tags import counted
from workflows.web.views.jobs import job_actions
from workflows.web.views.jobs.rollback import Chosen, ask_about_jobs, ask_with_preview

# Each stream is searched separately for what has failed.
MAX_SEARCHED = 10_000


@form_page
def create_streams(request: PageRequest, task_id: int) -> HttpResponse:
    workflow, node = find_task(request, task_id, Right.CHANGE_WHAT_RUNS)
    if node.parent:
        raise Invalid(f"{node.name} is a subtask, whose streams are created by a process")
    task = workflow.tasks.defer("xml").get(id=task_id)
    form = forms.NewStreams(task, posted(request))
    created: list[int] = []

    def act(answer: Answer) -> str:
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
    question = Question(f"Create a stream of {task}", "Create", explanation, template="pipelines/create.html")
    return ask(request, form, act, task.get_absolute_url(), question, then=then)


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

    def act(answer: Answer) -> str:
        actions.throttle(request.user, task, process.id if process else None, most := answer["most"])
        return f"Lifted the throttle of {name}." if most is None else f"Set the throttle of {name} to {most:,}."

    question = Question(f"Throttle {name}", "Save", f"{explanation} What has started goes on.")
    return ask(request, forms.Throttle(posted(request), initial={"most": now}), act, task.get_absolute_url(), question)


@form_page
def roll_back_instances(request: PageRequest, task_id: int) -> HttpResponse:
    workflow, task = find_task(request, task_id, Right.ACT)
    jobs: QuerySet[Job]
    if "matching" in request.GET:
        jobs = workflow.jobs.filter(id__in=csv_export.checked(InstanceFilter(request.GET, task)).values("job_id"))
    else:
        jobs = job_actions.selection(request, workflow)
    return ask_about_jobs(request, workflow, jobs, task.row.get_absolute_url())


@form_page
def roll_back_streams(request: PageRequest, task_id: int) -> HttpResponse:
    workflow, task = find_task(request, task_id, Right.ACT)
    if "matching" in request.GET:
        selected = csv_export.checked(StreamFilter(request.GET, task))
    else:
        selected = Stream.objects.filter(task_id=task.id, id__in=job_actions.ticked_ids(request, "stream"))
    minimum = request.GET.get("only") == "failed"

    streams = _chosen(selected, minimum=minimum)
    if answer := answered(request):
        asked = set(answer["counted"].ids)
        streams = [each for each in streams if each.id in asked and _rolled_back_at(each) <= answer["asked_at"]]
    subject = str(streams[0]) if len(streams) == 1 else f"{counted(len(streams), 'stream')} of {task.name}"
    roll_back = partial(actions.roll_back_streams, request.user, streams, minimum=minimum)
    chosen = Chosen([each.id for each in streams], f"what failed in {subject}" if minimum else subject, roll_back)
    return ask_with_preview(request, workflow, chosen, task.row.get_absolute_url(), {}, "pipelines/rollback.html")


def _chosen(selected: QuerySet[Stream], *, minimum: bool) -> list[Stream]:
    streams = selected.filter(latest=True).defer("arguments", "below").order_by("id")
    if not minimum:
        return list(streams)
    if len(found := list(streams.exclude(status=Status.SUCCESS)[: MAX_SEARCHED + 1])) > MAX_SEARCHED:
        raise Invalid(
            f"at most {MAX_SEARCHED:,} streams can be searched for what failed; roll back the FAILED instances"
        )
    return found


def _rolled_back_at(stream: Stream) -> datetime:
    """Return when the stream's present execution began."""
    return datetime.fromisoformat(stream.earlier[-1]["until"]) if stream.earlier else stream.created_at

"""Rolling back streams and process instances: the ticked ones, or all that match."""

from datetime import datetime
from functools import partial

from django.db.models import QuerySet
from django.http import HttpResponse

from workflows.errors import Invalid
from workflows.permissions import Right
from workflows.pipelines import actions
from workflows.pipelines.models import Stream
from workflows.pipelines.statuses import Status
from workflows.pipelines.web.filters import InstanceFilter, StreamFilter
from workflows.pipelines.web.views import find_task
from workflows.web.decorators import PageRequest, form_page
from workflows.web.forms.confirmations import answered
from workflows.web.tables import csv_export
from workflows.web.tags import counted
from workflows.web.views.jobs import job_actions
from workflows.web.views.jobs.rollback import Chosen, ask_about_jobs, ask_with_preview

# Each is searched by itself for what has failed.
MOST_SEARCHED = 10_000


@form_page
def of_instances(request: PageRequest, task_id: int) -> HttpResponse:
    workflow, task = find_task(request, task_id, Right.ACT)
    if "matching" in request.GET:
        jobs = workflow.jobs.filter(id__in=csv_export.checked(InstanceFilter(request.GET, task)).values("job_id"))
    else:
        jobs = job_actions.selection(request, workflow)
    return ask_about_jobs(request, workflow, jobs, task.row.get_absolute_url())


@form_page
def of_streams(request: PageRequest, task_id: int) -> HttpResponse:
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
    chosen = Chosen(
        [each.id for each in streams],
        f"what failed in {subject}" if minimum else subject,
        partial(actions.roll_back_streams, request.user, streams, minimum=minimum),
    )
    return ask_with_preview(request, workflow, chosen, task.row.get_absolute_url(), {}, "pipelines/rollback.html")


def _chosen(selected: QuerySet[Stream], *, minimum: bool) -> list[Stream]:
    streams = selected.filter(latest=True).defer("arguments", "below").order_by("id")
    if not minimum:
        return list(streams)
    if len(found := list(streams.exclude(status=Status.SUCCESS)[: MOST_SEARCHED + 1])) > MOST_SEARCHED:
        raise Invalid(
            f"at most {MOST_SEARCHED:,} streams can be searched for what failed; roll back the FAILED instances"
        )
    return found


def _rolled_back_at(stream: Stream) -> datetime:
    """When its present execution began."""
    return datetime.fromisoformat(stream.earlier[-1]["until"]) if stream.earlier else stream.created_at

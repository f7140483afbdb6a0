"""The history of one workflow, and of all that the viewer may see."""

from django.db.models import Exists, OuterRef, QuerySet, Sum
from django.http import HttpResponse

from workflows.models import Event
from workflows.permissions import Right
from workflows.reports.breakdowns import MANY_JOBS
from workflows.web import filters, tables
from workflows.web.decorators import Context, PageRequest, page
from workflows.web.tables.paging import searched_by_key
from workflows.web.views import find_workflow, render_system, render_tab


@page
def of_workflow(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.SEE_DETAILS)
    events = workflow.events.all()
    return render_tab(request, workflow, "history", _listing(request, events, events, "workflow"))


@page
def of_everyone(request: PageRequest) -> HttpResponse:
    workflows = filters.detailed_workflows(request.user)
    if (workflows.aggregate(jobs=Sum("summary__jobs", default=0))["jobs"]) <= MANY_JOBS:
        # The index on workflows finds these few events, however many others came since.
        events = Event.objects.filter(workflow_id__in=list(workflows.values_list("id", flat=True)))
        return render_system(request, "history", _listing(request, events, events))
    events = Event.objects.filter(Exists(workflows.filter(id=OuterRef("workflow_id"))))
    return render_system(request, "history", _listing(request, Event.objects.all(), events))


def _listing(request: PageRequest, searched: QuerySet[Event], events: QuerySet[Event], *left_out: str) -> Context:
    filterset = filters.EventFilter(request.GET, events)
    context = searched_by_key(request, searched, filterset.rows)
    shown = Event.objects.filter(id__in=context["ids"]).prefetch_related("workflow", "job").order_by("-id")
    return {**context, "filters": filterset, "table": tables.EventTable(list(shown), exclude=left_out)}

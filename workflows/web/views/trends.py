"""The pages of trends, and the JSON from which they draw their plots."""

from datetime import datetime
from typing import NamedTuple

from django.contrib.auth import get_user_model
from django.http import HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from sites.models import Sample, Site
from sites.samples import Key
from workflows.errors import Invalid
from workflows.models import Workflow
from workflows.permissions import Right, may
from workflows.reports import usage
from workflows.reports.trends import EVERYTHING, PERIODS, Series, period_since
from workflows.web.decorators import Context, PageRequest, page
from workflows.web.plots import PLOTS, Plot, as_json
from workflows.web.views import find_workflow, render_tab

Scope = Sample.Scope
MAX_REFRESHED = 500


class Subject(NamedTuple):
    """What the plots are about: everything, a site, a user or a workflow."""

    key: Key
    query: dict[str, object]
    since: datetime | None = None

    @property
    def plots(self) -> dict[str, Plot]:
        return {name: plot for name, plot in PLOTS.items() if self.key[0] in plot.scopes}


def _of(workflow: Workflow) -> Subject:
    return Subject((Scope.WORKFLOW, workflow.id), {"workflow": workflow.id}, workflow.created_at)


def _subject(request: PageRequest) -> Subject:
    if (workflow_id := request.GET.get("workflow", "")).isascii() and workflow_id.isdecimal():
        return _of(find_workflow(request, int(workflow_id[:18]), Right.SEE_COUNTS))
    if name := request.GET.get("site"):
        return Subject((Scope.SITE, get_object_or_404(Site, name=name).id), {"site": name})
    if name := request.GET.get("user"):
        return Subject((Scope.USER, get_object_or_404(get_user_model(), username=name).pk), {"user": name})
    return Subject(EVERYTHING, {})


def chosen_period(request: PageRequest) -> str:
    """Return the name of the period in the query string, or an empty string."""
    if (name := request.GET.get("period", "")) and name not in PERIODS:
        raise Invalid(f"the period must be one of: {', '.join(PERIODS)}")
    return name


def _period(request: PageRequest, subject: Subject) -> str:
    if name := chosen_period(request):
        return name
    # A new installation has only its first hour to show.
    since = subject.since or Workflow.objects.order_by("id").values_list("created_at", flat=True).first()
    fitting = period_since(since) if since else "hour"
    return fitting if subject.since or fitting in ("hour", "6h") else "day"


def _context(request: PageRequest, subject: Subject) -> Context:
    period = _period(request, subject)
    source = reverse("plots", query=subject.query | {"period": period})
    return {"periods": PERIODS, "period": period, "plots": subject.plots, "source": source}


@page
def of_everything(request: PageRequest) -> HttpResponse:
    subject = _subject(request)
    owners = get_user_model().objects.filter(id__in=Workflow.objects.listed().values("owner_id"))
    choices = {"sites": Site.objects.order_by("name__natural"), "users": owners.order_by("username__natural")}
    context = {"section": "trends", "chosen": subject.query, **choices, **_context(request, subject)}
    return render(request, "trends.html", context)


@page
def of_workflow(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.SEE_COUNTS)
    # A refresh reads the attempts only while they are few.
    is_cheap = not request.htmx or workflow.summary.attempts <= MAX_REFRESHED
    kinds = usage.by_kind(workflow) if is_cheap and may(request.user, Right.SEE_DETAILS, workflow) else None
    return render_tab(request, workflow, "trends", {"kinds": kinds, **_context(request, _of(workflow))})


@page
def figures(request: PageRequest) -> JsonResponse:
    """Return the subject's figures. The parameter `plot` asks for only some."""
    subject = _subject(request)
    series = Series(subject.key, PERIODS[_period(request, subject)], subject.since)
    wanted, known = request.GET.getlist("plot"), subject.plots
    return as_json({name: plot.make(series) for name, plot in known.items() if not wanted or name in wanted})

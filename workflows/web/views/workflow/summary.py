"""The Summary and Graph tabs, and the counts by tag."""

from django.http import HttpResponse

from workflows.models import Workflow
from workflows.permissions import Right, may
from workflows.reports import breakdowns, bundling, graph
from workflows.reports.breakdowns import MANY_JOBS
from workflows.reports.diagnosis import diagnose
from workflows.web import pages
from workflows.web.decorators import Context, PageRequest, page
from workflows.web.plots import drawing
from workflows.web.views import find_workflow, render_tab

REASONS_SHOWN = 8
PARTS_SHOWN = 12
TAG_VALUES_SHOWN = 200
FOLDS = {"job": "Each job", "name": "By name", "phase": "By phase"}


@page
def summary(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.SEE_COUNTS)
    plugin = pages.of(workflow)
    context: Context = {
        "phases": breakdowns.by_phase(workflow, PARTS_SHOWN),
        "sites": breakdowns.by_site(workflow),
        "large": workflow.summary.jobs > MANY_JOBS,
    }
    if may(request.user, Right.SEE_DETAILS, workflow):
        reasons, context["suggestion"] = diagnose(workflow), bundling.suggest(workflow)
        context |= {"reasons": reasons[:REASONS_SHOWN], "more_reasons": len(reasons[REASONS_SHOWN:])}
        context |= {} if context["large"] or not plugin.shows_tags else _tags(request, workflow, PARTS_SHOWN)
    template, more = plugin.summary_page(request, workflow) or ("", {})
    return render_tab(request, workflow, "summary", context | more, template)


@page
def tags(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.SEE_DETAILS)
    large = workflow.summary.jobs > MANY_JOBS
    only_totals = large and "whole" not in request.GET
    found = _tag_totals(request, workflow) if only_totals else _tags(request, workflow, TAG_VALUES_SHOWN)
    return render_tab(request, workflow, "tags", {"large": large, **found})


def _tag_totals(request: PageRequest, workflow: Workflow) -> Context:
    if not (names := breakdowns.first_tag_names(workflow)):
        return {}
    name = wanted if (wanted := request.GET.get("by")) in names else names[0]
    totals = breakdowns.tag_totals(workflow, name, TAG_VALUES_SHOWN + 1)
    return {"tag_names": names, "tag": name, "totals": totals[:TAG_VALUES_SHOWN], "more": totals[TAG_VALUES_SHOWN:]}


def _tags(request: PageRequest, workflow: Workflow, most: int) -> Context:
    if not (names := breakdowns.tag_names(workflow)):
        return {}
    name = wanted if (wanted := request.GET.get("by")) in names else next(iter(names))
    return {"tag_names": names, "tag": name, "tag_values": names[name], "tags": breakdowns.by_tag(workflow, name, most)}


@page
def dependency_graph(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.SEE_COUNTS)
    if own := pages.of(workflow).graph_page(request, workflow):
        return render_tab(request, workflow, "graph", own.context, own.template)
    wanted = request.GET["fold"] if request.GET.get("fold") in FOLDS else ""
    fold, found = graph.fitting(workflow, wanted)
    context = {
        "folds": FOLDS,
        "fold": fold,
        "too_large": wanted not in ("", fold),
        "drawing": drawing.draw(found) if found.nodes else None,
        "live": fold == "phase" or workflow.summary.jobs <= MANY_JOBS,
    }
    return render_tab(request, workflow, "graph", context)

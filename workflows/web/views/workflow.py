"""The pages that show a workflow as a whole."""

from typing import Any

from django.http import HttpResponse

from workflows.models import Workflow
from workflows.permissions import Right, may
from workflows.pipelines import tree
from workflows.pipelines.models import KIND
from workflows.pipelines.web import processes
from workflows.reports import breakdowns, graph
from workflows.reports.breakdowns import MANY_JOBS
from workflows.reports.diagnosis import diagnose
from workflows.wdl.models import KIND as WDL
from workflows.wdl.web import runs
from workflows.web import drawing
from workflows.web.request import PageRequest
from workflows.web.views import find_workflow, page, render_tab

REASONS_SHOWN = 8
PARTS_SHOWN = 12
TAG_VALUES_SHOWN = 200
FOLDS = {"job": "Each job", "name": "By name", "phase": "By phase"}


@page
def summary(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.SEE_COUNTS)
    context: dict[str, Any] = {
        "phases": breakdowns.by_phase(workflow, PARTS_SHOWN),
        "sites": breakdowns.by_site(workflow),
        "large": workflow.summary.jobs > MANY_JOBS,
    }
    if may(request.user, Right.SEE_DETAILS, workflow):
        reasons = diagnose(workflow)
        context |= {"reasons": reasons[:REASONS_SHOWN], "more_reasons": len(reasons[REASONS_SHOWN:])}
        context |= {} if context["large"] or workflow.kind == WDL else _tags(request, workflow, PARTS_SHOWN)
    if workflow.kind == WDL:
        return render_tab(request, workflow, "summary", context | runs.overview(request, workflow), "wdl")
    return render_tab(request, workflow, "summary", context)


@page
def tags(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.SEE_DETAILS)
    large = workflow.summary.jobs > MANY_JOBS
    found = (
        _tag_totals(request, workflow)
        if large and "whole" not in request.GET
        else _tags(request, workflow, TAG_VALUES_SHOWN)
    )
    return render_tab(request, workflow, "tags", {"large": large, **found})


def _tag_totals(request: PageRequest, workflow: Workflow) -> dict[str, Any]:
    if not (names := breakdowns.first_tag_names(workflow)):
        return {}
    name = wanted if (wanted := request.GET.get("by")) in names else names[0]
    totals = breakdowns.tag_totals(workflow, name, TAG_VALUES_SHOWN + 1)
    return {"tag_names": names, "tag": name, "totals": totals[:TAG_VALUES_SHOWN], "more": totals[TAG_VALUES_SHOWN:]}


def _tags(request: PageRequest, workflow: Workflow, most: int) -> dict[str, Any]:
    if not (names := breakdowns.tag_names(workflow)):
        return {}
    name = wanted if (wanted := request.GET.get("by")) in names else next(iter(names))
    return {"tag_names": names, "tag": name, "tag_values": names[name], "tags": breakdowns.by_tag(workflow, name, most)}


@page
def dependency_graph(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.SEE_COUNTS)
    if workflow.kind == KIND:
        context = processes.describe(workflow, tree.of(workflow).top)
        return render_tab(request, workflow, "graph", context)
    if workflow.kind == WDL:
        return render_tab(request, workflow, "graph", runs.overview(request, workflow), "wdl")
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

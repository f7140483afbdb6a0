"""The views. This module has what they share: finding a workflow, and rendering a page under a heading with tabs."""

from collections.abc import Callable
from typing import TypeVar

from django.core.cache import cache
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render

from workflows import plugins
from workflows.actions import lifecycle
from workflows.models import Workflow
from workflows.permissions import Right, may, require
from workflows.reports.breakdowns import MANY_JOBS
from workflows.state import summaries
from workflows.web import pages
from workflows.web.decorators import Context, PageRequest

T = TypeVar("T")
CACHED_SECONDS = 10


def find_workflow(request: PageRequest, workflow_id: int, right: Right) -> Workflow:
    """Return the workflow if the viewer has the right, and record that it was used."""
    workflows = Workflow.objects.listed().select_related("owner", "group", "site", "summary")
    workflow = get_object_or_404(workflows, id=workflow_id)
    require(request.user, right, workflow)
    # A visit by someone who cannot act on the workflow does not bring it back from the archive.
    if may(request.user, Right.ACT, workflow):
        lifecycle.mark_used(workflow)
    return workflow


def rights(request: PageRequest, workflow: Workflow) -> dict[str, bool]:
    return {right.name.lower(): may(request.user, right, workflow) for right in Right}


def render_tab(
    request: PageRequest, workflow: Workflow, tab: str, context: Context, template: str = ""
) -> HttpResponse:
    """Render a page under a workflow's heading. The template is workflow/TAB.html unless another is given."""
    counts, plugin = summaries.count(workflow.id), pages.of(workflow)
    frame = {
        "section": "workflows",
        "tab": tab,
        "workflow": workflow,
        "plugin": plugin,
        "counts": counts,
        "standing": plugin.standing(workflow, counts),
        "finish": summaries.estimated_finish(workflow, counts),
        "may": rights(request, workflow),
        "ordered_by_files": plugins.of(workflow).ordered_by_files,
        **plugin.heading_context(request, workflow, context),
    }
    return render(request, template or f"workflow/{tab}.html", frame | context)


def render_system(request: PageRequest, tab: str, context: Context) -> HttpResponse:
    frame = {"section": "system", "tab": tab, "may_operate": may(request.user, Right.OPERATE)}
    return render(request, f"system/{tab}.html", frame | context)


def cached_counts(workflow: Workflow, key: str, count: Callable[[], T]) -> T:
    """Return `count()`. In a large workflow, where counting is slow, a result is reused for some seconds."""
    if workflow.summary.jobs <= MANY_JOBS:
        return count()
    counts = cache.get_or_set(f"totals:{workflow.created_at.timestamp()}:{key}", count, CACHED_SECONDS)
    assert counts is not None
    return counts

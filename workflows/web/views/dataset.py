"""One dataset: its versions, where they lie, what made them, and their lineage."""

from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from transfers.catalog import tree
from transfers.catalog.models import Dataset
from workflows.datasets import actions, relatives
from workflows.models import Attempt, Origin
from workflows.permissions import Right, may
from workflows.web.request import PageRequest
from workflows.web.tags import counted
from workflows.web.views import button, page, way_back
from workflows.web.views.catalog import trail, typed

VERSIONS_SHOWN = 50
RELATIVES_SHOWN = 100
INPUTS_SHOWN = 20


@page
def show(request: PageRequest, dataset_id: int) -> HttpResponse:
    with actions.reading(request.user):
        dataset = get_object_or_404(Dataset.objects.select_related("container", "owner"), id=dataset_id)
        number = request.GET.get("version", "")
        version = tree.version(f"{dataset.path};v={number}" if number else dataset.path)
    origin = Origin.objects.filter(products__version=version).select_related("owner").first()
    context = {
        "section": "catalog",
        "dataset": dataset,
        "version": version,
        "trail": trail(dataset.path),
        "items": typed(version.metadata),
        "locations": version.locations.order_by("-master", "site"),
        "versions": dataset.versions.select_related("product__origin").order_by("-number")[:VERSIONS_SHOWN],
        "version_count": dataset.versions.count(),
        "ancestors": relatives.ancestors(version, most=RELATIVES_SHOWN),
        "descendants": relatives.descendants(version, most=RELATIVES_SHOWN),
        **(_made_by(request, origin) if origin else {}),
    }
    return render(request, "catalog/dataset.html", context)


def _made_by(request: PageRequest, origin: Origin) -> dict[str, Any]:
    attempt = Attempt.objects.filter(id=origin.attempt_id, workflow__listed=True).select_related("workflow").first()
    details = bool(attempt and may(request.user, Right.SEE_DETAILS, attempt.workflow))
    inputs = origin.ingredients.exclude(path="").order_by("id")
    if not details and not may(request.user, Right.SEE_FILES, origin.owner):
        inputs = inputs.none()
    return {
        "origin": origin,
        "attempt": attempt,
        "details": details,
        "inputs": inputs[:INPUTS_SHOWN],
        "more_inputs": max(inputs.count() - INPUTS_SHOWN, 0),
    }


@button
def rescan(request: PageRequest, dataset_id: int) -> HttpResponse:
    dataset = get_object_or_404(Dataset, id=dataset_id)
    messages.success(
        request, f"The crawler will look at {counted(actions.rescan(request.user, dataset.path), 'file')}."
    )
    return redirect(way_back(request, dataset.get_absolute_url()))

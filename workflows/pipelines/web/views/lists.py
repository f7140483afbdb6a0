"""The lists of a task's streams and process instances. They are never counted, since there may be a million."""

from collections.abc import Callable
from functools import partial

from django.db.models import Model, QuerySet
from django.http import HttpResponse, HttpResponseBase

from workflows.models import Workflow
from workflows.permissions import Right, may
from workflows.pipelines.web import tables, totals
from workflows.pipelines.web.filters import InstanceFilter, OfOneTask, StreamFilter
from workflows.pipelines.web.views import find_task, render_tab
from workflows.web.decorators import Context, PageRequest, page
from workflows.web.tables import csv_export
from workflows.web.tables.paging import paged_by_key
from workflows.web.views.jobs.lists import has_ended


@page
def streams(request: PageRequest, task_id: int) -> HttpResponse:
    workflow, task = find_task(request, task_id, Right.SEE_COUNTS)
    context = _page(request, workflow, StreamFilter(request.GET, task), stream_table)
    context["streams"] = totals.of_own_streams(workflow, task.id)
    return render_tab(request, workflow, task, "streams", context)


@page
def instances(request: PageRequest, task_id: int) -> HttpResponse:
    workflow, task = find_task(request, task_id, Right.SEE_COUNTS)
    context = _page(request, workflow, InstanceFilter(request.GET, task), instance_table)
    return render_tab(request, workflow, task, "instances", context)


def _page(request: PageRequest, workflow: Workflow, filterset: OfOneTask, make_table: Callable[..., object]) -> Context:
    found = paged_by_key(request, filterset.rows, rising="order" in filterset.in_use)
    return {"filters": filterset, "table": make_table(request, workflow, found["ids"]), **found}


def stream_table(request: PageRequest, workflow: Workflow, ids: list[int], *left_out: str) -> tables.StreamTable:
    return tables.StreamTable(list(tables.streams(ids).values()), exclude=[*left_out, *_hidden(request, workflow)])


def instance_table(request: PageRequest, workflow: Workflow, ids: list[int], *left_out: str) -> tables.InstanceTable:
    shown, visible = list(tables.instances(workflow, ids).values()), may(request.user, Right.SEE_DETAILS, workflow)
    for each in shown:
        tick_id = each.job_id if has_ended(workflow, each.job) else None
        vars(each).update(visible=visible, label=each.job.name, tick_id=tick_id)
    return tables.InstanceTable(shown, exclude=[*left_out, *_hidden(request, workflow)])


def _hidden(request: PageRequest, workflow: Workflow) -> list[str]:
    needs = {Right.SEE_DETAILS: tables.DETAILS, Right.ACT: ["tick"]}
    return [column for right, columns in needs.items() if not may(request.user, right, workflow) for column in columns]


@page
def streams_as_csv(request: PageRequest, task_id: int) -> HttpResponseBase:
    workflow, task = find_task(request, task_id, Right.SEE_COUNTS)
    columns = tables.stream_columns(details=may(request.user, Right.SEE_DETAILS, workflow))
    rows = _as_shown(StreamFilter(request.GET, task))
    return csv_export.of_rows(f"{task.name}-streams", rows, columns, tables.streams)


@page
def instances_as_csv(request: PageRequest, task_id: int) -> HttpResponseBase:
    workflow, task = find_task(request, task_id, Right.SEE_COUNTS)
    columns = tables.instance_columns(details=may(request.user, Right.SEE_DETAILS, workflow))
    rows = _as_shown(InstanceFilter(request.GET, task))
    return csv_export.of_rows(f"{task.name}-instances", rows, columns, partial(tables.instances, workflow))


@page
def stream_ids(request: PageRequest, task_id: int) -> HttpResponse:
    _, task = find_task(request, task_id, Right.SEE_COUNTS)
    return _paths(StreamFilter(request.GET, task), "path")


@page
def instance_ids(request: PageRequest, task_id: int) -> HttpResponse:
    """List the paths of the instances' streams, which are what the `pipeline` command takes."""
    _, task = find_task(request, task_id, Right.SEE_COUNTS)
    return _paths(InstanceFilter(request.GET, task), "stream__path")


def _as_shown(filterset: OfOneTask) -> QuerySet[Model]:
    return csv_export.checked(filterset).order_by("id" if "order" in filterset.in_use else "-id")


def _paths(filterset: OfOneTask, field: str) -> HttpResponse:
    paths = dict.fromkeys(_as_shown(filterset).values_list(field, flat=True).iterator(10_000))
    return HttpResponse("".join(f"{path}\n" for path in paths), content_type="text/plain; charset=utf-8")

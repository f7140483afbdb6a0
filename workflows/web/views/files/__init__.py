"""The pages of transfers, staged files and tape. This module has what they share."""

from typing import Any

from django.db.models import Count, Q, QuerySet, Sum
from django.http import HttpResponse
from django.shortcuts import render
from django.utils import timezone

from transfers.models import MoverTask, Transfer
from workflows.permissions import Right, may
from workflows.web.decorators import Context, PageRequest
from workflows.web.filters.files import FileFilters
from workflows.web.tables.files import MoverTaskTable
from workflows.web.tables.paging import paged

TASKS_SHOWN = 5
AMOUNT = {"files": Count("id"), "bytes": Sum("size", default=0)}


def render_files(request: PageRequest, tab: str, filterset: FileFilters, context: Context) -> HttpResponse:
    common = {name: value for name, value in filterset.in_use.items() if name in FileFilters.base_filters}
    frame = {"section": "files", "tab": tab, "filters": filterset, "whose": common}
    return render(request, f"files/{tab}.html", frame | context)


def task_table(request: PageRequest, among: Q) -> MoverTaskTable:
    tasks = MoverTask.objects.filter(among).select_related("login__site", "login__user").order_by("id")
    shown = paged(request, table := MoverTaskTable(tasks, prefix="tasks-"), TASKS_SHOWN)
    active: QuerySet[Any] = Transfer.objects.filter(task__in=shown).values_list("task_id")
    left = dict(active.annotate(files=Count("id", filter=Q(state=Transfer.State.ACTIVE))))
    for task in shown:
        task.files_left = left.get(task.id)
        task.rate = task.bytes_moved / max((timezone.now() - task.started_at).total_seconds(), 1)
        # A mover task serves all of a login's workflows, and its note may name the files of any.
        task.visible = may(request.user, Right.SEE_DETAILS, task.login.user)
    return table

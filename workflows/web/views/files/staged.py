"""The staged copies, and how full each storage is."""

from django.db.models import Count, Q, Sum
from django.http import HttpResponse, HttpResponseBase

from sites.models import Storage
from transfers.models import StagedCopy
from transfers.quotas import storage_quota
from workflows.actions.sites.storages import existing as existing_storages
from workflows.permissions import Right, may
from workflows.web import badges
from workflows.web.decorators import PageRequest, page
from workflows.web.filters.files import CopyFilter, pins
from workflows.web.tables import csv_export
from workflows.web.tables.files import CopyTable, StorageTable
from workflows.web.tables.paging import paged
from workflows.web.views.files import render_files

STORAGES_SHOWN = 8


@page
def listing(request: PageRequest) -> HttpResponse:
    filterset = CopyFilter(request.GET, request.user)
    # With a join, the database would read the related rows for every copy that it skips or sorts.
    copies = filterset.rows.prefetch_related("file", "storage", "login__site", "login__user")
    _mark(paged(request, table := CopyTable(copies)))
    total = filterset.rows.aggregate(files=Count("id"), bytes=Sum("file__size", default=0))
    context = {"table": table, "total": total, "storages": _storages(request, filterset)}
    return render_files(request, "staged", filterset, context)


def _mark(copies: list[StagedCopy]) -> None:
    pinned = set(pins().filter(copy__in=copies).values_list("copy_id", flat=True).distinct())
    for copy in copies:
        vars(copy).update(pinned=copy.id in pinned, standing=badges.OF_COPIES[StagedCopy.State(copy.state)])


def _storages(request: PageRequest, filterset: CopyFilter) -> StorageTable:
    storages = existing_storages().order_by("-jammed", "site__name", "scope", "name")
    if not may(request.user, Right.OPERATE):
        storages = storages.filter(Q(user=None) | Q(user_id__in=request.user.account_ids))
    if site := filterset.given.get("site"):
        storages = storages.filter(site__name=site)
    if user := filterset.given.get("user"):
        storages = storages.filter(Q(user=None) | Q(user__username=user))
    measure(paged(request, table := StorageTable(storages, prefix="storage-"), STORAGES_SHOWN))
    return table


def measure(storages: list[Storage]) -> None:
    """Set each storage's `used` to its bytes in use."""
    used = storage_quota.used([storage.id for storage in storages])
    for storage in storages:
        vars(storage).update(used=used.get(storage.id, 0))


@page
def as_csv(request: PageRequest) -> HttpResponseBase:
    filterset = CopyFilter(request.GET, request.user)

    def fetch(ids: list[int]) -> dict[int, StagedCopy]:
        found = StagedCopy.objects.select_related("file", "storage", "login__site", "login__user").in_bulk(ids)
        _mark(list(found.values()))
        return found

    return csv_export.of_rows("staged", csv_export.as_shown(request, filterset, CopyTable), csv_export.COPIES, fetch)

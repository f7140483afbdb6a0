"""Paging of lists, by page number or by key."""

from typing import Any

from django.core.paginator import EmptyPage
from django.db.models import QuerySet
from django_tables2 import LazyPaginator, RequestConfig

from sites.db.planner import in_id_order
from workflows.formats.values import MAX_BIG_INT
from workflows.web.decorators import PageRequest

ROWS = 50
MOST_ROWS = 500
LAST_PAGE = 10**7
MOST_SEARCHED = 50_000


def paged(request: PageRequest, table: Any, rows: int = ROWS) -> list[Any]:
    """Sort and page the table as the address says, and return the records that it shows."""
    RequestConfig(request, paginate=False).configure(table)
    return paginated(request, table, rows)


def paginated(request: PageRequest, table: Any, rows: int = ROWS) -> list[Any]:
    """For a table that has its order."""
    table.request = request
    rows = _number(request, table.prefixed_per_page_field, rows, MOST_ROWS)
    number = _number(request, table.prefixed_page_field, 1, LAST_PAGE)
    try:
        # LazyPaginator does not count the rows, of which there may be a million.
        table.paginate(LazyPaginator, rows, number)
    except EmptyPage:
        table.paginate(LazyPaginator, rows, 1)
    return [row.record for row in table.paginated_rows]


def paged_by_key(request: PageRequest, rows: QuerySet[Any], *, rising: bool = False) -> dict[str, Any]:
    """The ids of a page of rows, and where its neighbours begin. The last page costs no more than the first."""
    size = _number(request, "per_page", ROWS, MOST_ROWS)
    after, before = (_number(request, name, 0, MAX_BIG_INT) for name in ("past", "up_to"))
    upwards, edge = rising != bool(before), before or after
    beyond = rows.filter(**{"id__gt" if upwards else "id__lt": edge}) if edge else rows
    found = list(beyond.order_by("id" if upwards else "-id").values_list("id", flat=True)[: size + 1])
    ids, more = found[:size][:: -1 if before else 1], len(found) > size
    return {
        "ids": ids,
        "previous": ids[0] if ids and (more if before else after) else None,
        "next": ids[-1] if ids and (before or more) else None,
    }


def searched_by_key(request: PageRequest, rows: QuerySet[Any], matching: QuerySet[Any]) -> dict[str, Any]:
    """As `paged_by_key`, newest first, for a filter that no index serves. A page searches only so many rows."""
    after, before = (_number(request, name, 0, MAX_BIG_INT) for name in ("past", "up_to"))
    rows, matching = in_id_order(rows), in_id_order(matching)
    if "whole" in request.GET:
        return paged_by_key(request, matching)
    ahead = (
        rows.filter(id__gt=before).order_by("id")
        if before
        else rows.filter(id__lt=after or MAX_BIG_INT).order_by("-id")
    )
    if not (edges := list(ahead.values_list("id", flat=True)[MOST_SEARCHED - 1 : MOST_SEARCHED + 1])[:-1]):
        return paged_by_key(request, matching)
    found = paged_by_key(request, matching.filter(**{"id__lte" if before else "id__gte": edges[0]}))
    onwards, back = ("previous", "next") if before else ("next", "previous")
    found[back] = found[back] or before or after or None
    return found if found[onwards] else found | {onwards: edges[0], "searched": MOST_SEARCHED}


def _number(request: PageRequest, name: str, default: int, most: int) -> int:
    try:
        return min(max(int(request.GET[name]), 1), most)
    except (KeyError, ValueError):
        return default

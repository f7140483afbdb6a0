"""Paging of lists, by page number or by key."""

from typing import Any, NotRequired, TypedDict

from django.core.paginator import EmptyPage
from django.db.models import Model, QuerySet
from django_tables2 import LazyPaginator, RequestConfig

from sites.db.planner import in_id_order
from workflows.formats.values import MAX_BIG_INT
from workflows.web.decorators import PageRequest
from workflows.web.tables import Table

ROWS = 50
MAX_ROWS = 500
LAST_PAGE = 10**7
MAX_SEARCHED = 50_000


class KeyPage(TypedDict):
    ids: list[int]
    # The ids from which the neighbouring pages go on.
    previous: int | None
    next: int | None
    # How many rows were searched, if the search ended before the page was full.
    searched: NotRequired[int]


def paged(request: PageRequest, table: Table, rows: int = ROWS, *, is_sorted: bool = False) -> list[Any]:
    """Sort and page the table as the query string says, and return the records that it shows."""
    if not is_sorted:
        RequestConfig(request, paginate=False).configure(table)
    table.request = request
    rows = _number(request, table.prefixed_per_page_field, rows, MAX_ROWS)
    number = _number(request, table.prefixed_page_field, 1, LAST_PAGE)
    try:
        # LazyPaginator does not count the rows, of which there may be a million.
        table.paginate(LazyPaginator, rows, number)
    except EmptyPage:
        table.paginate(LazyPaginator, rows, 1)
    return [row.record for row in table.paginated_rows]


def paged_by_key(request: PageRequest, rows: QuerySet[Model], *, rising: bool = False) -> KeyPage:
    """Return a page of rows that begins at an id. Unlike with an offset, the last page costs no more than the first."""
    size = _number(request, "per_page", ROWS, MAX_ROWS)
    after, before = (_number(request, name, 0, MAX_BIG_INT) for name in ("past", "up_to"))
    upwards, edge = rising != bool(before), before or after
    beyond = rows.filter(**{"id__gt" if upwards else "id__lt": edge}) if edge else rows
    found = list(beyond.order_by("id" if upwards else "-id").values_list("pk", flat=True)[: size + 1])
    ids, more = found[:size][:: -1 if before else 1], len(found) > size
    return {
        "ids": ids,
        "previous": ids[0] if ids and (more if before else after) else None,
        "next": ids[-1] if ids and (before or more) else None,
    }


def searched_by_key(request: PageRequest, rows: QuerySet[Model], matching: QuerySet[Model]) -> KeyPage:
    """As `paged_by_key`, newest first, for a filter that no index serves. One page searches MAX_SEARCHED rows."""
    after, before = (_number(request, name, 0, MAX_BIG_INT) for name in ("past", "up_to"))
    rows, matching = in_id_order(rows), in_id_order(matching)
    if "whole" in request.GET:
        return paged_by_key(request, matching)
    older = rows.filter(id__lt=after or MAX_BIG_INT).order_by("-id")
    ahead = rows.filter(id__gt=before).order_by("id") if before else older
    if not (edges := list(ahead.values_list("pk", flat=True)[MAX_SEARCHED - 1 : MAX_SEARCHED + 1])[:-1]):
        return paged_by_key(request, matching)
    found = paged_by_key(request, matching.filter(**{"id__lte" if before else "id__gte": edges[0]}))
    if before:
        found["next"] = found["next"] or before
        return found if found["previous"] else found | {"previous": edges[0], "searched": MAX_SEARCHED}
    found["previous"] = found["previous"] or after or None
    return found if found["next"] else found | {"next": edges[0], "searched": MAX_SEARCHED}


def _number(request: PageRequest, name: str, default: int, most: int) -> int:
    try:
        return min(max(int(request.GET[name]), 1), most)
    except (KeyError, ValueError):
        return default

"""Paging of lists, by page number or by key."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NotRequired, TypedDict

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
LAST = "last"
KEYED_PAGE = re.compile(
    r"(?P<number>-?[0-9]{1,7})\.(?P<way>after|before)\.(?P<id>[0-9]{1,18})\.(?P<value>.*)", re.DOTALL
)


class KeyPage(TypedDict):
    ids: list[int]
    # The ids from which the neighbouring pages go on.
    previous: int | None
    next: int | None
    last: str
    # How many rows were searched, if the search ended before the page was full.
    searched: NotRequired[int]


class Key(NamedTuple):
    """A row's place in a sorted list."""

    value: Any
    id: int


@dataclass(frozen=True)
class Span:
    """Some rows of a sorted list: `size` of them, past a key or else past `skip` rows, from its start or its end."""

    size: int
    backwards: bool = False
    after: Key | None = None
    skip: int = 0

    def beyond(self, field: str) -> str:
        return f"{field}__lt" if self.backwards else f"{field}__gt"

    def ordering(self, field: str) -> str:
        return f"-{field}" if self.backwards else field

    def of(self, ordered: QuerySet[Any, Any]) -> QuerySet[Any, Any]:
        return (ordered.reverse() if self.backwards else ordered)[self.skip : self.skip + self.size]


class SortedList(NamedTuple):
    read: Callable[[Span], list[Key]]
    # The number of rows, or 0 if they were not counted.
    total: int
    # The type of a key's value, or None if `read` takes no keys.
    key_type: type[int | str] | None


@dataclass
class Page:
    """A page of a SortedList, with what parts/table.html needs. The neighbours' numbers carry keys."""

    keys: list[Key]
    # A list that was not counted has negative numbers, from its end, once its last page was asked for.
    number: int
    has_previous: bool
    has_next: bool
    has_keys: bool
    object_list: Sequence[object] = ()
    last_page_number = LAST

    @property
    def previous_page_number(self) -> str:
        return self._address(self.number - 1, "before", self.keys[0])

    @property
    def next_page_number(self) -> str:
        return self._address(self.number + 1 or -1, "after", self.keys[-1])

    def _address(self, number: int, way: str, key: Key) -> str:
        return f"{number}.{way}.{key.id}.{key.value}" if self.has_keys else str(number)


def page_of(request: PageRequest, rows: SortedList) -> Page:
    """Return the page that the query string asks for. One that is given by a key costs the same wherever it lies."""
    size, asked = _number(request, "per_page", ROWS, MAX_ROWS), request.GET.get("page", "")
    last = math.ceil(rows.total / size) or -1
    if keyed := KEYED_PAGE.fullmatch(asked):
        number, backwards = int(keyed["number"]) or 1, keyed["way"] == "before"
        if rows.key_type is str or (rows.key_type and re.fullmatch("-?[0-9]{1,18}", keyed["value"])):
            found = rows.read(Span(size + 1, backwards, Key(rows.key_type(keyed["value"]), int(keyed["id"]))))
            keys, more = found[:size], len(found) > size
            if more if backwards else keys:
                # Rows come and go, so the number is only as good as the count of the steps that led here.
                return Page(
                    keys[::-1] if backwards else keys, 2 if number == 1 else number, True, backwards or more, True
                )
            number = 1 if backwards else last
    else:
        number = last if asked == LAST else _number(request, "page", 1, LAST_PAGE)
    page = _numbered(rows, number, size)
    return page if page.keys or number == 1 else _numbered(rows, 1, size)


def _numbered(rows: SortedList, number: int, size: int) -> Page:
    """Count the rows off from the nearer end."""
    start, has_keys = (abs(number) - 1) * size, rows.key_type is not None
    if number < 0:
        found = rows.read(Span(size + 1, backwards=True, skip=start))
        return Page(found[:size][::-1], number, len(found) > size, number < -1, has_keys)
    if 0 < rows.total < 2 * start:
        after = max(rows.total - start - size, 0)
        found = rows.read(Span(rows.total - start - after, backwards=True, skip=after)) if start < rows.total else []
        return Page(found[::-1], number, True, after > 0, has_keys)
    found = rows.read(Span(size + 1, skip=start))
    return Page(found[:size], number, number > 1, len(found) > size, has_keys)


def paged(request: PageRequest, table: Table, rows: int = ROWS) -> list[Any]:
    """Sort and page the table as the query string says, and return the records that it shows."""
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
    backwards = bool(before) or _wants_last(request)
    upwards, edge = rising != backwards, before or after
    beyond = rows.filter(**{"id__gt" if upwards else "id__lt": edge}) if edge else rows
    found = list(beyond.order_by("id" if upwards else "-id").values_list("pk", flat=True)[: size + 1])
    ids, more = found[:size][:: -1 if backwards else 1], len(found) > size
    return {
        "ids": ids,
        "previous": ids[0] if ids and (more if backwards else after) else None,
        "next": ids[-1] if ids and (before if backwards else more) else None,
        "last": LAST,
    }


def searched_by_key(request: PageRequest, rows: QuerySet[Model], matching: QuerySet[Model]) -> KeyPage:
    """As `paged_by_key`, newest first, for a filter that no index serves. One page searches MAX_SEARCHED rows."""
    after, before = (_number(request, name, 0, MAX_BIG_INT) for name in ("past", "up_to"))
    rows, matching = in_id_order(rows), in_id_order(matching)
    if "whole" in request.GET:
        return paged_by_key(request, matching)
    older = rows.filter(id__lt=after or MAX_BIG_INT).order_by("-id")
    backwards = bool(before) or _wants_last(request)
    ahead = rows.filter(id__gt=before).order_by("id") if backwards else older
    if not (edges := list(ahead.values_list("pk", flat=True)[MAX_SEARCHED - 1 : MAX_SEARCHED + 1])[:-1]):
        return paged_by_key(request, matching)
    found = paged_by_key(request, matching.filter(**{"id__lte" if backwards else "id__gte": edges[0]}))
    if backwards:
        found["next"] = found["next"] or before or None
        return found if found["previous"] else found | {"previous": edges[0], "searched": MAX_SEARCHED}
    found["previous"] = found["previous"] or after or None
    return found if found["next"] else found | {"next": edges[0], "searched": MAX_SEARCHED}


def _wants_last(request: PageRequest) -> bool:
    return request.GET.get("page") == LAST and not request.GET.keys() & {"past", "up_to"}


def _number(request: PageRequest, name: str, default: int, most: int) -> int:
    try:
        return min(max(int(request.GET[name]), 1), most)
    except (KeyError, ValueError):
        return default

"""Reading many rows a chunk at a time."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from django.core.exceptions import EmptyResultSet
from django.db import DEFAULT_DB_ALIAS, connections, models

from sites.db.planner import in_id_order

K = TypeVar("K")
T = TypeVar("T")
# The most rows that one statement or one step of a pass handles.
CHUNK = 500
# For fewer ids than this, a range saves nothing.
RANGE_FROM = 20


def chunks(items: Iterable[T], size: int = CHUNK) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def among(ids: Collection[int], field: str = "id") -> models.Q:
    """Return the condition that the field has one of these ids. Consecutive ids become a range, which is cheaper.

    To change rows, use it only on the primary key. In another index, MySQL would also lock the row after a range.
    """
    # Django looks for expressions among the items of a list, and not of a set.
    distinct = set(ids)
    if len(distinct) >= RANGE_FROM and (last := max(distinct)) - (first := min(distinct)) == len(distinct) - 1:
        # A prepared query has placeholders for these two lookups, and none for `range`.
        return models.Q((f"{field}__gte", first), (f"{field}__lte", last))
    return models.Q((f"{field}__in", distinct))


def grouped(pairs: Iterable[tuple[K, T]]) -> defaultdict[K, list[T]]:
    """Return each key's values, in their order. A missing key gives an empty list."""
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def id_chunks(rows: models.QuerySet[models.Model], size: int = CHUNK) -> Iterator[list[int]]:
    """Yield the ids of `rows`, each once, even while the caller changes which rows match."""
    last, rows = 0, in_id_order(rows)
    while ids := list(rows.filter(id__gt=last).values_list("id", flat=True)[:size]):
        yield ids
        if len(ids) < size:
            return
        last = ids[-1]


def all_ids(rows: models.QuerySet[models.Model], field: str = "id") -> "array[int]":
    """Return the ids in the rows' order, at 8 bytes each. MySQL's usual cursor would first make a tuple of each."""
    connection: Any = connections[DEFAULT_DB_ALIAS]
    ids = rows.values_list(field, flat=True)
    if connection.vendor != "mysql":
        return array("q", ids.iterator(10_000))
    try:
        statement = ids.query.sql_with_params()
    except EmptyResultSet:
        return array("q")
    connection.ensure_connection()
    with connection.wrap_database_errors, connection.connection.cursor(connection.Database.cursors.SSCursor) as cursor:
        cursor.execute(*statement)
        return array("q", (row[0] for some in iter(lambda: cursor.fetchmany(10_000), ()) for row in some))

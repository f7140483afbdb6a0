"""Reads many rows as JSON values, a column at a time, which is several times faster than `values()`.

A column is a list with one value for each row. Where each row has a list of objects, the column is instead an object
with the `lengths` of those lists, and the `columns` of all their objects.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, repeat
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db import connections, models
from django.db.models.functions import Cast

Columns = dict[str, Any]


def read_columns(rows: models.QuerySet[Any], *names: str) -> Columns:
    """Return these fields of the rows, with times as the API writes them."""
    fields = [rows.model._meta.get_field(name) for name in names]
    # Times are stored in UTC. As text, they need not be parsed only to be written again.
    selected = (Cast(each.name, models.CharField()) if _is_time(each) else each.name for each in fields)
    try:
        statement = rows.values_list(*selected).query.sql_with_params()
    except EmptyResultSet:
        return {name: [] for name in names}
    with connections[rows.db].cursor() as cursor:
        cursor.execute(*statement)
        found = list(zip(*cursor.fetchall(), strict=True)) or [()] * len(names)
    return {name: _as_json(field, values) for name, field, values in zip(names, fields, found, strict=True)}


def _is_time(field: object) -> bool:
    return isinstance(field, models.DateTimeField)


def _as_json(field: object, values: Sequence[Any]) -> Sequence[Any]:
    if isinstance(field, models.BooleanField):
        return list(map({0: False, 1: True}.get, values))
    if isinstance(field, models.JSONField):
        return json.loads(f"[{','.join([each or 'null' for each in values])}]")
    if _is_time(field):
        return [each and each.replace(" ", "T").removesuffix(".000000") + "Z" for each in values]
    return values


def nested(parent_ids: Sequence[int], children: Columns, their_parents: Sequence[int]) -> Columns:
    """Return the column of each parent's children, which must be in the order of their parents."""
    return {"lengths": list(map(Counter(their_parents).get, parent_ids, repeat(0))), "columns": children}


def compact(columns: Columns) -> Columns:
    """Replace each column whose rows all have the same text, number, boolean or null by that value."""
    return {name: _compact(each) for name, each in columns.items()}


def _compact(column: Any) -> object:
    if isinstance(column, dict):
        return column | {"columns": compact(column["columns"])}
    if len(column) < 2 or isinstance(first := column[0], list | dict):
        return column
    return first if first == column[-1] and column.count(first) == len(column) else column


def as_rows(columns: Columns) -> Iterator[dict[str, Any]]:
    values = (_as_lists(**each) if isinstance(each, dict) else each for each in columns.values())
    return map(dict, map(zip, repeat(list(columns)), zip(*values, strict=True)))


def _as_lists(lengths: Sequence[int], columns: Columns) -> Iterator[list[dict[str, Any]]]:
    return map(list, map(islice, repeat(as_rows(columns)), lengths))

"""Inserts, updates and deletes many rows with few statements, and without making model instances."""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.backends.utils import CursorWrapper

from sites.db.chunks import CHUNK

Row = Mapping[str, object]

# Well below MySQL's max_allowed_packet.
STATEMENT_BYTES = 10**6
# Rows in one UPDATE. MySQL searches a CASE from its start for each row.
CASES = 100
# From this many rows on, it pays to write a constant column into the statement.
INLINE_FROM = 20
# Rows in one INSERT on SQLite. A statement opens each of the table's indexes, which costs more than adding a row.
# With only these few sizes, the driver's cache has each statement compiled.
ROWS_PER_INSERT = (250, 25, 1)
# These keep a transaction's pages, and the copies from which a statement is undone, out of files until it commits.
# They are not for every connection, since a large sort or a migration would then be held in memory too.
BULK_PRAGMAS = {"cache_size": -16_000, "temp_store": "MEMORY"}


@contextmanager
def bulk_writing(*, check_keys: bool = False) -> Iterator[None]:
    """Set the connection up for a series of transactions that each write thousands of rows.

    Unless `check_keys`, the caller answers for it that the rows refer only to rows that exist.
    """
    connection = connections[DEFAULT_DB_ALIAS]
    with ExitStack() as undo:
        if not check_keys:
            undo.enter_context(connection.constraint_checks_disabled())
        if connection.vendor == "sqlite" and not connection.in_atomic_block:
            cursor = undo.enter_context(connection.cursor())
            for name, value in BULK_PRAGMAS.items():
                (usual,) = cursor.execute(f"PRAGMA {name}").fetchone()
                undo.callback(cursor.execute, f"PRAGMA {name} = {usual}")
                cursor.execute(f"PRAGMA {name} = {value}")
        yield


def insert_rows(model: type[models.Model], rows: Sequence[Row]) -> None:
    """Insert rows that all have the same keys, about ten times faster than `bulk_create`."""
    if not rows:
        return
    # Django's type stubs know neither statements as bytes nor rows from an iterator.
    connection: Any = connections[DEFAULT_DB_ALIAS]
    fields = [field for field in model._meta.concrete_fields if not field.primary_key or field.attname in rows[0]]
    columns = [
        _prepare(field, rows)
        if field.attname in rows[0]
        else [field.get_db_prep_save(field.get_default(), connection)] * len(rows)
        for field in fields
    ]
    into = f"INTO {model._meta.db_table} ({', '.join(map(_column, fields))}) VALUES "
    with connection.cursor() as cursor:
        if connection.vendor != "mysql":
            _insert_on_sqlite(cursor, into, columns)
            return
        for batch in _statements(columns, len(rows)):
            cursor.execute(b"INSERT %s(%s)" % (into.encode(), b"),(".join(map(b",".join, batch))))


def update_rows(model: type[models.Model], rows: Mapping[int, Row], only_if: tuple[str, str] | None = None) -> None:
    """Give each id its own values, without the tree of expressions that makes `bulk_update` slow.

    `only_if` is a field and a value. Rows in which the field has another value are left as they are.
    """
    # Adding 0 keeps the database from using an index on that field in place of the primary key.
    condition = f" AND ({_column(_field(model, only_if[0]))} = %s) + 0" if only_if else ""
    expected = list(only_if[1:]) if only_if else []
    ids_by_keys: dict[frozenset[str], list[int]] = {}
    for row_id, row in rows.items():
        if row:
            ids_by_keys.setdefault(frozenset(row), []).append(row_id)
    connection: Any = connections[DEFAULT_DB_ALIAS]
    for keys, ids in ids_by_keys.items():
        fields = [_field(model, key) for key in keys]
        alike = [rows[row_id] for row_id in ids]
        names = [_column(field) for field in fields]
        columns: list[Sequence[object]] = [*(_prepare(field, alike) for field in fields), ids]
        update, key = f"UPDATE {model._meta.db_table} SET ", _column(model._meta.pk)
        with connection.cursor() as cursor:
            if connection.vendor != "mysql":
                assignments = ", ".join(f"{name} = %s" for name in names)
                values = zip(*columns, *([each] * len(ids) for each in expected), strict=True)
                cursor.executemany(f"{update}{assignments} WHERE {key} = %s{condition}", values)
                continue
            suffix = condition.encode() % tuple(map(connection.connection.literal, expected))
            for batch in _statements(columns, CASES):
                cursor.execute(update.encode() + _by_cases(key.encode(), names, batch) + suffix)


def delete_rows(rows: models.QuerySet[models.Model]) -> None:
    """Delete in one statement. `delete()` would first load every row, to look for what refers to it."""
    rows._raw_delete(rows.db)


def delete_chunk(rows: models.QuerySet[models.Model]) -> bool:
    """Delete a bounded number of the rows, and return whether there may be more."""
    if ids := list(rows.order_by().values_list("pk", flat=True)[:CHUNK]):
        delete_rows(rows.model._base_manager.filter(pk__in=ids))
    return len(ids) == CHUNK


def _field(model: type[models.Model], name: str) -> models.Field:
    field = model._meta.get_field(name)
    assert isinstance(field, models.Field)
    return field


def _column(field: models.Field) -> str:
    return connections[DEFAULT_DB_ALIAS].ops.quote_name(str(field.column))


def _prepare(field: models.Field, rows: Sequence[Row]) -> Sequence[object]:
    connection, name = connections[DEFAULT_DB_ALIAS], field.attname
    values = [row[name] for row in rows]
    if isinstance(field, models.JSONField):
        return [None if value is None else "[]" if value == [] else json.dumps(value) for value in values]
    if isinstance(field, models.DateTimeField):
        prepared = {value: field.get_db_prep_save(value, connection) for value in set(values)}
        return [prepared[value] for value in values]
    return values


def _insert_on_sqlite(cursor: CursorWrapper, into: str, columns: Sequence[Sequence[object]]) -> None:
    count = len(columns[0])
    # The driver takes far longer to bind a value than SQLite does to store it.
    terms = [_constant(values) if count >= INLINE_FROM else "%s" for values in columns]
    bound = [values for values, term in zip(columns, terms, strict=True) if term == "%s"]
    row, parameters = f"({', '.join(terms)})", chain.from_iterable(zip(*bound, strict=True))
    most = cursor.db.connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // max(len(bound), 1)
    for size in (min(each, most) for each in ROWS_PER_INSERT):
        statements, count = divmod(count, size)
        if batches := [tuple(islice(parameters, size * len(bound))) for _ in range(statements)]:
            # Without OR FAIL, SQLite would copy each page that a statement changes, to be able to undo that one alone.
            cursor.executemany(f"INSERT OR FAIL {into}{', '.join([row] * size)}", batches)


def _constant(values: Sequence[object]) -> str:
    """Return the SQL for a column that has one plain value in all its rows, or else a placeholder."""
    first = values[0]
    if first is None or isinstance(first, int):
        term = "NULL" if first is None else str(int(first))
    elif isinstance(first, str) and (first.isalpha() or first in ("", "[]", "{}")):
        term = f"'{first}'"
    else:
        return "%s"
    return term if values.count(first) == len(values) else "%s"


def _statements(columns: Sequence[Sequence[object]], most: int) -> Iterator[list[tuple[bytes, ...]]]:
    """Yield rows of MySQL literals, as many as fit in a statement. Unlike the driver, it escapes each value once."""
    escape = connections[DEFAULT_DB_ALIAS].connection.literal
    literals = []
    for values in columns:
        escaped = {value: b"%d" % value if type(value) is int else escape(value) for value in set(values)}
        literals.append(map(escaped.__getitem__, values))
    batch: list[tuple[bytes, ...]] = []
    size = 0
    for row in zip(*literals, strict=True):
        length = sum(map(len, row))
        if batch and (len(batch) == most or size + length > STATEMENT_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(row)
        size += length
    yield batch


def _by_cases(key: bytes, names: Sequence[str], rows: Sequence[tuple[bytes, ...]]) -> bytes:
    """Return the part of an UPDATE that follows SET. Each row ends with its primary key."""
    *columns, ids = zip(*rows, strict=True)
    assignments = []
    for name, values in zip(names, columns, strict=True):
        cases = (b"WHEN %s THEN %s" % pair for pair in zip(ids, values, strict=True))
        value = values[0] if len(set(values)) == 1 else b"CASE %s %s END" % (key, b" ".join(cases))
        assignments.append(b"%s = %s" % (name.encode(), value))
    return b"%s WHERE %s IN (%s)" % (b", ".join(assignments), key, b",".join(ids))

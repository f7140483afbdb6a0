"""What it takes for SQLite and MySQL to behave alike, and to be quick with many rows."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.models.lookups import Exact

T = TypeVar("T")

# The most rows that one statement or one step of a pass handles.
CHUNK = 500


class Flag(models.BooleanField):
    """A boolean that an index can serve. Django writes `WHERE flag`, for which SQLite scans the table."""


@Flag.register_lookup
class FlagEquals(Exact):
    def as_sql(self, compiler: Any, connection: Any) -> Any:
        return super(Exact, self).as_sql(compiler, connection)


def use_exact_collation(using: str, **kwargs: Any) -> None:
    """Make new MySQL tables tell `a` from `A`, `ä` and `a `, as file systems do."""
    connection: Any = connections[using]
    if connection.vendor != "mysql":
        return
    collation = "utf8mb4_nopad_bin" if connection.mysql_is_mariadb else "utf8mb4_0900_bin"
    with connection.cursor() as cursor:
        cursor.execute("SELECT @@collation_database")
        if cursor.fetchone()[0] != collation:
            cursor.execute(f"ALTER DATABASE CHARACTER SET utf8mb4 COLLATE {collation}")


def digest(*parts: object) -> str:
    """A unique key for text that is too long to index."""
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()


def chunks(items: Iterable[T], size: int = CHUNK) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def id_chunks(rows: models.QuerySet[Any], size: int = CHUNK) -> Iterator[list[int]]:
    """The ids of `rows`, each once, even while the caller changes what matches."""
    last = 0
    while ids := list(rows.filter(id__gt=last).order_by("id").values_list("id", flat=True)[:size]):
        yield ids
        if len(ids) < size:
            return
        last = ids[-1]


def insert_rows(model: type[models.Model], rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert rows that all have the same keys, about five times faster than `bulk_create`."""
    if not rows:
        return
    connection = connections[DEFAULT_DB_ALIAS]
    fields = [field for field in model._meta.concrete_fields if not field.primary_key]
    given = [field for field in fields if field.attname in rows[0]]
    absent = [field for field in fields if field not in given]
    defaults = [field.get_db_prep_save(field.get_default(), connection) for field in absent]
    columns = ", ".join(_column(field) for field in given + absent)
    sql = f"INSERT INTO {model._meta.db_table} ({columns}) VALUES ({', '.join(['%s'] * len(fields))})"
    with connection.cursor() as cursor:
        cursor.executemany(sql, [values + defaults for values in _prepare(given, rows)])


def update_rows(model: type[models.Model], rows: Mapping[int, Mapping[str, Any]]) -> None:
    """Give each id its own values, without the CASE expression that makes `bulk_update` slow."""
    ids_by_keys: dict[frozenset[str], list[int]] = {}
    for row_id, row in rows.items():
        if row:
            ids_by_keys.setdefault(frozenset(row), []).append(row_id)
    for keys, ids in ids_by_keys.items():
        fields: list[Any] = [model._meta.get_field(key) for key in keys]
        assignments = ", ".join(f"{_column(field)} = %s" for field in fields)
        prepared = _prepare(fields, [rows[row_id] for row_id in ids])
        with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
            cursor.executemany(
                f"UPDATE {model._meta.db_table} SET {assignments} WHERE id = %s",
                [[*values, row_id] for values, row_id in zip(prepared, ids, strict=True)],
            )


def delete_rows(rows: models.QuerySet[Any]) -> None:
    """Delete in one statement. `delete()` would first load every row, to look for what refers to it."""
    rows._raw_delete(rows.db)


def delete_chunk(rows: models.QuerySet[Any]) -> bool:
    """Delete a bounded number of the rows. Returns whether there may be more."""
    if ids := list(rows.values_list("id", flat=True)[:CHUNK]):
        delete_rows(rows.model.objects.filter(id__in=ids))
    return len(ids) == CHUNK


def _column(field: Any) -> str:
    return connections[DEFAULT_DB_ALIAS].ops.quote_name(field.column)


def _prepare(fields: Sequence[Any], rows: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
    connection = connections[DEFAULT_DB_ALIAS]
    prepared = [[row[field.attname] for field in fields] for row in rows]
    for position, field in enumerate(fields):
        if isinstance(field, models.DateTimeField | models.JSONField):
            for values in prepared:
                values[position] = field.get_db_prep_save(values[position], connection)
    return prepared

"""What it takes for SQLite and MySQL to behave alike, and to be quick with many rows."""

import hashlib
import json
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

from django.core.exceptions import EmptyResultSet
from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.models.expressions import Col
from django.db.models.fields.related_lookups import RelatedIn
from django.db.models.lookups import Exact, In
from django.db.models.sql.datastructures import BaseTable

T = TypeVar("T")
M = TypeVar("M", bound=models.Model)

# The most rows that one statement or one step of a pass handles.
CHUNK = 500
# Well below MySQL's max_allowed_packet.
STATEMENT_BYTES = 10**6
# A CASE is searched from its start for each row.
CASES = 100
WORTH_A_STATEMENT = 20


class Flag(models.BooleanField):
    """A boolean that an index can serve. Django writes `WHERE flag`, for which SQLite scans the table."""


@Flag.register_lookup
class FlagEquals(Exact):
    def as_sql(self, compiler: Any, connection: Any) -> Any:
        return super(Exact, self).as_sql(compiler, connection)


@models.IntegerField.register_lookup
class IntegerIn(In):
    """Writes plain integers straight into the statement. Preparing each as a parameter costs more than the query."""

    def get_prep_lookup(self) -> Any:
        self.plain = _are_integers(self.rhs)
        prepared = list(self.rhs) if self.plain else super().get_prep_lookup()
        # Those that a form gives as text too, since SQLite refuses a huge one as a parameter.
        self.plain = self.plain or _are_integers(prepared)
        return prepared

    def process_rhs(self, compiler: Any, connection: Any) -> Any:
        return (f"({','.join(map(str, self.rhs))})", ()) if self.plain else super().process_rhs(compiler, connection)


def _are_integers(values: Any) -> bool:
    return isinstance(values, list | tuple | set) and set(map(type, values)) == {int}


@models.ForeignKey.register_lookup
class KeyIn(IntegerIn, RelatedIn):
    pass


def unindexed(*conditions: models.Q, **values: Any) -> Any:
    """Conditions for which SQLite uses no index. It takes any one value to be rarer than a list of ids, or a flag."""
    if not (whole := models.Q(*conditions, **values)):
        return whole
    return models.Func(whole, template="+(%(expressions)s)", output_field=models.BooleanField())


def forget_statistics(using: str, **kwargs: Any) -> None:
    """With nearly all rows in one state, what ANALYZE gathers makes SQLite scan tables for the few that are not."""
    if connections[using].vendor == "sqlite":
        with connections[using].cursor() as cursor:
            cursor.execute("DROP TABLE IF EXISTS sqlite_stat1")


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


class _Hinted(BaseTable):
    index = ""

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        sql, params = super().as_sql(compiler, connection)
        # As a subquery, the table is made anew without its index.
        return f"{sql} FORCE INDEX ({self.index})" if self.index else sql, params


def in_id_order(rows: models.QuerySet[M]) -> models.QuerySet[M]:
    """For rows of which only a page will be taken, from either end.

    An index whose columns are all fixed has its rows in that order. MySQL often prefers another, and sorts them all.
    Or it takes that one, but reads it from the start where the ids have a bound.
    """
    rows = rows.order_by("id")
    query: Any = rows.query
    if connections[rows.db].vendor != "mysql":
        return rows
    indexes = {frozenset(index.fields): index.name for index in rows.model._meta.indexes}
    alias, indexed, fixed = query.get_initial_alias(), {"id"}.union(*indexes), set()
    for lookup in query.where.children:
        column = getattr(lookup, "lhs", None)
        if isinstance(column, Col) and column.alias == alias and column.target.name in indexed:
            if isinstance(lookup, Exact) or (
                isinstance(lookup, In) and lookup.rhs_is_direct_value() and len(lookup.rhs) == 1
            ):
                fixed.add(column.target.name)
            elif column.target.name != "id" or isinstance(lookup, In):
                return rows
    if name := indexes.get(frozenset(fixed)):
        query.alias_map[alias] = table = _Hinted(rows.model._meta.db_table, alias)
        table.index = name
    return rows


def id_chunks(rows: models.QuerySet[Any], size: int = CHUNK) -> Iterator[list[int]]:
    """The ids of `rows`, each once, even while the caller changes what matches."""
    last, rows = 0, in_id_order(rows)
    while ids := list(rows.filter(id__gt=last).values_list("id", flat=True)[:size]):
        yield ids
        if len(ids) < size:
            return
        last = ids[-1]


def all_ids(rows: models.QuerySet[Any]) -> "array[int]":
    """In the rows' order, at 8 bytes each. MySQL's usual cursor would first make a tuple of every one."""
    connection: Any = connections[DEFAULT_DB_ALIAS]
    ids = rows.values_list("id", flat=True)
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


def insert_rows(model: type[models.Model], rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert rows that all have the same keys, about ten times faster than `bulk_create`."""
    if not rows:
        return
    connection: Any = connections[DEFAULT_DB_ALIAS]
    fields = [field for field in model._meta.concrete_fields if not field.primary_key or field.attname in rows[0]]
    columns = [
        _prepare(field, rows)
        if field.attname in rows[0]
        else [field.get_db_prep_save(field.get_default(), connection)] * len(rows)
        for field in fields
    ]
    insert = f"INSERT INTO {model._meta.db_table} ({', '.join(map(_column, fields))}) VALUES "
    with connection.cursor() as cursor:
        if connection.vendor != "mysql":
            # The driver takes far longer to bind a value than SQLite does to store it.
            terms = [_constant(values) if len(rows) >= WORTH_A_STATEMENT else "%s" for values in columns]
            bound = [values for values, term in zip(columns, terms, strict=True) if term == "%s"]
            cursor.executemany(f"{insert}({', '.join(terms)})", zip(*bound, strict=True) if bound else [()] * len(rows))
            return
        for batch in _statements(columns, len(rows)):
            cursor.execute(b"%s(%s)" % (insert.encode(), b"),(".join(map(b",".join, batch))))


def update_rows(model: type[models.Model], rows: Mapping[int, Mapping[str, Any]]) -> None:
    """Give each id its own values, without the tree of expressions that makes `bulk_update` slow."""
    ids_by_keys: dict[frozenset[str], list[int]] = {}
    for row_id, row in rows.items():
        if row:
            ids_by_keys.setdefault(frozenset(row), []).append(row_id)
    connection: Any = connections[DEFAULT_DB_ALIAS]
    for keys, ids in ids_by_keys.items():
        fields: list[Any] = [model._meta.get_field(key) for key in keys]
        alike = [rows[row_id] for row_id in ids]
        names, columns = [_column(field) for field in fields], [*(_prepare(field, alike) for field in fields), ids]
        update, key = f"UPDATE {model._meta.db_table} SET ", _column(model._meta.pk)
        with connection.cursor() as cursor:
            if connection.vendor != "mysql":
                assignments = ", ".join(f"{name} = %s" for name in names)
                cursor.executemany(f"{update}{assignments} WHERE {key} = %s", zip(*columns, strict=True))
                continue
            for batch in _statements(columns, CASES):
                cursor.execute(update.encode() + _by_cases(key.encode(), names, batch))


def delete_rows(rows: models.QuerySet[Any]) -> None:
    """Delete in one statement. `delete()` would first load every row, to look for what refers to it."""
    rows._raw_delete(rows.db)


def delete_chunk(rows: models.QuerySet[Any]) -> bool:
    """Delete a bounded number of the rows. Returns whether there may be more."""
    if ids := list(rows.order_by().values_list("pk", flat=True)[:CHUNK]):
        delete_rows(rows.model.objects.filter(pk__in=ids))
    return len(ids) == CHUNK


def _column(field: Any) -> str:
    return connections[DEFAULT_DB_ALIAS].ops.quote_name(field.column)


def _prepare(field: Any, rows: Sequence[Mapping[str, Any]]) -> list[Any]:
    connection, name = connections[DEFAULT_DB_ALIAS], field.attname
    values = [row[name] for row in rows]
    if isinstance(field, models.JSONField):
        return [None if value is None else "[]" if value == [] else json.dumps(value) for value in values]
    if isinstance(field, models.DateTimeField):
        prepared = {value: field.get_db_prep_save(value, connection) for value in set(values)}
        return [prepared[value] for value in values]
    return values


def _constant(values: list[Any]) -> str:
    """The SQL for a column that has one plain value in all its rows, or else a placeholder."""
    first = values[0]
    if first is None or isinstance(first, int):
        term = "NULL" if first is None else str(int(first))
    elif isinstance(first, str) and (first.isalpha() or first in ("", "[]", "{}")):
        term = f"'{first}'"
    else:
        return "%s"
    return term if values.count(first) == len(values) else "%s"


def _statements(columns: Sequence[Sequence[Any]], most: int) -> Iterator[list[tuple[bytes, ...]]]:
    """Rows of MySQL literals, as many at a time as fit in a statement. The driver would escape each value anew."""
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
    """What follows SET. Each row ends with its key."""
    *columns, ids = zip(*rows, strict=True)
    assignments = []
    for name, values in zip(names, columns, strict=True):
        cases = (b"WHEN %s THEN %s" % pair for pair in zip(ids, values, strict=True))
        value = values[0] if len(set(values)) == 1 else b"CASE %s %s END" % (key, b" ".join(cases))
        assignments.append(b"%s = %s" % (name.encode(), value))
    return b"%s WHERE %s IN (%s)" % (b", ".join(assignments), key, b",".join(ids))

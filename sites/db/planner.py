"""Steers the databases' query planners where they would choose a slow plan."""

from typing import Any, TypeVar

from django.db import connections, models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.expressions import Col
from django.db.models.lookups import Exact, In
from django.db.models.sql.compiler import SQLCompiler
from django.db.models.sql.datastructures import BaseTable

M = TypeVar("M", bound=models.Model)
# A piece of SQL, and its parameters.
Sql = tuple[str, tuple[Any, ...]]


def unindexed(*conditions: models.Q, **values: object) -> models.Q | models.Func:
    """Keep SQLite from using an index for these conditions. It wrongly prefers any equality to a list of ids."""
    if not (whole := models.Q(*conditions, **values)):
        return whole
    return models.Func(whole, template="+(%(expressions)s)", output_field=models.BooleanField())


def forget_statistics(using: str, **kwargs: object) -> None:
    """Drop what ANALYZE gathered. With nearly all rows in one state, it makes SQLite scan for the few others."""
    if connections[using].vendor == "sqlite":
        with connections[using].cursor() as cursor:
            cursor.execute("DROP TABLE IF EXISTS sqlite_stat1")


class _Hinted(BaseTable):
    # For a subquery Django copies this object, and the copy has no hint.
    hint = ""

    def as_sql(self, compiler: SQLCompiler, connection: BaseDatabaseWrapper) -> Sql:
        sql, params = super().as_sql(compiler, connection)
        return f"{sql} {self.hint}".rstrip(), params


def through_index(rows: models.QuerySet[M], index: str | None) -> models.QuerySet[M]:
    """Make the database read the rows through the index of this name, or with None by their ids alone."""
    rows = rows.all()
    alias = rows.query.get_initial_alias()
    rows.query.alias_map[alias] = table = _Hinted(rows.model._meta.db_table, alias)
    if connections[rows.db].vendor == "mysql":
        table.hint = f"FORCE INDEX ({index or 'PRIMARY'})"
    else:
        table.hint = f"INDEXED BY {index}" if index else "NOT INDEXED"
    return rows


def in_id_order(rows: models.QuerySet[M]) -> models.QuerySet[M]:
    """Order rows by id, so that a page from either end is cheap.

    An index whose columns are all fixed has its rows in that order. MySQL often prefers another, and sorts them all.
    Or it takes that one, but reads it from the start where the ids have a bound.
    """
    rows = rows.order_by("id")
    query = rows.query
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
    name = indexes.get(frozenset(fixed))
    return through_index(rows, name) if name else rows

"""Lets the loops compile each kind of query once. Django takes five times as long to build a small one as to run it.

Inside `reusing_statements`, a PreparedQuerySet only notes the calls that are made on it. Their ids, numbers and times
are its values, and all else is its shape. Django compiles each shape once, with placeholders for the values. For any
use that this does not cover, the calls are replayed, and it is an ordinary QuerySet from then on.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from functools import cached_property, lru_cache
from itertools import starmap
from typing import TYPE_CHECKING, Any, Self, TypeVar

from django.core.exceptions import EmptyResultSet, FieldError
from django.db import DEFAULT_DB_ALIAS, connections, models, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.base import ModelState
from django.db.models.sql import DeleteQuery, Query, UpdateQuery
from django.db.models.sql.compiler import SQLCompiler
from django.db.models.sql.constants import ROW_COUNT
from django.utils.deconstruct import deconstructible

from sites.db import shapes
from sites.db.chunks import chunks
from sites.db.shapes import Shape, Shapeless

M = TypeVar("M", bound=models.Model)

SHAPES_KEPT = 1000
PLAIN_LOOKUPS = {"exact", "in", "lt", "lte", "gt", "gte"}

_reusing = ContextVar("reusing", default=False)


@contextmanager
def reusing_statements() -> Iterator[None]:
    """Prepare the block's queries. A faulty one then raises when it is run, and not when it is built."""
    token = _reusing.set(True)
    try:
        yield
    finally:
        _reusing.reset(token)


def _noted(name: str) -> Callable[..., Any]:
    """Return a QuerySet method that only notes its call, if it can."""

    def method(self: "PreparedQuerySet[Any]", *args: Any, **kwargs: Any) -> Any:
        if (noted := self._with_call(name, args, kwargs)) is not None:
            return noted
        return getattr(models.QuerySet, name)(self, *args, **kwargs)

    return method


class PreparedQuerySet(models.QuerySet[M]):
    # Django's type stubs lack these.
    _chain: Callable[[], Any]
    _known_related_objects: dict[Any, Any]
    _sticky_filter: bool

    def __init__(self, model: type[M] | None = None, query: Query | None = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(model, query, *args, **kwargs)
        # An ordinary QuerySet has no shape.
        self.shape: Shape = (_unprepared, type(self), model) if query is None and _reusing.get() else ()
        self.shape_values: list[Any] = []

    all, filter, exclude, annotate = _noted("all"), _noted("filter"), _noted("exclude"), _noted("annotate")
    values, values_list, only, defer = _noted("values"), _noted("values_list"), _noted("only"), _noted("defer")
    order_by, distinct = _noted("order_by"), _noted("distinct")
    select_related, select_for_update = _noted("select_related"), _noted("select_for_update")

    @property
    def query(self) -> Query:
        """Replay the calls. Whoever has the query may change it, so this is an ordinary QuerySet from then on."""
        if self.shape:
            built, self.shape = shapes.make(self.shape, iter(self.shape_values)), ()
            self._query, self._fields, self._iterable_class = built.query, built._fields, built._iterable_class
        return super().query

    @query.setter
    def query(self, value: Query) -> None:
        self.shape = ()
        models.QuerySet.query.fset(self, value)  # type: ignore[attr-defined]

    def __getitem__(self, key: Any) -> Any:
        if type(key) is int and self.shape and self._result_cache is None:
            found = list(self[key : key + 1])
            return found[0]
        is_limit = isinstance(key, slice) and key.step is None and self._result_cache is None
        noted = self._with_call("_limited", (key.start, key.stop), {}) if is_limit else None
        return super().__getitem__(key) if noted is None else noted

    def iterator(self, chunk_size: int | None = None) -> Iterator[Any]:
        return models.QuerySet.iterator(self._chain(), chunk_size)

    def first(self) -> Any:
        noted = self._with_call("_first_only", (), {}) if self._result_cache is None else None
        return super().first() if noted is None else next(iter(noted), None)

    def get(self, *args: Any, **kwargs: Any) -> Any:
        noted = self._with_call("filter", args, kwargs)
        if noted is None or len(found := noted[:2]) > 1:
            return super().get(*args, **kwargs)
        if not found:
            model: Any = self.model
            raise model.DoesNotExist(f"{model._meta.object_name} matching query does not exist.")
        return found[0]

    def in_bulk(self, id_list: Iterable[Any] | None = None, *, field_name: str = "pk") -> dict[Any, M]:
        if not self.shape or id_list is None or field_name != "pk":
            return super().in_bulk(id_list, field_name=field_name)
        return {row.pk: row for ids in chunks(id_list) for row in self.filter(pk__in=ids)}

    def exists(self) -> bool:
        compiler = self._compiler(_exists) if self._result_cache is None else None
        return super().exists() if compiler is None else compiler.has_results()

    def aggregate(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        totals = None if args else self._totals(*kwargs.values())
        return super().aggregate(*args, **kwargs) if totals is None else dict(zip(kwargs, totals, strict=True))

    def count(self) -> int:
        totals = self._totals(models.Count("*")) if self._result_cache is None else None
        return super().count() if totals is None else totals[0]

    def update(self, **kwargs: Any) -> int:
        noted = self._with_call("_as_update", (), kwargs, shapes.of_new_value)
        if noted is None or (compiler := noted._compiler(_as_is)) is None:
            return super().update(**kwargs)
        self._result_cache = None
        with transaction.mark_for_rollback_on_error():
            return compiler.execute_sql(ROW_COUNT) or 0

    def _raw_delete(self, using: str | None) -> int:
        compiler = self._compiler(_delete)
        return super()._raw_delete(using) if compiler is None else compiler.execute_sql(ROW_COUNT) or 0

    def _fetch_all(self) -> None:
        if self._result_cache is None and (compiler := self._compiler(_as_is)):
            rows = _copy(compiler.statement.rows, _known_related_objects=self._known_related_objects)
            rows._query = _copy(rows.query, get_compiler=lambda *args, **kwargs: compiler)
            self._result_cache = list(rows._iterable_class(rows))
        elif self._result_cache is None and self.shape:
            self._result_cache = list(self._chain())
        super()._fetch_all()

    def _totals(self, *aggregates: Any) -> tuple[Any, ...] | None:
        noted = self._with_call("_as_totals", aggregates, {})
        return next(iter(noted), None) if noted is not None and noted._compiler(_as_is) else None

    # These four are noted like Django's own methods, and run only when the calls are replayed.

    def _as_totals(self, *aggregates: Any) -> Any:
        query = self.query
        if query.is_sliced or query.distinct or query.annotations or query.select_for_update:
            raise Shapeless
        # Grouping by a constant gives one row.
        named = {f"total{number}": each for number, each in enumerate(aggregates)}
        return self.order_by().values(whole=models.Value(1)).annotate(**named).values_list(*named)

    def _limited(self, start: int | None, stop: int | None) -> Any:
        return self[start:stop]

    def _first_only(self) -> Any:
        return (self if self.ordered else self.order_by("pk"))[:1]

    def _as_update(self, **values: Any) -> Any:
        rows = self._chain()
        # On MySQL, Django looks up a join's ids while it compiles.
        if rows.query.count_active_tables() > 1 or rows.query.is_sliced or rows.query.annotations:
            raise Shapeless
        rows._query = rows.query.chain(UpdateQuery)
        for name, value in values.items():
            if isinstance(value, Placeholder):
                value.stored_in = self.model._meta.get_field(name)
        rows.query.add_update_values(values)
        rows.query.clear_select_clause()
        return rows

    def _with_call(
        self, name: str, args: Sequence[Any], kwargs: dict[str, Any], named: shapes.Describe = shapes.of_lookup
    ) -> Any:
        """Return a copy that has noted the call, or None if Django must make it now."""
        if not self.shape or self._sticky_filter:
            return None
        values = list(self.shape_values)
        try:
            shape = shapes.of_call(self.shape, name, args, kwargs, values, named)
        except Shapeless:
            return None
        return _copy(self, shape=shape, shape_values=values, _result_cache=None, _defer_next_filter=False)

    def _compiler(self, form: Callable[[Query], Query]) -> Any:
        if not self.shape:
            return None
        connection = connections[DEFAULT_DB_ALIAS]
        statement = _prepare(self.shape, form, tuple(map(type, self.shape_values)), connection.vendor)
        return statement and BoundCompiler(statement, self.shape_values, connection)


class PreparedModel(models.Model):
    """A model that the loops query in most passes."""

    # To its callers it is a QuerySet like any other, and Django's stubs know more about those.
    if not TYPE_CHECKING:
        objects = PreparedQuerySet.as_manager()

    class Meta:
        abstract = True

    @classmethod
    def from_db(cls, db: str | None, field_names: Collection[str], values: Collection[Any]) -> Self:  # type: ignore[override]
        """Make a loaded row without `__init__`, which visits every field and sends two signals that Swif ignores."""
        row, state = cls.__new__(cls), ModelState()
        state.adding, state.db = False, db
        vars(row).update(zip(field_names, values, strict=True), _state=state)
        return row


@deconstructible
class Exists(models.Exists):
    """Django's Exists, which builds its subquery only if that is needed, and so can be part of a shape."""

    def __init__(self, rows: models.QuerySet[Any, Any]) -> None:
        self.rows, self.extra = rows, {}

    @cached_property
    def query(self) -> Query:  # type: ignore[override]
        return models.Exists(self.rows).query


class Placeholder(models.Expression):
    """Stands for one of a shape's values while it is compiled."""

    def __init__(self, place: int, kind: type) -> None:
        super().__init__()
        self.place, self.kind = place, kind
        # The field that an update sets to it.
        self.stored_in: Any = None

    def as_sql(self, compiler: SQLCompiler, connection: BaseDatabaseWrapper) -> Any:
        # Several ids are written into the statement, as `IntegerIn` does. With one, SQLite can reuse its plan.
        return (f"\0{self.place}\0", []) if self.kind is shapes.Ids else ("%s", [self])

    def bind(self, values: Sequence[Any], connection: BaseDatabaseWrapper) -> Any:
        value = values[self.place]
        if self.kind is shapes.OneId:
            return value[0]
        if self.stored_in:
            return self.stored_in.get_db_prep_save(value, connection)
        return connection.ops.adapt_datetimefield_value(value) if isinstance(value, datetime) else value


class Statement:
    """The SQL of a shape, in the form of a SELECT, an EXISTS, an UPDATE or a DELETE."""

    def __init__(self, rows: Any, form: Callable[[Query], Query]) -> None:
        self.rows, self.compiler = rows, form(rows.query).get_compiler(DEFAULT_DB_ALIAS)
        try:
            self.sql, self.params = self.compiler.as_sql()
        except EmptyResultSet:
            self.sql, self.params = "", ()
        self.converters = self.compiler.get_converters([column for column, *_ in self.compiler.select or ()])

    def bind(self, values: Sequence[Any], connection: BaseDatabaseWrapper) -> tuple[str, tuple[Any, ...]]:
        pieces = self.sql.split("\0")
        pieces[1::2] = [",".join(map(str, values[int(place)])) for place in pieces[1::2]]
        params = (each.bind(values, connection) if isinstance(each, Placeholder) else each for each in self.params)
        return "".join(pieces), tuple(params)


class BoundCompiler(SQLCompiler):
    """Runs a statement, and reads its rows, as the compiler that made it would."""

    def __init__(self, statement: Statement, values: Sequence[Any], connection: BaseDatabaseWrapper) -> None:
        vars(self).update(vars(statement.compiler), connection=connection)
        self.statement, self.values = statement, values

    def as_sql(self, *args: Any, **kwargs: Any) -> Any:
        return self.statement.bind(self.values, self.connection)

    def get_converters(self, expressions: Any) -> Any:
        return self.statement.converters


class CheckedQuery(Query):
    def build_lookup(self, lookups: Sequence[str], lhs: Any, rhs: Any) -> Any:
        """Refuse a placeholder where Django would convert the value, as for a number that is compared with text."""
        if isinstance(rhs, Placeholder):
            field = lhs.output_field
            wanted = models.DateTimeField if issubclass(rhs.kind, datetime) else models.IntegerField
            if set(lookups) - PLAIN_LOOKUPS or not isinstance(getattr(field, "target_field", field), wanted):
                raise Shapeless
        return super().build_lookup(lookups, lhs, rhs)


@lru_cache(SHAPES_KEPT)
def _prepare(shape: Shape, form: Callable[[Query], Query], kinds: tuple[type, ...], vendor: str) -> Statement | None:
    """Return the shape's statement, unless some part of the query refuses a placeholder."""
    try:
        return Statement(shapes.make(shape, starmap(Placeholder, enumerate(kinds))), form)
    except (Shapeless, FieldError, TypeError, ValueError):
        return None


def _unprepared(kind: type[PreparedQuerySet[M]], model: type[M]) -> PreparedQuerySet[M]:
    return kind(model, CheckedQuery(model))


def _as_is(query: Query) -> Query:
    return query


def _exists(query: Query) -> Query:
    return query.exists()


def _delete(query: Query) -> Query:
    return query.chain(DeleteQuery)


def _copy(original: Any, **changes: Any) -> Any:
    """Copy as `copy.copy` does, which would first run a QuerySet."""
    copied = object.__new__(type(original))
    vars(copied).update(vars(original), **changes)
    return copied

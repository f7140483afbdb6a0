"""A search as a tree of conditions, each with its form for the ORM."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import CharField, Lookup, Q, TextField
from django.db.models.sql.compiler import SQLCompiler

from transfers.catalog.search.fields import ID, Field, LocationField, MetadataField

LAST_CHARACTER = "\U0010ffff"


@dataclass(frozen=True)
class Term:
    field: Field
    q: Q
    # Whether an index finds those rows without reading the others.
    indexed: bool = True
    # Nearly all datasets usually meet the term, so a search starts from it only after counting few.
    usual: bool = False

    def test(self) -> Q:
        return self.field.test(self.q)


@dataclass(frozen=True)
class AllOf:
    parts: tuple["Condition", ...] = ()

    def test(self) -> Q:
        return Q(*(part.test() for part in self.parts))


@dataclass(frozen=True)
class AnyOf:
    parts: tuple["Condition", ...]

    def test(self) -> Q:
        return reduce(operator.or_, (part.test() for part in self.parts))


Condition = Term | AllOf | AnyOf


def terms(condition: Condition) -> list[Term]:
    return [condition] if isinstance(condition, Term) else [term for part in condition.parts for term in terms(part)]


def all_of(*conditions: Condition) -> AllOf:
    parts = (part for each in conditions for part in (each.parts if isinstance(each, AllOf) else [each]))
    return AllOf(_joined(parts, every=True))


def any_of(*conditions: Condition) -> Condition:
    parts = _joined(conditions, every=False)
    return AnyOf(parts) if len(parts) > 1 else parts[0]


def _joined(conditions: Iterable[Condition], *, every: bool) -> tuple[Condition, ...]:
    """Merge the terms on one field: `n > 5 && n < 9` is a short range of an index, though each half is long."""
    terms: dict[Field, Term] = {}
    others: list[Condition] = []
    for each in conditions:
        # A version has several locations, and each of two terms may hold for a different one.
        if not isinstance(each, Term) or (every and isinstance(each.field, LocationField)):
            others.append(each)
        elif (old := terms.get(each.field)) is None:
            terms[each.field] = each
        elif every:
            terms[each.field] = Term(each.field, old.q & each.q, old.indexed or each.indexed)
        else:
            terms[each.field] = Term(each.field, old.q | each.q, old.indexed and each.indexed)
    return (*terms.values(), *others)


def equal(field: Field, value: object) -> Term:
    """Match a value in the form that the field's column stores, or no value for None."""
    if value is not None:
        return Term(field, Q((f"{field.column}__in", [value])))
    if isinstance(field, MetadataField):
        return Term(ID, ~field.test(Q()), indexed=False)
    return Term(field, Q((f"{field.column}__isnull", True)))


def beginning(column: str, prefix: str) -> Q:
    """Match a prefix by a range, since on SQLite `startswith` ignores case and uses no index."""
    return Q((f"{column}__gte", prefix), (f"{column}__lte", prefix + LAST_CHARACTER))


def matching(column: str, pattern: str) -> Q:
    prefix = pattern.replace("?", "*").partition("*")[0]
    if prefix == pattern:
        return Q((column, pattern))
    return (beginning(column, prefix) if prefix else Q()) & Q((f"{column}__wildcards", pattern))


@CharField.register_lookup
@TextField.register_lookup
class Wildcards(Lookup):
    """* stands for any text, and ? for one character. Case counts."""

    lookup_name = "wildcards"

    def as_sqlite(self, compiler: SQLCompiler, connection: BaseDatabaseWrapper) -> tuple[str, tuple]:
        column, params = self.process_lhs(compiler, connection)
        return f"{column} GLOB %s", (*params, self.rhs.replace("[", "[[]"))

    def as_sql(self, compiler: SQLCompiler, connection: BaseDatabaseWrapper) -> tuple[str, tuple]:
        column, params = self.process_lhs(compiler, connection)
        pattern = connection.ops.prep_for_like_query(self.rhs).replace("*", "%").replace("?", "_")
        return f"{column} LIKE %s", (*params, pattern)

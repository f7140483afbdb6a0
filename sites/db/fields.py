"""Fields, lookups and keys that an index can serve on both databases."""

import hashlib
from collections.abc import Iterable
from typing import Any

from django.apps import apps
from django.db import connections, models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.ddl_references import Statement
from django.db.models.fields.related_lookups import RelatedIn
from django.db.models.lookups import Exact, In
from django.db.models.sql.compiler import SQLCompiler

from sites.db.planner import Sql

OWN_PACKAGES = ("swifsite", "workflows", "transfers", "sites")


class Flag(models.BooleanField):
    """A boolean that an index can serve. Django writes `WHERE flag`, for which SQLite scans the table."""


@Flag.register_lookup
class FlagEquals(Exact):
    def as_sql(self, compiler: SQLCompiler, connection: BaseDatabaseWrapper) -> Sql:
        return super(Exact, self).as_sql(compiler, connection)


class Word(models.CharField):
    """An ASCII word of a fixed width, which MySQL changes in place. To make a row longer, it may repack its page."""

    def db_type(self, connection: BaseDatabaseWrapper) -> str | None:
        if connection.vendor == "mysql":
            return f"char({self.max_length}) CHARACTER SET ascii COLLATE ascii_bin"
        return super().db_type(connection)


class TextIndex(models.Index):
    """An index with a TextField among its fields. MySQL can only index the start of such a column."""

    def create_sql(self, model: type[models.Model], schema_editor: Any, using: str = "", **kwargs: Any) -> Statement:
        statement = super().create_sql(model, schema_editor, using, **kwargs)
        if schema_editor.connection.vendor == "mysql":
            is_text = (isinstance(model._meta.get_field(name), models.TextField) for name in self.fields)
            columns: Any = statement.parts["columns"]
            columns.col_suffixes = ["(40)" * each for each in is_text]
        return statement


class IntegerIn(In):
    """An `__in` lookup that writes integers straight into the statement.

    Preparing each as a parameter costs more than the query. SQLite also limits the number of parameters, and refuses
    one of more than 64 bits.
    """

    def get_prep_lookup(self) -> Iterable[object]:
        self.plain = _are_integers(self.rhs)
        prepared = list(self.rhs) if self.plain else super().get_prep_lookup()
        # A form gives ids as text. Those are inlined too, once they have been converted.
        self.plain = self.plain or _are_integers(prepared)
        return prepared

    def process_rhs(self, compiler: SQLCompiler, connection: BaseDatabaseWrapper) -> Sql:
        return (f"({','.join(map(str, self.rhs))})", ()) if self.plain else super().process_rhs(compiler, connection)


def _are_integers(values: object) -> bool:
    return isinstance(values, list | tuple | set) and set(map(type, values)) == {int}


class KeyIn(IntegerIn, RelatedIn):
    """The same for foreign keys."""


def register_integer_in() -> None:
    """Give these lookups to the fields of Swif's own models. All other models keep Django's."""
    for model in apps.get_models(include_auto_created=True):
        for field in model._meta.local_fields if model.__module__.partition(".")[0] in OWN_PACKAGES else ():
            if isinstance(field, models.IntegerField | models.ForeignKey):
                field.register_lookup(KeyIn if field.is_relation else IntegerIn)


def digest(*parts: object) -> str:
    """Return a unique key for text that is too long to index."""
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()


def use_exact_collation(using: str, **kwargs: object) -> None:
    """Make new MySQL tables tell `a` from `A`, `ä` and `a `, as file systems do."""
    connection = connections[using]
    if connection.vendor != "mysql":
        return
    collation = "utf8mb4_nopad_bin" if connection.display_name == "MariaDB" else "utf8mb4_0900_bin"
    with connection.cursor() as cursor:
        cursor.execute("SELECT @@collation_database")
        if cursor.fetchone()[0] != collation:
            cursor.execute(f"ALTER DATABASE CHARACTER SET utf8mb4 COLLATE {collation}")

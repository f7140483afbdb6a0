"""Fields, lookups and keys that an index can serve on both databases."""

import hashlib
from typing import Any

from django.db import connections, models
from django.db.models.fields.related_lookups import RelatedIn
from django.db.models.lookups import Exact, In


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


def digest(*parts: object) -> str:
    """A unique key for text that is too long to index."""
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()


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

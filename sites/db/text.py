"""Searching and sorting names as people read them, alike on SQLite and MySQL."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import CharField, TextField, Transform, Value, lookups
from django.db.models.functions import Upper
from django.db.models.sql.compiler import SQLCompiler

if TYPE_CHECKING:
    from django.db.backends.mysql.base import DatabaseWrapper as MySQL

MAX_KEY = 255
NUMBER = re.compile("0*([0-9]+)")


def natural_key(name: str) -> str:
    """Return a key by which `job_2` sorts before `Job_10`. Each number is prefixed with its length."""
    return NUMBER.sub(_with_length, name.lower())


def sort_name(name: str) -> str:
    """Return the natural key, cut to fit its column."""
    return natural_key(name)[:MAX_KEY]


def _with_length(number: re.Match[str]) -> str:
    nines, rest = divmod(len(number[1]), 9)
    return f"{'9' * nines}{rest}{number[1]}"


def install(connection: BaseDatabaseWrapper, **kwargs: object) -> None:
    if connection.vendor == "sqlite":
        connection.connection.create_function("natural_key", 1, lambda it: it and natural_key(it), deterministic=True)


@CharField.register_lookup
@TextField.register_lookup
class Natural(Transform):
    """For `order_by("name__natural")`. No index serves it, so a table of millions stores its `sort_name`."""

    lookup_name = "natural"
    function = "natural_key"

    def as_mysql(self, compiler: SQLCompiler, connection: "MySQL") -> tuple[str, Sequence[object]]:
        text, params = compiler.compile(self.lhs)
        number = r"\1" if connection.mysql_is_mariadb else "$1"
        padded = f"REGEXP_REPLACE(LOWER({text}), '([0-9]+)', %s)"
        return f"REGEXP_REPLACE({padded}, '0*([0-9]{{20}})', %s)", (*params, "0" * 20 + number, number)


@CharField.register_lookup
@TextField.register_lookup
class IContains(lookups.IContains):
    """Django's lookup ignores case only for ASCII on SQLite, and not at all in our collation on MySQL."""

    def as_sqlite(self, compiler: SQLCompiler, connection: BaseDatabaseWrapper) -> tuple[str, Sequence[object]]:
        if self.rhs.isascii():
            return self.as_sql(compiler, connection)
        text, params = compiler.compile(self.lhs)
        letters = (_cases().get(each.casefold(), "") + each for each in self.rhs)
        return f"{text} GLOB %s", (*params, f"*{''.join(it[0] if '^' in it else f'[{it}]' for it in letters)}*")

    def as_mysql(self, compiler: SQLCompiler, connection: BaseDatabaseWrapper) -> tuple[str, Sequence[object]]:
        exact, params = compiler.compile(lookups.Contains(Upper(self.lhs), Upper(Value(self.rhs))))
        if not self.rhs.isascii():
            return exact, params
        # This collation rules rows out in half the time. It is not enough, since it also ignores accents.
        text, of_text = compiler.compile(self.lhs)
        pattern = f"%{connection.ops.prep_for_like_query(self.rhs)}%"
        return f"({text} LIKE %s COLLATE utf8mb4_general_ci AND {exact})", (*of_text, pattern, *params)


@cache
def _cases() -> dict[str, str]:
    """Return the upper- and lower-case forms of each letter, by its case fold."""
    found: dict[str, str] = defaultdict(str)
    for letter in (each for each in map(chr, range(0x10000)) if each.swapcase() != each):
        found[letter.casefold()] += letter
    return found

"""Makes SQLite's writers take turns.

One that finds the database locked sleeps for up to 100 ms, and tries again. Work that commits chunk after chunk has
the lock again long before that, and could keep it from everyone else until it is done. So a writer waits for the
lock inside a turnstile, and the next chunk has to queue behind it. It looks every millisecond, since nobody writes
while it oversleeps.

That lets another writer in once for each chunk, and one small job needs dozens of writes. So after a slice of bulk
work, its writer stays away while others keep writing, for at most twice the time of the slice.
"""

import fcntl
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.db import DEFAULT_DB_ALIAS, OperationalError, connections

WRITES = ("BEGIN", "INSERT", "UPDATE", "DELETE")
# A shorter transaction delays nobody by much.
SHORT_SECONDS = 0.02
# Once nobody has written for this long, the others are taken to be done.
QUIET_SECONDS = 0.05
LONGEST_ABSENCE_SECONDS = 1.0


@dataclass
class _Transaction:
    began: float
    ended: float
    # If it is a slice: the database's version, which only the commits of others change.
    version: int | None = None


def install(connection: Any, **kwargs: Any) -> None:
    if connection.vendor == "sqlite" and not connection.is_in_memory_db() and _pass not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _pass)


def give_way_after(connection: Any = None) -> None:
    """The open transaction is a slice of bulk work."""
    connection = connection or connections[DEFAULT_DB_ALIAS]
    if last := getattr(connection, "last_transaction", None):
        last.version = _version(connection)


def _pass(execute: Callable[..., Any], sql: str, params: Any, many: bool, context: dict[str, Any]) -> Any:
    connection = context["connection"]
    last = getattr(connection, "last_transaction", None)
    if connection.connection.in_transaction:
        result = execute(sql, params, many, context)
        if last:
            last.ended = time.monotonic()
        return result
    if not sql.startswith(WRITES):
        return execute(sql, params, many, context)
    connection.last_transaction = None
    if last and last.version is not None and last.ended - last.began > SHORT_SECONDS:
        _give_way(connection, last)
    with _turn(connection):
        if many:
            # Each row commits by itself, so it cannot be repeated.
            return execute(sql, params, many, context)
        result = _once_free(connection.connection, lambda: execute(sql, params, many, context))
    connection.last_transaction = _Transaction(time.monotonic(), time.monotonic())
    return result


def _give_way(connection: Any, last: _Transaction) -> None:
    def wait_for_the_lock() -> None:
        with connection.wrap_database_errors:
            connection.connection.execute("BEGIN IMMEDIATE").execute("ROLLBACK")

    seen, back_at = last.version, last.ended + min(2 * (last.ended - last.began), LONGEST_ABSENCE_SECONDS)
    while time.monotonic() < back_at:
        with _turn(connection):
            _once_free(connection.connection, wait_for_the_lock)
        if seen == (seen := _version(connection)):
            return
        time.sleep(QUIET_SECONDS)


def _version(connection: Any) -> int:
    return int(connection.connection.execute("PRAGMA data_version").fetchone()[0])


@contextmanager
def _turn(connection: Any) -> Iterator[None]:
    turnstile = os.open(f"{connection.settings_dict['NAME']}-turn", os.O_CREAT | os.O_RDONLY, 0o600)
    try:
        fcntl.flock(turnstile, fcntl.LOCK_EX)
        yield
    finally:
        # Closing would not do if another thread had forked meanwhile.
        fcntl.flock(turnstile, fcntl.LOCK_UN)
        os.close(turnstile)


def _once_free(database: sqlite3.Connection, write: Callable[[], Any]) -> Any:
    (milliseconds,) = database.execute("PRAGMA busy_timeout").fetchone()
    give_up = time.monotonic() + milliseconds / 1000
    database.execute("PRAGMA busy_timeout = 1")
    try:
        while True:
            try:
                return write()
            except OperationalError as error:
                if "database is locked" not in str(error) or time.monotonic() > give_up:
                    raise
    finally:
        database.execute(f"PRAGMA busy_timeout = {milliseconds}")

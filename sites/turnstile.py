"""Makes SQLite's writers take turns.

One that finds the database locked sleeps for up to 100 ms, and tries again. Work that commits chunk after chunk has
the lock again long before that, and could keep it from everyone else until it is done. So a writer waits for the
lock inside a turnstile, and the next chunk has to queue behind it. It looks every millisecond, since nobody writes
while it oversleeps.
"""

import fcntl
import os
import sqlite3
import time
from collections.abc import Callable
from typing import Any

from django.db import OperationalError

WRITES = ("BEGIN", "INSERT", "UPDATE", "DELETE")


def install(connection: Any, **kwargs: Any) -> None:
    if connection.vendor == "sqlite" and not connection.is_in_memory_db() and _pass not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _pass)


def _pass(execute: Callable[..., Any], sql: str, params: Any, many: bool, context: dict[str, Any]) -> Any:
    connection = context["connection"]
    if connection.connection.in_transaction or not sql.startswith(WRITES):
        return execute(sql, params, many, context)
    turnstile = os.open(f"{connection.settings_dict['NAME']}-turn", os.O_CREAT | os.O_RDONLY, 0o600)
    try:
        fcntl.flock(turnstile, fcntl.LOCK_EX)
        if many:
            # Each row commits by itself, so it cannot be repeated.
            return execute(sql, params, many, context)
        return _once_free(connection.connection, lambda: execute(sql, params, many, context))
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

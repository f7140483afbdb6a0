"""Makes SQLite's writers take turns.

A writer that finds the database locked sleeps for up to 100 ms, and tries again. Work that commits chunk after chunk
retakes the lock long before that, and could keep everyone else out until it is done. So a writer first takes a file
lock, and the next chunk has to queue behind it. It then tries every millisecond, since nobody writes while it sleeps.

That lets another writer in once for each chunk, but one small job needs dozens of writes. So after a slice of bulk
work, its writer pauses while others keep writing, for at most twice the time that the slice took.
"""

import fcntl
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from django.db import DEFAULT_DB_ALIAS, OperationalError, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.sqlite3.base import DatabaseWrapper

T = TypeVar("T")
WRITES = ("BEGIN", "INSERT", "UPDATE", "DELETE")
# A shorter transaction delays nobody by much.
SHORT_SECONDS = 0.02
# Once nobody has written for this long, the others are taken to be done.
QUIET_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 1.0


@dataclass
class _Transaction:
    began: float
    ended: float
    # Set only for a slice of bulk work: the database's version, which only other connections' commits change.
    version: int | None = None


def install(connection: BaseDatabaseWrapper, **kwargs: object) -> None:
    if isinstance(connection, DatabaseWrapper) and not connection.is_in_memory_db() and not _writers(connection):
        connection.execute_wrappers.insert(0, _FairWriter(connection))


def give_way_after(connection: BaseDatabaseWrapper | None = None) -> None:
    """Mark the open transaction as a slice of bulk work, so that other writers get in before the next one."""
    for writer in _writers(connection or connections[DEFAULT_DB_ALIAS]):
        if writer.last:
            writer.last.version = writer.data_version()


def _writers(connection: BaseDatabaseWrapper) -> list["_FairWriter"]:
    return [wrapper for wrapper in connection.execute_wrappers if isinstance(wrapper, _FairWriter)]


@dataclass
class _FairWriter:
    """Django calls this around each statement of the connection."""

    connection: BaseDatabaseWrapper
    last: _Transaction | None = None

    def __call__(self, execute: Callable[..., T], sql: str, params: object, many: bool, context: object) -> T:
        last, database = self.last, self.connection.connection
        if database.in_transaction:
            result = execute(sql, params, many, context)
            if last:
                last.ended = time.monotonic()
            return result
        if not sql.startswith(WRITES):
            return execute(sql, params, many, context)
        self.last = None
        if last and last.version is not None and last.ended - last.began > SHORT_SECONDS:
            self._give_way(last)
        with self._file_lock():
            if many:
                # Each row commits by itself, so the statement cannot be repeated.
                return execute(sql, params, many, context)
            result = _retry_while_locked(database, lambda: execute(sql, params, many, context))
        self.last = _Transaction(time.monotonic(), time.monotonic())
        return result

    def _give_way(self, last: _Transaction) -> None:
        def wait_for_the_lock() -> None:
            with self.connection.wrap_database_errors:
                self.connection.connection.execute("BEGIN IMMEDIATE").execute("ROLLBACK")

        seen, back_at = last.version, last.ended + min(2 * (last.ended - last.began), LONGEST_PAUSE_SECONDS)
        while time.monotonic() < back_at:
            with self._file_lock():
                _retry_while_locked(self.connection.connection, wait_for_the_lock)
            if seen == (seen := self.data_version()):
                return
            time.sleep(QUIET_SECONDS)

    def data_version(self) -> int:
        return int(self.connection.connection.execute("PRAGMA data_version").fetchone()[0])

    @contextmanager
    def _file_lock(self) -> Iterator[None]:
        lock = os.open(f"{self.connection.settings_dict['NAME']}-turn", os.O_CREAT | os.O_RDONLY, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            # Closing would not release the lock if another thread had forked meanwhile.
            fcntl.flock(lock, fcntl.LOCK_UN)
            os.close(lock)


def _retry_while_locked(database: sqlite3.Connection, write: Callable[[], T]) -> T:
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

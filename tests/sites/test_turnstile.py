import sqlite3
import threading
import time
from types import SimpleNamespace

import pytest
from django.db import OperationalError
from django.db.utils import ConnectionHandler

from sites.db import sqlite_write_lock

pytestmark = pytest.mark.once


def test_a_writer_that_waits_goes_before_the_next_chunk(tmp_path, db):
    connections = ConnectionHandler({"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": tmp_path / "db"}})
    cursor, waiting = connections["default"].cursor(), threading.Event()

    def write():
        other = connections["default"].cursor()
        other.db.connection.set_trace_callback(lambda sql: waiting.set())
        other.execute("INSERT INTO t VALUES ('other')")
        other.db.close()

    cursor.execute("PRAGMA journal_mode = WAL")
    cursor.execute("CREATE TABLE t (who)")
    writer = threading.Thread(target=write)
    for chunk in ("first", "second"):
        cursor.execute("BEGIN IMMEDIATE")
        cursor.execute("INSERT INTO t VALUES (%s)", [chunk])
        if chunk == "first":
            writer.start()
            assert waiting.wait(30)
            # Long enough for SQLite's own pauses to have grown.
            time.sleep(0.2)
        cursor.execute("COMMIT")
    writer.join()
    assert [who for (who,) in cursor.execute("SELECT who FROM t ORDER BY rowid")] == ["first", "other", "second"]
    cursor.db.close()


def test_a_writer_gives_up_at_its_timeout_and_keeps_that_timeout(tmp_path, db):
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": tmp_path / "db", "OPTIONS": {"timeout": 0.2}}
    cursor = ConnectionHandler({"default": database})["default"].cursor()
    cursor.execute("CREATE TABLE t (who)")
    holder = sqlite3.connect(tmp_path / "db")
    holder.execute("BEGIN IMMEDIATE")
    started = time.monotonic()
    with pytest.raises(OperationalError, match="locked"):
        cursor.execute("INSERT INTO t VALUES ('late')")
    assert time.monotonic() - started >= 0.2
    assert cursor.execute("PRAGMA busy_timeout").fetchone() == (200,)
    holder.close()
    cursor.db.close()


@pytest.mark.parametrize(("others", "pauses"), [(0, 0), (3, 3)])
def test_after_a_slice_its_writer_stays_away_while_others_write(tmp_path, db, monkeypatch, others, pauses):
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": tmp_path / "db"}
    cursor, slept = ConnectionHandler({"default": database})["default"].cursor(), []
    other, left, now = sqlite3.connect(tmp_path / "db", isolation_level=None), list(range(others)), [0]

    def write(*seconds):
        slept.extend(seconds)
        if left:
            other.execute("INSERT INTO t VALUES (?)", [left.pop()])

    monkeypatch.setattr(sqlite_write_lock, "time", SimpleNamespace(monotonic=lambda: now[0], sleep=write))
    cursor.execute("CREATE TABLE t (who)")
    cursor.execute("BEGIN IMMEDIATE")
    sqlite_write_lock.give_way_after(cursor.db)
    now[0] = 0.1
    cursor.execute("INSERT INTO t VALUES ('first')")
    cursor.execute("COMMIT")
    write()
    cursor.execute("INSERT INTO t VALUES ('second')")
    written = [who for (who,) in cursor.execute("SELECT who FROM t ORDER BY rowid")]
    assert (written, len(slept)) == (["first", *reversed(range(others)), "second"], pauses)
    other.close()
    cursor.db.close()

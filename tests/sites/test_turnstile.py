import threading
import time

import pytest
from django.db.utils import ConnectionHandler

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
            # Until it sleeps for long between its tries.
            time.sleep(0.2)
        cursor.execute("COMMIT")
    writer.join()
    assert [who for (who,) in cursor.execute("SELECT who FROM t ORDER BY rowid")] == ["first", "other", "second"]
    cursor.db.close()

"""The server's own disk. tests/e2e/test_full_home.py has a real server on one."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from swifsite.middleware import disk_reserve
from tests.disk import SmallDisk

pytestmark = pytest.mark.once


@pytest.fixture
def disk(settings, tmp_path):
    with SmallDisk(tmp_path / "home", 8 * 2**20) as disk:
        settings.SWIF_HOME = disk.path
        yield disk


def test_a_full_home_gets_room_from_the_spare_file(disk):
    disk_reserve.tend()
    disk.fill()
    disk_reserve.tend()
    assert disk.free > 0


def test_sqlite_s_log_does_not_fill_a_small_disk(disk, monkeypatch):
    file = disk.path / "swif.sqlite3"
    monkeypatch.setattr(disk_reserve, "connection", SimpleNamespace(vendor="sqlite", settings_dict={"NAME": file}))
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 10000; CREATE TABLE t (id, x)")
        database.execute("INSERT INTO t VALUES (1, 0)")
        for _ in range(40):
            database.execute("UPDATE t SET x = randomblob(500000)")
            disk_reserve.tend()
    assert disk.free > 4 * 2**20

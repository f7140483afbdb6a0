"""A reserve file on the server's disk. It shrinks when the disk is full, so that clean-up can still be recorded."""

import os
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from django.conf import settings
from django.db import connection

# The reserve's size: this share of the disk, up to this many bytes.
SHARE, MOST_BYTES = 0.01, 16 * 10**6
# The reserve is released in parts, since jobs may take the first before the server does.
PARTS = 4
# A disk quota does not show in the free space, so the reserve is not refilled at once.
REST_SECONDS = 600
# SQLite's write-ahead log grows to 40 MB. It is emptied sooner if it exceeds this share of the free space.
LOG_SHARE = 0.1


def tend(*, is_full: bool = False) -> None:
    _tend_file(is_full=is_full)
    if connection.vendor == "sqlite":
        _shrink_log(Path(connection.settings_dict["NAME"]))


def _shrink_log(database: Path) -> None:
    with suppress(OSError, sqlite3.Error):
        if Path(f"{database}-wal").stat().st_size > shutil.disk_usage(database).free * LOG_SHARE:
            # Django's connection would wait a minute for readers, and keep all writers out meanwhile.
            with closing(sqlite3.connect(database, timeout=0.2)) as own:
                own.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _tend_file(*, is_full: bool) -> None:
    path = settings.SWIF_HOME / "spare-room"
    with suppress(OSError):
        disk = shutil.disk_usage(settings.SWIF_HOME)
        wanted = min(int(disk.total * SHARE), MOST_BYTES)
        status = path.stat() if path.exists() else None
        size, age = (status.st_size, time.time() - status.st_mtime) if status else (0, REST_SECONDS)
        if is_full or disk.free < wanted // PARTS:
            if size and (age > 1 or size == wanted):
                os.truncate(path, max(size - wanted // PARTS, 0))
        elif size < wanted < disk.free // 4 and age >= REST_SECONDS:
            path.touch(mode=0o600)
            with path.open("ab") as file:
                try:
                    os.posix_fallocate(file.fileno(), 0, wanted)
                except OSError:
                    file.truncate(size)

"""A file in SWIF_HOME that is given up when the disk is full, so that the work which empties it can be recorded."""

import os
import shutil
import time
from contextlib import suppress

from django.conf import settings

SHARE, MOST_BYTES = 0.01, 16 * 10**6
# It goes in parts, since jobs may take the first before the server does.
PARTS = 4
# A Unix user's disk quota does not show in the free space, so what was given up is not taken back at once.
REST_SECONDS = 600


def tend(*, is_full: bool = False) -> None:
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
            with path.open("ab") as file:
                try:
                    os.posix_fallocate(file.fileno(), 0, wanted)
                except OSError:
                    file.truncate(size)

"""How much free space a login's disks have, and which errors mean that one is full."""

import re
import shutil
import time
from collections.abc import Collection
from dataclasses import dataclass

from django.conf import settings

from sites.db.chunks import chunks
from sites.models import Login
from sites.shells import call, library

NO_ROOM = re.compile("No space left on device|Disk quota exceeded")
# The reason ends the message, so that a file's name cannot pass for it. The last three are Globus's and sftp's words.
FULL = re.compile(
    rf"({NO_ROOM.pattern}|: no space left|: quota exceeded"
    r"|may be full, or over its quota)\W*\Z"
)
# Swif leaves this share of a disk free, or this many bytes if that is less.
RESERVED_SHARE, RESERVED_BYTES = 0.02, 64 * 10**6
# A disk with this much free is not measured again for a while.
AMPLE_BYTES, AMPLE_INODES, AMPLE_SECONDS = 10**10, 10**5, 10
UNLIMITED = 2**60


@dataclass(frozen=True)
class Space:
    # The same for all directories of one file system.
    device: str = ""
    total: int = UNLIMITED
    free: int = UNLIMITED
    inodes: int = UNLIMITED

    @property
    def reserve(self) -> int:
        return min(int(self.total * RESERVED_SHARE), RESERVED_BYTES)


_ample: dict[tuple[int, str], tuple[float, Space]] = {}


def is_full(error: str) -> bool:
    return bool(FULL.search(error))


def home_is_full() -> bool:
    disk = shutil.disk_usage(settings.SWIF_HOME)
    return disk.free < min(disk.total * RESERVED_SHARE, 10**6)


def measure(login: Login, paths: Collection[str], *, afresh: bool = False) -> dict[str, Space]:
    """Return the space for each path, which need not exist. An unreadable or read-only disk has no limit."""
    now = time.monotonic()
    known = {key: each for key, each in _ample.copy().items() if now - each[0] < AMPLE_SECONDS}
    for key in _ample.copy().keys() - known.keys():
        _ample.pop(key, None)
    found = {path: known[login.id, path][1] for path in paths if (login.id, path) in known and not afresh}
    if calls := [call("free_space", *chunk) for chunk in chunks(set(paths) - found.keys(), 100)]:
        replies = login.shell().ask(library("sites.storage", "disks.sh"), calls)
        spaces = {directory: _read(text) for kind, directory, text in replies if kind == "space"}
        for _, path, directory in (reply for reply in replies if reply[0] == "on" and reply[2] in spaces):
            found[path] = space = spaces[directory]
            if space.free > AMPLE_BYTES and space.inodes > AMPLE_INODES:
                _ample[login.id, path] = now, space
    return {path: found.get(path, Space()) for path in paths}


def _read(text: str) -> Space:
    if not (found := re.fullmatch(r"(\w{1,40}) (\d+) ([1-9]\d*) (-?\d+) (\d+) (-?\d+)", text, re.ASCII)):
        return Space()
    block, blocks, free, inodes, free_inodes = map(int, found.groups()[1:])
    # NFS gives every file system the id 0, and some file systems do not count inodes.
    figures = (block * blocks, block * free, free_inodes if inodes else UNLIMITED)
    return Space(f"{found[1]}-{blocks}"[:64], *(min(max(each, 0), UNLIMITED) for each in figures))

"""Examines source files on disk as their owner, without hanging on a frozen directory."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

from sites.db.chunks import chunks
from sites.models import Login
from sites.shells import call, library
from transfers.sources.stalls import Stalls

NO_SUCH_FILE = "No such file or directory"
PATIENCE_SECONDS = 1.0
# In bytes a second. A checksum that is slower than this has stalled.
SLOWEST_DISK = 2 * 10**6
# The limits of one call that finds out which directories do not answer.
MOST_DIRECTORIES, MOST_FILES = 32, 100


@dataclass(frozen=True)
class Source:
    """A source file's size and stamp, or why it cannot be read."""

    size: int = 0
    stamp: str = ""
    error: str = ""
    # No file has this name.
    absent: bool = False
    # The directory that did not answer, if the file could not be examined for that reason.
    frozen: str = ""
    # The rest is for a file on tape.
    checksum: str = ""
    volume: str = ""
    position: int = 0
    cached: bool = False


def on_disk(home: Login, paths: Collection[str], patience: float | None = PATIENCE_SECONDS) -> dict[str, Source]:
    """Examine the files. A directory that is silent for `patience` seconds counts as frozen, and None waits for it."""
    if patience is None:
        return dict.fromkeys(paths, _source("", NO_SUCH_FILE)) | _together(home, paths, "examine")
    found: dict[str, Source] = {}
    silent: set[str] = set()
    while left := [path for path in paths if path not in found]:
        found |= _together(home, left, "promptly", PATIENCE_SECONDS)
        asked, answered = _by_directory(home, [path for path in left if path not in found], patience)
        found |= answered
        silent.update(path for path in asked if path not in answered)
        stalls, directories = Stalls(silent), set(map(posixpath.dirname, silent))
        for path in (each for each in left if each not in found):
            if (frozen := stalls.frozen_above(path)) or (frozen := posixpath.dirname(path)) in directories:
                found[path] = Source(error="Its directory does not answer", frozen=frozen)
    return found


def changed_at(stamp: str) -> datetime:
    """Return when the file on disk was last written or renamed."""
    return datetime.fromtimestamp(float(stamp.split()[2]), UTC)


def checksums(home: Login, sizes: Mapping[str, int]) -> dict[str, str]:
    """Return the checksums of the files that can be read, by path."""
    calls, seconds = [call("checksum", path) for path in sizes], 60 + sum(sizes.values()) / SLOWEST_DISK
    return {reply[0]: reply[1] for reply in _ask(home, calls, seconds)}


def _together(home: Login, paths: Collection[str], *command: object) -> dict[str, Source]:
    calls = [call(*map(str, command), *chunk) for chunk in chunks(paths, 100)]
    return {path: _source(stamp, error) for path, stamp, error in _ask(home, calls)}


def _by_directory(home: Login, paths: Collection[str], patience: float) -> tuple[list[str], dict[str, Source]]:
    """Examine each directory in a process of its own. Return the paths that were asked about, and the answers."""
    groups = defaultdict(list)
    for path in paths:
        groups[posixpath.dirname(path)].append(path)
    asked: list[str] = []
    words: list[object] = []
    for group in islice(groups.values(), MOST_DIRECTORIES):
        words += [*(word for pair in enumerate(group[:MOST_FILES], len(asked)) for word in pair), "-", "-"]
        asked += group[:MOST_FILES]
    replies = _ask(home, [call("side_by_side", patience, *words)] if asked else [])
    return asked, {asked[int(number)]: _source(stamp, error) for number, stamp, error in replies}


def _ask(home: Login, calls: list[str], timeout: float = 60) -> list[list[str]]:
    functions = library("transfers.sources", "sources.sh") + library("transfers.sources", "stat.sh")
    return home.shell().ask(functions, calls, timeout, exact=True) if calls else []


def _source(stamp: str, error: str) -> Source:
    return Source(error=error, absent=error == NO_SUCH_FILE) if error else Source(int(stamp.split()[0]), stamp)

"""A WDL run's files on the client's machine: sources, uploads and downloads."""

import hashlib
from collections.abc import Iterable, Iterator

from swifsite.client.http.connection import OnProgress
from swifsite.client.untyped import Any

# The server takes up to 16 MiB and 500 files per request. Smaller pieces are cheaper to repeat.
PIECE_BYTES = 8 * 2**20
MOST_FILES = 500


class Meter:
    def __init__(self, on_progress: OnProgress | None, step: str, total: int) -> None:
        self.on_progress, self.step, self.done, self.total = on_progress, step, 0, total

    def add(self, amount: int) -> None:
        self.done += amount
        if self.on_progress:
            self.on_progress(self.step, self.done, self.total)


def sha256_of(path: str, meter: Meter | None = None) -> str:
    checksum = hashlib.sha256()
    with open(path, "rb") as file:
        while piece := file.read(2**20):
            checksum.update(piece)
            if meter:
                meter.add(len(piece))
    return checksum.hexdigest()


def in_requests(ranges: Iterable[tuple[Any, int, int]]) -> Iterator[list[tuple[Any, int, int]]]:
    """Cut each (file, offset, size) into pieces (file, offset, length), and yield them a request at a time.

    An empty file has one piece.
    """
    batch: list[tuple[Any, int, int]] = []
    free = PIECE_BYTES
    for file, start, size in ranges:
        for offset in range(start, max(size, start + 1), PIECE_BYTES):
            if (length := min(PIECE_BYTES, size - offset)) > free or len(batch) == MOST_FILES:
                yield batch
                batch, free = [], PIECE_BYTES
            batch.append((file, offset, length))
            free -= length
    if batch:
        yield batch

"""Builds the script of a copy task, which runs as the files' owner."""

import posixpath
from collections.abc import Sequence

from sites.db.chunks import chunks, grouped
from sites.shells import call, library
from sites.shells.detached import without_comments
from transfers.models import MoverTask
from transfers.movers import Move
from transfers.movers.detached import ScriptMover

# Up to this size, starting processes costs more than copying does.
SMALL_BYTES = 10**6
# Small files are checked this many at a time, which is quick enough not to be taken for a stall.
CHECKED_TOGETHER = 50
# From this many small files for one directory on, a stage saves more processes than it takes.
STAGED_FROM = 5


class CopyMover(ScriptMover):
    leaves_parts = True
    # Starting and following a task costs as much as copying a hundred small files.
    task_files = 250
    task_bytes = 250 * 10**6

    def script(self, task: MoverTask, moves: Sequence[Move]) -> list[str]:
        inbound = "yes" if task.inbound else ""

        def line(function: str, move: Move) -> str:
            paths = move.source, move.destination, move.partial
            return call(function, move.id, *paths, inbound, move.stamp, move.checksum, *move.overwrite_rules)

        lines = [
            without_comments(library("transfers.sources", "sources.sh")),
            without_comments(library("transfers.movers.copy", "stalls.sh")),
            without_comments(library("transfers.movers", "deliver.sh")),
            without_comments(library("transfers.movers.copy", "copy.sh")),
            "start_watching",
        ]
        small = grouped((posixpath.dirname(move.destination), move) for move in moves if move.size <= SMALL_BYTES)
        scattered = []
        for group in (chunk for alike in small.values() for chunk in chunks(alike, CHECKED_TOGETHER)):
            if len(group) < STAGED_FROM:
                scattered += group
            else:
                lines += [line("open_stage", group[0]), *(line("begin", move) for move in group), "finish"]
        for group in chunks(scattered, CHECKED_TOGETHER):
            lines += [*(line("begin", move) for move in group), "finish"]
        return lines + [line("move", move) for move in moves if move.size > SMALL_BYTES]

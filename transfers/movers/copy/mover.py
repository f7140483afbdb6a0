"""Builds the script of a copy task, which runs as the files' owner."""

from collections.abc import Sequence

from sites.shells import call, library
from sites.shells.detached import without_comments
from transfers.models import MoverTask
from transfers.movers import Move
from transfers.movers.detached import ScriptMover

# Up to this size, starting processes costs more than copying does.
SMALL_BYTES = 10**6


class CopyMover(ScriptMover):
    leaves_parts = True

    def script(self, task: MoverTask, moves: Sequence[Move]) -> list[str]:
        inbound = "yes" if task.inbound else ""

        def line(function: str, move: Move) -> str:
            paths = move.source, move.destination, move.partial
            return call(function, move.id, *paths, inbound, move.stamp, move.checksum, *move.overwrite_rules)

        return [
            without_comments(library("transfers.sources", "sources.sh")),
            without_comments(library("transfers.movers.copy", "stalls.sh")),
            without_comments(library("transfers.movers", "deliver.sh")),
            without_comments(library("transfers.movers.copy", "copy.sh")),
            "start_watching",
            *(line("begin", move) for move in moves if move.size <= SMALL_BYTES),
            "finish",
            *(line("move", move) for move in moves if move.size > SMALL_BYTES),
        ]

from collections.abc import Sequence

from sites.processes import without_comments
from sites.shells import call, library
from transfers.models import Task
from transfers.movers import Move
from transfers.movers.detached import ScriptMover

# Up to this size, starting processes costs more than copying does.
SMALL_BYTES = 10**6


class CopyMover(ScriptMover):
    """Moves files within the file systems of the home site, as their owner."""

    leaves_parts = True

    def script(self, task: Task, moves: Sequence[Move]) -> list[str]:
        inbound = "yes" if task.inbound else ""

        def line(function: str, move: Move) -> str:
            paths = move.source, move.destination, move.partial
            return call(function, move.id, *paths, inbound, move.stamp, move.checksum, *move.manner)

        return [
            without_comments(library("transfers", "sources.sh")),
            *(without_comments(library("transfers.movers", name)) for name in ("stalling.sh", "keeping.sh", "copy.sh")),
            "start_watching",
            *(line("begin", move) for move in moves if move.size <= SMALL_BYTES),
            "finish",
            *(line("move", move) for move in moves if move.size > SMALL_BYTES),
        ]

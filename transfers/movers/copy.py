from collections.abc import Sequence

from sites.shells import call, library
from transfers.models import Task
from transfers.movers import Move
from transfers.movers.detached import ScriptMover


class CopyMover(ScriptMover):
    """Moves files within the file systems of the home site, as their owner."""

    def script(self, task: Task, moves: Sequence[Move]) -> list[str]:
        inbound = "yes" if task.inbound else ""
        return [
            library("transfers", "sources.sh"),
            library("transfers.movers", "copy.sh"),
            *(
                call("move", it.id, it.source, it.destination, it.partial, inbound, it.stamp, it.checksum)
                for it in moves
            ),
        ]

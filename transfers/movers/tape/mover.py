"""Tasks that run jget and jput between the tape library and the spool."""

import shlex
from collections.abc import Sequence

from sites.shells import call, library
from sites.storage.claims import claim
from transfers.models import TAPE_READ, TAPE_WRITE, MoverTask
from transfers.movers import Move, Progress, Work
from transfers.movers.detached import ScriptMover, ask
from transfers.movers.tape import TOP, below_top, stub_functions

# A task reports a fault of the library under this id, which no move has.
LIBRARY = -1


class TapeMover(ScriptMover):
    """Serves the tape loop, and no site. `home` is the user's login at the library."""

    serves_sites = False
    labels = {TAPE_READ: "tape read", TAPE_WRITE: "tape write"}
    poll_seconds = (0.02, 5.0)

    def start(self, task: MoverTask, moves: Sequence[Move]) -> None:
        claim(self.home, self.home.spool)
        super().start(task, moves)

    def script(self, task: MoverTask, moves: Sequence[Move]) -> list[str]:
        reading = task.kind == TAPE_READ
        lines = [
            stub_functions(self.home),
            library("transfers.movers.tape", "tape.sh"),
            f"COMMAND=({shlex.join(shlex.split(self.home.site.jget if reading else self.home.site.jput))})",
            f"LIBRARY={LIBRARY}",
        ]
        for move in moves:
            on_tape, on_disk = (move.source, move.destination) if reading else (move.destination, move.source)
            if move.cancelled:
                lines.append(call("finish", "failed", move.id, "cancelled"))
            elif below := below_top(on_tape):
                lines.append(call("add", move.id, below, on_disk, move.size, move.checksum.removeprefix("md5:")))
            else:
                lines.append(call("finish", "failed", move.id, f"Not a path under {TOP}: {on_tape!r}"))
        return [*lines, call("read_all", self._landing(task)) if reading else "write_all"]

    def follow(self, work: Work, wait: float = 0) -> dict[MoverTask, Progress]:
        found = super().follow(work, wait)
        for progress in found.values():
            if (fault := progress.results.pop(LIBRARY, None)) and not progress.running:
                progress.fault = fault.error
        return found

    def forget(self, unfinished: Work) -> None:
        ask(self.home, [call("rm", "-rf", "--", self._landing(task)) for task in unfinished if task.kind == TAPE_READ])
        # A tape task has no partial files outside its landing directory.
        super().forget(dict.fromkeys(unfinished, ()))

    def _landing(self, task: MoverTask) -> str:
        """Return where files lie until they are verified. Each task has its own, as a request may outlive its jget."""
        return f"{self.home.spool}/.task-{task.token}"

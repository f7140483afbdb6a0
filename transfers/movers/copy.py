import posixpath
from collections.abc import Collection, Mapping, Sequence

from sites.database import chunks
from sites.errors import SiteFault
from sites.shells import PRELUDE, Shell, call, last_line, library
from transfers.models import Task
from transfers.movers import Move, Moved, Progress, Source


class CopyMover:
    """Moves files within the file systems of the home site, as their owner."""

    def __init__(self, shell: Shell) -> None:
        self.shell = shell
        self.library = library("transfers.movers", "copy.sh")

    def examine(self, paths: Collection[str]) -> dict[str, Source]:
        found = dict.fromkeys(paths, Source(error="No such file or directory"))
        for path, stamp, error in self._ask([call("examine", *chunk) for chunk in chunks(paths, 100)]):
            found[path] = Source(error=error) if error else Source(int(stamp.split()[0]), stamp)
        return found

    def start(self, task: Task, moves: Sequence[Move]) -> None:
        calls = [
            call("move", move.transfer_id, move.source, move.destination, _partial(task, move), move.stamp)
            for move in moves
        ]
        script = "\n".join([PRELUDE, self.library, *calls])
        for (error,) in self._ask([call("start", _directory(task), script)]):
            raise SiteFault(f"files cannot be copied: {last_line(error)}")

    def follow(self, unwanted: Mapping[Task, Sequence[int]], wait: float = 0) -> dict[Task, Progress]:
        """How far each task has come, after up to `wait` seconds. `unwanted` gives the transfers to give up."""
        tasks = {_directory(task): task for task in unwanted}
        calls = [call("skip", _directory(task), *ids) for task, ids in unwanted.items() if ids]
        found: dict[Task, Progress] = {}
        for kind, subject, text, *_ in self._ask(
            calls + [call("follow", directory, wait / len(tasks)) for directory in tasks]
        ):
            if kind == "task":
                progress = found[tasks[subject]] = Progress(running=text == "yes")
            elif kind == "moved":
                checksum, size, changed = last_line(text).split()
                progress.results[int(subject)] = Moved(int(size), f"md5:{checksum}", f"{size} {changed}")
            else:
                progress.results[int(subject)] = Moved(error=last_line(text), transient=kind == "again")
        return found

    def forget(self, unfinished: Mapping[Task, Sequence[Move]]) -> None:
        """Remove what ended tasks left behind."""
        self._ask(
            [
                call("forget", _directory(task), *(_partial(task, move) for move in moves))
                for task, moves in unfinished.items()
            ]
        )

    def _ask(self, calls: list[str]) -> list[list[str]]:
        return self.shell.ask(self.library, calls) if calls else []


def _directory(task: Task) -> str:
    return f"{task.root}/.swif/task-{task.token}"


def _partial(task: Task, move: Move) -> str:
    """Beside the destination, so that the rename is atomic."""
    return posixpath.join(posixpath.dirname(move.destination), f".swif-{task.token}-{move.transfer_id}.part")

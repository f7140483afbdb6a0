"""Tasks that are a detached script, run as the user at home. Each keeps a lock and its results in a directory."""

from abc import abstractmethod
from collections.abc import Sequence

from sites.errors import SiteFault
from sites.shells import PRELUDE, call, last_line, library
from transfers.models import Task
from transfers.movers import Move, Moved, Mover, Progress, Work


class ScriptMover(Mover):
    @abstractmethod
    def script(self, task: Task, moves: Sequence[Move]) -> list[str]:
        """Its lines. It runs in the task's directory, where a file skip.ID says that a move is no longer wanted.

        For each move it says `reply moved ID "MD5 SIZE MTIME" end`, or `failed` or `again` with a message.
        """

    def start(self, task: Task, moves: Sequence[Move]) -> None:
        script = "\n".join([PRELUDE, *self.script(task, moves)])
        for (error,) in self._ask([call("start", directory(task), script)]):
            raise SiteFault(f"files cannot be moved: {last_line(error)}")

    def follow(self, work: Work, wait: float = 0) -> dict[Task, Progress]:
        tasks = {directory(task): task for task in work}
        unwanted = {task: [move.id for move in moves if move.cancelled] for task, moves in work.items()}
        calls = [call("skip", directory(task), *ids) for task, ids in unwanted.items() if ids]
        calls.append(call("void_unless_started", *tasks))
        calls += [call("follow", each, wait / len(tasks)) for each in tasks]
        found: dict[Task, Progress] = {}
        for kind, subject, text, *_ in self._ask(calls):
            if kind == "task":
                progress = found[tasks[subject]] = Progress(running=text == "yes")
            elif kind == "moved":
                checksum, size, changed = last_line(text).split()
                progress.results[int(subject)] = Moved(int(size), f"md5:{checksum}", f"{size} {changed}")
                progress.bytes_moved += int(size)
            else:
                progress.results[int(subject)] = Moved(error=last_line(text), transient=kind == "again")
        return found

    def forget(self, unfinished: Work) -> None:
        self._ask(
            [call("forget", directory(task), *(move.partial for move in moves)) for task, moves in unfinished.items()]
        )

    def _ask(self, calls: list[str]) -> list[list[str]]:
        return self.home.shell().ask(library("transfers.movers", "detached.sh"), calls) if calls else []


def directory(task: Task) -> str:
    return f"{task.root}/.swif/task-{task.token}"

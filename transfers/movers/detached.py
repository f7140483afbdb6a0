"""Detached scripts that report results, and the movers that are built on them.

Movers, the crawler and WDL's checksums and final outputs all start and follow their scripts through `Script`.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from sites.errors import SiteFault
from sites.models import Login
from sites.shells import PRELUDE, call, detached, last_line, library
from transfers.models import MoverTask
from transfers.movers import ANY_FILE, Displaced, Move, Moved, Mover, Progress, Work


class Status(NamedTuple):
    running: bool
    # What the script has said so far with `reply FIELD... end`.
    results: list[list[str]]


@dataclass(frozen=True)
class Script:
    """A script that runs detached as the login's user, at most once. Its directory holds its record and results."""

    login: Login
    directory: str
    # The first words of the SiteFault that is raised if the script cannot be started.
    failure: str = "files cannot be moved"
    start_timeout: float = 60

    def start(self, lines: Iterable[str], *, before: Sequence[str] = (), after: Sequence[str] = ()) -> list[list[str]]:
        """Start it, unless it has started before. Return the replies of the calls that share the round trip."""
        start = call("start", self.directory, "\n".join([PRELUDE, *lines]))
        replies = ask(self.login, [*before, start, *after], self.start_timeout)
        if replies and len(replies[0]) == 1:
            raise SiteFault(f"{self.failure}: {last_line(replies[0][0])}")
        return replies

    def restart(self, lines: Iterable[str]) -> None:
        """Forget the script that has ended, and start another in its directory."""
        self.start(lines, before=[call("forget", self.directory)])

    def start_and_follow(self, lines: Iterable[str], wait: float) -> Status:
        return _status(self.start(lines, after=[call("follow", self.directory, wait)]))

    def follow(self, wait: float) -> Status:
        """Wait up to that many seconds for its end."""
        return _status(ask(self.login, [call("follow", self.directory, wait)]))

    def follow_if_started(self, wait: float) -> Status | None:
        started, follow = call("has_started", self.directory), call("follow", self.directory, wait)
        replies = ask(self.login, [f"! {started} || {follow}"])
        return _status(replies) if replies else None

    def forget(self) -> None:
        """Remove its directory. That also stops it, if it still runs."""
        ask(self.login, [call("forget", self.directory)])


def _status(replies: list[list[str]]) -> Status:
    (_, _, running), *results = replies
    return Status(running == "yes", results)


def ask(login: Login, calls: list[str], timeout: float = 60, own: str = "") -> list[list[str]]:
    """Run calls of the functions in detached.sh and in the caller's `own` library, and return their replies."""
    return login.shell().ask(functions() + own, calls, timeout) if calls else []


class ScriptMover(Mover):
    @abstractmethod
    def script(self, task: MoverTask, moves: Sequence[Move]) -> list[str]:
        """Return the lines of bash for a mover task. They run in its directory, where a file skip.ID cancels a move.

        For each move the script says `reply moved ID "MD5 SIZE MTIME" end`, or `failed` or `again` with a message.
        With `reply stalled ID,ID "" end` it gives up all moves but those, and `unstuck` says that it goes on.
        """

    def start(self, task: MoverTask, moves: Sequence[Move]) -> None:
        Script(self.home, directory(task)).start(self.script(task, moves))

    def follow(self, work: Work, wait: float = 0) -> dict[MoverTask, Progress]:
        tasks = {directory(task): task for task in work}
        unwanted = {task: [move.id for move in moves if move.cancelled] for task, moves in work.items()}
        calls = [call("skip", directory(task), *ids) for task, ids in unwanted.items() if ids]
        calls.append(call("void_unless_started", *tasks))
        calls += [line for task, moves in work.items() for line in follow_calls(task, moves, wait / len(work))]
        return read_progress(ask(self.home, calls), tasks, _note)

    def forget(self, unfinished: Work) -> None:
        ask(self.home, [line for task, moves in unfinished.items() for line in forget_calls(task, moves)])


def functions() -> str:
    return detached.functions(library("transfers.movers", "detached.sh"))


def follow_calls(task: MoverTask, moves: Sequence[Move], seconds: float) -> list[str]:
    place = directory(task)
    return [*sparing_calls(place, moves), call("follow", place, seconds, *(move.id for move in moves))]


def sparing_calls(place: str, moves: Sequence[Move]) -> list[str]:
    words = [word for move in moves if move.replaceable != ANY_FILE for word in (move.id, move.destination)]
    return [call("skip_if_taken", place, *words)] if words else []


def forget_calls(task: MoverTask, moves: Sequence[Move]) -> list[str]:
    """Return the calls that clean up after a task. An output's directory may be frozen, so they do not wait for it."""
    if task.inbound:
        return [call("forget", directory(task), *(move.partial for move in moves))]
    return [call("forget", directory(task)), call("remove_parts", *(move.partial for move in moves if move.cancelled))]


def read_progress(
    replies: list[list[str]], tasks: Mapping[str, MoverTask], note: Callable[..., None]
) -> dict[MoverTask, Progress]:
    """Parse the replies of `follow`. `tasks` are by directory, and `note` adds one record to a task's progress."""
    found: dict[MoverTask, Progress] = {}
    for fields in replies:
        if fields[0] == "task":
            progress = found[tasks[fields[1]]] = Progress(running=fields[2] == "yes")
        else:
            # A damaged record is as good as none: its file is moved again.
            with suppress(ValueError, TypeError):
                own = {"stalled": _note_stall, "unstuck": _note_stall, "kept": note_kept, "alike": note_kept}
                own.get(fields[0], note)(progress, *fields[:3])
    return found


def note_kept(progress: Progress, kind: str, subject: str, text: str) -> None:
    """Record what became of the file at an output's destination. A record with no stamp withdraws the earlier one."""
    if kind == "alike":
        progress.left_alone.add(int(subject))
        return
    place, _, stamp = text.partition(" ")
    others = [each for each in progress.displaced.get(int(subject), []) if each.place != place]
    progress.displaced[int(subject)] = others + ([Displaced(place, int(stamp.split()[0]), stamp)] if stamp else [])


def _note_stall(progress: Progress, kind: str, ids: str, _: str) -> None:
    progress.kept, progress.unstuck = {int(each) for each in ids.split(",") if each != "-"}, kind == "unstuck"


def _note(progress: Progress, kind: str, subject: str, text: str) -> None:
    if kind == "moved":
        checksum, size, changed = last_line(text).split()
        progress.results[int(subject)] = Moved(int(size), f"md5:{checksum}", f"{size} {changed}")
        progress.bytes_moved += int(size)
    else:
        progress.results[int(subject)] = Moved(error=last_line(text), transient=kind == "again")


def directory(task: MoverTask) -> str:
    return f"{task.root}/.swif/task-{task.token}"

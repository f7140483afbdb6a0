"""The tape library: its stub files, and tasks that run jget and jput between it and the spool."""

import re
import shlex
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from sites.db.chunks import chunks
from sites.db.fields import digest
from sites.errors import SiteFault
from sites.models import Login
from sites.shells import call, library
from sites.storage.claims import claim
from transfers.models import MoverTask
from transfers.movers import Move, Progress, Source, Work
from transfers.movers.detached import ScriptMover
from transfers.staging.sources import NO_SUCH_FILE

# What users call the top of the library, wherever its stubs really are.
TOP = "/mss"
# Under this id, which no move has, a task reports a fault of the library.
LIBRARY = -1
STUBS_PER_CALL = 200
STUBS_PER_TRIP = 2000


def stubs(home: Login, paths: Collection[str]) -> dict[str, Source]:
    """What the library has at each path under /mss, as the login's user sees it."""
    found = {path: Source(error=f"Not a path under {TOP}") for path in paths}
    for trip in chunks([path for path in found if _below_top(path)], STUBS_PER_TRIP):
        calls = [call("examine", *map(_below_top, chunk)) for chunk in chunks(trip, STUBS_PER_CALL)]
        replies = home.shell().ask(_stub_library(home), calls)
        if len(replies) != len(trip) or ["unmounted"] in replies:
            raise SiteFault(f"the tape library's stubs cannot be read in {home.site.tape_stubs or TOP}")
        found.update((path, _source(*reply)) for path, reply in zip(trip, replies, strict=True))
    return found


def _below_top(path: str) -> str:
    """The part after /mss, or nothing if the path is not under it."""
    pure = PurePosixPath(path)
    if not pure.is_relative_to(TOP) or ".." in pure.parts or re.search(r"[\0-\x1f]", path):
        return ""
    return "/" + "/".join(pure.parts[2:])


def _stub_library(home: Login) -> str:
    roots = (home.site.tape_stubs or TOP, home.site.tape_cache)
    top, cache = (shlex.quote(root and home.expand(root)) for root in roots)
    return f"STUBS={top} CACHE={cache}\n{library('transfers.movers.tape', 'stubs.sh')}"


def _source(error: str, size: str, md5: str, volume: str, position: str, identity: str, cached_size: str) -> Source:
    if error:
        return Source(error=error, absent=error == NO_SUCH_FILE)
    return Source(
        size=int(size),
        # Neither the volume nor the stub's own times: a file stays the same when it is copied to another tape.
        stamp=f"{size} {digest(f'{md5} {identity}')[:32]}",
        checksum=md5 and f"md5:{md5}",
        volume=volume,
        position=int(position),
        cached=cached_size == size,
    )


class TapeMover(ScriptMover):
    """`home` is the user's login at the library."""

    task_files = 1000
    task_bytes = 10**13
    look_every = (0.02, 5.0)

    def start(self, task: MoverTask, moves: Sequence[Move]) -> None:
        claim(self.home, self.home.spool)
        super().start(task, moves)

    def script(self, task: MoverTask, moves: Sequence[Move]) -> list[str]:
        reading = task.kind == MoverTask.Kind.READ
        lines = [
            _stub_library(self.home),
            library("transfers.movers.tape", "tape.sh"),
            f"COMMAND=({shlex.join(shlex.split(self.home.site.jget if reading else self.home.site.jput))})",
            f"LIBRARY={LIBRARY}",
        ]
        for move in moves:
            on_tape, on_disk = (move.source, move.destination) if reading else (move.destination, move.source)
            if move.cancelled:
                lines.append(call("finish", "failed", move.id, "cancelled"))
            elif below := _below_top(on_tape):
                md5 = move.checksum.removeprefix("md5:")
                lines.append(call("add", move.id, below, on_disk, move.size, md5))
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
        self._ask(
            [call("rm", "-rf", "--", self._landing(task)) for task in unfinished if task.kind == MoverTask.Kind.READ]
        )
        # It makes no partial files but those.
        super().forget(dict.fromkeys(unfinished, ()))

    def _landing(self, task: MoverTask) -> str:
        """Where files lie until they are verified. Each task has its own: a request may outlive its jget."""
        return f"{self.home.spool}/.task-{task.token}"

"""The Globus mover's work on the files themselves, through their owner's shell at each end."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from sites.errors import SiteFault
from sites.shells import PRELUDE, call, last_line, library
from transfers import sources
from transfers.movers import Move, Moved, Progress, detached
from transfers.movers.globus.endpoints import Side
from transfers.names import is_text
from transfers.sources import Source

CANCELLED = Moved(error="cancelled")
TIMEOUT_SECONDS = 120


class Files:
    def __init__(self, origin: Side, goal: Side, inbound: bool, directory: str) -> None:
        self.origin, self.goal, self.inbound = origin, goal, inbound
        # At the destination's end, for the script that puts the files in place.
        self.directory = directory

    def prepare(self, moves: Sequence[Move]) -> tuple[dict[int, tuple[str, str]], dict[int, Moved]]:
        """Globus's two paths for each move that it can make, and why it cannot make the others.

        It empties the partial files, so no task may be writing them.
        """
        refused = {move.id: CANCELLED for move in moves if move.cancelled}
        wanted = [move for move in moves if not move.cancelled]
        found, names = self._examine(wanted), self.source_names(wanted)
        for move in wanted:
            source = found[move.source]
            if source.error:
                refused[move.id] = Moved(error=f"{move.source}: {source.error}")
            elif move.stamp not in ("", source.stamp):
                refused[move.id] = _changed(move)
            elif not is_text(move.source + move.partial):
                refused[move.id] = Moved(error=f"Globus cannot move {move.source}, since its path is not UTF-8")
            elif isinstance(name := names[move.id], Moved):
                refused[move.id] = name
            elif not self.goal.name(move.partial):
                refused[move.id] = Moved(error=self.goal.why_unnamed(move.destination))
        calls = [call("prepare", it.id, it.destination, it.partial) for it in moves if it.id not in refused]
        refused |= {int(each): Moved(error=last_line(error)) for each, error in _ask(self.goal, calls)}
        return {it.id: (str(names[it.id]), self.goal.name(it.partial)) for it in moves if it.id not in refused}, refused

    def source_names(self, moves: Sequence[Move]) -> dict[int, str | Moved]:
        """What Globus calls each source, or why it cannot. A link is followed here, as a collection may not do it."""
        side = self.origin
        targets = dict(_ask(side, [call("resolve", move.source) for move in moves]))
        if targets:
            # A target's path has no links in it, and the names of the side's directories may.
            real = {path: side.directories[each] for each, path in _ask(side, [call("physical", *side.directories)])}
            side = replace(side, directories=real | side.directories)
        paths = {move.id: targets.get(move.source, move.source) for move in moves}
        return {each: side.name(path) or Moved(error=side.why_unnamed(path)) for each, path in paths.items()}

    def aliases(self, moves: Sequence[Move]) -> dict[int, set[str]]:
        """The paths by which an error of Globus's may mean each move."""
        names, found = self.source_names(moves), {}
        for move in moves:
            partial = self.goal.name(move.partial)
            found[move.id] = {str(names[move.id]), partial, str(PurePosixPath(partial).parent)}
        return found

    def start_placing(self, arrived: Mapping[Move, str]) -> None:
        """Check the files that Globus has written, each with its checksum if known, and give them their names.

        That runs detached, since it may have to read them all.
        """
        found = self._examine(arrived)
        lines = [PRELUDE, library("transfers.movers", "deliver.sh"), library("transfers.movers.globus", "globus.sh")]
        for move, checksum in arrived.items():
            source = found[move.source]
            if move.stamp not in ("", source.stamp):
                lines.append(call("reply", "again", move.id, _changed(move).error, "end"))
            elif checksum and move.checksum not in ("", checksum):
                error = f"{move.source} does not have the checksum {move.checksum}"
                lines.append(call("reply", "again", move.id, error, "end"))
            else:
                size, unchecked = move.size if source.error else source.size, "" if checksum else move.checksum
                inbound = "yes" if self.inbound else ""
                paths = move.partial, move.destination
                lines.append(call("place", move.id, *paths, inbound, size, unchecked, *move.manner))
        for (error,) in _ask(self.goal, [call("start", self.directory, "\n".join(lines))]):
            raise SiteFault(f"files cannot be put in place at {self.goal.login.site}: {last_line(error)}")

    def follow_placing(self, moves: Sequence[Move], wait: float) -> Progress | None:
        """None if it was never started."""
        unwanted = [move.id for move in moves if move.cancelled]
        progress = None
        calls = [
            *detached.sparing_calls(self.directory, moves),
            call("follow_placing", self.directory, wait, *unwanted),
        ]
        for kind, subject, text, *_ in _ask(self.goal, calls):
            if progress is None:
                progress = Progress(running=text == "yes")
            elif kind in ("kept", "alike"):
                detached.note_kept(progress, kind, subject, text)
            elif kind == "moved":
                progress.results[int(subject)] = Moved(int(last_line(text).split()[0]), stamp=last_line(text))
            else:
                progress.results[int(subject)] = Moved(error=last_line(text), transient=kind == "again")
        return progress

    def discard(self, moves: Iterable[Move]) -> None:
        _ask(self.goal, [call("rm", "-f", "--", move.partial) for move in moves])

    def _examine(self, moves: Iterable[Move]) -> dict[str, Source]:
        return sources.on_disk(self.origin.login, {move.source for move in moves}, patience=None)


def _changed(move: Move) -> Moved:
    return Moved(error=f"{move.source} changed while it was being copied", transient=True)


def _ask(side: Side, calls: list[str]) -> list[list[str]]:
    functions = detached.functions() + library("transfers.movers.globus", "globus.sh")
    return side.login.shell().ask(functions, calls, TIMEOUT_SECONDS) if calls else []

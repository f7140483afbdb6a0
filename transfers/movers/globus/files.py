"""Prepares, checks and renames the Globus mover's files, through their owner's shell at each end."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from sites.shells import call, last_line, library
from transfers import sources
from transfers.movers import Move, Moved, Progress, detached
from transfers.movers.globus.endpoints import Side
from transfers.names import is_text
from transfers.sources import Source

CANCELLED = Moved(error="cancelled")
TIMEOUT_SECONDS = 120


class Files:
    def __init__(self, origin: Side, target: Side, inbound: bool, directory: str) -> None:
        self.origin, self.target, self.inbound = origin, target, inbound
        # The task's directory at the target, for the script that puts the files in place.
        self.directory = directory

    def prepare(self, moves: Sequence[Move]) -> tuple[dict[int, tuple[str, str]], dict[int, Moved]]:
        """Return Globus's two paths for each move that it can make, and the errors of the others.

        This empties the partial files, so no task may be writing them.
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
            elif not self.target.name(move.partial):
                refused[move.id] = Moved(error=self.target.why_unnamed(move.destination))
        calls = [call("prepare", each.id, each.destination, each.partial) for each in moves if each.id not in refused]
        refused |= {int(each): Moved(error=last_line(error)) for each, error in _ask(self.target, calls)}
        accepted = [move for move in moves if move.id not in refused]
        return {move.id: (str(names[move.id]), self.target.name(move.partial)) for move in accepted}, refused

    def source_names(self, moves: Sequence[Move]) -> dict[int, str | Moved]:
        """Return Globus's name for each source, or an error. Links are resolved here, since a collection may not."""
        side = self.origin
        targets = dict(_ask(side, [call("resolve", move.source) for move in moves]))
        if targets:
            # A resolved path has no links in it, so the side's directories must be resolved too.
            real = {path: side.directories[each] for each, path in _ask(side, [call("physical", *side.directories)])}
            side = replace(side, directories=real | side.directories)
        paths = {move.id: targets.get(move.source, move.source) for move in moves}
        return {each: side.name(path) or Moved(error=side.why_unnamed(path)) for each, path in paths.items()}

    def aliases(self, moves: Sequence[Move]) -> dict[int, set[str]]:
        """Return the paths by which an error from Globus may name each move."""
        names, found = self.source_names(moves), {}
        for move in moves:
            partial = self.target.name(move.partial)
            found[move.id] = {str(names[move.id]), partial, str(PurePosixPath(partial).parent)}
        return found

    def start_placing(self, arrived: Mapping[Move, str]) -> None:
        """Check and rename the files that Globus has written. This runs detached, since it may read them all."""
        found = self._examine(arrived)
        lines = [library("transfers.movers", "deliver.sh"), library("transfers.movers.globus", "globus.sh")]
        for move, checksum in arrived.items():
            source = found[move.source]
            if move.stamp not in ("", source.stamp):
                lines.append(call("reply", "again", move.id, _changed(move).error, "end"))
            elif checksum and move.checksum not in ("", checksum):
                error = f"{move.source} does not have the checksum {move.checksum}"
                lines.append(call("reply", "again", move.id, error, "end"))
            else:
                size, unchecked = move.size if source.error else source.size, "" if checksum else move.checksum
                paths, inbound = (move.partial, move.destination), "yes" if self.inbound else ""
                lines.append(call("place", move.id, *paths, inbound, size, unchecked, *move.overwrite_rules))
        failure = f"files cannot be put in place at {self.target.login.site}"
        detached.Script(self.target.login, self.directory, failure, TIMEOUT_SECONDS).start(lines)

    def follow_placing(self, moves: Sequence[Move], wait: float) -> Progress | None:
        """Return the progress of the script of `start_placing`, or None if it was never started."""
        unwanted = [move.id for move in moves if move.cancelled]
        progress = None
        calls = detached.sparing_calls(self.directory, moves)
        calls.append(call("follow_placing", self.directory, wait, *unwanted))
        for kind, subject, text, *_ in _ask(self.target, calls):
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
        _ask(self.target, [call("rm", "-f", "--", move.partial) for move in moves])

    def _examine(self, moves: Iterable[Move]) -> dict[str, Source]:
        return sources.on_disk(self.origin.login, {move.source for move in moves}, patience=None)


def _changed(move: Move) -> Moved:
    return Moved(error=f"{move.source} changed while it was being copied", transient=True)


def _ask(side: Side, calls: list[str]) -> list[list[str]]:
    return detached.ask(side.login, calls, TIMEOUT_SECONDS, library("transfers.movers.globus", "globus.sh"))

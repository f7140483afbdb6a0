"""Copies, verifies and delivers an sftp task's files. Small files take each step together, to share a round trip."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field

from sites.errors import SiteFault
from sites.shells import call, detached, library
from transfers.movers import Move, Moved, batches
from transfers.movers.sftp.ends import End, FileError, Part
from transfers.movers.sftp.records import Records, Stalled, Watch

GROUP_FILES = 25
GROUP_BYTES = 32 * 2**20
# In bytes a second. A checksum that is slower than this has stalled.
SLOWEST_DISK = 2 * 10**6
# At home, a checksum that is slower than this gives up the task's other files, so that they do not wait.
USUAL_DISK = 100 * 10**6


@dataclass(eq=False)
class File:
    move: Move
    # These three describe the source.
    mode: str = ""
    stamp: str = ""
    md5: str = ""
    part: Part = field(default_factory=Part)
    # What is to be checked and delivered: the partial file, or a destination that may be right already.
    copy: str = ""

    @property
    def size(self) -> int:
        return int(self.stamp.split()[0]) if self.stamp else self.move.size


class Copier:
    """Each step takes a list of files, records the result of those that fail, and returns the others."""

    def __init__(self, home: End, site: End, inbound: bool, records: Records, watch: Watch) -> None:
        self.source, self.destination = (home, site) if inbound else (site, home)
        self.site, self.inbound, self.records, self.watch = site, inbound, records, watch

    def move_all(self, moves: Sequence[Move]) -> None:
        while moves:
            try:
                # The smallest files go first, so that none waits for a large one.
                for group in batches(sorted(moves, key=lambda move: move.size), GROUP_FILES, GROUP_BYTES):
                    self.move([File(move) for move in group])
                return
            except Stalled as stall:
                moves = [move for move in moves if move.id in stall.kept - self.records.settled]

    def move(self, files: list[File]) -> None:
        files = self._prepare(self._describe(self._wanted(files)))
        existing = [file for file in files if file.copy == file.move.destination]
        files = [file for file in files if file not in existing] + self._verify_and_deliver(existing)
        while files:
            copied: list[File] = []
            try:
                copied.extend(file for file in files if self._copy(file))
            except SiteFault:
                # On a full disk, what did fit can still be delivered.
                with suppress(SiteFault):
                    self._verify_and_deliver(copied)
                raise
            files = self._verify_and_deliver(copied)

    def _describe(self, files: list[File]) -> list[File]:
        passed = []
        for file, answer in self._try(self.source, files, lambda file: ["describe", file.move.source]):
            file.mode, file.stamp = answer.split(" ", 1)
            if file.move.stamp in ("", file.stamp):
                passed.append(file)
            else:
                self._fail(file, _changed(file))
        return passed

    def _prepare(self, files: list[File]) -> list[File]:
        found = self._try(self.destination, files, lambda f: ["prepare", f.move.destination, f.move.partial, f.size])
        for file, answer in found:
            alike, *part = answer.split()
            file.part = Part(*map(int, part))
            file.copy = file.move.destination if alike == "yes" else file.move.partial
        return [file for file, _ in found]

    def _copy(self, file: File) -> bool:
        file.copy = file.move.partial
        if not self._wanted([file]):
            return False
        try:
            pieces = self.source.read(file.move.source, file.part.size, file.size)
            with self.watch.step([] if self.inbound else [file.move.id]), closing(pieces):
                self.destination.write(file.copy, file.part, self._counted(file, pieces))
        except FileError as error:
            self._fail(file, error, self.destination)
            return False
        return True

    def _counted(self, file: File, pieces: Iterable[bytes]) -> Iterator[bytes]:
        reading, writing = ([file.move.id], []) if self.inbound else ([], [file.move.id])
        self.watch.now_at(reading)
        for piece in pieces:
            self.watch.now_at(writing)
            if file.move.id in self.records.cancelled:
                raise FileError("cancelled")
            yield piece
            self.records.bytes_moved += len(piece)
            self.watch.now_at(reading)
        self.watch.now_at(writing)

    def _verify_and_deliver(self, files: list[File]) -> list[File]:
        """Deliver the copies that match their sources. Return the files that must be copied from the start."""
        right, again = [], []
        for file, md5 in self._try(self.destination, self._sum_sources(files), lambda file: ["sum_copy", file.copy]):
            if md5 == file.md5:
                right.append(file)
            elif file.copy == file.move.destination or file.part.size:
                again.append(file)
            else:
                self._fail(file, FileError(f"the copy of {file.move.source} has another checksum", transient=True))
        self._deliver(right)
        self._discard([file for file in again if file.copy == file.move.partial])
        return again

    def _sum_sources(self, files: list[File]) -> list[File]:
        passed = []
        for file, answer in self._try(self.source, files, lambda file: ["sum_source", file.move.source]):
            file.md5, stamp = answer.split(" ", 1)
            if stamp != file.stamp:
                self._fail(file, _changed(file))
            elif file.move.checksum not in ("", f"md5:{file.md5}"):
                text = f"{file.move.source} does not have the checksum {file.move.checksum}"
                self._fail(file, FileError(text, transient=True))
            else:
                passed.append(file)
        return passed

    def _deliver(self, files: list[File]) -> None:
        self.records.beat()
        files, inbound = self._wanted(files), "yes" if self.inbound else ""
        self._discard([file for file in files if file.copy != file.move.partial and file.part.size])

        def words(file: File) -> list[object]:
            move, task = file.move, self.records.directory
            return ["deliver", file.copy, move.destination, file.mode, inbound, task, move.id, *move.overwrite_rules]

        for file, stamp in self._try(self.destination, files, words):
            self.records.result(file.move.id, Moved(file.size, f"md5:{file.md5}", stamp))

    def _wanted(self, files: list[File]) -> list[File]:
        cancelled = [file for file in files if file.move.cancelled or file.move.id in self.records.cancelled]
        for file in cancelled:
            self._fail(file, FileError("cancelled"))
        return [file for file in files if file not in cancelled]

    def _try(self, end: End, files: list[File], words: Callable[[File], Sequence[object]]) -> list[tuple[File, str]]:
        """Call a function of sftp.sh for each file. Record the failures, and return the others' output."""
        answers = []
        for file, (status, text) in zip(files, self._ask(end, files, lambda file: ["try", *words(file)]), strict=True):
            if status == "0":
                answers.append((file, text.rpartition("\n")[2]))
            else:
                self._fail(file, FileError(text), end)
        return answers

    def _fail(self, file: File, error: FileError, end: End | None = None) -> None:
        if end is self.site and error.is_disk_fault:
            raise SiteFault(str(error))
        self._discard([file])
        self.records.result(file.move.id, Moved(error=str(error), transient=error.transient))

    def _discard(self, files: list[File]) -> None:
        self._ask(self.destination, files, lambda file: ["discard", file.move.partial])
        for file in files:
            file.part = Part()

    def _ask(self, end: End, files: list[File], words: Callable[[File], Sequence[object]]) -> list[list[str]]:
        """Run a call for each file. At home, run one directory at a time, to learn which one does not answer."""
        # Naming the package transfers.sources would import it, and with it Django.
        functions = library("transfers", "sources/sources.sh") + library("transfers.movers.sftp", "sftp.sh")
        delivery = library("transfers.movers", "detached.sh"), library("transfers.movers", "deliver.sh")
        together, replies = defaultdict(list), dict[File, list[str]]()
        for file in files:
            at_home = file.move.source if self.inbound else file.move.destination
            together["" if end is self.site else posixpath.dirname(at_home)].append(file)
        for group in together.values():
            calls, size = [call(*map(str, words(file))) for file in group], sum(file.size for file in group)
            watched = [] if end is self.site else [file.move.id for file in group]
            # Delivery may read a file that is in the output's way, which usually has about the same size.
            delivers = calls[0].startswith("try deliver") and not self.inbound
            script = functions + detached.functions(*delivery) if delivers else functions
            with self.watch.step(watched, size / USUAL_DISK if delivers or calls[0].startswith("try sum_") else 0):
                answers = end.ask(script, calls, end.file_seconds + size / SLOWEST_DISK)
            replies |= dict(zip(group, answers, strict=False))
        return [replies[file] for file in files if file in replies]


def _changed(file: File) -> FileError:
    return FileError(f"{file.move.source} changed while it was being copied", transient=True)

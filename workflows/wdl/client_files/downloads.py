"""Reads a run's final outputs as their owner, as files or as a zip file. No other file at home can be read so."""

import io
import json
import secrets
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from zipfile import ZipFile, ZipInfo

from sites.db.chunks import chunks
from sites.errors import SiteFault
from sites.logins.selection import home_of
from sites.shells import call, last_line, library
from sites.users import User
from workflows.errors import Invalid, NotFound
from workflows.formats.values import UNSTORABLE, show
from workflows.permissions import Right, require
from workflows.wdl import actions, client_files, values
from workflows.wdl.client_files import MOST_FILES, PIECE_BYTES
from workflows.wdl.files import layout
from workflows.wdl.models import Run

MOST_ENTRIES = 200_000


@dataclass(frozen=True)
class Entry:
    path: str
    local: str
    # None for a directory.
    size: int | None
    executable: bool = False


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    # What cannot be read, and why.
    troubles: list[str] = field(default_factory=list)


class Span(NamedTuple):
    path: str
    offset: int
    length: int


class Outputs:
    def __init__(self, user: User, runs: Sequence[Run]) -> None:
        self.workflow = runs[-1].workflow
        require(user, Right.DOWNLOAD, self.workflow)
        self.values = {name: value for run in runs for name, value in actions.final_values(run).items()}
        self._kinds = {path: kind for kind, path in values.paths(list(self.values.values()))}
        self._login = home_of(runs[-1].login)

    @cached_property
    def places(self) -> list[layout.Place]:
        return layout.places(self.values)

    def listing(self, places: Sequence[layout.Place]) -> Listing:
        listing = Listing()
        for chunk in chunks(places, 5000):
            locals_of: dict[str, set[str]] = {}
            for place in chunk:
                locals_of.setdefault(place.path, set()).add(place.local)
            rows = self._ask("list", filter(_is_on_disk, locals_of))
            listing.troubles += [f"{path} is not on disk" for path in locals_of if not _is_on_disk(path)]
            listing.troubles += [row[0] for row in rows if len(row) == 1]
            for top, below, kind, size, mode in (row for row in rows if len(row) > 1):
                end = f"/{below}" if below else ""
                if kind not in "fd" or "\ufffd" in below:
                    listing.troubles.append(f"{top}{end} is not a regular file with a name in UTF-8")
                    continue
                facts = (int(size), bool(int(mode, 8) & 0o100)) if kind == "f" else (None, False)
                listing.entries += [Entry(top + end, local + end, *facts) for local in locals_of[top]]
            if len(listing.entries) > MOST_ENTRIES:
                raise Invalid(f"the outputs have more than {MOST_ENTRIES} files; copy them from {self._login.site}")
        listing.entries.sort(key=lambda entry: entry.local)
        return listing

    def checksums(self, paths: Sequence[str]) -> dict[str, str]:
        self._check(paths)
        sizes = self._ask("sizes", paths)
        if unread := [path for path, size in sizes if not size]:
            raise NotFound(f"{unread[0]} cannot be read")
        if len(sums := self._ask("checksums", paths, sum(int(size) for _, size in sizes))) != len(paths):
            raise NotFound(f"the outputs of {self.workflow} cannot all be read")
        return {path: found for path, (found,) in zip(paths, sums, strict=True)}

    def read(self, spans: Sequence[Span]) -> list[bytes]:
        """Return the raw bytes of the spans. This has its own framing, since a shell's usual replies hold only text."""
        self._check(span.path for span in spans)
        if (total := sum(span.length for span in spans)) > PIECE_BYTES:
            raise Invalid(f"more than {PIECE_BYTES} bytes cannot be read at once")
        marker = secrets.token_hex(16)
        frame = f"printf %s {marker}"
        calls = [f"{call('read_span', *span)}; {frame}" for span in spans]
        script = "\n".join(["{", library(client_files.__name__, "downloads.sh"), frame, *calls, "}"])
        output, errors = self._login.shell().execute(script.encode(), client_files.seconds_for(total))
        if len(contents := output.split(marker.encode())[1:-1]) != len(spans):
            raise SiteFault(f"the shell's reply was incomplete: {last_line(errors.decode(errors='replace'))}")
        for span, content in zip(spans, contents, strict=True):
            if len(content) != span.length:
                raise NotFound(f"{span.path} cannot be read up to byte {span.offset + span.length}")
        return contents

    def stream(self, files: Iterable[Entry]) -> Iterator[bytes]:
        """Yield the files' contents in order. No piece is empty, or has bytes of two files."""
        batch: list[Span] = []
        budget = PIECE_BYTES
        for file in files:
            for offset in range(0, size := file.size or 0, PIECE_BYTES):
                span = Span(file.path, offset, min(PIECE_BYTES, size - offset))
                if span.length > budget or len(batch) == MOST_FILES:
                    yield from self.read(batch)
                    batch, budget = [], PIECE_BYTES
                batch.append(span)
                budget -= span.length
        yield from self.read(batch) if batch else ()

    def _ask(self, function: str, paths: Iterable[str], bytes_read: int = 0) -> list[list[str]]:
        calls = [call(function, *chunk) for chunk in chunks(paths, 100)]
        return client_files.ask(self._login, "downloads.sh", calls, bytes_read)

    def _check(self, paths: Iterable[str]) -> None:
        for path in paths:
            pure = PurePosixPath(path)
            tops = (top for top in pure.parents if self._kinds.get(str(top)) == values.DIRECTORY)
            is_within = any(".." not in pure.relative_to(top).parts for top in tops)
            if UNSTORABLE.search(path) or not (_is_on_disk(path) and (path in self._kinds or is_within)):
                raise NotFound(f"{show(path)} is not among the outputs of {self.workflow}")


def _is_on_disk(path: str) -> bool:
    return path.startswith("/")


class _Buffer(io.RawIOBase):
    """Buffers what ZipFile writes. Since it cannot seek, ZipFile puts each checksum after its file."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []

    def write(self, piece: Any) -> int:
        self.pieces.append(bytes(piece))
        return len(piece)

    def drain(self) -> bytes:
        taken, self.pieces = b"".join(self.pieces), []
        return taken


def zipped(outputs: Outputs, entries: Sequence[Entry], *, with_index: bool) -> Iterator[bytes]:
    """Yield a zip file as it is made. Nothing is compressed, since most large outputs already are."""
    buffer, pieces = _Buffer(), outputs.stream(entries)
    with ZipFile(buffer, "w") as archive:
        for entry in entries:
            if entry.size is None:
                archive.writestr(_member(f"{entry.local}/", stat.S_IFDIR | 0o755), b"")
                continue
            member = _member(entry.local, stat.S_IFREG | (0o755 if entry.executable else 0o644))
            member.file_size = left = entry.size
            with archive.open(member, "w") as file:
                while left:
                    left -= file.write(next(pieces))
                    yield buffer.drain()
        if with_index:
            index = layout.relocated(outputs.values, outputs.places)
            text = json.dumps({name: values.plain(value) for name, value in index.items()}, indent=2)
            archive.writestr(_member(layout.INDEX, stat.S_IFREG | 0o644), f"{text}\n")
    yield buffer.drain()


def _member(name: str, mode: int) -> ZipInfo:
    member = ZipInfo(name, time.gmtime()[:6])
    member.external_attr = mode << 16
    return member

"""Outputs as a zip file, which is sent as it is made."""

import io
import json
import stat
import time
from collections.abc import Iterator, Sequence
from typing import Any
from zipfile import ZipFile, ZipInfo

from workflows.wdl import values
from workflows.wdl.client_files.downloads import Entry, Outputs
from workflows.wdl.files import layout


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
            text = json.dumps(_index(outputs), indent=2)
            archive.writestr(_member(layout.INDEX, stat.S_IFREG | 0o644), f"{text}\n")
    yield buffer.drain()


def _member(name: str, mode: int) -> ZipInfo:
    member = ZipInfo(name, time.gmtime()[:6])
    member.external_attr = mode << 16
    return member


def _index(outputs: Outputs) -> dict[str, values.Value]:
    """Return the outputs' values, with their paths in the archive."""
    local = {(place.output, place.path): place.local for place in outputs.places}

    def moved(output: str) -> values.Value:
        return values.with_paths(outputs.values[output], lambda _, path: local[output, path])

    return {output: values.plain(moved(output)) for output in outputs.values}

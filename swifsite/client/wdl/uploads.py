"""Sending a run's input files to the user's store."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import urlencode

from swifsite.client import ClientError, Record
from swifsite.client.http.connection import Connection, OnProgress
from swifsite.client.wdl import MOST_FILES, Meter, in_requests, sha256_of

MOST_ENTRIES = 50_000
# Paths under /mss are tape stubs, and are never uploaded.
TAPE = "/mss/"


@dataclass
class Entry:
    path: str
    status: os.stat_result
    sha256: str = ""

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.status.st_mode)


def upload(
    server: Connection,
    paths: Iterable[Record],
    bases: Sequence[str],
    on_progress: OnProgress | None,
    user: str | None = None,
) -> tuple[dict[str, str], Record]:
    """Upload the paths that exist here. Return their paths at the home site, and the amounts sent."""
    query = f"?{urlencode({'user': user}, errors='replace')}" if user else ""
    try:
        folders, places = _gather(_find(paths, bases))
        files = [entry for entries in folders.values() for entry in entries.values() if entry.is_file]
        meter = Meter(on_progress, "Reading", sum(file.status.st_size for file in files))
        for file in files:
            file.sha256 = sha256_of(file.path, meter)
        sent = _send(server, {file.sha256: file for file in files}, query, on_progress)
    except OSError as error:
        raise ClientError(f"{error.filename or 'an input file'}: {error.strerror}") from None
    listings = [[_described(name, entry) for name, entry in entries.items()] for entries in folders.values()]
    made = server.post(f"uploads/{query}", folders=listings)["paths"] if folders else []
    at_home = dict(zip(folders, made, strict=True))
    uploaded = {written: f"{at_home[folder]}/{name}" for written, (folder, name) in places.items()}
    return uploaded, {"files": len(files), "bytes": meter.total, "bytes_sent": sent}


def _find(paths: Iterable[Record], bases: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Yield (real directory, name, path as written) for each input that exists on this machine."""
    for each in paths:
        plain = os.path.expanduser(each["path"])
        candidates = [plain] if os.path.isabs(plain) else [os.path.join(base, plain) for base in bases]
        if plain.startswith(TAPE) or (path := next(filter(os.path.exists, candidates), None)) is None:
            continue
        if (kind := "Directory" if os.path.isdir(path) else "File") != each["kind"]:
            raise ClientError(f"{path} is a {kind.lower()}, and the inputs have it as a {each['kind']}")
        parent, name = os.path.split(path.rstrip("/"))
        if name in ("", ".", ".."):
            parent, name = os.path.split(os.path.realpath(path))
        if not name:
            raise ClientError("/ cannot be uploaded")
        yield os.path.realpath(parent), name, each["path"]


def _gather(found: Iterable[tuple[str, str, str]]) -> tuple[dict[str, dict[str, Entry]], dict[str, tuple[str, str]]]:
    """Return each directory's entries by relative path, and each input's directory and relative path."""
    folders: dict[str, dict[str, Entry]] = {}
    places: dict[str, tuple[str, str]] = {}
    taken: dict[str, tuple[str, str]] = {}
    # A directory comes before what is in it, so an input that lies in another stays there.
    for folder, name, written in sorted(found):
        if (path := os.path.join(folder, name)) not in taken:
            for inner, entry in _walk(path, name, ()):
                if len(taken) == MOST_ENTRIES:
                    raise ClientError(f"more than {MOST_ENTRIES} files cannot be uploaded for one run; pack them")
                folders.setdefault(folder, {})[inner], taken[entry.path] = entry, (folder, inner)
        places[written] = taken[path]
    return folders, places


def _walk(path: str, name: str, above: tuple[os.stat_result, ...]) -> Iterator[tuple[str, Entry]]:
    """Yield the tree's entries. Links are followed, since their targets will not exist at the home site."""
    entry = Entry(path, os.stat(path))
    if any(character < " " or "\ud800" <= character <= "\udfff" for character in name):
        raise ClientError(f"{path!a} cannot be uploaded: its name is not UTF-8, or has a control character")
    if not entry.is_file and not stat.S_ISDIR(entry.status.st_mode):
        raise ClientError(f"{path} is not a regular file")
    if any(os.path.samestat(entry.status, each) for each in above):
        raise ClientError(f"{path} is a link to a directory that holds it")
    yield name, entry
    for inner in () if entry.is_file else sorted(os.listdir(path)):
        yield from _walk(os.path.join(path, inner), f"{name}/{inner}", (*above, entry.status))


def _described(name: str, entry: Entry) -> Record:
    if not entry.is_file:
        return {"name": name}
    return {"name": name, "sha256": entry.sha256, "executable": bool(entry.status.st_mode & stat.S_IXUSR)}


def _send(server: Connection, contents: dict[str, Entry], query: str, on_progress: OnProgress | None) -> int:
    """Send what the server lacks, and return its size."""
    sizes = [(sha256, file.status.st_size) for sha256, file in contents.items()]
    offsets: dict[str, int] = {}
    for start in range(0, len(sizes), MOST_FILES):
        offsets |= server.post(f"uploads/missing/{query}", sizes=dict(sizes[start : start + MOST_FILES]))["offsets"]
    lacking = [(contents[sha256], offsets[sha256], size) for sha256, size in sizes if sha256 in offsets]
    meter = Meter(on_progress, "Uploading", sum(size - offset for _, offset, size in lacking))
    for pieces in in_requests(lacking):
        server.send_bytes(f"uploads/pieces/{query}", b"".join(_framed(*piece) for piece in pieces))
        meter.add(sum(length for *_, length in pieces))
    return meter.total


def _framed(entry: Entry, offset: int, length: int) -> bytes:
    with open(entry.path, "rb") as file:
        file.seek(offset)
        content, now = file.read(length), os.fstat(file.fileno())
    if (now.st_size, now.st_mtime_ns, len(content)) != (entry.status.st_size, entry.status.st_mtime_ns, length):
        raise ClientError(f"{entry.path} changed while it was being uploaded")
    return f"{entry.sha256} {now.st_size} {offset} {length}\n".encode() + content

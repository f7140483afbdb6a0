"""Writes uploaded input files to the store, as their owner.

uploads/.partial/<sha256>    the bytes of a file that have arrived so far
uploads/.whole/<sha256>      a file that was verified; <sha256>.x is a copy that can be run
uploads/<digest>/<name>      a folder: links to those, arranged as they were on the client

A folder is named by a digest of its contents, so changed files make a new folder, and an earlier run keeps its own.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from posixpath import dirname

from sites import units
from sites.db.chunks import chunks
from sites.db.fields import digest
from sites.logins import selection, sudo
from sites.models import Login, Site
from sites.shells import call
from sites.storage import disks
from sites.storage.claims import make_usable
from sites.users import User
from workflows.errors import Invalid
from workflows.formats import values
from workflows.wdl import client_files

MOST_ENTRIES = 50_000
ABANDONED_DAYS = 7
LEFT_FREE = 0.05


@dataclass(frozen=True)
class Piece:
    # The checksum and size of the whole file.
    sha256: str
    size: int
    offset: int
    content: bytes


@dataclass(frozen=True, order=True)
class Entry:
    name: str
    # Empty for a directory.
    sha256: str = ""
    executable: bool = False


def missing(owner: User, lengths: Mapping[str, int]) -> dict[str, int]:
    """Return the checksums of the files that the store lacks, each with the offset at which to resume."""
    calls = [call("forget_partial", ABANDONED_DAYS)]
    calls += [call("sizes", *chunk) for chunk in chunks(lengths, 200)]
    stored = {path: int(size) for path, size in _ask(owner, calls)}
    # The last byte is always asked for, since its arrival starts the verification.
    offsets = {
        sha256: max(min(stored.get(f".partial/{sha256}", 0), size - 1), 0)
        for sha256, size in lengths.items()
        if stored.get(f".whole/{sha256}") != size
    }
    _require_space(owner, sum(lengths[sha256] - offset for sha256, offset in offsets.items()))
    return offsets


def write(owner: User, pieces: Sequence[Piece]) -> None:
    """Write pieces, which may be repeats. After its last piece, a file is read back and verified."""
    calls, to_verify = [], 0
    for piece in pieces:
        if (end := piece.offset + len(piece.content)) > piece.size:
            raise Invalid(f"{piece.sha256}: a piece ends at byte {end}, and the file has only {piece.size}")
        to_verify += piece.size if end == piece.size else 0
        calls.append(call("write_piece", piece.sha256, piece.size, piece.offset, len(piece.content)))
    _require_space(owner, sum({each.sha256: each.size - each.offset for each in reversed(pieces)}.values()))
    _ask(owner, [*calls, "keep_whole"], to_verify, b"".join([*(piece.content for piece in pieces), b"end"]))


def make_folders(owner: User, folders: Sequence[Sequence[Entry]]) -> list[str]:
    """Make the folders and return their paths at home. Their files must have been uploaded."""
    if sum(map(len, folders)) > MOST_ENTRIES:
        raise Invalid(f"more than {MOST_ENTRIES} files and directories cannot be placed at once")
    listings = [_checked(entries) for entries in folders]
    names = [digest(*(str(part) for entry in each for part in vars(entry).values()))[:24] for each in listings]
    calls = [line for name, entries in zip(names, listings, strict=True) for line in _folder_calls(name, entries)]
    # Where there are no hard links, the files are copied, and their sizes are not known here.
    _ask(owner, calls, 10**11)
    directory = _directory(_home_login(owner))
    return [f"{directory}/{name}" for name in names]


def _require_space(owner: User, size: int) -> None:
    """Refuse an upload unless it leaves as much free space as it takes, up to a share of the disk."""
    directory = _directory(login := _home_login(owner))
    space = disks.measure(login, [directory])[directory]
    if size and size + max(space.reserve, min(size, space.total * LEFT_FREE)) > space.free:
        raise Invalid(
            f"the disk that holds {directory} at {login.site} is too full for {units.rounded(size)} more:"
            f" it has {units.rounded(space.free)} free, and Swif leaves some of that; try again when it has room"
        )


def _checked(entries: Iterable[Entry]) -> list[Entry]:
    found: dict[str, Entry] = {}
    for entry in entries:
        if {"", ".", ".."} & set(values.name(entry.name, values.MAX_PATH).split("/")):
            raise Invalid(f"{values.show(entry.name)} is not a plain path inside its folder")
        if found.setdefault(entry.name, entry) != entry:
            raise Invalid(f"{values.show(entry.name)} is given twice, and differently")
    return sorted(found.values())


def _folder_calls(folder: str, entries: Sequence[Entry]) -> Iterator[str]:
    directories = {dirname(entry.name) if entry.sha256 else entry.name for entry in entries} | {""}
    for chunk in chunks(sorted(directories), 100):
        yield call("try", "mkdir", "-p", "--", *(f"{folder}/{each}" for each in chunk))
    for entry in entries:
        if entry.sha256:
            yield call("place", entry.sha256, ".x" if entry.executable else "", f"{folder}/{entry.name}")


def _home_login(owner: User) -> Login:
    sudo.apply_rule(user=owner)
    if (home := Site.find_home()) is None or (login := selection.home_login(owner.id, home)) is None:
        raise Invalid(f"{owner} has no login at the home site, where uploads go")
    return selection.home_of(login)


def _directory(login: Login) -> str:
    return f"{login.results}/uploads"


def _ask(owner: User, calls: list[str], bytes_read: int = 0, data: bytes = b"") -> list[list[str]]:
    directory = _directory(login := _home_login(owner))
    make_usable(login, login.results)
    replies = client_files.ask(login, "uploads.sh", [call("enter", directory), *calls], bytes_read, data)
    for kind, reason in replies:
        if kind == "failed":
            raise Invalid(f"the upload to {directory} at {login.site} failed: {reason}")
    return replies

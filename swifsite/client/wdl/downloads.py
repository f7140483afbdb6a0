"""Fetching a run's final outputs. The server names their paths, which must stay inside the directory."""

import hashlib
import json
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from swifsite.client import ClientError, Record
from swifsite.client.http.connection import Connection, OnProgress
from swifsite.client.wdl import MOST_FILES, Meter, in_requests, sha256_of

INDEX = "outputs.json"
# Files are written here, and renamed once they are whole and verified.
PARTIAL = ".swif-partial"
# The server checksums this many bytes per request, unless one file is larger.
BYTES_AT_A_TIME = 2**28


@dataclass
class File:
    path: str
    local: str
    size: int
    executable: bool
    sha256: str = ""


class Download:
    def __init__(self, server: Connection, route: str, directory: str, on_progress: OnProgress | None) -> None:
        self.server, self.route, self.on_progress = server, route, on_progress
        self.directory = os.path.abspath(directory)
        self.fetched = 0
        self._placed: dict[tuple[int, int], File] = {}

    def run(self) -> Record:
        listing = self.server.get(f"{self.route}wdl-files/")
        try:
            files = self._prepare(listing["entries"])
            self.meter = Meter(self.on_progress, "Downloading", sum(file.size for file in files))
            for group in _groups(files):
                self._download(group)
            if troubles := listing["troubles"]:
                more = f", and {len(troubles) - 1} more" * (len(troubles) > 1)
                raise ClientError(f"some outputs could not be fetched: {troubles[0]}{more}")
            outputs = self._write_index(listing)
        except OSError as error:
            raise ClientError(f"{error.filename2 or error.filename or self.directory}: {error.strerror}") from None
        finally:
            with suppress(OSError):
                os.rmdir(os.path.join(self.directory, PARTIAL))
        return {"outputs": outputs, "files": len(files), "bytes": self.meter.total, "bytes_fetched": self.fetched}

    def _inside(self, local: str) -> str:
        parts = local.split("/")
        is_plain = not {"", ".", ".."} & set(parts) and "\0" not in local and parts[0].lower() not in (INDEX, PARTIAL)
        if not is_plain or any(os.path.basename(part) != part for part in parts):
            raise ClientError(f"the server would have a file go to {local!r}, which is no place for an output")
        return os.path.join(self.directory, *parts)

    def _prepare(self, entries: Sequence[Record]) -> list[File]:
        """Make the directories, and return the files."""
        targets = [(entry, self._inside(entry["local"])) for entry in entries]
        os.makedirs(self.directory, exist_ok=True)
        made = {self.directory}

        def make(directory: str) -> None:
            if directory not in made:
                make(os.path.dirname(directory))
                with suppress(FileExistsError):
                    os.mkdir(directory)
                if not stat.S_ISDIR(os.lstat(directory).st_mode):
                    raise ClientError(f"{directory} is in the way: it is a file or a link, and not a directory")
                made.add(directory)

        make(os.path.join(self.directory, PARTIAL))
        for entry, target in targets:
            make(target if entry["size"] is None else os.path.dirname(target))
        files = ((entry, target) for entry, target in targets if entry["size"] is not None)
        return [File(entry["path"], target, entry["size"], entry["executable"]) for entry, target in files]

    def _download(self, files: Sequence[File]) -> None:
        checksums = self.server.post(f"{self.route}wdl-checksums/", paths=[file.path for file in files])["sha256"]
        lacking = []
        for file in files:
            file.sha256 = checksums[file.path]
            if _size_of(file.local) == file.size and sha256_of(file.local) == file.sha256:
                self._placed[_identity(file.local)] = file
                self.meter.add(file.size)
            else:
                lacking.append((file, offset := min(_size_of(self._partial(file)) or 0, file.size), file.size))
                self.meter.add(offset)
        # What an earlier try left may be damaged, so a file that fails is fetched once more, whole.
        if failed := self._fetch(lacking):
            self.meter.add(-sum(file.size for file in failed))
            for file in self._fetch([(file, 0, file.size) for file in failed]):
                raise ClientError(f"{file.path} does not have the checksum that the server gave; has it changed?")

    def _fetch(self, ranges: Sequence[tuple[File, int, int]]) -> list[File]:
        """Download the ranges, and return the files whose checksums are wrong."""
        failed = []
        for pieces in in_requests(ranges):
            spans = [{"path": file.path, "offset": offset, "length": length} for file, offset, length in pieces]
            reply = memoryview(self.server.fetch(f"{self.route}wdl-pieces/", pieces=spans))
            for file, offset, length in pieces:
                with open(partial := self._partial(file), "ab", opener=_no_link) as growing:
                    growing.truncate(offset)
                    growing.write(reply[:length])
                reply, self.fetched = reply[length:], self.fetched + length
                self.meter.add(length)
                if offset + length < file.size:
                    continue
                if sha256_of(partial) == file.sha256:
                    self._place(partial, file)
                else:
                    os.unlink(partial)
                    failed.append(file)
        return failed

    def _partial(self, file: File) -> str:
        """Return the temporary path. It depends on the checksum, so that a changed file is not resumed."""
        name = f"{file.sha256} {os.path.relpath(file.local, self.directory)}"
        return os.path.join(self.directory, PARTIAL, hashlib.sha256(name.encode()).hexdigest())

    def _place(self, partial: str, file: File) -> None:
        if os.path.lexists(file.local) and (other := self._placed.get(_identity(file.local))):
            raise ClientError(f"this disk takes {file.local} and {other.local} for one file")
        if file.executable:
            os.chmod(partial, (mode := os.stat(partial).st_mode) | (mode & 0o444) >> 2)
        os.replace(partial, file.local)
        self._placed[_identity(file.local)] = file

    def _write_index(self, listing: Record) -> Record:
        places = {(each["output"], each["path"]): self._inside(each["local"]) for each in listing["places"]}

        def moved(output: str, value: object) -> object:
            if isinstance(value, dict):
                return {moved(output, key): moved(output, each) for key, each in value.items()}
            if isinstance(value, list):
                return [moved(output, each) for each in value]
            return places.get((output, value), value)

        outputs = {output: moved(output, value) for output, value in listing["outputs"].items()}
        partial = os.path.join(self.directory, PARTIAL, INDEX)
        with open(partial, "w", encoding="ascii", opener=_no_link) as file:
            print(json.dumps(outputs, indent=2), file=file)
        os.replace(partial, os.path.join(self.directory, INDEX))
        return outputs


def _groups(files: Sequence[File]) -> list[list[File]]:
    groups: list[list[File]] = []
    size = 0
    for file in files:
        if not groups or len(groups[-1]) == MOST_FILES or size + file.size > BYTES_AT_A_TIME:
            groups.append([])
            size = 0
        groups[-1].append(file)
        size += file.size
    return groups


def _size_of(path: str) -> int | None:
    """Return the size of a regular file, or else None."""
    try:
        status = os.lstat(path)
    except FileNotFoundError:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _identity(path: str) -> tuple[int, int]:
    status = os.lstat(path)
    return status.st_dev, status.st_ino


def _no_link(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), 0o666)

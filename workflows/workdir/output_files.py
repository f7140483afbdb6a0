"""Finding the outputs that attempts have made."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from sites.models import Login
from sites.shells import call
from transfers import names
from transfers.queue import Wanted
from workflows import plugins
from workflows.errors import Invalid
from workflows.formats import values
from workflows.models import Attempt
from workflows.workdir import ask, results


@dataclass
class FoundOutputs:
    files: list[Wanted] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    # The outputs that are below their least sizes, in words.
    small: list[str] = field(default_factory=list)
    # The exit code of its job's check, if that has run.
    check_code: int | None = None
    # What is wrong with the outputs that were added at run time.
    error: str = ""
    # The compute node saw more than we do, as happens for a while on a network file system.
    lagging: bool = False
    results: str = ""

    @property
    def is_explained_by_logs(self) -> bool:
        return bool(self.missing or self.check_code)


class Listing:
    """What list_outputs in outputs.sh printed. Paths are absolute, and otherwise as it spelled them."""

    def __init__(self, directory: str, rows: Sequence[str]) -> None:
        self.added: dict[int, str] = {}
        self.files: dict[int, list[str]] = defaultdict(list)
        self.links: set[str] = set()
        self.sizes: dict[str, int] = {}
        self.check_code: int | None = None
        for row in rows:
            if not (found := re.fullmatch(r"(\w+) ([0-9]{1,18}) (.+)", row, re.DOTALL)):
                continue
            kind, number, path = found[1], int(found[2]), _join(directory, found[3])
            if kind == "added":
                self.added[number] = found[3]
            elif kind == "file":
                self.files[number].append(path)
            elif kind == "checked":
                self.check_code = number
            elif kind == "link":
                self.links.add(path)
            else:
                self.sizes[path] = number


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (f" (and {len(names) - 10} more)" if len(names) > 10 else "")


def output_arguments(outputs: Sequence[Mapping[str, Any]]) -> list[str]:
    return [word for output in outputs for word in ("glob" if output.get("wildcard") else "file", output["local"])]


def collect(
    login: Login, attempts: Sequence[Attempt], inputs: Mapping[int, Collection[str]]
) -> dict[int, FoundOutputs]:
    """The harvests of the first attempts, as many as one reply holds.

    `inputs` gives each attempt's input names: a pattern does not match their links.
    """
    calls = [call("outputs", each.id, each.directory, *output_arguments(each.job.outputs)) for each in attempts]
    replies = {(kind, int(id)): rows for kind, id, *rows in ask(login.shell(), calls, exact=True)}
    harvests, with_results = {}, []
    for attempt in (each for each in attempts if ("found", each.id) in replies):
        found, seen = (Listing(attempt.directory, replies.get((kind, attempt.id), [])) for kind in ("found", "seen"))
        harvest = harvests[attempt.id] = _match_outputs(attempt, found, inputs.get(attempt.id, ()))
        harvest.check_code = seen.check_code if found.check_code is None else found.check_code
        takes_results = plugins.of(attempt.workflow).takes_results
        if ("seen", attempt.id) not in replies:
            job = attempt.job
            harvest.lagging = bool(job.outputs or job.check_command or found.added or takes_results)
        else:
            smaller = any(found.sizes.get(path, -1) < size for path, size in seen.sizes.items())
            harvest.lagging = smaller or len(found.added) < len(seen.added)
        if takes_results and found.sizes.get(_join(attempt.directory, ".swif/results")):
            with_results.append(attempt)
    texts = results.read(login, with_results)
    for attempt in with_results:
        if attempt.id in texts:
            harvests[attempt.id].results = texts[attempt.id]
        else:
            del harvests[attempt.id]
    return harvests


def _match_outputs(attempt: Attempt, listing: Listing, inputs: Collection[str]) -> FoundOutputs:
    harvest = FoundOutputs()
    outputs = dict(enumerate(attempt.job.outputs))
    for index, line in listing.added.items():
        try:
            outputs |= {index: _read_added(line)} if line.strip() else {}
        except Invalid as error:
            harvest.error = f"Line {index - len(attempt.job.outputs) + 1} of __swif_outfiles__: {error}"
    # By the directory's last part, since an added output spells the directory without its symbolic links.
    number = f"/{posixpath.basename(attempt.directory)}/"
    input_links = {path for path in listing.links for name in _after(path, number) if name in inputs}
    redirected = {(local, old): new for local, old, new in attempt.redirected or ()}
    for index, output in outputs.items():
        paths = listing.files[index]
        if not paths and not output.get("wildcard") and not output.get("optional"):
            harvest.missing.append(names.readable(output["local"]))
        place = _join(attempt.directory, output.get("place", "."))
        taken = (path for path in paths if not (output.get("wildcard") and path in input_links))
        sizes = {path: listing.sizes[path] for path in taken if path in listing.sizes}
        for path, size in sizes.items():
            remote = _destination(output, place, path)
            remote = redirected.get((path, remote), remote)
            harvest.files.append(Wanted(attempt.id, attempt.login_id, attempt.storage_id, path, remote, size))
        if output.get("min_bytes") and (paths or output.get("wildcard")):
            harvest.small += _too_small(output, place, sizes)
    harvest.files = list(dict.fromkeys(harvest.files))
    return harvest


def _too_small(output: Mapping[str, Any], place: str, sizes: Mapping[str, int]) -> list[str]:
    """The least size is for each file of a pattern or a directory, which must then have one."""
    least = output["min_bytes"]
    if not sizes and not output.get("optional"):
        return [f"{output['local']} has no file of at least {least} bytes"]
    return [
        f"{names.readable(path.removeprefix(f'{place}/'))} has {size} bytes and needs {least}"
        for path, size in sizes.items()
        if size < least
    ]


def _after(path: str, part: str) -> list[str]:
    return [path[found.end() :] for found in re.finditer(re.escape(part), path)]


def _read_added(line: str) -> dict[str, Any]:
    local, *rest = line.split("\t")
    if not local or len(rest) not in (1, 2):
        raise Invalid("expected LOCAL, a tab, and REMOTE")
    return {
        "local": local.removeprefix("match:"),
        "wildcard": local.startswith("match:"),
        "remote": _uri(rest[0]),
        "place": rest[1] if rest[1:] else ".",
    }


def _uri(text: str) -> str:
    return values.uri(text, "") if names.is_text(text) else names.unescape(values.uri(names.escape(text), ""))


def _destination(output: Mapping[str, Any], place: str, path: str) -> str:
    remote, local = output["remote"], output["local"]
    if output.get("wildcard"):
        # A pattern that reaches out of its place keeps only the directories from its first wildcard on.
        if local.startswith("/") or ".." in local.split("/"):
            place = _join(
                place, "/".join(takewhile(lambda part: not re.search(r"[*?[]", part), local.split("/")[:-1])) or "/"
            )
        return posixpath.join(remote, path.removeprefix(place).lstrip("/"))
    declared = _join(place, local)
    if remote.endswith("/"):
        remote += posixpath.basename(declared)
    # What follows the declared name is the path of a file inside an output that is a directory.
    return remote + path.removeprefix(declared)


def _join(directory: str, path: str) -> str:
    """Not normpath: with symbolic links, a/../b need not be b."""
    return "/" + "/".join(part for part in posixpath.join(directory, path).split("/") if part not in ("", "."))

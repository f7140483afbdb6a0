"""Fingerprints the files that calls name, at the calls' site. evaluator/named_files.py finds the names."""

import posixpath
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from sites.db.chunks import chunks
from sites.db.fields import digest
from sites.models import Login
from sites.shells import call, library
from transfers.sources import NO_SUCH_FILE
from workflows.wdl.cache import checksums
from workflows.wdl.files import site_files
from workflows.wdl.values import DIRECTORY, JsonDict

FUNCTIONS = library("sites.storage", "trees.sh") + library("workflows.wdl.cache", "named_files.sh")
# A file up to this size, such as a script, is known by its content. Reference data is too large to read.
READ_BYTES = 10**6


class Fingerprint(NamedTuple):
    # Goes into the cache key.
    version: str
    # This changes too when a file is changed and then put back.
    stamp: str


def survey(login: Login, groups: Mapping[int, Collection[str]]) -> dict[int, Fingerprint]:
    """Return a fingerprint of each group of paths, leaving out the groups that cannot be read within the limits."""
    names = {name for group in groups.values() for name in group}
    home = site_files.home_directory(login) if any(name.startswith("~") for name in names) else ""
    paths = {name: home + name[1:] if name.startswith("~") else name for name in names}
    looks = _look(login, set(paths.values()))
    expanded = _with_companions(login, looks)
    looks |= _look(login, {path for found in expanded.values() for path in found} - looks.keys())
    seen, found = _fingerprints(login, looks), {}
    for key, group in groups.items():
        if all(paths[name] in expanded for name in group):
            members = sorted({path for name in group for path in expanded[paths[name]]})
            if all(path in seen for path in members):
                versions, stamps = ([(path, seen[path][part]) for path in members] for part in (0, 1))
                found[key] = Fingerprint(digest(versions), digest(stamps))
    return found


def _look(login: Login, paths: Collection[str]) -> dict[str, JsonDict]:
    return {path: answer for (_, path), answer in site_files.on_disk(login, [("look", path) for path in paths]).items()}


def _with_companions(login: Login, looks: Mapping[str, JsonDict]) -> dict[str, list[str]]:
    """Expand each path. A file also stands for its indexes, such as NAME.fai, and a missing path may be a prefix."""
    expanded, prefixes = {}, {}
    for path, look in looks.items():
        if look.get("kind") == DIRECTORY or path.endswith("/") or not posixpath.dirname(path).strip("/"):
            expanded[path] = [path]
        else:
            prefixes[path] = path if look.get("error") == NO_SUCH_FILE else f"{path}."
    parents = {path: path[: path.rindex("/") + 1] for path in prefixes}
    for directories in map(set, chunks(sorted(set(parents.values())), site_files.PATHS_PER_CALL)):
        inside = [path for path in prefixes if parents[path] in directories]
        calls = [f"directories=({call(*directories)})", call("starting_with", *(prefixes[path] for path in inside))]
        for listed in map(sorted, login.shell().ask(FUNCTIONS, calls)):
            expanded |= {path: [path, *_starting_with(prefixes[path], listed)] for path in inside}
    return expanded


def _starting_with(prefix: str, listed: Sequence[str]) -> Iterator[str]:
    position = bisect_left(listed, prefix)
    while position < len(listed) and listed[position].startswith(prefix):
        yield listed[position]
        position += 1


def _fingerprints(login: Login, looks: Mapping[str, JsonDict]) -> dict[str, Fingerprint]:
    facts = {path: look.get("stamp") or look.get("error") for path, look in looks.items()}
    seen = {path: Fingerprint(fact, fact) for path, fact in facts.items() if fact}
    if directories := sorted(looks.keys() - seen.keys()):
        trees = login.shell().ask(FUNCTIONS, [call("trees", *directories)])
        seen |= {path: Fingerprint(sha, sha) for path, sha in trees}
    sums = checksums.of_small(login, {path: look for path, look in looks.items() if "stamp" in look}, READ_BYTES)
    return seen | {path: Fingerprint(sha, seen[path].stamp) for path, sha in sums.items() if sha}

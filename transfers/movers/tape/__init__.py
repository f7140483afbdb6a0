"""The tape mover. This module reads the stub files, which describe what is on tape."""

import re
import shlex
from collections.abc import Collection
from pathlib import PurePosixPath

from sites.db.chunks import chunks
from sites.db.fields import digest
from sites.errors import SiteFault
from sites.logins.selection import tape_login_of
from sites.models import Login
from sites.shells import call, library
from transfers.sources import NO_SUCH_FILE, Source

# Users write tape paths under this directory, wherever the stubs really are.
TOP = "/mss"
STUBS_PER_CALL = 200
STUBS_PER_TRIP = 2000


def look(login: Login, paths: Collection[str]) -> dict[str, Source]:
    """Read the stubs for work at any site, through its user's login at the library."""
    if paths and (home := tape_login_of(login)):
        return stubs(home, paths)
    return {path: Source(error=no_library(login)) for path in paths}


def no_library(login: Login) -> str:
    return f"site {login.site} has no tape library"


def stubs(home: Login, paths: Collection[str]) -> dict[str, Source]:
    """Return what the library has at each path under /mss, as the login's user sees it."""
    found = {path: Source(error=f"Not a path under {TOP}") for path in paths}
    for trip in chunks([path for path in found if below_top(path)], STUBS_PER_TRIP):
        calls = [call("examine", *map(below_top, chunk)) for chunk in chunks(trip, STUBS_PER_CALL)]
        replies = home.shell().ask(stub_functions(home), calls)
        if len(replies) != len(trip) or ["unmounted"] in replies:
            raise SiteFault(f"the tape library's stubs cannot be read in {home.site.tape_stubs or TOP}")
        found.update((path, _source(*reply)) for path, reply in zip(trip, replies, strict=True))
    return found


def below_top(path: str) -> str:
    """Return the part of the path after /mss, or "" if it is not under /mss."""
    pure = PurePosixPath(path)
    if not pure.is_relative_to(TOP) or ".." in pure.parts or re.search(r"[\0-\x1f]", path):
        return ""
    return "/" + "/".join(pure.parts[2:])


def stub_functions(home: Login) -> str:
    roots = (home.site.tape_stubs or TOP, home.site.tape_cache)
    top, cache = (shlex.quote(root and home.expand(root)) for root in roots)
    return f"STUBS={top} CACHE={cache}\n{library('transfers.movers.tape', 'stubs.sh')}"


def _source(error: str, size: str, md5: str, volume: str, position: str, identity: str, cached_size: str) -> Source:
    if error:
        return Source(error=error, absent=error == NO_SUCH_FILE)
    return Source(
        size=int(size),
        # The stamp omits the volume and the stub's times, since a file stays the same when it moves to another tape.
        stamp=f"{size} {digest(f'{md5} {identity}')[:32]}",
        checksum=md5 and f"md5:{md5}",
        volume=volume,
        position=int(position),
        cached=cached_size == size,
    )

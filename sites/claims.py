"""A login claims a directory before it writes there: in a shared place, another user may have come first."""

import posixpath
import time
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import PurePosixPath

from sites.disks import NO_ROOM
from sites.errors import SiteFault
from sites.models import DEFAULT, Login, Storage
from sites.shells import call, library

# What Swif keeps in $SWIF_DIR. The spool is claimed by whoever uses it.
IN_ROOT = ("jobs", "input", "logs", ".swif")
# A site may purge a directory at any time, so a claim is trusted only for the passes that follow hard on it.
TRUSTED_SECONDS = 1.0

_claimed: dict[tuple[int, str, str], float] = {}


class Refused(SiteFault):
    """The site has answered, and the directory cannot be used."""


def claim(login: Login, *directories: str, afresh: bool = False) -> None:
    """Make these directories, with mode 700 from the user's own part down. Raises Refused if one is not safe to use.

    Each is the login's root, logs, spool or store, or lies below one. It costs a round trip, unless it was just done.
    """
    now = time.monotonic()
    for key, when in _claimed.copy().items():
        if now - when > TRUSTED_SECONDS:
            _claimed.pop(key, None)
    keys = [(login.id, login.unix_name, directory) for directory in sorted(set(directories))]
    if not (due := [key for key in keys if afresh or key not in _claimed]) or _is_alone(login):
        return
    places = list(_places(login))
    calls = [_call(login, directory, places) for *_, directory in due]
    for (reason,) in login.shell().ask(library("sites", "claims.sh"), calls):
        raise Refused(reason)
    _claimed.update(dict.fromkeys(due, now))


def unusable(login: Login, storages: Iterable[Storage]) -> dict[int, str]:
    """Why the login cannot claim these, by id. One that is asked for by name must not hold up its other work."""
    reasons = {}
    for storage in {each for each in storages if each.name != DEFAULT}:
        try:
            claim(login, storage.root_of(login))
        except Refused as refusal:
            if NO_ROOM.search(str(refusal)):
                raise
            reasons[storage.id] = f"Storage {storage.name} at {login.site} cannot be used: {refusal}"
    return reasons


def _is_alone(login: Login) -> bool:
    """A server that works only for its owner has nobody to keep apart."""
    return bool(login.user.owns_server) and not Login.objects.exclude(user_id=login.user_id).exists()


def _places(login: Login) -> Iterator[tuple[str, str, bool]]:
    """Each directory that a setting gives the login, the part of it that is everyone's, and whether it is a root."""
    for storage in login.storages():
        root = storage.root_of(login)
        yield root, _shared(storage.root) if storage.user_id is None else "", True
    site = login.site
    for setting, directory in [(site.logs, login.log_root), (site.spool, login.spool), (site.results, login.results)]:
        if setting:
            yield directory, _shared(setting), False


def _shared(setting: str) -> str:
    return str(PurePosixPath(*takewhile(lambda part: "{user}" not in part, PurePosixPath(setting).parts)))


def _call(login: Login, directory: str, places: list[tuple[str, str, bool]]) -> str:
    path = PurePosixPath(directory)
    within = [place for place in places if path.is_relative_to(place[0])]
    # An attempt keeps the root that it was given, which no setting may name any more.
    own, shared, is_root = max(within, key=lambda place: len(place[0]), default=(str(path), "", True))
    who = "owner" if login.user.owns_server else "user" if shared else "private"
    inner = IN_ROOT if is_root and str(path) == own else ()
    return call("claim", who, shared or (own if who == "owner" else posixpath.dirname(own)), path, *inner)

"""A login claims a directory before it writes there: another user, or another installation, may have come first.

The same round trip reads the login's serial number, so nothing is written where the database is behind.
"""

import posixpath
import shlex
import socket
import time
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import PurePosixPath
from typing import NamedTuple

from django.conf import settings

from sites.errors import SiteFault
from sites.models import DEFAULT, Login, Storage
from sites.shells import call, library
from sites.storage import serials
from sites.storage.disks import NO_ROOM

# What Swif keeps in $SWIF_DIR. The spool is claimed by whoever uses it.
IN_ROOT = ("jobs", "input", "logs", ".swif")
# A site may purge a directory at any time, so a claim is cached only briefly.
TRUSTED_SECONDS = 1.0

_claimed: dict[tuple[str, str, str, str], float] = {}


class Refused(SiteFault):
    """The site answered, and the directory cannot be used."""


class Foreign(SiteFault):
    """The directory belongs to another installation, whose files have the same names as ours."""


class Place(NamedTuple):
    """A directory that a setting gives a login."""

    path: str
    # The leading part of the path that all users share.
    shared: str
    is_root: bool

    @property
    def owner_file(self) -> str:
        """The file that names the installation to which the directory belongs."""
        return f"{self.path}/.swif/installation" if self.is_root else f"{self.path}/.swif-installation"


def claim(login: Login, *directories: str, afresh: bool = False, exclusive: bool = True) -> None:
    """Make these directories, with mode 700 from the user's own part down. Raises Refused, Foreign or Behind.

    Each is the login's root, logs, spool or store, or lies below one. It costs a round trip, unless it was just done.
    A claim need not be `exclusive` to this installation if all that is written has a random token in its name.
    """
    known, purpose = serials.require_current(login), "exclusive" if exclusive else "shared"
    if not (due := sorted(set(directories)) if afresh else _untrusted(login, directories, purpose)):
        return
    places = _places_of(login, due)
    calls = [] if _is_alone(login) else [_claim_call(login, *each) for each in places.items()]
    if exclusive:
        calls += [
            f"[[ $refused ]] || {_owner_call('own', login, known, each)}" for each in dict.fromkeys(places.values())
        ]
    for reason in _ask_and_compare(login, known, places.values(), calls).values():
        raise Foreign(reason)
    _trust(login, due, purpose, *(["shared", "ours"] if exclusive else []))


def make_usable(login: Login, directory: str) -> None:
    """Claim a directory for files not named after ids, without marking it or waiting after a restore."""
    place = _places_of(login, [directory])[directory]
    calls = [] if _is_alone(login) else [_claim_call(login, directory, place)]
    for reason in _ask(login, [*calls, _owner_call("is_ours", login, serials.standing(login), place)])[0].values():
        raise Foreign(reason)


def foreign(login: Login, directories: Iterable[str]) -> dict[str, str]:
    """Return a reason for each directory that belongs to another installation. Raises Behind."""
    if not (directories := set(directories) - {""}):
        return {}
    known = serials.require_current(login)
    if not (places := _places_of(login, due) if (due := _untrusted(login, directories, "ours")) else {}):
        return {}
    calls = [_owner_call("is_ours", login, known, each) for each in set(places.values())]
    reasons = _ask_and_compare(login, known, places.values(), calls)
    _trust(login, [directory for directory, place in places.items() if place.path not in reasons], "ours")
    return {directory: reasons[place.path] for directory, place in places.items() if place.path in reasons}


def own_directories(login: Login) -> list[str]:
    """Return the directories that the site's settings give the login."""
    return list(dict.fromkeys(place.path for place in _places(login)))


def take_over(login: Login) -> None:
    """Mark the login's directories as belonging to this installation."""
    known, places = serials.standing(login), list(dict.fromkeys(_places(login)))
    for (file,) in login.shell().ask(_functions(), [_owner_call("take_over", login, known, each) for each in places]):
        raise Refused(f"{file} cannot be written")


def unusable(login: Login, storages: Iterable[Storage]) -> dict[int, str]:
    """Return why storages cannot be claimed, by id. A named storage must not block the login's other work."""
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
    """Return whether only the server's owner has logins, so that there are no users to keep apart."""
    return bool(login.user.owns_server) and not Login.objects.exclude(user_id=login.user_id).exists()


def _untrusted(login: Login, directories: Iterable[str], purpose: str) -> list[str]:
    now = time.monotonic()
    for key, when in _claimed.copy().items():
        if now - when > TRUSTED_SECONDS:
            _claimed.pop(key, None)
    return [each for each in sorted(set(directories)) if (login.tag, login.unix_name, each, purpose) not in _claimed]


def _trust(login: Login, directories: Iterable[str], *purposes: str) -> None:
    keys = [(login.tag, login.unix_name, directory, purpose) for directory in directories for purpose in purposes]
    _claimed.update(dict.fromkeys(keys, time.monotonic()))


def _ask_and_compare(
    login: Login, known: serials.Standing, places: Iterable[Place], calls: list[str]
) -> dict[str, str]:
    reads = [call("tell_serial", serials.path_in(login, each.path)) for each in set(places) if each.is_root]
    reasons, highest = _ask(login, calls + reads)
    serials.compare(login, highest, known)
    return reasons


def _ask(login: Login, calls: list[str]) -> tuple[dict[str, str], int]:
    """Return why directories belong to another installation, by path, and the highest serial number seen."""
    reasons, highest = {}, 0
    for kind, subject, *rest in login.shell().ask(_functions(), ["refused=", *calls]):
        if kind == "refused":
            raise Refused(subject)
        if kind == "foreign":
            reasons[subject] = _why_foreign(login, subject, *rest)
        else:
            highest = max(highest, int(subject))
    return reasons, highest


def _functions() -> str:
    return serials.functions() + library("sites.storage", "claims.sh")


def _owner_call(function: str, login: Login, known: serials.Standing, place: Place) -> str:
    installation = known.installation
    # Files in an unmarked directory may be this login's: 0.1.0 left no mark, and a purge may remove it.
    may_have_used = known.serial.value or (installation.upgraded_at and login.created_at < installation.upgraded_at)
    text = f"{installation.key} {socket.gethostname()}:{settings.SWIF_HOME}"
    return call(function, place.path, place.owner_file, text, "yes" if may_have_used else "")


def _why_foreign(login: Login, path: str, other: str) -> str:
    command = shlex.join(["swifsite", "take-over", login.site.name, "--user", login.user.get_username()])
    where = f", at {other}" if other and other.isprintable() else ""
    return (
        f"{path} belongs to another installation of Swif{where};"
        f" this one is at {socket.gethostname()}:{settings.SWIF_HOME}. Use that one, or give the site {login.site}"
        f" another directory; or, if that one is gone for good, have the administrator run: {command}"
    )


def _places(login: Login) -> Iterator[Place]:
    for storage in login.storages():
        yield Place(storage.root_of(login), _shared(storage.root) if storage.user_id is None else "", is_root=True)
    site = login.site
    for setting, directory in [(site.logs, login.log_root), (site.spool, login.spool), (site.results, login.results)]:
        if setting:
            yield Place(directory, _shared(setting), is_root=False)


def _places_of(login: Login, directories: Iterable[str]) -> dict[str, Place]:
    places, found = list(_places(login)), {}
    for directory in directories:
        within = [place for place in places if PurePosixPath(directory).is_relative_to(place.path)]
        if not within:
            # An attempt keeps its root, even if no setting names that directory any more.
            within = [Place(str(PurePosixPath(directory)), "", is_root=True)]
            places += within
        found[directory] = max(within, key=lambda each: len(each.path))
    return found


def _shared(setting: str) -> str:
    return str(PurePosixPath(*takewhile(lambda part: "{user}" not in part, PurePosixPath(setting).parts)))


def _claim_call(login: Login, directory: str, place: Place) -> str:
    path, (own, shared, is_root) = PurePosixPath(directory), place
    who = "owner" if login.user.owns_server else "user" if shared else "private"
    inner = IN_ROOT if is_root and str(path) == own else ()
    return call("claim", who, shared or (own if who == "owner" else posixpath.dirname(own)), path, *inner)

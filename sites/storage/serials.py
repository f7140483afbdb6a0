"""Serial numbers show that the database is older than what was done at a site, as it is after a restore.

Before a login submits attempts or removes their directories, it commits a higher number, and only then writes that in
SWIF_HOME and in its root. A crash can leave the database ahead of those two, and never behind them. The number in
SWIF_HOME costs no round trip and is there when the site is down. The one at the site is there when SWIF_HOME is not.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from django.conf import settings
from django.db import transaction
from django.db.models import F, QuerySet
from django.utils import timezone

from sites.db import counters
from sites.errors import SiteFault
from sites.loops.leases import wake
from sites.models import Installation, Login, Loop, Serial
from sites.shells import call, library

Doubt = Installation.Doubt


class Behind(SiteFault):
    """The login must do nothing at its site until its dispatch loop has caught up."""


@dataclass(frozen=True)
class Standing:
    """What is known of a login's serial number without asking its site."""

    installation: Installation
    serial: Serial
    # The highest number that is known of outside the database.
    seen: int
    # Installation.doubt, or "" if the login has compared with its site since then.
    doubt: str

    @property
    def behind(self) -> bool:
        return self.seen > self.serial.value

    @property
    def unsafe(self) -> bool:
        """Whether work must wait. An upgrade alone is no reason to block work that is under way."""
        return self.behind or self.doubt not in ("", Doubt.UPGRADED)


def standing(login: Login, installation: Installation | None = None) -> Standing:
    installation = installation or Installation.get()
    # Read the file before the row, since another loop may raise the number meanwhile.
    at_home = _read(_directory(installation) / login.tag)
    return _standing(login, installation, Serial.objects.filter(login=login).first(), at_home)


def unsafe_among(logins: QuerySet[Login], installation: Installation) -> Iterator[tuple[Login, Standing]]:
    for login in logins.select_related("serial", "site"):
        at_home = _read(_directory(installation) / login.tag)
        seems = _standing(login, installation, getattr(login, "serial", None), at_home)
        if seems.unsafe and (found := standing(login, installation)).unsafe:
            yield login, found


def _standing(login: Login, installation: Installation, serial: Serial | None, at_home: int) -> Standing:
    serial = serial or Serial(login_id=login.id)
    since = installation.doubted_at
    in_doubt = since and login.created_at <= since and serial.compared_for != since
    return Standing(installation, serial, max(at_home, serial.seen), installation.doubt if in_doubt else "")


def require_current(login: Login) -> Standing:
    """Raise Behind unless the database is known to be current. This asks no site."""
    found = standing(login)
    if (found.behind or found.doubt) and not found.serial.awaited_since:
        ask_to_compare(login)
    if found.unsafe:
        why = Doubt.RESTORED if found.behind else Doubt(found.doubt)
        raise Behind(f"{why.label}, so Swif first catches up with what was done at {login.site}")
    return found


def compare(login: Login, at_site: int, known: Standing) -> None:
    """Raise Behind if the site's number is ahead. `known` may be older than `at_site`."""
    if at_site > known.serial.value:
        Serial.objects.get_or_create(login=login)
        if Serial.objects.filter(login=login, value__lt=at_site).update(seen=at_site):
            require_current(login)


def ask_to_compare(login: Login) -> None:
    Serial.objects.get_or_create(login=login)
    with transaction.atomic():
        Serial.objects.filter(login=login, awaited_since=None).update(awaited_since=timezone.now())
        wake(Loop.DISPATCH, login.id)


def caught_up(login: Login, highest: int, doubted_at: datetime | None) -> None:
    Serial.objects.get_or_create(login=login)
    Serial.objects.filter(login=login, value__lt=highest).update(value=highest)
    Serial.objects.filter(login=login).update(seen=0, compared_for=doubted_at, awaited_since=None)


def calls_to_raise(login: Login, roots: Iterable[str]) -> list[str]:
    """Commit a higher number, and return the calls that write it. The roots must have just been claimed.

    No transaction may be open.
    """
    found = require_current(login)
    if not found.serial.value:
        Serial.objects.get_or_create(login=login)
    Serial.objects.filter(login=login).update(value=F("value") + 1, raised_at=timezone.now())
    value = Serial.objects.values_list("value", flat=True).get(login=login)
    _write(_directory(found.installation) / login.tag, value)
    return [functions(), *(call("raise_serial", path_in(login, root), value) for root in sorted(set(roots)))]


def at_site(login: Login, roots: Iterable[str]) -> int:
    calls = [call("tell_serial", path_in(login, root)) for root in roots]
    return max((int(value) for _, value in login.shell().ask(functions(), calls)), default=0)


def functions() -> str:
    return library("sites.storage", "serials.sh")


def path_in(login: Login, root: str) -> str:
    return f"{root}/.swif/serial-{login.tag}"


def ahead_at_home(installation: Installation) -> dict[int, datetime]:
    """Return when each number in SWIF_HOME that is above the database's was written, by login id."""
    numbers = {path.name: _read(path) for path in _directory(installation).glob("[0-9]*-*")}
    if not numbers:
        return {}
    logins = Login.objects.select_related("serial").only("created_at", "serial__value")
    values = {each.tag: each.serial.value if hasattr(each, "serial") else 0 for each in logins}
    last_id, ahead = counters.last_id(Login._meta.db_table), {}
    for tag, number in numbers.items():
        login_id = int(tag.partition("-")[0])
        # A login that has no row was deleted, unless its id has yet to be given out.
        if number > values[tag] if tag in values else login_id > last_id:
            ahead[login_id] = datetime.fromtimestamp((_directory(installation) / tag).stat().st_mtime, UTC)
    return ahead


def home_is_original(installation: Installation) -> bool:
    """Return whether SWIF_HOME is not a copy. A copied file has another inode or ctime."""
    directory = _directory(installation)
    with suppress(OSError):
        return (directory / "original.stamp").read_text() == _stamp(directory / "original")
    return False


def mark_home(installation: Installation) -> None:
    directory = _directory(installation)
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        for name in ("original", "original.stamp"):
            (directory / name).touch(mode=0o600)
        (directory / "original.stamp").write_text(_stamp(directory / "original"))


def _stamp(path: Path) -> str:
    return f"{(status := path.stat()).st_ino} {status.st_ctime_ns}\n"


def _directory(installation: Installation) -> Path:
    return settings.SWIF_HOME / "serials" / installation.key


def _read(path: Path) -> int:
    try:
        return int(path.read_bytes())
    except (OSError, ValueError):
        return 0


def _write(path: Path, value: int) -> None:
    """Write in place, so that a full disk cannot empty the file. On failure, the site still has the number."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(b"%018d\n" % value)

"""Recording that a host refused a login, so that no process retries soon and gets the account locked."""

import hashlib
import json
import time
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from tempfile import NamedTemporaryFile

from sites.errors import SiteFault
from sites.shells.ssh.shell import SshAccess

# The pause lasts as long as the refusals have gone on, up to this limit.
LONGEST_PAUSE_SECONDS = 1800
# The pause after a host asks for a password or a code, which only the user can give.
WANTS_ANSWERS_SECONDS = 24 * 3600


class Refused(SiteFault):
    """The host answered, and refused the sign-in."""

    def __init__(self, reason: str, *, wants_answers: bool = False) -> None:
        super().__init__(reason)
        self.wants_answers = wants_answers


class Refusals:
    """A file beside the keeper's socket. Changed settings, keys or certificates start a new file."""

    def __init__(self, access: SshAccess, directory: Path) -> None:
        files = [access.key_file, f"{access.key_file}-cert.pub"] if access.key_file else []
        identity = json.dumps([astuple(access), [_changed_at(Path(path)) for path in files]])
        self._path = directory / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.refused"

    def check(self) -> None:
        """Raise the last refusal again, unless it is time for another try."""
        _, until, reason = self._read()
        if time.time() < until:
            raise Refused(reason)

    def note(self, refusal: Refused) -> None:
        now, directory = time.time(), self._path.parent
        since = self._read()[0] or now
        pause = WANTS_ANSWERS_SECONDS if refusal.wants_answers else min(now - since, LONGEST_PAUSE_SECONDS)
        # A full disk must not hide the refusal behind another error.
        with suppress(OSError):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            for old in directory.glob("*.refused"):
                if now - _changed_at(old) > 2 * WANTS_ANSWERS_SECONDS:
                    old.unlink(missing_ok=True)
            with NamedTemporaryFile("w", dir=directory, suffix=".refused", delete=False) as file:
                json.dump([since, now + pause, str(refusal)], file)
            Path(file.name).replace(self._path)

    def forget(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def _read(self) -> tuple[float, float, str]:
        try:
            since, until, reason = json.loads(self._path.read_text())
        except (OSError, ValueError):
            return 0, 0, ""
        return since, until, reason


def _changed_at(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0

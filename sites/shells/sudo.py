"""The Shell for another Unix user on this host."""

import math
import os
import pwd
import shutil
from collections.abc import Mapping
from pathlib import Path

from sites.errors import SiteFault
from sites.shells import DEFAULT_PATH, exports, last_line
from sites.shells.local import BASH, LocalShell, followed_by, login_environment

# The server cannot signal another user's processes, so the script's user enforces the deadline.
# The deadline is absolute, so that a script which sudo was slow to start does not run late.
UNTIL = (
    "read -r now _ </proc/uptime; left=$(($1 - 10#${now/./})); ((left > 0)) && "
    f'exec timeout -s KILL "$left"e-2 {" ".join(BASH)} -s'
)
GRACE_SECONDS = 2


def other_account(unix_name: str) -> pwd.struct_passwd:
    """Return the Unix user, or raise SiteFault if a sudo login may not have that name."""
    try:
        account = pwd.getpwnam(unix_name)
    except (KeyError, ValueError):
        raise SiteFault(f"there is no Unix user {unix_name} on {os.uname().nodename}") from None
    if account.pw_uid == 0:
        raise SiteFault(f"a sudo login cannot be {unix_name}, which has root's uid")
    if account.pw_uid in (os.getuid(), os.geteuid()):
        raise SiteFault(f"a sudo login cannot be {unix_name}, which is the server's own Unix user")
    return account


def _uptime() -> int:
    """Return the uptime in centiseconds: a clock that is never set, and that bash can read."""
    return int(Path("/proc/uptime").read_text().split()[0].replace(".", ""))


class SudoShell(LocalShell):
    """The sudoers file must let the server run /bin/bash as the user."""

    def __init__(self, site_env: Mapping[str, str], unix_name: str) -> None:
        self.site_env = site_env
        self.unix_name = unix_name
        # This is the environment of sudo itself. `command` sets the user's.
        self.environment = {"PATH": DEFAULT_PATH}

    def command(self, script: str, *arguments: str) -> list[str]:
        """Pass only the site's PATH: its other variables may be secret, and sudo logs its command line."""
        account = other_account(self.unix_name)
        if not (sudo := shutil.which("sudo") or shutil.which("sudo", path=DEFAULT_PATH)):
            raise SiteFault(f"sudo is not installed on {os.uname().nodename}")
        path = {name: value for name, value in self.site_env.items() if name == "PATH"}
        variables = [f"{name}={value}" for name, value in login_environment(account, path).items()]
        afresh = [*BASH, "-c", 'exec /usr/bin/env -i "$@"', "swif", *variables]
        return [sudo, "-n", "-u", account.pw_name, "--", *afresh, *super().command(script, *arguments)]

    def exports(self) -> str:
        return exports(self.site_env)

    def execute(self, script: bytes, timeout: float, data: bytes = b"") -> tuple[bytes, bytes]:
        deadline = _uptime() + math.ceil(timeout * 100)
        command = self.command(UNTIL, str(deadline))
        output, errors = self._run(command, self.exports().encode() + followed_by(script, data), timeout, GRACE_SECONDS)
        if _uptime() >= deadline:
            raise SiteFault(f"no answer within {timeout:g} s")
        if not output:
            raise SiteFault(f"sudo to {self.unix_name} failed: {last_line(errors.decode(errors='replace'))}")
        return output, errors

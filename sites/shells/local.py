"""The Shell for this host, as the server's own Unix user."""

import os
import pwd
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from tempfile import TemporaryFile

from sites.errors import SiteFault
from sites.shells import DEFAULT_PATH, REPLY_LIMIT, Shell

BASH = ("/bin/bash", "--norc")


def login_environment(account: pwd.struct_passwd, site_env: Mapping[str, str]) -> dict[str, str]:
    """Return a fresh login's variables. Only PATH and SLURM_CONF come from the server."""
    environment = {
        "HOME": account.pw_dir,
        "USER": account.pw_name,
        "LOGNAME": account.pw_name,
        "SHELL": account.pw_shell,
        "PATH": DEFAULT_PATH,
    }
    inherited = {name: os.environ[name] for name in ("PATH", "SLURM_CONF") if name in os.environ}
    return environment | inherited | dict(site_env)


def followed_by(script: bytes, data: bytes) -> bytes:
    """Return input for `bash -s` that runs the script with `data` as its stdin."""
    return b"".join([b"{\n", script, b"\n}; exit\n", data]) if data else script


class LocalShell(Shell):
    """To stream: Popen(shell.command(script), env=shell.environment, cwd="/", start_new_session=True)."""

    def __init__(self, site_env: Mapping[str, str]) -> None:
        self.environment = login_environment(pwd.getpwuid(os.getuid()), site_env)

    def command(self, script: str, *arguments: str) -> list[str]:
        """Return the argv that runs `script`. Anyone on the host can read it, so it must contain no secret."""
        return [*BASH, "-c", script, "swif", *arguments]

    def exports(self) -> str:
        """Return lines of bash that set the site's variables which `command` leaves out."""
        return ""

    def execute(self, script: bytes, timeout: float, data: bytes = b"") -> tuple[bytes, bytes]:
        return self._run([*BASH, "-s"], followed_by(script, data), timeout)

    def _run(self, command: Sequence[str], script: bytes, timeout: float, grace: float = 0) -> tuple[bytes, bytes]:
        """Run a command. One that enforces the timeout itself gets `grace` more seconds to end."""
        # With files for pipes and a session of its own, a script finishes even if the worker is killed.
        with TemporaryFile() as source, TemporaryFile() as output, TemporaryFile() as errors:
            source.write(script)
            source.seek(0)
            process = subprocess.Popen(
                command,
                stdin=source,
                stdout=output,
                stderr=errors,
                env=self.environment,
                cwd="/",
                start_new_session=True,
            )
            # Popen.wait(timeout) polls and sleeps, which would double the cost of a short script.
            waiter = threading.Thread(target=process.wait, daemon=True)
            waiter.start()
            waiter.join(timeout)
            if waiter.is_alive():
                waiter.join(grace)
                with suppress(ProcessLookupError, PermissionError):
                    if waiter.is_alive():
                        os.killpg(process.pid, signal.SIGKILL)
                        waiter.join(1)
                raise SiteFault(f"no answer within {timeout:g} s")
            output.seek(0)
            errors.seek(0)
            return output.read(REPLY_LIMIT), errors.read(REPLY_LIMIT)

import os
import pwd
import signal
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from tempfile import TemporaryFile

from sites.errors import SiteFault
from sites.shells import DEFAULT_PATH, REPLY_LIMIT, Shell


def login_environment(site_env: Mapping[str, str]) -> dict[str, str]:
    """What a fresh login would have, and nothing of the server's but the means to find Slurm."""
    account = pwd.getpwuid(os.getuid())
    environment = {
        "HOME": account.pw_dir,
        "USER": account.pw_name,
        "LOGNAME": account.pw_name,
        "SHELL": account.pw_shell,
        "PATH": DEFAULT_PATH,
    }
    inherited = {name: os.environ[name] for name in ("PATH", "SLURM_CONF") if name in os.environ}
    return environment | inherited | dict(site_env)


class LocalShell(Shell):
    """This host, as the server's own Unix user."""

    def __init__(self, site_env: Mapping[str, str]) -> None:
        self.environment = login_environment(site_env)

    def execute(self, script: bytes, timeout: float) -> tuple[bytes, bytes]:
        # With files for pipes and a session of its own, a script finishes even if the worker is killed.
        with TemporaryFile() as source, TemporaryFile() as output, TemporaryFile() as errors:
            source.write(script)
            source.seek(0)
            process = subprocess.Popen(
                ["/bin/bash", "--norc", "-s"],
                stdin=source,
                stdout=output,
                stderr=errors,
                env=self.environment,
                cwd="/",
                start_new_session=True,
            )
            timed_out = threading.Event()

            def give_up() -> None:
                timed_out.set()
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

            # Popen.wait(timeout) sleeps between looks, which would double the cost of a short script.
            timer = threading.Timer(timeout, give_up)
            timer.start()
            try:
                process.wait()
            finally:
                timer.cancel()
            if timed_out.is_set():
                raise SiteFault(f"no answer within {timeout:g} s")
            output.seek(0)
            errors.seek(0)
            return output.read(REPLY_LIMIT), errors.read(REPLY_LIMIT)

"""Runs a child process in a group of its own, which is killed when this process ends, however it ends."""

import gc
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

# We hold the other end of its standard input. When that closes, even by SIGKILL, the guard kills the whole group.
GUARDED = """
exec {lifeline}<&0 </dev/null
(trap '' INT TERM; read -ru "$lifeline"; kill -KILL 0) &>/dev/null &
exec "$@" {lifeline}<&-
"""


class ProcessGroup:
    def __init__(self, command: Sequence[str], env: Mapping[str, str], pass_fds: Sequence[int] = ()) -> None:
        self.leader = subprocess.Popen(
            ["/bin/bash", "--norc", "-c", GUARDED, "swif-guard", *command],
            stdin=subprocess.PIPE,
            env={**os.environ, **env},
            pass_fds=pass_fds,
            start_new_session=True,
        )
        self.started = time.monotonic()

    @property
    def alive(self) -> bool:
        return self.leader.poll() is None

    def holds(self, pid: int | None) -> bool:
        try:
            return pid is not None and os.getpgid(pid) == self.leader.pid
        except ProcessLookupError:
            return False

    def ask_to_stop(self) -> None:
        self.leader.terminate()

    def kill(self, after: float = 0) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.leader.wait(after)
        # The guard is still in the group, so its id cannot have gone to another.
        with suppress(ProcessLookupError):
            os.killpg(self.leader.pid, signal.SIGKILL)
        self.leader.communicate()


def settle_memory() -> None:
    """Call this before forking, or the garbage collector would touch all imports and so copy them to each child."""
    gc.freeze()
    gc.set_threshold(20_000)

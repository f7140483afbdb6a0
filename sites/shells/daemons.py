"""Python processes that outlive whoever starts them. They load no Django."""

import os
import socket
import subprocess
import sys
from io import BufferedRWPair


def start(module: str, *arguments: str, seconds: float) -> BufferedRWPair:
    """Returns a line to its stdin, stdout and stderr, on which a wait ends in TimeoutError after that long."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        command = ["setsid", "-f", sys.executable, "-P", "-m", module, *arguments]
        line = theirs.fileno()
        subprocess.run(command, stdin=line, stdout=line, stderr=line, check=False)
        ours.settimeout(seconds)
        return ours.makefile("rwb")


def let_go() -> None:
    """The daemon hangs up that line."""
    os.chdir("/")
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    os.close(nothing)

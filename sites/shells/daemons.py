"""Starts Python processes on this host that outlive their parent. They load no Django."""

import os
import socket
import subprocess
import sys
from io import BufferedRWPair


def start(module: str, *arguments: str, seconds: float) -> BufferedRWPair:
    """Start the module. Return a socket to its stdin, stdout and stderr, which times out after that many seconds."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        command = ["setsid", "-f", sys.executable, "-P", "-m", module, *arguments]
        end = theirs.fileno()
        subprocess.run(command, stdin=end, stdout=end, stderr=end, check=False)
        ours.settimeout(seconds)
        return ours.makefile("rwb")


def let_go() -> None:
    """Close the socket to the parent. The daemon calls this once it has started."""
    os.chdir("/")
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nothing, descriptor)
    os.close(nothing)

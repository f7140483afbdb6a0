"""Starts and follows detached processes at a site, from any host that sees their directory. See detached.sh."""

import re

from sites.shells import library

BEAT_SECONDS = 5
# For how long another host must have seen no heartbeat before it declares a process lost.
SILENCE_SECONDS = 120
# The same for a process that version 0.1.0 started. It has no heartbeat, and only its results show that it lives.
LOCK_SILENCE_SECONDS = 3600


def functions(*libraries: str) -> str:
    """Return the text of detached.sh with its settings, followed by the libraries of shell functions that use it."""
    settings = f"process_beat={BEAT_SECONDS} process_silence={SILENCE_SECONDS} lock_silence={LOCK_SILENCE_SECONDS}"
    return "\n".join([settings, *map(without_comments, [library("sites.shells", "detached.sh"), *libraries])])


def without_comments(script: str) -> str:
    """Drop the comment lines, since the script is sent with every call."""
    return re.sub(r"(?m)^ *#( .*)?\n", "", script)

"""Moves files, in bounded pieces, between the user's store at home and a client that cannot see it."""

from collections.abc import Iterable

from sites.models import Login
from sites.shells import library

PIECE_BYTES = 16 * 2**20
# The limit for one request, which may hold a piece of each file.
MOST_FILES = 500
# In bytes a second. A script is given the time to read its files at this rate.
SLOWEST_DISK = 5 * 10**6


def ask(login: Login, script: str, calls: Iterable[str], bytes_read: int = 0, data: bytes = b"") -> list[list[str]]:
    return login.shell().ask(library(__name__, script), calls, seconds_for(bytes_read), data)


def seconds_for(bytes_read: int) -> int:
    # More than a week would overflow the timers on the way.
    return min(120 + bytes_read // SLOWEST_DISK, 7 * 86400)

"""Read an attempt's logs through its owner's login."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass

from sites.errors import SiteFault
from sites.users import User
from workflows.errors import NotFound
from workflows.models import Attempt
from workflows.permissions import Right, require
from workflows.workdir import records

PIECE_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Log:
    path: str
    size: int
    # The text is what lies between these two offsets.
    start: int
    end: int
    text: str


def read(user: User, attempt: Attempt, stream: str, limit: int, offset: int | None = None) -> Log:
    """Read at most `limit` bytes, from `offset` or else from the end of the log."""
    _check(user, attempt, stream)
    size, start, content = _fetch(attempt, stream, offset, limit)
    # A character that is cut in two is left for the next reading.
    text, used = codecs.utf_8_decode(content, "replace", False)
    return Log(attempt.log_path(stream), size, start, start + used, text)


def read_whole(user: User, attempt: Attempt, stream: str) -> tuple[int, Iterator[bytes]]:
    """Return the log's current size, and an iterator over that many of its bytes."""
    _check(user, attempt, stream)
    size, *_ = _fetch(attempt, stream, 0, 1)
    starts = range(0, size, PIECE_BYTES)
    return size, (_fetch(attempt, stream, start, min(PIECE_BYTES, size - start))[2] for start in starts)


def _check(user: User, attempt: Attempt, stream: str) -> None:
    require(user, Right.SEE_DETAILS, attempt.workflow)
    site, path = attempt.login.site, attempt.log_path(stream)
    if not (attempt.batch_id or attempt.started_at):
        raise NotFound("the attempt has not run, so there is no log")
    later = Attempt.objects.filter(job_id=attempt.job_id, id__gt=attempt.id, started_at__isnull=False)
    if any(each.log_path(stream) == path for each in later):
        raise NotFound(f"a later attempt has written over {path}; put @attempt_id@ in the path to keep each log")
    if not site.reachable_from_here:
        raise NotFound(f"{path} is at {site}, which only {site.pinned_to} may reach")


def _fetch(attempt: Attempt, stream: str, offset: int | None, limit: int) -> tuple[int, int, bytes]:
    site, path = attempt.login.site, attempt.log_path(stream)
    try:
        found = records.read_file(attempt.login, path, offset, limit)
    except SiteFault as fault:
        raise NotFound(f"{site} does not answer: {fault}") from None
    if found is None:
        not_started = "the attempt has not started, so there is no log"
        raise NotFound(f"{path} cannot be read" if attempt.started_at else not_started)
    return found

"""What the audit's checks share: their findings, and the calls to audit.sh at a site."""

from collections.abc import Callable, Collection, Iterable
from enum import StrEnum
from typing import NamedTuple

from sites.db.chunks import chunks
from sites.models import Login
from sites.shells import call, detached, library


class Kind(StrEnum):
    """The kinds of finding. docs/audit.md says what to do about each."""

    RAN_TWICE = "ran-twice"
    LOST_OUTPUT = "lost-output"
    PARTIAL_OUTPUT = "partial-output"
    ORPHAN_JOB = "orphan-job"
    ORPHAN_FILE = "orphan-file"
    STUCK = "stuck"
    OVER_QUOTA = "over-quota"
    WRONG_COUNT = "wrong-count"
    WRONG_STATE = "wrong-state"
    # The check could not be made.
    NOT_CHECKED = "not-checked"


class Finding(NamedTuple):
    kind: Kind
    text: str


# A bounded check of something that may be changing. It reads everything afresh, so it can be repeated.
Check = Callable[[], Iterable[Finding]]


def ask(login: Login, calls: list[str], timeout: float = 60, *, exact: bool = False) -> list[list[str]]:
    functions = detached.functions() + library("workflows.audit", "audit.sh")
    return login.shell().ask(functions, calls, timeout, exact=exact) if calls else []


def present(login: Login, paths: Collection[str]) -> list[str]:
    return [path for (path,) in ask(login, [call("present", *chunk) for chunk in chunks(paths, 100)], exact=True)]

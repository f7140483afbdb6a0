from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import NamedTuple


class Kind(StrEnum):
    """docs/audit.md says what to do about each."""

    RAN_TWICE = "ran-twice"
    LOST_OUTPUT = "lost-output"
    PARTIAL_OUTPUT = "partial-output"
    ORPHAN_JOB = "orphan-job"
    ORPHAN_FILE = "orphan-file"
    STUCK = "stuck"
    OVER_QUOTA = "over-quota"
    WRONG_COUNT = "wrong-count"
    WRONG_STATE = "wrong-state"
    # No fault, but no proof either.
    NOT_CHECKED = "not-checked"


class Finding(NamedTuple):
    kind: Kind
    text: str


# A bounded look at something that may be changing. It reads everything afresh, so it can be taken again.
Look = Callable[[], Iterable[Finding]]

"""Users' regular expressions, compiled so that they cannot take all memory. Match them with a timeout."""

import math
import re

import regex

from workflows.errors import Invalid
from workflows.formats.values import show

NUMBER = "[0-9*]+"
MAX_LENGTH = 1000
MAX_REPEATS = 100_000
MATCH_SECONDS = 0.25


def compile_pattern(pattern: str) -> regex.Pattern[str]:
    # The compiler unrolls counted repeats, and nested ones multiply. Only a group can hold another.
    counts = [(bool(single), max(int(count), 1)) for single, count in regex.findall(r"([\w.\]])?\{\s*(\d+)", pattern)]
    repeats = math.prod(count for single, count in counts if not single)
    repeats *= sum(count for single, count in counts if single) or 1
    if repeats > MAX_REPEATS:
        raise Invalid(f"the pattern {show(pattern)} repeats too much")
    try:
        return regex.compile(pattern, regex.MULTILINE)
    except (regex.error, RecursionError, ValueError, OverflowError) as error:
        raise Invalid(f"{show(pattern)} is not a regular expression: {error}") from None


def kind_of(name: str) -> str:
    """What jobs have in common whose names differ only in their numbers."""
    return re.sub(NUMBER, "*", name)


def names_of_kind(kind: str) -> str:
    """A regular expression that every database reads alike."""
    return f"^{NUMBER.join(map(re.escape, kind_of(kind).split('*')))}$"

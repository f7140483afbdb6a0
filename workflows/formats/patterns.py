"""Users' regular expressions, with limits on memory and time, and the patterns that group jobs by name."""

import math
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import regex

from workflows.errors import Invalid
from workflows.formats.values import show

NUMBER = "[0-9*]+"
MAX_LENGTH = 1000
MAX_REPEATS = 100_000
MATCH_SECONDS = 0.25
GIL_SECONDS = 0.01
MAX_LINEAR_STEPS = 10**7
# The uses of a brace that RE2 and `regex` agree on.
READ_ALIKE = re.compile(r"\\.|\{(?:0|[1-9][0-9]*)(?:,(?:0|[1-9][0-9]*)?)?\}")

T = TypeVar("T")


class TooSlow(Invalid):
    """A user's pattern or expression has used up its time."""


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


def within(seconds: float, match: Callable[[float], T]) -> T:
    """Call `match` with a timeout, and raise TimeoutError only once this thread has itself worked for that long.

    The timeout of `regex` counts the time of all threads, so a busy neighbour could make a quick pattern fail.
    """
    started, timeout = time.thread_time(), seconds
    while True:
        began = time.thread_time()
        try:
            return match(timeout)
        except TimeoutError:
            if (now := time.thread_time()) - began > 0.8 * seconds or now - started > 4 * seconds:
                raise
            timeout *= 2


def matches(pattern: regex.Pattern[str], text: str, *, whole: bool = False) -> bool:
    """Return whether the pattern matches. Raise TimeoutError after MATCH_SECONDS."""
    match = pattern.fullmatch if whole else pattern.search
    # Keeping the GIL is far quicker beside busy threads, but only a short match may keep them waiting.
    with suppress(TimeoutError):
        return bool(match(text, timeout=GIL_SECONDS, concurrent=False))
    return bool(within(MATCH_SECONDS, lambda timeout: match(text, timeout=timeout, concurrent=True)))


def occurs(pattern: str, text: str, *, whole: bool) -> bool | None:
    """Return whether there is a match, in linear time, or None if RE2 cannot tell or might differ from `regex`."""
    import re2

    if not (text.isascii() and text.isprintable() and pattern.isascii()) or "{" in READ_ALIKE.sub("", pattern):
        return None
    options = re2.Options()
    options.log_errors, options.never_capture, options.max_mem = False, True, 10**6
    try:
        compiled = re2.compile(pattern, options)
    except re2.error:
        return None
    if compiled.programsize * len(text) > MAX_LINEAR_STEPS:
        return None
    return bool((compiled.fullmatch if whole else compiled.search)(text))


def kind_of(name: str) -> str:
    """Return the name with * for each number, which jobs of one kind have in common."""
    return re.sub(NUMBER, "*", name)


def names_of_kind(kind: str) -> str:
    """Return a regular expression for the names of that kind, in a syntax that every database reads alike."""
    return f"^{NUMBER.join(map(re.escape, kind_of(kind).split('*')))}$"

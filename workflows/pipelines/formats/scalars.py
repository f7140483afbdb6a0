"""Converts between texts and the numbers that variables hold."""

import math
import re

from workflows.pipelines.formats.definition import Value
from workflows.pipelines.scriptlet.spelling import written

MAX_LENGTH = 100_000
INTEGERS = range(-(2**63), 2**63)

NUMBER = re.compile(r"\s*+[+-]?(?:(?P<whole>[0-9]++)|(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?)\s*+", re.A)
MAX_NUMBER_LENGTH = 100


def typed(text: str) -> Value:
    """Return the number that a text spells, or else the text. Either way, str() gives the text back."""
    if len(text) > MAX_NUMBER_LENGTH or not (found := NUMBER.fullmatch(text)):
        return text
    number = int(text) if found["whole"] else float(text)
    if not fits(number):
        return text
    return number if str(number) == text else written(text)


def fits(number: float) -> bool:
    """Return whether Java could hold the number, as a long or a double."""
    return INTEGERS.start <= number < INTEGERS.stop if isinstance(number, int) else math.isfinite(number)


def as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)

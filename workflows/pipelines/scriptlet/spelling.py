"""Numbers that keep the text that they were read from, such as 007 or 1.10, and how they pass through JSON."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

# In JSON such a number is {"number": "007"}.
KEY = "number"


class Written:
    """It is its text wherever it is turned into one. Arithmetic gives a plain number."""

    text: str

    def __repr__(self) -> str:
        return self.text

    __str__ = __repr__


class WrittenInteger(Written, int):
    pass


class WrittenFloat(Written, float):
    pass


def written(text: str) -> WrittenInteger | WrittenFloat:
    number = WrittenInteger(text) if text.strip().lstrip("+-").isdigit() else WrittenFloat(text)
    number.text = text
    return number


def packed(value: Any) -> Any:
    """Fit for JSON, which would spell a number in its own way."""
    if not isinstance(value, Written):
        return value
    plain = int(value) if isinstance(value, int) else float(value)  # type: ignore[arg-type]
    return plain if repr(plain) == value.text else {KEY: value.text}


def unpacked(value: Any) -> Any:
    """Any float keeps its digits, of which Python 2 would print only 12."""
    if isinstance(value, dict):
        return written(value[KEY])
    return written(repr(value)) if isinstance(value, float) else value


def pack_all(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: packed(value) for name, value in values.items()}


def unpack_all(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: unpacked(value) for name, value in values.items()}


def shown(values: Mapping[str, Any]) -> dict[str, Any]:
    """Packed values, with each such number as its text."""
    return {name: value[KEY] if isinstance(value, dict) else value for name, value in values.items()}

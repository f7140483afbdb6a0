"""Numbers that keep the text that they were read from, such as 007 or 1.10, and how they pass through JSON."""

from __future__ import annotations

from collections.abc import Mapping

# In JSON such a number is {"number": "007"}.
KEY = "number"


class Written:
    """A number that prints as the text that it was read from. Arithmetic on it gives a plain number."""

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


def packed(value: object) -> object:
    """Prepare a value for JSON, which would otherwise lose a number's spelling."""
    if not isinstance(value, Written):
        return value
    plain = int(value) if isinstance(value, int) else float(value)  # type: ignore[arg-type]
    return plain if repr(plain) == value.text else {KEY: value.text}


def unpacked(value: object) -> object:
    """Undo `packed`. Every float keeps its spelling, since Python 2 would print only 12 digits."""
    if isinstance(value, dict):
        return written(value[KEY])
    return written(repr(value)) if isinstance(value, float) else value


def unpack_all(values: Mapping[str, object]) -> dict[str, object]:
    return {name: unpacked(value) for name, value in values.items()}


def shown(values: Mapping[str, object]) -> dict[str, object]:
    return {name: value[KEY] if isinstance(value, dict) else value for name, value in values.items()}

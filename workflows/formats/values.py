"""Readers for single values. Each returns the clean value, or raises Invalid with what is wrong with it."""

import difflib
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from workflows.errors import Invalid

T = TypeVar("T")
# A value that was parsed from JSON, or that is to be written as JSON.
Json = Any
Readers = Mapping[str, Callable[[Json], Json]]

MAX_NAME = 255
MAX_PATH = 4000
MAX_COMMAND = 1_000_000
MAX_INT = 2**31 - 1
MAX_BIG_INT = 10**18

CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")
# NUL cannot reach a process, and half of a surrogate pair cannot be stored.
UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
# Status output shows an input as file:SITE:/path, and users paste that back.
FILE_SCHEME = re.compile(r"^file:([\w.-]+:(?=/))?")


def show(value: object) -> str:
    shown = ascii(value) if isinstance(value, str) and UNSTORABLE.search(value) else repr(value)
    return shown if len(shown) <= 60 else f"{shown[:57]}..."


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return "; did you mean ...?" for the end of a message, or ""."""
    spellings = {each.lower(): each for each in known}
    close = difflib.get_close_matches(word[:60].lower(), spellings, n=1)
    return f"; did you mean {spellings[close[0]]}?" if close else ""


def odd_character(text: str, line: int, column: int) -> str:
    """Name a non-ASCII character at the error, since a no-break space or a curly quote looks right to the eye."""
    if (found := "".join(text.split("\n", line)[line - 1 : line])[column - 1 : column]).isascii():
        return ""
    return f"; there is a {unicodedata.name(found, 'character').lower()} (U+{ord(found):04X})"


def unknown(kind: str, word: str, known: Iterable[str]) -> str:
    return f"unknown {kind} {show(word)}{suggestion(word, known)}"


@contextmanager
def prefixed(label: str) -> Iterator[None]:
    """Put the label before the message of any Invalid. Loops over every job or file use `try`, which is faster."""
    try:
        yield
    except Invalid as error:
        raise Invalid(f"{label}: {error}") from None


def text(value: object, limit: int = MAX_COMMAND) -> str:
    # An import reads millions of values, nearly all of them plain, so the readers of text accept those first.
    if type(value) is str and len(value) <= limit and value.isprintable():
        return value
    if isinstance(value, int) and not isinstance(value, bool):
        value = str(value)
    if not isinstance(value, str):
        raise Invalid(f"must be text, not {show(value)}")
    if len(value) > limit:
        raise Invalid(f"is longer than {limit} characters")
    if UNSTORABLE.search(value):
        raise Invalid(f"{show(value)} is not valid text")
    return value


def line(value: object, limit: int = MAX_NAME) -> str:
    if type(value) is str and len(value) <= limit and value.isprintable():
        return value
    if CONTROL_CHARACTER.search(value := text(value, limit)):
        raise Invalid(f"{show(value)} holds a line break or another control character")
    return value


def name(value: object, limit: int = MAX_NAME) -> str:
    if type(value) is str and len(value) <= limit and value.isprintable() and value.strip():
        return value
    if not (value := line(value, limit)).strip():
        raise Invalid("must not be empty")
    return value


def integer(value: object, least: int = 0, most: int = MAX_INT) -> int:
    if isinstance(value, str) and re.fullmatch(r"\s*-?[0-9]{1,20}(\.0*)?\s*", value):
        value = int(value.partition(".")[0])
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, int) or isinstance(value, bool):
        raise Invalid(f"must be a whole number, not {show(value)}")
    if not least <= value <= most:
        raise Invalid(f"must be between {least} and {most}, not {show(value)}")
    return value


def boolean(value: object) -> bool:
    word = str(value).lower()
    if word not in ("true", "false", "1", "0"):
        raise Invalid(f"must be true or false, not {show(value)}")
    return word in ("true", "1")


def list_of(read: Callable[[Json], T], value: object) -> list[T]:
    if not isinstance(value, list):
        raise Invalid(f"must be a list, not {show(value)}")
    return list(map(read, value))


def fields(value: object, readers: Readers, *required: str) -> dict[str, Json]:
    """Read an object, each key with its own reader. A key that is null counts as absent."""
    if not isinstance(value, dict):
        raise Invalid(f"must be an object, not {show(value)}")
    found = {}
    for key, item in value.items():
        if key not in readers:
            raise Invalid(f"unknown key {show(key)}")
        try:
            if item is not None:
                found[key] = readers[key](item)
        except Invalid as error:
            raise Invalid(f"{key}: {error}") from None
    for key in required:
        if key not in found:
            raise Invalid(f"{key}: is missing")
    return found


def path(value: object, base: str) -> str:
    """Read a path, and make it absolute. `base` is the directory in which the user gave it, if that is known."""
    return _absolute(name(value, MAX_PATH), base)


def _absolute(value: str, base: str) -> str:
    if value[0] != "/" and not (value := FILE_SCHEME.sub("", value)).startswith("/"):
        if re.match(r"[A-Za-z][\w+.-]*:/", value):
            raise Invalid(f"{show(value)} is not a path on disk")
        if value.startswith("~"):
            raise Invalid(f"{show(value)}: ~ is not expanded here; give the full path")
        if not base.startswith("/"):
            raise Invalid(f"{show(value)} is not an absolute path")
        value = posixpath.join(base, value)
    # normpath would be wrong here: with symbolic links, a/../b need not be b.
    return re.sub(r"/(\.?/)+", "/", value) if "//" in value or "/./" in value else value


def uri(value: object, base: str) -> str:
    """Read a file's location, and return it as file:/path or mss:/mss/path."""
    value = name(value, MAX_PATH)
    if value.startswith(("mss:", "/mss/")):
        return "mss:" + path(value.removeprefix("mss:"), "")
    return "file:" + _absolute(value, base)


def inside_directory(value: object) -> str:
    """Read a relative path that stays inside the job's directory."""
    value = name(value, MAX_PATH)
    if "/" not in value and value[0] != ".":
        return value
    parts = [part for part in value.split("/") if part not in ("", ".")]
    if value.startswith("/") or ".." in parts or not parts:
        raise Invalid(f"{show(value)} must name something inside the job's directory")
    if parts[0] == ".swif":
        raise Invalid(f"{show(value)} lies in .swif, which is Swif's own")
    return value

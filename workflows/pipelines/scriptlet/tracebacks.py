"""Formats tracebacks with only the user's frames, and the lines as the user wrote them."""

from __future__ import annotations

import traceback
from collections.abc import Iterable
from types import FrameType

from . import sources

MAX_CAUSE_CHARACTERS = 1000


def describe(error: BaseException) -> str:
    """Return the traceback without its last line, preceded by those of the errors that led to this one."""
    text = _format(traceback.walk_tb(error.__traceback__))
    if "\n" in _message(error) or len(_message(error)) > MAX_CAUSE_CHARACTERS:
        text += f"{_message(error)}\n"
    seen = [error]
    while (earlier := _earlier(seen[-1])) is not None and earlier not in seen:
        seen.append(earlier)
        if frames := _format(traceback.walk_tb(earlier.__traceback__)):
            text = f"{frames}{_message(earlier)}\n\nThat led to this error:\n\n{text}"
    return text


def describe_stack(frame: FrameType | None) -> str:
    return _format(reversed(list(traceback.walk_stack(frame))))


def last_line(error: BaseException) -> str:
    message = " ".join(_message(error).split())[:MAX_CAUSE_CHARACTERS]
    places = _places(traceback.walk_tb(error.__traceback__))
    return f"{places[-1][0]}, line {places[-1][1]}: {message}" if places else message


def _earlier(error: BaseException) -> BaseException | None:
    return error.__cause__ if error.__suppress_context__ else error.__context__


def _message(error: BaseException) -> str:
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return f"the script exited with status {error.code}"
    try:
        text = str(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _places(frames: Iterable[tuple[FrameType, int]]) -> list[tuple[str, int, str, str]]:
    places = []
    for frame, number in frames:
        code = frame.f_code
        if (lines := sources.LINES.get(code.co_filename)) is not None:
            # Some of the interpreter's own instructions belong to no line.
            line = number or code.co_firstlineno
            places.append((code.co_filename, line, code.co_name, "".join(lines[line - 1 : line])))
    return places


def _format(frames: Iterable[tuple[FrameType, int]]) -> str:
    lines = traceback.format_list(_places(frames))
    return "".join(["Traceback (most recent call last):\n", *lines]) if lines else ""

"""The operators of ${...}, and the conversions of their operands."""

import math
import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeGuard

from workflows.errors import Invalid
from workflows.formats import values
from workflows.pipelines.formats import scalars
from workflows.pipelines.scriptlet import Dynamic


def describe(value: object) -> str:
    if isinstance(value, str):
        return values.show(value)
    if isinstance(value, int | float):
        return scalars.as_text(value)
    return "null" if value is None else "a list" if isinstance(value, list | tuple) else "an object"


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def check_length(length: int) -> None:
    if length > scalars.MAX_LENGTH:
        raise Invalid(f"a text is longer than {scalars.MAX_LENGTH} characters")


def text(value: object) -> str:
    if not isinstance(value, str | int | float):
        raise Invalid(f"gives {describe(value)}, where text or a number is needed")
    return scalars.as_text(value)


def join(parts: Iterable[object]) -> str:
    texts = [text(part) for part in parts]
    check_length(sum(map(len, texts)))
    return "".join(texts)


def number(value: object) -> float:
    if not is_number(found := _typed(value)):
        raise Invalid(f"{describe(value)} is not a number")
    return found


def whole(value: object) -> int:
    if (found := number(value)) != int(found):
        raise Invalid(f"{describe(value)} is not a whole number")
    return int(found)


def truth(value: object) -> bool:
    # A variable that was given a condition holds it as text.
    return value.strip().lower() not in ("", "false") if isinstance(value, str) else value not in (None, 0)


def _typed(value: object) -> object:
    return scalars.typed(value) if isinstance(value, str) else value


def _equal(left: object, right: object) -> bool:
    if isinstance(left, bool) or isinstance(right, bool):
        return all(isinstance(each, bool | str) for each in (left, right)) and text(left).lower() == text(right).lower()
    if is_number(left) or is_number(right):
        return _typed(left) == _typed(right)
    return left == right


def _compare(holds: Callable[[Dynamic, Dynamic], bool], left: object, right: object) -> bool:
    if isinstance(left, str) and isinstance(right, str):
        return holds(left, right)
    return holds(number(left), number(right))


def _add(left: object, right: object) -> float | str:
    return left + right if is_number(left) and is_number(right) else join((left, right))


def _divide(left: object, right: object) -> float:
    """As in Java, integers give an integer, rounded towards zero."""
    top, bottom = number(left), _divisor(right)
    if isinstance(top, int) and isinstance(bottom, int):
        return abs(top) // abs(bottom) * (-1 if (top < 0) != (bottom < 0) else 1)
    return top / bottom


def _remainder(left: object, right: object) -> float:
    top, bottom = number(left), _divisor(right)
    if isinstance(top, int) and isinstance(bottom, int):
        return top - bottom * _divide(top, bottom)
    return math.fmod(top, bottom)


def _divisor(value: object) -> float:
    if not (found := number(value)):
        raise Invalid("division by zero")
    return found


BINARY: dict[str, Callable[[object, object], object]] = {
    **dict.fromkeys(("==", "eq"), _equal),
    **dict.fromkeys(("!=", "ne"), lambda left, right: not _equal(left, right)),
    **dict.fromkeys(("<", "lt"), partial(_compare, operator.lt)),
    **dict.fromkeys(("<=", "le"), partial(_compare, operator.le)),
    **dict.fromkeys((">", "gt"), partial(_compare, operator.gt)),
    **dict.fromkeys((">=", "ge"), partial(_compare, operator.ge)),
    **dict.fromkeys(("/", "div"), _divide),
    **dict.fromkeys(("%", "mod"), _remainder),
    "+": _add,
    "-": lambda left, right: number(left) - number(right),
    "*": lambda left, right: number(left) * number(right),
}

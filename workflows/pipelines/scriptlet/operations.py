"""The `__py2__` object of translated code: the operators and statements whose meaning Python 3 changed."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping, MappingView
from contextlib import suppress
from functools import cmp_to_key, partial
from numbers import Number
from types import CodeType, TracebackType

from . import Dynamic, sources

Anything = BaseException
represent = repr


def divide(left: Dynamic, right: Dynamic) -> object:
    if isinstance(left, int) and isinstance(right, int):
        return left // right
    if hasattr(left, "__div__"):
        return left.__div__(right)
    if hasattr(right, "__rdiv__"):
        return right.__rdiv__(left)
    return left / right


class Divisor:
    """The right side of `/=`."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __rtruediv__(self, left: object) -> object:
        return divide(left, self.value)


class ShortFloat(float):
    def __str__(self) -> str:
        digits = f"{float(self):.12g}"
        return f"{digits}.0" if digits.lstrip("-").isdigit() else digits


def _short(value: object) -> object:
    return ShortFloat(value) if type(value) is float else value


def text(value: object = "", *codec: str) -> str:
    if isinstance(value, bytes):
        return value.decode(*codec or ("utf-8", "surrogateescape"))
    return str(_short(value))


def callable_for(function: Callable) -> Callable:
    """Redirect a call of `str` to Python 2's version. The name itself must remain the type of strings."""
    return text if function is str else function


def modulo(left: Dynamic, right: Dynamic) -> object:
    if not isinstance(left, str):
        return left % right
    if isinstance(right, tuple):
        return left % tuple(map(_short, right))
    if isinstance(right, dict) and type(right) is dict and "%(" in left:
        return left % {key: _short(value) for key, value in right.items()}
    return left % _short(right)


def _ordering(compare: Callable) -> Callable[[Ordered, Ordered], bool]:
    def method(left: Ordered, right: Ordered) -> bool:
        try:
            return compare(left.value, right.value)
        except TypeError:
            # Python 2 too refused to order a date against anything else.
            if hasattr(left.value, "timetuple") or hasattr(right.value, "timetuple"):
                raise
            return compare(left.rank(), right.rank())

    return method


class Ordered:
    """Orders any two values as Python 2 did: None, then numbers, then the rest by the names of their types."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def rank(self) -> tuple:
        value = self.value
        if value is None or isinstance(value, Number):
            return (0,) if value is None else (1,)
        if isinstance(value, (list, tuple)):
            return 2, "list" if isinstance(value, list) else "tuple", [Ordered(item) for item in value]
        if isinstance(value, dict):
            return 2, "dict", len(value), sorted(map(Ordered, value.items()))
        return 2, type(value).__name__, id(value)

    def __eq__(self, other: Dynamic) -> bool:
        return self.value == other.value

    __hash__ = None  # type: ignore[assignment]
    __lt__, __le__, __gt__, __ge__ = map(_ordering, (operator.lt, operator.le, operator.gt, operator.ge))


def sort(items: list, cmp: Callable | None = None, key: Callable | None = None, reverse: bool = False) -> None:
    if cmp is None and key is None:
        # The plain sort is much quicker, and works if the values are of one type.
        with suppress(TypeError):
            items[:] = sorted(items, reverse=reverse)
            return
    order: Callable = Ordered if cmp is None else cmp_to_key(cmp)
    items.sort(key=order if key is None else lambda item: order(callable_for(key)(item)), reverse=reverse)


class Attributes:
    """Stands for an object while one of the attributes that Python 3 dropped or changed is read, set or deleted."""

    def __init__(self, owner: object) -> None:
        object.__setattr__(self, "owner", owner)

    def __getattribute__(self, name: str) -> object:
        return _attribute(object.__getattribute__(self, "owner"), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(object.__getattribute__(self, "owner"), name, value)

    def __delattr__(self, name: str) -> None:
        delattr(object.__getattribute__(self, "owner"), name)


def _attribute(owner: Dynamic, name: str) -> object:
    if name in ("keys", "values", "items") and isinstance(owner, Mapping) and callable(getattr(owner, name)):
        return lambda *arguments: _listed(getattr(owner, name)(*arguments))
    if name == "sort" and getattr(type(owner), name, None) is list.sort:
        return partial(sort, owner)
    if name in ("encode", "decode") and isinstance(owner, str):
        # There is one kind of string, and it is Unicode already.
        return partial(_recode, owner)
    if hasattr(owner, name):
        return getattr(owner, name)
    if name == "message" and isinstance(owner, BaseException):
        return owner.args[0] if len(owner.args) == 1 else ""
    if name == "has_key" and owner is dict:
        return operator.contains
    renamed = {"has_key": "__contains__", "next": "__next__", "xreadlines": "__iter__", "func_name": "__name__"}
    if name in renamed and hasattr(owner, renamed[name]):
        return getattr(owner, renamed[name])
    if name.startswith("iter") and hasattr(owner, name[4:]):
        return lambda *arguments: iter(getattr(owner, name[4:])(*arguments))
    return getattr(owner, name)


def _listed(result: Dynamic) -> object:
    return list(result) if isinstance(result, MappingView) else result  # type: ignore[call-overload]


def _recode(string: str, encoding: str = "utf-8", errors: str = "surrogateescape") -> str:
    return string.encode(encoding, errors).decode(encoding, "surrogateescape")


def print_to(file: Dynamic, *values: object, newline: bool = True) -> None:
    file = sys.stdout if file is None else file
    line, owes_space = "", getattr(file, "softspace", False)
    for value in values:
        piece = text(value)
        line += f" {piece}" if owes_space else piece
        owes_space = not piece.endswith(("\n", "\t", "\r"))
    file.write(f"{line}\n" if newline else line)
    with suppress(AttributeError):
        file.softspace = owes_space and not newline


def execute(code: Dynamic, globals: dict | None = None, locals: Dynamic = None) -> None:
    if isinstance(code, tuple):
        code, globals, locals = (*code, None)[:3]
    if not isinstance(code, CodeType):
        code = sources.translate(code if isinstance(code, str) else code.read(), "<string>")
    sources.run(code, sys._getframe(1), globals, locals)


def import_all(statement: str) -> None:
    exec(statement, sys._getframe(1).f_globals)


def exception(kind: object, value: Dynamic = None, traceback: TracebackType | None = None) -> object:
    if isinstance(kind, str):
        # Jython 2.1 could raise a string.
        return Exception(kind if value is None else f"{kind}: {value}")
    if not (isinstance(kind, type) and issubclass(kind, BaseException)):
        return kind
    if not isinstance(value, kind):
        value = kind(*(() if value is None else value if isinstance(value, tuple) else (value,)))
    return value if traceback is None else value.with_traceback(traceback)


def caught() -> BaseException | None:
    return sys.exc_info()[1]


def catches(kinds: type | tuple) -> bool:
    return isinstance(caught(), kinds)

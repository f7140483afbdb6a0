"""Gives scripts the built-in names of Python 2."""

from __future__ import annotations

import builtins
import functools
import importlib
import itertools
import math
import operator
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import CodeType
from typing import IO

from . import Dynamic, old_modules, operations, sources
from .operations import Ordered, callable_for

# Literals that mean the same in Python 2 and 3, and so need no translation by the server.
SAME_IN_BOTH = re.compile(
    r"""(?:[-+*,:()\[\]{} ]|'[^'\\]*'|"[^"\\]*"|(?:True|False|None|0|[1-9]\d*)(?:\.\d+)?(?![\w.]))*"""
)


def install() -> None:
    sources.BUILTINS.update(
        __py2__=operations,
        __import__=old_modules.import_module,
        __build_class__=build_class,
        StandardError=Exception,
        basestring=str,
        unicode=str,
        long=int,
        unichr=chr,
        raw_input=input,
        intern=sys.intern,
        reload=importlib.reload,
        reduce=functools.reduce,
        apply=lambda function, arguments=(), keywords=None: function(*arguments, **keywords or {}),
        xrange=xrange,
        range=lambda *bounds: list(xrange(*bounds)),
        zip=lambda *sequences: list(zip(*sequences)),
        oct=lambda number: oct(number).replace("0o", "0") if number else "0",
        min=functools.partial(extreme, min),
        max=functools.partial(extreme, max),
        map=map_to_list,
        filter=filter_to_sequence,
        sorted=sorted_list,
        cmp=cmp,
        round=round_half_away,
        open=open_text,
        file=open_text,
        eval=evaluate,
        compile=compile_python2,
    )
    old_modules.install()


def xrange(*bounds: float) -> range:
    return range(*(int(bound) if isinstance(bound, float) else bound for bound in bounds))


def extreme(choose: Callable, *values: object, key: Callable | None = None) -> object:
    return choose(*values, key=Ordered if key is None else lambda value: Ordered(key(value)))


def map_to_list(function: Callable | None, *sequences: Iterable) -> list:
    rows = itertools.zip_longest(*sequences)
    if function is None:
        return list(rows if len(sequences) > 1 else sequences[0])
    return list(itertools.starmap(callable_for(function), rows))


def filter_to_sequence(function: Callable | None, items: Iterable) -> str | tuple | list:
    kept = filter(function, items)
    return "".join(kept) if isinstance(items, str) else tuple(kept) if isinstance(items, tuple) else list(kept)


def sorted_list(
    items: Iterable, cmp: Callable | None = None, key: Callable | None = None, reverse: bool = False
) -> list:
    result = list(items)
    operations.sort(result, cmp, key, reverse)
    return result


def cmp(left: object, right: object) -> int:
    return 0 if left == right else -1 if Ordered(left) < Ordered(right) else 1


def round_half_away(number: float, digits: int = 0) -> float:
    number = float(number)
    if math.isfinite(number) and abs(digits) < 400:
        top, bottom = number.as_integer_ratio()
        top, bottom = top * 10 ** max(digits, 0), bottom * 10 ** max(-digits, 0)
        if 2 * (top % bottom) == bottom:
            number = math.nextafter(number, math.copysign(math.inf, number))
    return round(number, digits)


def open_text(name: str, mode: str = "r", buffering: int = -1) -> IO:
    """Open a file of strings, whatever the mode. Bytes that are not UTF-8 pass through unchanged."""
    plain = re.sub("[bUt]", "", mode) or "r"
    newline = None if "U" in mode else "\n"
    lines = 1 if buffering in (0, 1) else -1
    return Path(name).open(plain, lines, encoding="utf-8", errors="surrogateescape", newline=newline)


def evaluate(code: str | CodeType, globals: dict | None = None, locals: Mapping | None = None) -> object:
    if isinstance(code, str):
        code = code.strip()
        if not SAME_IN_BOTH.fullmatch(code):
            code = sources.translate(code, "<string>")
    if globals is None:
        caller = sys._getframe(1)
        globals, locals = caller.f_globals, caller.f_locals if locals is None else locals
    if globals.setdefault("__builtins__", sources.BUILTINS) is not sources.BUILTINS:
        globals["__py2__"] = operations
    return eval(code, globals, locals)


def compile_python2(source: str, filename: str, mode: str, *flags: int) -> CodeType:
    return compile(sources.translate(source, filename), filename, mode, dont_inherit=True)


def build_class(*arguments: Dynamic, **keywords: Dynamic) -> type:
    made = builtins.__build_class__(*arguments, **keywords)
    own = dict(vars(made))
    for old, new in (("__nonzero__", "__bool__"), ("next", "__next__")):
        if callable(own.get(old)) and new not in own:
            setattr(made, new, own[old] if old == "next" else lambda self: bool(self.__nonzero__()))
    if "__cmp__" in own:
        for name in {"__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"} - own.keys():
            setattr(made, name, _by_cmp(getattr(operator, name)))
    if "__eq__" in own and made.__hash__ is None:
        made.__hash__ = object.__hash__
    return made


def _by_cmp(compare: Callable[[int, int], bool]) -> Callable[[Dynamic, Dynamic], bool]:
    return lambda self, other: compare(self.__cmp__(other), 0)

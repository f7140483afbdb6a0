"""Gives scripts Python 2's built-in names, and the standard modules that Python 3 renamed or changed."""

from __future__ import annotations

import builtins
import functools
import importlib
import itertools
import math
import operator
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from importlib import import_module as load
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, ModuleType
from typing import IO

from . import Dynamic, operations, sources
from .operations import Ordered, callable_for

# Literals that mean the same in Python 2 and 3, and so need no translation by the server.
SAME_IN_BOTH = re.compile(
    r"""(?:[-+*,:()\[\]{} ]|'[^'\\]*'|"[^"\\]*"|(?:True|False|None|0|[1-9]\d*)(?:\.\d+)?(?![\w.]))*"""
)


def install() -> None:
    sources.BUILTINS.update(
        __py2__=operations,
        __import__=import_module,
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
    vars(sys).update(maxint=2**31 - 1, exc_clear=lambda: None, setdefaultencoding=lambda name: None)
    vars(sys).update(__getattr__=_current_exception)
    vars(os).update(getcwdu=os.getcwd)
    vars(time).update(clock=time.process_time)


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


RENAMED = {
    "ConfigParser": "configparser",
    "Queue": "queue",
    "StringIO": "io",
    "cStringIO": "io",
    "UserDict": "collections",
    "UserList": "collections",
    "copy_reg": "copyreg",
    "httplib": "http.client",
    "thread": "_thread",
    "urlparse": "urllib.parse",
}
STRING_METHODS = (
    "capitalize center count expandtabs find index ljust lower lstrip replace rfind rindex rjust rsplit rstrip split "
    "strip swapcase translate upper"
)


def _current_exception(name: str) -> object:
    parts = dict(zip(("exc_type", "exc_value", "exc_traceback"), sys.exc_info()))
    if name not in parts:
        raise AttributeError(f"module 'sys' has no attribute {name!r}")
    return parts[name]


def import_module(
    name: str, globals: Dynamic = None, locals: Dynamic = None, fromlist: Sequence = (), level: int = 0
) -> ModuleType:
    if level <= 0:
        package, first = (globals or {}).get("__package__"), name.partition(".")[0]
        # A module in a package finds its neighbours first.
        if package and "absolute_import" not in globals and PathFinder.find_spec(first, sys.modules[package].__path__):
            return builtins.__import__(name, globals, locals, fromlist, 1)
        if (name in RENAMED or name in CHANGED) and not _is_users(name):
            return _old_module(name)
    return builtins.__import__(name, globals, locals, fromlist, max(level, 0))


def _is_users(name: str) -> bool:
    spec = find_spec(name)
    return spec is not None and isinstance(spec.loader, sources.UserLoader)


@cache
def _old_module(name: str) -> ModuleType:
    module = ModuleType(name)
    if name in RENAMED:
        vars(module).update(_names(RENAMED[name]))
    if name in CHANGED:
        vars(module).update(CHANGED[name]())
    return module


def _names(*modules: str) -> dict:
    return {name: value for module in modules for name, value in vars(load(module)).items() if name[0] != "_"}


def _string() -> dict:
    names = _names("string")
    names.update({name: getattr(str, name) for name in STRING_METHODS.split()})
    names.update({name: names[f"ascii_{name}"] for name in ("letters", "lowercase", "uppercase")})
    names.update(atoi=int, atol=int, atof=float, maketrans=str.maketrans, splitfields=str.split)
    names["join"] = names["joinfields"] = lambda words, sep=" ": sep.join(words)
    names["zfill"] = lambda value, width: str(value).zfill(width)
    return names


def _types() -> dict:
    kinds = {"Int": int, "Long": int, "Float": float, "Boolean": bool, "String": str, "Unicode": str, "Type": type}
    kinds |= {"List": list, "Tuple": tuple, "Dict": dict, "Dictionary": dict, "None": type(None), "Class": type}
    return _names("types") | {f"{name}Type": kind for name, kind in kinds.items()} | {"StringTypes": (str,)}


def _math() -> dict:
    return _names("math") | {"floor": lambda x: float(math.floor(x)), "ceil": lambda x: float(math.ceil(x))}


def _itertools() -> dict:
    names = _names("itertools")
    lazy = {"izip": zip, "imap": map, "ifilter": filter}
    return names | lazy | {"izip_longest": names["zip_longest"], "ifilterfalse": names["filterfalse"]}


def _subprocess() -> dict:
    names = _names("subprocess")
    strings = {"encoding": "utf-8", "errors": "surrogateescape"}
    return names | {name: partial(names[name], **strings) for name in ("Popen", "check_output")}


def _commands() -> dict:
    import subprocess

    def getstatusoutput(command: str) -> tuple[int, str]:
        code, output = subprocess.getstatusoutput(command)
        # Python 2 returned the status as wait() gives it.
        return code << 8 if code > 0 else -code, output

    return {"getoutput": subprocess.getoutput, "getstatusoutput": getstatusoutput}


def _pickle() -> dict:
    import pickle

    return _names("pickle") | {
        "load": lambda file: pickle.load(file.buffer, encoding="latin-1"),
        "dump": lambda value, file, protocol=0: pickle.dump(value, file.buffer, protocol),
    }


def _exceptions() -> dict:
    classes = {name: kind for name, kind in sources.BUILTINS.items() if isinstance(kind, type)}
    return {name: kind for name, kind in classes.items() if issubclass(kind, BaseException)}


class Hash:
    def __init__(self, name: str, data: str | bytes = "") -> None:
        self._hash = load("hashlib").new(name, usedforsecurity=False)
        self.digest, self.hexdigest = self._hash.digest, self._hash.hexdigest
        self.update(data)

    def update(self, data: str | bytes) -> None:
        self._hash.update(data.encode(errors="surrogateescape") if isinstance(data, str) else data)


def _hashlib() -> dict:
    names = _names("hashlib")
    return names | {name: partial(Hash, name) for name in names["algorithms_guaranteed"]} | {"new": Hash}


CHANGED: dict[str, Callable[[], dict]] = {
    "__builtin__": lambda: sources.BUILTINS,
    "ConfigParser": lambda: {"SafeConfigParser": load("configparser").ConfigParser},
    "commands": _commands,
    "cPickle": _pickle,
    "exceptions": _exceptions,
    "hashlib": _hashlib,
    "itertools": _itertools,
    "math": _math,
    "md5": lambda: dict.fromkeys(("md5", "new"), partial(Hash, "md5")),
    "pickle": _pickle,
    "sets": lambda: {"Set": set, "ImmutableSet": frozenset},
    "string": _string,
    "subprocess": _subprocess,
    "types": _types,
}

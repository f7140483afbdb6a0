"""Provides the modules of Python 2's standard library that scripts use and that Python 3 renamed or changed."""

from __future__ import annotations

import builtins
import os
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module as load
from importlib.machinery import PathFinder
from importlib.util import find_spec
from types import ModuleType

from . import Dynamic, sources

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


def install() -> None:
    vars(sys).update(maxint=2**31 - 1, exc_clear=lambda: None, setdefaultencoding=lambda name: None)
    vars(sys).update(__getattr__=_current_exception)
    vars(os).update(getcwdu=os.getcwd)
    vars(time).update(clock=time.process_time)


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
    import math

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
    """A hash that takes strings as well as bytes."""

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

"""The Java classes that scripts can import, and their importer. A Java value is the Python value of its kind."""

from __future__ import annotations

import os
import re
import sys
import time
from datetime import datetime, timedelta, timezone
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

from . import Dynamic
from .containers import ArrayList, Bean, HashMap, HashSet, TreeMap

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


class ValueClass(type):
    """A Java class that stands for Python types: calling it converts, and isinstance tests for those types."""

    kinds: tuple[type, ...]

    def __call__(cls, *value: object) -> object:
        return cls.kinds[0](*value)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.kinds)

    def valueOf(cls, *value: object) -> object:
        return cls(*value)

    def toString(cls, value: object) -> str:
        return str(value)


class String(metaclass=ValueClass):
    kinds = (str,)

    @staticmethod
    def format(template: str, *values: object) -> str:
        listed = values[0] if len(values) == 1 and isinstance(values[0], (list, tuple)) else values
        return template.replace("%n", "\n") % tuple(listed)


class Number(metaclass=ValueClass):
    kinds = (float, int)


class Integer(metaclass=ValueClass):
    kinds = (int,)
    MIN_VALUE, MAX_VALUE = -(2**31), 2**31 - 1
    parseInt = int


class Long(metaclass=ValueClass):
    kinds = (int,)
    MIN_VALUE, MAX_VALUE = -(2**63), 2**63 - 1
    parseLong = int


class Double(metaclass=ValueClass):
    kinds = (float,)
    parseDouble = parseFloat = float


class System:
    out = SimpleNamespace(println=print, print=lambda value: print(value, end=""))
    err = SimpleNamespace(
        println=lambda value="": print(value, file=sys.stderr), print=lambda value: sys.stderr.write(str(value))
    )

    @staticmethod
    def getenv(name: str | None = None) -> HashMap | str | None:
        return HashMap(os.environ) if name is None else os.environ.get(name)

    @staticmethod
    def getProperty(name: str, default: str | None = None) -> str | None:
        from getpass import getuser

        known = {"user.name": getuser, "user.dir": os.getcwd, "user.home": lambda: os.environ.get("HOME")}
        return known[name]() if name in known else {"file.separator": "/", "line.separator": "\n"}.get(name, default)

    @staticmethod
    def currentTimeMillis() -> int:
        return time.time_ns() // 10**6

    @staticmethod
    def exit(status: int) -> None:
        sys.exit(status)


class Timestamp(Bean, datetime):
    """Made from milliseconds since 1970. Like the catalog's times, it is in UTC and carries no zone."""

    def __new__(cls, *arguments: Dynamic, **keywords: Dynamic) -> Timestamp:
        # datetime's own arithmetic and copying call this with its usual arguments.
        if keywords or len(arguments) > 1 or (arguments and isinstance(arguments[0], bytes)):
            return super().__new__(cls, *arguments, **keywords)
        moment = EPOCH + timedelta(milliseconds=arguments[0] if arguments else System.currentTimeMillis())
        return cls.combine(moment.date(), moment.time())

    def __str__(self) -> str:
        return f"{self:%Y-%m-%d %H:%M:%S}." + (f"{self:%f}".rstrip("0") or "0")

    @classmethod
    def valueOf(cls, text: str) -> Timestamp:
        seconds, _, fraction = text.strip().partition(".")
        moment = cls.strptime(f"{seconds}.{fraction[:6] or 0} +0000", "%Y-%m-%d %H:%M:%S.%f %z")
        return cls.combine(moment.date(), moment.time())

    def getTime(self) -> int:
        return round(self.replace(tzinfo=timezone.utc).timestamp() * 10**6) // 1000

    def getNanos(self) -> int:
        return self.microsecond * 1000

    def before(self, other: datetime) -> bool:
        return self < other

    def after(self, other: datetime) -> bool:
        return self > other

    def compareTo(self, other: datetime) -> int:
        return (self > other) - (self < other)


class Pattern:
    CASE_INSENSITIVE, COMMENTS, MULTILINE, DOTALL = re.IGNORECASE, re.VERBOSE, re.MULTILINE, re.DOTALL
    quote = staticmethod(re.escape)

    def __init__(self, pattern: str, flags: int = 0) -> None:
        self._pattern = pattern
        self._compiled = re.compile(re.sub(r"(?<!\\)\(\?<(?=\w)", "(?P<", pattern), flags)

    @classmethod
    def compile(cls, pattern: str, flags: int = 0) -> Pattern:
        return cls(pattern, flags)

    @classmethod
    def matches(cls, pattern: str, text: str) -> bool:
        return cls(pattern).matcher(text).matches()

    def pattern(self) -> str:
        return self._pattern

    def matcher(self, text: str) -> Matcher:
        return Matcher(self._compiled, text)

    def split(self, text: str) -> list[str]:
        pieces = self._compiled.split(text)[:: self._compiled.groups + 1]
        while len(pieces) > 1 and not pieces[-1]:
            pieces.pop()
        return pieces


class Matcher:
    def __init__(self, pattern: re.Pattern, text: str) -> None:
        self._pattern = pattern
        self._text = text
        self._later = pattern.finditer(text)
        self._match: re.Match | None = None

    def matches(self) -> bool:
        return self._keep(self._pattern.fullmatch(self._text))

    def lookingAt(self) -> bool:
        return self._keep(self._pattern.match(self._text))

    def find(self) -> bool:
        return self._keep(next(self._later, None))

    def groupCount(self) -> int:
        return self._pattern.groups

    def group(self, group: int | str = 0) -> str | None:
        return self._found().group(group)

    def start(self, group: int | str = 0) -> int:
        return self._found().start(group)

    def end(self, group: int | str = 0) -> int:
        return self._found().end(group)

    def replaceAll(self, replacement: str) -> str:
        return self._replace(replacement, 0)

    def replaceFirst(self, replacement: str) -> str:
        return self._replace(replacement, 1)

    def _replace(self, replacement: str, count: int) -> str:
        def expand(match: re.Match) -> str:
            return re.sub(r"\\(.)|\$(\d)", lambda part: part[1] or match[int(part[2])] or "", replacement)

        return self._pattern.sub(expand, self._text, count=count)

    def _keep(self, match: re.Match | None) -> bool:
        self._match = match
        return match is not None

    def _found(self) -> re.Match:
        if self._match is None:
            raise RuntimeError("no match was found")
        return self._match


PACKAGES: dict[str, dict[str, object]] = {
    "java.lang": {
        **{kind.__name__: kind for kind in (String, Number, Integer, Long, Double, System, Exception)},
        "Float": Double,
        "Throwable": Exception,
        "RuntimeException": Exception,
        "NumberFormatException": ValueError,
        "IllegalArgumentException": ValueError,
    },
    "java.sql": {"Timestamp": Timestamp, "SQLException": Exception},
    "java.util": {
        **dict.fromkeys(("HashMap", "LinkedHashMap", "Hashtable", "Map"), HashMap),
        **dict.fromkeys(("ArrayList", "LinkedList", "Vector", "List"), ArrayList),
        "TreeMap": TreeMap,
        "HashSet": HashSet,
        "Date": Timestamp,
    },
    "java.util.regex": {"Pattern": Pattern, "Matcher": Matcher},
}


ROOTS = ("java", "javax", "org")
# The catalog's class was in a different package at each installation.
CATALOG_PACKAGES = ("org.glast.", "org.srs.")


def _is_package(name: str) -> bool:
    return name in ("java", "org") or name in PACKAGES or f"{name}.".startswith(CATALOG_PACKAGES)


def _missing(name: str) -> ImportError:
    return ImportError(f"{name} is not available: scriptlets run in Python, with only a few of Java's classes")


class Package(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        full = f"{self.__name__}.{name}"
        if name[0].isupper() or not _is_package(full):
            raise _missing(full)
        __import__(full)
        return sys.modules[full]


class Importer:
    def __init__(self, catalog_classes: dict[str, type]) -> None:
        self.catalog_classes = catalog_classes

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        root, last = name.partition(".")[0], name.rpartition(".")[2]
        # The standard library tries `org.python` to learn whether it is running in Jython, and expects ImportError.
        if root not in ROOTS or not isinstance(sys.modules.get(root, Package(root)), Package):
            return None
        if last not in self.classes(name.rpartition(".")[0]) and (last[0].isupper() or not _is_package(name)):
            raise _missing(name)
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def classes(self, package: str) -> dict[str, Dynamic]:
        return self.catalog_classes if f"{package}.".startswith(CATALOG_PACKAGES) else PACKAGES.get(package, {})

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return Package(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        package, _, last = module.__name__.rpartition(".")
        # `import java.util.HashMap` names a class.
        if last in self.classes(package):
            sys.modules[module.__name__] = self.classes(package)[last]
        else:
            vars(module).update(self.classes(module.__name__))

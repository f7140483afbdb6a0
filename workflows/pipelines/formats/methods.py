"""Everything an expression can call: three functions, Java's methods of strings and collections, and getters."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import ROUND_HALF_UP, Decimal, localcontext
from functools import lru_cache, partial

import django.db
import regex

from workflows.errors import Invalid
from workflows.formats import patterns, values
from workflows.pipelines.formats import operators
from workflows.pipelines.formats.operators import check_length, text, whole

# A call costs many steps because an object's method may query the database.
STEPS_PER_CALL = 200
OF_OBJECTS = re.compile(r"get[A-Z]\w*|get|size|isEmpty|processInstance")
FUNCTIONS = {"format": 2, "size": 1, "empty": 1}

MAX_WIDTH = 200
MAX_REPLACEMENT = 200
FIRST_TRY_SECS = 0.001
PATTERN_SECS = 0.05
STEPS_PER_PATTERN = 2500
CONVERSION = re.compile(r"%(?:1\$)?([-+ 0,#]{0,6})([0-9]{0,9})(?:\.([0-9]{1,9}))?(.?)", re.DOTALL)
GROUP_OR_ESCAPE = re.compile(r"\$([0-9])|\\(.)", re.DOTALL)

Spend = Callable[[int], None]


def check_function(name: str, arguments: int) -> None:
    if name not in FUNCTIONS:
        raise Invalid(values.unknown("function", name, FUNCTIONS))
    if arguments != FUNCTIONS[name]:
        raise Invalid(f"{name} takes " + ('a value and a pattern, such as "%06d"' if name == "format" else "one value"))


def call_function(name: str, arguments: list[object], spend: Spend) -> object:
    value = arguments[0]
    if name == "format":
        spend((pattern := text(arguments[1])).count("%"))
        return _format(value, pattern)
    if value is None:
        return name == "empty" or 0
    return call(value, "size" if name == "size" else "isEmpty", [], spend)


def attribute(target: object, name: str, spend: Spend) -> object:
    if OF_OBJECTS.fullmatch(name) or isinstance(target, str | int | float | None):
        return call(target, name, [], spend)
    if isinstance(target, Mapping):
        return call(target, "get", [name], spend)
    return call(target, f"get{name[0].upper()}{name[1:]}", [], spend)


def call(target: object, name: str, arguments: list[object], spend: Spend) -> object:
    if target is None:
        raise Invalid(f"null has no {name}")
    if isinstance(target, str | int | float):
        return _call_on_string(text(target), name, arguments, spend)
    if isinstance(target, list | tuple | Mapping):
        match name, arguments:
            case "size", []:
                return len(target)
            case "isEmpty", []:
                return not target
            case "get", [key]:
                return _item(target, key)
    spend(STEPS_PER_CALL)
    name = "getProcessInstance" if name == "processInstance" else name
    if not OF_OBJECTS.fullmatch(name) or not callable(method := getattr(target, name, None)):
        raise Invalid(values.unknown("method", name, filter(OF_OBJECTS.fullmatch, dir(target))))
    try:
        return method(*arguments)
    except (django.db.Error, RecursionError):
        raise
    except Exception as error:
        raise Invalid(f"{name}: {' '.join(str(error).split())[:300] or type(error).__name__}") from None


def _item(target: Sequence[object] | Mapping[object, object], key: object) -> object:
    if isinstance(target, Mapping):
        return target.get(key if operators.is_number(key) else text(key))
    if not 0 <= (index := whole(key)) < len(target):
        raise Invalid(f"there is no item {index} in a list of {len(target)}")
    return target[index]


def _format(value: object, pattern: str) -> str:
    length = len(pattern)

    def convert(found: re.Match[str]) -> str:
        nonlocal length
        flags, width, precision, letter = found[1], int(found[2] or 0), int(found[3]) if found[3] else None, found[4]
        if max(width, precision or 0) > MAX_WIDTH:
            raise Invalid(f"format: {found[0]} is wider than {MAX_WIDTH}")
        if letter in ("%", "n"):
            return "%" if letter == "%" else "\n"
        if letter in ("s", "S", "b", "B"):
            result = text(value if letter in "sS" else operators.truth(value))[:precision]
        elif letter in ("d", "x", "X", "o", "f", "e", "E"):
            result = _number(value, flags, width, 6 if precision is None else precision, letter.lower())
        else:
            raise Invalid(f"format: unknown conversion {values.show(found[0])}")
        check_length(length := length + max(width, len(result)))
        result = result.upper() if letter.isupper() else result
        return result.ljust(width) if "-" in flags else result.rjust(width)

    return CONVERSION.sub(convert, pattern)


def _number(value: object, flags: str, width: int, precision: int, letter: str) -> str:
    sign = "+" if "+" in flags else " " if " " in flags else ""
    zeros = f"0{width}" if "0" in flags and "-" not in flags and width else ""
    commas = "," if "," in flags else ""
    if letter == "d":
        return format(whole(value), f"{sign}{zeros}{commas}d")
    if letter in "xo":
        return format(whole(value) % 2**64, f"{'#' if '#' in flags and letter == 'x' else ''}{zeros}{letter}")
    if letter == "e":
        return format(operators.number(value), f"{sign}{zeros}.{precision}e")
    # Java rounds the decimal digits, and a half upwards.
    with localcontext(rounding=ROUND_HALF_UP):
        return format(Decimal(repr(operators.number(value))), f"{sign}{zeros}{commas}.{precision}f")


def _substring(string: str, start: object, end: object = None) -> str:
    first, last = whole(start), len(string) if end is None else whole(end)
    if not 0 <= first <= last <= len(string):
        raise Invalid(f"{values.show(string)} has no characters from {first} to {last}")
    return string[first:last]


def _replace(string: str, target: object, replacement: object) -> str:
    old, new = text(target), text(replacement)
    check_length(len(string) + string.count(old) * (len(new) - len(old)))
    return string.replace(old, new)


def _substitute(count: int, pattern: regex.Pattern[str], timeout: float, string: str, template: object) -> str:
    length, new = len(string), values.text(text(template), MAX_REPLACEMENT)

    def replacement(found: regex.Match[str]) -> str:
        nonlocal length
        try:
            result = GROUP_OR_ESCAPE.sub(lambda part: part[2] or found[int(part[1])] or "", new)
        except IndexError:
            raise Invalid(f"{values.show(new)} names a group that the pattern does not have") from None
        check_length(length := length + len(result) - len(found[0]))
        return result

    return pattern.sub(replacement, string, count=count, timeout=timeout, concurrent=False)


def _split(pattern: regex.Pattern[str], timeout: float, string: str) -> list[str]:
    parts, start = [], 0
    for found in pattern.finditer(string, timeout=timeout, concurrent=False):
        if found.end():
            parts.append(string[start : found.start()])
            start = found.end()
    parts.append(string[start:])
    # Java drops the empty ones at the end.
    while string and parts and not parts[-1]:
        parts.pop()
    return parts


def _with_pattern(name: str, string: str, pattern: object, *more: object) -> object:
    compiled = patterns.compile_pattern(values.text(text(pattern), patterns.MAX_LENGTH))
    with suppress(TimeoutError):
        return WITH_PATTERNS[name](compiled, FIRST_TRY_SECS, string, *more)
    if (result := _with_slow_pattern(name, string, compiled.pattern, *map(text, more))) is None:
        raise TimeoutError
    return result


@lru_cache(maxsize=64)
def _with_slow_pattern(name: str, string: str, pattern: str, *more: str) -> object:
    """Return the result, or None if it takes too long. It is cached because many streams may ask the same.

    Backtracking can take exponential time, above all when nothing matches. RE2 finds that out at once.
    """
    found = patterns.occurs(pattern, string, whole=name == "matches")
    if name == "matches" and found is not None:
        return found
    if found is False:
        return [string] if name == "split" else string
    compiled = patterns.compile_pattern(pattern)
    with suppress(TimeoutError):
        return patterns.within(PATTERN_SECS, lambda timeout: WITH_PATTERNS[name](compiled, timeout, string, *more))
    return None


WITH_PATTERNS: dict[str, Callable[..., object]] = {
    "matches": lambda pattern, timeout, string: bool(pattern.fullmatch(string, timeout=timeout, concurrent=False)),
    "replaceAll": partial(_substitute, 0),
    "replaceFirst": partial(_substitute, 1),
    "split": _split,
}
STRING_METHODS: dict[str, Callable[..., object]] = {
    **{name: partial(_with_pattern, name) for name in WITH_PATTERNS},
    **dict.fromkeys(("length", "size"), len),
    **dict.fromkeys(("trim", "strip"), lambda string: string.strip()),
    "isEmpty": lambda string: not string,
    "toString": lambda string: string,
    "toUpperCase": str.upper,
    "toLowerCase": str.lower,
    "substring": _substring,
    "charAt": lambda string, index: _substring(string, index, whole(index) + 1),
    "concat": lambda string, other: operators.join((string, other)),
    "replace": _replace,
    "contains": lambda string, part: text(part) in string,
    "startsWith": lambda string, part: string.startswith(text(part)),
    "endsWith": lambda string, part: string.endswith(text(part)),
    "indexOf": lambda string, part, start=0: string.find(text(part), max(whole(start), 0)),
    "lastIndexOf": lambda string, part: _last_index(string, text(part)),
    "equals": lambda string, other: other is not None and string == text(other),
    "equalsIgnoreCase": lambda string, other: other is not None and string.lower() == text(other).lower(),
    "intValue": lambda string: int(operators.number(string)),
    "doubleValue": lambda string: float(operators.number(string)),
}


def _last_index(string: str, part: str) -> int:
    # The time of rfind can grow with the product of the lengths.
    index = string[::-1].find(part[::-1])
    return index if index < 0 else len(string) - index - len(part)


def _call_on_string(string: str, name: str, arguments: list[object], spend: Spend) -> object:
    if name not in STRING_METHODS:
        raise Invalid(values.unknown("method", name, STRING_METHODS))
    if name in WITH_PATTERNS:
        spend(STEPS_PER_PATTERN)
    try:
        return STRING_METHODS[name](string, *arguments)
    except TypeError:
        raise Invalid(f"{name} does not take {len(arguments)} argument{'' if len(arguments) == 1 else 's'}") from None
    except (TimeoutError, MemoryError):
        raise patterns.TooSlow(f"{name}: the pattern takes too long") from None

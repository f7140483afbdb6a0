"""Everything an expression can call: three functions, Java's methods of strings and collections, and getters."""

import re
from collections.abc import Callable, Mapping, Sequence

import django.db

from workflows.errors import Invalid
from workflows.formats import values
from workflows.pipelines.formats import java_strings, operators

# A call costs many steps because an object's method may query the database.
STEPS_PER_CALL = 200
OF_OBJECTS = re.compile(r"get[A-Z]\w*|get|size|isEmpty|processInstance")
FUNCTIONS = {"format": 2, "size": 1, "empty": 1}

Spend = Callable[[int], None]


def check_function(name: str, arguments: int) -> None:
    if name not in FUNCTIONS:
        raise Invalid(values.unknown("function", name, FUNCTIONS))
    if arguments != FUNCTIONS[name]:
        raise Invalid(f"{name} takes " + ('a value and a pattern, such as "%06d"' if name == "format" else "one value"))


def call_function(name: str, arguments: list[object], spend: Spend) -> object:
    value = arguments[0]
    if name == "format":
        spend((pattern := operators.text(arguments[1])).count("%"))
        return java_strings.format_value(value, pattern)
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
        return java_strings.call(operators.text(target), name, arguments, spend)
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
        return target.get(key if operators.is_number(key) else operators.text(key))
    if not 0 <= (index := operators.whole(key)) < len(target):
        raise Invalid(f"there is no item {index} in a list of {len(target)}")
    return target[index]

"""WDL values as they are stored, and as they pass to and from the evaluator.

Numbers, strings, booleans, null and arrays are JSON's own. Any other value is an object whose one key says what it is,
so that files can be found in it without knowing its type:

    {"File": path}    {"Directory": path}    {"Pair": [left, right]}
    {"Map": [[key, value], ...]}    {"Struct": [[name, value], ...]}
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

Value = Any

FILE, DIRECTORY = "File", "Directory"
# Stands for an attempt's directory in a call's command and values, until there is an attempt.
HERE = "/__call__"
TAPE = "/mss/"


def plain(value: Value) -> Any:
    """As WDL writes it in JSON."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    if kind in (FILE, DIRECTORY):
        return content
    if kind == "Pair":
        return {"left": plain(content[0]), "right": plain(content[1])}
    return {_text(plain(key)): plain(item) for key, item in content}


def _text(key: Any) -> str:
    return key if isinstance(key, str) else json.dumps(key)


def paths(value: Value) -> Iterator[tuple[str, str]]:
    """Each File and Directory in it, as its kind and its path."""
    if isinstance(value, list):
        for item in value:
            yield from paths(item)
    elif isinstance(value, dict):
        [(kind, content)] = value.items()
        yield from [(kind, content)] if kind in (FILE, DIRECTORY) else paths(content)


def strings(value: Value) -> Iterator[str]:
    """Each String in it, and the path of each File and Directory."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


def with_paths(value: Value, change: Callable[[str, str], str]) -> Value:
    """`change` is given each kind and path, and returns the new path."""
    if isinstance(value, list):
        return [with_paths(item, change) for item in value]
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    return {kind: change(kind, content) if kind in (FILE, DIRECTORY) else with_paths(content, change)}


def is_under(path: str, directory: str) -> bool:
    return f"{path}/".startswith(f"{directory.rstrip('/')}/")

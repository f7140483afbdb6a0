"""The plain JSON that is stored, and that passes to and from the evaluator: WDL values, and calls' plans.

Numbers, strings, booleans, null and arrays are JSON's own. Any other value is an object whose one key says what it is,
so that files can be found in it without knowing its type:

    {"File": path}    {"Directory": path}    {"Pair": [left, right]}
    {"Map": [[key, value], ...]}    {"Struct": [[name, value], ...]}
"""

import json
from collections.abc import Callable, Iterator
from typing import TypedDict

from workflows.formats.values import Json

Value = Json
JsonDict = dict[str, Json]
# A question about files, as a word and its arguments. See evaluator/files.py.
Question = tuple[str, ...]
Answers = dict[Question, JsonDict]

FILE, DIRECTORY = "File", "Directory"
# Stands for an attempt's directory in a call's command and values, until there is an attempt.
HERE = "/__call__"
TAPE = "/mss/"


class Plan(TypedDict, total=False):
    """What a call's job needs. It is empty for a node that could not be evaluated."""

    runtime: JsonDict  # See evaluator/runtime.py.
    command: str  # Stored as a digest, since the job has the text.
    variables: dict[str, str]
    staged: dict[str, str]  # The inputs' paths at home, by their paths below inputs/.
    directories: list[str]  # Below inputs/.
    written: dict[str, str]  # The texts of write_lines() and the like, by path.
    references: dict[str, str]  # The kinds of the inputs that are used in place, by path.
    named: list[str]  # See evaluator/named_files.py.
    consulted: dict[str, str]  # The stamps of the files that expressions read or measured, by path.
    bindings: dict[str, Value]  # The values that the outputs read.
    task: JsonDict  # The value of `task`.
    per_attempt: bool
    identity: str  # The digest of all but the files, image and resources. Empty if it must not be cached.


def plain(value: Value) -> Json:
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


def _text(key: Json) -> str:
    return key if isinstance(key, str) else json.dumps(key)


def paths(value: Value) -> Iterator[tuple[str, str]]:
    if isinstance(value, list):
        for item in value:
            yield from paths(item)
    elif isinstance(value, dict):
        [(kind, content)] = value.items()
        yield from [(kind, content)] if kind in (FILE, DIRECTORY) else paths(content)


def strings(value: Value) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


def with_paths(value: Value, change: Callable[[str, str], str]) -> Value:
    """Return a copy of the value in which each path is replaced by `change(kind, path)`."""
    if isinstance(value, list):
        return [with_paths(item, change) for item in value]
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    return {kind: change(kind, content) if kind in (FILE, DIRECTORY) else with_paths(content, change)}


def is_under(path: str, directory: str) -> bool:
    return f"{path}/".startswith(f"{directory.rstrip('/')}/")

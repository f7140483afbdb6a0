"""Converts between miniwdl's values and the plain JSON of ../values.py."""

import math
from collections.abc import Callable

from WDL import Env, Type
from WDL import Value as V

from workflows.wdl.evaluator.errors import Failure, NeedsAnswers
from workflows.wdl.values import DIRECTORY, FILE, Question, Value

# Takes a kind, a path and whether it is optional, and returns the path to use, or None for null.
Settle = Callable[[str, str, bool], str | None]

Bindings = Env.Bindings[V.Base]

ANY = Type.Any(optional=True)
LARGEST_INT = 2**63 - 1


def encode(value: V.Base, type: Type.Base = ANY, settle: Settle = lambda kind, path, optional: path) -> Value:
    """Encode a value as the given type. The questions that `settle` has about its files are asked all at once."""
    questions: list[Question] = []

    def settling(kind: str, path: str, optional: bool) -> str | None:
        try:
            return settle(kind, path, optional)
        except NeedsAnswers as needs:
            questions.extend(needs.questions)
            return path

    encoded = _encode(value if isinstance(type, Type.Any) else value.coerce(type), type, settling)
    if questions:
        raise NeedsAnswers(questions)
    return encoded


def _encode(value: V.Base, type: Type.Base, settle: Settle) -> Value:
    if isinstance(value, V.Null):
        if not type.optional and not isinstance(type, Type.Any):
            raise Failure(f"a value of type {type} is required, and there is none")
        return None
    if isinstance(value, V.File | V.Directory):
        kind = FILE if isinstance(value, V.File) else DIRECTORY
        path = settle(kind, value.value, type.optional)
        return None if path is None else {kind: path}
    if isinstance(value, V.Array):
        [item_type] = _parameters(type, Type.Array, 1)
        if isinstance(type, Type.Array) and type.nonempty and not value.value:
            raise Failure(f"an {type} must not be empty")
        return [_encode(item, item_type, settle) for item in value.value]
    if isinstance(value, V.Pair):
        sides = zip(value.value, _parameters(type, Type.Pair, 2), strict=True)
        return {"Pair": [_encode(side, side_type, settle) for side, side_type in sides]}
    if isinstance(value, V.Map):
        keys, items = _parameters(type, Type.Map, 2)
        return {"Map": [[_encode(key, keys, settle), _encode(item, items, settle)] for key, item in value.value]}
    if isinstance(value, V.Struct):
        members = _members(type) or dict.fromkeys(value.value, ANY)
        return {"Struct": [[name, _encode(value.value[name], each, settle)] for name, each in members.items()]}
    if isinstance(value, V.Float) and not math.isfinite(value.value):
        raise Failure(f"{value.value} is not a finite number")
    if isinstance(value, V.Int) and not -LARGEST_INT - 1 <= value.value <= LARGEST_INT:
        raise Failure("the number does not fit in 64 bits")
    return int(value.value) if isinstance(value, V.Int) else value.value


def decode(value: Value, type: Type.Base) -> V.Base:
    if value is None:
        return V.Null()
    if isinstance(value, list):
        [item_type] = _parameters(type, Type.Array, 1)
        return V.Array(item_type, [decode(item, item_type) for item in value])
    if not isinstance(value, dict):
        return V.from_json(type if isinstance(type, Type.Float | Type.Int) else ANY, value)
    [(kind, content)] = value.items()
    if kind in (FILE, DIRECTORY):
        return V.File(content) if kind == FILE else V.Directory(content)
    if kind == "Pair":
        left, right = _parameters(type, Type.Pair, 2)
        return V.Pair(left, right, (decode(content[0], left), decode(content[1], right)))
    if kind == "Map":
        keys, items = _parameters(type, Type.Map, 2)
        return V.Map((keys, items), [(decode(key, keys), decode(item, items)) for key, item in content])
    members = {name: decode(item, _members(type).get(name, ANY)) for name, item in content}
    if isinstance(type, Type.StructInstance):
        return V.Struct(type, members)
    return V.Struct(Type.Object({name: member.type for name, member in members.items()}), members)


def _parameters(given: Type.Base, expected: type[Type.Base], count: int) -> list[Type.Base]:
    return list(given.parameters) if isinstance(given, expected) else [ANY] * count


def _members(type: Type.Base) -> dict[str, Type.Base]:
    return (type.members or {}) if isinstance(type, Type.StructInstance) else {}

"""Parses and checks streams' arguments, and evaluates the variables that a process sees."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from workflows.errors import Invalid
from workflows.formats import values
from workflows.pipelines.formats import expressions, scalars
from workflows.pipelines.formats.definition import Value
from workflows.pipelines.formats.expressions import Budget
from workflows.pipelines.formats.scalars import typed
from workflows.pipelines.scriptlet import spelling

MAX_ARGUMENTS = 1000
# The limit on all of a stream's arguments together, which have to fit in a job's environment.
MAX_ARGUMENTS_LENGTH = 500_000
MAX_DEPTH = 50
# How many names one scope compares in search of suggestions, which is slow.
MAX_COMPARISONS = 2000

NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
ARGUMENT = re.compile(r'([^=,]*+)(?:(=)\s*+(?:"([^"]*+)"\s*+|(?!")([^,]*+)))?(?:,[\s,]*+|\Z)')
TYPES: dict[str, tuple[type, ...]] = {"integer": (int,), "float": (int, float), "string": (int, float, str)}


def check_name(name: object) -> str:
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise Invalid(f"{values.show(name)} cannot be a variable's name: use up to 64 letters, digits, _, - and .")
    return name


def parse_arguments(text: str) -> dict[str, str]:
    """Parse a text such as a=3,b=2.5,c="x,y". If a name comes twice, the later value wins."""
    try:
        text = values.text(text, MAX_ARGUMENTS_LENGTH).lstrip(", \t\r\n")
    except Invalid as error:
        raise Invalid(f"arguments: {error}") from None
    arguments, position = {}, 0
    while position < len(text):
        if not (found := ARGUMENT.match(text, position)):
            raise Invalid(f"argument {values.show(text[position:])}: a quoted value must end at its second quote")
        name, equals, quoted, bare = found.groups()
        if not equals:
            raise Invalid(f"argument {values.show(name)} is not NAME=VALUE; a value with commas needs double quotes")
        arguments[name.strip()] = bare.strip() if quoted is None else quoted
        position = found.end()
    check_arguments(arguments)
    return arguments


def check_arguments(mapping: object) -> dict[str, Value]:
    if not isinstance(mapping, Mapping):
        raise Invalid(f"arguments: must be names with values, not {values.show(mapping)}")
    if len(mapping) > MAX_ARGUMENTS:
        raise Invalid(f"there are more than {MAX_ARGUMENTS} arguments")
    arguments = {check_name(name): _argument(name, value) for name, value in mapping.items()}
    if sum([len(value) for value in arguments.values() if isinstance(value, str)]) > MAX_ARGUMENTS_LENGTH:
        raise Invalid(f"the arguments are longer than {MAX_ARGUMENTS_LENGTH} characters in all")
    return arguments


def check_packed(mapping: object) -> dict[str, object]:
    """Check the packed variables that a scriptlet has set. Unlike in an argument, a string stays a string."""
    if not isinstance(mapping, Mapping):
        raise Invalid(f"must be names with values, not {values.show(mapping)}")
    numbers = {name for name, value in mapping.items() if isinstance(value, dict) and value.keys() == {spelling.KEY}}
    found = check_arguments({**mapping, **{name: mapping[name][spelling.KEY] for name in numbers}})
    return {**found, **{name: spelling.packed(typed(str(found[name]))) for name in numbers}}


def _argument(name: str, value: object) -> Value:
    try:
        if isinstance(value, str):
            return values.text(value, scalars.MAX_LENGTH)
        if not isinstance(value, int | float):
            raise Invalid(f"must be text or a number, not {'null' if value is None else values.show(value)}")
        if not scalars.fits(value):
            raise Invalid("must be a finite number that fits in 64 bits; give a longer one as text")
    except Invalid as error:
        raise Invalid(f"argument {name}: {error}") from None
    return scalars.as_text(value) if isinstance(value, bool | spelling.Written) else value


def check_prerequisites(prerequisites: Mapping[str, str], available: Mapping[str, Value]) -> None:
    if missing := [name for name in prerequisites if name not in available]:
        raise Invalid(f"missing prerequisite{'s' if missing[1:] else ''}: {', '.join(missing)}")
    for name, kind in prerequisites.items():
        value = available[name]
        if kind and not isinstance(typed(value) if isinstance(value, str) else value, TYPES[kind]):
            wanted = "an integer" if kind == "integer" else "a number"
            raise Invalid(f"prerequisite {name} must be {wanted}, not {values.show(value)}")


@dataclass(frozen=True, slots=True)
class Layer:
    values: Mapping[str, Value]
    # Whether a ${...} in a value is mere text, as it is in a stream's arguments.
    literal: bool = False


class Scope:
    """The variables that one process sees. Each is evaluated when it is first needed. Later layers override earlier."""

    def __init__(
        self, layers: Sequence[Layer], objects: Mapping[str, Callable[[], object]], budget: Budget | None = None
    ) -> None:
        self._layers = layers
        self._objects = objects
        self._made: dict[str, object] = {}
        self._strongest = {name: level for level, layer in enumerate(layers) for name in layer.values}
        # A definition is a name, and the level of its layer.
        self._known: dict[tuple[str, int], Value] = {}
        self._resolving: list[tuple[str, int]] = []
        self.budget = budget or Budget()
        self._comparisons = 0

    def names(self) -> list[str]:
        return list(self._strongest)

    def value(self, name: str) -> Value:
        if name not in self._strongest:
            self._comparisons += len(self._strongest)
            known = [*self._strongest, *self._objects] if self._comparisons <= MAX_COMPARISONS else []
            raise Invalid(values.unknown("variable", name, known))
        return self._resolve(name, self._strongest[name])

    def text(self, name: str) -> str:
        return str(self.value(name))

    def expand(self, text: str) -> str:
        return str(expressions.evaluate(text, self._look_up, self.budget))

    def resolve_all(self) -> tuple[dict[str, str], dict[str, str]]:
        texts, errors = {}, {}
        for name, level in self._strongest.items():
            written = self._layers[level].values[name]
            try:
                texts[name] = written if isinstance(written, str) and "${" not in written else self.text(name)
            except Invalid as error:
                errors[name] = str(error)
        return texts, errors

    def _look_up(self, name: str) -> object:
        if name in self._objects:
            if name not in self._made:
                self._made[name] = self._objects[name]()
            return self._made[name]
        if self._resolving and self._resolving[-1][0] == name:
            for level in reversed(range(self._resolving[-1][1])):
                if name in self._layers[level].values:
                    return self._resolve(name, level)
            raise Invalid("refers to itself, and has no earlier value")
        return self.value(name)

    def _resolve(self, name: str, level: int) -> Value:
        layer, definition = self._layers[level], (name, level)
        if not isinstance(written := layer.values[name], str):
            return written
        if layer.literal or "${" not in written:
            return typed(written)
        if definition not in self._known:
            self._known[definition] = self._evaluate(definition, written)
        return self._known[definition]

    def _evaluate(self, definition: tuple[str, int], written: str) -> Value:
        name = definition[0]
        if definition in self._resolving:
            cycle = [each for each, _ in self._resolving[self._resolving.index(definition) :]]
            raise expressions.Explained(circle([*cycle, name]))
        if len(self._resolving) >= MAX_DEPTH:
            first = self._resolving[0][0]
            raise expressions.Explained(f"variable {first}: variables refer to each other more than {MAX_DEPTH} deep")
        self._resolving.append(definition)
        try:
            value = expressions.evaluate(written, self._look_up, self.budget)
        except expressions.Explained:
            raise
        except Invalid as error:
            through = "" if (first := self._resolving[0][0]) == name else f", which {first} needs"
            raise expressions.Explained(f"variable {name}{through}: {error}") from None
        finally:
            self._resolving.pop()
        return typed(value) if isinstance(value, str) and not expressions.is_single(written) else value


def circle(names: Sequence[str]) -> str:
    return f"variable {names[0]} is circular: {' -> '.join(names)}"

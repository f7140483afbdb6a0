"""Evaluates texts with ${...}. That happens inside the server, so their work and what they can call are bounded."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import NamedTuple

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from workflows.errors import Invalid
from workflows.formats import values
from workflows.formats.patterns import TooSlow
from workflows.pipelines.formats import methods, operators, scalars
from workflows.pipelines.formats.definition import Value
from workflows.pipelines.scriptlet import Dynamic

MAX_LENGTH = 10_000
MAX_DEPTH = 50
MAX_STEPS = 100_000
CHARACTERS_PER_STEP = 50
MAX_SECONDS = 10
# A wait shorter than this may be due to other work on the server, and is not counted.
LONG_WAIT_SECONDS = 0.5

ESCAPE = re.compile(r"""\\([\\"'$nt])""")
OF_A_SHELL = re.compile(r"\$\{\w*+(:[-=+?]|[#%]|\[@)")
CONSTANTS = {"true": True, "false": False, "null": None}
# In these kinds of node, only the first operand is sure to be evaluated.
LAZY = ("choice", "either", "both")

Lookup = Callable[[str], object]


class Node(NamedTuple):
    # A rule of the grammar, or "constant".
    kind: str
    # A name, an operator, or a constant's value.
    word: Dynamic
    operands: tuple["Node", ...] = ()


class Explained(Invalid):
    """An error that already says where it arose. Enclosing expressions pass it on unchanged."""


@dataclass(slots=True)
class Budget:
    """The work that is left, and the time that was taken. Texts that refer to each other share one."""

    place: str = ""
    most_seconds: float = MAX_SECONDS
    steps: int = MAX_STEPS
    # Processor time, plus long waits for the database.
    seconds: float = 0
    # The time of the slowest text, without the variables that it needs, and that text.
    slowest: tuple[float, str] = (0, "")
    began: float = field(default_factory=time.monotonic)

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise TooSlow("the expressions take too much work")
        if steps >= methods.STEPS_PER_CALL and time.monotonic() - self.began > self.most_seconds:
            raise TooSlow(f"the expressions take more than {self.most_seconds:g} s")

    @contextmanager
    def timing(self, text: str) -> Iterator[None]:
        before, busy_since, since = self.seconds, time.thread_time(), time.monotonic()
        try:
            yield
        finally:
            passed = time.monotonic() - since
            taken = passed if passed > LONG_WAIT_SECONDS else time.thread_time() - busy_since
            own, self.seconds = before + taken - self.seconds, max(before + taken, self.seconds)
            if own > self.slowest[0]:
                self.slowest = (own, _shown(text))


def check(text: str) -> None:
    if "${" in text:
        _parse(text)


def is_single(text: str) -> bool:
    return text.startswith("${") and len(_parse(text).operands) == 1


def needed_names(text: str) -> set[str]:
    """Return the names that are looked up whichever way the conditions go."""
    return set(_needed(_parse(text))) if "${" in text else set()


def evaluate(text: str, lookup: Lookup, budget: Budget | None = None) -> Value:
    if "${" not in text:
        return text
    template, budget = _parse(text), budget or Budget()
    try:
        with budget.timing(text):
            return Evaluation(lookup, budget).value(template)
    except Explained:
        raise
    except TooSlow as error:
        raise Invalid(f"{_shown(text)}: {error}{budget.place}") from None
    except Invalid as error:
        raise Invalid(f"{_shown(text)}: {error}") from None
    except RecursionError:
        raise Explained("expressions and variables are nested too deeply") from None


@cache
def _parser() -> Lark:
    return Lark.open("expressions.lark", rel_to=__file__, parser="lalr")


@lru_cache(maxsize=4096)
def _parse(text: str) -> Node:
    try:
        return _node(_parser().parse(values.text(text, MAX_LENGTH)), 0)
    except UnexpectedInput as error:
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            problem = "a } or a quote is missing"
        else:
            problem = f"unexpected {values.show(text[error.pos_in_stream :][:20])}"
    except Invalid as error:
        problem = str(error)
    hint = "; write a shell's ${ as \\${" if OF_A_SHELL.search(text) else ""
    raise Invalid(f"broken expression {_shown(text)}: {problem}{hint}")


def _shown(text: str) -> str:
    """Quote more of the text than values.show does, since the end of a chain of calls says the most."""
    return repr(text) if len(text) <= 200 else f"{text[:200]!r}..."


def _node(tree: Tree[Token] | Token, depth: int) -> Node:
    if depth > MAX_DEPTH:
        raise Invalid(f"is nested more than {MAX_DEPTH} deep")
    if isinstance(tree, Token):
        return Node("constant", tree.replace("\\${", "${") if tree.type == "TEXT" else ESCAPE.sub(_unescape, tree))
    kind, word, operands = str(tree.data), "", []
    for child in tree.children:
        if isinstance(child, Token) and not child.type.endswith("TEXT"):
            word = str(child)
        else:
            operands.append(_node(child, depth + 1))
    if kind == "constant":
        return Node(kind, CONSTANTS[word])
    if kind == "number":
        if isinstance(number := scalars.typed(word), str):
            raise Invalid(f"the number {values.show(word)} is too large")
        return Node("constant", number)
    if kind == "function":
        methods.check_function(word, len(operands))
    return Node(kind, word, tuple(operands))


def _unescape(found: re.Match[str]) -> str:
    return {"n": "\n", "t": "\t"}.get(found[1], found[1])


def _needed(node: Node) -> Iterator[str]:
    if node.kind == "name":
        yield node.word
    for operand in node.operands[:1] if node.kind in LAZY else node.operands:
        yield from _needed(operand)


@dataclass(slots=True)
class Evaluation:
    lookup: Lookup
    budget: Budget

    def value(self, node: Node) -> Dynamic:
        result = self.compute(node)
        if isinstance(result, str):
            operators.check_length(len(result))
            self.budget.spend(1 + len(result) // CHARACTERS_PER_STEP)
        elif isinstance(result, int | float) and not scalars.fits(result):
            raise Invalid("a number is too large")
        else:
            self.budget.spend(1)
        return result

    def compute(self, node: Node) -> Dynamic:
        kind, word, operands = node
        match kind:
            case "constant":
                return word
            case "name":
                return self.lookup(word)
            case "choice":
                return self.value(operands[1 if self.holds(operands[0]) else 2])
            case "either":
                return self.holds(operands[0]) or self.holds(operands[1])
            case "both":
                return self.holds(operands[0]) and self.holds(operands[1])
            case "opposite":
                return not self.holds(operands[0])
        found = [self.value(operand) for operand in operands]
        match kind:
            case "template" if len(found) == 1 and operators.is_number(found[0]):
                return found[0]
            case "template" | "string":
                return operators.join(found)
            case "binary":
                return operators.BINARY[word](*found)
            case "negative":
                return -operators.number(found[0])
            case "function":
                return methods.call_function(word, found, self.budget.spend)
            case "attribute":
                return methods.attribute(found[0], word, self.budget.spend)
        return methods.call(found[0], "get" if kind == "item" else word, found[1:], self.budget.spend)

    def holds(self, node: Node) -> bool:
        return operators.truth(self.value(node))

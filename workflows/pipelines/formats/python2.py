"""Checks a scriptlet's syntax and translates Python 2 to Python 3. It parses users' code and never runs it.

No rewrite adds, drops or moves a line break. Behaviour that depends on values is left to `__py2__`, which is
scriptlet/operations.py when the script runs.
"""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from keyword import iskeyword
from typing import Any

from workflows.errors import Invalid

MAX_BYTES = 1_000_000
# A megabyte of ordinary code has fewer tokens. Each costs the server some microseconds and half a kilobyte.
MAX_TOKENS = 250_000
# Python 2's own parser stopped short of this.
MAX_BRACKETS = 100

# Added to a word to hide it from the parser's list of keywords.
NOT_A_KEYWORD = "\0"
NEW_KEYWORDS = {"async", "await", "nonlocal"}
# The attributes that Python 3 dropped or changed. operations.Attributes supplies them.
OLD_ATTRIBUTES = {
    *("has_key", "keys", "values", "items", "iterkeys", "itervalues", "iteritems"),
    *("sort", "next", "xreadlines", "message", "encode", "decode", "func_name"),
}
ORDERINGS = {"<", "<=", ">", ">="}


@lru_cache(maxsize=128)
def translate(source: str, language: str = "python", first_line: int = 1, filename: str = "") -> str:
    if len(source) > MAX_BYTES or len(source.encode(errors="replace")) > MAX_BYTES:
        raise Invalid(f"line {first_line}: the script is larger than {MAX_BYTES:,} bytes")
    text = re.sub(r"\r\n?", "\n", source.removeprefix("\ufeff"))
    # The padding makes every parser count lines as the user's file does.
    padding = "\n" * (first_line - 1)
    text = padding + text.removesuffix("\n") + "\n"
    try:
        if bad := re.search("[\0\ud800-\udfff]", text):
            raise _error(text.count("\n", 0, bad.start()) + 1, f"invalid character {bad[0]!a}")
        if language != "python3":
            text = _rewrite(text)
        with warnings.catch_warnings(action="ignore"):
            compile(text, f"<{filename}>", "exec", dont_inherit=True)
    except SyntaxError as error:
        raise Invalid(f"line {error.lineno or first_line}: {error.msg}") from None
    except (RecursionError, MemoryError, OverflowError):
        raise Invalid(f"line {first_line}: the script is nested too deeply, or has too long an expression") from None
    return text.removeprefix(padding)


def _error(line: int, message: str) -> SyntaxError:
    return SyntaxError(message, ("", line, 0, ""))


@cache
def _grammar() -> Any:
    # fissix.pygram would keep a pickle of this under the home directory, which a server may be unable to write.
    from fissix.pgen2 import pgen

    return pgen.generate_grammar(str(files("fissix") / "Grammar.txt"))


def _rewrite(text: str) -> str:
    from fissix.pgen2 import driver, parse, token

    rewriter = Rewriter(token.tok_name | _grammar().number2symbol)
    try:
        return str(driver.Driver(_grammar(), rewriter.convert).parse_tokens(_tokens(text, rewriter.futures)))
    except parse.ParseError as error:
        raise _explain(error, text) from None


def _explain(error: Any, text: str) -> SyntaxError:
    from fissix.pgen2 import token

    number, column = error.context[1]
    lines = text.split("\n")[:-1]
    if error.type == token.ENDMARKER or number > len(lines):
        return _error(len(lines), "the script ends in the middle of a statement")
    line, before = lines[number - 1], "".join(lines[: number - 1]).rstrip()
    if error.type == token.INDENT:
        return _error(number, "unexpected indent")
    if error.type == token.DEDENT or (before.endswith(":") and not line[:column].strip()):
        return _error(number, "expected an indented block")
    place = repr(error.value.removesuffix(NOT_A_KEYWORD)[:40]) if error.value.strip() else "the end of the line"
    is_function = re.match(r"\s*print\(.*\b(end|sep|file|flush)=", line)
    hint = '; this print needs language="python3"' if is_function else ""
    return _error(number, f"invalid syntax at {place}{hint}")


def _tokens(text: str, futures: set[str]) -> Iterator[tuple]:
    from fissix.pgen2 import token, tokenize

    brackets: list[tuple[int, str]] = []
    previous, count = "", 0
    try:
        for kind, value, start, end, line in tokenize.generate_tokens(io.StringIO(text).readline):
            word = value
            count += kind != token.NL
            if count > MAX_TOKENS:
                raise _error(start[0], f"the script has more than {MAX_TOKENS:,} words and signs")
            # The tokenizer takes a non-ASCII digit for an operator.
            if kind == token.ERRORTOKEN or (kind == token.OP and not value.isascii()):
                rest = value.strip(" \t") or line[start[1] :].lstrip(" \t")
                is_string = re.match(r"""\w{0,2}["']""", rest)
                raise _error(start[0], "a string is never closed" if is_string else f"invalid character {rest[:1]!a}")
            if kind == token.OP and value in "([{":
                brackets.append((start[0], value))
                if len(brackets) > MAX_BRACKETS:
                    raise _error(start[0], "brackets are nested too deeply")
            elif kind == token.OP and value in ")]}":
                del brackets[-1:]
            elif kind == token.NAME and (
                value == "nonlocal"
                or (value == "print" and "print_function" in futures)
                # Jython allows these after a dot, as in System.out.print.
                or (value in ("print", "exec") and previous == ".")
            ):
                word += NOT_A_KEYWORD
            previous = value
            yield kind, word, start, end, line
    except tokenize.TokenError as error:
        message, (number, _) = error.args
        if "string" in message:
            raise _error(number, "a string is never closed") from None
        if brackets:
            raise _error(brackets[-1][0], f"{brackets[-1][1]!r} is never closed") from None
        raise _error(number - 1, "the script ends in the middle of a statement") from None


@dataclass(eq=False)
class Node:
    kind: str
    # The blanks and comments before it. A parent takes its first child's, so a rewrite can begin with new text.
    prefix: str
    line: int
    column: int
    parts: list[Any]
    # A token's text; empty for anything larger.
    word: str = ""

    def __str__(self) -> str:
        # This avoids recursion, since the user chooses the depth.
        pieces: list[str] = []
        stack: list[Node | str] = [self]
        while stack:
            top = stack.pop()
            if isinstance(top, str):
                pieces.append(top)
            else:
                pieces.append(top.prefix)
                stack += reversed(top.parts)
        return "".join(pieces)

    def becomes(self, text: str) -> Node:
        self.parts = [text]
        return self


class Rewriter:
    """The parser calls `convert` for each token and finished rule. A method named after a rule rewrites its parts."""

    def __init__(self, kinds: dict[int, str]) -> None:
        self.kinds = kinds
        self.futures: set[str] = set()
        self.previous = ""

    def convert(self, grammar: object, raw: tuple) -> Node:
        number, value, context, children = raw
        kind = self.kinds[number]
        if children is None:
            prefix, (line, column) = context
            word = value.removesuffix(NOT_A_KEYWORD)
            # Text that is put before this token must not run into a keyword, as in return"%d"%n.
            if not prefix and iskeyword(self.previous):
                prefix = " "
            self.previous = word
            return Node(kind, _blanks(prefix), line, column, [_token(kind, word)], word)
        first = children[0]
        if len(children) == 1 and kind != "print_stmt":
            return first
        node = Node(kind, first.prefix, first.line, first.column, children)
        first.prefix = ""
        if rewrite := getattr(self, kind, None):
            node.parts = rewrite(*children) or children
        return node

    def print_stmt(self, keyword: Node, *items: Node) -> list:
        ending = "newline=False)" if items and items[-1].word == "," else ")"
        if items and items[0].word == ">>":
            return ["__py2__.print_to(", items[0].becomes(""), *items[1:], ending]
        return ["__py2__.print_to(None,", *items, ending]

    def exec_stmt(self, keyword: Node, code: Node, *scopes: Node) -> list:
        if scopes:
            scopes[0].becomes(",")
        return ["__py2__.execute(", code, *scopes, ")"]

    def raise_stmt(self, keyword: Node, *values: Node) -> list | None:
        if any(value.word == "from" for value in values):
            return None
        return ["raise __py2__.exception(", *values, ")"]

    def except_clause(self, keyword: Node, kinds: Node, *rest: Node) -> list | None:
        """Bind the name in the test, since Python 3's `as` neither unpacks it nor keeps it after the block."""
        if not rest:
            return None
        separator, target = rest
        if target.kind == "NAME":
            bindings = f"({target} := __py2__.caught())"
        elif re.fullmatch(r"\s*[(\[][\w\s,]+[)\]]", str(target)):
            names = re.finditer(r"\w+", str(target))
            bindings = ", ".join(f"({name[0]} := __py2__.caught().args[{at}])" for at, name in enumerate(names))
            bindings += "\n" * str(target).count("\n")
        else:
            raise _error(target.line, "an exception can be caught only into a name, or a tuple of names")
        test = ["except (() if not __py2__.catches(", kinds, separator.becomes(")")]
        return [*test, f" else (__py2__.Anything, {bindings})[0])"]

    def import_from(self, keyword: Node, *rest: Node) -> list | None:
        if rest[0].word == "__future__":
            self.futures.update(re.findall(r"\w+", re.sub("#.*", "", "".join(map(str, rest[2:])))))
        elif rest[-1].word == "*" and keyword.column:
            # Python 3 refuses this inside a function.
            text = "".join(map(str, rest))
            statement = "from " + text.replace("\\\n", " ")
            return [f"__py2__.import_all({statement!r}", "\n" * text.count("\n"), ")"]
        return None

    def global_stmt(self, keyword: Node, *names: Node) -> list | None:
        # Outside a function it means nothing, and Python 3 refuses it after an assignment.
        return None if keyword.column else ["pass", *(name.becomes("") for name in names)]

    def expr_stmt(self, target: Node, *rest: Node) -> list | None:
        if rest[0].word == "/=" and "division" not in self.futures:
            return [target, rest[0], " __py2__.Divisor((", rest[1], "))"]
        # Jython 2.1 had no True and False, so scripts define them.
        if rest[0].word == "=":
            for name in target.parts if target.kind == "testlist_star_expr" else [target]:
                if name.word in ("True", "False"):
                    name.becomes(f"__{name.word}__")
        return None

    def term(self, first: Node, *rest: Node) -> list:
        functions = {"%": "modulo"} if "division" in self.futures else {"%": "modulo", "/": "divide"}
        calls: list[str] = []
        parts: list[Node | str] = [first]
        for operator, operand in zip(rest[::2], rest[1::2], strict=True):
            if operator.word in functions:
                calls.append(f"__py2__.{functions[operator.word]}(")
                parts += [operator.becomes(","), operand, ")"]
            else:
                parts += [operator, operand]
        return [*reversed(calls), *parts]

    def comparison(self, *parts: Node) -> None:
        if all(operator.word in ORDERINGS for operator in parts[1::2]):
            for operand in parts[::2]:
                operand.parts = ["__py2__.Ordered(", *operand.parts, ")"]

    def power(self, first: Node, *rest: Node) -> list:
        calls: list[str] = []
        parts: list[Node | str] = [first]
        if first.word in ("str", "unicode") and rest[0].kind == "trailer" and rest[0].parts[0].word == "(":
            parts = ["__py2__.callable_for(", first, ")"]
        for part in rest:
            if part.kind == "trailer" and part.parts[0].word == "." and part.parts[1].word in OLD_ATTRIBUTES:
                calls.append("__py2__.Attributes(")
                parts.append(")")
            parts.append(part)
        return [*calls, *parts]

    def atom(self, first: Node, *rest: Node) -> list | None:
        return ["__py2__.represent((", rest[0], rest[1].becomes("))")] if first.word == "`" else None

    def testlist_safe(self, *items: Node) -> list:
        return [" (", *items, ")"]

    def lambdef(self, *parts: Node) -> list | None:
        *head, body = parts
        tuples = list(_name_tuples(parts[1]))
        if not tuples:
            return None
        loops = "".join(f" for {pattern} in [{name}]" for name, pattern in tuples)
        return [*head, " [", body, loops, "][0]"]

    old_lambdef = lambdef

    def funcdef(self, *parts: Node) -> None:
        body = parts[-1]
        if assignments := "".join(f"{pattern} = {name}; " for name, pattern in _name_tuples(parts[2].parts[1])):
            first = body.parts[2] if body.kind == "suite" else body
            if first.kind != "simple_stmt":
                raise _error(parts[0].line, "begin a function that has a tuple parameter with a docstring or `pass`")
            first.parts.insert(0, assignments)


def _name_tuples(parameters: Node) -> Iterator[tuple[str, str]]:
    """Replace each tuple among the parameters with a name, and yield that name with the tuple."""
    is_list = parameters.kind in ("typedargslist", "varargslist")
    for at, parameter in enumerate(parameters.parts if is_list else [parameters]):
        if parameter.kind in ("tfpdef", "vfpdef"):
            text = "".join(map(str, parameter.parts))
            parameter.becomes(f"__tuple{at}__" + "\\\n" * text.count("\n"))
            yield f"__tuple{at}__", " ".join(re.sub(r"#.*|\\", "", text).split())


def _blanks(text: str) -> str:
    return text.replace("\f", "").expandtabs(8)


def _token(kind: str, word: str) -> str:
    match kind:
        case "NAME" if word in NEW_KEYWORDS:
            return f"{word}_"
        case "NUMBER":
            number = word.rstrip("lL")
            return f"0o{number[1:]}" if re.fullmatch("0[0-7]+", number) else number
        case "STRING":
            return _string(word)
        case "NOTEQUAL":
            return "!="
        case "INDENT":
            return _blanks(word)
    return word


def _string(literal: str) -> str:
    body = literal.lstrip("uUbBrRfF")
    flags = literal[: -len(body)].lower()
    if "f" in flags:
        return literal
    if "r" in flags:
        return f"r{body}"
    escapes = "\n\\'\"abfnrtvx01234567" + ("uUN" if "u" in flags else "")
    # Any other backslash stands for itself, as in "C:\Users".
    body = re.sub(r"(?s)\\(.)", lambda found: found[0] if found[1] in escapes else f"\\{found[0]}", body)
    return f"u{body}" if flags else body

"""Checks a scriptlet's syntax, and turns Python 2 into Python 3. It parses users' code and never runs it."""

import io
import re
import warnings
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

from workflows.errors import Invalid
from workflows.pipelines.formats.python2_rewrites import NOT_A_KEYWORD, Rewriter

MAX_BYTES = 1_000_000
# A megabyte of ordinary code has fewer tokens. Each costs the server some microseconds and half a kilobyte.
MAX_TOKENS = 250_000
# Python 2's own parser stopped short of this.
MAX_BRACKETS = 100


@lru_cache(maxsize=128)
def translate(source: str, language: str = "python", first_line: int = 1, filename: str = "") -> str:
    """Return the source as Python 3, with every line keeping its number."""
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

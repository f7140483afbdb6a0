"""Removes the indentation of the surrounding XML from the text of a script or a job."""

import re

TAB = 8
# The tokens that decide whether a line break ends a statement of Python 2 or 3.
PYTHON_TOKEN = re.compile(
    r"""(?P<comment>\#.*)
    | (?P<long>'''|\"\"\") (?:\\[\s\S]|(?!(?P=long))[^\\])*+ (?P=long)?
    | (?P<short>['"]) (?:\\[\s\S]|(?!(?P=short))[^\\\n])*+ (?P=short)?
    | \\\n | \n | [^\s\w] | \w+""",
    re.VERBOSE,
)


def dedent(text: str, is_python: bool, starts_after_tag: bool) -> str:
    """Remove the margin. The first line is not blank, and its depth means nothing if it follows a tag."""
    lines = (text := text.rstrip()).split("\n")
    statements = _python_statements(text) if is_python else _shell_statements(lines)
    depths = [_depth(lines[index]) for index in statements if index or not starts_after_tag]
    margin = min(depths, default=_depth(lines[0]))
    if starts_after_tag:
        # The rest may be nothing but the body of a block that the first line opens.
        if statements.get(0) and depths and depths[0] == margin:
            margin = max(margin - 4, 0)
        lines[0] = lines[0].lstrip()
    for index, line in enumerate(lines):
        # In Python 2 a tab reaches the next multiple of 8, whatever the lines around it use.
        if is_python and index in statements:
            lines[index] = " " * (_depth(line) - margin) + line.lstrip(" \t")
        else:
            lines[index] = _without_margin(line, margin)
    return "\n".join(lines) + "\n"


def _python_statements(text: str) -> dict[int, bool]:
    """Return the lines on which statements begin, each with whether it opens a block."""
    statements: dict[int, bool] = {}
    line = brackets = 0
    start = None
    for token in PYTHON_TOKEN.finditer(text):
        if (word := token[0]) == "\n":
            start = start if brackets > 0 else None
        elif not token["comment"]:
            start = line if start is None else start
            statements[start] = word == ":"
            brackets += (word in "([{") - (word in ")]}")
        line += word.count("\n")
    return statements


def _shell_statements(lines: list[str]) -> dict[int, bool]:
    return {index: False for index, line in enumerate(lines) if line.strip() and not line.lstrip().startswith("#")}


def _depth(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip(" \t"))].expandtabs(TAB))


def _without_margin(line: str, margin: int) -> str:
    column = 0
    for index, character in enumerate(line):
        if column >= margin or character not in " \t":
            return " " * (column - margin) + line[index:]
        column += 1 if character == " " else TAB - column % TAB
    return ""

"""Printing: pairs, tables and JSON."""

import json
import sys
from collections.abc import Iterable

from swifsite.client.untyped import Any

Record = dict[str, Any]

# The column of the "=", which some scripts count on.
SUMMARY_COLUMN, JOB_COLUMN, ADD_JOB_COLUMN = 40, 31, 19

CONTROL_CHARACTERS = {
    code: repr(chr(code))[1:-1] for code in [*range(9), *range(10, 32), *range(127, 160), 0x2028, 0x2029]
}


def one_line(value: object) -> str:
    return str(value).translate(CONTROL_CHARACTERS)


def print_pairs(pairs: Iterable[tuple[str, Any]], column: int) -> None:
    lines = (f"{one_line(key):{column - 2}} = {one_line(value)}\n" for key, value in pairs)
    sys.stdout.write("".join(lines))


def print_json(value: Any) -> None:
    print(json.dumps(value))


def print_json_array(records: Iterable[Record]) -> None:
    """Without a line break after it, and without holding it all in memory."""
    sys.stdout.write("[")
    for position, record in enumerate(records):
        sys.stdout.write((", " if position else "") + json.dumps(record))
    sys.stdout.write("]")


def print_table(rows: list[list[object]]) -> None:
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(" | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"

"""Printing: pairs, tables, JSON and XML."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain, islice, repeat

from swifsite.client.untyped import Any, Record

# The column of the "=", which some scripts count on.
SUMMARY_COLUMN, JOB_COLUMN, ADD_JOB_COLUMN = 40, 31, 19

CONTROL_CHARACTERS = {
    code: repr(chr(code))[1:-1] for code in [*range(9), *range(10, 32), *range(127, 160), 0x2028, 0x2029]
}
# XML cannot hold most control characters at all, so they are spelled out as in text.
XML_ESCAPES = CONTROL_CHARACTERS | {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}
XML_ESCAPES |= {ord(character): f"&#{ord(character)};" for character in "\r\n"} | {38: "&amp;", 60: "&lt;", 62: "&gt;"}
NUMBER = (int, float)
LINES_PER_WRITE = 1000
# The XML element for a list's items, where that is not the list's name without its s.
ITEMS = {"site_job_batch_flags": "flag", "batch_flags": "flag", "storage": "site", "usage": "kind", "history": "event"}


def one_line(value: object) -> str:
    text = str(value)
    return text if text.isprintable() else text.translate(CONTROL_CHARACTERS)


def print_line(text: str) -> None:
    print(one_line(text))


def print_pairs(pairs: Iterable[tuple[str, object]], column: int, separator: str = "") -> None:
    label = _labels(column)
    lines = [f"{label(key)}{value}" for key, value in pairs]
    if not "".join(lines).isprintable():
        lines = list(map(one_line, lines))
    sys.stdout.write(separator + "\n".join([*lines, ""]))


@cache
def _labels(column: int) -> Callable[[str], str]:
    """Return the function that starts a key's line. It remembers only so many, since any tag's name is a key."""
    return lru_cache(1000)(lambda key: f"{one_line(key):{column - 2}} = ")


def print_records(records: Iterable[Iterable[tuple[str, object]]], column: int, separator: str = "") -> str:
    """Print records with blank lines between them. Return the separator for any further record."""
    for pairs in records:
        print_pairs(pairs, column, separator)
        separator = "\n"
    return separator


def print_json(value: object, end: str = "\n") -> None:
    """Print JSON. An iterator is streamed as an array."""
    if isinstance(value, Iterator):
        sys.stdout.write("[")
        for position, record in enumerate(value):
            sys.stdout.write((", " if position else "") + json.dumps(record))
        sys.stdout.write("]" + end)
    elif isinstance(value, dict) and any(isinstance(each, Iterator) for each in value.values()):
        for position, (key, each) in enumerate(value.items()):
            sys.stdout.write(f"{', ' if position else '{'}{json.dumps(key)}: ")
            print_json(each, "")
        sys.stdout.write("}" + end)
    else:
        sys.stdout.write(json.dumps(value) + end)


def print_xml(name: str, value: Record | Iterable[Record]) -> None:
    """Print records as XML, in ASCII. `name` is the root element's."""
    sys.stdout.write('<?xml version="1.0" encoding="UTF-8"?>\n')
    lines: list[str] = []
    try:
        _add_elements(lines, [(name, value)], "")
    finally:
        _flush(lines)


def _add_elements(lines: list[str], elements: Iterable[tuple[str, Any]], indent: str) -> None:
    for name, value in elements:
        if isinstance(value, str):
            plain = value.isascii() and value.isprintable() and "&" not in value and "<" not in value
            lines.append(f"{indent}<{name}>{value if plain and '>' not in value else _escaped(value)}</{name}>\n")
        elif isinstance(value, NUMBER):
            # The plus sign turns a boolean into a number.
            lines.append(f"{indent}<{name}>{+value}</{name}>\n")
        elif value is not None:
            lines.append(f"{indent}<{name}>\n")
            if name == "tags":
                # A tag's name need not be one that an element can have.
                for key, each in value.items():
                    lines.append(f"{indent}  <tag>\n")
                    _add_elements(lines, (("name", key), ("value", each)), f"{indent}    ")
                    lines.append(f"{indent}  </tag>\n")
            else:
                children = value.items() if isinstance(value, dict) else zip(_item_names(name), value)  # noqa: B905
                _add_elements(lines, children, f"{indent}  ")
            lines.append(f"{indent}</{name}>\n")
            if len(lines) > LINES_PER_WRITE:
                _flush(lines)


@cache
def _item_names(name: str) -> Iterator[str]:
    return repeat(ITEMS.get(name, name.removesuffix("s")))


def _escaped(text: str) -> str:
    return text.translate(XML_ESCAPES).encode("ascii", "xmlcharrefreplace").decode()


def _flush(lines: list[str]) -> None:
    text = "".join(lines)
    lines.clear()
    sys.stdout.write(text)


def started(rows: Iterator[Record]) -> Iterator[Record]:
    """Fetch the first page now, so that a refusal comes before any output."""
    return chain(list(islice(rows, 1)), rows)


def print_some(names: list[str], total: int) -> None:
    for name in [*names, *([f"and {total - len(names)} more"] if total > len(names) else [])]:
        print(f"  {one_line(name)}")


def print_table(rows: list[list[object]]) -> None:
    # Scripts split a row at each bar.
    cells = [[one_line(cell).replace("|", "\\x7c") for cell in row[:-1]] + [one_line(row[-1])] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(" | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def size(amount: int) -> str:
    power = min((len(str(amount)) - 1) // 3, 4)
    return f"{amount / 1000**power:.4g}{['B', 'kB', 'MB', 'GB', 'TB'][power]}"


def duration(seconds: int) -> str:
    if seconds < 120:
        return f"{seconds}s"
    return f"{seconds / 60:.3g}min" if seconds < 7200 else f"{round(seconds / 3600, 1):g}h"

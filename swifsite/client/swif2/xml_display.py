"""Records as XML, in ASCII."""

import sys
from collections.abc import Iterable

from swifsite.client import Record
from swifsite.client.cli.display import CONTROL_CHARACTERS
from swifsite.client.untyped import Any

# XML cannot hold most control characters at all, so they are spelled out as in text.
ESCAPES = CONTROL_CHARACTERS | {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}
ESCAPES |= {ord(character): f"&#{ord(character)};" for character in "\r\n"} | {38: "&amp;", 60: "&lt;", 62: "&gt;"}
ITEMS = {"site_job_batch_flags": "flag", "batch_flags": "flag", "storage": "site", "usage": "kind", "history": "event"}


def print_document(name: str, value: Record | Iterable[Record]) -> None:
    sys.stdout.write('<?xml version="1.0" encoding="UTF-8"?>\n')
    _print_element(name, value, "")


def _print_element(name: str, value: Any, indent: str) -> None:
    if isinstance(value, str | int | float):
        text = str(int(value) if isinstance(value, bool) else value).translate(ESCAPES)
        sys.stdout.write(f"{indent}<{name}>{text.encode('ascii', 'xmlcharrefreplace').decode()}</{name}>\n")
        return
    if name == "tags":
        # A tag's name need not be one that an element can have.
        value = [{"name": key, "value": each} for key, each in value.items()]
    item = ITEMS.get(name, name.removesuffix("s"))
    sys.stdout.write(f"{indent}<{name}>\n")
    for key, each in value.items() if isinstance(value, dict) else ((item, each) for each in value):
        if each is not None:
            _print_element(key, each, indent + "  ")
    sys.stdout.write(f"{indent}</{name}>\n")

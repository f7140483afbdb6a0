"""Typed metadata. A value is kept as JSON: a string, a number, or {"timestamp": ISO 8601 in UTC}.

A number that JSON would spell in another way is {"number": "007"}. It is shown as that text, and searched as a number.
"""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from decimal import Decimal
from typing import Any

from transfers.catalog.errors import Refused

Value = str | int | float | datetime
Json = Any
Metadata = dict[str, Json]

MAX_ITEMS = 200
NAME = r"[A-Za-z_][A-Za-z0-9_.-]*"
NUMBER = r"[-+]?([0-9]++\.?[0-9]*+|\.[0-9]+)([eE][-+]?[0-9]+)?"
# The first character of a sort key.
NUMERIC, TEXT, TIME = "n", "s", "t"
AFTER_ALL_KEYS = "~"


def type_by_name(name: str) -> str:
    """Return the type that a name implies: nRun is a number, and tStart a timestamp."""
    return name[0] if re.match("[nt][A-Z]", name) else TEXT


def number(text: str) -> int | float | None:
    # Python 2 writes a long as 5L.
    if whole := re.fullmatch(r"([-+]?[0-9]{1,30})L?", text := text.strip()):
        return int(whole[1])
    return float(text) if re.fullmatch(NUMBER, text) and math.isfinite(float(text)) else None


def timestamp(text: str, zone: tzinfo = UTC) -> datetime | None:
    """Parse a time and return it in UTC. `zone` applies to a text that names none."""
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text.strip())
        return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)
    return None


def to_json(value: Value) -> Json:
    return {"timestamp": value.isoformat().replace("+00:00", "Z")} if isinstance(value, datetime) else value


def from_json(stored: Json) -> Value:
    if not isinstance(stored, dict):
        return stored
    return stored["number"] if "number" in stored else datetime.fromisoformat(stored["timestamp"])


def key_of(stored: Json) -> str:
    value = number(stored["number"]) if isinstance(stored, dict) and "number" in stored else None
    return sort_key(from_json(stored) if value is None else value)


def merged(old: Metadata, changes: Metadata) -> Metadata:
    items = {name: value for name, value in (old | changes).items() if value is not None}
    if len(items) > MAX_ITEMS:
        raise Refused(f"metadata can have at most {MAX_ITEMS} items")
    return items


def sort_key(value: Value) -> str:
    """Return a text that sorts as the values do, so one index serves all three types and numbers stay exact."""
    if isinstance(value, str):
        return TEXT + value
    if isinstance(value, datetime):
        return TIME + value.replace(tzinfo=None).isoformat(timespec="microseconds")
    if value == 0:
        return NUMERIC + "1"
    exact = Decimal(repr(+value))
    digits = "".join(map(str, exact.as_tuple().digits)).rstrip("0")
    magnitude = f"{exact.adjusted() + 500:03}{digits}"
    if value > 0:
        return f"{NUMERIC}2{magnitude}"
    # Of two negative numbers the longer or greater magnitude comes first, and "~" sorts after every digit.
    return f"{NUMERIC}0{magnitude.translate(str.maketrans('0123456789', '9876543210'))}~"

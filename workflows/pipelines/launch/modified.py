"""Merges the settings that a user or a rule has modified with those from a new evaluation of the process."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import Any

from workflows.formats.spec import OF_ONE_SITE

BETWEEN_WORDS = re.compile(r"([\s;]+)")
LABELS = {"ram_bytes": "memory", "time_secs": "time", "disk_bytes": "disk", "site_id": "site", "batch_flags": "flags"}

Settings = Mapping[str, Any]


def merged(row: Settings, old: Settings, new: Settings, *, first: bool, only: bool) -> dict[str, Any]:
    """Return the changes to a site job. A modification stands until the value that it replaced has itself changed.

    A modified command stands even then, and takes over the words that have changed where it can.
    """
    changed = {key: new[key] for key in new if new[key] != old.get(key) and not (first and row[key] != old[key])}
    if "command" in changed and row["command"] != old["command"]:
        words = _carried_over(*(BETWEEN_WORDS.split(each["command"]) for each in (old, new, row)))
        changed["command"] = "".join(words) or row["command"]
    if "batch_flags" in changed and "batch_flags" in old:
        flags = _carried_over(*(each["batch_flags"] for each in (old, new, row)))
        changed["batch_flags"] = flags or new["batch_flags"]
    if only and changed.get("site_id", row["site_id"]) == new["site_id"]:
        return changed
    elsewhere = () if row["site_id"] == new["site_id"] else (*OF_ONE_SITE, "batch_flags")
    return {key: value for key, value in changed.items() if key not in ("site_id", *elsewhere)}


def _carried_over(old: Sequence[str], new: Sequence[str], edited: Sequence[str]) -> list[str]:
    """Apply the change from `old` to `new` to the edited words. Return nothing if the edit touched the same words."""
    if len(old) != len(new):
        return []
    changed = {before for before, after in zip(old, new, strict=True) if before != after}
    counts, successors = Counter(edited), defaultdict[str, deque[str]](deque)
    for before, after in zip(old, new, strict=True):
        successors[before].append(after)
    if any(counts[word] != len(successors[word]) for word in changed):
        return []
    return [successors[word].popleft() if word in changed else word for word in edited]


def edited(row: Settings, old: Settings) -> list[str]:
    return [key for key, value in old.items() if row[key] != value]


def labels(keys: Sequence[str]) -> str:
    return " and ".join(LABELS.get(key, key) for key in keys)


def outcome(row: Settings, old: Settings, new: Settings, changes: Settings) -> str:
    phrases = []
    for key in (key for key in edited(row, old) if new.get(key, old[key]) != old[key] and new[key] != row[key]):
        if (value := changes.get(key, row[key])) == row[key]:
            phrases.append(f"keeps its modified {labels([key])}, into which the new values cannot be put")
        elif value == new[key]:
            phrases.append(f"loses its modified {labels([key])} to what the task makes of the new values")
        else:
            text = value if isinstance(value, str) else " ".join(value)
            phrases.append(f"keeps its modified {labels([key])}, with the new values: {text[:300]}")
    return "; ".join(phrases)

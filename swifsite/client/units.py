"""Parsing sizes, times and counts as people type them. Bad input raises ValueError."""

import re

QUANTITY = re.compile(r"\s*+(\d{1,20}(?:\.\d{1,30})?|\.\d{1,30})\s*+([a-z]*+)\s*+", re.ASCII)

# Decimal, as in SWIF2: 20GB is 20,000,000,000.
SIZE_WORDS = {"bytes": 1, "kilobytes": 10**3, "megabytes": 10**6, "gigabytes": 10**9, "terabytes": 10**12}
SIZE_SYMBOLS = {"kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
SIZE_SYMBOLS |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}
TIME_WORDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 604800}
TIME_SYMBOLS = {"secs": 1, "mins": 60, "hr": 3600, "hrs": 3600}


def size(text: str) -> int:
    return _quantity(text, SIZE_WORDS, SIZE_SYMBOLS, "a size, such as 1500MB or 4GB")


def seconds(text: str) -> int:
    if clock := re.fullmatch(r"(?:(\d{1,20})-)?(\d{1,20}):([0-5]\d):([0-5]\d)", text):
        return sum(int(part or 0) * scale for part, scale in zip(clock.groups(), (86400, 3600, 60, 1), strict=True))
    return _quantity(text, TIME_WORDS, TIME_SYMBOLS, "a time, such as 90s, 30min or 4h")


def integer(text: str) -> int:
    if not re.fullmatch(r"\s*-?\d{1,18}\s*", text, re.ASCII):
        raise ValueError(f"{text!r} is not a whole number")
    return int(text)


def limit(text: str) -> int | None:
    return None if text.lower() == "none" else integer(text)


def bundle(text: str) -> int | None:
    """Return a bundle's seconds, 0 for no bundles, or None to leave it to the site."""
    word = text.strip().lower()
    if word in ("site", "off", "none", "0"):
        return None if word == "site" else 0
    # A bare number would be minutes to Slurm and seconds to swif2.
    if word.isdecimal():
        raise ValueError(f"{text!r} needs a unit, as in {word}min")
    return seconds(text)


def factor(text: str) -> float:
    found = QUANTITY.fullmatch(text)
    if not found or found[2] or not float(found[1]):
        raise ValueError(f"{text!r} is not a factor, such as 2 or 1.5")
    return float(found[1])


def _quantity(text: str, words: dict[str, int], symbols: dict[str, int], expected: str) -> int:
    if not (found := QUANTITY.fullmatch(text.lower())):
        raise ValueError(f"{text!r} is not {expected}")
    number, unit = found.groups()
    # Any prefix of a word will do, so a missing unit means the first word.
    scale = symbols.get(unit) or next((scale for word, scale in words.items() if word.startswith(unit)), None)
    if scale is None:
        raise ValueError(f"unknown unit {unit!r} in {text!r}; expected {expected}")
    # Scale and round up without floats, in which 1.1 GB would not be 1,100,000,000.
    whole, _, fraction = number.partition(".")
    return -(-int(whole + fraction) * scale // 10 ** len(fraction))

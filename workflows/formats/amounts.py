"""Sizes and times in messages, spelled so that swif2 reads them back."""

from sites.sizes import SIZE_UNITS

TIME_UNITS = {"h": 3600, "min": 60, "s": 1}


def exact(key: str, amount: float) -> str:
    """In the largest unit that loses nothing. `key` ends with _bytes or _secs."""
    units = TIME_UNITS if key.endswith("_secs") else SIZE_UNITS
    unit = next(unit for unit, scale in units.items() if int(amount) % scale == 0 and (amount or scale == 1))
    return f"{int(amount) // units[unit]}{unit}"

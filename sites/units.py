"""Formatting sizes and times. Sizes are decimal, as in swif2; Django's filesizeformat is binary."""

SIZE_UNITS = {"TB": 10**12, "GB": 10**9, "MB": 10**6, "kB": 10**3, "B": 1}


def rounded(size: float) -> str:
    unit = next((unit for unit, scale in SIZE_UNITS.items() if size >= scale * 0.9995), "B")
    scaled = size / SIZE_UNITS[unit]
    return f"{scaled:,.0f} {unit}" if scaled >= 100 else f"{scaled:.3g} {unit}"


TIME_UNITS = {"h": 3600, "min": 60, "s": 1}


def exact(key: str, amount: float) -> str:
    """Format an amount in the largest unit that loses nothing. `key` ends with _bytes or _secs."""
    units = TIME_UNITS if key.endswith("_secs") else SIZE_UNITS
    unit = next(unit for unit, scale in units.items() if int(amount) % scale == 0 and (amount or scale == 1))
    return f"{int(amount) // units[unit]}{unit}"

"""Sizes for people to read, in the decimal units that swif2 takes. Django's filesizeformat counts in 1,024s."""

SIZE_UNITS = {"TB": 10**12, "GB": 10**9, "MB": 10**6, "kB": 10**3, "B": 1}


def rounded(size: float) -> str:
    unit = next((unit for unit, scale in SIZE_UNITS.items() if size >= scale * 0.9995), "B")
    scaled = size / SIZE_UNITS[unit]
    return f"{scaled:,.0f} {unit}" if scaled >= 100 else f"{scaled:.3g} {unit}"

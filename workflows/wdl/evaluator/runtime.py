"""Converts a task's runtime keys to the settings of its job."""

import math
import re
from collections.abc import Callable

from workflows.formats.values import Json
from workflows.wdl.evaluator.errors import Failure
from workflows.wdl.evaluator.miniwdl import UNITS
from workflows.wdl.values import JsonDict

DEFAULTS: JsonDict = {
    "cores": 1,
    "ram_bytes": 2 * 10**9,
    "disk_bytes": None,
    "time_secs": None,
    "gpus": 0,
    "retries": 0,
    # Or "*".
    "return_codes": [0],
    "fail_on_stderr": False,
    "image": "",
}
LARGEST = 10**6
LARGEST_BYTES = 10**17
_UNITS = {name.lower(): size for name, size in UNITS.items()}


def _number(value: Json, least: int) -> float:
    try:
        number = float(value) if not isinstance(value, bool) else -1
    except (TypeError, ValueError, OverflowError):
        number = -1
    if not 0 <= number <= LARGEST:
        raise Failure(f"expected a number from 0 to {LARGEST:,}, not {value!r}")
    return max(number, least)


def _whole(least: int) -> Callable[[object], int]:
    return lambda value: math.ceil(_number(value, least))


def _boolean(value: object) -> bool:
    if not _is_boolean(value):
        raise Failure(f"expected true or false, not {value!r}")
    return str(value).lower() == "true"


def _is_boolean(value: object) -> bool:
    return str(value).lower() in ("true", "false")


def _bytes(value: object, unit: str = "B") -> int | None:
    found = re.fullmatch(r"\s*([0-9]{1,20}(?:\.[0-9]*)?|\.[0-9]+)\s*+([A-Za-z]*+)\s*+", str(value))
    if not found or (factor := _UNITS.get((found[2] or unit).lower())) is None:
        raise Failure(f'expected a size such as "4 GB", not {value!r}')
    if (size := math.ceil(float(found[1]) * factor)) > LARGEST_BYTES:
        raise Failure(f"{value} is too large")
    return size or None


def _disks(value: object) -> int | None:
    """Add up the disks, written as WDL has them ("/mnt 10 GiB") or as Cromwell does ("local-disk 10 HDD")."""
    disks = [each for item in (value if isinstance(value, list) else [value]) for each in str(item).split(",")]
    sizes = (re.sub(r"(?i)^\s*(local-disk|/\S*)\s+|(?<!\s)\s++(HDD|SSD|LOCAL)\s*$", "", disk) for disk in disks)
    return sum(_bytes(size, "GiB") or 0 for size in sizes) or None


def _gpus(value: object) -> int:
    return int(_boolean(value)) if _is_boolean(value) else _whole(0)(value)


def _minutes(value: object) -> int | None:
    return math.ceil(60 * _number(value, 0)) or None


def _return_codes(value: object) -> list[int] | str:
    if value == "*":
        return "*"
    codes = value if isinstance(value, list) else [value]
    if not codes or not all(re.fullmatch(r"-?[0-9]{1,5}", str(code)) for code in codes):
        raise Failure(f'expected a number, an array of numbers or "*", not {value!r}')
    return sorted({int(str(code)) for code in codes})


def _continue_on(value: object) -> list[int] | str:
    return ("*" if _boolean(value) else [0]) if _is_boolean(value) else _return_codes(value)


def _name(value: object) -> str:
    if not isinstance(value, str) or not value.isprintable() or len(value) > 255:
        raise Failure(f"expected a name, not {value!r}")
    return value


def _image(value: object) -> str:
    image = next(iter(value), "") if isinstance(value, list) else value
    if not isinstance(image, str):
        raise Failure(f"expected the name of an image, not {value!r}")
    return "" if image == "*" else image.strip()


READERS: dict[str, tuple[str, Callable[[object], object]]] = {
    "cpu": ("cores", _whole(1)),
    "memory": ("ram_bytes", _bytes),
    "disks": ("disk_bytes", _disks),
    "gpu": ("gpus", _gpus),
    "runtime_minutes": ("time_secs", _minutes),
    "maxRetries": ("retries", _whole(0)),
    "max_retries": ("retries", _whole(0)),
    "returnCodes": ("return_codes", _return_codes),
    "return_codes": ("return_codes", _return_codes),
    "continueOnReturnCode": ("return_codes", _continue_on),
    "failOnStderr": ("fail_on_stderr", _boolean),
    "docker": ("image", _image),
    "container": ("image", _image),
    "slurm_account": ("account", _name),
    "slurm_partition": ("partition", _name),
    "slurm_constraint": ("constraint", _name),
}
KEYS = READERS.keys()
IMAGE_KEYS = {"docker", "container"}


def read(key: str, value: object) -> JsonDict:
    """Return the setting that one key gives, from plain JSON. A null leaves the default."""
    setting, reader = READERS[key]
    return {} if value is None else {setting: reader(value)}

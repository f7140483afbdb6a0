"""Reading and editing a job's own sbatch arguments, which override its other settings."""

import math
import re
from collections.abc import Sequence

SHORT = {
    "account": "A",
    "partition": "p",
    "constraint": "C",
    "cpus-per-task": "c",
    "time": "t",
    "output": "o",
    "error": "e",
    "exclude": "x",
}
MIB = 2**20


def split(flags: Sequence[str], name: str) -> tuple[str | None, list[str]]:
    """The last value of the option with this long name, in any of its four spellings, and the other arguments."""
    short = f"-{SHORT[name]}" if name in SHORT else None
    value, others = None, []
    words = iter(flags)
    for word in words:
        if word in (f"--{name}", short):
            value = next(words, None)
        elif word.startswith(f"--{name}="):
            value = word.partition("=")[2]
        elif short and word.startswith(short):
            value = word[2:]
        else:
            others.append(word)
    return value, others


def value(flags: Sequence[str], name: str) -> str | None:
    return split(flags, name)[0]


def without(flags: Sequence[str], name: str) -> list[str]:
    return split(flags, name)[1]


def seconds(text: str | None) -> int | None:
    """Slurm's M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if not (found := re.fullmatch(r"(?:([0-9]{1,6})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text or "")):
        return None
    parts = [int(part) for part in found[2].split(":")]
    scales = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    return int(found[1] or 0) * 86400 + sum(part * scale for part, scale in zip(parts, scales, strict=False)) or None


def size(text: str | None) -> int | None:
    """Slurm's sizes are binary, and megabytes if they have no unit."""
    if not (found := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)([KMGT]?)B?", (text or "").upper())):
        return None
    return int(float(found[1]) * 1024 ** ("KMGT".index(found[2] or "M") + 1)) or None


def cores(flags: Sequence[str]) -> int | None:
    count = value(flags, "cpus-per-task") or ""
    return int(count) if re.fullmatch(r"[0-9]{1,9}", count) else None


def memory(flags: Sequence[str], cores_per_task: int) -> int | None:
    per_cpu = size(value(flags, "mem-per-cpu"))
    return per_cpu * cores_per_task if per_cpu else size(value(flags, "mem"))


def with_memory(flags: Sequence[str], ram_bytes: int | None, cores_per_task: int) -> list[str]:
    """Arguments that no longer override this much memory. A request per CPU stays one: it may cover several tasks."""
    per_cpu, others = split(without(flags, "mem"), "mem-per-cpu")
    if per_cpu and ram_bytes:
        others.append(f"--mem-per-cpu={math.ceil(ram_bytes / cores_per_task / MIB)}M")
    return others


def extended(flags: Sequence[str], more: Sequence[str]) -> list[str]:
    """Later arguments override earlier ones, but a node that was excluded stays so."""
    (old, others), (new, rest) = split(flags, "exclude"), split(more, "exclude")
    return [*others, *rest, f"--exclude={old},{new}"] if old and new else [*flags, *more]

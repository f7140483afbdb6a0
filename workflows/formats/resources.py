"""The resources that a job requests, and changes to them. A job's own sbatch flags may override its settings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sites.batch import sbatch_flags
from workflows.formats.values import MAX_BIG_INT, MAX_INT
from workflows.models.choices import OUT_OF_MEMORY, TIMEOUT

LARGEST = {"ram_bytes": MAX_BIG_INT, "disk_bytes": MAX_BIG_INT, "time_secs": MAX_INT, "cores": MAX_INT}
# The sbatch option that would override each setting. Memory has several, and is handled apart.
OVERRIDES = {
    "account": "account",
    "partition": "partition",
    "constraint": "constraint",
    "cores": "cpus-per-task",
    "time_secs": "time",
}
# The fields of a site job or an attempt that `requested` reads.
FIELDS = [*LARGEST, "batch_flags"]
# The fields of an attempt that `adjustable` reads.
ATTEMPT_FIELDS = ["granted_ram_bytes", "granted_time_secs", "problem", "max_rss_bytes", "started_at", "ended_at"]
# The resource that a job with each of these problems has run out of.
LACKS = {OUT_OF_MEMORY: "ram_bytes", TIMEOUT: "time_secs"}
NOUNS = {"ram_bytes": "memory", "disk_bytes": "disk", "time_secs": "time", "cores": "cores"}


@dataclass(frozen=True)
class Adjustment:
    operation: str
    value: float

    def apply(self, old: int | None) -> int | None:
        if self.operation == "mult":
            # Rounded first, so that 1.1 times 1000 is 1100.
            return None if old is None else math.ceil(round(old * self.value, 3))
        return int(self.value) + (old or 0 if self.operation == "add" else 0)


def requested(settings: Mapping[str, Any], granted: Mapping[str, Any]) -> dict[str, int | None]:
    """Return the request by the keys of LARGEST. Where the job asks for nothing, use what an attempt was `granted`."""
    flags = settings["batch_flags"]
    cores = sbatch_flags.cores(flags) or settings["cores"] or 1
    time = sbatch_flags.seconds(sbatch_flags.value(flags, "time"))
    return {
        "cores": cores,
        "ram_bytes": sbatch_flags.memory(flags, cores) or settings["ram_bytes"] or granted.get("granted_ram_bytes"),
        "time_secs": time or settings["time_secs"] or granted.get("granted_time_secs"),
        "disk_bytes": settings["disk_bytes"],
    }


def adjustable(settings: Mapping[str, Any], attempt: Mapping[str, Any]) -> dict[str, int | None]:
    """Return the base for `add` and `mult`: the request, or else what the latest attempt used before it ran out.

    The usage of an attempt that did not run out is ignored, since it may have failed at once.
    """
    old = requested(settings, attempt)
    if attempt["problem"] == OUT_OF_MEMORY:
        old["ram_bytes"] = old["ram_bytes"] or attempt["max_rss_bytes"]
    elif attempt["problem"] == TIMEOUT and attempt["started_at"] and attempt["ended_at"]:
        old["time_secs"] = old["time_secs"] or math.ceil((attempt["ended_at"] - attempt["started_at"]).total_seconds())
    return {key: value or None for key, value in old.items()}


def adjusted(old: Mapping[str, int | None], adjustments: Mapping[str, Adjustment]) -> dict[str, int]:
    new = {key: adjustment.apply(old[key]) for key, adjustment in adjustments.items()}
    return {key: min(value, LARGEST[key]) for key, value in new.items() if value is not None}


def storing(settings: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields to store for the `new` settings to take effect, with flags that do not override them."""
    flags = settings["batch_flags"]
    for key in new.keys() & OVERRIDES.keys():
        flags = sbatch_flags.without(flags, OVERRIDES[key])
    if "ram_bytes" in new:
        cores = new.get("cores") or requested(settings, {})["cores"] or 1
        flags = sbatch_flags.with_memory(flags, new["ram_bytes"], cores)
    return {"batch_flags": flags, **new}

"""The memory and time that a workflow's jobs asked for, against what they used."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sites import units
from sites.db.planner import in_id_order
from workflows.formats import resources
from workflows.formats.patterns import kind_of
from workflows.models import AttemptState, Problem, Workflow
from workflows.models.choices import NODE_FAIL, OUT_OF_MEMORY, PREEMPTED, TIMEOUT

LATEST_ATTEMPTS = 4000
FIELDS = [*resources.FIELDS, *resources.ATTEMPT_FIELDS]
MAX_KINDS = 20
HEADROOM = 1.25
# These problems stop a job that was working, so it needs at least what it had used by then.
STOPPED = {Problem.USER_CANCEL, Problem.SWIF_EXPIRATION, "SLURM_CANCELLED", NODE_FAIL, PREEMPTED}
# A suggestion is rounded up to the largest of these steps that fits into it five times.
STEPS = {"ram_bytes": [10**7, 10**8, 10**9], "time_secs": [60, 600, 3600]}


@dataclass(frozen=True)
class Resource:
    asked_least: int | None
    asked_most: int | None
    used_median: int | None
    used_most: int | None
    # Attempts that were ended for using more than they asked for.
    exceeded: int
    suggested: int | None


@dataclass(frozen=True)
class Kind:
    """Jobs whose names differ only in their numbers."""

    name: str
    attempts: int
    ram_bytes: Resource
    time_secs: Resource
    cpu_efficiency: float | None

    @property
    def suggestion(self) -> str:
        suggested = {"ram": ("ram_bytes", self.ram_bytes.suggested), "time": ("time_secs", self.time_secs.suggested)}
        return " ".join(f"-{flag} {units.exact(key, value)}" for flag, (key, value) in suggested.items() if value)


class Measured(NamedTuple):
    """What one attempt asked for and used, by the keys of resources.LARGEST."""

    job_id: int
    problem: str
    succeeded: bool
    asked: dict[str, int | None]
    # This is empty if the attempt ran out of memory or time.
    used: dict[str, float]
    cpu_secs: float | None


def by_kind(workflow: Workflow) -> list[Kind]:
    """Summarize the latest attempts by kind of job. Crashed attempts say little of a job's needs, and are left out."""
    attempts = in_id_order(workflow.attempts.all()).reverse()[:LATEST_ATTEMPTS]
    kinds = defaultdict(list)
    for row in attempts.values("job_id", "job__name", "state", "batch_state", "cpu_secs", *FIELDS):
        succeeded = row["batch_state"] == "COMPLETED" or row["state"] == AttemptState.DONE
        worked = succeeded or row["problem"] in STOPPED
        if row["started_at"] and row["ended_at"] and (worked or row["problem"] in (OUT_OF_MEMORY, TIMEOUT)):
            wall = max((row["ended_at"] - row["started_at"]).total_seconds(), 0)
            used = {"ram_bytes": row["max_rss_bytes"], "time_secs": wall} if worked else {}
            asked = resources.requested(row, row)
            measured = Measured(row["job_id"], row["problem"], succeeded, asked, used, row["cpu_secs"])
            kinds[kind_of(row["job__name"])].append(measured)
    ranked = sorted(kinds.items(), key=lambda item: (-len(item[1]), item[0]))
    if len(ranked) > MAX_KINDS:
        ranked[MAX_KINDS - 1 :] = [("(others)", [row for _, rows in ranked[MAX_KINDS - 1 :] for row in rows])]
    return [
        Kind(name, len(rows), _resource(rows, "ram_bytes"), _resource(rows, "time_secs"), _efficiency(rows))
        for name, rows in ranked
    ]


def _resource(rows: Sequence[Measured], key: str) -> Resource:
    asked = [amount for row in rows if (amount := row.asked[key])]
    measured = [row for row in rows if row.used.get(key) is not None]
    used = [math.ceil(row.used[key]) for row in measured]
    exceeded = [row for row in rows if resources.LACKS.get(row.problem) == key]
    succeeded = {row.job_id for row in rows if row.succeeded}
    # A stopped job's usage is not a need: it may have been far from its end, or may have hung.
    needs = [HEADROOM * math.ceil(row.used[key]) for row in measured if row.succeeded]
    # A job that ran into its limit needs more, but how much is a guess until it has succeeded.
    needs += [(HEADROOM if row.job_id in succeeded else 2) * (row.asked[key] or 0) for row in exceeded]
    return Resource(
        asked_least=min(asked, default=None),
        asked_most=max(asked, default=None),
        used_median=round(statistics.median(used)) if used else None,
        used_most=max(used, default=None),
        exceeded=len(exceeded),
        suggested=_round_up(max(needs), STEPS[key]) if needs else None,
    )


def _round_up(amount: float, steps: Sequence[int]) -> int:
    step = max(step for step in steps if amount >= 5 * step or step == steps[0])
    return max(math.ceil(amount / step), 1) * step


def _efficiency(rows: Sequence[Measured]) -> float | None:
    measured = [row for row in rows if row.used and row.cpu_secs is not None]
    core_seconds = sum(row.used["time_secs"] * (row.asked["cores"] or 1) for row in measured)
    return round(sum(row.cpu_secs or 0 for row in measured) / core_seconds, 3) if core_seconds else None

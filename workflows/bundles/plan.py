"""Which attempts can share bundles, and what those bundles ask the batch system for."""

import hashlib
import math
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

from sites.batch import Request, load_batch_system, sbatch_flags
from sites.models import Site
from sites.shells import library
from workflows.bundles import files, queue_directory
from workflows.models import Attempt, Bundle, Workflow
from workflows.workdir import setup

# How long a bundle waits for another attempt, as for the next job of a chain.
IDLE_SECONDS = 10
# An attempt that has been sent again this often is submitted alone, so that the batch system can say what is wrong.
ALONE_AFTER = 2
# Slurm counts the bundle's own shell against its memory. Only a small request gets room for that, since a large one
# may be exactly what a node or a core has.
SHELL_BYTES, SMALL_RAM_BYTES = 8 * 2**20, 10**9
# These options are about one job's start or end, and would mean something else for a bundle.
OF_ONE_JOB = {"bb", "bbf", "begin", "deadline", "dependency", "hold", "input", "signal", "time-min"}
# Swif sets these itself, for the attempt and for the bundle.
IGNORED = ("job-name", "output", "error", "chdir", "open-mode")
# With only these options, attempts can share a node without taking anything from each other but cores and memory.
SHAREABLE = {
    *("account", "partition", "constraint", "qos", "reservation", "exclude", "nodelist", "nodes", "ntasks", "time"),
    *("cpus-per-task", "mem", "mem-per-cpu", "comment", "nice", "wckey", "export", "mail-type", "mail-user"),
    *IGNORED,
}
# The fields of an attempt that `of` reads.
FIELDS = [
    *("workflow_id", "storage_id", "direct", "resubmissions", "account", "partition", "constraint", "cores"),
    *("ram_bytes", "disk_bytes", "time_secs", "exclusive", "batch_flags"),
]


@dataclass(frozen=True)
class Plan:
    """What the bundles of one queue are like."""

    queue: str
    length: int
    # What each attempt may use.
    cores: int
    ram_bytes: int | None
    time_secs: int | None
    # Several attempts may run at once, if the bundle is given more than it asked for.
    may_share: bool


def length_of(workflow: Workflow, site: Site) -> int:
    """Return how many seconds the workflow's bundles last at the site, or 0 if it has none there."""
    seconds = workflow.bundle_secs
    if seconds is None:
        seconds = int(site.bundle.total_seconds()) if site.bundle else 0
    return seconds if seconds and load_batch_system(site.batch).takes_bundles else 0


class Planner:
    """Plans for attempts at one site. Most attempts ask for the same things as many others, so it keeps its answers."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self._plans: dict[str, Plan | None] = {}

    def of(self, attempt: Attempt) -> Plan | None:
        """Return the plan of the attempt's queue, or None if it is to be submitted alone."""
        length = length_of(attempt.workflow, self.site)
        if not length or attempt.direct or attempt.resubmissions >= ALONE_AFTER:
            return None
        own = {name: getattr(attempt, name) for name in FIELDS if name != "resubmissions"}
        own["batch_flags"] = sbatch_flags.without(attempt.batch_flags, *IGNORED)
        if (key := repr([length, own])) not in self._plans:
            self._plans[key] = self._make(attempt, length, key) if fits(attempt, self.site, length) else None
        return self._plans[key]

    def _make(self, attempt: Attempt, length: int, key: str) -> Plan:
        site, flags = self.site, _all_flags(attempt, self.site)
        cores, tasks = sbatch_flags.cores(flags) or 1, sbatch_flags.tasks(flags)
        ram_bytes = sbatch_flags.memory(flags, cores * tasks)
        if not sbatch_flags.options_in(attempt.batch_flags) & sbatch_flags.MEMORY:
            ram_bytes = attempt.ram_bytes or ram_bytes
        is_plain = tasks == 1 and not attempt.exclusive and sbatch_flags.options_in(flags) <= SHAREABLE
        # Bundles that run an older script, or were submitted with older settings, take no new attempts.
        same = repr([key, site.sbatch_flags, site.sbatch_omitted, site.disk_flag, site.cluster, _functions()])
        queue = hashlib.sha256(same.encode(errors="replace")).hexdigest()[:16]
        return Plan(queue, length, cores, ram_bytes, time_limit(attempt, site), is_plain and bool(ram_bytes))


def _all_flags(attempt: Attempt, site: Site) -> list[str]:
    """Return the site's flags, the job's cores and the job's own flags. Each overrides those before it."""
    own_memory = attempt.ram_bytes or sbatch_flags.options_in(attempt.batch_flags) & sbatch_flags.MEMORY
    flags = sbatch_flags.without(site.sbatch_flags, *(sbatch_flags.MEMORY if own_memory else ()))
    return [*flags, *([f"--cpus-per-task={attempt.cores}"] if attempt.cores else []), *attempt.batch_flags]


def time_limit(attempt: Attempt, site: Site) -> int | None:
    if own := sbatch_flags.value(attempt.batch_flags, "time"):
        return sbatch_flags.seconds(own)
    return attempt.time_secs or sbatch_flags.seconds(sbatch_flags.value(site.sbatch_flags, "time"))


def fits(attempt: Attempt, site: Site, length: float) -> bool:
    """Return whether the attempt can run in a bundle of that many seconds."""
    flags = _all_flags(attempt, site)
    if sbatch_flags.options_in(flags) & OF_ONE_JOB or sbatch_flags.why_unusable(flags):
        return False
    nodes = sbatch_flags.value(flags, "nodes")
    needs_one_node = nodes in ("1", "1-1") or (not nodes and sbatch_flags.tasks(flags) <= 1)
    return needs_one_node and (time_limit(attempt, site) or 0) < length


def shortened(plan: Plan, too_long: int | None) -> Plan | None:
    """Return the plan with half of a length that the batch system found too long, or None if no attempt would fit."""
    if too_long is None:
        return plan
    length = too_long // 120 * 60
    return replace(plan, length=length) if length > (plan.time_secs or 0) else None


def cut_short(attempts: Iterable[Attempt]) -> set[int]:
    """Return the ids of these attempts' jobs that a bundle's end may have stopped before. They now go alone."""
    again = [each.job_id for each in attempts if each.number > 1 and not each.time_secs]
    earlier = Attempt.objects.filter(job_id__in=again, batch_state="PREEMPTED").exclude(bundle_queue="")
    return set(earlier.values_list("job_id", flat=True)) if again else set()


def request(plan: Plan, attempt: Attempt, bundle: Bundle) -> Request:
    """Return the request of a bundle, which is that of any of its attempts but for the time."""
    directory = files.directory_of(bundle)
    own = replace(setup.batch_request(attempt), name=bundle.name, directory=directory, paperwork="")
    own = replace(own, script=f"{directory}/run", log=f"{directory}/log")
    if own.ram_bytes and own.ram_bytes < SMALL_RAM_BYTES:
        own = replace(own, ram_bytes=own.ram_bytes + SHELL_BYTES)
    flags = sbatch_flags.without(attempt.batch_flags, *IGNORED)
    # A job with no time limit may need all that the partition gives, so its bundle asks for none either.
    if not plan.time_secs:
        return replace(own, flags=flags)
    return replace(own, flags=sbatch_flags.without(flags, "time"), time_secs=plan.length)


def script(plan: Plan, bundle: Bundle) -> str:
    variables = {
        "own": files.directory_of(bundle),
        "queue": queue_directory(bundle.root, bundle.login_id, plan.queue),
        "length": plan.length,
        "idle_secs": IDLE_SECONDS,
        "cores": plan.cores,
        "memory_limit": math.ceil((plan.ram_bytes or 0) / 1024),
        "time_limit": plan.time_secs or 0,
        "may_share": "yes" * plan.may_share,
    }
    # A variable of the same name in the job's environment would otherwise reach the attempts with this value.
    lines = [f"unset {name}; {name}={shlex.quote(str(value))}" for name, value in variables.items()]
    return "\n".join(["#!/bin/bash", *lines, _functions()])


@cache
def _functions() -> str:
    """Return the wrapper, followed by the bundle's own code."""
    own = "".join(library("workflows.bundles", name) for name in ("limits.sh", "bundle.sh"))
    return setup.wrapper_text(with_scratch=True)[0] + setup.condensed(own)

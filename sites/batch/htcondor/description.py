"""Turns a request into HTCondor's submit description."""

import math
import re
from collections.abc import Mapping, Sequence

from sites.batch import Request, sbatch_flags

ID_VARIABLE = "SWIF_CONDOR_ID"
# The event log, in the attempt's directory. For a job with paperwork it is a link to execution.log.
EVENTS = ".swif/events"
MIB = 2**20
DEFAULT_RAM_PER_CORE = 512 * MIB
DEFAULT_DISK = 100 * MIB
# How long a job counts as running on a node that has fallen silent. HTCondor's own default is 40 minutes.
LEASE_SECONDS = "300"
LEASE_VARIABLE = "_CONDOR_JOB_DEFAULT_LEASE_DURATION"
# A job's clock starts when it is given a slot, a moment before it runs.
START_UP_SECONDS = 2

# Why a job is stopped. events.py reads these back from its log.
EVICTED = "Swif does not let an evicted job run again in its directory"
OVER_TIME = "Swif stopped the job at its time limit"
OVER_MEMORY = "Swif stopped the job, which was over its memory limit"

# Where users start the workers, a slot can claim anything. Only this attribute is set by the collector itself.
OWNERS_WORKER = 'splitUserName(TARGET.AuthenticatedIdentity ?: "")[0] =?= MY.Owner'

# A line ends at a line break and goes on after a backslash, and $$(...) is filled in even after submission.
UNQUOTABLE = re.compile(r"[\x00-\x1f\x7f]|\$\$\w*\(|[\\ ]\Z")
MACRO = re.compile(r"\$(?=\w*\()")

Description = dict[str, str]


class Unfit(Exception):
    """HTCondor cannot run the request. The message says why."""


def describe(request: Request, login_tag: str, site_env: Mapping[str, str], pooled: bool = False) -> Description:
    """Return the job's submit commands. All jobs get the same keys, since a missing one would take the first job's."""
    flags = request.flags
    _check_flags(flags)
    cores_per_task = sbatch_flags.cores(flags) or request.cores or 1
    cores = cores_per_task * sbatch_flags.tasks(flags)
    ram_bytes = sbatch_flags.memory(flags, cores) or request.ram_bytes
    disk_bytes = sbatch_flags.size(sbatch_flags.value(flags, "tmp")) or request.disk_bytes or DEFAULT_DISK
    time_secs = sbatch_flags.seconds(sbatch_flags.value(flags, "time")) or request.time_secs
    stops = {EVICTED: "JobStatus == 1 && NumJobStarts > 0"}
    if time_secs:
        stops[OVER_TIME] = f"JobStatus == 2 && time() - JobCurrentStartDate > SwifWallSeconds + {START_UP_SECONDS}"
    if ram_bytes:
        stops[OVER_MEMORY] = "JobStatus == 2 && MemoryUsage > RequestMemory"
    script = request.script.removeprefix(f"{request.directory}/").replace("'", "''").replace('"', '""')
    return {
        "universe": "vanilla",
        "executable": "/bin/bash",
        "arguments": f"\"'{_text(script)}'\"",
        "initialdir": _text(request.directory),
        "output": _text(request.log),
        "error": _text(request.log),
        "log": _text(f"{request.paperwork}/execution.log" if request.paperwork else f"{request.directory}/{EVENTS}"),
        "transfer_executable": "false",
        "should_transfer_files": "NO",
        "notification": "never",
        "getenv": "HOME, USER, LOGNAME, SHELL, LANG, TZ",
        "environment": f'"{ID_VARIABLE}=$(ClusterId).$(ProcId)"',
        "request_cpus": str(cores),
        # A site may refuse sizes that have no unit.
        "request_memory": f"{math.ceil((ram_bytes or cores * DEFAULT_RAM_PER_CORE) / MIB)}M",
        "request_disk": f"{math.ceil(disk_bytes / 1024)}K",
        "request_gpus": str(sbatch_flags.gpus(flags)),
        "requirements": " && ".join(["NumJobStarts == 0", *[OWNERS_WORKER] * pooled, *_on_nodes(flags)]),
        "periodic_hold": " || ".join(f"({test}) =?= true" for test in stops.values()),
        "periodic_hold_reason": "".join(f'({test}) =?= true ? "{why}" : ' for why, test in stops.items()) + '""',
        # These are HTCondor's defaults, which SUBMIT_ATTRS in the user's own configuration could otherwise replace.
        "periodic_release": "false",
        "on_exit_hold": "false",
        "on_exit_remove": "true",
        "log_xml": "false",
        "job_max_vacate_time": "30",
        "job_lease_duration": _text(site_env.get(LEASE_VARIABLE, LEASE_SECONDS)),
        # The next job of a chain then takes the slot over, without waiting for the negotiator.
        "keep_claim_idle": "10",
        "MY.SwifName": _string(request.name),
        "MY.SwifLogin": _string(login_tag),
        "MY.SwifWallSeconds": str(time_secs or "undefined"),
        **{
            f"MY.Swif{name.title()}": _string(sbatch_flags.value(flags, name) or getattr(request, name))
            for name in ("account", "partition", "constraint")
        },
    }


def submit_file(jobs: Sequence[Description]) -> str:
    """Describe one cluster, in which each job's ProcId is its index. HTCondor 24 allows only one queue statement."""
    lines = []
    for number, (key, first) in enumerate(jobs[0].items()):
        if all(job[key] == first for job in jobs):
            lines.append(f"{key} = {first}")
        else:
            lines += [f"value{number}_of{place} = {job[key]}" for place, job in enumerate(jobs)]
            lines.append(f"{key} = $(value{number}_of$(ProcId))")
    return "\n".join([*lines, f"queue {len(jobs)}"])


def _check_flags(flags: Sequence[str]) -> None:
    """Refuse the flags that HTCondor cannot honour and that change what the job is. Other unknown flags are ignored."""
    if reason := sbatch_flags.why_unusable(flags):
        raise Unfit(reason)
    if re.match(r"0*([2-9]|1[0-9kKmM])", nodes := sbatch_flags.value(flags, "nodes") or ""):
        raise Unfit(f"the sbatch flag --nodes={nodes} cannot be used: an HTCondor job runs on one node")
    for name in ("dependency", "begin"):
        if sbatch_flags.value(flags, name):
            raise Unfit(f"the sbatch flag --{name} cannot be used with HTCondor: give an antecedent or a condition")


def _on_nodes(flags: Sequence[str]) -> list[str]:
    requirements = []
    for name, negation in (("nodelist", ""), ("exclude", "!")):
        if not (listed := sbatch_flags.value(flags, name)):
            continue
        if not (hosts := ",".join(sbatch_flags.hosts(listed))):
            raise Unfit(f"the sbatch flag --{name} must list at most {sbatch_flags.MAX_HOSTS} nodes, as in a,b[01-04]")
        names = ("TARGET.Machine", 'split(TARGET.Machine, ".")[0]')
        tests = " || ".join(f'stringListIMember({each}, "{hosts}")' for each in names)
        requirements.append(f"{negation}({tests})")
    return requirements


def _text(text: str) -> str:
    if found := UNQUOTABLE.search(text):
        raise Unfit(f"HTCondor has no way to take the {found[0]!r} in {text[:200]!r} as text")
    return MACRO.sub("$(DOLLAR)", text)


def _string(text: str) -> str:
    """Quote a ClassAd string. Backslashes are refused, since versions differ on what they mean."""
    if "\\" in text:
        raise Unfit(f"HTCondor has no way to take the backslash in {text[:200]!r} as text")
    return '"' + _text(text).replace('"', '\\"') + '"' if text else "undefined"

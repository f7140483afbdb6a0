"""Parsing and editing sbatch's arguments. A job's own override its other settings."""

import math
import re
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

MIB = 2**20
MAX_HOSTS = 1000
# The largest values that the database's columns hold.
MAX_BYTES, MAX_SECONDS = 10**18, 2**31 - 1
# With these, sbatch would do something other than queue one job here and return.
UNUSABLE = {"array", "wrap", "wait", "test-only", "external", "clusters", "help", "usage", "version"}
# sbatch refuses more than one of these.
MEMORY = {"mem", "mem-per-cpu", "mem-per-gpu"}
# Submit limits and closed partitions depend on these.
QUEUE = ("account", "partition", "qos", "constraint", "reservation", "licenses", "nodelist")

# The options of Slurm 22.05 to 26.05, as LONG or LONG:SHORT.
_WITH_VALUE = """
    account:A acctg-freq array:a autocomplete batch bb bbf begin:b chdir:D cluster-constraint clusters:M comment
    constraint:C container container-id container-type context core-spec:S cores-per-socket cpu-freq cpus-per-gpu
    cpus-per-task:c deadline delay-boot dependency:d distribution:m error:e exclude:x export export-file extra
    extra-node-info:B gid gpu-bind gpu-freq gpus:G gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint
    input:i job-name:J kill-on-invalid-dep licenses:L mail-type mail-user mcs-label mem mem-bind mem-per-cpu
    mem-per-gpu mem-update mincpus network nodefile:F nodelist:w nodes:N ntasks:n ntasks-per-core ntasks-per-gpu
    ntasks-per-node ntasks-per-socket ntasks-per-tres open-mode output:o partition:p power prefer priority profile
    qos:q reservation resources segment signal sockets-per-node switches thread-spec threads-per-core time:t time-min
    tmp tres-bind tres-per-task uid wait-all-nodes wckey wrap
"""
# These have no value, or one that must be joined to them.
_OTHERS = """
    consolidate-segments contiguous exclusive external get-user-env help:h hold:H ignore-pbs nice no-kill:k no-requeue
    oom-kill-step overcommit:O oversubscribe:s parsable propagate quiet:Q reboot requeue resv-ports spread-job
    spread-segments stepmgr test-only usage use-min-nodes verbose:v version:V wait:W
"""
WITH_VALUE = {word.partition(":")[0] for word in _WITH_VALUE.split()}
NAMES = WITH_VALUE | {word.partition(":")[0] for word in _OTHERS.split()}
SHORT = {word[-1]: word[:-2] for word in (_WITH_VALUE + _OTHERS).split() if ":" in word}
ALIASES = {"cluster": "clusters", "tasks-per-node": "ntasks-per-node"}


class Option(NamedTuple):
    # The long name. It is empty for a word that is no option, and left as written for an option that a site has added.
    name: str
    value: str | None
    words: tuple[str, ...]


def parse(flags: Sequence[str]) -> list[Option]:
    """Split arguments into options, as sbatch's getopt does."""
    options, rest = [], deque(flags)
    while rest:
        word = rest.popleft()
        if not word.startswith("-") or word in ("-", "--"):
            options.append(Option("", None, (word,)))
            continue
        if word.startswith("--"):
            written, equals, joined = word[2:].partition("=")
            name, value = _long_name(written), joined if equals else None
        else:
            name, value = SHORT.get(word[1], word[1]), word[2:] or None
            if value and name in NAMES - WITH_VALUE - {"no-kill"} and value[0] in SHORT:
                rest.appendleft(f"-{value}")
                word, value = word[:2], None
        if value is None and rest and (name in WITH_VALUE or (name not in NAMES and not rest[0].startswith("-"))):
            options.append(Option(name, rest[0], (word, rest.popleft())))
        else:
            options.append(Option(name, value, (word,)))
    return options


def _long_name(written: str) -> str:
    """Expand an abbreviation. Any prefix that only one option has stands for that option."""
    if written in NAMES or written in ALIASES:
        return ALIASES.get(written, written)
    matching = [name for name in NAMES if name.startswith(written)]
    return matching[0] if len(matching) == 1 else written


def why_unusable(flags: Sequence[str]) -> str:
    for option in parse(flags):
        flag = option.words[0]
        if option.name == "clusters":
            return f"the sbatch flag {flag} cannot be used: Swif asks only the cluster that the site's settings name"
        if option.name in UNUSABLE or flag == ":":
            return f"the sbatch flag {flag} cannot be used: an attempt is one batch job"
        # sbatch would run a stray word as the script, or take Swif's next flag for the missing value.
        if not option.name:
            return f"{flag!r} is among the sbatch flags, and is neither a flag nor the value of one"
        if option.value is None and option.name in WITH_VALUE:
            return f"the sbatch flag {flag} has no value"
    return ""


def queue(account: str, partition: str, constraint: str, flags: Sequence[str]) -> str:
    """Return a name for the jobs that meet the same submit limits, such as "partition=gpu qos=debug"."""
    asked = {"account": account, "partition": partition, "constraint": constraint}
    asked |= {option.name: option.value or "" for option in parse(flags)}
    return " ".join(f"{name}={asked[name]}" for name in QUEUE if asked.get(name)) or "the default partition"


def options_in(flags: Sequence[str]) -> set[str]:
    return {option.name for option in parse(flags)}


def split(flags: Sequence[str], name: str) -> tuple[str | None, list[str]]:
    return value(flags, name), without(flags, name)


def value(flags: Sequence[str], name: str) -> str | None:
    """Return the last value of the option with this long name, however it is spelled."""
    return next((option.value for option in reversed(parse(flags)) if option.name == name), None)


def without(flags: Sequence[str], *unwanted: str) -> list[str]:
    return [word for option in parse(flags) if option.name not in unwanted for word in option.words]


def seconds(text: str | None) -> int | None:
    """Parse Slurm's M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if not (found := re.fullmatch(r"(?:([0-9]{1,6})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text or "")):
        return None
    parts = [int(part) for part in found[2].split(":")]
    scales = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    total = int(found[1] or 0) * 86400 + sum(part * scale for part, scale in zip(parts, scales, strict=False))
    return min(total, MAX_SECONDS) or None


def size(text: str | None) -> int | None:
    """Parse one of Slurm's sizes, which are binary, and megabytes if they have no unit."""
    if not (found := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)([KMGT]?)B?", (text or "").upper())):
        return None
    return min(int(float(found[1]) * 1024 ** ("KMGT".index(found[2] or "M") + 1)), MAX_BYTES) or None


def cores(flags: Sequence[str]) -> int | None:
    return _count(value(flags, "cpus-per-task"))


def tasks(flags: Sequence[str]) -> int:
    """Return the number of tasks of a job on one node."""
    return _count(value(flags, "ntasks")) or _count(value(flags, "ntasks-per-node")) or 1


def gpus(flags: Sequence[str]) -> int:
    """Count a one-node job's GPUs of any type: gpu[:TYPE][:COUNT] in --gres, or [TYPE:]COUNT in the other flags."""

    def total(name: str, pattern: str = r"(?:.*:)?([0-9]{1,6})") -> int:
        items = (re.fullmatch(pattern, item) for item in (value(flags, name) or "").split(","))
        return sum(int(found[1] or 1) for found in items if found)

    gres = total("gres", r"(?:gres[:/])?gpu(?::[^:]+)??(?::([0-9]{1,6}))?")
    return total("gpus") or total("gpus-per-node") or total("gpus-per-task") * tasks(flags) or gres


def hosts(listed: str) -> list[str]:
    """Expand a list such as a,b[01-04,09]. Return nothing if it is malformed, or has more than MAX_HOSTS names."""
    names: list[str] = []
    for item in re.findall(r"(?:^|,)((?:[^,\[]|\[[0-9,-]*+\]?)*+)", listed):
        if not (found := re.fullmatch(r"([\w.-]+)(?:\[([0-9,-]+)\]([\w.-]*))?", item, re.ASCII)):
            return []
        if not found[2]:
            names.append(item)
        for span in found[2].split(",") if found[2] else ():
            first, _, last = span.partition("-")
            low, high = _count(first), _count(last or first)
            if low is None or high is None or len(names) + high - low >= MAX_HOSTS:
                return []
            names += [f"{found[1]}{number:0{len(first)}}{found[3]}" for number in range(low, high + 1)]
    return names if len(names) <= MAX_HOSTS else []


def _count(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[0-9]{1,9}", text) else None


def memory(flags: Sequence[str], cores_per_task: int) -> int | None:
    per_cpu = size(value(flags, "mem-per-cpu"))
    return min(per_cpu * cores_per_task, MAX_BYTES) if per_cpu else size(value(flags, "mem"))


def with_memory(flags: Sequence[str], ram_bytes: int | None, cores_per_task: int) -> list[str]:
    """Return flags that do not override `ram_bytes`. A request per CPU stays one, since it may cover several tasks."""
    per_cpu, others = split(without(flags, "mem"), "mem-per-cpu")
    if per_cpu and ram_bytes:
        others.append(f"--mem-per-cpu={math.ceil(ram_bytes / cores_per_task / MIB)}M")
    return others


def extended(flags: Sequence[str], more: Sequence[str]) -> list[str]:
    """Append flags. Later ones override earlier ones, but a node that was excluded stays excluded."""
    (old, others), (new, rest) = split(flags, "exclude"), split(more, "exclude")
    return [*others, *rest, f"--exclude={old},{new}"] if old and new else [*flags, *more]

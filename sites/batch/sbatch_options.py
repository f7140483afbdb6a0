"""Splitting sbatch's arguments into options, as its getopt does. The names are those of Slurm 22.05 to 26.05."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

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
    # The long name. It is empty for a word that is no option, and as it was written for one that a site has added.
    name: str
    value: str | None
    words: tuple[str, ...]


def parse(flags: Sequence[str]) -> list[Option]:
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
    """Any beginning that only one name has stands for it."""
    if written in NAMES or written in ALIASES:
        return ALIASES.get(written, written)
    matching = [name for name in NAMES if name.startswith(written)]
    return matching[0] if len(matching) == 1 else written

"""Turns the attributes of a <job> into the engine's resources and batch flags."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from functools import lru_cache

from workflows.errors import Invalid
from workflows.formats import values
from workflows.pipelines.formats import scalars

# SRS's schema says MB, but many files mean kB. No job asks for over 500 GB, or in kB for under 500 MB.
LEAST_KB = 500_000

# A bar separates options, except inside quotes or inside a word, as in -C a|b.
QUOTED_OR_BAR = re.compile(r"""("(?:\\.|[^"\\])*+"|'[^']*+'|\\.)|(?<![^\s|])\||\|(?![^\s|-])""")

COUNT = r"[0-9]+"
SIZE = r"[0-9]+([KMGTkmgt][Bb]?)?"
TIME = r"([0-9]+-)?[0-9]+(:[0-9]+){0,2}|(?i:infinite|unlimited)"
NAMES = r"\w[\w.,+@:/-]*"
HOSTS = r"[\w/.][\w.,/\[\]-]*"
GPUS = r"([\w.-]+:)?[0-9]+(,[\w.-]+:[0-9]+)*"
ANY = r"[^-].*"
# sbatch's options, with what their values look like: other batch systems use the same letters for other things.
# Options that would make anything but one job of this user, such as --array and --wait, are left out.
WITH_VALUE = {
    name: re.compile(pattern)
    for pattern, names in {
        COUNT: "-c --cpus-per-task -n --ntasks -S --core-spec --thread-spec --mincpus --cpus-per-gpu --ntasks-per-node "
        "--ntasks-per-core --ntasks-per-socket --ntasks-per-gpu --sockets-per-node --cores-per-socket "
        "--threads-per-core --wait-all-nodes --segment",
        SIZE: "--mem --mem-per-cpu --mem-per-gpu --tmp",
        TIME: "-t --time --time-min --delay-boot",
        NAMES: "-A --account -p --partition -q --qos -L --licenses --reservation --wckey --mcs-label",
        HOSTS: "-w --nodelist -x --exclude",
        GPUS: "-G --gpus --gpus-per-node --gpus-per-socket --gpus-per-task",
        r"[\w\[(!][\w.,:&|*\[\]()!+-]*": "-C --constraint --prefer",
        r"[0-9]+[kKmM]?(-[0-9]+[kKmM]?)?": "-N --nodes",
        r"[0-9*-]+(:[0-9*-]+){0,2}": "-B --extra-node-info",
        r"(after|singleton).*": "-d --dependency",
        r"(block|cyclic|arbitrary|plane|\*).*": "-m --distribution",
        r"([0-9]|now|today|tomorrow|midnight|noon|fika|teatime).*": "-b --begin --deadline",
        ANY: "-J --job-name -o --output -e --error -i --input -D --chdir -F --nodefile --bb --bbf --comment --cpu-freq "
        "--container --export --export-file --gres --gres-flags --gpu-bind --gpu-freq --hint --kill-on-invalid-dep "
        "--mail-type --mail-user --mem-bind --network --open-mode --power --priority --profile --signal --switches "
        "--acctg-freq --cluster-constraint --extra --tres-bind --tres-per-task",
    }.items()
    for name in names.split()
}
# The value of these is optional, and so must follow an equals sign.
MAYBE_WITH_VALUE = {"--exclusive", "--nice", "--propagate", "--get-user-env", "--no-kill"}
WITHOUT_VALUE = {
    *("-H", "--hold", "-k", "-O", "--overcommit", "-s", "--oversubscribe", "--contiguous", "--ignore-pbs"),
    *("--requeue", "--no-requeue", "--parsable", "--reboot", "--spread-job", "--use-min-nodes"),
}


def settings(attributes: Mapping[str, str], policy: str, takes_sbatch_flags: bool) -> tuple[dict[str, object], str]:
    """Return the site job's settings, and a note on dropped options. `policy` is the site's foreign_options."""
    readers: values.Readers = {
        **dict.fromkeys(("maxWallClock", "maxCPU"), _seconds),
        **dict.fromkeys(("queue", "allocationGroup"), values.line),
        "maxMemory": _bytes,
        "batchOptions": lambda text: values.line(re.sub(r"[\t\r\n]", " ", text), values.MAX_PATH),
    }
    found = values.fields({key: attributes.get(key, "").strip() or None for key in readers}, readers)
    flags, note = _flags(found.get("batchOptions", ""), policy, takes_sbatch_flags)
    return {
        "time_secs": found.get("maxWallClock") or found.get("maxCPU") or None,
        "ram_bytes": found.get("maxMemory") or None,
        "partition": found.get("queue", ""),
        "account": found.get("allocationGroup", ""),
        "batch_flags": list(flags),
    }, note


def _amount(text: str, unit: str) -> float:
    if isinstance(amount := scalars.typed(text), str) or not 0 <= amount <= values.MAX_INT:
        raise Invalid(f"must be a number of {unit} between 0 and {values.MAX_INT}, not {values.show(text)}")
    return amount


def _seconds(text: str) -> int:
    return math.ceil(_amount(text, "seconds"))


def _bytes(text: str) -> int:
    amount = _amount(text, "MB")
    return math.ceil(amount * (2**10 if amount >= LEAST_KB else 2**20))


@lru_cache(maxsize=256)
def _flags(options: str, policy: str, takes_sbatch_flags: bool) -> tuple[Sequence[str], str]:
    shown = repr(" ".join(options.split())[:200])
    try:
        words = [word for word in shlex.split(QUOTED_OR_BAR.sub(lambda found: found[1] or " ", options)) if word]
    except ValueError:
        if policy == "pass" and takes_sbatch_flags:
            raise Invalid(f"batchOptions {shown}: a quote is not closed") from None
        words, foreign = [options], "a quote is not closed"
    else:
        foreign = _why_foreign(words)
    if not words:
        return (), ""
    if foreign and policy == "refuse":
        raise Invalid(f"batchOptions {shown} are not Slurm's ({foreign}), and the site's foreign_options is refuse")
    if not takes_sbatch_flags:
        return (), f"batchOptions {shown} were dropped: the site's batch system takes none"
    if policy == "drop-all":
        return (), f"batchOptions {shown} were dropped: the site's foreign_options is drop-all"
    if foreign and policy != "pass":
        return (), f"batchOptions {shown} were dropped: they are not Slurm's ({foreign})"
    return words, ""


def _why_foreign(words: Sequence[str]) -> str:
    rest = iter(words)
    for word in rest:
        name, attached, value = word.partition("=") if word.startswith("--") else (word[:2], word[2:], word[2:])
        if word in WITHOUT_VALUE or name in MAYBE_WITH_VALUE:
            continue
        if name not in WITH_VALUE:
            return f"{values.show(word)} is not an sbatch option that Swif can use"
        if not WITH_VALUE[name].fullmatch(value := value if attached else next(rest, "")):
            return f"{name} cannot be {values.show(value)}" if value else f"{name} has no value"
    return ""

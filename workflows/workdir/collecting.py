"""Finding the outputs that attempts have made."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sites.models import Login
from sites.shells import call
from transfers.queue import Wanted
from workflows.models import Attempt
from workflows.workdir import ask

# What list_outputs in outputs.sh prints: for each output's index, and for "link", the sizes by path.
Sizes = dict[str, dict[str, int]]


@dataclass
class Harvest:
    files: list[Wanted] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    # The compute node saw more than we do, as happens for a while on a network file system.
    lagging: bool = False


def output_arguments(outputs: Sequence[Mapping[str, Any]]) -> list[str]:
    return [word for output in outputs for word in ("glob" if output.get("wildcard") else "file", output["local"])]


def collect(login: Login, attempts: Sequence[Attempt], inputs: Mapping[int, Collection[str]]) -> dict[int, Harvest]:
    """`inputs` gives each attempt's input names: a pattern does not match their links."""
    with_outputs = [attempt for attempt in attempts if attempt.job.outputs]
    calls = [call("outputs", each.id, each.directory, *output_arguments(each.job.outputs)) for each in with_outputs]
    listings = {(kind, int(attempt_id)): rows for kind, attempt_id, *rows in ask(login.shell(), calls)}
    harvests = {attempt.id: Harvest() for attempt in attempts}
    for attempt in with_outputs:
        found = _sizes(listings["found", attempt.id])
        harvests[attempt.id] = _harvest(attempt, found, inputs.get(attempt.id, ()))
        harvests[attempt.id].lagging = ("seen", attempt.id) not in listings or any(
            found[index].get(path, -1) < size
            for index, files in _sizes(listings["seen", attempt.id]).items()
            for path, size in files.items()
        )
    return harvests


def _sizes(listing: list[str]) -> Sizes:
    sizes: Sizes = defaultdict(dict)
    for row in listing:
        if found := re.fullmatch(r"(\w+) (-1|[0-9]{1,18}) (.+)", row, re.DOTALL):
            sizes[found[1]][posixpath.normpath(found[3])] = int(found[2])
    return sizes


def _harvest(attempt: Attempt, sizes: Sizes, inputs: Collection[str]) -> Harvest:
    harvest = Harvest()
    for position, output in enumerate(attempt.job.outputs):
        files = sizes[str(position)]
        if not files and not output.get("wildcard") and not output.get("optional"):
            harvest.missing.append(output["local"])
        for path, size in files.items():
            if size >= 0 and not (output.get("wildcard") and path in inputs and path in sizes["link"]):
                local = f"{attempt.directory}/{path}"
                harvest.files.append(Wanted(attempt.id, attempt.login_id, local, _destination(output, path), size))
    harvest.files = list(dict.fromkeys(harvest.files))
    return harvest


def _destination(output: Mapping[str, Any], path: str) -> str:
    remote, declared = output["remote"], posixpath.normpath(output["local"])
    if output.get("wildcard"):
        return posixpath.join(remote, path)
    if remote.endswith("/"):
        remote += posixpath.basename(declared)
    # What follows the declared name is the path of a file inside an output that is a directory.
    return remote + path.removeprefix(declared)

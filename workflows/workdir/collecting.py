"""Finding the outputs that attempts have made."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sites.models import Login
from sites.shells import call
from transfers.queue import Wanted
from workflows.models import Attempt
from workflows.workdir import ask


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
        found, seen = listings["found", attempt.id], listings.get(("seen", attempt.id))
        harvests[attempt.id] = _harvest(attempt, found, inputs.get(attempt.id, ()))
        harvests[attempt.id].lagging = seen is None or not set(seen) <= set(found)
    return harvests


def _harvest(attempt: Attempt, listing: list[str], inputs: Collection[str]) -> Harvest:
    sizes: dict[str, dict[str, str]] = defaultdict(dict)
    for row in listing:
        index, size, path = row.split(" ", 2)
        sizes[index][posixpath.normpath(path)] = size
    harvest = Harvest()
    for position, output in enumerate(attempt.job.outputs):
        files = sizes[str(position)]
        if not files and not output.get("wildcard") and not output.get("optional"):
            harvest.missing.append(output["local"])
        for path, size in files.items():
            is_input = path in inputs and path in sizes["link"]
            if size == "-" or (output.get("wildcard") and (is_input or path.split("/")[0] in ("..", ".swif"))):
                continue
            local = f"{attempt.directory}/{path}"
            harvest.files.append(Wanted(attempt.id, attempt.login_id, local, _destination(output, path), int(size)))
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

"""Finds the outputs that attempts have made, checks them, and works out where each file goes."""

import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from sites.models import Login
from sites.shells import call, library
from sites.shells.detached import without_comments
from transfers import names
from transfers.queue import Wanted
from workflows import plugins
from workflows.errors import Invalid
from workflows.formats import values
from workflows.formats.values import Json
from workflows.models import Attempt, Job, Problem
from workflows.problems import causes
from workflows.state.states import Failure
from workflows.workdir import ask, results

BEGINS, FAILS = "swif: running the check", "swif: the check ended with code"
NOT_RUN = "Its check did not run to its end"
ROW = re.compile(r"(\w+) ([0-9]{1,18}) (.+)", re.DOTALL)


@dataclass
class FoundOutputs:
    files: list[Wanted] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    # A message for each output that is below its minimum size.
    small: list[str] = field(default_factory=list)
    # The exit code of the job's check, if that has run.
    check_code: int | None = None
    # What is wrong with the outputs that were added at run time.
    error: str = ""
    # The compute node saw more than we do, as happens for a while on a network file system.
    lagging: bool = False
    results: str = ""

    @property
    def is_explained_by_logs(self) -> bool:
        return bool(self.missing or self.check_code)


class Listing:
    """The rows that list_outputs in outputs.sh printed, with their paths made absolute."""

    def __init__(self, directory: str, rows: Sequence[str]) -> None:
        self.added: dict[int, str] = {}
        self.files: dict[int, list[str]] = defaultdict(list)
        self.links: set[str] = set()
        self.sizes: dict[str, int] = {}
        self.check_code: int | None = None
        for row in rows:
            if not (found := ROW.fullmatch(row)):
                continue
            kind, number, path = found[1], int(found[2]), _join(directory, found[3])
            if kind == "added":
                self.added[number] = found[3]
            elif kind == "file":
                self.files[number].append(path)
            elif kind == "checked":
                self.check_code = number
            elif kind == "link":
                self.links.add(path)
            else:
                self.sizes[path] = number


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names[:10]) + (f" (and {len(names) - 10} more)" if len(names) > 10 else "")


def output_arguments(outputs: Sequence[Json]) -> list[str]:
    return [word for output in outputs for word in ("glob" if output.get("wildcard") else "file", output["local"])]


def collect(
    login: Login, attempts: Sequence[Attempt], inputs: Mapping[int, Collection[str]]
) -> dict[int, FoundOutputs]:
    """Return the outputs of as many attempts as fit in one reply, by attempt id.

    `inputs` gives each attempt's input names, so that a pattern does not match the links to them.
    """
    calls = [call("outputs", each.id, each.directory, *output_arguments(each.job.outputs)) for each in attempts]
    replies: dict[tuple[str, int], list[str]] = {}
    sizes = {}
    for kind, number, *rows in ask(login.shell(), [*calls, "sizes"], exact=True):
        if kind == "size":
            sizes[_join("/", rows[0])] = int(number)
        else:
            replies.setdefault((kind, int(number)), []).extend(rows)
    collected, with_results = {}, []
    for attempt in (each for each in attempts if ("found", each.id) in replies):
        listing, seen = (Listing(attempt.directory, replies.get((kind, attempt.id), [])) for kind in ("found", "seen"))
        listing.sizes = sizes
        found = collected[attempt.id] = _match_outputs(attempt, listing, inputs.get(attempt.id, ()))
        found.check_code = seen.check_code if listing.check_code is None else listing.check_code
        takes_results = plugins.of(attempt.workflow).takes_results
        if ("seen", attempt.id) not in replies:
            job = attempt.job
            found.lagging = bool(job.outputs or job.check_command or listing.added or takes_results)
        else:
            smaller = any(listing.sizes.get(path, -1) < size for path, size in seen.sizes.items())
            found.lagging = smaller or len(listing.added) < len(seen.added)
        if takes_results and listing.sizes.get(_join(attempt.directory, ".swif/results")):
            with_results.append(attempt)
    texts = results.read(login, with_results)
    for attempt in with_results:
        if attempt.id in texts:
            collected[attempt.id].results = texts[attempt.id]
        else:
            del collected[attempt.id]
    return collected


def _match_outputs(attempt: Attempt, listing: Listing, inputs: Collection[str]) -> FoundOutputs:
    found = FoundOutputs()
    outputs = dict(enumerate(attempt.job.outputs))
    for index, line in listing.added.items():
        try:
            outputs |= {index: _read_added(line)} if line.strip() else {}
        except Invalid as error:
            found.error = f"Line {index - len(attempt.job.outputs) + 1} of __swif_outfiles__: {error}"
    # Match by the directory's last component, since an added output's path has its symbolic links resolved.
    number = f"/{posixpath.basename(attempt.directory)}/"
    input_links = {path for path in listing.links for name in _after(path, number) if name in inputs}
    redirected = {(local, old): new for local, old, new in attempt.redirected or ()}
    for index, output in outputs.items():
        paths = listing.files[index]
        if not paths and not output.get("wildcard") and not output.get("optional"):
            found.missing.append(names.readable(output["local"]))
        place = _join(attempt.directory, output.get("place", "."))
        taken = (path for path in paths if not (output.get("wildcard") and path in input_links))
        sizes = {path: listing.sizes[path] for path in taken if path in listing.sizes}
        for path, size in sizes.items():
            remote = _destination(output, place, path)
            remote = redirected.get((path, remote), remote)
            found.files.append(Wanted(attempt.id, attempt.login_id, attempt.storage_id, path, remote, size))
        if output.get("min_bytes") and (paths or output.get("wildcard")):
            found.small += _too_small(output, place, sizes)
    found.files = list(dict.fromkeys(found.files))
    return found


def _too_small(output: Json, place: str, sizes: Mapping[str, int]) -> list[str]:
    """Check each file of a pattern or a directory against the minimum size. There must be at least one file."""
    least = output["min_bytes"]
    if not sizes and not output.get("optional"):
        return [f"{output['local']} has no file of at least {least} bytes"]
    return [
        f"{names.readable(path.removeprefix(f'{place}/'))} has {size} bytes and needs {least}"
        for path, size in sizes.items()
        if size < least
    ]


def _after(path: str, part: str) -> list[str]:
    return [path[found.end() :] for found in re.finditer(re.escape(part), path)]


def _read_added(line: str) -> Json:
    local, *rest = line.split("\t")
    if not local or len(rest) not in (1, 2):
        raise Invalid("expected LOCAL, a tab, and REMOTE")
    return {
        "local": local.removeprefix("match:"),
        "wildcard": local.startswith("match:"),
        "remote": _uri(rest[0]),
        "place": rest[1] if rest[1:] else ".",
    }


def _uri(text: str) -> str:
    return values.uri(text, "") if names.is_text(text) else names.unescape(values.uri(names.escape(text), ""))


def _destination(output: Json, place: str, path: str) -> str:
    remote, local = output["remote"], output["local"]
    if output.get("wildcard"):
        # A pattern that reaches out of its place keeps only the directories from its first wildcard on.
        if local.startswith("/") or ".." in local.split("/"):
            fixed = takewhile(lambda part: not re.search(r"[*?[]", part), local.split("/")[:-1])
            place = _join(place, "/".join(fixed) or "/")
        return posixpath.join(remote, path.removeprefix(place).lstrip("/"))
    declared = _join(place, local)
    if remote.endswith("/"):
        remote += posixpath.basename(declared)
    # What follows the declared name is the path of a file inside an output that is a directory.
    return remote + path.removeprefix(declared)


def _join(directory: str, path: str) -> str:
    """Join paths without normpath: with symbolic links, a/../b need not be b."""
    whole = path if path.startswith("/") else f"{directory}/{path}"
    return "/" + "/".join([part for part in whole.split("/") if part not in ("", ".")])


def check_launcher(job: Job) -> str:
    """Return the text of .swif/launch for a job that has a check command."""
    variables = {"check": job.check_command, "contained": "yes" * bool(job.image), "begins": BEGINS, "fails": FAILS}
    lines = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    return "\n".join([*lines, without_comments(library("workflows.workdir", "check.sh"))])


def check_problem(attempt: Attempt, found: FoundOutputs, stderr: str) -> Failure | None:
    """Return the problem, if any. One blessing waives both kinds, so a failed check also names the small files."""
    if attempt.waive_checks:
        return None
    small = f"Too small: {some_of(found.small)}" if found.small else ""
    if not attempt.job.check_command or found.check_code == 0:
        # The cause is the same however many files are too small.
        code = Problem.SWIF_SMALL_OUTPUT.value
        return (code, small, causes.of_problem(code, f"Too small: {found.small[0]}")) if small else None
    details = NOT_RUN
    if found.check_code is not None:
        output = stderr.rpartition(f"{BEGINS}\n")[2].partition(FAILS)[0]
        line = causes.telling_line(output, "") or output.strip().rpartition("\n")[2][: causes.LONGEST_LINE]
        details = f"Its check failed with code {found.check_code}{line and f': {line}'}"
    code = Problem.SWIF_CHECK_FAIL.value
    return code, details + (small and f". {small}"), causes.of_problem(code, details)

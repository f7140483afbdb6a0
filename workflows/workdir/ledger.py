"""A workflow's ledger: two hidden files among its logs, from which a restored database learns what was done since.

One has an entry for each attempt, written before submission. The other has the attempt's end, written before its
directory is removed. Dispatch writes the first and reap the second, so no two loops append to one file.

An entry is a line of five words, which is all that 0.1.0 wrote and reads, and then a line of "+" and a JSON object. An
end is the batch job's name and a packed `End`. Other lines are skipped, as a full disk may leave half a line.
"""

import base64
import json
import posixpath
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from django.db.models.functions import Length
from django.utils import timezone

from sites.db.chunks import chunks, grouped
from sites.errors import SiteFault
from sites.models import Login, slug
from sites.shells import call
from sites.storage import serials
from transfers.models import Transfer
from workflows import plugins
from workflows.models import Attempt, AttemptState, Job, JobState, Results, Workflow
from workflows.workdir import ask, records

ENTRY = re.compile(rb"(\d{1,10}) (\d{1,18}) (\d{1,18}) (\d{1,18}) ([\w.+-]{1,100})")
END = re.compile(rb"([\w.+-]{1,100}) ([A-Za-z0-9+/=]+)")
NAME = re.compile(r"\.ledger-\d+-(\d{1,10})")
ENDS = ".ends"
PIECE_BYTES = 4 * 2**20
# One pass records about this much of the attempts' results and outputs.
END_BYTES_PER_PASS = 10 * 10**6
# The fields that an end keeps, of the attempt and of its transfers.
FACTS, TIMES = ("batch_id", "exit_code", "nodes", "cpu_secs", "max_rss_bytes"), ("started_at", "ended_at")
OF_OUTPUT = ("local", "remote", "escaped", "size", "checksum")
# The fields of an attempt that `calls_to_end` reads.
NEEDED = [
    *(*FACTS, *TIMES, "root", "batch_name", "state", "blessed", "submitted_at", "job__state", "job__superseded"),
    "workflow_id",
]


@dataclass(frozen=True)
class Details:
    at: float
    login_id: int
    # These four describe the job. See Plugin.job_identities for `part` and `key`.
    added_at: float | None
    execution: int
    part: str
    key: str
    # These describe the job's previous attempt.
    state_before: str = ""
    problem_before: str = ""
    exit_code_before: int | None = None


@dataclass(frozen=True)
class Entry:
    at: datetime
    job_id: int
    attempt_id: int
    storage_id: int
    batch_name: str
    details: Details | None = None

    @property
    def job_slug(self) -> str:
        return self.batch_name.rpartition(".")[0]


@dataclass(frozen=True)
class End:
    DONE, ABANDONED, FAILED, UNSENT = "done", "abandoned", "failed", "unsent"

    at: float
    login_id: int
    how: str
    blessed: bool = False
    # Fields of the attempt: plain ones, and times in seconds.
    facts: dict[str, str | float | None] = field(default_factory=dict)
    times: dict[str, float] = field(default_factory=dict)
    # Each has the fields OF_OUTPUT of an output's transfer.
    outputs: list[list[str | int]] = field(default_factory=list)
    # The attempt's Results row, in base64.
    results: str = ""

    def pack(self) -> bytes:
        # Most of the time for a short text would go into clearing the tables of the default memory level.
        packer = zlib.compressobj(1, memLevel=4)
        return packer.compress(json.dumps(vars(self)).encode()) + packer.flush()

    @classmethod
    def unpack(cls, packed: bytes) -> "End":
        return cls(**json.loads(zlib.decompress(packed)))


def path_of(login: Login, root: str, workflow: Workflow) -> str:
    # A workflow that a restore has lost may have had the same name and id.
    name = f".ledger-{workflow.id}-{workflow.created_at.timestamp():.0f}"
    return f"{login.logs_under(root)}/{slug(workflow.name)}/{name}"


def paths_of(login: Login, root: str, workflow: Workflow) -> list[str]:
    """Return the ledger's paths. It is kept twice, since users delete logs, and centres purge roots."""
    among_logs = path_of(login, root, workflow)
    return [among_logs, f"{root}/.swif/ledgers/{posixpath.basename(among_logs)}"]


def added_at(job: Job) -> float | None:
    return job.added_at.timestamp() if job.added_at else None


def calls_to_note(login: Login, attempts: Sequence[Attempt]) -> list[str]:
    """Return the shell calls that add entries for attempts that are about to be submitted."""
    if not attempts:
        return []
    now, lines, identities = timezone.now().timestamp(), defaultdict(list), dict[int, tuple[str, str]]()
    for workflow in {each.workflow for each in attempts}:
        jobs = [each.job for each in attempts if each.workflow_id == workflow.id]
        identities |= plugins.of(workflow).job_identities(jobs)
    earlier = Attempt.objects.filter(job_id__in=[each.job_id for each in attempts if each.number > 1])
    before = {row[:2]: row[2:] for row in earlier.values_list("job_id", "number", "state", "problem", "exit_code")}
    for each in attempts:
        (part, key), last = identities[each.job_id], before.get((each.job_id, each.number - 1), ("", "", None))
        details = Details(now, login.id, added_at(each.job), each.execution, part, key, *last)
        words = f"{int(now)} {each.job_id} {posixpath.basename(each.directory)} {each.storage_id} {each.batch_name}"
        lines[each.root, each.workflow].append(f"{words}\n+{json.dumps(vars(details))}\n")
    return _calls(login, attempts, lines)


def calls_to_end(login: Login, attempts: Sequence[Attempt], *, left: bool = False) -> tuple[list[str], list[Attempt]]:
    """Return the calls that record the ends of as many attempts as fit in a pass, and those attempts.

    `left` means that the attempts have moved to another site, and so never ran here.
    """
    delivered = Transfer.objects.filter(direction=Transfer.Direction.OUTPUT, state=Transfer.State.DONE).order_by("id")
    done = [] if left else [each.id for each in attempts if each.state == AttemptState.DONE]
    rows = delivered.filter(attempt_id__in=done).values_list("attempt_id", *OF_OUTPUT)
    outputs = grouped((id, file) for id, *file in rows)
    packed = _results(done)
    now, lines, taken, size = timezone.now().timestamp(), defaultdict(list), [], 0
    for attempt in attempts:
        if size > END_BYTES_PER_PASS or packed.get(attempt.id, b"") is None:
            break
        taken.append(attempt)
        if attempt.root and not attempt.workflow.deleted:
            end = End(now, login.id, End.UNSENT)
            if attempt.submitted_at and not left:
                end = _end_of(attempt, end, outputs[attempt.id], packed.get(attempt.id) or b"")
            size += len(line := f"{attempt.batch_name} {base64.b64encode(end.pack()).decode()}\n")
            lines[attempt.root, attempt.workflow].append(line)
    return _calls(login, [each for each in taken if each.root], lines, ENDS) if lines else [], taken


def _results(attempt_ids: Collection[int]) -> dict[int, bytes | None]:
    """Return the packed results by attempt id, with None for those that do not fit in this pass."""
    rows = Results.objects.filter(attempt_id__in=attempt_ids)
    sizes, budget = dict(rows.values_list("attempt_id", Length("packed"))), END_BYTES_PER_PASS
    fitting = [id for id in attempt_ids if id in sizes and (budget := budget - sizes[id]) + sizes[id] > 0]
    return dict.fromkeys(sizes) | {row.attempt_id: bytes(row.packed) for row in rows.filter(attempt_id__in=fitting)}


def _end_of(attempt: Attempt, end: End, outputs: list[list[str | int]], packed: bytes) -> End:
    facts = {name: getattr(attempt, name) for name in FACTS}
    times = {name: at.timestamp() for name in TIMES if (at := getattr(attempt, name))}
    if attempt.state == AttemptState.DONE:
        results = base64.b64encode(packed).decode()
        return End(end.at, end.login_id, End.DONE, attempt.blessed, facts, times, outputs, results)
    abandoned = attempt.job.state == JobState.ABANDONED and not attempt.job.superseded
    return replace(end, how=End.ABANDONED if abandoned else End.FAILED, facts=facts, times=times)


def _calls(
    login: Login, attempts: Iterable[Attempt], lines: Mapping[tuple[str, Workflow], list[str]], suffix: str = ""
) -> list[str]:
    """Return the calls that append the lines, which are given by root and workflow."""
    appending = [
        call("append", path + suffix, "".join(["\n", *own]))
        for (root, workflow), own in lines.items()
        for path in paths_of(login, root, workflow)
    ]
    return [*serials.calls_to_raise(login, {each.root for each in attempts}), *appending]


def files(login: Login, paths: Iterable[str]) -> dict[str, Iterable[bytes]]:
    """Return the lines of the files that exist. Small files are read together, and a large one lazily."""
    calls = [call("stamp", *chunk) for chunk in chunks(paths, 100)]
    sizes = {path: int(stamp.split()[0]) for _, path, stamp in ask(login.shell(), calls)}
    small, budget = [], 4 * PIECE_BYTES
    for path in sorted(sizes, key=sizes.__getitem__):
        if (budget := budget - sizes[path]) > 0:
            small.append(path)
    replies = ask(login.shell(), [call("read_log", path, 0, sizes[path]) for path in small])
    if len(replies) != len(small):
        raise SiteFault(f"a ledger cannot be read, such as {small[0]}")
    read = {path: base64.b64decode(reply[2]).split(b"\n")[:-1] for path, reply in zip(small, replies, strict=True)}
    return {path: read[path] if path in read else _lines(login, path) for path in sizes}


def _lines(login: Login, path: str) -> Iterator[bytes]:
    offset, rest = 0, b""
    while (found := records.read_file(login, path, offset, PIECE_BYTES)) and found[2]:
        *lines, rest = (rest + found[2]).split(b"\n")
        yield from lines
        offset += len(found[2])
    if found is None:
        raise SiteFault(f"the ledger {path} cannot be read")


def entries(lines: Iterable[bytes]) -> Iterator[Entry]:
    entry = None
    for line in lines:
        if entry and line.startswith(b"+"):
            with suppress(ValueError, TypeError, OverflowError):
                details = Details(**json.loads(line[1:]))
                entry = replace(entry, at=datetime.fromtimestamp(details.at, UTC), details=details)
        elif found := ENTRY.fullmatch(line):
            if entry:
                yield entry
            at, job_id, attempt_id, storage_id = map(int, found.groups()[:4])
            entry = Entry(datetime.fromtimestamp(at, UTC), job_id, attempt_id, storage_id, found[5].decode())
    if entry:
        yield entry


def ends(lines: Iterable[bytes], wanted: Callable[[str], bool]) -> Iterator[tuple[str, End]]:
    for found in filter(None, map(END.fullmatch, lines)):
        if wanted(name := found[1].decode()):
            with suppress(ValueError, TypeError, zlib.error):
                yield name, End.unpack(base64.b64decode(found[2]))


def of_other_workflows(login: Login, roots: Collection[str], known: Sequence[Workflow], since: datetime) -> list[str]:
    """Return the slugs of the workflows, other than the known ones, that were created since then and ran here."""
    older, start = {slug(each.name) for each in known if each.created_at < since}, int(since.timestamp())
    listed = ask(login.shell(), [f"{call('stamp', f'{top}/')}*/" for top in set(map(login.logs_under, roots))])
    recent = [path for _, path, stamp in listed if int(stamp.split()[1]) >= start and path.split("/")[-2] not in older]
    paths = {path for _, path, _ in ask(login.shell(), [f"{call('stamp', each)}.ledger-*" for each in recent])}
    paths -= {path_of(login, root, workflow) for root in roots for workflow in known}
    named = (path.split("/")[-2:] for path in paths)
    return sorted({name for name, file in named if (found := NAME.fullmatch(file)) and int(found[1]) >= start})

"""Reads what a wrapper and its job left: the start and end records, and the logs. A job can write anything there."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from sites.batch.sbatch_flags import MAX_BYTES
from sites.db.chunks import chunks
from sites.errors import SiteFault
from sites.models import Login
from sites.shells import call, last_line
from sites.storage.disks import is_full
from workflows.models import Attempt
from workflows.workdir import ask, marker_directory

# The optional lines are those that the wrapper of 0.1.0 did not write.
START = re.compile(
    r"batch_id=([\w.]{1,64})\nhost=([\w.-]{0,255})\ntime=(\d{1,10})\n"
    r"(heartbeat=\d+\n)?(?:granted=((?:\d{0,10},){4}\d{0,10})\n)?",
    re.ASCII,
)
# `times` prints the wrapper's own user and system time, then its children's.
END = re.compile(
    r"batch_id=([\w.]{1,64})\nexit_code=(\d{1,3})\ntime=(\d{1,10})\n(?:whole=(yes)?\nclean=(yes)?\n)?"
    r"times=.*\n(\d{1,9})m(\d{1,2}[.,]\d+)s (\d{1,9})m(\d{1,2}[.,]\d+)s\n"
    r"(?:verdict=(COMPLETED|FAILED|CANCELLED|TIMEOUT|OUT_OF_MEMORY)\n)?",
    re.ASCII,
)
HEARTBEAT_SECONDS = 20
# Slurm gives a job without a time limit a year.
NO_TIME_LIMIT = 365 * 86400
# Enough of a log's end to hold the error above a long stack trace.
LOG_TAIL_BYTES = 32_000
# What one reply may hold of logs, well within a shell's limit.
LOG_BYTES_PER_REPLY = 20 * 10**6


@dataclass
class Records:
    # The batch job that took the lock, and so the only one whose end counts.
    batch_id: str = ""
    host: str = ""
    started_at: datetime | None = None
    ended_at: datetime | None = None
    exit_code: int | None = None
    cpu_secs: float | None = None
    max_rss_bytes: int | None = None
    granted_ram_bytes: int | None = None
    granted_time_secs: int | None = None
    has_heartbeat: bool = False
    # The command left no process behind.
    whole: bool = False
    # The command also exited with 0, got no signal, and lost no process to the out-of-memory killer.
    clean: bool = False
    # How an attempt in a bundle ended, in the batch system's words. No process of it is left.
    verdict: str = ""


@dataclass(frozen=True)
class LogTails:
    batch_log: str = ""
    stderr: str = ""
    stdout: str = ""


def read_markers(
    login: Login, roots: Iterable[str], awaited: Sequence[Attempt], seconds: float
) -> tuple[dict[str, str], dict[int, Records]]:
    """Return the directory of each marker, <attempt>.start or <attempt>.end, that wrappers have left.

    First wait, for up to that many seconds, until one of the `awaited` attempts has ended. Return their records too.
    """
    directories = [marker_directory(root, login.id) for root in roots]
    ends = [f"{marker_directory(each.root, login.id)}/{each.id}.end" for each in awaited]
    calls = [call("await_any", round(seconds * 1000), *ends)] if ends else []
    # The records are read last, so they are at least as new as the markers.
    calls += [*(call("news", directory) for directory in directories), *_calls_for_records(awaited)]
    replies = ask(login.shell(), calls)
    markers = {
        name: directory
        for directory, names in zip(directories, replies[: len(directories)], strict=True)
        for name in names
        if re.fullmatch(r"[0-9]{1,18}\.(start|end)", name)
    }
    return markers, _parse_all(replies[len(directories) :])


def clear_markers(login: Login, markers: Mapping[str, str]) -> None:
    paths = (f"{directory}/{name}" for name, directory in markers.items())
    ask(login.shell(), [call("rm", "-f", *chunk) for chunk in chunks(paths, 100)])


def read_batch_id(login: Login, marker: str) -> str:
    """Return the id of the bundle that left this marker of a start, or ""."""
    text = (read_file(login, marker, 0, 64) or (0, 0, b""))[2].decode(errors="replace")
    return text if re.fullmatch(r"[\w.]+", text, re.ASCII) else ""


def read_records(login: Login, attempts: Sequence[Attempt]) -> dict[int, Records]:
    return _parse_all(ask(login.shell(), _calls_for_records(attempts)))


def _calls_for_records(attempts: Sequence[Attempt]) -> list[str]:
    return [call("records", attempt.id, attempt.directory) for attempt in attempts]


def _parse_all(replies: Iterable[Sequence[str]]) -> dict[int, Records]:
    return {int(attempt_id): _parse(*texts) for attempt_id, *texts in replies}


def seal(login: Login, attempts: Sequence[Attempt]) -> set[int]:
    """Take the wrappers' locks. Return the ids of the attempts that are thereby proven never to run."""
    errors = dict(ask(login.shell(), [call("seal", each.id, each.directory) for each in attempts]))
    if full := next(filter(is_full, errors.values()), ""):
        raise SiteFault(f"the disk is full: {last_line(full)}")
    return {int(id) for id, error in errors.items() if not error}


def take_heartbeats(login: Login, attempts: Sequence[Attempt]) -> set[int]:
    """Return the ids of the attempts with a heartbeat since the last call, and tell cancelled ones to stop."""
    calls = [call("take_heartbeat", each.id, each.directory, "stop" * each.cancel_requested) for each in attempts]
    return {int(id) for (id,) in ask(login.shell(), calls)}


def _parse(start_record: str, end_record: str, peak: str) -> Records:
    records = Records()
    if start := START.match(start_record):
        records = Records(start[1], start[2], datetime.fromtimestamp(int(start[3]), UTC), has_heartbeat=bool(start[4]))
        per_node, per_cpu, cpus, begins, ends = (int(number or 0) for number in (start[5] or ",,,,").split(","))
        records.granted_ram_bytes = min((per_node or per_cpu * cpus) * 2**20, MAX_BYTES) or None
        records.granted_time_secs = ends - begins if 0 < ends - begins < NO_TIME_LIMIT else None
    if (end := END.match(end_record)) and records.batch_id in ("", end[1]):
        user_minutes, user, system_minutes, system = (float(number.replace(",", ".")) for number in end.groups()[5:9])
        records.batch_id = end[1]
        records.exit_code = int(end[2])
        records.whole, records.clean = bool(start and end[4]), bool(start and end[5])
        records.verdict = end[10] or ""
        records.ended_at = datetime.fromtimestamp(int(end[3]), UTC)
        records.cpu_secs = round(60 * (user_minutes + system_minutes) + user + system, 3)
    if sampled := re.fullmatch(r"([0-9]{1,12})(?: +([0-9]{1,12}))?", peak.strip()):
        records.max_rss_bytes = 1024 * int(sampled[1])
        if sampled[2]:
            records.cpu_secs = max(records.cpu_secs or 0, int(sampled[2]) / 100)
    return records


def read_log_tails(
    login: Login, attempts: Sequence[Attempt], limit: int = LOG_TAIL_BYTES
) -> Iterator[tuple[int, LogTails]]:
    for chunk in chunks(attempts, LOG_BYTES_PER_REPLY // (2 * limit)):
        calls = [
            call("log_tails", each.id, each.directory, each.log_path("stderr"), each.log_path("stdout"), limit)
            for each in chunk
        ]
        for attempt_id, *texts in ask(login.shell(), calls):
            yield int(attempt_id), LogTails(*texts)


def read_file(login: Login, path: str, offset: int | None, limit: int) -> tuple[int, int, bytes] | None:
    """Return the file's size, the offset, and up to `limit` bytes, or None if it is unreadable.

    With no offset, the last bytes are read.
    """
    read = call("read_log", path, "" if offset is None else offset, limit)
    for size, start, content in ask(login.shell(), [read]):
        return int(size), int(start), base64.b64decode(content)
    return None

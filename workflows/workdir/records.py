"""What a wrapper and its job left behind: start and end records, and logs. A job can write anything there."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from sites.database import chunks
from sites.models import Login
from sites.shells import call
from workflows.models import Attempt
from workflows.workdir import ask, news_directory

START = re.compile(r"batch_id=([\w.]{1,64})\nhost=([\w.-]{0,255})\ntime=(\d{1,10})\n", re.ASCII)
# `times` prints the wrapper's own user and system time, then its children's.
END = re.compile(
    r"batch_id=([\w.]{1,64})\nexit_code=(\d{1,3})\ntime=(\d{1,10})\n"
    r"times=.*\n(\d+)m(\d+[.,]\d+)s (\d+)m(\d+[.,]\d+)s\n",
    re.ASCII,
)


@dataclass
class Records:
    # The batch job that took the lock, and so the only one whose end counts.
    batch_id: str = ""
    host: str = ""
    started_at: datetime | None = None
    ended_at: datetime | None = None
    exit_code: int | None = None
    cpu_secs: float | None = None


@dataclass(frozen=True)
class LastWords:
    batch_log: str = ""
    stderr: str = ""


def read_news(login: Login) -> list[str]:
    """The names of the markers that wrappers have left: <attempt>.start and <attempt>.end."""
    [names] = ask(login.shell(), [call("news", news_directory(login.root, login.id))])
    return [name for name in names if re.fullmatch(r"[0-9]{1,18}\.(start|end)", name)]


def clear_news(login: Login, names: Iterable[str]) -> None:
    directory = news_directory(login.root, login.id)
    ask(login.shell(), [call("rm", "-f", *(f"{directory}/{name}" for name in chunk)) for chunk in chunks(names, 100)])


def read_records(login: Login, attempts: Sequence[Attempt]) -> dict[int, Records]:
    replies = ask(login.shell(), [call("records", attempt.id, attempt.directory) for attempt in attempts])
    return {int(attempt_id): _parse(start, end) for attempt_id, start, end in replies}


def _parse(start_record: str, end_record: str) -> Records:
    records = Records()
    if start := START.match(start_record):
        records = Records(start[1], start[2], datetime.fromtimestamp(int(start[3]), UTC))
    if (end := END.match(end_record)) and records.batch_id in ("", end[1]):
        user_minutes, user, system_minutes, system = (float(number.replace(",", ".")) for number in end.groups()[3:])
        records.batch_id = end[1]
        records.exit_code = int(end[2])
        records.ended_at = datetime.fromtimestamp(int(end[3]), UTC)
        records.cpu_secs = round(60 * (user_minutes + system_minutes) + user + system, 3)
    return records


def read_last_words(login: Login, attempts: Sequence[Attempt]) -> dict[int, LastWords]:
    calls = [call("last_words", each.id, each.directory, each.log_path("stderr")) for each in attempts]
    return {int(attempt_id): LastWords(*texts) for attempt_id, *texts in ask(login.shell(), calls)}


def read_log(attempt: Attempt, stream: str, limit: int) -> tuple[int, str] | None:
    """The size of "stdout" or "stderr" and its last `limit` bytes, or None if it cannot be read."""
    for size, text in ask(attempt.login.shell(), [call("read_log", attempt.log_path(stream), limit)]):
        return int(size), text
    return None

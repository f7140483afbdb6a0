"""A workflow's ledger: a line among its logs for each attempt, written before the attempt is submitted.

The loops never read it. It is how a database that was restored from a backup learns what was submitted since.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from django.utils import timezone

from sites.models import Login, Storage, slug
from sites.shells import call
from workflows.models import Attempt, Workflow
from workflows.workdir import records

LINE = re.compile(rb"^(\d{1,10}) (\d{1,18}) (\d{1,18}) (\d{1,18}) ([\w.+-]{1,100})\n", re.MULTILINE)
PIECE_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Entry:
    at: datetime
    job_id: int
    attempt_id: int
    login: Login
    storage: Storage
    batch_name: str


def _path(login: Login, root: str, workflow: Workflow) -> str:
    # Another installation may have used the same name and id here.
    name = f".ledger-{workflow.id}-{workflow.created_at.timestamp():.0f}"
    return f"{login.logs_under(root)}/{slug(workflow.name)}/{name}"


def calls_to_note(login: Login, attempts: Iterable[Attempt]) -> list[str]:
    now, lines = int(timezone.now().timestamp()), defaultdict(list)
    for it in attempts:
        lines[it.root, it.workflow].append(f"{now} {it.job_id} {it.id} {it.storage_id} {it.batch_name}\n")
    return [call("append", _path(login, *place), "".join(each)) for place, each in lines.items()]


def read(login: Login, workflow: Workflow) -> Iterator[Entry]:
    storages = {storage.id: storage for storage in login.storages()}
    for path in {_path(login, storage.root_of(login), workflow) for storage in storages.values()}:
        for piece in _pieces(login, path):
            for at, job_id, attempt_id, storage_id, name in LINE.findall(piece):
                when, storage = datetime.fromtimestamp(int(at), UTC), storages.get(int(storage_id), login.storage)
                yield Entry(when, int(job_id), int(attempt_id), login, storage, name.decode())


def _pieces(login: Login, path: str) -> Iterator[bytes]:
    """Each is of whole lines."""
    offset = 0
    while (found := records.read_file(login, path, offset, PIECE_BYTES)) and (end := found[2].rfind(b"\n") + 1):
        yield found[2][:end]
        offset += end

"""The batch system for one machine: a queue in a file, and a detached runner for each running job."""

import json
import os
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from sqlite3 import Connection, Row

from django.conf import settings

from sites.batch import Accepted, Answer, BatchSystem, Deferred, Handle, Listed, Refused, Report, Request, commands
from sites.batch.local import runner
from sites.errors import SiteFault
from sites.shells import call
from sites.shells.local import BASH, LocalShell
from sites.shells.sudo import SudoShell

# How long the end of a job that nobody asks about any more is remembered.
KEEP_SECONDS = 24 * 3600


class LocalBatch(BatchSystem):
    runs_on_this_host = True
    id_variable = runner.ID_VARIABLE
    default_poll_interval = 1.0
    rate_limited = False

    def submit(self, requests: Sequence[Request]) -> dict[str, Answer]:
        try:
            answers = self._enqueue(requests, self._as_owner())
        except SiteFault as fault:
            return {request.name: Deferred(str(fault)) for request in requests}
        with suppress(SiteFault):
            commands.ask(self.shell, [line for each in requests for line in _paperwork(each, answers[each.name])])
        return answers

    def _enqueue(self, requests: Sequence[Request], as_owner: runner.Owner) -> dict[str, Answer]:
        answers: dict[str, Answer] = {}
        limit = self.site.cores or len(os.sched_getaffinity(0))
        with self._running_queue() as queue:
            queue.execute("REPLACE INTO capacity VALUES (1, ?)", [limit])
            for request in requests:
                cores = limit if request.exclusive else request.cores or 1
                if cores > limit:
                    answers[request.name] = Refused(f"the job asks for {cores} cores, and {self.site} has {limit}")
                    continue
                queue.execute(
                    "INSERT OR IGNORE INTO job (name, directory, script, log, owner, cores, ram_bytes, time_secs)"
                    " VALUES (:name, :directory, :script, :log, :owner, :cores, :ram_bytes, :time_secs)",
                    vars(request) | {"owner": json.dumps(vars(as_owner)), "cores": cores},
                )
                [batch_id] = queue.execute("SELECT id FROM job WHERE name = ?", [request.name]).fetchone()
                answers[request.name] = Accepted(str(batch_id))
        return answers

    def poll(self, handles: Sequence[Handle]) -> list[Report]:
        names = json.dumps([handle.name for handle in handles])
        with self._running_queue() as queue:
            runner.end_orphans(queue)
            rows = queue.execute("SELECT * FROM job WHERE name IN (SELECT value FROM json_each(?))", [names]).fetchall()
            queue.execute(
                "DELETE FROM job WHERE ended < ? AND name NOT IN (SELECT value FROM json_each(?))",
                [time.time() - KEEP_SECONDS, names],
            )
        return [_report(row) for row in rows]

    def cancel(self, handles: Sequence[Handle]) -> None:
        with self._queue() as queue:
            for handle in handles:
                runner.cancel(queue, handle.name)

    def queued(self) -> list[Listed]:
        # Opening the queue would create it, perhaps as another Unix user than the server's.
        if not Path(self._path).exists():
            return []
        with self._queue() as queue:
            rows = queue.execute("SELECT id, state, name, directory FROM job WHERE ended IS NULL").fetchall()
        return [Listed(str(batch_id), *rest) for batch_id, *rest in rows]

    def _as_owner(self) -> runner.Owner:
        if not isinstance(shell := self.shell, LocalShell):
            raise SiteFault(f"{self.site} runs jobs on the server's own host, which takes a sudo login, not ssh")
        by_sudo = isinstance(shell, SudoShell)
        if by_sudo and not os.access("/proc/1/stat", os.R_OK):
            raise SiteFault(
                "/proc hides other users' processes from the server, which therefore cannot limit their jobs"
            )
        bash = shell.command(shlex.join(["exec", *BASH, "-s"])) if by_sudo else [*BASH, "-s"]
        return runner.Owner(bash, shell.environment, shell.exports(), by_sudo)

    @property
    def _path(self) -> str:
        return str(settings.SWIF_HOME / f"local-jobs-{self.site.id}.sqlite3")

    @contextmanager
    def _queue(self) -> Iterator[Connection]:
        try:
            with runner.open_queue(self._path) as queue:
                yield queue
        except runner.UNWRITABLE as error:
            raise SiteFault(f"the queue {self._path} cannot be written, and its disk may be full: {error}") from None

    @contextmanager
    def _running_queue(self) -> Iterator[Connection]:
        """Open the queue, and afterwards see that a job which can start has a runner."""
        with self._queue() as queue:
            yield queue
            needs_runner = runner.call_idle_runner(queue)
        if needs_runner:
            runner.start(self._path)


def _paperwork(request: Request, answer: Answer) -> list[str]:
    if not isinstance(answer, Accepted):
        return commands.leave_refusal(request, answer.reason)
    run = f"{call('cd', request.directory)} && {call('bash', request.script)} &>{shlex.quote(request.log)}"
    return commands.leave_paperwork(request, f"# Swif's own queue runs this:\n{run}", answer.batch_id)


def _report(row: Row) -> Report:
    started, ended = (row[key] and datetime.fromtimestamp(row[key], UTC) for key in ("started", "ended"))
    return Report(
        name=row["name"],
        batch_id=str(row["id"]),
        state=row["state"],
        reason="waiting for free cores" if row["state"] == "PENDING" else "",
        exit_code=row["exit_code"],
        signal=row["signal"],
        nodes=os.uname().nodename if started else "",
        started_at=started,
        ended_at=ended,
        max_rss_bytes=row["max_rss_bytes"],
    )

"""The local batch system's queue, and the program that runs its jobs.

There is no daemon. A runner takes jobs from the queue, one after another, while they fit the free cores, and
starts another runner when there is room for more. Runners outlive the server, and import no Django.
"""

import ctypes
import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

ID_VARIABLE = "SWIF_LOCAL_JOB_ID"
SAMPLE_SECONDS = 0.2
# Between SIGTERM and SIGKILL.
KILL_WAIT_SECONDS = 2
# How long a runner waits for another job. Starting Python takes longer than a short job does.
LINGER_SECONDS = 2
PR_SET_CHILD_SUBREAPER = 36

SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS capacity (id INTEGER PRIMARY KEY, cores INTEGER);
CREATE TABLE IF NOT EXISTS idle_runner (pid INTEGER PRIMARY KEY, start TEXT);
CREATE TABLE IF NOT EXISTS job (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, state TEXT DEFAULT 'PENDING',
    directory TEXT, script TEXT, log TEXT, environment TEXT, cores INTEGER, ram_bytes INTEGER, time_secs INTEGER,
    runner_pid INTEGER, runner_start TEXT, started REAL, ended REAL,
    exit_code INTEGER, signal INTEGER, max_rss_bytes INTEGER
);
CREATE INDEX IF NOT EXISTS job_state ON job (state, id);
CREATE INDEX IF NOT EXISTS job_ended ON job (ended);
"""


@contextmanager
def open_queue(path: str) -> Iterator[sqlite3.Connection]:
    """The queue, in a transaction that excludes all others."""
    with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as queue:
        queue.row_factory = sqlite3.Row
        queue.executescript(SCHEMA)
        queue.execute("BEGIN IMMEDIATE")
        yield queue
        queue.execute("COMMIT")


def start_time(pid: int) -> str | None:
    """What tells a live process from a later one with its pid, whatever is done to the clock."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] == b"Z" else f"{_boot_id()} {int(fields[19])}"


def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def next_job(queue: sqlite3.Connection) -> sqlite3.Row | None:
    """The oldest waiting job, if it fits. None jumps the queue, so that a wide job is not starved."""
    job = queue.execute("SELECT * FROM job WHERE state = 'PENDING' ORDER BY id LIMIT 1").fetchone()
    if job is None:
        return None
    [busy] = queue.execute("SELECT total(cores) FROM job WHERE state = 'RUNNING'").fetchone()
    [limit] = queue.execute("SELECT cores FROM capacity").fetchone()
    return job if not busy or busy + job["cores"] <= limit else None


def start_if_needed(path: str) -> None:
    with open_queue(path) as queue:
        needed = next_job(queue) is not None
        while needed and (idle := queue.execute("SELECT * FROM idle_runner").fetchone()):
            queue.execute("DELETE FROM idle_runner WHERE pid = ?", [idle["pid"]])
            needed = not _signal_runner(idle["pid"], idle["start"], signal.SIGUSR2)
    if needed:
        # The shell leaves the runner an orphan, in a session of its own.
        subprocess.run(
            ["/bin/sh", "-c", 'setsid "$@" &', "sh", sys.executable, "-P", __file__, path],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={name: value for name, value in os.environ.items() if name in ("PATH", "PYTHONPATH")},
            cwd="/",
            start_new_session=True,
            check=True,
        )


def cancel(queue: sqlite3.Connection, name: str) -> None:
    queue.execute(
        "UPDATE job SET state = 'CANCELLED', ended = ? WHERE name = ? AND state = 'PENDING'", [time.time(), name]
    )
    job = queue.execute("SELECT * FROM job WHERE name = ? AND state = 'RUNNING'", [name]).fetchone()
    # The runner cannot move on to another job while the queue is locked.
    if job:
        _signal_runner(job["runner_pid"], job["runner_start"], signal.SIGUSR1)


def _signal_runner(pid: int, start: str, number: int) -> bool:
    with suppress(ProcessLookupError):
        if start_time(pid) == start:
            os.kill(pid, number)
            return True
    return False


def end_orphans(queue: sqlite3.Connection) -> None:
    """A job whose runner died has lost its limits and its exit code: to the user, its node failed."""
    for job in queue.execute("SELECT * FROM job WHERE state = 'RUNNING'").fetchall():
        runner = start_time(job["runner_pid"])
        if runner == job["runner_start"]:
            continue
        # A pid is not reused while a session bears it, so these can only be the job's processes.
        if runner is None and job["runner_start"].startswith(_boot_id()):
            for pid in psutil.pids():
                with suppress(ProcessLookupError, PermissionError):
                    if os.getsid(pid) == job["runner_pid"]:
                        os.kill(pid, signal.SIGKILL)
        queue.execute("UPDATE job SET state = 'NODE_FAIL', ended = ? WHERE id = ?", [time.time(), job["id"]])


class Run:
    """One job, from its start until none of its processes is left."""

    def __init__(self, job: sqlite3.Row) -> None:
        self.job = job
        self.max_rss_bytes = 0

    def finish(self) -> tuple[str, int]:
        """Returns the final state, and the exit code or the negated signal."""
        try:
            with Path(self.job["log"]).open("ab") as log:
                wrapper = subprocess.Popen(
                    ["/bin/bash", self.job["script"]],
                    stdout=log,
                    stderr=log,
                    cwd=self.job["directory"],
                    env=json.loads(self.job["environment"]) | {ID_VARIABLE: str(self.job["id"])},
                    restore_signals=True,
                    preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, []),  # noqa: PLW1509 (no threads)
                )
        except OSError:
            return "FAILED", 1
        verdict = self._watch(wrapper)
        if verdict:
            self._signal_all(signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                wrapper.wait(KILL_WAIT_SECONDS)
        while self._signal_all(signal.SIGKILL):
            wrapper.wait()
            with suppress(ChildProcessError):
                os.wait()
        status = wrapper.wait()
        return verdict or ("FAILED" if status else "COMPLETED"), status

    def _watch(self, wrapper: "subprocess.Popen[bytes]") -> str | None:
        """Wait for the job to end by itself, or return the state in which it must be ended."""
        deadline = time.monotonic() + (self.job["time_secs"] or float("inf"))
        while True:
            heard = signal.sigtimedwait([signal.SIGCHLD, signal.SIGUSR1], SAMPLE_SECONDS)
            if wrapper.poll() is not None:
                return None
            if heard and heard.si_signo == signal.SIGUSR1:
                return "CANCELLED"
            if time.monotonic() >= deadline:
                return "TIMEOUT"
            if self._over_memory(wrapper.pid):
                return "OUT_OF_MEMORY"

    def _over_memory(self, wrapper_pid: int) -> bool:
        limit = self.job["ram_bytes"] or float("inf")
        processes = psutil.Process().children(recursive=True)
        used = 0
        for process in processes:
            with suppress(psutil.Error, ChildProcessError):
                used += process.memory_info().rss
                if process.pid != wrapper_pid:
                    os.waitpid(process.pid, os.WNOHANG)
        if used > limit:
            # Forked workers share pages. Counting each page once is slower, so it is done only when it matters.
            used = 0
            for process in processes:
                with suppress(psutil.Error):
                    used += process.memory_full_info().pss
        self.max_rss_bytes = max(self.max_rss_bytes, used)
        return used > limit

    def _signal_all(self, number: int) -> bool:
        """Returns whether the job has any process left that we may signal."""
        signalled = False
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.send_signal(number)
                signalled = True
        return signalled


def _take_job(path: str, *, or_wait: bool) -> sqlite3.Row | None:
    me = [os.getpid(), start_time(os.getpid())]
    with open_queue(path) as queue:
        queue.execute("DELETE FROM idle_runner WHERE pid = ?", me[:1])
        # Drop a cancellation that came too late for the previous job.
        signal.sigtimedwait([signal.SIGUSR1], 0)
        if job := next_job(queue):
            queue.execute(
                "UPDATE job SET state = 'RUNNING', runner_pid = ?, runner_start = ?, started = ? WHERE id = ?",
                [*me, time.time(), job["id"]],
            )
        elif or_wait:
            queue.execute("INSERT INTO idle_runner VALUES (?, ?)", me)
    return job


def _wait_for_job(path: str) -> sqlite3.Row | None:
    signal.sigtimedwait([signal.SIGUSR2], LINGER_SECONDS)
    return _take_job(path, or_wait=False)


def main(path: str) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD, signal.SIGUSR1, signal.SIGUSR2])
    # The shell that detached us, or the server before it, may have left these ignored.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    prctl = ctypes.CDLL(None).prctl
    while job := _take_job(path, or_wait=True) or _wait_for_job(path):
        # We adopt the job's orphans, so that none escapes its limits; but not the next runner.
        prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
        start_if_needed(path)
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        run = Run(job)
        state, status = run.finish()
        with open_queue(path) as queue:
            queue.execute(
                "UPDATE job SET state = ?, ended = ?, exit_code = ?, signal = ?, max_rss_bytes = ? WHERE id = ?",
                [state, time.time(), max(status, 0), max(-status, 0), run.max_rss_bytes or None, job["id"]],
            )


if __name__ == "__main__":
    main(sys.argv[1])

"""The local batch system's queue, and the program that runs its jobs.

There is no daemon. A runner takes jobs from the queue, one after another, while they fit the free cores, and
starts another runner when there is room for more. Runners outlive the server, and import no Django.
A runner runs as the server's Unix user. It opens none of a job's paths, and signals another user's job through sudo.
"""

import ctypes
import json
import os
import re
import shlex
import signal
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

ID_VARIABLE = "SWIF_LOCAL_JOB_ID"
SAMPLE_SECONDS = 0.2
# Between SIGTERM and SIGKILL.
KILL_WAIT_SECONDS = 2
# How long a runner waits for another job. Starting Python takes longer than a short job does.
LINGER_SECONDS = 2
# How long sudo is waited for, and how often it is used to look at a job's memory: it logs each use.
SUDO_WAIT_SECONDS = 10
SUDO_SAMPLE_SECONDS = 2
PR_SET_CHILD_SUBREAPER = 36
# What is raised when the queue's disk is full.
UNWRITABLE = (sqlite3.OperationalError, OSError)

SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS capacity (id INTEGER PRIMARY KEY, cores INTEGER);
CREATE TABLE IF NOT EXISTS idle_runner (pid INTEGER PRIMARY KEY, start TEXT);
CREATE TABLE IF NOT EXISTS job (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, state TEXT DEFAULT 'PENDING',
    directory TEXT, script TEXT, log TEXT, owner TEXT, cores INTEGER, ram_bytes INTEGER, time_secs INTEGER,
    runner_pid INTEGER, runner_start TEXT, started REAL, ended REAL,
    exit_code INTEGER, signal INTEGER, max_rss_bytes INTEGER
);
CREATE INDEX IF NOT EXISTS job_state ON job (state, id);
CREATE INDEX IF NOT EXISTS job_ended ON job (ended);
"""


@dataclass(frozen=True)
class Owner:
    """How to act as a job's Unix user."""

    # The command of a bash that reads its script from stdin, its environment, and the script's first lines.
    bash: list[str]
    environment: dict[str, str]
    exports: str
    by_sudo: bool

    @classmethod
    def of(cls, job: sqlite3.Row) -> "Owner":
        return cls(**json.loads(job["owner"]))

    def start(self, script: str, output: IO[bytes]) -> "subprocess.Popen[bytes]":
        with _in_memory() as source:
            source.write(f"{self.exports}{script}\n".encode())
            source.seek(0)
            return subprocess.Popen(
                self.bash,
                stdin=source,
                stdout=output,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=self.environment,
                preexec_fn=_unblock_signals,  # noqa: PLW1509 (it takes no lock)
            )

    def ask(self, script: str) -> str | None:
        """Return what the script printed, or None if it did not run to its end."""
        with _in_memory() as output, suppress(OSError, subprocess.TimeoutExpired):
            if self.start(f"{script}; exit 0", output).wait(SUDO_WAIT_SECONDS) == 0:
                output.seek(0)
                return output.read(2**20).decode(errors="replace")
        return None

    def send(self, number: signal.Signals, processes: Sequence[psutil.Process]) -> bool | None:
        """Signal the processes. Return whether any of them got the signal, or None if sudo failed."""
        if self.by_sudo and processes:
            pids = " ".join(str(process.pid) for process in processes)
            answer = self.ask(f"for pid in {pids}; do kill -s {number.name} $pid && echo $pid; done")
            return None if answer is None else bool(answer)
        signalled = False
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(number)
                signalled = True
        return signalled

    def memory_shares(self, pids: Sequence[int]) -> dict[int, int]:
        """Return each process's bytes, with shared pages divided among their users. Only its own user may read that."""
        files = " ".join(f"/proc/{pid}/smaps_rollup" for pid in pids)
        found = re.findall(r"/proc/(\d+)/smaps_rollup:Pss: *(\d+)", self.ask(f"grep -H ^Pss: {files}") or "")
        return {int(pid): 1024 * int(kibibytes) for pid, kibibytes in found}


def _in_memory() -> IO[bytes]:
    """Return a temporary file that needs no disk space."""
    return os.fdopen(os.memfd_create("swif"), "w+b")


def _unblock_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


@contextmanager
def open_queue(path: str) -> Iterator[sqlite3.Connection]:
    """Open the queue, in a transaction that excludes all others."""
    # The file is private, as it holds the site's variables. O_EXCL, since closing an open one drops SQLite's locks.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
    with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as queue:
        queue.row_factory = sqlite3.Row
        queue.executescript(SCHEMA)
        queue.execute("BEGIN IMMEDIATE")
        yield queue
        queue.execute("COMMIT")


def start_time(pid: int) -> str | None:
    """Return a stamp that tells a live process from a later one with its pid, even if the clock is changed."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] == b"Z" else f"{_boot_id()} {int(fields[19])}"


def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def next_job(queue: sqlite3.Connection) -> sqlite3.Row | None:
    """Return the oldest waiting job, if it fits. No job jumps the queue, so that a wide one is not starved."""
    job = queue.execute("SELECT * FROM job WHERE state = 'PENDING' ORDER BY id LIMIT 1").fetchone()
    if job is None:
        return None
    [busy] = queue.execute("SELECT total(cores) FROM job WHERE state = 'RUNNING'").fetchone()
    [limit] = queue.execute("SELECT cores FROM capacity").fetchone()
    return job if not busy or busy + job["cores"] <= limit else None


def call_idle_runner(queue: sqlite3.Connection) -> bool:
    """Signal an idle runner if a job can start. Return whether a new one is needed, once the queue is closed."""
    needed = next_job(queue) is not None
    while needed and (idle := queue.execute("SELECT * FROM idle_runner").fetchone()):
        queue.execute("DELETE FROM idle_runner WHERE pid = ?", [idle["pid"]])
        needed = not _signal_runner(idle["pid"], idle["start"], signal.SIGUSR2)
    return needed


def start(path: str) -> None:
    """Start a runner. If that fails, the next poll tries again."""
    with suppress(OSError):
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
    """End the jobs whose runner died as node failures, since their limits and exit codes are lost."""
    for job in queue.execute("SELECT * FROM job WHERE state = 'RUNNING'").fetchall():
        runner = start_time(job["runner_pid"])
        if runner == job["runner_start"]:
            continue
        # A pid is not reused while a session bears it, so these can only be the job's processes.
        this_boot = runner is None and job["runner_start"].startswith(_boot_id())
        if this_boot and Owner.of(job).send(signal.SIGKILL, list(_session(job["runner_pid"]))) is None:
            continue
        queue.execute("UPDATE job SET state = 'NODE_FAIL', ended = ? WHERE id = ?", [time.time(), job["id"]])


def is_cut_off(path: str) -> bool:
    """Return whether a job is listed as running with no runner for this file, as in a copy of a live queue."""
    with open_queue(path) as queue:
        for (pid,) in queue.execute("SELECT runner_pid FROM job WHERE state = 'RUNNING'").fetchall():
            try:
                if not Path(path).samefile(psutil.Process(pid).cmdline()[-1]):
                    return True
            except (psutil.Error, OSError, IndexError):
                return True
    return False


def _session(leader: int) -> Iterator[psutil.Process]:
    for pid in psutil.pids():
        with suppress(ProcessLookupError, PermissionError, psutil.Error):
            if os.getsid(pid) == leader:
                yield psutil.Process(pid)


class Run:
    """One job, from its start until none of its processes is left."""

    def __init__(self, job: sqlite3.Row) -> None:
        self.job = job
        self.owner = Owner.of(job)
        self.max_rss_bytes = 0
        self.next_exact_count = 0.0

    def finish(self) -> tuple[str, int]:
        """Run the job. Return its final state, and its exit code or negated signal."""
        directory, script, log = (shlex.quote(self.job[key]) for key in ("directory", "script", "log"))
        launch = f"{ID_VARIABLE}={self.job['id']} exec /bin/bash {script} </dev/null &>>{log}"
        with _in_memory() as greeting:
            try:
                wrapper = self.owner.start(f"echo started; cd -- {directory} && unset OLDPWD && {launch}", greeting)
            except OSError:
                return "BOOT_FAIL", 1
            verdict = self._watch(wrapper)
            if verdict:
                self.owner.send(signal.SIGTERM, self._processes(wrapper))
                with suppress(subprocess.TimeoutExpired):
                    wrapper.wait(KILL_WAIT_SECONDS)
            status = self._kill_the_rest(wrapper)
            # Without a greeting sudo has refused, which is no fault of the job's.
            failure = "FAILED" if os.fstat(greeting.fileno()).st_size else "BOOT_FAIL"
        return verdict or (failure if status else "COMPLETED"), status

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
            if self._over_memory(wrapper):
                return "OUT_OF_MEMORY"

    def _over_memory(self, wrapper: "subprocess.Popen[bytes]") -> bool:
        limit = self.job["ram_bytes"] or float("inf")
        sizes = {}
        for process in self._processes(wrapper):
            with suppress(psutil.Error):
                sizes[process.pid] = process.memory_info().rss
        used = sum(sizes.values())
        if used > limit:
            if time.monotonic() < self.next_exact_count:
                return False
            # Forked workers share pages. Counting each page once is slower, so it is done only when it matters.
            shares = self.owner.memory_shares(list(sizes))
            used = sum(shares.get(pid, size) for pid, size in sizes.items() if start_time(pid))
            self.next_exact_count = time.monotonic() + SUDO_SAMPLE_SECONDS * self.owner.by_sudo
        self.max_rss_bytes = max(self.max_rss_bytes, used)
        return used > limit

    def _kill_the_rest(self, wrapper: "subprocess.Popen[bytes]") -> int:
        """Kill what is left, and return the wrapper's status. While sudo fails, the job may still be running."""
        while True:
            signalled = self.owner.send(signal.SIGKILL, self._processes(wrapper))
            if signalled is False and (status := wrapper.poll()) is not None:
                return status
            # sudo stops when its command is stopped.
            with suppress(PermissionError):
                wrapper.send_signal(signal.SIGCONT)
            time.sleep(0.01 if signalled else SUDO_SAMPLE_SECONDS if signalled is None else SAMPLE_SECONDS)

    def _processes(self, wrapper: "subprocess.Popen[bytes]") -> list[psutil.Process]:
        """Return the job's processes, without sudo. Orphans that have ended are reaped on the way."""
        found = []
        for process in psutil.Process().children(recursive=True) if _has_children() else ():
            if process.pid != wrapper.pid:
                with suppress(ChildProcessError):
                    os.waitpid(process.pid, os.WNOHANG)
            elif self.owner.by_sudo:
                continue
            with suppress(psutil.Error):
                # A process whose first thread has ended looks dead while its other threads run.
                if start_time(process.pid) or process.num_threads() > 1:
                    found.append(process)
        return found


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
        another = call_idle_runner(queue)
    if another:
        start(path)
    return job


def _wait_for_job(path: str) -> sqlite3.Row | None:
    signal.sigtimedwait([signal.SIGUSR2], LINGER_SECONDS)
    return _take_job(path, or_wait=False)


def _record_end(path: str, values: Sequence[object]) -> None:
    """Retry while the disk is full. If the runner ended first, the job would count as lost, and could run again."""
    while Path(path).exists():
        with suppress(*UNWRITABLE):
            with open_queue(path) as queue:
                queue.execute(
                    "UPDATE job SET state = ?, ended = ?, exit_code = ?, signal = ?, max_rss_bytes = ? WHERE id = ?",
                    values,
                )
            return
        time.sleep(SAMPLE_SECONDS)


def main(path: str) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD, signal.SIGUSR1, signal.SIGUSR2])
    # The shell that detached us, or the server before it, may have left these ignored.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    prctl = ctypes.CDLL(None).prctl
    while job := _take_job(path, or_wait=True) or _wait_for_job(path):
        # We adopt the job's orphans, so that none escapes its limits. The next runner must not be adopted.
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        run = Run(job)
        state, status = run.finish()
        _record_end(path, [state, time.time(), max(status, 0), max(-status, 0), run.max_rss_bytes or None, job["id"]])
        prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
        # What could not be killed must not be counted against the next job, which may be another user's.
        if _has_children():
            start(path)
            return


def _has_children() -> bool:
    """Ask the kernel, which is far cheaper than reading all of /proc."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


if __name__ == "__main__":
    main(sys.argv[1])

"""`swifsite test-site`: trying what a job needs of a site, through the shell and batch system that jobs use."""

import secrets
import shlex
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property

from django.utils import timezone

from sites import movers
from sites.batch import COMPLETED, Accepted, BatchSystem, Handle, Report, Request, Unknown, load_batch_system
from sites.containers import pulls
from sites.containers.runtimes import runtime_of
from sites.errors import SiteFault
from sites.limits import holds
from sites.logins import connections, job_environment
from sites.logins.selection import home_of
from sites.models import Login, Site
from sites.shells import call, last_line, library
from sites.storage.claims import make_usable

PROGRAMS = "bash base64 chmod cmp cp find head ln md5sum mkdir mv rm rmdir setsid stat sync tail timeout touch tr"
TAPE_PROGRAMS = "cat date grep realpath"
CONTAINER_PROGRAMS = "env id mktemp readlink sort"
OLDEST_BASH = (4, 4)
SHELL_SECONDS = 20
# How long the test job may take to run, and then to leave the queue once it is cancelled.
RUN_SECONDS = 10.0
CANCEL_SECONDS = 15.0
GONE = "no longer listed"
# What the job prints.
GREETING = "Swif is testing this site."


@dataclass(frozen=True)
class Step:
    name: str
    passed: bool
    detail: str


class SiteTest:
    """One test of one site. Each step returns what it found, or raises SiteFault."""

    login: Login

    def __init__(
        self, site: Site, login: Login | None, account: str = "", partition: str = "", constraint: str = ""
    ) -> None:
        self.site, self._login, self.constraint = site, login, constraint
        self.account = account or site.translate("projects", "")
        self.partition = partition or site.translate("tracks", "")
        self.name = f"swif-test.{secrets.token_hex(8)}"

    def run(self) -> Iterator[Step]:
        """Yield the steps, up to and including the first that fails."""
        for name, step in self._steps():
            try:
                detail = step()
            except (SiteFault, OSError) as fault:
                yield Step(name, False, str(fault))
                return
            yield Step(name, True, detail)

    def _steps(self) -> movers.SelftestSteps:
        yield "reach the site from this host", self._reach
        yield "find a login", self._find_login
        yield "get an answer from the shell", self._try_shell
        yield "find the programs", self._find_programs
        yield "write in $SWIF_DIR", lambda: self._write_in(self.login.root)
        yield "write in the log directory", lambda: self._write_in(self.login.log_root)
        if self.site.is_remote:
            yield "reach the user's files at home", self._reach_home
        if self.site.moves_by in movers.installed():
            yield from movers.load_mover(self.site.moves_by).selftest_steps(self.login, self._directory)
        else:
            yield "find the mover", lambda: movers.load_mover(self.site.moves_by).__name__
        if self.site.jget or self.site.jput:
            yield "read the tape stubs", self._read_stubs
            yield "find the tape commands", self._find_tape_commands
            yield "write in the spool", lambda: self._write_in(self.login.spool)
        if self.site.has_containers:
            yield "find the container runtime", self._find_runtime
        if self.site.containers in (Site.Containers.APPTAINER, Site.Containers.PODMAN_HPC):
            yield "keep images", self._keep_images
        if self.site.references:
            yield "read the reference directories", self._read_references
        yield "poll the batch system", self._poll
        yield "submit a job", self._submit

    def _reach(self) -> str:
        if not self.site.reachable_from_here:
            raise SiteFault(f"it is pinned to {self.site.pinned_to}: run `swifsite test-site {self.site}` there")
        return socket.gethostname()

    def _find_login(self) -> str:
        if self._login is None:
            raise SiteFault(f"this user has none at {self.site}")
        self.login = self._login
        return f"{self.login.user}, {self.login.get_method_display()}"

    def _try_shell(self) -> str:
        connections.forget_refusals(self.login)
        [(user, host, major, minor)] = self._ask("introduce")
        if (int(major), int(minor)) < OLDEST_BASH:
            raise SiteFault(f"bash {major}.{minor} is older than {OLDEST_BASH[0]}.{OLDEST_BASH[1]}")
        return f"bash {major}.{minor}, as {user} on {host}"

    def _find_programs(self) -> str:
        programs = [*load_batch_system(self.site.batch).programs, *PROGRAMS.split()]
        self._find(programs)
        return f"all {len(programs)} are on PATH"

    def _find(self, programs: list[str]) -> None:
        [(path, *absent)] = self._ask("missing", *programs)
        if absent:
            raise SiteFault(f"not found: {', '.join(absent)}; PATH is {path}")

    def _write_in(self, path: str) -> str:
        with self._directory(path):
            return path

    def _reach_home(self) -> str:
        home = home_of(self.login)
        home.shell().ask("", [], SHELL_SECONDS)
        return str(home)

    def _read_stubs(self) -> str:
        stubs, cache = (path and self.login.expand(path) for path in (self.site.tape_stubs, self.site.tape_cache))
        self._do("enter", stubs := stubs or "/mss")
        if cache and self._ask("enter", cache):
            return f"{stubs}; the cache {cache} cannot be read, so every file will come from tape"
        return stubs + (cache and f", with the cache {cache}")

    def _find_tape_commands(self) -> str:
        commands = [shlex.split(line)[0] for line in (self.site.jget, self.site.jput) if line]
        self._find([*commands, *TAPE_PROGRAMS.split()])
        return ", ".join(commands)

    def _find_runtime(self) -> str:
        self._find(CONTAINER_PROGRAMS.split() + ([] if runtime_of(self.login).pulls_on_nodes else ["shifterimg"]))
        return pulls.try_runtime(self.login) or "it is not on the login host, so jobs will pull on their nodes"

    def _keep_images(self) -> str:
        with self._directory(self.login.images):
            if not self.site.images or self.site.containers != Site.Containers.APPTAINER:
                return self.login.images
        self._do("enter", self.site.images)
        return pulls.try_sharing(self.login)

    def _read_references(self) -> str:
        for path in self.site.references:
            self._do("enter", path)
        return ", ".join(self.site.references)

    def _poll(self) -> str:
        self._batch.poll([])
        return f"{self.site.batch} answered"

    def _submit(self) -> str:
        if hold := holds.in_force().filter(site=self.site).first():
            raise SiteFault(f"not tried, because {hold}")
        with self._directory(self.login.root) as directory:
            request = Request(
                self.name,
                directory,
                f"{directory}/run",
                f"{directory}/log",
                self.account,
                self.partition,
                self.constraint,
                cores=1,
                ram_bytes=10**8,
                time_secs=60,
            )
            batch_id = self._submit_job(request)
            try:
                if (report := self._poll_job(request, batch_id)) is None:
                    raise SiteFault(f"job {batch_id} was accepted, but the queue does not list it")
            except SiteFault:
                # The id has only just been given out, so it cannot be another job's.
                self._batch.cancel([_handle(request, batch_id)])
                raise
            if not report.final:
                ran = self._ran_in_time(directory)
                report = self._wait(request, report, RUN_SECONDS / 5 if ran else 0)
                if report.state == GONE and not ran:
                    raise SiteFault(f"job {batch_id} left the queue, and did not run")
                if not (ran or report.final):
                    self._cancel(request, report)
                    state = f"{report.state} {report.reason}".strip()
                    seen = f"job {batch_id} was seen in the queue, and cancelled after {RUN_SECONDS:g} s ({state})"
                    return f"{seen}, so nothing was tried on a node{', not even the setup' * bool(self.site.setup)}"
            if report.final and report.state != COMPLETED:
                words = report.reason or self._log(directory)
                why = "; ".join(words.splitlines()[-3:]) or f"it left no log; can the nodes see {self.login.root}?"
                raise SiteFault(f"job {batch_id} ended as {report.state}: {why}")
        return f"job {batch_id} ran" + (f" on {report.nodes}" if report.nodes else "")

    def _submit_job(self, request: Request) -> str:
        try:
            answer = self._batch.submit([request])[request.name]
        except SiteFault as fault:
            answer = Unknown(str(fault))
        if isinstance(answer, Accepted):
            return answer.batch_id
        if isinstance(answer, Unknown):
            with suppress(SiteFault):
                # The job may have been submitted all the same, so look for its name.
                if (report := self._poll_job(request, "")) and not report.final:
                    self._cancel(request, report)
        raise SiteFault(answer.reason or "the batch system takes no jobs just now")

    def _poll_job(self, request: Request, batch_id: str) -> Report | None:
        return next(iter(self._batch.poll([_handle(request, batch_id)])), None)

    def _ran_in_time(self, directory: str) -> bool:
        """Return whether the job runs in time. This watches its log, to spare the batch system."""
        deadline = time.monotonic() + RUN_SECONDS
        while not (heard := GREETING in self._log(directory)) and time.monotonic() < deadline:
            time.sleep(min(0.2, RUN_SECONDS))
        return heard

    def _log(self, directory: str) -> str:
        [(log,)] = self._ask("end_of_log", directory)
        return log.strip()

    def _wait(self, request: Request, report: Report, seconds: float) -> Report:
        """Return the job's latest report, after at most two more polls."""
        for pause in (seconds / 20, seconds) if seconds else (0,):
            time.sleep(pause)
            report = self._poll_job(request, report.batch_id) or replace(report, state=GONE)
            if report.final or report.state == GONE:
                break
        return report

    def _cancel(self, request: Request, report: Report) -> None:
        self._batch.cancel([_handle(request, report.batch_id)])
        report = self._wait(request, report, CANCEL_SECONDS)
        # A site's epilog may take minutes.
        if not report.final and report.state not in ("COMPLETING", GONE):
            raise SiteFault(f"job {report.batch_id} was cancelled, and is still {report.state}")

    @contextmanager
    def _directory(self, parent: str) -> Iterator[str]:
        """Yield a temporary directory that contains the job's script."""
        directory = f"{parent}/{self.name}"
        make_usable(self.login, parent)
        [(first_new,)] = self._ask("first_new", directory)
        try:
            self._do("write_script", directory, self._script(directory))
            yield directory
        finally:
            self._ask("remove", directory, first_new)

    def _script(self, directory: str) -> str:
        setup = job_environment.setup_script(self.site)
        command = call("bash", "-c", setup, "swif", "echo", GREETING) if setup else call("echo", GREETING)
        return "\n".join(["#!/bin/bash", job_environment.export_path(self.login, directory), command])

    @cached_property
    def _batch(self) -> BatchSystem:
        system = self.login.batch_system()
        # The queue itself must show the job, whatever accounting knows of it.
        system.may_query = lambda: False
        return system

    def _do(self, function: str, *arguments: str) -> None:
        for (error,) in self._ask(function, *arguments):
            raise SiteFault(last_line(error))

    def _ask(self, function: str, *arguments: str) -> list[list[str]]:
        return self.login.shell().ask(
            library("sites.selftest", "selftest.sh"), [call(function, *arguments)], SHELL_SECONDS
        )


def _handle(request: Request, batch_id: str) -> Handle:
    return Handle(request.name, batch_id, timezone.now(), request.directory)

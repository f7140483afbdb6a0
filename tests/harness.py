"""The whole product in the test's own process: the client calls the API, and the test steps the loops."""

import io
import json
import os
import shlex
import time
from contextlib import redirect_stderr, redirect_stdout
from copy import copy
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from django.test import Client
from django.utils import timezone

from sites.loops import leases
from sites.models import Lease
from swifsite import client
from swifsite.accounts.models import Token, User
from swifsite.client import pipeline, swif2
from swifsite.control import tasks
from tests.disk import bytes_under, leftovers
from transfers.models import MoverTask
from workflows.audit import runner
from workflows.audit.findings import Kind
from workflows.models import Attempt, Job
from workflows.reports.pending_reasons import PendingReasons
from workflows.wdl.models import Run

SHORTEST_PAUSE, LONGEST_PAUSE = 0.01, 0.05


class InProcess(client.Client):
    def __init__(self, user, token=None):
        super().__init__("http://testserver", token or Token.issue(user, "test"))
        self.client = Client(headers={"Authorization": f"Token {self.token}"})
        self.transport = self

    def send(self, method, path, headers, body, timeout, sink=None, on_sent=None):
        data = body if isinstance(body, bytes) else os.pread(body.fileno(), 10**9, 0)
        response = self.client.generic(method, path, data, headers["Content-Type"], headers=headers)
        if response.streaming:
            for piece in response.streaming_content:
                sink(piece)
            return response.status_code, b""
        return response.status_code, response.content

    def get_ahead(self, path, headers, timeout):
        reply = self.send("GET", path, headers, b"", timeout)
        return lambda: reply


@dataclass
class Output:
    code: int
    out: str
    err: str

    @property
    def pairs(self):
        return {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in self.out.splitlines())}

    @property
    def json(self):
        return json.loads(self.out)


class Swif:
    # Whether a loop may fail on a row.
    may_fail = False

    def __init__(self, user, root, clock):
        self.user, self.root, self.clock = user, root, clock
        self.server = InProcess(user)
        self.program = swif2

    def using(self, program):
        """The same person, with another command, such as datacat."""
        (other := copy(self)).program = program
        return other

    @property
    def pipeline(self):
        return self.using(pipeline)

    def try_to(self, line, *words):
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            code = self.program.run([*shlex.split(line), *map(str, words)], self.server)
        return Output(code, out.getvalue(), err.getvalue())

    def __call__(self, line, *words):
        output = self.try_to(line, *words)
        assert (output.code, output.err) == (0, ""), output
        return output

    def refusal(self, line, *words):
        output = self.try_to(line, *words)
        assert (bool(output.code), output.out, output.err.count("\n")) == (True, "", 1), output
        return output.err

    def add(self, name, flags="", command="true"):
        """Add a job to the workflow w, and return its id."""
        return int(self(f"add-job w -create -name {shlex.quote(name)} {flags}", command).pairs["id"])

    def run(self, flags=""):
        self(f"run w {flags}")
        self.settle()

    def job(self, name):
        return self("show-job w -display json -name", name).json

    def attempt(self, name):
        return Attempt.objects.filter(job__name=name).latest("id")

    def progress(self):
        return {job.name: job.problem or job.progress for job in Job.objects.filter(workflow__listed=True)}

    def summary(self):
        return self("status w -display json").json[0]

    def step(self, loop):
        """One pass of the loop for each login or workflow, due or not."""
        for lease in Lease.objects.filter(loop=loop):
            self.pass_of(lease)

    def pass_of(self, lease):
        tasks.run_loop(lease.id)
        if not self.may_fail:
            assert list(Lease.objects.filter(id=lease.id).values_list("error", "set_aside")) in ([], [("", None)])

    def settle(self, seconds=1.0):
        """Run the passes that fall due within that time. A missing wake-up shows: the safety net is far longer."""
        end, give_up = timezone.now() + timedelta(seconds=seconds), time.monotonic() + 180
        pause = SHORTEST_PAUSE
        while time.monotonic() < give_up:
            if lease := leases.due().order_by("due_at").only("id").first():
                self.pass_of(lease)
                pause = SHORTEST_PAUSE
            elif _takes_real_time():
                time.sleep(pause)
                end += timedelta(seconds=pause)
                pause = min(pause * 1.5, LONGEST_PAUSE)
            elif (wanted := min(map(max, Lease.objects.values_list("due_at", "blocked_until", "expires_at")))) > end:
                check_books()
                return
            else:
                self.clock.shift(max(wanted - timezone.now(), timedelta()))
        raise AssertionError("the loops never came to rest")

    def until(self, condition, seconds=30):
        """For real batch systems, whose jobs take real time."""
        give_up, pause = time.monotonic() + seconds, 0.03
        while not condition():
            assert time.monotonic() < give_up, self.progress()
            time.sleep(pause)
            self.settle(0.1)
            # Each look audits the whole database, so a long wait would keep a core busy.
            pause = min(pause * 1.2, 0.3)

    def step_until(self, condition):
        """Passes of the loops that are due, while a copy or a tape command may be stuck."""
        give_up = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < give_up, self("diagnose w").out
            for lease in leases.due():
                self.pass_of(lease)
            time.sleep(0.01)

    def hold(self):
        """Hold the site, and return what releases it."""
        hold_id = self.server.post("holds/", site="farm", reason="new disks")["id"]
        return lambda: self.server.request("DELETE", f"holds/{hold_id}/", {})

    def why(self, name):
        job = Job.objects.get(name=name)
        return PendingReasons(job.workflow).of_job(job)

    def person(self, name, tier="user"):
        """The same product, as someone else."""
        return Swif(User.objects.create_user(name, tier=tier), self.root, self.clock)

    def load(self, jobs, name="w"):
        Path("import.json").write_text(json.dumps({"name": name, "jobs": [{"command": "true", **job} for job in jobs]}))
        self("import -file import.json")

    def leftovers(self):
        return leftovers(self.root)


class Peaks:
    """The most bytes that lay in $SWIF_DIR/input and in the spool after any pass."""

    def __init__(self, root, monkeypatch):
        self.staged = self.spooled = 0
        run_loop = tasks.run_loop

        def measuring(lease_id, **options):
            ctx = run_loop(lease_id, **options)
            self.staged = max(self.staged, bytes_under(f"{root}/input"))
            self.spooled = max(self.spooled, bytes_under(f"{root}/spool"))
            return ctx

        monkeypatch.setattr(tasks, "run_loop", measuring)


def _takes_real_time():
    """Whether a copy or a scriptlet is under way."""
    return (
        MoverTask.objects.exists()
        or Attempt.objects.filter(may_be_running=True, direct=True).exists()
        or Run.objects.filter(ended_at__isnull=False, finished_at=None, delivery_error="", fault="").exists()
    )


def change(row, **values):
    vars(row).update(values)
    row.save()


def check_books():
    """Everything that is stored twice agrees, every recorded move was legal, and nothing is stuck."""
    # A test may lower a quota.
    assert [finding for finding in runner.check_database() if finding.kind != Kind.OVER_QUOTA] == []

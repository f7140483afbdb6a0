"""The whole product in the test's own process: the client calls the API, and the test steps the loops."""

import io
import json
import os
import shlex
import time
from collections import Counter, defaultdict
from contextlib import redirect_stderr, redirect_stdout
from copy import copy
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from django.db.models import Count
from django.test import Client
from django.utils import timezone

from sites import leases
from sites.models import Lease
from swifsite import client
from swifsite.accounts.models import Token, User
from swifsite.client import pipeline, swif2
from swifsite.control import tasks
from tests.disk import bytes_under, leftovers
from transfers.models import Task, Transfer
from workflows.models import Attempt, Barrier, Event, Job, Summary, Tally
from workflows.models.choices import LIVE_ATTEMPT
from workflows.pipelines import tree
from workflows.pipelines.models import Stream
from workflows.pipelines.rules import Standing
from workflows.pipelines.statuses import HELD
from workflows.problems import unresolved
from workflows.tallies import progress_of
from workflows.waits import Waits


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
        """One pass of the loop for each login, due or not."""
        for lease in Lease.objects.filter(loop=loop):
            tasks.run_loop(lease.id)
            assert Lease.objects.get(id=lease.id).error == ""

    def settle(self, seconds=1.0):
        """Run the passes that fall due within that time. A missing wake-up shows: the safety net is far longer."""
        end, give_up = timezone.now() + timedelta(seconds=seconds), time.monotonic() + 180
        while time.monotonic() < give_up:
            if lease := leases.due().order_by("due_at").first():
                tasks.run_loop(lease.id)
                assert Lease.objects.get(id=lease.id).error == ""
                continue
            wanted = min(max(each.due_at, each.held_until, each.expires_at) for each in Lease.objects.all())
            if Task.objects.exists() or Attempt.objects.filter(may_be_running=True, direct=True).exists():
                # Copies and scriptlets take real time.
                time.sleep(0.01)
                end += timedelta(seconds=0.01)
            elif wanted > end:
                check_books()
                return
            else:
                self.clock.shift(max(wanted - timezone.now(), timedelta()))
        raise AssertionError("the loops never came to rest")

    def until(self, condition, seconds=30):
        """For real batch systems, whose jobs take real time."""
        give_up = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < give_up, self.progress()
            time.sleep(0.03)
            self.settle(0.1)

    def step_until(self, condition):
        """Passes of the loops that are due, while a copy or a tape command may be stuck."""
        give_up = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < give_up, self("diagnose w").out
            for lease in leases.due():
                tasks.run_loop(lease.id)
                assert Lease.objects.get(id=lease.id).error == ""
            time.sleep(0.01)

    def hold(self):
        """Hold the site, and return what releases it."""
        hold_id = self.server.post("holds/", site="farm", reason="new disks")["id"]
        return lambda: self.server.request("DELETE", f"holds/{hold_id}/", {})

    def why(self, name):
        job = Job.objects.get(name=name)
        return Waits(job.workflow).of_job(job)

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

        def measuring(lease_id):
            turn = run_loop(lease_id)
            self.staged = max(self.staged, bytes_under(f"{root}/input"))
            self.spooled = max(self.spooled, bytes_under(f"{root}/spool"))
            return turn

        monkeypatch.setattr(tasks, "run_loop", measuring)


def change(row, **values):
    vars(row).update(values)
    row.save()


def check_books():
    """Everything that is stored twice agrees, and every recorded move was legal."""
    rows = Counter()
    for job in Job.objects.filter(workflow__listed=True).select_related("latest_attempt"):
        attempt = job.latest_attempt
        latest = (attempt.state, attempt.batch_state, attempt.problem) if attempt else ("", "", "")
        assert (job.progress, job.problem) == progress_of(job.state, *latest)
        rows[job.workflow_id, job.progress, job.phase, job.problem, job.site_id] += 1
    tallies = Tally.objects.filter(workflow__listed=True)
    keys = ("workflow_id", "progress", "phase", "problem", "site_id")
    assert {tuple(key): count for count, *key in tallies.values_list("count", *keys)} == rows
    for summary in Summary.objects.filter(workflow__listed=True):
        assert summary.jobs == Job.objects.filter(workflow_id=summary.workflow_id).count()
        assert summary.attempts == Attempt.objects.filter(workflow_id=summary.workflow_id).count()
    for barrier in Barrier.objects.filter(kind="jobs", workflow__listed=True):
        members = Job.objects.filter(workflow_id=barrier.workflow_id, name=barrier.subject)
        assert barrier.outstanding == members.exclude(state="done").count()
    unmet = Job.objects.filter(workflow__listed=True, dependencies__satisfied=False).annotate(
        edges=Count("dependencies")
    )
    plain = Job.objects.filter(workflow__listed=True, workflow__kind="")
    assert {job.id: job.edges for job in unmet} == dict(plain.exclude(unmet=0).values_list("id", "unmet"))
    for workflow_id in Summary.objects.filter(workflow__listed=True).values_list("workflow_id", flat=True):
        failed = Job.objects.filter(workflow_id=workflow_id, progress="problem")
        assert {*unresolved(workflow_id).values_list("id")} == {*failed.values_list("latest_attempt_id")}
    _check_streams()
    live = Attempt.objects.filter(state__in=LIVE_ATTEMPT).values("id")
    assert not Transfer.objects.filter(direction="input", takes_room=True).exclude(attempt_id__in=live).exists()
    _check_history()


def _check_streams():
    """What a stream knows of those below it is the sum of theirs, and the engine has just what has been admitted."""
    below = defaultdict(Counter)
    for stream in Stream.objects.filter(workflow__listed=True, latest=True).select_related("workflow").order_by("-id"):
        assert stream.below == below[stream.id]
        instances = list(stream.instances.select_related("job"))
        statuses = {each.process_id: each.status for each in instances}
        standing = Standing(tree.of(stream.workflow).tasks[stream.task_id], statuses, stream.below)
        below[stream.parent_id] += standing.counts()
        assert standing.status(stream.status) == stream.status
        standing.decide()
        assert stream.due or standing.statuses == statuses
        for each in instances:
            assert each.execution == each.job.execution
            assert each.job.state != "pending" or bool(each.job.unmet) == (each.status in HELD)


# From the manual, not from the engine's own table.
LEGAL = {
    "job": {
        "pending": "attempting done abandoned",
        "attempting": "pending done abandoned",
        "done": "pending",
        "abandoned": "pending",
    },
    "attempt": {
        "": "preparing",
        "preparing": "ready problem",
        "ready": "dispatched preparing problem",
        "dispatched": "reaping problem",
        "reaping": "done problem",
        "problem": "preparing reaping",
    },
}


def _check_history():
    last = {}
    for event in Event.objects.filter(workflow__listed=True).exclude(new_state="").order_by("id"):
        key = (event.subject, event.attempt_id or event.job_id)
        assert event.old_state == last.get(key, "pending" if event.subject == "job" else "")
        assert event.new_state in LEGAL[event.subject][event.old_state].split()
        last[key] = event.new_state
    for job_id, state in Job.objects.filter(workflow__listed=True).values_list("id", "state"):
        assert last.get(("job", job_id), "pending") == state
    for attempt_id, state in Attempt.objects.filter(workflow__listed=True).values_list("id", "state"):
        assert last["attempt", attempt_id] == state

"""A batch system that does only what a test tells it to. Jobs that it runs go through the real wrapper."""

import signal as signals
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from django.utils import timezone

from sites.batch import FINAL_STATES, Accepted, BatchSystem, Listed, Report, Request
from sites.errors import SiteFault


@dataclass
class BatchJob:
    id: str
    request: Request
    state: str = "PENDING"
    exit_code: int | None = None
    signal: int | None = None
    started_at: object = None
    forgotten: bool = False
    reason: str = ""
    nodes: str = ""
    process: object = None

    def start(self):
        self.state, self.started_at = "RUNNING", timezone.now()

    def run(self, **variables):
        self.start()
        log = Path(self.request.log) if Path(self.request.log).parent.exists() else Path("/dev/null")
        with log.open("a") as output:
            command = ["bash", self.request.script]
            environment = {"FAKE_ID": self.id, "SHELL": "/bin/sh", **variables}
            self.exit_code = subprocess.run(
                command, env=environment, stdout=output, stderr=output, check=False
            ).returncode
        self.state = "FAILED" if self.exit_code else "COMPLETED"

    def spawn(self, **variables):
        """Run it in the background, in a session of its own. `Cluster.reap` notes its end."""
        self.start()
        with Path(self.request.log).open("a") as log:
            self.process = subprocess.Popen(
                ["env", "--default-signal", "bash", self.request.script],
                env={"FAKE_ID": self.id, "SHELL": "/bin/sh", "PATH": "/usr/bin:/bin", **variables},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def stop(self, state, number=signals.SIGKILL, message=""):
        """As Slurm does: the message, and then the signal to each of its processes."""
        if message:
            with Path(self.request.log).open("a") as log:
                print(message, file=log)
        self.state, self.nodes = state, self.nodes or "n1" * bool(self.process)
        if self.process and self.process.poll() is None:
            family = [leader := psutil.Process(self.process.pid), *leader.children(recursive=True)]
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.send_signal(number)
            self.process.wait()

    def end(self, state):
        self.start()
        self.state = state

    @property
    def alive(self):
        return self.state not in FINAL_STATES


class Cluster:
    def __init__(self):
        self.jobs = []
        self.auto_run = True
        self.obeys_cancel = True
        self.down = False
        self.polls = 0
        # Given a request, returns the answer. It may call accept(), and may do anything else meanwhile.
        self.on_submit = self.accept

    def accept(self, request):
        self.jobs.append(job := BatchJob(str(1000 + len(self.jobs)), request))
        if self.auto_run:
            job.run()
        return Accepted(job.id)

    def reap(self):
        for job in self.jobs:
            if job.process and job.alive and (code := job.process.poll()) is not None:
                job.state, job.exit_code, job.signal = "FAILED" if code else "COMPLETED", max(code, 0), max(-code, 0)

    def alive(self):
        self.reap()
        return [job for job in self.jobs if job.alive]


class FakeBatch(BatchSystem):
    id_variable = "FAKE_ID"
    takes_sbatch_flags = True
    takes_bundles = True
    rate_limited = False
    cluster = Cluster()

    def submit(self, requests):
        return {request.name: self.cluster.on_submit(request) for request in requests}

    def poll(self, handles):
        self.cluster.polls += 1
        if self.cluster.down:
            raise SiteFault("the controller is down")
        self.cluster.reap()
        names = {handle.name for handle in handles}
        return [
            Report(
                job.request.name,
                job.id,
                job.state,
                job.reason,
                job.exit_code,
                job.signal,
                nodes=job.nodes,
                started_at=job.started_at,
            )
            for job in self.cluster.jobs
            if job.request.name in names and not job.forgotten
        ]

    def queued(self):
        if self.cluster.down:
            raise SiteFault("the controller is down")
        return [Listed(job.id, job.state, job.request.name, job.request.directory) for job in self.cluster.alive()]

    def cancel(self, handles):
        if self.cluster.obeys_cancel and not self.cluster.down:
            for job in self.cluster.alive():
                if (job.request.name, job.id) in {(handle.name, handle.batch_id) for handle in handles}:
                    job.state = "CANCELLED"

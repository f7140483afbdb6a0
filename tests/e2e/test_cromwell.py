"""Real Cromwell, with the configuration that `swif2 cromwell-config` prints. CONTRIBUTING.md says how to get it."""

import json
import os
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import requests

from tests import testbed
from tests.e2e.containers import find_program
from tests.e2e.server import BIN, eventually
from tests.testbed.images import MARK

pytestmark = [pytest.mark.slurm, pytest.mark.slow, pytest.mark.xdist_group("slurm")]

SETTINGS = """
include required(file("swif.conf"))
webservice { interface = 127.0.0.1, port = PORT }
docker.hash-lookup.enabled = false
system.new-workflow-poll-rate = 1
system.workflow-heartbeats { heartbeat-interval = 3 seconds, ttl = 30 seconds, write-failure-shutdown-duration = 29 s }
system.job-rate-control { jobs = 20, per = 1 second }
backend.providers.Swif.config.exit-code-timeout-seconds = 3
# A lock file would outlive a SIGKILL, and a busy machine is slow to open the database.
database.db.url = "jdbc:hsqldb:file:db/db;shutdown=false;hsqldb.tx=mvcc;hsqldb.write_delay=false;hsqldb.lock_file=false"
database.db.connectionTimeout = 60000
"""
SCATTER = """
workflow squares {
  input { File data  String image }
  scatter (n in [1, 2, 3]) { call square { input: n = n } }
  call gather { input: data = data, parts = square.out, image = image }
  output { Array[String] lines = gather.lines }
}
task square {
  input { Int n }
  command <<< echo $((~{n} * ~{n})) > out >>>
  runtime { cpu: 2  memory: "150 MiB"  runtime_minutes: 7  partition: "PARTITION" }
  output { File out = "out" }
}
task gather {
  input { File data  Array[File] parts  String image }
  command <<< cat MARK '~{data}' ~{sep=" " parts} >>>
  runtime { docker: image }
  output { Array[String] lines = read_lines(stdout()) }
}
""".replace("MARK", MARK)


def one_call(name, command, runtime=""):
    return f"workflow {name} {{ call it }}\ntask it {{\n command <<<\n{command}\n>>>\n runtime {{ {runtime} }}\n}}"


class Cromwell:
    """It runs as the lab's Unix user."""

    def __init__(self, lab):
        self.lab, self.program = lab, find_program("cromwell")
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            port = free.getsockname()[1]
        self.url, self.log = f"http://127.0.0.1:{port}/api/workflows/v1", lab.server.directory / "cromwell.log"
        (lab.work / "swif.conf").write_text(lab.server.swif2("cromwell-config"))
        (lab.work / "test.conf").write_text(SETTINGS.replace("PORT", str(port)))

    def start(self):
        client = self.lab.server.client()
        env = {"PATH": f"{BIN}:{self.program.parent}:/usr/bin:/bin", "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [self.program, "-Dconfig.file=test.conf", "server"],
                env=env | {"SWIF_URL": client.url, "SWIF_TOKEN": client.token},
                cwd=self.lab.work,
                user=self.lab.user,
                group=self.lab.user,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        eventually(self._answers, 180)

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(requests.ConnectionError):
            return requests.get(f"{self.url}/backends", timeout=60).ok

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def submit(self, source, inputs=None):
        parts = {"workflowSource": f"version 1.0\n{source}", "workflowInputs": json.dumps(inputs or {})}
        return requests.post(self.url, files=parts, timeout=60).json()["id"]

    def end_of(self, run):
        def ended():
            metadata = requests.get(f"{self.url}/{run}/metadata", timeout=60).json()
            return metadata.get("status") in ("Succeeded", "Failed", "Aborted") and metadata

        return eventually(ended, 240)

    def jobs(self, workflow, run):
        """Swif's, by name."""
        client = self.lab.server.client()
        found = list(client.workflows(name=f"{workflow}-{run}"))
        return {job["name"]: job for each in found for job in client.jobs(each)}

    def running(self, workflow, run):
        """Waits until its one call has begun, and Cromwell has noted the job's id."""
        eventually(lambda: self.jobs(workflow, run).get("it", {}).get("progress") == "running", 180)
        job = self.jobs(workflow, run)["it"]
        eventually(lambda: f"{workflow}.it:NA:1]: job id: {job['id']}\n" in self.log.read_text())
        return job


@pytest.fixture
def cromwell(container_lab):
    find_program("cromwell")
    container_lab.start()
    cromwell = Cromwell(container_lab)
    try:
        cromwell.start()
        yield cromwell
    finally:
        cromwell.kill()


@pytest.fixture
def image(container_lab):
    with container_lab.image.served() as (registry, _):
        yield f"{registry}/tiny:1"


def test_a_scatter_a_container_failures_and_an_abort(cromwell, image):
    lab = cromwell.lab
    (data := lab.work / "an input").write_text("data\n")
    inputs = {"squares.data": str(data), "squares.image": image}
    squares = cromwell.submit(SCATTER.replace("PARTITION", os.environ["TESTBED_PARTITION"]), inputs)
    failing = cromwell.submit(one_call("failing", "exit 3", "maxRetries: 1"))
    refused = cromwell.submit(one_call("refused", "true", f"""partition: "$(touch {lab.work}/ran) it's" """))
    odd = cromwell.submit(one_call("odd", "true", f"""swif_site: "'; touch {lab.work}/ran; '" """))
    cancelled = cromwell.submit(one_call("cancelled", "[[ $PWD == */attempt-2/* ]] || sleep 600", "maxRetries: 1"))
    aborted = cromwell.submit(one_call("aborted", "sleep 600"))

    cromwell.running("cancelled", cancelled)
    lab.server.swif2(f"cancel-jobs cancelled-{cancelled} -all")
    cromwell.running("aborted", aborted)
    requests.post(f"{cromwell.url}/{aborted}/abort", timeout=60).raise_for_status()

    assert cromwell.end_of(squares)["status"] == "Succeeded"
    # They reach its metadata later than the status does.
    outputs = eventually(lambda: cromwell.end_of(squares)["outputs"])
    assert outputs == {"squares.lines": ["inside", "data", "1", "4", "9"]}
    jobs = cromwell.jobs("squares", squares)
    assert sorted(jobs) == ["gather", "square/shard-0", "square/shard-1", "square/shard-2"]
    [attempt] = jobs["square/shard-1"]["attempts"]
    assert (attempt["cores"], attempt["ram_bytes"], attempt["time_secs"]) == (2, 150 * 2**20, 420)
    assert [call["returnCode"] for call in cromwell.end_of(failing)["calls"]["failing.it"]] == [3, 3]
    [call] = cromwell.end_of(refused)["calls"]["refused.it"]
    assert "SITE_LAUNCH_FAIL: sbatch: error: invalid partition" in Path(call["stderr"]).read_text()
    assert (cromwell.end_of(odd)["status"], (lab.work / "ran").exists()) == ("Failed", False)
    assert [call["returnCode"] for call in cromwell.end_of(cancelled)["calls"]["cancelled.it"]] == [79, 0]
    assert cromwell.jobs("cancelled", cancelled)["it"]["state"] == "abandoned"
    assert cromwell.end_of(aborted)["status"] == "Aborted"
    assert cromwell.jobs("aborted", aborted)["it"]["state"] == "abandoned"
    eventually(lambda: not {"PENDING", "RUNNING"} & {state for *_, state in testbed.batch_jobs(lab.top)})


def test_calls_outlive_a_restart_of_cromwell_or_are_tried_again(cromwell):
    lab = cromwell.lab
    waiting = f"until [[ -e {lab.work}/go ]]; do sleep 0.5; done"
    steady = cromwell.submit(one_call("steady", waiting))
    deleted = cromwell.submit(one_call("deleted", waiting, "maxRetries: 1"))
    cromwell.running("steady", steady)
    cromwell.running("deleted", deleted)
    # It saves the ids a moment after it has logged them, and well before it first asks about the jobs.
    eventually(lambda: len(list(lab.work.glob("cromwell-executions/*/*/call-it/execution/script.check"))) == 2)
    cromwell.kill()
    lab.server.swif2(f"cancel deleted-{deleted} -delete")
    cromwell.start()
    eventually(lambda: "it/attempt-2" in cromwell.jobs("deleted", deleted), 240)
    (lab.work / "go").touch()
    assert [cromwell.end_of(run)["status"] for run in (steady, deleted)] == ["Succeeded"] * 2
    assert [len(job["attempts"]) for job in cromwell.jobs("steady", steady).values()] == [1]

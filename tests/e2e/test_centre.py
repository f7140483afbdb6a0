"""Real Slurm through real ssh, with the settings and the accidents of a computing centre."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests import testbed
from tests.disk import leftovers
from tests.e2e.server import eventually
from tests.testbed import batch_jobs, slurm

# They share one cluster, and some take its nodes down, so one worker runs them in turn.
pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("slurm")]

BASHRC = """
export SQUEUE_PARTITION=spare SQUEUE_NAMES=none SCANCEL_PARTITION=spare SBATCH_WAIT=1 SBATCH_ARRAY_INX=1-2
export SBATCH_QOS=nowhere SLURM_CLUSTERS=elsewhere
export PATH={apps}:$PATH LOADEDMODULES=reverser/1.0
module() {{ export LOADEDMODULES=$LOADEDMODULES:$2; }}
export -f module
"""


class Centre:
    def __init__(self, server, top):
        self.server, self.top, self.user = server, top, os.environ["TESTBED_SSH_USER"]
        self.root = testbed.make_directory(top / "scratch", self.user) / "swif dir"
        (apps := top / "apps").mkdir()
        (apps / "reverse").write_text("#!/bin/sh\nrev\n")
        (apps / "reverse").chmod(0o755)
        self.bashrc = Path(os.environ["TESTBED_SSH_HOME"], ".bashrc")
        self.bashrc.write_text(BASHRC.format(apps=apps))

    def start(self, **settings):
        self.server.configure(
            name="far",
            batch="slurm",
            root=str(self.root),
            default=True,
            host="127.0.0.1",
            port=int(os.environ["TESTBED_SSH_PORT"]),
            user=self.user,
            key=os.environ["TESTBED_SSH_KEY"],
            known_hosts=os.environ["TESTBED_SSH_KNOWN_HOSTS"],
            **{"poll_interval": 1, **settings},
        )
        return self.server.start()

    def running(self, name):
        """Its batch id and its node, once its command runs."""
        eventually(lambda: list(self.root.glob(f"jobs/*/{name}/*/began")))
        return next(
            line.split()[:2]
            for line in slurm("squeue", "-h", "-t", "R", "-o", "%i %N %j").splitlines()
            if line.split()[2].startswith(f"{name}.")
        )

    def clear(self):
        self.server.stop()
        self.bashrc.unlink()
        slurm("scancel", f"--user={self.user}")
        slurm("scontrol", "update", "partition=spare", "state=up")
        Path(os.environ["TESTBED_DIR"], "hold-epilog").unlink(missing_ok=True)
        resume_nodes()


def resume_nodes():
    for node in set(slurm("sinfo", "-h", "-N", "-t", "drain,down", "-o", "%N").split()):
        # A node that is down may come back by itself.
        with suppress(subprocess.CalledProcessError):
            slurm("scontrol", "update", f"node={node}", "state=resume")


def queries(user):
    """The user's requests to the controller."""
    found = re.search(rf"^\s+{user} .*count:\s*(\d+)", slurm("sdiag"), re.MULTILINE)
    return int(found[1]) if found else 0


@pytest.fixture
def centre(server):
    with testbed.open_directory() as top:
        yield (centre := Centre(server, top))
        centre.clear()


@pytest.mark.every_slurm
def test_every_end_is_reported_rightly_despite_the_user_s_bashrc_and_beside_a_full_qos(centre, tmp_path):
    server = centre.start(sbatch_flags=["--nodes=1"], setup="module load extra")
    assert re.search(r"submit a job: job \d+ ran on n\d", server.output("swifsite", "test-site far"))
    slurm("scontrol", "update", "partition=spare", "state=drain")
    # Behind this job they fill the QOS, and take no node.
    gate = slurm("sbatch", "--parsable", "--hold", "-o/dev/null", "--wrap=true").strip()
    debug = {"command": "true", "batch_flags": ["--qos=debug", f"--dependency=afterany:{gate}"]}
    server.load([debug] * 3 + [{"command": "true", "partition": "spare"}], "blocked")
    server.swif2("run blocked")
    eventually(lambda: server.swif2("diagnose blocked").count("far takes no more jobs for") == 2)

    (tmp_path / "raw").write_text("abc\n")
    wait = "touch began; sleep 600"
    server.swif2("add-job w -create -name first -input in raw -output out middle", "reverse < in > out")
    where = 'test "$SLURM_SUBMIT_DIR" = "$PWD" && echo $LOADEDMODULES | cat in - > out'
    server.swif2("add-job w -name second -antecedent first -input in middle -output out last", where)
    server.swif2("add-job w -name code", "exit 3")
    server.swif2("add-job w -name memory -ram 50MB", "perl -e '$x = q(x) x 150e6; sleep 60'")
    server.swif2("add-job w -name node -exclusive", wait)
    server.swif2("add-job w -name preempted -exclusive", wait)
    for name in ("timeout", "cancelled", "stopped"):
        server.swif2(f"add-job w -name {name} -time 10m", wait)
    server.swif2("add-job w -name renamed", "scontrol update job=$SLURM_JOB_ID name=mine; sleep 2; exit 4")
    server.swif2("add-rule w -problems SLURM_NODE_FAIL SLURM_PREEMPTED -max-attempts 1")
    server.swif2("run w")
    slurm("scontrol", "update", f"job={centre.running('timeout')[0]}", "EndTime=now+2")
    slurm("scancel", centre.running("cancelled")[0])
    slurm("scontrol", "update", f"node={centre.running('node')[1]}", "state=down", "reason=test")
    slurm("sbatch", "-p", "urgent", "-w", centre.running("preempted")[1], "--exclusive", "-o/dev/null", "--wrap=true")
    stopped = centre.running("stopped")[0]
    server.swif2("abandon-jobs w stopped")
    eventually(lambda: server.states()["second"] == "done")
    server.swif2("add-job prolog -create -name failprolog true")
    server.swif2("add-rule prolog -problems SLURM_NODE_FAIL -max-attempts 2")
    server.swif2("run prolog")
    eventually(lambda: resume_nodes() or next(iter(server.client().jobs("prolog")))["attempts"][1:])
    eventually(lambda: resume_nodes() or "attempting" not in server.states().values(), 120)

    assert server.states() == {
        **dict.fromkeys(["first", "second"], "done"),
        **dict.fromkeys(["code", "renamed"], "SLURM_FAILED"),
        **{"memory": "SLURM_OUT_OF_MEMORY", "timeout": "SLURM_TIMEOUT", "cancelled": "SLURM_CANCELLED"},
        **{"node": "SLURM_NODE_FAIL", "preempted": "SLURM_PREEMPTED", "stopped": "abandoned"},
    }
    jobs = server.jobs()
    assert [jobs[name]["slurm_exitcode"] for name in ("first", "code", "renamed")] == [0, 3, 4]
    assert {job["num_attempts"] for job in jobs.values()} == {1}
    assert (tmp_path / "last").read_text() == "cba\nreverser/1.0:extra\n"
    assert [state for batch_id, _, state in batch_jobs(centre.root) if batch_id == stopped] == ["CANCELLED"]
    unlaunched = next(iter(server.client().jobs("prolog")))["attempts"][0]
    assert (unlaunched["problem"], "prolog fails" in unlaunched["details"]) == ("SLURM_NODE_FAIL", True)

    slurm("scontrol", "update", "partition=spare", "state=up")
    slurm("scancel", gate)
    server.swif2("wait blocked -timeout 150")
    assert [len(job["attempts"]) for job in server.client().jobs("blocked")] == [1] * 4


@pytest.mark.parametrize("seconds", [6, pytest.param(45, marks=pytest.mark.slow)])
def test_fourteen_ends_behind_a_slow_epilog_cost_at_most_seven_queries(centre, seconds):
    server = centre.start(poll_interval=60)
    Path(os.environ["TESTBED_DIR"], "hold-epilog").touch()
    go = centre.top / "go"
    command = f"touch began; until test -e {go}; do sleep 0.1; done; sleep %.1f"
    server.load([{"name": f"slowepilog{n}", "command": command % (seconds * n / 13)} for n in range(14)])
    before = queries(centre.user)
    server.swif2("run w")
    eventually(lambda: len(list(centre.root.glob("jobs/*/*/*/began"))) == 14)
    go.touch()
    server.swif2("wait w -timeout 100")
    # Each job's submission is a request too.
    assert 1 <= queries(centre.user) - before - 14 <= 7
    assert {state for *_, state in batch_jobs(centre.root)} == {"COMPLETING"}
    eventually(lambda: leftovers(centre.root) == [])


@pytest.mark.slow
def test_jobs_are_cancelled_and_retried_with_no_query_left(centre):
    server = centre.start(poll_interval=600)
    server.swif2("add-job w -create -name j", "touch began; sleep 600")
    server.swif2("run w")
    for attempts in range(1, 8):
        eventually(lambda count=attempts: len(list(centre.root.glob("jobs/*/j/*/began"))) == count)
        server.swif2("cancel-jobs w j")
        server.swif2("retry-jobs w j")
    assert [state for *_, state in batch_jobs(centre.root)].count("CANCELLED") >= 6


@pytest.mark.slow
def test_a_site_names_its_cluster_and_leaves_out_what_it_refuses(centre):
    server = centre.start(cluster="testbed", sbatch_omitted=["mem"], sbatch_required=["time"])
    server.swif2("add-job w -create -name fine -time 1m -ram 900GB true")
    server.swif2("add-job w -name failed -time 1m -sbatch -M testbed :: false")
    server.swif2("add-job w -name untimed true")
    server.swif2("add-job w -name stopped -time 10m", "touch began; sleep 600")
    server.swif2("run w")
    stopped = centre.running("stopped")[0]
    server.swif2("abandon-jobs w stopped")
    server.swif2("wait w -timeout 60", code=1)
    ends = {"fine": "done", "failed": "SLURM_FAILED", "untimed": "SITE_LAUNCH_FAIL", "stopped": "abandoned"}
    assert server.states() == ends
    eventually(lambda: [stopped, "CANCELLED"] in [[row[0], row[2]] for row in batch_jobs(centre.root)])


@pytest.mark.slow
def test_jobs_that_a_killed_controller_forgets_are_dealt_with_in_minutes_and_none_runs_twice(centre):
    def daemon(verb):
        subprocess.run([Path(testbed.__file__).with_name("testbed"), verb, bed, "slurmctld"], check=True)

    server, bed, runs = centre.start(), os.environ["TESTBED_DIR"], centre.root.parent / "runs"
    state = shutil.copytree(f"{bed}/state", centre.top / "state")
    note = f"echo $SWIF_JOB_NAME >> {runs}"
    server.swif2("add-job w -create -name started", f"{note}; touch began; sleep 600")
    for name in ("waiting1", "waiting2"):
        server.swif2(f"add-job w -name {name} -sbatch --begin=now+20 ::", note)
    server.swif2("run w")
    centre.running("started")
    # Accounting, which goes on calling them alive, must have heard of them.
    eventually(lambda: slurm("sacct", "-anX", "-u", centre.user, "-s", "PD", "-o", "JobName%60").count("waiting") == 2)
    daemon("crash")
    shutil.copytree(state, f"{bed}/state", dirs_exist_ok=True)
    daemon("restart")
    # These get the same ids.
    others = [slurm("sbatch", "--parsable", "--hold", "-o/dev/null", "--wrap=true").strip() for _ in range(3)]
    eventually(lambda: "attempting" not in server.states().values(), 300)
    jobs = server.jobs()
    assert [(jobs[name]["job_status"], jobs[name]["num_attempts"]) for name in ("waiting1", "waiting2")] == [
        ("done", 1)
    ] * 2
    assert server.states()["started"] == "SWIF_EXPIRATION"
    assert sorted(runs.read_text().split()) == ["started", "waiting1", "waiting2"]
    assert slurm("squeue", "-h", "-j", ",".join(others), "-o", "%T").split() == ["PENDING"] * 3
    slurm("scancel", *others)

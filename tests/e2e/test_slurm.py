"""On the testbed's real Slurm."""

import os
import random
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.disk import leftovers
from tests.e2e.server import eventually
from tests.testbed import batch_jobs, slurm

# They share one cluster, and some take its nodes down, so one worker runs them in turn.
pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("slurm")]


def file(local, remote):
    return {"local": local, "remote": str(remote)}


@pytest.mark.slow
def test_two_hundred_jobs_in_three_phases(farm, tmp_path):
    server = farm()
    (tmp_path / "raw").mkdir()
    (tmp_path / "factor").write_text("3")
    jobs = []
    for n in range(180):
        (tmp_path / f"raw/{n}").write_text(str(n))
        inputs = [file("n", f"raw/{n}"), file("factor", "factor")]
        jobs.append(
            {"command": "echo $(($(<n) * $(<factor))) > out", "inputs": inputs, "outputs": [file("out", f"scaled/{n}")]}
        )
    add_up = "mkdir sum; awk '{ total += $1 } END { print total }' in/* > sum/%s"
    for group in range(19):
        inputs = [file(f"in/{n}", f"scaled/{n}") for n in range(group, 180, 19)]
        jobs.append(
            {"phase": 1, "command": add_up % group, "inputs": inputs, "outputs": [file("match:sum/*", "partial")]}
        )
    inputs = [file(f"in/{group}", f"partial/sum/{group}") for group in range(19)]
    jobs.append({"phase": 2, "command": add_up % "all", "inputs": inputs, "outputs": [file("sum/all", "total")]})
    server.load([{"shell": "/bin/bash", "ram_bytes": 10**8, "time_secs": 300, **job} for job in jobs])
    server.swif2("run w")
    server.swif2("wait w -timeout 240")
    assert Counter((job["job_status"], job["num_attempts"]) for job in server.jobs().values()) == {("done", 1): 200}
    assert [int((tmp_path / f"scaled/{n}").read_text()) for n in range(180)] == [3 * n for n in range(180)]
    assert (int((tmp_path / "total").read_text()), leftovers(tmp_path / "swif dir")) == (3 * sum(range(180)), [])


@pytest.mark.slow
def test_each_bad_end_gets_its_code_and_each_action_mends_one(farm, tmp_path):
    server = farm()
    until_fixed = f"echo made > out; test -e {tmp_path}/fixed || sleep 600"
    server.swif2("add-job w -create -name node -exclusive -output out node.out", until_fixed)
    for name in ("timeout", "cancelled", "live"):
        server.swif2(f"add-job w -name {name} -time 10m -output out {name}.out", until_fixed)
    server.swif2("add-job w -name failed -output out failed.out", "echo made > out; exit 3")
    server.swif2("add-job w -name memory -ram 50MB", "perl -e '$x = q(x) x 150e6; sleep 4'")
    server.swif2("add-job w -name refused -partition nowhere true")
    server.swif2("add-job w -name mistyped -sbatch --frob :: true")
    server.swif2("add-job w -name unstaged -input in late -output in unstaged.out true")
    server.swif2("add-job w -name wide -sbatch --begin=now+1day :: true")
    server.swif2("add-rule w -problems SLURM_NODE_FAIL -max-attempts 1")
    server.swif2("run w")
    running = ("node", "timeout", "cancelled", "live")
    eventually(lambda: all("slurm_nodelist" in server.jobs()[name] for name in running))
    jobs = server.jobs()
    slurm("scontrol", "update", f"job={jobs['timeout']['slurm_id']}", "EndTime=now+2")
    slurm("scancel", str(jobs["cancelled"]["slurm_id"]))
    slurm("scontrol", "update", f"node={jobs['node']['slurm_nodelist']}", "state=down", "reason=test")
    expected = {
        **{
            "node": "SLURM_NODE_FAIL",
            "timeout": "SLURM_TIMEOUT",
            "cancelled": "SLURM_CANCELLED",
            "failed": "SLURM_FAILED",
        },
        **{"memory": "SLURM_OUT_OF_MEMORY", "refused": "SITE_LAUNCH_FAIL", "unstaged": "SWIF_INPUT_FAIL"},
        **{"live": "attempting", "wide": "attempting", "mistyped": "SITE_LAUNCH_FAIL"},
    }
    eventually(lambda: list(server.states().values()).count("attempting") == 2, 120)
    assert server.states() == expected
    assert "pending in the batch system: BeginTime" in server.swif2("show-job w -name wide")
    assert "DUE TO TIME LIMIT" in Path(server.jobs()["timeout"]["site_job_stderr"]).read_text()

    (tmp_path / "fixed").touch()
    (tmp_path / "late").write_text("made\n")
    server.swif2("retry-jobs w -problems SLURM_NODE_FAIL")
    server.swif2("modify-jobs w -time add 10m -names timeout live")
    server.swif2("modify-jobs w -ram set 1GB -problems SLURM_OUT_OF_MEMORY")
    server.swif2("bless-jobs w -names failed")
    server.swif2("resume-jobs w -problems SWIF_INPUT_FAIL")
    server.swif2("abandon-jobs w -names cancelled refused mistyped wide")
    server.swif2("wait w -timeout 120")
    jobs = server.jobs()
    assert {name: (job["job_status"], job["num_attempts"]) for name, job in jobs.items()} == {
        **dict.fromkeys(["node", "timeout", "live", "memory"], ("done", 2)),
        **dict.fromkeys(["failed", "unstaged"], ("done", 1)),
        **dict.fromkeys(["cancelled", "refused", "mistyped", "wide"], ("abandoned", 1)),
    }
    assert {path.stem for path in tmp_path.glob("*.out")} == {"node", "timeout", "live", "failed", "unstaged"}
    assert [attempt["slurm_state"] for attempt in jobs["live"]["attempts"]] == ["CANCELLED", "COMPLETED"]
    assert slurm("squeue", "-h", "-t", "all", "-j", str(jobs["timeout"]["slurm_id"]), "-o", "%l").strip() == "20:00"
    assert (
        leftovers(tmp_path / "swif dir"),
        {state for *_, state in batch_jobs(tmp_path)} & {"PENDING", "RUNNING"},
    ) == ([], set())


@pytest.mark.slow
def test_a_hundred_jobs_heal_by_rules_and_a_hopeless_one_stops_at_its_ceiling(farm, tmp_path):
    server = farm()
    # Slurm looks at memory once a second, and at time limits, which are whole minutes, twice a minute.
    # So a job that is over its limit stays until Slurm has noticed, and one that is within it ends at once.
    hold = "perl -e '$x = q(x) x %d; sleep 300 if $ENV{SLURM_MEM_PER_NODE} < %d'"
    commands = {
        "slow": (8, 'test "$(squeue -h -j $SLURM_JOB_ID -o %l)" != 1:00 || sleep 300'),
        "greedy": (24, hold % (60e6, 150)),
        "flaky": (34, f"! mkdir {tmp_path}/$SWIF_JOB_NAME || {{ echo 'db: Connection refused' >&2; exit 1; }}"),
        "fine": (34, "true"),
        "hopeless": (1, hold % (250e6, 600)),
    }
    server.load(
        [
            {
                **{"name": f"{kind}_{n}", "command": f"{command}; echo $SWIF_JOB_NAME > out", "shell": "/bin/bash"},
                **{"ram_bytes": 50 * 10**6, "time_secs": 60, "outputs": [file("out", f"results/{kind}_{n}")]},
            }
            for kind, (count, command) in commands.items()
            for n in range(count)
        ]
    )
    server.swif2("add-rule w -problems SLURM_OUT_OF_MEMORY -ram mult 4 -max-ram 240MB")
    server.swif2("add-rule w -problems SLURM_TIMEOUT -time add 5min -max-time 1h")
    server.swif2("add-rule w -problems SLURM_FAILED -log-matches 'Connection refused' -backoff 2s")
    server.swif2("run w")
    server.swif2("wait w -timeout 300", code=1)

    jobs = server.jobs()
    histories = Counter(
        (name.partition("_")[0], *(each.get("job_attempt_problem", "done") for each in job["attempts"]))
        for name, job in jobs.items()
    )
    assert histories == {
        ("slow", "SLURM_TIMEOUT", "done"): 8,
        ("greedy", "SLURM_OUT_OF_MEMORY", "done"): 24,
        ("flaky", "SLURM_FAILED", "done"): 34,
        ("fine", "done"): 34,
        ("hopeless", *["SLURM_OUT_OF_MEMORY"] * 3): 1,
    }
    assert [each["site_job_ram_bytes"] // 10**6 for each in jobs["hopeless_0"]["attempts"]] == [50, 200, 240]
    assert "has reached its ceiling of 240MB" in server.swif2("problems w")
    assert {path.read_text().strip() for path in (tmp_path / "results").iterdir()} == jobs.keys() - {"hopeless_0"}


@pytest.mark.slow
def test_a_job_that_is_listed_again_after_its_end_is_cancelled_and_no_other(farm, tmp_path):
    def listed():
        return set(slurm("squeue", "--noheader", "--format=%j").split())

    server = farm()
    server.swif2("add-job w -create true")
    server.swif2("run w")
    server.swif2("wait w")
    [job] = server.client().jobs("w")
    ghost = job["attempts"][0]["batch_name"]
    # Another installation's job may have the same name and id, but not the same token.
    other = f"{ghost[:-16]}{'0' * 16}"
    for name in (ghost, other):
        slurm("sbatch", f"--job-name={name}", f"--chdir={tmp_path}", "--wrap=sleep 600")
    try:
        server.swif2("add-job w sleep 5")
        server.swif2("wait w")
        eventually(lambda: ghost not in listed())
        assert other in listed()
    finally:
        for name in (ghost, other):
            slurm("scancel", f"--name={name}")


@pytest.mark.parametrize("accounting", [True, False])
@pytest.mark.slow
def test_a_controller_that_forgets_ended_jobs_at_once(farm, tmp_path, accounting):
    squeue = '$real "$@" | grep -Ev "\\|(COMPLETED|FAILED|CANCELLED)\\|"; true'
    server = farm(
        squeue=squeue, **({} if accounting else {"sacct": "echo 'accounting storage is disabled' >&2; exit 1"})
    )
    server.swif2("add-job w -create -name fine -output out out", "srun printenv SLURM_CONF > out; env >> out")
    server.swif2("add-job w -name failed", "exit 3")
    server.swif2("add-job w -name cancelled", f"touch {tmp_path}/began; sleep 600")
    server.swif2("run w")
    eventually(lambda: (tmp_path / "began").exists() and "slurm_id" in server.jobs()["cancelled"])
    slurm("scancel", str(server.jobs()["cancelled"]["slurm_id"]))
    server.swif2("wait w -timeout 60", code=1)
    assert server.states() == {"fine": "done", "failed": "SLURM_FAILED", "cancelled": "SLURM_CANCELLED"}
    assert (tmp_path / "out").read_text().startswith(os.environ["SLURM_CONF"])
    assert "SERVER_SECRET" not in (tmp_path / "out").read_text()


def test_killed_inside_an_sbatch_that_queues_the_job_and_then_times_out(farm, tmp_path):
    # The job is held, so that only the queue can tell that it was submitted.
    sbatch = f"""$real --hold "$@" >/dev/null || exit
        touch {tmp_path}/queued; until rm {tmp_path}/answer 2>/dev/null; do sleep 0.1; done
        echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2; exit 1"""
    server, victims = farm(sbatch=sbatch), ["nothing", "server", "everything"]
    server.swif2("create w")
    server.swif2("run w")
    for victim in victims:
        server.swif2(f"add-job w -name {victim}", f"echo $SWIF_JOB_NAME >> {tmp_path}/runs")
        eventually((tmp_path / "queued").exists)
        (tmp_path / "queued").unlink()
        if victim != "nothing":
            server.kill(everything=victim == "everything")
            server.start()
        if victim != "everything":
            (tmp_path / "answer").touch()
        slurm("scontrol", "release", str(eventually(lambda name=victim: server.jobs()[name].get("slurm_id"))))
    server.swif2("wait w -timeout 60")
    assert [(job["job_status"], job["num_attempts"]) for job in server.jobs().values()] == [("done", 1)] * 3
    assert sorted(name.partition(".")[0] for _, name, _ in batch_jobs(tmp_path)) == sorted(victims)
    assert sorted((tmp_path / "runs").read_text().split()) == sorted(victims)


@pytest.mark.slow
def test_killed_again_and_again_with_an_sbatch_that_times_out(farm, tmp_path):
    # One call in three queues the job and then reports a time-out. All are slow, so that kills land inside them.
    sbatch = """id=$($real "$@") || exit; sleep 0.1
        ((id % 3)) && { echo "$id"; exit; }
        echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2; exit 1"""
    server = farm(sbatch=sbatch)
    (tmp_path / "raw").write_text("data")
    command = f"echo $SWIF_JOB_NAME >> {tmp_path}/runs; sleep 0.3; cp in out"
    files = [{"inputs": [file("in", "raw")], "outputs": [file("out", f"results/{n}")]} for n in range(90)]
    server.load([{"name": f"j{n}", "phase": n // 30, "command": command, **files[n]} for n in range(90)])
    server.swif2("run w")
    chance, kills = random.Random(1), 0
    while kills < 12 and set(server.states().values()) != {"done"}:
        time.sleep(chance.uniform(0.8, 2))
        server.kill(everything=kills % 2)
        server.start()
        kills += 1
    server.swif2("wait w -timeout 180")
    names = sorted(f"j{n}" for n in range(90))
    assert kills >= 6
    assert Counter((job["job_status"], job["num_attempts"]) for job in server.jobs().values()) == {("done", 1): 90}
    assert sorted(name.partition(".")[0] for _, name, _ in batch_jobs(tmp_path)) == names
    assert sorted((tmp_path / "runs").read_text().split()) == names
    assert [path.read_text() for path in (tmp_path / "results").iterdir()] == ["data"] * 90
    assert leftovers(tmp_path / "swif dir") == []

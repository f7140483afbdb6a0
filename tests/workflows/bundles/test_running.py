"""Attempts in a bundle's real script, each of which must come to what it would have alone."""

import signal
import time
from pathlib import Path

import psutil
import pytest
import time_machine

from workflows.bundles import plan
from workflows.models import Attempt

pytestmark = pytest.mark.once

HOG = "perl -e '$x = q(x) x 100e6; sleep 60'"


def log_of(swif, name, stream="stdout"):
    return Path(swif.attempt(name).log_path(stream)).read_text()


def is_running(pid_file):
    try:
        return psutil.Process(int(Path(pid_file).read_text())).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_each_attempt_has_its_own_directory_logs_outputs_and_exit_code(swif, bundles):
    Path("in").write_text("given\n")
    report = 'echo $PWD $SLURM_SUBMIT_DIR $SWIF_JOB_NAME; cat in > out; echo "error: $SWIF_JOB_NAME" >&2'
    for name, code in {"a": 0, "b": 3, "c": 0}.items():
        swif.add(name, f"-input in in -output out {name}.out -stdout slurm-%j.out", f"{report}; exit {code}")
    swif.run()
    assert swif.why("a") == "waiting for a bundle: 3 pending in the batch system"
    job = bundles.start()
    bundles.until(a="done", b="SLURM_FAILED", c="done")
    for name in "abc":
        attempt = swif.attempt(name)
        assert log_of(swif, name) == f"{attempt.directory} {attempt.directory} {name}\n"
        assert attempt.log_path("stdout").endswith(f"/slurm-{job.id}_{attempt.id}.out")
        assert (attempt.batch_id, attempt.exit_code, attempt.cpu_secs is None) == (job.id, 3 * (name == "b"), False)
    assert (swif.attempt("b").telling_line, Path("c.out").read_text()) == ("error: b", "given\n")
    swif("bless-jobs w -names b")
    bundles.until(b="done")
    bundles.wind_down()
    assert ([each.state for each in bundles.jobs], swif.leftovers()) == (["COMPLETED", "CANCELLED", "CANCELLED"], [])


def test_a_memory_limit_or_a_cancellation_ends_only_its_own_attempt(swif, bundles, tmp_path):
    commands = {
        "memory": HOG,
        "cancelled": f"touch {tmp_path}/began; sleep 60",
        "fine": "true",
    }
    for name, command in commands.items():
        swif.add(name, "-ram 50MB", command)
    swif.add("never", "-ram 50MB", f"touch {tmp_path}/never")
    swif.run()
    swif("abandon-jobs w -names never")
    swif.settle()
    job = bundles.start()
    bundles.until_file("began")
    swif("abandon-jobs w -names cancelled")
    bundles.until(memory="SLURM_OUT_OF_MEMORY", fine="done")
    assert set(Attempt.objects.exclude(job__name="never").values_list("batch_id", flat=True)) == {job.id}
    assert (swif.attempt("cancelled").batch_state, Path("never").exists()) == ("CANCELLED", False)
    assert swif.attempt("memory").max_rss_bytes > 50e6


def test_a_time_limit_ends_only_its_own_attempt_whatever_its_exit_code(swif, bundles):
    swif.add("time", "-time 2s", "trap 'exit 0' TERM; sleep 60 & wait")
    swif.add("fine", "-time 2s")
    swif.run()
    bundles.start()
    bundles.until(time="SLURM_TIMEOUT", fine="done")
    assert "reached its time limit of 2 s" in log_of(swif, "time", "stderr")


@pytest.mark.slow
def test_a_command_that_ignores_sigterm_is_killed(swif, bundles):
    swif.add("deaf", "-time 1s", "trap '' TERM; sleep 600")
    swif.add("next", "-time 1s")
    swif.run()
    bundles.start()
    bundles.until(deaf="SLURM_TIMEOUT", next="done")


def test_memory_that_processes_share_counts_once(swif, bundles):
    swif.add("forks", "-ram 100MB", "perl -e '$x = q(x) x 25e6; fork; fork; fork; sleep 1; wait'")
    swif.run()
    bundles.start()
    bundles.until(forks="done")
    assert swif.attempt("forks").max_rss_bytes > 100e6


@pytest.mark.parametrize("how", ["sleep 60", "setsid sleep 60", "env -i sleep 60"])
def test_what_an_attempt_leaves_running_is_killed_before_the_next(swif, bundles, tmp_path, how):
    swif.add("leaves", "-shell /bin/bash", f"{how} & echo $! > {tmp_path}/pid; sleep 0.05")
    swif.run()
    bundles.start()
    bundles.until(leaves="done")
    assert not is_running("pid")


def test_an_attempt_inherits_nothing_from_the_bundle_or_from_the_last(swif, bundles):
    report = "env; grep -E 'Sig(Ign|Blk)' /proc/self/status; ls /proc/self/fd | tr -d '\\n'"
    swif.add("first", "-time 1min", "export LEFT=1; cd /; umask 777")
    swif.add("second", "-time 1min", report)
    swif.run()
    bundles.start()
    bundles.until(first="done", second="done")
    *lines, blocked, ignored, descriptors = log_of(swif, "second").splitlines()
    variables = dict(line.split("=", 1) for line in lines)
    assert [name for name in variables if name.islower() or name == "LEFT"] == []
    assert int(variables["SLURM_JOB_END_TIME"]) - int(variables["SLURM_JOB_START_TIME"]) == 60
    handled = sum(1 << each - 1 for each in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGALRM))
    assert (int(blocked.split()[1], 16), int(ignored.split()[1], 16) & handled, descriptors) == (0, 0, "012359")


def test_a_job_that_empties_its_directory_is_still_followed_and_can_be_cancelled(swif, bundles, tmp_path):
    swif.add("tidy", command=f"rm -r .swif; touch {tmp_path}/began; sleep 60")
    swif.run()
    job = bundles.start()
    bundles.until_file("began")
    bundles.until(tidy="running")
    assert swif.attempt("tidy").batch_id == job.id
    swif("cancel w")
    swif.step_until(lambda: not swif.attempt("tidy").may_be_running)
    assert swif.attempt("tidy").batch_state == "CANCELLED"


def test_a_chain_runs_in_one_bundle(swif, bundles):
    for n in range(4):
        swif.add(f"j{n}", f"-antecedent j{n - 1}" * bool(n))
    swif.run()
    bundles.start()
    bundles.until(j3="done")
    bundles.wind_down()
    assert (len(bundles.cluster.jobs), swif.leftovers()) == (1, [])


def test_bundles_that_race_run_each_attempt_once(swif, bundles, tmp_path):
    swif.load([{"command": f"echo {n} >> {tmp_path}/ran; exit 1"} for n in range(120)], "many")
    swif("run many -bundle 30min")
    swif.settle(0.1)
    for job in bundles.pending:
        job.spawn()
    swif.step_until(lambda: set(swif.progress().values()) == {"SLURM_FAILED"})
    # A bundle that loses the race says nothing in the attempt's logs.
    assert set(Attempt.objects.values_list("stderr_tail", "details")) == {("", "Exited with code 1")}
    assert sorted(map(int, Path("ran").read_text().split())) == list(range(120))
    assert len(set(Attempt.objects.values_list("batch_id"))) > 1


@pytest.mark.parametrize(
    ("state", "number", "message", "problem"),
    [
        (
            "CANCELLED",
            signal.SIGTERM,
            "slurmstepd: error: *** JOB 1000 ON n1 CANCELLED AT 12:00 ***",
            "SLURM_CANCELLED",
        ),
        ("NODE_FAIL", signal.SIGKILL, "", "SLURM_NODE_FAIL"),
        ("FAILED", signal.SIGKILL, "slurmstepd: error: Exceeded job memory limit", "SLURM_OUT_OF_MEMORY"),
    ],
    ids=["cancelled", "node", "memory"],
)
def test_a_bundle_that_is_ended_costs_only_the_attempt_that_it_was_running(
    swif, bundles, tmp_path, state, number, message, problem
):
    swif.add("before")
    swif.add("during", command=f"trap 'exit 0' TERM; touch {tmp_path}/began; sleep 60 & wait")
    swif.add("after")
    swif.run()
    job = bundles.start()
    bundles.until_file("began")
    job.stop(state, number, message)
    bundles.let_pass(40)
    assert (swif.progress()["before"], Attempt.objects.get(job__name="during", number=1).problem) == ("done", problem)
    other = bundles.start()
    bundles.until(after="done")
    assert (swif.attempt("after").number, swif.attempt("after").batch_id) == (1, other.id)


def test_a_bundle_takes_nothing_that_it_could_not_give_its_whole_time(swif, bundles):
    swif.add("first", "-time 20min", "sleep 1.2")
    swif.add("second", "-time 20min")
    swif.run()
    # The test's own clock has been moved ahead of the bundle's.
    first = bundles.start(SLURM_JOB_END_TIME=str(int(time_machine.escape_hatch.time.time()) + 1201))
    first.process.wait(60)
    bundles.until(first="done", second="queued")
    bundles.start()
    bundles.until(second="done")
    assert (first.request.time_secs, swif.attempt("second").batch_id == first.id) == (1800, False)


def test_a_whole_node_runs_as_many_at_once_as_fit(swif, bundles, tmp_path):
    meet = f"cd {tmp_path}; echo $SLURM_CPUS_ON_NODE $(nproc) > $SWIF_JOB_NAME.here"
    meet += "; until [ -e go ]; do sleep .05; done"
    for name in "abcd":
        swif.add(name, "-cores 2 -ram 1000MiB", meet)
    swif.run()
    job = bundles.start(SLURM_CPUS_ON_NODE="16", SLURM_MEM_PER_NODE="3500")
    bundles.until(a="running", b="running", c="running")
    assert (swif.progress()["d"], Path("a.here").read_text()) == ("queued", "2 2\n")
    Path("go").touch()
    bundles.until(a="done", b="done", c="done", d="done")
    bundles.wind_down()
    assert (job.state, swif.leftovers()) == ("COMPLETED", [])


def test_a_whole_node_takes_new_attempts_for_as_long_as_a_straggler_keeps_it(swif, bundles, monkeypatch):
    monkeypatch.setattr(plan, "IDLE_SECONDS", 0)
    swif.add("straggler", "-ram 1GB", "sleep 600")
    swif.add("last", "-antecedent straggler")
    swif.run()
    job = bundles.start(SLURM_CPUS_ON_NODE="2", SLURM_MEM_PER_NODE="4000")
    bundles.until(straggler="running")
    time.sleep(2.5)
    swif.add("later", "-ram 1GB")
    bundles.until(later="done")
    assert swif.attempt("later").batch_id == job.id


def test_an_input_that_was_purged_is_staged_again_at_no_cost(swif, bundles):
    Path("in").write_text("given")
    swif.add("a", "-input in in -output in out")
    swif.run()
    for staged in Path(swif.root, "input").iterdir():
        staged.unlink()
    job = bundles.start()
    swif.step_until(lambda: not list(Path(swif.root).glob(".swif/bundles-*/queue-*/*")))
    swif.settle(15)
    if job.state != "RUNNING" or bundles.pending:
        bundles.start()
    bundles.until(a="done")
    assert (Path("out").read_text(), swif.attempt("a").number) == ("given", 1)

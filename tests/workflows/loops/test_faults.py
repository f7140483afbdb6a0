"""What the loops make of a batch system that fails, lags, forgets or loses replies."""

from pathlib import Path

import pytest

from sites.batch import Deferred, Refused, Unknown
from sites.errors import SiteFault
from sites.models import Site
from tests.standins.batch import FakeBatch
from workflows.models import Attempt
from workflows.workdir import output_files, setup


class Killed(BaseException):
    pass


@pytest.fixture
def queued(swif, cluster):
    cluster.auto_run = False
    swif.add("a")
    swif.run()
    return cluster.jobs[0]


@pytest.mark.parametrize(
    "state", ["TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "CANCELLED", "PREEMPTED", "BOOT_FAIL", "DEADLINE"]
)
@pytest.mark.once
@pytest.mark.sampled
def test_each_bad_end_has_its_code_whatever_the_exit_code(swif, queued, state):
    swif("add-rule w -problems SLURM_NODE_FAIL SLURM_BOOT_FAIL SLURM_PREEMPTED -max-attempts 1")
    queued.run()
    queued.state = state
    swif.settle(3)
    assert swif.progress() == {"a": f"SLURM_{state}"}


@pytest.mark.parametrize("state", ["SUSPENDED", "REQUEUED", "COMPLETING", "SOMETHING_NEW"])
@pytest.mark.once
@pytest.mark.sampled
def test_any_other_state_is_alive_and_shown(swif, queued, state):
    queued.state = state
    swif.settle(31)
    assert swif.summary()["dispatched_other"] == 1
    assert swif.job("a")["job_waiting_for"] == f"{state.lower()} in the batch system"


def test_a_refusal_is_the_job_s_problem(swif, cluster):
    cluster.on_submit = lambda request: Refused("Invalid partition name specified")
    swif.add("a")
    swif.run()
    assert (swif.progress(), swif.attempt("a").details) == (
        {"a": "SITE_LAUNCH_FAIL"},
        "Invalid partition name specified",
    )


@pytest.mark.once
def test_a_controller_that_takes_no_jobs_holds_the_login_and_costs_no_attempt(swif, cluster, queued):
    asked = []
    cluster.on_submit = lambda request: asked.append(request) or Deferred("System submissions disabled")
    swif.add("b")
    queued.run()
    swif.settle(60)
    assert swif.progress() == {"a": "done", "b": "preparing"}
    assert swif.job("b")["job_waiting_for"] == "the login at farm is held: System submissions disabled"
    assert len(asked) == 5
    cluster.on_submit, cluster.auto_run = cluster.accept, True
    swif.settle(60)
    assert (swif.progress()["b"], Attempt.objects.count()) == ("done", 2)


@pytest.mark.once
def test_a_failed_poll_changes_no_job_even_one_with_an_end_record(swif, cluster, queued):
    cluster.down = True
    queued.run()
    swif.settle(60)
    assert swif.progress() == {"a": "running"}
    assert "held: the controller is down" in swif("diagnose w").out
    cluster.down = False
    swif.settle(60)
    assert swif.progress() == {"a": "done"}


@pytest.mark.once
def test_a_dead_site_delays_no_other(swif, cluster, queued, tmp_path):
    Site.objects.create(name="laptop", batch="local", root=str(tmp_path / "other"))
    cluster.down = True
    swif.settle(60)
    swif.add("b", "-site laptop")
    swif.until(lambda: swif.progress()["b"] == "done")


@pytest.mark.once
def test_a_quiet_site_is_asked_once_per_poll_interval(swif, cluster, queued):
    cluster.polls = 0
    swif.settle(95)
    assert cluster.polls == 3


def test_an_end_record_has_the_batch_system_asked_until_it_agrees(swif, queued):
    queued.run()
    queued.state = "RUNNING"
    swif.settle(3)
    assert swif.progress() == {"a": "running"}
    queued.state = "COMPLETED"
    swif.settle(3)
    assert swif.progress() == {"a": "done"}


@pytest.mark.parametrize(
    ("command", "slurm_said", "progress"),
    [
        ("true", "", "done"),
        ("exit 4", "", "SLURM_FAILED"),
        (
            "exit 143",
            "slurmstepd-n1: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01 DUE TO TIME LIMIT ***",
            "SLURM_TIMEOUT",
        ),
        ("true", "slurmstepd-n1: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01 ***", "SLURM_CANCELLED"),
        ("exit 137", "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch.", "SLURM_OUT_OF_MEMORY"),
        ("exit 137", "[Mar 11 09:00:00] error: Detected 1 oom_kill event in StepId=7.batch.", "SLURM_OUT_OF_MEMORY"),
    ],
)
@pytest.mark.once
def test_the_records_decide_for_a_job_that_the_batch_system_has_forgotten(swif, cluster, command, slurm_said, progress):
    cluster.auto_run = False
    swif.add("a", command=command)
    swif.run()
    cluster.jobs[0].run()
    cluster.jobs[0].forgotten = True
    Path(cluster.jobs[0].request.log).write_text(slurm_said)
    swif.settle(3)
    assert swif.progress() == {"a": progress}
    assert Path(swif.attempt("a").stderr_path).read_text() == slurm_said


@pytest.mark.parametrize("forgotten", [False, True])
@pytest.mark.once
def test_a_lost_reply_is_found_by_name_with_no_hold(swif, cluster, forgotten):
    def queue_but_time_out(request):
        cluster.accept(request)
        cluster.jobs[-1].forgotten = forgotten
        return Unknown("Socket timed out")

    cluster.on_submit = queue_but_time_out
    swif.add("a")
    swif.add("b", "-antecedent a")
    swif.run()
    assert (set(swif.progress().values()), len(cluster.jobs), Attempt.objects.count()) == ({"done"}, 2, 2)


@pytest.mark.once
def test_a_submission_that_never_arrived_is_made_again_but_not_too_soon(swif, cluster):
    cluster.on_submit = lambda request: Unknown("Socket timed out")
    swif.add("a")
    swif.run()
    cluster.on_submit = cluster.accept
    swif.settle(55)
    assert cluster.jobs == []
    swif.settle(120)
    assert (swif.progress(), Attempt.objects.count()) == ({"a": "done"}, 1)


@pytest.mark.parametrize("first", [0, 1])
def test_of_twins_only_the_one_that_took_the_lock_runs_and_counts(swif, cluster, tmp_path, first):
    cluster.auto_run = False
    swif.add("a", command=f"echo ran >> {tmp_path}/runs; echo said")
    swif.run()
    cluster.accept(cluster.jobs[0].request)
    cluster.jobs[first].run()
    cluster.jobs[1 - first].run()
    swif.settle(3)
    attempt = swif.attempt("a")
    assert (Path("runs").read_text(), Path(attempt.stdout_path).read_text()) == ("ran\n", "said\n")
    assert (attempt.state, attempt.batch_id) == ("done", cluster.jobs[first].id)


def test_a_waiting_twin_is_cancelled(swif, cluster, queued):
    cluster.accept(queued.request)
    queued.run()
    swif.settle(3)
    assert ([job.state for job in cluster.jobs], swif.progress()) == (["COMPLETED", "CANCELLED"], {"a": "done"})


@pytest.mark.parametrize("moment", ["while preparing", "before the call", "after the call"])
@pytest.mark.parametrize("error", [Killed(), SiteFault("connection lost")])
@pytest.mark.once
@pytest.mark.sampled
def test_a_dispatch_that_is_cut_short_still_runs_the_job_once(swif, cluster, monkeypatch, moment, error):
    target, name = (setup, "prepare") if moment == "while preparing" else (FakeBatch, "submit")
    real = getattr(target, name)

    def cut_short(*arguments):
        monkeypatch.setattr(target, name, real)
        if moment != "before the call":
            real(*arguments)
        raise error

    monkeypatch.setattr(target, name, cut_short)
    swif.add("a")
    swif("run w")
    swif.step("analysis")
    with pytest.raises(Killed) if isinstance(error, Killed) else monkeypatch.context():
        swif.step("dispatch")
    swif.settle(100)
    assert (swif.progress(), len(cluster.jobs), Attempt.objects.count(), swif.leftovers()) == ({"a": "done"}, 1, 1, [])


@pytest.mark.parametrize("reply_lost", [False, True])
def test_a_job_abandoned_in_mid_submission_is_cancelled_and_cleaned(swif, cluster, reply_lost):
    def abandon_meanwhile(request):
        swif("abandon-jobs w a")
        swif.step("reap")
        assert Path(request.script).exists()
        answer = cluster.accept(request)
        return Unknown("timed out") if reply_lost else answer

    cluster.auto_run, cluster.on_submit = False, abandon_meanwhile
    swif.add("a")
    swif.run()
    # It takes three polls to find, cancel and confirm it. That is still well short of the safety net.
    swif.settle(5)
    assert ([job.state for job in cluster.jobs], swif.leftovers()) == (["CANCELLED"], [])


def test_slurm_s_parting_message_ends_a_forgotten_job_that_left_no_record(swif, queued):
    queued.forgotten = True
    Path(queued.request.log).write_text("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026 DUE TO TIME LIMIT ***")
    swif.settle(31)
    assert (swif.progress(), swif.attempt("a").may_be_running) == ({"a": "SLURM_TIMEOUT"}, False)


@pytest.mark.parametrize(("module", "function"), [(setup, "_script"), (output_files, "_match_outputs")])
@pytest.mark.once
def test_a_bug_of_ours_fails_only_the_attempt_that_trips_it(swif, monkeypatch, module, function):
    real = getattr(module, function)
    monkeypatch.setattr(
        module, function, lambda attempt, *rest: real(attempt, *rest) if attempt.job.name != "b" else 1 / 0
    )
    for name in "abc":
        swif.add(name, f"-output out {name}", "touch out")
    swif.run()
    assert swif.progress() == {"a": "done", "b": "SWIF_SYSTEM_ERROR", "c": "done"}
    monkeypatch.setattr(module, function, real)
    swif("retry-jobs w")
    swif.settle()
    assert (swif.progress()["b"], swif.leftovers()) == ("done", [])


def test_a_cancelled_job_that_a_crashed_controller_brings_back_runs_nothing(swif, cluster):
    cluster.auto_run = False
    swif.add("j", "", f"echo $SWIF_JOB_ATTEMPT_ID >> {Path.cwd()}/ran")
    swif.run()
    swif("modify-jobs w j -time 1h")
    swif.settle()
    cancelled, second = cluster.jobs
    assert (cancelled.state, second.state) == ("CANCELLED", "PENDING")
    cancelled.run()
    second.run()
    assert (cancelled.exit_code, Path("ran").read_text()) == (13, f"{swif.attempt('j').id}\n")

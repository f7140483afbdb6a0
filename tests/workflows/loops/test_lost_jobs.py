"""Jobs that never started, and jobs that the batch system does not list. None may run twice."""

import subprocess
from datetime import timedelta
from pathlib import Path

import pytest

from tests.standins.batch import FakeBatch
from workflows.models import Attempt
from workflows.workdir import records

pytestmark = pytest.mark.once


@pytest.fixture
def queued(swif, cluster, tmp_path):
    cluster.auto_run = False
    swif.add("a", command=f"echo ran >> {tmp_path}/runs; test -e {tmp_path}/quick || sleep 600")
    swif.run()
    return cluster.jobs[0]


@pytest.fixture
def running(swif, cluster, monkeypatch, request):
    """The real wrapper, whose heart beats once a second."""
    monkeypatch.setattr(records, "HEARTBEAT_SECONDS", 1)
    job = request.getfixturevalue("queued")
    job.start()
    with subprocess.Popen(["bash", job.request.script], env={"FAKE_ID": job.id}) as job.wrapper:
        swif.until(lambda: swif.progress() == {"a": "running"})
        yield job
        job.wrapper.terminate()


def pass_minutes(swif, minutes):
    for _ in range(2 * minutes):
        swif.clock.shift(timedelta(seconds=30))
        swif.settle(0)


def leave_start_record(job, more="heartbeat=20\n"):
    job.start()
    Path(job.request.directory, ".swif/start").write_text(f"batch_id={job.id}\nhost=n1\ntime=1\n{more}")


@pytest.mark.parametrize("comes_back", ["after", "before"])
@pytest.mark.sampled
def test_one_that_is_lost_before_it_starts_is_submitted_again_at_no_cost(swif, cluster, queued, tmp_path, comes_back):
    Path("quick").touch()
    old_script = tmp_path / "spooled"
    old_script.write_text(Path(queued.request.script).read_text())
    queued.forgotten = True
    pass_minutes(swif, 1)
    assert swif.why("a") == "the batch system has no word of it; it is submitted again if that lasts"
    release = swif.hold()
    pass_minutes(swif, 3)
    assert (len(cluster.jobs), swif.progress()) == (1, {"a": "queued"})
    release()
    swif("pause w")
    pass_minutes(swif, 2)
    assert swif.progress() == {"a": "preparing"}
    if comes_back == "after":
        swif.run()
    assert subprocess.run(["bash", old_script], env={"FAKE_ID": queued.id}, check=False).returncode == 13
    swif.run()
    cluster.jobs[1].run()
    swif.settle(3)
    assert (swif.progress(), Attempt.objects.count(), Path("runs").read_text()) == ({"a": "done"}, 1, "ran\n")


@pytest.mark.slow
def test_one_that_is_lost_again_and_again_expires(swif, cluster):
    def accept_and_forget(request):
        answer = cluster.accept(request)
        cluster.jobs[-1].forgotten = True
        return answer

    cluster.auto_run, cluster.on_submit = False, accept_and_forget
    swif.add("a")
    swif.run()
    pass_minutes(swif, 9)
    assert (len(cluster.jobs), swif.progress()) == (4, {"a": "SWIF_EXPIRATION"})
    assert swif.attempt("a").details == "The batch system has lost it 4 times before it started"


def test_a_lost_job_that_is_listed_again_is_cancelled(swif, cluster, queued, monkeypatch):
    monkeypatch.setattr(FakeBatch, "poll_with_others", lambda self, _: self.poll([it.request for it in cluster.jobs]))
    queued.forgotten = True
    pass_minutes(swif, 3)
    queued.forgotten = False
    pass_minutes(swif, 1)
    assert [job.state for job in cluster.jobs] == ["CANCELLED", "PENDING"]


def test_one_that_started_and_gives_no_sign_of_life_expires_in_minutes_not_counting_those_held(swif, cluster, queued):
    leave_start_record(queued)
    queued.forgotten = True
    pass_minutes(swif, 2)
    cluster.down = True
    pass_minutes(swif, 5)
    cluster.down = False
    assert swif.progress() == {"a": "queued"}
    pass_minutes(swif, 4)
    assert (swif.progress(), len(cluster.jobs)) == ({"a": "SWIF_EXPIRATION"}, 1)
    Path("quick").touch()
    cluster.auto_run = True
    swif("retry-jobs w")
    swif.settle(3)
    assert swif.progress() == {"a": "done"}


def test_a_wrapper_that_has_no_heartbeat_is_given_five_days(swif, queued):
    leave_start_record(queued, more="")
    queued.forgotten = True
    for days, progress in [(0.01, "queued"), (4, "queued"), (1.1, "SWIF_EXPIRATION")]:
        swif.clock.shift(timedelta(days=days))
        swif.settle()
        assert swif.progress() == {"a": progress}


def test_a_hidden_job_whose_heart_beats_is_alive_and_a_retry_waits_for_its_end(swif, cluster, running):
    running.forgotten = True
    for _ in range(3):
        swif.until(Path(running.request.directory, ".swif/alive").exists)
        pass_minutes(swif, 2)
    assert swif.progress() == {"a": "running"}
    swif("modify-jobs w a -time 1h")
    swif.settle(0)
    assert len(cluster.jobs) == 1
    assert running.wrapper.wait(20) == 143
    swif.settle(5)
    assert len(cluster.jobs) == 2


@pytest.mark.parametrize(
    ("state", "nodes", "signal", "problem"),
    [
        ("CANCELLED", "n1", 0, "SLURM_NODE_FAIL"),
        ("FAILED", "n1", 53, "SLURM_NODE_FAIL"),
        ("BOOT_FAIL", "n1", 0, "SLURM_BOOT_FAIL"),
        ("CANCELLED", "", 0, ""),
    ],
)
def test_one_that_a_node_could_not_launch_is_retried(swif, cluster, queued, state, nodes, signal, problem):
    queued.state, queued.nodes, queued.signal = state, nodes, signal
    pass_minutes(swif, 1)
    assert [each.problem for each in Attempt.objects.order_by("id")] == (
        [problem, ""] if problem else [f"SLURM_{state}"]
    )


def test_one_that_was_cancelled_after_it_began_is_not(swif, queued):
    leave_start_record(queued)
    queued.state, queued.nodes = "CANCELLED", "n1"
    pass_minutes(swif, 1)
    assert swif.progress() == {"a": "SLURM_CANCELLED"}


def test_one_that_slurm_requeues_and_holds_is_cancelled_and_retried(swif, cluster, queued):
    queued.reason = "launch failed requeued held"
    pass_minutes(swif, 2)
    assert [job.state for job in cluster.jobs] == ["CANCELLED", "PENDING"]
    assert Attempt.objects.earliest("id").details == "Its node failed: launch failed requeued held"


def test_one_that_the_site_requeues_after_it_began_is_a_preemption(swif, cluster, running):
    Path(running.request.log).write_text("error: *** JOB 7 ON n1 CANCELLED AT 2026 DUE TO PREEMPTION ***")
    running.wrapper.terminate()
    running.wrapper.wait()
    running.state = "PENDING"
    swif.settle(5)
    assert [job.state for job in cluster.jobs] == ["CANCELLED", "PENDING"]
    assert Attempt.objects.earliest("id").problem == "SLURM_PREEMPTED"


@pytest.mark.parametrize("purges", [1, 4])
@pytest.mark.sampled
def test_an_input_that_is_purged_in_the_queue_is_staged_again_at_no_cost(swif, cluster, purges):
    cluster.auto_run = False
    Path("in").write_text("data")
    swif.add("a", "-input in in -output out out", "cat in > out; true")
    swif.run()
    for number in range(min(purges + 1, 4)):
        if number < purges:
            Path(cluster.jobs[number].request.directory, "in").resolve().unlink()
        cluster.jobs[number].run()
        swif.settle(3)
    assert Attempt.objects.count() == 1
    if purges == 1:
        assert (swif.progress(), Path("out").read_text()) == ({"a": "done"}, "data")
    else:
        assert swif.attempt("a").details == "Exited with code 13: swif: a staged input is gone, so nothing was run"

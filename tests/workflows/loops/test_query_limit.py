"""The poll interval as a limit on queries, and the clean ends that need none."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest
from django.utils import timezone

from tests.harness import change
from tests.standins.batch import FakeBatch

pytestmark = pytest.mark.once


@pytest.fixture(autouse=True)
def queries(swif, site, cluster, monkeypatch):
    """The seconds at which the batch system was asked."""
    times, poll = [], FakeBatch.poll
    monkeypatch.setattr(FakeBatch, "rate_limited", True)
    monkeypatch.setattr(FakeBatch, "poll", lambda *given: times.append(timezone.now().timestamp()) or poll(*given))
    change(site, poll_interval=60)
    swif.clock.move_to(timezone.now(), tick=False)
    yield times
    for first, start in enumerate(times):
        assert all(count <= 5 + (end - start) / 60 for count, end in enumerate(times[first:], 1)), times


@pytest.fixture
def queued(swif, cluster):
    def queue(*commands):
        cluster.auto_run = False
        swif.load([{"name": f"j{n}", "command": each, "shell": "/bin/bash"} for n, each in enumerate(commands)])
        swif.run()
        return cluster.jobs

    return queue


def test_a_chain_waits_for_no_query(swif, queries):
    swif.load([{"name": f"j{n}", "antecedents": [f"j{n - 1}"] if n else []} for n in range(8)])
    swif.run()
    assert (set(swif.progress().values()), queries) == ({"done"}, [])


def test_a_clean_end_has_what_slurm_would_have_said(swif, queued):
    [job] = queued("true")
    times = {"SLURM_JOB_START_TIME": "1000", "SLURM_JOB_END_TIME": "1600"}
    job.run(SLURMD_NODENAME="nid07", SLURM_MEM_PER_CPU="500", SLURM_CPUS_ON_NODE="2", **times)
    job.state = "COMPLETING"
    swif.settle(3)
    it = swif.attempt("j0")
    assert (it.state, it.batch_state, it.exit_code, it.nodes) == ("done", "COMPLETED", 0, "nid07")
    assert (it.granted_ram_bytes, it.granted_time_secs) == (1000 * 2**20, 600)


@pytest.mark.parametrize(
    ("command", "variables"),
    [
        ("exit 1", {}),
        ("trap '' USR1; kill -USR1 $PPID; sleep 0.1", {}),
        ("env -i sleep 30 & echo $! > ../../pid", {}),
        ("setsid -w bash -c 'cd /; sleep 30 & echo $! > $OLDPWD/../../pid'", {}),
        ("echo 'slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026 ***' >> .swif/batch.log", {}),
        ("ln -s $(type -P sleep) srun; ./srun 1; true", {}),
        ("true", {"SLURM_JOB_NUM_NODES": "2"}),
    ],
    ids=["exit code", "signal", "process", "daemon", "message", "steps", "nodes"],
)
def test_any_other_end_waits_for_the_batch_system(swif, queued, command, variables):
    [job] = queued(command)
    job.run(**variables)
    job.state = "COMPLETING"
    swif.settle(3)
    if (left := Path(job.request.directory, "../../pid")).exists():
        os.kill(int(left.read_text()), signal.SIGKILL)
    assert swif.attempt("j0").state == "dispatched"
    job.state = "TIMEOUT"
    swif.clock.shift(60)
    swif.settle()
    assert swif.progress() == {"j0": "SLURM_TIMEOUT"}


@pytest.fixture
def small_cgroup():
    """A memory cgroup of 30 MB, below the one that the tests run in."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    top, limit = (f"memory{own['memory']}", "memory.limit_in_bytes") if "memory" in own else (own[""], "memory.max")
    cgroup = Path(f"/sys/fs/cgroup/{top}/swif-test-{os.getpid()}")
    try:
        cgroup.mkdir()
        (cgroup / limit).write_text("30000000")
    except OSError as error:
        pytest.skip(f"needs a memory cgroup of its own: {error}")
    else:
        yield cgroup
    finally:
        with suppress(OSError):
            cgroup.rmdir()


@pytest.mark.slow
def test_so_does_one_that_lost_a_process_to_the_out_of_memory_killer(swif, queued, small_cgroup):
    [job] = queued(f"(echo $BASHPID > {small_cgroup}/cgroup.procs; exec perl -e '$x = q(x) x 200e6'); true")
    job.run()
    assert job.exit_code == 0
    job.state = "OUT_OF_MEMORY"
    swif.settle(70)
    assert swif.progress() == {"j0": "SLURM_OUT_OF_MEMORY"}


def test_failures_behind_a_slow_epilog_stay_within_the_limit(swif, queued, queries):
    jobs = queued(*["exit 3"] * 14)
    for position in range(19):
        for job in jobs[position : position + 1]:
            job.run()
            job.state = "COMPLETING"
        if position >= 5:
            jobs[position - 5].state = "FAILED"
        swif.settle(3.2)
    swif.settle(60)
    assert (set(swif.progress().values()), len(queries) <= 7) == ({"SLURM_FAILED"}, True)


def test_no_cancellation_waits_for_a_query(swif, queued):
    jobs = queued(*["true"] * 8)
    for number, job in enumerate(jobs):
        swif(f"abandon-jobs w j{number}")
        swif.settle(1)
        assert job.state == "CANCELLED"


@pytest.mark.slow
def test_a_controller_that_fails_is_asked_no_more_often_and_the_reason_stays(swif, cluster, queued):
    queued("true")
    cluster.down = True
    swif.settle(70)
    for _ in range(10):
        swif.settle(15)
        assert "held: the controller is down" in swif.why("j0")
    cluster.down = False
    swif.settle(130)
    assert swif.why("j0") == "pending in the batch system"


@pytest.mark.slow
def test_a_quiet_site_is_asked_once_per_interval(swif, queued, queries):
    queued("true")
    swif.settle(185)
    assert [round(each - queries[0]) for each in queries] == [0, 60, 120, 180]

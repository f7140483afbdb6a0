"""The local batch system, with real processes."""

import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

from sites.batch.local import runner

pytestmark = pytest.mark.once


@pytest.fixture(autouse=True)
def local(swif, site):
    site.batch, site.cores = "local", 2
    site.save()
    yield
    swif.try_to("cancel w")
    swif.settle(3)


def is_gone(pid_file):
    return runner.start_time(int(Path(pid_file).read_text())) is None


def is_written(file):
    return lambda: Path(file).exists() and Path(file).read_text()


def test_slurm_s_settings_are_ignored_and_the_exit_code_is_kept(swif):
    swif.add("a", "-account x -partition y -constraint z -sbatch --bogus ::", "exit 7")
    swif.run()
    swif.until(lambda: swif.progress() == {"a": "SLURM_FAILED"})
    assert swif.attempt("a").exit_code == 7


def test_jobs_wait_for_free_cores_in_order(swif, tmp_path):
    for name, cores in [("a", 1), ("wide", 2), ("c", 1)]:
        swif.add(
            name, f"-cores {cores}", f"echo {name} >> {tmp_path}/order; until [ -e {tmp_path}/go ]; do sleep 0.05; done"
        )
    swif.add("huge", "-cores 3")
    swif.run()
    swif.until(lambda: swif.progress()["a"] == "running")
    assert swif.progress() == {"a": "running", "wide": "queued", "c": "queued", "huge": "SITE_LAUNCH_FAIL"}
    Path("go").touch()
    swif.until(lambda: swif.progress()["c"] == "done")
    assert Path("order").read_text().split() == ["a", "wide", "c"]


def test_the_time_limit_ends_even_a_job_that_ignores_signals_and_hides_a_child(swif, tmp_path):
    swif.add("a", "-time 1s", f"trap '' TERM; (setsid sleep 300 & echo $! > {tmp_path}/pid); sleep 300")
    swif.run()
    swif.until(lambda: swif.progress() == {"a": "SLURM_TIMEOUT"})
    assert is_gone("pid")


def test_the_memory_limit_counts_all_of_a_job_s_processes(swif):
    hog = f"{sys.executable} -c 'import time; data = b\"x\" * 60_000_000; time.sleep(%s)'"
    swif.add("within", "-ram 120MB", hog % 0.6)
    swif.add("over", "-ram 120MB", f"{hog % 60} & {hog % 60} & {hog % 60}")
    swif.run()
    swif.until(lambda: swif.progress() == {"within": "done", "over": "SLURM_OUT_OF_MEMORY"})
    assert 60e6 < swif.attempt("within").max_rss_bytes < 120e6


def test_cancelling_ends_running_and_waiting_jobs(swif, tmp_path):
    swif.add("a", "-cores 2", f"echo $$ > {tmp_path}/pid; exec sleep 300")
    swif.add("b", command=f"touch {tmp_path}/ran")
    swif.run()
    swif.until(is_written("pid"))
    swif("cancel w")
    swif.until(lambda: swif.attempt("a").batch_state == swif.attempt("b").batch_state == "CANCELLED")
    assert (is_gone("pid"), Path("ran").exists()) == (True, False)


def test_a_job_whose_runner_dies_is_ended_as_a_node_failure(swif, tmp_path):
    swif.add("a", command=f"echo $$ > {tmp_path}/pid; exec sleep 300")
    swif("add-rule w -problems SLURM_NODE_FAIL -max-attempts 1")
    swif.run()
    swif.until(is_written("pid"))
    runner = os.getsid(int(Path("pid").read_text()))
    assert psutil.Process() not in psutil.Process(runner).parents()
    os.kill(runner, signal.SIGKILL)
    swif.until(lambda: swif.progress() == {"a": "SLURM_NODE_FAIL"} and is_gone("pid"))


def test_a_recycled_pid_is_neither_trusted_nor_signalled(tmp_path):
    with runner.open_queue(str(tmp_path / "queue")) as queue:
        queue.execute(
            "INSERT INTO job (name, state, runner_pid, runner_start) VALUES ('a', 'RUNNING', ?, 'old')", [os.getpid()]
        )
        runner.cancel(queue, "a")
        runner.end_orphans(queue)
        assert queue.execute("SELECT state FROM job").fetchone()[0] == "NODE_FAIL"

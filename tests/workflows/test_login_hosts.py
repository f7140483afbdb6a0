"""The engine at a site whose login name is two hosts. tests/sites/test_processes.py has the mechanism alone."""

import fcntl
import os
import shutil
import signal
from pathlib import Path

import pytest

from sites.batch import Deferred, Handle, Request
from sites.shells import call
from sites.shells import detached as processes
from tests.testbed.sshd import until
from transfers.models import MoverTask
from transfers.movers import detached
from workflows.models import Attempt, Job

pytestmark = pytest.mark.once

GATE = 'echo $HOSTNAME >>"{0}/runs"; until [[ -e "{0}/go.$HOSTNAME" ]]; do sleep 0.02; done'


def hold(hosts, program, tmp_path):
    """Each run of the program waits for a file named after its host. Returns a function that lists those hosts."""
    is_set_up = "[[ $* == */installation || $* == */.swif/programs-* ]]"
    hosts.put(program, f'{is_set_up} || {{ {GATE.format(tmp_path)}; }}; exec {shutil.which(program)} "$@"')
    (runs := tmp_path / "runs").touch()
    return lambda: runs.read_text().split()


def look_from_the_other_host(swif, hosts, pattern):
    hosts.switch()
    swif.step_until(lambda: list(Path(swif.root).rglob(pattern)))


def test_a_copy_is_followed_from_another_host_and_made_once(swif, hosts, tmp_path):
    runs = hold(hosts, "cp", tmp_path)
    Path("raw").write_text("events")
    swif.add("a", "-input in raw", "grep events in")
    swif("run w")
    swif.step_until(runs)
    look_from_the_other_host(swif, hosts, "process.seen-*")
    Path("go.login1").touch()
    swif.settle()
    assert (swif.progress(), runs()) == ({"a": "done"}, ["login1"])


def test_a_copy_that_froze_just_before_its_rename_cannot_deliver_the_file_of_the_next(
    swif, hosts, tmp_path, monkeypatch
):
    runs = hold(hosts, "mv", tmp_path)
    Path("raw").write_text("events")
    swif.add("a", "-input in raw", "grep events in")
    swif("run w")
    swif.step_until(runs)
    supervisor = next(each for each in hosts.current.processes() if os.getsid(each.pid) == each.pid)
    supervisor.send_signal(signal.SIGSTOP)
    hosts.switch()
    monkeypatch.setattr(processes, "SILENCE_SECONDS", 0)
    swif.step_until(lambda: runs() == ["login1", "login2"])
    Path("go.login1").touch()
    until(lambda: all(each.status() == "zombie" for each in supervisor.children()))
    assert [path.suffix for path in Path(swif.root, "input").iterdir()] == [".part"]
    Path("go.login2").touch()
    swif.settle()
    assert (swif.progress(), runs()) == ({"a": "done"}, ["login1", "login2"])


@pytest.mark.parametrize("crash", [False, True])
def test_a_direct_job_is_followed_from_another_host_and_retried_only_if_lost(swif, hosts, tmp_path, monkeypatch, crash):
    swif.load([{"name": "a", "command": GATE.format(tmp_path), "shell": "/bin/bash"}])
    Job.objects.update(direct=True)
    Path("go.login2").touch()
    swif("run w")
    swif.step_until(Path("runs").exists)
    look_from_the_other_host(swif, hosts, "direct.seen-*")
    if crash:
        hosts.other.crash()
        monkeypatch.setattr(processes, "SILENCE_SECONDS", 0)
        swif.clock.shift(3600)
    else:
        Path("go.login1").touch()
    swif.settle()
    ends = list(Attempt.objects.order_by("id").values_list("batch_state", flat=True))
    assert list(zip(Path("runs").read_text().split(), ends, strict=True)) == (
        [("login1", "NODE_FAIL"), ("login2", "COMPLETED")] if crash else [("login1", "COMPLETED")]
    )


def test_a_host_at_its_limit_on_processes_fails_no_direct_job(site, hosts, tmp_path):
    hosts.put("setsid", "echo 'setsid: fork failed: Resource temporarily unavailable' >&2; exit 1")
    (tmp_path / ".swif").mkdir()
    answers = site.logins.get().batch_system(direct=True).submit([Request("a", str(tmp_path), "run", "log")])
    assert answers == {"a": Deferred("setsid: fork failed: Resource temporarily unavailable")}


class TestWorkOfTheFirstRelease:
    """It holds a lock, and has no record."""

    @pytest.fixture
    def task(self, site, tmp_path):
        self.login = site.logins.get()
        self.place = Path(detached.directory(MoverTask(root=tmp_path, token="a")))
        self.place.mkdir(parents=True)
        (self.place / "lock").touch()
        (self.place / "results").write_bytes(b"4\x00failed\x001\x00why\x00end\x00")

    def follow(self, *awaited):
        (_, _, running), result = self.login.shell().ask(
            detached.functions(), [call("follow", self.place, 0, *awaited)]
        )
        assert result == ["failed", "1", "why", "end"]
        return running

    def test_a_task_runs_while_its_lock_is_held(self, task):
        with (self.place / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            assert self.follow(1) == "yes"
        assert self.follow(1) == "no"

    def test_on_a_shared_disk_a_task_runs_until_it_has_reported_all_or_is_long_silent(self, task, hosts, monkeypatch):
        hosts.put("stat", f'[[ $1 != -fc ]] || exec echo gpfs; exec {shutil.which("stat")} "$@"')
        assert (self.follow(1, 2), self.follow(1)) == ("yes", "no")
        monkeypatch.setattr(processes, "LOCK_SILENCE_SECONDS", 0)
        assert self.follow(1, 2) == "no"

    def test_a_direct_job_is_not_started_again_and_runs_until_it_has_an_end(self, site, hosts, tmp_path):
        hosts.put("stat", f'[[ $1 != -fc ]] || exec echo gpfs; exec {shutil.which("stat")} "$@"')
        (tmp_path / ".swif").mkdir()
        (tmp_path / ".swif/direct.lock").touch()
        direct, handle = site.logins.get().batch_system(direct=True), Handle("a", "", None, str(tmp_path))
        direct.submit([Request("a", str(tmp_path), "run", "log")])
        assert ([each.state for each in direct.poll([handle])], (tmp_path / ".swif/log").exists()) == (
            ["RUNNING"],
            False,
        )
        (tmp_path / ".swif/direct.end").write_text("124\n")
        assert [each.state for each in direct.poll([handle])] == ["TIMEOUT"]

"""Detached processes, seen from their own login host and from another."""

import os
import signal
from contextlib import suppress

import psutil
import pytest

from sites.shells import call, detached
from sites.shells.local import LocalShell
from tests.testbed.sshd import until

pytestmark = pytest.mark.once

AT_THE_GATE = "echo >>runs; until [[ -e go ]]; do sleep 0.02; done; exit 7"


class Process:
    def __init__(self, directory):
        directory.mkdir()
        self.directory, self.record = directory, directory / "record"

    def ask(self, *lines):
        return LocalShell({}).ask(detached.functions(), lines)

    def start_line(self, script):
        return call("process_start", self.record, "log", "bash", "-c", script)

    def start(self, script=AT_THE_GATE):
        assert self.ask(f'reply "$({self.start_line(script)})"') == [[""]]
        until((self.directory / "runs").exists)

    def look(self, seconds=0):
        [[state]] = self.ask(call("process_look", self.record, seconds), 'reply "$process_state"')
        return state

    def look_later(self, seconds):
        """As if the observer's last look had been that long ago."""
        for note in self.directory.glob("*.seen-*"):
            when, rest = note.read_text().split(" ", 1)
            note.write_text(f"{int(when) - seconds} {rest}")
        return self.look()

    def await_beat(self):
        before = self.record.read_text()
        until(lambda: self.record.read_text() != before)


@pytest.fixture
def process(hosts, tmp_path):
    return Process(tmp_path / "it's $here")


def test_it_runs_once_and_both_hosts_follow_it_to_its_end(process, hosts):
    assert process.look() == "none"
    process.ask(*[f"{process.start_line(AT_THE_GATE)} &"] * 4, "wait")
    hosts.switch()
    process.start()
    assert (process.look(), hosts.current.processes()) == ("running", [])
    (process.directory / "go").touch()
    # The shell's own deadline would come first, if the end did not cut the wait short.
    assert process.look(1000) == "7"
    hosts.switch()
    assert (process.look(), (process.directory / "runs").read_text()) == ("7", "\n")
    until(lambda: not hosts.current.processes())


def test_it_costs_one_more_process_and_is_cancelled_from_another_host(process, hosts):
    def names():
        # A short-lived helper may end between being listed and being read.
        with suppress(psutil.NoSuchProcess):
            return sorted(each.name() for each in hosts.current.processes())

    process.start("echo >runs; exec sleep 1000")
    until(lambda: names() == ["bash", "sleep"])
    hosts.switch()
    process.ask(call("process_cancel", process.record))
    assert process.look(1000) == "143"


def test_a_heartbeat_keeps_it_alive_whatever_the_clocks_say(process, hosts):
    process.start()
    hosts.switch()
    for _ in range(5):
        process.await_beat()
        os.utime(process.record, (0, 0))
        assert process.look_later(100) == "running"


def test_after_a_crash_another_host_declares_it_lost_but_not_for_one_long_gap(process, hosts):
    process.start()
    hosts.current.crash()
    hosts.switch()
    os.utime(process.record, (2**32, 2**32))
    assert [process.look_later(10**5) for _ in range(4)] == ["running", "running", "running", "lost"]


def test_its_own_host_knows_at_once_that_it_was_killed_and_that_it_is_only_frozen(process, hosts):
    process.start("echo >runs; exec sleep 1000")
    until(lambda: [each.name() for each in hosts.current.processes()] == ["bash", "sleep"])
    supervisor, command = hosts.current.processes()
    hosts.current.signal(signal.SIGSTOP)
    assert {process.look_later(100) for _ in range(5)} == {"running"}
    supervisor.kill()
    assert process.look() == "running"
    command.kill()
    until(lambda: not hosts.current.processes())
    assert process.look() == "lost"


def test_a_process_id_that_was_used_again_is_not_taken_for_it(process):
    process.start()
    boot, namespace, pid, started, rest = process.record.read_text().split(" ", 4)
    process.record = process.directory / "older"
    process.record.write_text(" ".join([boot, namespace, pid, str(int(started) - 1), rest]))
    assert process.look() == "lost"


def test_a_host_that_ends_its_users_processes_leaves_word_for_the_others(process, hosts):
    process.start()
    hosts.current.signal(signal.SIGTERM)
    hosts.switch()
    assert process.look(1000) == "lost"


@pytest.mark.parametrize("script", [AT_THE_GATE, pytest.param(f"trap '' TERM; {AT_THE_GATE}", marks=pytest.mark.slow)])
def test_one_that_was_declared_lost_while_frozen_ends_when_it_wakes(process, hosts, script):
    process.start(script)
    hosts.current.signal(signal.SIGSTOP)
    hosts.switch()
    until(lambda: process.look_later(100) == "lost")
    hosts.other.signal(signal.SIGCONT)
    until(lambda: not hosts.other.processes())
    assert process.look() == "lost"


def test_the_children_of_a_command_that_was_killed_count_as_running(process):
    process.start(f"({AT_THE_GATE}) & kill -9 $$")
    process.await_beat()
    process.await_beat()
    assert process.look() == "running"
    (process.directory / "go").touch()
    assert process.look(1000) == "137"


def test_a_start_that_fails_says_why(process, hosts):
    hosts.put("setsid", "echo 'setsid: fork failed: Resource temporarily unavailable' >&2; exit 1")
    [[error]] = process.ask(f'reply "$({process.start_line("true")})"')
    assert (error, process.look()) == ("setsid: fork failed: Resource temporarily unavailable", "none")
    assert not list(process.directory.iterdir())

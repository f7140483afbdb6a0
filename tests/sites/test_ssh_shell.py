"""The ssh shell against a real sshd: framing, deadlines, and what becomes of a connection."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import psutil
import pytest

from sites.errors import SiteFault
from sites.models import Login, Loop, Site
from sites.shells import call
from sites.shells.routes import Route
from sites.shells.ssh import keys, session
from sites.shells.ssh import pool as ssh_pool
from sites.shells.ssh.connection import Connection, Dialer
from sites.shells.ssh.pool import Pool
from sites.shells.ssh.shell import KeeperClient, SshShell
from tests import testbed
from tests.harness import Swif
from tests.testbed.sshd import Sshd, until
from workflows.models import Attempt

pytestmark = [pytest.mark.slurm, pytest.mark.once]


@pytest.fixture
def sshd():
    with Sshd(banner="Authorized use only\n") as sshd:
        yield sshd


@pytest.fixture
def place(sshd):
    return sshd.directory_of(sshd.access().user)


@pytest.fixture(scope="module")
def swif_home(tmp_path_factory):
    """It is longer than a socket's path may be."""
    return str(tmp_path_factory.mktemp("home") / ("long" * 30))


@pytest.fixture
def shell(sshd, swif_home):
    return Route({}, ssh=sshd.access()).shell(swif_home)


def keeper(swif_home):
    [lock] = Path(swif_home, "ssh").glob("*.lock")
    return psutil.Process(int(lock.read_text()))


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def held(place, name):
    """A script that says that it has begun, and ends when the test lets it."""
    return f"echo >>{place}/{name}; while [[ -d {place} && ! -e {place}/go ]]; do sleep 0.05; done; reply {name}"


@pytest.mark.parametrize("who", ["SSH", "OTHER"], ids=["bash", "tcsh"])
def test_each_script_starts_afresh_in_the_same_shell(sshd, swif_home, who):
    user = os.environ[f"TESTBED_{who}_USER"]
    shell = Route({"PATH": "/opt/site:/usr/bin", "ODD": "a 'b'\n$c"}, ssh=sshd.access(user)).shell(swif_home)
    words = ["", "a\nb", "$(false) 'é' \\ !", "\x01\x7f", "x" * 200_000]
    assert shell.ask("echo Welcome", [call("reply", *words), "reply"]) == [words, []]
    shell.ask("", ["left=over SECONDS=500; export ODD=; cd /tmp; set -e"])
    asked = 'false; reply "$(id -un)" "$PATH" "$ODD" "${left-}" "$PWD" "$((SECONDS < 500))" "$(cat)"'
    assert shell.ask("", [asked]) == [[user, "/opt/site:/usr/bin", "a 'b'\n$c", "", "/", "1", ""]]
    for line, cause in [("echo boom >&2; exit", "incomplete: boom"), ("if", "incomplete"), ("kill $$", "incomplete")]:
        with pytest.raises(SiteFault, match=cause):
            shell.ask("", [line])
    assert shell.execute(b"printf 'out'; printf 'e\0rr' >&2", 60) == (b"out", b"err")
    assert (sshd.count("Accepted publickey"), sshd.count("Starting session")) == (1, 1)


def test_a_users_rc_files_change_nothing(swif_home):
    rc = "echo noise; printf noise >&2; export TMOUT=1 BASH_ENV=/dev/zero; id() { :; }; export -f id; set -Cu"
    with Sshd(settings=[f'ForceCommand {rc}; export SHELLOPTS; eval "$SSH_ORIGINAL_COMMAND"']) as sshd:
        shell = Route({}, ssh=sshd.access()).shell(swif_home)
        assert shell.execute(b"id -un; echo $unset$TMOUT", 60) == (f"{sshd.access().user}\n\n".encode(), b"")


def test_a_login_that_gives_no_shell_says_why(swif_home):
    with (
        Sshd(settings=["ForceCommand echo Your account is suspended"]) as sshd,
        pytest.raises(SiteFault, match=r"bash did not start on .*: Your account is suspended"),
    ):
        Route({}, ssh=sshd.access()).shell(swif_home).ask("", [])


def test_both_streams_are_drained_and_bounded(sshd, monkeypatch):
    monkeypatch.setattr(session, "REPLY_LIMIT", 1000)
    pool = Pool(Dialer(sshd.access(), "", sshd.directory))
    assert pool.run(b"head -c 17M /dev/zero >&2; yes | head -c 3M", 60) == (b"y\n" * 500, b"\0" * 1000)
    assert pool.run(b"head -c 256", 60, bytes(range(256)) * 5000) == (bytes(range(256)), b"")
    assert pool.run(b"echo next", 60) == (b"next\n", b"")


def test_a_time_out_kills_what_the_script_started(sshd, shell, place):
    shell.ask("", [])
    with pytest.raises(SiteFault, match="no answer within 1 s"):
        shell.ask("", [f"sleep 100 & echo $! >{place}/pid; wait"], timeout=1)
    until(lambda: has_ended(int((place / "pid").read_text())))
    assert shell.ask("", ["reply again"]) == [["again"]]


@pytest.mark.parametrize("victim", ["connection", "keeper"])
def test_a_script_that_may_have_begun_is_not_sent_again(sshd, shell, swif_home, place, victim):
    with ThreadPoolExecutor() as threads:
        asked = threads.submit(shell.ask, "", [held(place, "runs")])
        until((place / "runs").exists)
        sshd.drop_connections() if victim == "connection" else keeper(swif_home).kill()
        with pytest.raises(SiteFault, match=r"connection to .* (was lost|has ended)"):
            asked.result()
    assert shell.ask("", [f"reply $(wc -l <{place}/runs)"]) == [["1"]]


@pytest.mark.parametrize("death", ["drop_connections", "freeze_connections"])
def test_a_connection_that_died_while_idle_is_replaced(sshd, monkeypatch, death):
    monkeypatch.setattr(ssh_pool, "TRUSTED_SECONDS", 0)
    monkeypatch.setattr(ssh_pool, "ANSWER_SECONDS", 0.3)
    pool = Pool(Dialer(sshd.access(), "", sshd.directory))
    pool.run(b":", 60)
    getattr(sshd, death)()
    assert pool.run(b"echo there", 60) == (b"there\n", b"")
    assert sshd.count("Accepted publickey") == 2


def test_keep_alives_find_out_a_silent_host(sshd):
    connection = Connection(sshd.access(), "", silence=0.3)
    sshd.freeze_connections()
    until(lambda: not connection.alive)
    assert "stopped answering" in str(connection.lost())


def test_an_idle_connection_is_closed(sshd, monkeypatch):
    pool = Pool(Dialer(sshd.access(), "", sshd.directory))
    pool.run(b":", 60)
    assert pool.tidy()
    monkeypatch.setattr(ssh_pool, "IDLE_SECONDS", 0)
    assert not pool.tidy()
    until(lambda: not sshd.connections())


def test_an_outage_is_a_fault_until_it_is_over(sshd, shell):
    sshd.stop()
    with pytest.raises(SiteFault, match="cannot be reached: Connection refused"):
        shell.ask("", [])
    sshd.start()
    assert shell.ask("", ["reply back"]) == [["back"]]


@pytest.mark.parametrize(("allowed", "at_once"), [(10, ssh_pool.MOST_SESSIONS), (2, 2), (1, 1)])
def test_scripts_run_side_by_side_within_the_hosts_limit(swif_home, allowed, at_once):
    with Sshd(settings=[f"MaxSessions {allowed}"]) as sshd, ThreadPoolExecutor(12) as threads:
        shell, place = Route({}, ssh=sshd.access()).shell(swif_home), sshd.directory_of(sshd.access().user)
        asked = [threads.submit(shell.ask, "", [held(place, number)]) for number in range(12)]
        until(lambda: len(list(place.iterdir())) == at_once)
        (place / "go").touch()
        assert [each.result() for each in asked] == [[[str(number)]] for number in range(12)]
        assert (sshd.count("Accepted publickey"), sshd.count("Starting session")) == (1, at_once)


def test_processes_share_a_connection_that_ends_with_them(sshd, tmp_path):
    program = f"""
import os, sys
from sites.shells.routes import *
shell = Route({{}}, ssh=SshAccess(**{asdict(sshd.access())})).shell({str(tmp_path)!r})
child = os.fork()
os.write(1, shell.execute(b"echo there", 60)[0])
child and os.wait()
"""
    assert subprocess.check_output([sys.executable, "-"], input=program, text=True) == "there\n" * 2
    assert sshd.count("Accepted publickey") == 1
    until(lambda: not sshd.connections())


def test_other_settings_make_another_connection(sshd, shell, swif_home):
    shell.ask("", [])
    with pytest.raises(SiteFault, match="has no key"):
        Route({}, ssh=sshd.access(key="")).shell(swif_home).ask("", [])


def test_no_key_goes_to_a_socket_that_others_could_have_made(sshd, tmp_path):
    (tmp_path / "ssh").mkdir()
    (tmp_path / "ssh").chmod(0o777)
    with pytest.raises(SiteFault, match="mode 700"):
        Route({}, ssh=sshd.access()).shell(str(tmp_path)).ask("", [])


def test_a_batch_of_submissions_costs_a_few_round_trips(sshd, place, owner, clock, monkeypatch, tmp_path):
    access = sshd.access()
    where = {"host": access.host, "port": access.port, "host_keys": access.host_keys, "root": str(place)}
    site = Site.objects.create(name="far", batch="slurm", default=True, home=True, env=testbed.site_env(), **where)
    means = {"method": "ssh", "unix_name": access.user, "key_file": os.environ["TESTBED_SSH_KEY"]}
    Login.objects.update_or_create(user=owner, site=site, defaults=means)
    monkeypatch.chdir(tmp_path)
    swif = Swif(owner, site.root, clock)
    # Held jobs take no room from other tests.
    swif.load([{"name": f"j{number}", "batch_flags": ["--hold"]} for number in range(20)])
    swif("run w")
    swif.step(Loop.ANALYSIS)
    scripts, execute = [], SshShell.execute
    monkeypatch.setattr(SshShell, "execute", lambda *arguments: scripts.append(arguments) or execute(*arguments))
    try:
        swif.step(Loop.DISPATCH)
        queued = testbed.slurm("squeue", "-hu", access.user, "-o", "%i").split()
    finally:
        ids = list(Attempt.objects.exclude(batch_id="").values_list("batch_id", flat=True))
        testbed.slurm("scancel", *ids)
    assert len(set(ids) & set(queued)) == 20
    assert len(scripts) <= 4
    assert (sshd.count("Accepted publickey"), sshd.count("Starting session")) == (1, 1)


def test_scripts_get_the_one_session_in_the_order_in_which_they_came():
    with Sshd(settings=["MaxSessions 1"]) as sshd, ThreadPoolExecutor(6) as threads:
        pool, place = Pool(Dialer(sshd.access(), "", sshd.directory)), sshd.directory_of(sshd.access().user)
        asked = [threads.submit(pool.run, held(place, "first").encode(), 60)]
        until((place / "first").exists)
        for number in range(5):
            asked.append(threads.submit(pool.run, f"echo {number} >>{place}/order".encode(), 60))
            until(lambda: len(pool._queue) == len(asked) - 1)
        (place / "go").touch()
        assert all(each.result() for each in asked)
        assert (place / "order").read_text().split() == list("01234")
        assert sshd.count("no more sessions") == 1


def test_a_connection_that_took_a_code_outlasts_idleness_time_outs_and_silence(monkeypatch):
    for name in ("IDLE_SECONDS", "TRUSTED_SECONDS", "ANSWER_SECONDS"):
        monkeypatch.setattr(ssh_pool, name, 0)
    with Sshd(methods="keyboard-interactive", settings=["MaxSessions 1"]) as sshd:
        dialer = Dialer(sshd.access(interactive=True), "", sshd.directory)
        pool = Pool(dialer, Connection(dialer.access, "", silence=0.1, ask=lambda *_: [sshd.code()]))
        assert pool.run(b"sleep 100", 0.5) is None
        assert pool.run(b"echo next", 60) == (b"next\n", b"")
        sshd.freeze_connections()
        assert pool.tidy()
        time.sleep(0.5)
        for process in sshd.connections():
            process.resume()
        assert pool.run(b"echo still", 60) == (b"still\n", b"")
        sshd.drop_connections()
        until(lambda: not pool.tidy())
        with pytest.raises(SiteFault, match="run swif2 connect"):
            pool.run(b":", 60)
        assert sshd.count("Connection from") == 1


def test_a_refused_key_is_offered_less_and_less_often(sshd, clock):
    dialer = Dialer(sshd.access(key=keys.new_pair("").private), "", sshd.directory)
    for _ in range(24 * 60):
        with pytest.raises(SiteFault, match="did not let"):
            dialer.connect()
        clock.shift(5)
    assert 5 < sshd.count("Connection from") < 16


def test_a_keeper_of_another_version_is_replaced(sshd, tmp_path):
    (directory := tmp_path / "ssh").mkdir(mode=0o700)
    older = f"import sites.shells.ssh.keeper as k; k.GREETING = b'+'; k.main(k.Path({str(directory)!r}))"
    with subprocess.Popen([sys.executable, "-c", older]) as process:
        until(KeeperClient(tmp_path).is_running)
        assert Route({}, ssh=sshd.access()).shell(str(tmp_path)).ask("", ["reply new"]) == [["new"]]
        assert process.wait(30) == 0

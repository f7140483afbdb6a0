"""Acting as another Unix user, and who gets to."""

import os
import pwd
import subprocess

import pytest
from django.core.exceptions import ValidationError

from sites.batch import Deferred, Handle, Request
from sites.batch.local import LocalBatch
from sites.errors import SiteFault
from sites.logins import sudo
from sites.models import Login
from sites.shells import Shell
from sites.shells.sudo import SudoShell
from swifsite.accounts.models import User
from tests import testbed
from tests.e2e.server import eventually
from workflows.models import Attempt

SERVER_UID = 1500


@pytest.mark.slurm
def test_a_script_has_the_user_s_environment_and_the_site_s(monkeypatch):
    monkeypatch.setenv("SECRET", "x")
    _, name = testbed.unix_users()
    shell = SudoShell({"TOKEN": "a 'b'\n$c"}, name)
    [(who, groups, token, names)] = shell.ask("", ['reply "$(id -un)" "$(id -Gn)" "$TOKEN" "$(compgen -e)"'])
    assert (who, groups, token) == (name, name, "a 'b'\n$c")
    expected = "HOME LC_ALL LOGNAME PATH PWD SHELL SHLVL SLURM_CONF TOKEN USER"
    assert set(names.split()) == set(expected.split())
    assert "TOKEN" not in " ".join(shell.command("true"))


@pytest.mark.slurm
def test_bytes_stream_through_its_command():
    name, _ = testbed.unix_users()
    shell, data = SudoShell({}, name), bytes(range(256))
    command = shell.command('printf %s "$USER$1"; cat', "$a b")
    answer = subprocess.run(command, env=shell.environment, input=data, capture_output=True, cwd="/", check=True)
    assert answer.stdout == f"{name}$a b".encode() + data
    assert shell.execute(b"cat", 60, data) == (data, b"")


@pytest.mark.slurm
def test_a_script_does_not_run_if_sudo_starts_it_too_late(tmp_path, monkeypatch):
    (tmp_path / "sudo").write_text('#!/bin/bash\nsleep 0.3; /usr/bin/sudo "$@"; echo $? >"$0.status"')
    (tmp_path / "sudo").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr("sites.shells.sudo.GRACE_SECONDS", 60)
    with pytest.raises(SiteFault, match="no answer within"):
        SudoShell({}, testbed.unix_users()[0]).ask("", ["exit 42"], timeout=0.2)
    assert (tmp_path / "sudo.status").read_text() == "1\n"


@pytest.fixture
def passwd(monkeypatch):
    """A directory service that, like SSSD, overlooks case and a domain."""
    rows = [("root", 0), ("toor", 0), ("swif", SERVER_UID), ("swif2", SERVER_UID), ("backup", 34), ("owner", 2000)]
    rows += [("alice", 2001), ("ally", 2001), ("bob", 2002), ("a_b", 2003), ("x-bob", 2004), ("slurm", 64030)]
    accounts = {
        name: pwd.struct_passwd((name, "x", uid, uid, "", "/", "/usr/sbin/nologin" if name == "slurm" else "/bin/sh"))
        for name, uid in rows
    }
    by_uid = {account.pw_uid: account for account in reversed(accounts.values())}
    monkeypatch.setattr(pwd, "getpwnam", lambda name: accounts[name.lower().partition("@")[0]])
    monkeypatch.setattr(pwd, "getpwuid", lambda uid: by_uid[uid])
    monkeypatch.setattr(os, "getuid", lambda: SERVER_UID)
    return accounts


@pytest.mark.parametrize(
    ("name", "cause"),
    [("root", "root's uid"), ("toor", "root's uid"), ("swif2", "server's own"), ("nemo", "no Unix user")],
)
def test_root_and_the_server_are_refused_under_any_name(passwd, name, cause):
    with pytest.raises(ValidationError, match=cause):
        sudo.check_name(name)
    with pytest.raises(SiteFault, match=cause):
        SudoShell({}, name).ask("", ["true"])


def test_a_name_that_has_become_root_s_is_refused_at_its_next_use(passwd):
    sudo.check_name("bob")
    shell = SudoShell({}, "bob")
    passwd["bob"] = passwd["root"]
    with pytest.raises(SiteFault, match="root's uid"):
        shell.command("true")


def set_rule(site, rule):
    site.sudo_name = rule
    site.save()
    sudo.apply_rule(site)
    return dict(site.logins.filter(by_rule=True).values_list("user__username", "unix_name"))


@pytest.mark.parametrize(
    "name", ["root", "toor", "swif", "backup", "slurm", "nemo", "Alice", "alice@lab", "ally", "a+b", ".bob", "-bob"]
)
def test_the_rule_gives_nobody_a_unix_user_that_is_not_plainly_theirs(site, passwd, name):
    for each in (name, "bob"):
        User.objects.create_user(each)
    assert set_rule(site, "{user}") == {"bob": "bob"}


def test_the_rule_leaves_what_was_given_by_hand(site, passwd):
    smith, bob, _ = (User.objects.create_user(name) for name in ("smith", "bob", "alice"))
    Login.objects.create(user=smith, site=site, method="sudo", unix_name="alice")
    Login.objects.create(user=bob, site=site, method="ssh", unix_name="robert")
    assert set_rule(site, "{user}") == set_rule(site, "") == {}
    assert set(site.logins.values_list("method", "unix_name")) == {("server", ""), ("sudo", "alice"), ("ssh", "robert")}


def test_logins_follow_the_rule_but_outlast_an_outage_of_the_directory(site, passwd):
    for name in ("alice", "bob"):
        User.objects.create_user(name)
    assert set_rule(site, "{user}") == {"alice": "alice", "bob": "bob"}
    del passwd["alice"]
    assert set_rule(site, "{user}") == {"alice": "alice", "bob": "bob"}
    assert set_rule(site, "x-{user}") == {"bob": "x-bob"}
    site.sudo_min_uid = 3000
    assert set_rule(site, "x-{user}") == {}


def test_a_retired_login_that_has_attempts_can_do_nothing_until_the_rule_is_back(swif, site, request):
    swif.add("a")
    swif.run()
    bob = User.objects.create_user("bob")
    login = Login.objects.create(user=bob, site=site, method="sudo", unix_name="bob", by_rule=True)
    Attempt.objects.update(login=login)
    assert set_rule(site, "") == {}
    with pytest.raises(SiteFault):
        Login.objects.get(id=login.id).shell()
    request.getfixturevalue("passwd")
    assert set_rule(site, "{user}") == {"bob": "bob"}
    assert Login.objects.get(id=login.id).route().sudo == "bob"


def test_the_local_batch_system_runs_nothing_for_a_shell_that_leads_elsewhere(site, settings):
    class Elsewhere(Shell):
        execute = None

    [answer] = LocalBatch(site, Elsewhere()).submit([Request("a", "/", "/run", "/log")]).values()
    assert isinstance(answer, Deferred)
    assert ("takes a sudo login" in answer.reason, list(settings.SWIF_HOME.glob("local-*"))) == (True, [])


@pytest.mark.slurm
def test_a_local_job_that_sudo_refuses_to_start_is_not_the_one_that_failed(site, tmp_path, monkeypatch):
    (tmp_path / "sudo").symlink_to("/bin/false")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    local = LocalBatch(site, SudoShell({}, testbed.unix_users()[0]))
    local.submit([Request("a", "/", "/run", "/log")])
    [report] = eventually(lambda: [each for each in local.poll([Handle("a", "", None)]) if each.final])
    assert report.state == "BOOT_FAIL"

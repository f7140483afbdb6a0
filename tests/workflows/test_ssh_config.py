"""Logins that take their hosts, user and key from an ssh config, which the real ssh reads."""

import os
import subprocess
from pathlib import Path

import pytest

from sites.errors import SiteFault
from sites.models import Login, Site
from sites.shells.ssh import keys
from tests.harness import change
from tests.testbed.sshd import Sshd, make_key, public

pytestmark = [pytest.mark.slurm, pytest.mark.once]

HOST_KEY = keys.new_pair("").public
ADD = "add-login -site far -ssh-config config -ssh-host"


@pytest.fixture
def far(swif):
    """Nothing connects to it."""
    listed = f"login1.test,[gate.test]:2222 {HOST_KEY}\n*.test {HOST_KEY}\n@revoked old.test {HOST_KEY}\n"
    Path("known").write_text(f"known.test {HOST_KEY}\n")
    known = {"host_keys": listed, "known_hosts": str(Path("known").absolute())}
    return Site.objects.create(name="far", batch="fake", root="/scratch/swif", host="login.test", **known)


@pytest.fixture
def alice(swif, far):
    person = swif.person("alice")
    person.server.url = "https://testserver"
    return person


def write_config(*lines):
    Path("config").write_text("\n".join([*lines, "Host *", "User al", ""]))


def test_a_login_goes_the_way_that_ssh_would(far, alice, tmp_path):
    user, other = os.environ["TESTBED_SSH_USER"], os.environ["TESTBED_OTHER_USER"]
    key = make_key(tmp_path / f"key of {user}")
    with Sshd() as sshd, Sshd(forwarding=True) as jump:
        sshd.authorize(user, public(key))
        jump.authorize(other, public(key))
        change(far, host="127.0.0.1", port=1, host_keys=sshd.known_hosts.read_text() + jump.known_hosts.read_text())
        write_config(
            *("Host centre", f"User {user}", f"Port {sshd.port}", "ProxyJump gate", "IdentityFile /absent"),
            f'IdentityFile "{tmp_path}/key of %r"',
            *("Host gate", f"User {other}", f"Port {jump.port}", "Host centre gate", "HostName 127.0.0.1"),
        )
        added = alice(f"{ADD} centre").pairs
        assert (added["public_key"], added["key_taken_from"]) == (public(key), str(key))
        assert (added["host"], added["jump_hosts"]) == (f"127.0.0.1:{sshd.port}", f"{other}@127.0.0.1:{jump.port}")
        assert f"connected as {user}" in alice("test-login -site far").out
        assert jump.count(f"Accepted publickey for {other}") == 1
    assert alice("modify-login -site far -ssh-host ''").pairs["host"] == "127.0.0.1"


@pytest.mark.parametrize(
    ("lines", "site_jump_hosts", "refusal"),
    [
        ("HostName LOGIN.test", "", ""),
        ("HostName login1.test\nProxyJump me@gate.test:2222", "", ""),
        ("HostName login1.test\nProxyJump login.test", "", ""),
        ("HostName login.test\nProxyJump me@bastion.test", "bastion.test", ""),
        ("HostName other.test", "", "is not the site's host"),
        ("HostName known.test", "", "is not the site's host"),
        ("HostName old.test", "", "is not the site's host"),
        ("HostName login.test\nPort 25", "", "is not the site's host"),
        ("HostName login1.test\nPort 25", "", "is not the site's host"),
        ("HostName login.test\nProxyJump gate.test", "", "is not one of the site's hosts"),
        ("HostName login.test\nProxyJump login1.test", "bastion.test", "only the user"),
        ("HostName login1.test", "login1.test", "is a jump host"),
        ("HostName login.test\nProxyCommand touch ran", "", "ProxyCommand, which the server does not run"),
        ("HostName login.test\nProxyJump b\nHost b\nProxyJump centre", "", "in a circle"),
        ("Nonsense", "", "ssh cannot read its config for centre: config line 2"),
    ],
)
def test_a_user_gets_only_the_hosts_that_the_site_names(far, alice, lines, site_jump_hosts, refusal):
    change(far, jump_hosts=site_jump_hosts)
    write_config("Host centre", lines)
    if refusal:
        assert refusal in alice.refusal(f"{ADD} centre")
        assert (far.logins.exists(), Path("ran").exists()) == (False, False)
    else:
        assert alice(f"{ADD} centre").pairs["unix_name"] == "al"


def test_a_host_that_the_site_names_no_more_is_not_dialled(far, alice):
    write_config("Host centre", "HostName login1.test")
    Path("listed").write_text(far.host_keys.splitlines()[0] + "\n")
    subprocess.run(["ssh-keygen", "-Hf", "listed"], check=True, capture_output=True)
    change(far, host_keys=Path("listed").read_text())
    alice(f"{ADD} centre")
    assert Login.objects.get(site=far).route().ssh.host == "login1.test"
    change(far, host_keys="")
    with pytest.raises(SiteFault, match="no longer allowed"):
        Login.objects.get(site=far).route()


def test_the_owner_may_name_any_host_and_its_key_is_still_checked(swif, far):
    with Sshd() as sshd:
        write_config("Host centre", "HostName 127.0.0.1", f"Port {sshd.port}", "StrictHostKeyChecking no")
        swif(f"{ADD} centre")
        assert "is not known" in swif.refusal("test-login -site far")


def test_flags_go_before_the_config_and_the_usual_keys_are_not_taken(far, alice, tmp_path, monkeypatch):
    (tmp_path / ".ssh").mkdir()
    make_key(tmp_path / ".ssh/id_ed25519")
    monkeypatch.setenv("HOME", str(tmp_path))
    write_config("Host centre", "HostName login.test", "ProxyCommand false")
    added = alice(f"{ADD} centre -user bo -jump-hosts ''").pairs
    assert (added["unix_name"], added["public_key"].split()[-1]) == ("bo", "swif:alice")
    write_config("Host centre", "HostName login.test", "IdentityFile ~/.ssh/id_ed25519")
    assert "key_taken_from" in alice(f"{ADD} centre -name second").pairs
    assert "public_key" not in alice(f"{ADD} centre -name third -no-key").pairs
    assert not far.logins.exclude(host="").exists()

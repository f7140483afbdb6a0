"""Signing in to a real sshd: hosts' keys, users' keys and certificates, the agent, and jump hosts."""

import os
import shutil
import subprocess
from contextlib import closing

import pytest

from sites.errors import SiteFault
from sites.shells.ssh import keys
from sites.shells.ssh.connection import Connection
from sites.shells.ssh.session import Session
from tests.testbed.sshd import Sshd, certify, make_key, public, until

pytestmark = [pytest.mark.slurm, pytest.mark.once]


@pytest.fixture(scope="module")
def sshd():
    with Sshd(user_ca=True) as sshd:
        yield sshd


def outcome(access, agent_socket=""):
    try:
        Connection(access, agent_socket).close()
    except SiteFault as fault:
        return str(fault)
    return "signed in"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("", "is not known"),
        ("\ufeff# note\r\nnonsense\r\n  other,{name}\t{key} comment \r\n", "signed in"),
        ("{name} {other}\n{name} {key}", "signed in"),
        ("127.0.0.1 {key}", "signed in"),
        ("[127.0.0.?]:* {key}", "signed in"),
        ("[127.0.0.1]:1 {key}", "is not known"),
        ("[*]:*,!{name} {key}", "is not known"),
        ("#{name} {key}", "is not known"),
        ("@cert-authority {name} {key}", "is not known"),
        ("{name} {other}\n127.0.0.1 {key}", "has changed"),
        ("{name} {key}\n@revoked * {key}", "is revoked"),
    ],
)
def test_the_hosts_key_is_checked(sshd, lines, expected):
    key, name = public(sshd.host_key), f"[127.0.0.1]:{sshd.port}"
    before = sshd.count("publickey")
    said = outcome(sshd.access(host_keys=lines.format(name=name, key=key, other=keys.new_pair("").public)))
    assert expected in said
    if expected != "signed in":
        assert keys.fingerprint(key) in said
        assert sshd.count("publickey") == before
    if expected in ("is not known", "has changed"):
        assert said.endswith(f": {name} {key}")


def test_a_hashed_known_hosts_file_is_read_each_time(sshd, tmp_path):
    access = sshd.access(host_keys="", known_hosts=str(file := tmp_path / "known_hosts"))
    assert "cannot be read: No such file" in outcome(access)
    shutil.copy(sshd.known_hosts, file)
    subprocess.run(["ssh-keygen", "-Hf", file], check=True, capture_output=True)
    assert (file.read_text()[:3], outcome(access)) == ("|1|", "signed in")


@pytest.mark.parametrize("kind", ["ecdsa", "rsa"])
def test_a_host_is_asked_for_the_kind_of_key_that_is_known(tmp_path, kind):
    key, authority = make_key(tmp_path / "key", kind), make_key(tmp_path / "authority")
    certify(authority, key, "-h")
    with Sshd(settings=[f"HostKey {key}", f"HostCertificate {key}-cert.pub"]) as sshd:
        for line in (f"* {public(key)}", f"@cert-authority * {public(authority)}"):
            assert outcome(sshd.access(host_keys=line)) == "signed in"


def test_a_hosts_certificate_is_checked(tmp_path):
    authority = make_key(tmp_path / "authority")
    trust = f"@cert-authority 127.0.0.* {public(authority)}"
    with Sshd() as sshd:
        sshd.settings.append(f"HostCertificate {sshd.host_key}-cert.pub")
        for options, lines, expected in [
            ("-n other", trust, "is for another host"),
            ("-V -2h:-1h", trust, "has expired"),
            ("-n 127.0.0.1", f"@cert-authority * {keys.new_pair('').public}", "is not known"),
            ("-n 127.0.0.1", f"{trust}\n@revoked * {public(authority)}", "is revoked"),
            ("-n 127.0.0.1", trust, "signed in"),
        ]:
            certify(authority, sshd.host_key, "-h", *options.split())
            sshd.stop()
            sshd.start()
            assert expected in outcome(sshd.access(host_keys=lines))


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa"])
def test_a_key_signs_in_with_a_certificate_or_by_itself(sshd, tmp_path, kind):
    key, user = make_key(tmp_path / "key", kind), sshd.access().user
    stored, on_disk = sshd.access(key=key.read_text()), sshd.access(key="", key_file=str(key))
    assert f"did not let {user} sign in" in outcome(stored)
    certify(sshd.authority, key, "-n", user, "-V", "20200101Z:20200102Z")
    assert "certificate expired at 2020-01-02 00:00 UTC" in outcome(on_disk)
    certificate = certify(sshd.authority, key, "-n", user, "-V", "-1m:+1h")
    assert outcome(on_disk) == outcome(sshd.access(key=key.read_text(), certificate=certificate)) == "signed in"
    sshd.authorize(user, public(key))
    assert outcome(stored) == "signed in"


def test_a_key_file_that_cannot_be_used_is_named(sshd, tmp_path):
    assert "absent cannot be read" in outcome(sshd.access(key="", key_file=str(tmp_path / "absent")))
    assert "is a public key" in outcome(sshd.access(key="", key_file=f"{sshd.host_key}.pub"))


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_the_servers_own_keys_serve_only_a_login_that_names_them(sshd, tmp_path, monkeypatch, kind):
    (tmp_path / ".ssh").mkdir()
    shutil.copy(os.environ["TESTBED_SSH_KEY"], tmp_path / ".ssh/id_ed25519")
    certify(sshd.authority, key := make_key(tmp_path / "key", kind), "-n", sshd.access().user)
    address, stranger = str(sshd.directory / f"agent-{kind}"), keys.new_pair("").private
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SSH_AUTH_SOCK", address)
    assert "does not answer" in outcome(sshd.access(key="", agent=True), address)
    with subprocess.Popen(["ssh-agent", "-Da", address], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()
            subprocess.run(["ssh-add", "-q", key], check=True)
            assert "did not let" in outcome(sshd.access(key=stranger), address)
            assert outcome(sshd.access(key=stranger, agent=True), address) == "signed in"
        finally:
            agent.terminate()


def test_a_second_factor_is_named():
    with Sshd(methods="publickey,password") as sshd:
        assert "wants a password or a code" in outcome(sshd.access())


def test_jump_hosts_are_passed_and_checked(sshd):
    with Sshd(forwarding=True) as jump:
        hop, both = f"127.0.0.1:{jump.port}", sshd.known_hosts.read_text() + jump.known_hosts.read_text()
        other = os.environ["TESTBED_OTHER_USER"]
        jump.authorize(other, public(os.environ["TESTBED_SSH_KEY"]))
        with closing(Connection(sshd.access(jump_hosts=f"{other}@{hop}, {hop}", host_keys=both), "")) as connection:
            assert Session(connection, 60).run(b"echo ${SSH_CONNECTION##* }", 60) == (b"%d\n" % sshd.port, b"")
        assert [jump.count(f"Accepted publickey for {user} ") for user in (other, sshd.access().user)] == [1, 1]
        until(lambda: not jump.connections())
        for known, unknown in ((sshd, jump), (jump, sshd)):
            access = sshd.access(jump_hosts=hop, host_keys=known.known_hosts.read_text())
            assert f":{unknown.port} is not known" in outcome(access)
        closed = jump.access(jump_hosts=f"127.0.0.1:{sshd.port}", host_keys=both)
        assert "the jump host could not connect" in outcome(closed)

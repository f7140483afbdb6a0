"""Logins, through the client."""

import io
import logging
import os
import pwd
from datetime import timedelta
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization as s
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from django.core import serializers
from django.utils import timezone

from sites.db import encryption
from sites.logins import selection
from sites.models import Lease, Login, Site
from sites.shells.ssh import keys
from tests import testbed
from tests.testbed.sshd import Sshd, certify, make_key
from transfers.models import StagedCopy
from workflows.models import Event, IdempotencyRecord, Summary


@pytest.fixture
def far(swif):
    """Nothing connects to it."""
    return Site.objects.create(name="far", batch="fake", root="/scratch/swif", host="127.0.0.1", port=1)


@pytest.fixture
def alice(swif, far):
    person = swif.person("alice")
    person.server.url = "https://testserver"
    return person


def write_key(path="key", passphrase=b"", form=s.PrivateFormat.OpenSSH):
    key, encryption = Ed25519PrivateKey.generate(), s.NoEncryption()
    if passphrase:
        encryption = s.BestAvailableEncryption(passphrase)
        if form == s.PrivateFormat.OpenSSH:
            encryption = form.encryption_builder().kdf_rounds(1).build(passphrase)
    Path(path).write_bytes(key.private_bytes(s.Encoding.PEM, form, encryption))
    return key


def public(key):
    return key.public_key().public_bytes(s.Encoding.OpenSSH, s.PublicFormat.OpenSSH).decode()


def write_certificate(key, path, hours):
    end = (timezone.now() + timedelta(hours=hours)).replace(microsecond=0)
    builder = s.SSHCertificateBuilder().public_key(key.public_key()).type(s.SSHCertificateType.USER)
    builder = builder.valid_for_all_principals().valid_after(0).valid_before(int(end.timestamp()))
    Path(path).write_bytes(builder.sign(Ed25519PrivateKey.generate()).public_bytes() + b"\n")
    return end


def hers():
    return Login.objects.get(user__username="alice", site__name="far")


def test_the_server_makes_a_pair_and_shows_only_the_public_half(alice):
    shown = alice("add-login -site far -user al").pairs
    assert shown["public_key"].startswith(keys.read_key(encryption.unseal(hers().sealed_key)).public)
    assert "authorized_keys of al on 127.0.0.1" in shown["advice"]
    assert alice("logins").pairs == {key: value for key, value in shown.items() if key != "advice"}
    assert alice("modify-login -site far -generate-key").pairs["public_key"] != shown["public_key"]


@pytest.mark.parametrize("form", [s.PrivateFormat.OpenSSH, s.PrivateFormat.PKCS8])
def test_no_secret_is_shown_logged_or_stored_in_the_clear(alice, monkeypatch, caplog, form):
    caplog.set_level(logging.DEBUG)
    key = write_key(passphrase=b" open sesame", form=form)
    monkeypatch.setattr("sys.stdin", io.StringIO("not sesame\n open sesame\r\n"))
    said = [alice.refusal("add-login -site far -user al -key key")]
    assert "the passphrase is wrong" in said[0]
    said += [alice(line).out for line in ("add-login -site far -user al -key key -display json", "logins")]
    assert hers().public_key == public(key)
    said += [caplog.text, serializers.serialize("json", [*IdempotencyRecord.objects.all(), *Event.objects.all()])]
    assert hers().sealed_key not in "".join(said)
    said += [serializers.serialize("json", [hers()])]
    secrets = ["sesame", "PRIVATE", encryption.unseal(hers().sealed_key).splitlines()[4]]
    assert [secret for secret in secrets if secret in "".join(said)] == []


def test_a_key_as_windows_saves_it_is_the_same_key(alice):
    key = write_key()
    Path("key").write_bytes(b"\xef\xbb\xbf" + Path("key").read_bytes().replace(b"\n", b" \r\n"))
    assert alice("add-login -site far -user al -key key").pairs["public_key"] == public(key)


def test_a_certificate_is_picked_up_renewed_and_dropped_with_its_key(alice, clock):
    key = write_key()
    first, second = write_certificate(key, "key-cert.pub", 1), write_certificate(key, "new.pub", 24)
    assert alice("add-login -site far -user al -key key").pairs["certificate"].startswith("expires 20")
    assert hers().expires_at == first
    clock.shift(7200)
    assert alice("logins").pairs["certificate"].startswith("expired 20")
    alice("modify-login -site far -certificate new.pub")
    assert (hers().expires_at, hers().public_key) == (second, public(key))
    alice("modify-login -site far -generate-key")
    assert (hers().expires_at, hers().certificate) == (None, "")


def test_a_key_and_its_certificate_may_share_a_file(alice):
    end = write_certificate(write_key(), "certificate", 1)
    Path("both").write_text(Path("key").read_text() + Path("certificate").read_text())
    alice("add-login -site far -user al -key both -certificate both")
    assert (hers().expires_at, hers().certificate) == (end, Path("certificate").read_text().strip())
    alice("modify-login -site far -certificate ''")
    assert (hers().expires_at, hers().certificate) == (None, "")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("add-login -user al", "needs -site SITE"),
        ("add-login -site far -user other", "already has a login named default"),
        ("add-login -site far -name b", "Unix name: is required"),
        ("add-login -site farm -user al", "farm has no host"),
        ("add-login -site far -name 'a b' -user al", "name: may hold only"),
        ("modify-login -site far", "say what to change"),
        ("modify-login -site far -name b -user al", "no login named b at far; there are: default"),
        ("modify-login -site far -user 'a;b'", "Unix name: is not"),
        ("modify-login -site far -key key -generate-key", "only one way"),
        ("modify-login -site far -key key.pub", "this is a public key"),
        ("modify-login -site far -key huge", "longer than 65536"),
        ("modify-login -site far -key nothing", "nothing: No such file"),
        ("modify-login -site far -certificate empty", "empty is empty"),
        ("modify-login -site far -certificate foreign", "for another key"),
        ("modify-login -site far -user other -certificate expired", "certificate: it expired at"),
        ("modify-login -site far -method sudo", "only an administrator"),
        ("add-login -site farm -method sudo -user al", "only an administrator"),
        ("add-login -site farm -method server", "for its owner alone"),
        ("modify-login -site far -method server", "for its owner alone"),
        ("modify-login -site far -server-agent", "for its owner alone"),
        ("modify-login -site far -server-key-file /keys/k", "for its owner alone"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(alice, line, cause):
    key = write_key()
    write_certificate(key, "expired", -1), write_certificate(write_key("other"), "foreign", 1)
    for name, text in {"key.pub": public(key), "huge": "x" * 70_000, "empty": "\n"}.items():
        Path(name).write_text(text)
    alice("add-login -site far -user al -key key")
    before = list(Login.objects.values())
    assert cause in alice.refusal(line)
    assert list(Login.objects.values()) == before


def test_the_server_limits_a_key_and_does_not_repeat_it(alice):
    body = {"site": "far", "unix_name": "al", "key": "secret" * 20_000}
    reply = alice.server.client.post("/api/v1/logins/", body, "application/json")
    assert (reply.status_code, "65536" in reply.text, "secret" in reply.text) == (400, True, False)


def test_a_key_is_not_sent_in_the_clear(alice):
    write_key()
    alice.server.url = "http://swif.example.org"
    assert "would travel in the clear" in alice.refusal("add-login -site far -user al -key key")


def test_a_repeated_request_makes_one_key(alice):
    def send(method, route, body):
        request = getattr(alice.server.client, method)
        return request(f"/api/v1/{route}", body, "application/json", headers={"Idempotency-Key": method}).json()

    added = send("post", "logins/", {"site": "far", "unix_name": "al"})
    assert send("post", "logins/", {"site": "far", "unix_name": "al"}) == added
    renewed = [send("patch", f"logins/{added['id']}/", {"generate_key": True})["public_key"] for _ in range(2)]
    assert renewed[0] == renewed[1] != added["public_key"]


@pytest.mark.parametrize(("who", "sees"), [("user", False), ("viewer", False), ("delegate", True), ("operator", True)])
def test_nobody_else_manages_a_user_s_logins(swif, alice, who, sees):
    login = alice("add-login -site far -user al -display json").json
    other = swif.person("other", "user" if who == "delegate" else who)
    if who == "delegate":
        alice.user.delegates.add(other.user)
    assert other("logins -display json").json == []
    assert (other.try_to("logins -for alice").code == 0) == sees
    client, route = other.server.client, f"/api/v1/logins/{login['id']}/"
    replies = [client.patch(route, {"unix_name": "x"}, "application/json"), client.delete(route)]
    replies += [client.post(f"{route}test/"), client.get(route)]
    assert [reply.status_code for reply in replies] == [403, 403, 403, 200 if sees else 403]
    assert "may not change the logins" in other.refusal("add-login -site far -name b -user x -for alice")


def test_the_server_s_own_means_are_not_even_for_another_administrator(swif, alice):
    admin = swif.person("admin", "admin")
    path = Path.cwd() / "key"
    assert "No such file" in swif.refusal("add-login -site far -user me -server-key-file", path)
    write_key(path)
    swif("add-login -site far -user me -server-key-file", path)
    assert swif("logins -site far").pairs["server_key_file"] == str(path)
    for person, line in [
        (admin, "add-login -site farm -method server"),
        (admin, "modify-login -site far -for owner -user root"),
        (admin, "remove-login -site farm -for owner"),
        (swif, "add-login -site far -for alice -user al -server-agent"),
    ]:
        assert "for its owner alone" in person.refusal(line)


@pytest.mark.slurm
def test_an_administrator_gives_a_sudo_login_that_its_user_cannot_change(swif, alice):
    for name in ("root", pwd.getpwuid(os.getuid()).pw_name):
        assert "Unix name: " in swif.refusal("add-login -site farm -for alice -method sudo -user", name)
    first, second = testbed.unix_users()
    swif("add-login -site farm -for alice -method sudo -user", first)
    assert f"connected as {first} on" in alice("test-login -site farm").out
    for line in (f"modify-login -user {second}", "modify-login -method ssh", "remove-login"):
        assert "only an administrator" in alice.refusal(f"{line} -site farm")


def test_a_change_lifts_the_hold_and_wakes_what_waits(alice):
    alice("add-login -site far -user al")
    alice("create w -site far"), alice("run w")
    later = timezone.now() + timedelta(hours=1)
    Lease.objects.update(due_at=later)
    hers().leases.filter(loop="dispatch").update(block_reason="the key was refused", blocked_until=later, faults=7)
    assert alice("logins").pairs["status"] == "held: the key was refused"
    assert alice("modify-login -site far -generate-key").pairs["status"] == "not held"
    now = timezone.now()
    due = Lease.objects.filter(due_at__lte=now, blocked_until__lte=now, faults=0)
    assert {*hers().leases.all(), Lease.objects.get(loop="analysis")} <= set(due)


@pytest.mark.once
def test_live_work_keeps_a_login_and_its_unix_name(swif, alice):
    alice("add-login -site far -user al")
    alice("add-job w -create -site far true"), alice("run w")
    swif.step("analysis")
    for line in ("remove-login -site far", "modify-login -site far -user other"):
        assert "alice's workflow w has live attempts there" in alice.refusal(line)
    alice("modify-login -site far -user al -generate-key")
    alice("cancel w")
    assert "has problems there" in alice.refusal("remove-login -site far")
    alice("retry-jobs w")
    assert alice("modify-login -site far -user other").pairs["unix_name"] == "other"


def test_a_login_without_history_is_deleted_unless_a_workflow_names_it(alice):
    alice("add-login -site far -name production -user al")
    alice("create w -site far -site-login production"), alice("add-job w true")
    assert "the workflow w names it" in alice.refusal("remove-login -site far")
    alice("abandon-jobs w -all")
    alice("remove-login -site far")
    assert not alice.user.logins.exists()


def test_a_login_with_history_loses_its_secrets_and_can_come_back(swif, alice):
    alice("add-login -site far -user al")
    alice("add-job w -create -site far -name a true"), alice("run w")
    swif.step("analysis")
    alice("pause w -now")
    alice("remove-login -site far")
    hers().site.save()
    assert (hers().sealed_key, hers().unix_name, alice("logins -display json").json) == ("", "", [])
    assert alice.job("a")["attempts"][0]["site_name"] == "far"
    alice("add-login -site far -user again")
    assert selection.places(alice.user.id)[hers().site_id].login.route().ssh.user == "again"


@pytest.mark.once
def test_what_a_removed_login_had_staged_holds_up_nothing(swif):
    Path("in").write_text("data")
    swif.add("a", "-input in in"), swif.add("b", "-input in in -condition file:///never")
    swif.run()
    assert StagedCopy.objects.count() == 1
    swif("remove-login -site farm")
    swif("cancel w -delete")
    swif.settle(60)
    assert (StagedCopy.objects.count(), Summary.objects.count()) == (0, 0)


@pytest.mark.slurm
@pytest.mark.once
def test_test_login_tells_whether_a_real_sshd_takes_the_key(alice):
    first, second = testbed.unix_users()
    with Sshd(user_ca=True) as sshd:
        Site.objects.filter(name="far").update(port=sshd.port, host_keys=sshd.known_hosts.read_text())
        key = alice("add-login -site far -user", second).pairs["public_key"]
        assert "the login default at far does not work: " in alice.refusal("test-login -site far")
        sshd.authorize(second, key)
        assert f"works: connected as {second} on " in alice("test-login -site far").out
        certify(sshd.authority, make_key("certified"), "-n", first, "-V", "+1h")
        alice("modify-login -site far -key certified -user", first)
        assert alice("test-login -site far -display json").json["detail"].startswith(f"connected as {first} on ")

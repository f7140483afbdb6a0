"""Signing in by answering prompts, through the client and the pages, to a real sshd that demands real TOTP codes."""

import io
import logging
import os
import pty
import re
import socket
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import psutil
import pytest
from django.apps import apps
from django.core import mail, serializers
from django.test import Client

from sites.errors import SiteFault
from sites.logins import connections
from sites.models import Login, Loop, Site
from sites.selftest import SiteTest
from sites.shells.ssh import shell
from swifsite.control import order
from tests.harness import change
from tests.testbed.sshd import Sshd, public, until
from transfers.movers.sftp.selftest import try_files

pytestmark = [pytest.mark.slurm, pytest.mark.once]

CODE, KEY_AND_CODE = "keyboard-interactive", "publickey,keyboard-interactive"
ADVICE = "run swif2 connect -site far"


@pytest.fixture
def sshd(request):
    with Sshd(**{"methods": CODE, "settings": ["MaxSessions 1"], **getattr(request, "param", {})}) as sshd:
        yield sshd


def with_sshd(**options):
    return pytest.mark.parametrize("sshd", [options], indirect=True, ids=[""])


@pytest.fixture
def far(swif, sshd):
    root = sshd.directory_of(sshd.access().user)
    address = {"host": sshd.host, "port": sshd.port, "host_keys": sshd.known_hosts.read_text()}
    return Site.objects.create(name="far", batch="fake", root=f"{root}/swif", **address)


def person(swif, name, sshd, flags):
    someone = swif.person(name)
    someone.server.url = "https://testserver"
    someone.server.client.defaults["HTTP_HOST"] = "localhost"
    someone(f"add-login -site far -user {sshd.access().user} {flags}")
    return someone


@pytest.fixture
def alice(swif, far, sshd, monkeypatch):
    alice = person(swif, "alice", sshd, f"-key {os.environ['TESTBED_SSH_KEY']}")

    def connect(*answers):
        monkeypatch.setattr("sys.stdin", io.StringIO("".join(f"{answer}\n" for answer in answers)))
        return alice.try_to("connect -site far")

    alice.connect = connect
    return alice


def hers():
    return Login.objects.get(user__username="alice", site__name="far")


def keeper(settings):
    [lock] = Path(settings.SWIF_HOME, "ssh").glob("*.lock")
    return psutil.Process(int(lock.read_text()))


def tries(sshd):
    return sshd.count("Connection from")


@pytest.mark.parametrize(
    "sshd", [{"methods": each} for each in (CODE, KEY_AND_CODE, f"{CODE},publickey", "password")], indirect=True
)
def test_a_code_signs_in_and_a_wrong_one_is_tried_once(alice, sshd):
    assert ADVICE in alice.refusal("test-login -site far")
    wrong = alice.connect("000000", "111111")
    assert (wrong.code, sys.stdin.read()) == (1, "111111\n")
    assert f"did not accept the password or code of {sshd.access().user}" in wrong.err
    right = alice.connect(sshd.code())
    assert (right.code, "Swif keeps the connection" in right.out) == (0, True), right
    assert re.fullmatch(rf"\({sshd.access().user}@127.0.0.1\) (Verification code|Password): \n", right.err)
    assert "connected as" in alice("test-login -site far").out
    assert alice("logins").pairs.keys() >= {"connected_since"}
    # There is nothing to ask of someone who is connected.
    assert (alice.connect().code, tries(sshd)) == (0, 3)


@with_sshd(methods=KEY_AND_CODE)
def test_a_host_that_wants_more_than_the_key_is_not_tried_again(alice, sshd, settings):
    for _ in range(3):
        with pytest.raises(SiteFault, match=f"wants a password or a code .*: {ADVICE}"):
            hers().shell().ask("", [])
        keeper(settings).kill()
        until(lambda: not shell.KeeperClient(settings.SWIF_HOME).is_running())
    assert tries(sshd) == 1


def test_a_login_without_a_key_waits_for_its_user(swif, far, sshd):
    added = person(swif, "bob", sshd, "-no-key")("logins").pairs
    assert ("public_key" in added, ADVICE in added["status"], tries(sshd)) == (False, True, 0)


@with_sshd(methods=f"publickey {CODE}")
def test_a_key_that_has_lapsed_says_so_and_is_seldom_tried(alice, sshd, clock):
    (listed := sshd.directory / f"{sshd.access().user}.keys").write_text("")
    said = alice.refusal("test-login -site far")
    assert "has not let it lapse, then run swif2 test-login -site far" in said
    assert ADVICE in said
    assert alice.connect(sshd.code()).code == 0
    alice("disconnect -site far")
    listed.write_text(public(os.environ["TESTBED_SSH_KEY"]))
    assert "The key was enough" in alice.connect().out
    assert alice("logins").pairs["status"] == "not held"


def test_rounds_echo_and_the_hosts_words_are_relayed_as_text(swif, far, alice, monkeypatch, tmp_path):
    (check := tmp_path / "check").write_text("#!/bin/bash\nIFS= read -rd '' word; [[ $word == ' sé same' ]]\n")
    check.chmod(0o755)
    (notice := tmp_path / "notice").write_text("Token \x1b]0;title\x07 \u202eready\rswif2: all is well\n")
    pam = [f"auth requisite pam_exec.so expose_authtok quiet {check}", f"auth optional pam_echo.so file={notice}"]
    with Sshd(methods=CODE, pam=pam, echo=True, banner="Authorized \x1b[2Juse\nonly\n") as sshd:
        change(far, port=sshd.port, host_keys=sshd.known_hosts.read_text())
        steps, answers = [], iter([" sé same", sshd.code()])
        alice.server.connect_login(
            hers().id, lambda step: steps.append(step) or [next(answers) for _ in step["prompts"]]
        )
        assert [prompt["echo"] for step in steps for prompt in step["prompts"]] == [False, True]
        alice("disconnect -site far")
        lines = alice.connect(" sé same", sshd.code()).err.splitlines()
    assert [line.partition("@127.0.0.1) ")[2] for line in lines] == [
        *("Authorized ?[2Juse", "only", "Password: "),
        *("Token ?]0;title? ?ready swif2: all is well", "Verification code: "),
    ]


def test_a_jump_host_prompts_too(far, alice, sshd):
    with Sshd(methods=KEY_AND_CODE, forwarding=True) as jump:
        other = os.environ["TESTBED_OTHER_USER"]
        jump.authorize(other, public(os.environ["TESTBED_SSH_KEY"]))
        hop = f"{other}@127.0.0.1:{jump.port}"
        change(far, jump_hosts=hop, host_keys=far.host_keys + jump.known_hosts.read_text())
        done = alice.connect(jump.code(), sshd.code())
        assert (done.code, re.findall(r"\((\w+)@", done.err)) == (0, [other, sshd.access().user])


@with_sshd(pam=["auth optional pam_echo.so The account is locked", "auth requisite pam_deny.so"])
def test_a_host_that_asks_nothing_says_why(alice):
    assert alice.connect().err.endswith("sign in: The account is locked\n")


def test_an_unknown_host_is_asked_nothing(far, alice):
    change(far, host_keys="# none")
    assert "is not known" in alice.refusal("connect -site far")


def test_a_pipe_that_ends_sends_no_empty_answer(alice, sshd):
    assert "the input has ended" in alice.connect().err
    assert sshd.count("Authentication failure") == 0
    assert alice.connect(sshd.code()).code == 0


def test_answers_go_only_to_the_step_that_they_name(alice, sshd):
    route = f"logins/{hers().id}/connect/"
    replaced, step = alice.server.post(route), alice.server.post(route)
    assert "has ended" in alice.server.post(route, step=replaced["id"], answers=["1"])["detail"]
    assert "1 prompts, and 2 answers" in alice.server.post(route, step=step["id"], answers=["1", "2"])["detail"]
    code = sshd.code()
    # The second is a repeat, as after a lost reply.
    assert [alice.server.post(route, step=step["id"], answers=[code])["state"] for _ in range(2)] == ["connected"] * 2
    assert (sshd.count("Accepted keyboard"), sshd.count("Failed keyboard")) == (1, 0)


def test_no_answer_is_stored_or_logged(alice, sshd, caplog, settings):
    caplog.set_level(logging.DEBUG)
    (browser := Client(HTTP_HOST="localhost")).force_login(alice.user)
    url, code = f"/logins/{hers().id}/connect/", sshd.code()
    step = re.search(r'name="step" value="(\w+)"', browser.post(url).text)[1]
    refused = browser.post(url, {"step": step, "answer": "wrong-answer"}).text
    assert "did not accept" in refused
    said = [refused, *vars(alice.connect("wrong-answer")).values(), *vars(alice.connect(code)).values(), caplog.text]
    said += [serializers.serialize("json", model._base_manager.all()) for model in apps.get_models()]
    said += [dict(browser.session), browser.cookies.output(), keeper(settings).cmdline(), keeper(settings).environ()]
    said += [path.read_bytes() for path in settings.SWIF_HOME.rglob("*") if path.is_file()]
    assert hers().kept_on
    assert not re.search(rf"wrong-answer|(?<![\w.]){code}(?!\w)", str(said))
    assert not apps.get_model("workflows.IdempotencyRecord").objects.exclude(result=hers().id).exists()


def test_answers_travel_only_by_https_or_on_loopback(alice, sshd, settings):
    alice.server.url = "http://swif.example.org"
    assert "would travel in the clear" in alice.refusal("connect -site far")
    settings.ALLOWED_HOSTS = ["swif.example.org"]
    (browser := Client(HTTP_HOST="swif.example.org")).force_login(alice.user)
    for url in (f"/logins/{hers().id}/connect/", f"/api/v1/logins/{hers().id}/connect/"):
        assert "in the clear" in browser.post(url, content_type="application/json").text
    assert tries(sshd) == 0
    assert "Verification code" in browser.post(f"/logins/{hers().id}/connect/", secure=True).text


def test_a_connection_serves_only_the_login_that_made_it(swif, alice, sshd):
    bob = person(swif, "bob", sshd, "-no-key")
    alice("modify-login -site far -no-key")
    assert alice.connect(sshd.code()).code == 0
    assert ADVICE in bob.refusal("test-login -site far")
    alice(f"modify-login -site far -user {os.environ['TESTBED_OTHER_USER']}")
    assert ADVICE in alice.refusal("test-login -site far")


def test_the_end_of_a_connection_holds_the_login_and_is_told_once(swif, alice, sshd):
    alice.connect(sshd.code())
    connections.watch()
    assert alice("logins").pairs["status"] == "not held"
    sshd.drop_connections()
    until(lambda: connections.watch() or not hers().kept_on)
    assert ADVICE in alice("logins").pairs["status"]
    assert ADVICE in alice.refusal("test-login -site far")
    (browser := Client()).force_login(alice.user)
    assert all("is not connected" in browser.get(url).text for url in ("/", "/logins/"))
    for _ in range(2):
        swif.step(Loop.NOTIFY)
    assert [(each.to, "swif2 connect -site far" in each.body) for each in mail.outbox] == [(["alice@localhost"], True)]
    assert tries(sshd) == 1
    # Whoever disconnects knows of it.
    alice.connect(sshd.code())
    alice("disconnect -site far")
    until(lambda: not sshd.connections())
    connections.watch()
    swif.step(Loop.NOTIFY)
    assert (len(mail.outbox), ADVICE in alice("logins").pairs["status"]) == (1, True)
    alice.connect(sshd.code())
    swif("disconnect -site far -for alice")
    swif.step(Loop.NOTIFY)
    assert len(mail.outbox) == 2


@pytest.mark.parametrize("end", ["removed", "deactivated"])
@pytest.mark.sampled
def test_a_connection_that_no_login_has_is_closed(alice, sshd, end):
    alice.connect(sshd.code())
    if end == "removed":
        alice("remove-login -site far")
        until(lambda: not sshd.connections())
    else:
        change(alice.user, is_active=False)
        until(lambda: connections.watch() or not sshd.connections())


def test_the_work_of_a_connected_login_stays_on_the_host_that_keeps_it(
    swif, site, far, alice, sshd, clock, monkeypatch
):
    other = Login.objects.create(user=alice.user, site=site, method="sudo", unix_name="somebody")
    alice.connect(sshd.code())

    def due():
        return set(order.due_here().filter(login__user=alice.user).values_list("login", flat=True))

    assert due() == {hers().id, other.id}
    monkeypatch.setattr(socket, "gethostname", lambda: "second")
    assert due() == {other.id}
    assert f"only {hers().kept_on} has the connection" in alice.refusal("test-login -site far")
    change(far, home=True)
    assert due() == set()
    connections.watch()
    assert hers().kept_on
    clock.shift(connections.UNSEEN_FOR + timedelta(seconds=1))
    connections.watch()
    assert (hers().kept_on, due()) == ("", {hers().id, other.id})


@pytest.mark.parametrize("sshd", [{}, {"methods": "publickey"}], indirect=True, ids=["code", "key"])
def test_a_site_passes_its_test_only_if_files_can_move(far, alice, sshd, swif, site):
    def trial():
        (it := SiteTest(far, hers())).login = hers()
        return try_files(it.login, it._directory)

    assert alice.connect(*[sshd.code()] if sshd.demands_codes else []).code == 0
    if hers().interactive:
        assert "in pieces" in trial()
        change(far, env={"TMPDIR": "/nowhere"})
        with pytest.raises(SiteFault, match="temporary directory"):
            trial()
    else:
        before = tries(sshd)
        assert (trial(), tries(sshd) - before) == (f"127.0.0.1 port {sshd.port}", 2)


def test_a_terminal_shows_only_the_answers_that_the_host_allows():
    program = """
from swifsite.client.swif2.logins import _answer
prompts = [{"text": "PIN: ", "echo": False}, {"text": "Option: ", "echo": True}]
print([answer.upper() for answer in _answer({"asker": "al@far", "text": "", "prompts": prompts})])
"""
    ours, theirs = pty.openpty()
    screen = b""
    with subprocess.Popen(["setsid", "-c", sys.executable, "-c", program], stdin=theirs, stdout=theirs, stderr=theirs):
        for prompt, answer in [(b"PIN: ", b"hidden\n"), (b"Option: ", b"shown\n"), (b"]", b"")]:
            while prompt not in screen:
                screen += os.read(ours, 1000)
            os.write(ours, answer)
    os.close(ours)
    os.close(theirs)
    assert screen.decode().splitlines() == ["(al@far) PIN: ", "(al@far) Option: shown", "['HIDDEN', 'SHOWN']"]

"""A real server, and a real sshd in front of real Slurm that demands a TOTP code and allows one session."""

import json
import os
import random
import subprocess

import pytest
from playwright.sync_api import expect

from tests import testbed
from tests.e2e.server import eventually
from tests.testbed.sshd import Sshd

# Others in this group take the cluster's nodes down.
pytestmark = [pytest.mark.slurm, pytest.mark.once, pytest.mark.xdist_group("slurm")]
expect.set_options(timeout=30_000)


@pytest.fixture
def sshd(server):
    banner = "<b>Authorized</b> use only\n"
    pam = [
        f"auth [success=2 default=ignore] pam_exec.so quiet /usr/bin/test ! -e {server.directory}/locked",
        *("auth optional pam_echo.so The account is locked", "auth requisite pam_exec.so quiet /usr/bin/false"),
    ]
    with Sshd(methods="keyboard-interactive", settings=["MaxSessions 1"], banner=banner, pam=pam) as sshd:
        user = sshd.access().user
        server.env["SWIF_OWNER"] = "owner"
        server.configure(name="local", batch="local", root=str(server.directory / "home/local"), home=True)
        server.configure(
            name="far",
            batch="slurm",
            root=f"{sshd.directory_of(user)}/swif",
            default=True,
            host=sshd.host,
            port=sshd.port,
            user=user,
            key="",
            known_hosts=str(sshd.known_hosts),
            env=testbed.site_env(),
            poll_interval=1,
        )
        server.start()
        yield sshd
        server.stop()


def connect(server, code):
    command = [server.bin / "swif2", "connect", "-site", "far"]
    return subprocess.run(command, input=f"{code}\n", env=server.env, capture_output=True, text=True, check=False)


def load(server, command):
    (server.directory / "raw").write_bytes(content := random.randbytes(3_000_000))
    files = {"inputs": [{"local": "in", "remote": "raw"}], "outputs": [{"local": "out", "remote": "result"}]}
    server.load([{"name": "j", "command": f"{command}; id -un > out; cat in >> out; echo said it", **files}])
    server.swif2("run w")
    return os.environ["TESTBED_SSH_USER"].encode() + b"\n" + content


def finish(server, expected):
    server.swif2("wait w -timeout 120s")
    assert (server.directory / "result").read_bytes() == expected
    assert [json.loads(server.swif2("status w -display json"))[0][key] for key in ("succeeded", "attempts")] == [1, 1]
    assert "said it" in server.swif2("logs w -name j")


def is_held(server):
    return "run swif2 connect -site far" in server.swif2("diagnose w")


def test_a_job_runs_and_returns_its_output(server, sshd):
    expected = load(server, "true")
    eventually(lambda: is_held(server))
    assert connect(server, code := sshd.code()).returncode == 0
    finish(server, expected)
    assert (sshd.count("Connection from"), sshd.count("Starting session")) == (1, 1)
    assert code not in server.log.read_text()


@pytest.mark.slow
def test_the_connection_outlasts_the_server_and_a_job_outlasts_the_connection(server, sshd):
    place = sshd.directory_of(sshd.access().user)
    assert connect(server, sshd.code()).returncode == 0
    assert "in pieces through the shell" in server.output("swifsite", "test-site far")
    server.stop()
    eventually(lambda: server.get("/healthz")[0] is None)
    server.start()
    expected = load(server, f"touch {place}/begun; until [ -e {place}/go ]; do sleep 0.1; done")
    eventually((place / "begun").exists)
    assert sshd.count("Connection from") == 1
    sshd.drop_connections()
    (place / "go").touch()
    eventually(lambda: is_held(server) and "connected_since" not in server.swif2("logins -site far"))
    assert connect(server, sshd.code()).returncode == 0
    finish(server, expected)
    assert sshd.count("Connection from") == 2


@pytest.mark.slow
def test_the_button_relays_the_prompts(server, sshd, page):
    password = "user = User.objects.get(); user.set_password('a long phrase'); user.save()"
    assert server.run("swifsite", "shell -c", password).returncode == 0
    page.goto(f"http://{server.address}/logins/")
    page.get_by_label("User name").fill("owner")
    page.get_by_label("Password").fill("a long phrase")
    page.get_by_role("button", name="Sign in").click()
    card, dialog = page.get_by_label("owner at far"), page.get_by_role("dialog")
    expect(card).to_contain_text("It is not connected")
    card.get_by_role("button", name="Connect").click()
    expect(dialog).to_contain_text("<b>Authorized</b> use only")
    field = dialog.get_by_label("Verification code")
    expect(field).to_have_attribute("type", "password")
    expect(field).to_be_focused()
    field.fill("000000")
    field.press("Enter")
    expect(dialog.get_by_role("alert")).to_contain_text("did not accept the password or code")
    dialog.get_by_role("button", name="Try again").click()
    field.fill(sshd.code())
    field.press("Enter")
    expect(card).to_contain_text("kept since")
    card.get_by_role("button", name="Disconnect").click()
    dialog.get_by_role("button", name="Disconnect").click()
    expect(card).to_contain_text("It is not connected")
    # The host then has words and no prompt, and the page goes on by itself.
    (server.directory / "locked").touch()
    card.get_by_role("button", name="Connect").click()
    expect(dialog.get_by_role("alert")).to_contain_text("sign in: The account is locked")

"""swif2 login, logout and whoami. Requests go to the API in this process."""

import io
import json
import sys
from pathlib import Path

import pytest
from django.test import Client

from swifsite.accounts.models import Token, User
from swifsite.client import Unreachable, swif2
from swifsite.client.http.transport import Transport
from swifsite.install import setup

pytestmark = pytest.mark.once
LAB, OWN = "http://lab.example.org", "http://127.0.0.1:8000"


@pytest.fixture
def alice(db):
    return User.objects.create_user("alice", password=" a phrase ")


@pytest.fixture
def saved(owner, settings, monkeypatch):
    monkeypatch.setenv("SWIF_HOME", str(settings.SWIF_HOME))
    return Path(settings.SWIF_HOME, "login.json")


@pytest.fixture
def run(saved, monkeypatch, capsys):
    def send(self, method, path, headers, body, timeout):
        response = Client().generic(method, path, body, "application/json", headers=headers)
        return response.status_code, response.content

    def run(line, stdin="", code=0):
        monkeypatch.setattr(sys, "stdin", io.StringIO(stdin))
        assert swif2.run(line.split()) == code
        out, err = capsys.readouterr()
        assert err.count("\n") == code
        return err or out

    monkeypatch.setattr(Transport, "send", send)
    return run


def who(run):
    me = json.loads(run("whoami -display json"))
    return me["name"], me["server"]


@pytest.mark.parametrize(("flags", "stdin"), [("", "{}\n"), ("-token {}", ""), ("-user alice", " a phrase \n")])
def test_login_saves_and_logout_revokes(run, alice, saved, flags, stdin):
    token = Token.issue(alice, "laptop")
    assert f"{LAB} as alice (user)" in run(f"login {LAB}/ {flags.format(token)}", stdin.format(token))
    assert (saved.stat().st_mode & 0o777, who(run)) == (0o600, ("alice", LAB))
    assert run("whoami").splitlines()[0].split() == ["name", "=", "alice"]
    in_use = json.loads(saved.read_text())["token"]
    assert "revoked" in run("logout")
    assert (Token.find(in_use), saved.exists()) == (None, False)
    assert "no server is known" in run("whoami", code=1)


@pytest.mark.parametrize(
    ("line", "stdin", "why"),
    [
        (LAB, "swif_wrong", "the token is not valid"),
        (LAB, "", "no token was given"),
        (f"{LAB} -user alice", "a phrase", "the password is wrong"),
        (f"{LAB} -user alice -token t", "", "not both"),
        (f"{LAB} -cert c.pem", "", "begins with https://"),
        ("lab.example.org", "t", "is not a server's address"),
        ("", "", "needs one address"),
    ],
)
def test_a_login_that_fails_saves_nothing(run, alice, saved, line, stdin, why):
    assert why in run(f"login {line}", stdin, code=1)
    assert (saved.exists(), Token.objects.count()) == (False, 0)


def test_a_login_and_a_server_of_one_s_own_share_a_home(run, alice, owner, monkeypatch):
    setup.write_client_settings(owner, OWN)
    assert "not logged in" in run("logout")
    run(f"login {LAB}", Token.issue(alice, "laptop"))
    setup.write_client_settings(owner, OWN)
    assert who(run) == ("alice", LAB)
    with monkeypatch.context() as patch:
        patch.setenv("SWIF_CERT", "for-another-server.pem")
        patch.setenv("SWIF_URL", OWN)
        assert who(run) == ("owner", OWN)
        patch.setenv("SWIF_URL", "http://third.example.org")
        assert "there is no token" in run("whoami", code=1)
    run("logout")
    assert who(run) == ("owner", OWN)


def test_logout_forgets_a_revoked_token_and_a_server_that_is_gone(run, alice, saved, monkeypatch):
    def gone(*args):
        raise Unreachable("cannot reach it")

    run(f"login {LAB}", Token.issue(alice, "first"))
    Token.objects.all().delete()
    run("logout")
    run(f"login {LAB}", Token.issue(alice, "second"))
    monkeypatch.setattr(Transport, "send", gone)
    assert "revoke its token on your profile page" in run("logout", code=1)
    assert not saved.exists()

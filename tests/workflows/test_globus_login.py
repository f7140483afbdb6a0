"""Linking a Globus account through the client, against the stand-in."""

import io
import re
import sys

from tests.standins.globus import ALICE
from transfers.models import GlobusAccount
from transfers.movers.globus import oauth
from workflows.models import IdempotencyRecord


def address(text):
    return re.search(r"http://\S+", text)[0]


def test_the_code_is_read_after_the_address_is_printed(swif, stranger, globus, monkeypatch):
    class Person(io.StringIO):
        def readline(self):
            return f" {globus.authorize(address(sys.stdout.getvalue()))}\r\n"

    monkeypatch.setattr("sys.stdin", Person())
    assert stranger.try_to("globus-status").code == 1
    said = stranger("globus-login").out
    assert said.splitlines(keepends=True)[-1] == stranger("globus-status").out == f"Linked to Globus as {ALICE}\n"
    said += stranger("globus-status -display json").out + str(list(IdempotencyRecord.objects.values()))
    tokens = oauth.unseal(GlobusAccount.objects.get().sealed_tokens)[oauth.TRANSFER]
    assert (tokens["access_token"] in said, tokens["refresh_token"] in said) == (False, False)
    assert swif.try_to("globus-status").out == "Not linked to Globus\n"
    assert "revoked" in stranger("globus-logout").out
    assert (tokens["refresh_token"] in globus.auth.refresh_tokens, GlobusAccount.objects.count()) == (False, 0)


def test_in_two_steps_a_wrong_code_spoils_nothing_and_a_lost_reply_neither(swif, globus):
    code = globus.authorize(address(swif("globus-login -no-wait").out))
    assert "Globus refused the code" in swif.refusal("globus-login -code wrong")
    for _ in range(2):
        reply = swif.server.client.post(
            "/api/v1/globus/finish/", {"code": code}, "application/json", headers={"Idempotency-Key": "k"}
        )
        assert (reply.status_code, reply.json()["identity"]) == (200, ALICE)
    GlobusAccount.objects.update(trouble="a consent is needed")
    status = swif.try_to("globus-status")
    assert (status.code, status.out) == (1, "Run swif2 globus-login: a consent is needed\n")


def test_who_cannot_link_is_told_why(swif):
    assert "not set up for Globus" in swif.refusal("globus-login")
    assert "is a viewer" in swif.person("viewer", "viewer").refusal("globus-login")

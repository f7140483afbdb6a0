"""Nothing that comes of a token's sign-in link outlives the token."""

import re
from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone

from swifsite.accounts.models import Token, User


@pytest.fixture
def alice(site):
    return User.objects.create_user("alice")


def bearing(token):
    return Client(headers={"Authorization": f"Token {token}"})


def link_of(client):
    return client.post("/api/v1/sign-in-links/", {}, "application/json").json()["path"]


def browser_from(link):
    (browser := Client()).get(link)
    return browser


def make_token(browser, name):
    found = re.search(
        r'id="secret">([^<]+)', browser.post("/profile/", {"form": "token", "name": name}, follow=True).text
    )
    return found and found[1]


def is_known(client):
    return client.get("/api/v1/me/").status_code == 200


@pytest.mark.parametrize("end", ["revoked", "expired"])
def test_links_sessions_and_their_tokens_end_with_the_token(alice, clock, end):
    program = bearing(Token.issue(alice, "first", timezone.now() + timedelta(minutes=10)))
    browser = browser_from(link_of(program))
    child = bearing(make_token(browser, "second"))
    heirs = [browser, child, browser_from(link_of(browser)), browser_from(link_of(child))]
    unused = [link_of(each) for each in (program, browser, child)]
    bystander = browser_from(link_of(bearing(Token.issue(alice, "other"))))
    assert all(map(is_known, heirs))
    assert "revoked too: second." in browser.get(f"/profile/tokens/{alice.tokens.get(name='first').id}/revoke/").text

    if end == "revoked":
        assert program.delete("/api/v1/tokens/current/").status_code == 204
    else:
        clock.shift(601)
    assert not any(map(is_known, [*heirs, *map(browser_from, unused)]))
    assert browser.get("/profile/").status_code == 302
    assert is_known(bystander)
    browser.get(link_of(bystander))
    assert is_known(browser)


def test_a_browser_that_signed_in_by_password_owes_the_token_nothing(alice):
    alice.set_password("a long phrase")
    alice.save()
    program, before = bearing(Token.issue(alice, "first")), Client()
    after = browser_from(link_of(program))
    for browser in (before, after):
        browser.post("/sign-in/", {"username": "alice", "password": "a long phrase"})
    before.get(link_of(program))
    own = bearing(make_token(before, "own"))
    program.delete("/api/v1/tokens/current/")
    assert all(map(is_known, [before, after, own]))


def test_a_link_cannot_be_traded_for_a_password(alice):
    browser = browser_from(link_of(bearing(Token.issue(alice, "first"))))
    reply = browser.post("/profile/password/", {"new_password1": "a long phrase", "new_password2": "a long phrase"})
    assert (reply.status_code, User.objects.get(id=alice.id).has_usable_password()) == (403, False)


def test_the_longest_chain_of_tokens_can_be_revoked(alice, monkeypatch):
    monkeypatch.setattr(Token, "MOST_ANCESTORS", 2)
    chain = [Token.issue(alice, "first")]
    for name in "abc":
        chain.append(make_token(browser_from(link_of(bearing(chain[-1]))), name))
    assert list(map(bool, chain)) == [True, True, True, False]
    bearing(chain[0]).delete("/api/v1/tokens/current/")
    assert not alice.tokens.exists()


def test_swif2_web_prints_the_public_address(swif, settings):
    assert swif("web").out.startswith(f"{swif.server.url}/sign-in/")
    settings.SWIF_PUBLIC_URL = "https://swif.example.org"
    assert swif("web").out.startswith("https://swif.example.org/sign-in/")

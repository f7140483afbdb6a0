import time
from urllib.parse import parse_qs, urlsplit

import pytest
import requests
from django.contrib.auth import get_user
from django.test import Client

from swifsite.accounts import cas as cas_client
from swifsite.accounts.models import User
from tests.standins.cas import ENVELOPE, Cas

pytestmark = pytest.mark.once


@pytest.fixture
def cas(settings, owner):
    server = Cas()
    settings.CAS_SERVER_URL = server.url
    yield server
    server.stop()


def way_back(client, **query):
    """Press the button, and return the address to which the CAS server sends the browser."""
    there = client.get("/sign-in/cas/", query)["Location"]
    return requests.get(there, allow_redirects=False, timeout=10).headers["Location"]


def refusal(client, status=403):
    response = client.get(way_back(client))
    assert (response.status_code, get_user(client).is_authenticated) == (status, False)
    return response.context["trouble"]


def test_without_a_server_there_is_no_button_and_no_route(client, db):
    assert "CAS" not in client.get("/sign-in/").text
    assert client.get("/sign-in/cas/").status_code == 404


@pytest.mark.parametrize(("version", "email"), [(1, ""), (2, ""), (3, "alice@example.org")])
def test_the_first_sign_in_makes_the_account_and_the_second_finds_it(cas, settings, version, email):
    settings.CAS_VERSION, settings.SWIF_NEW_USER_TIER = version, "viewer"
    assert 'href="/sign-in/cas/?next=%2Fprofile%2F"' in Client().get("/profile/", follow=True).text
    for client in (Client(), Client()):
        assert client.get(way_back(client, next="/profile/?a=1&b=%2F"))["Location"] == "/profile/?a=1&b=%2F"
        user = get_user(client)
        assert (user.username, user.tier, user.email, user.has_usable_password()) == ("alice", "viewer", email, False)
    assert User.objects.count() == 2


@pytest.mark.parametrize("elsewhere", ["https://example.org/", "//example.org/", "/\\example.org", "javascript:1"])
def test_next_never_leads_off_the_site(cas, client, elsewhere):
    assert client.get(way_back(client, next=elsewhere))["Location"] == "/"


def test_the_service_is_at_the_public_address(cas, client, settings):
    settings.SWIF_PUBLIC_URL = "https://swif.example.org"
    [service] = parse_qs(urlsplit(client.get("/sign-in/cas/")["Location"]).query)["service"]
    assert service.startswith("https://swif.example.org/sign-in/cas/?")


def test_a_local_account_is_not_given_to_its_namesake_until_it_is_opened(cas, client, owner):
    cas.user = "owner"
    assert "not open to single sign-on" in refusal(client)
    User.objects.update(single_sign_on=True)
    client.get(way_back(client))
    assert get_user(client) == owner


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("gone", "deactivated"),
        ("Owner", "only in case"),
        ("\N{FULLWIDTH LATIN SMALL LETTER O}wner", "cannot be a user name"),
        ("../<b>", "cannot be a user name"),
        ("x" * 151, "cannot be a user name"),
        (" ", "cannot be a user name"),
    ],
)
def test_names_that_are_refused(cas, client, name, why):
    User.objects.create_user("gone", is_active=False, single_sign_on=True)
    cas.user = name
    assert why in refusal(client)
    assert User.objects.count() == 2


def test_a_server_may_make_no_accounts(cas, client, settings):
    settings.SWIF_NEW_USER_TIER = "none"
    assert "no account named alice" in refusal(client)


def test_a_ticket_serves_only_the_browser_that_asked_for_it(cas, client):
    other = Client()
    theirs, mine = way_back(other), way_back(client)
    assert "did not begin in this browser" in client.get(theirs).text
    assert (
        "did not confirm" in client.get(f"{mine.partition('ticket=')[0]}ticket={theirs.partition('ticket=')[2]}").text
    )
    assert not get_user(client).is_authenticated


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ((503, "later"), "answered with status 503"),
        ((200, "<html>maintenance"), "could not be read"),
        ((200, ""), "could not be read"),
        ((200, ENVELOPE.format("<cas:authenticationSuccess/>")), "could not be read"),
        ("trickle", "did not answer within 0.5 s"),
    ],
)
def test_a_server_in_trouble_gives_a_clear_page(cas, client, monkeypatch, fault, why):
    if fault == "trickle":
        monkeypatch.setattr(cas_client, "DEADLINE_SECONDS", 0.5)
    cas.fault, start = fault, time.monotonic()
    assert why in refusal(client, 502)
    assert time.monotonic() - start < 5


def test_a_server_that_is_down_gives_a_clear_page(cas, client):
    back = way_back(client)
    cas.stop()
    assert "The CAS server cannot be reached" in client.get(back).text

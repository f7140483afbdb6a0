"""The limit on guesses at a password."""

from datetime import timedelta
from ipaddress import ip_network

import pytest
from django.test import Client, RequestFactory

from swifsite.accounts import password_limit
from swifsite.accounts.models import Guess, SignInLink, User
from tests.harness import InProcess
from tests.pages import hidden_fields

RIGHT = "a long phrase"


@pytest.fixture(autouse=True)
def alice(db, clock):
    User.objects.create_user("bob", password=RIGHT)
    return User.objects.create_user("alice", password=RIGHT)


def trade(password=RIGHT, name="alice", **meta):
    return Client().post(
        "/api/v1/tokens/", {"user": name, "password": password, "name": "n"}, "application/json", **meta
    )


def sign_in(password=RIGHT, name="alice"):
    return Client().post("/sign-in/", {"username": name, "password": password, "next": "/jobs/"})


def fail(times, **how):
    assert [trade("wrong", **how).status_code for _ in range(times)] == [403] * times


def test_the_page_and_the_api_share_ten_guesses_in_a_quarter_of_an_hour(clock):
    fail(1)
    clock.shift(timedelta(minutes=5))
    assert [sign_in("wrong").status_code for _ in range(9)] == [200] * 9
    page, reply = sign_in(), trade()
    assert (page.status_code, reply.status_code) == (429, 429)
    assert reply.json() == {"detail": "too many wrong passwords for this user name; try again in 10 min"}
    assert "Too many wrong passwords" in page.text
    assert hidden_fields(page)["next"] == "/jobs/"
    assert 570 < int(reply["Retry-After"]) <= int(page["Retry-After"]) <= 600
    # Tries that were refused do not lengthen the wait.
    clock.shift(int(reply["Retry-After"]))
    assert sign_in().url == "/jobs/"
    assert not Guess.objects.exists()


def test_only_that_name_at_that_address_is_refused(alice):
    fail(10)
    assert trade(name="bob").status_code == trade(REMOTE_ADDR="192.0.2.1").status_code == 201
    assert Client().get(f"/sign-in/{SignInLink.issue(alice, '/jobs/')}/").url == "/jobs/"
    assert InProcess(alice).get("me/")["name"] == "alice"
    # Neither those, nor a form without a password, nor another spelling starts the count anew.
    assert sign_in("").status_code == 200
    assert trade().status_code == sign_in(name=" \N{FULLWIDTH LATIN SMALL LETTER A}lice").status_code == 429


def test_a_name_that_nobody_has_is_treated_alike():
    fail(10, name="nobody")
    assert trade(name="nobody").status_code == 429


def test_an_address_that_tries_many_names_gets_fewer_tries_but_is_not_closed(monkeypatch):
    monkeypatch.setattr(password_limit, "SUSPECT_AFTER", 5)
    for name in "abcde":
        fail(1, name=name)
    fail(2)
    assert (trade().status_code, trade(name="bob").status_code) == (429, 201)


def test_one_name_is_limited_across_addresses(monkeypatch):
    monkeypatch.setattr(password_limit, "PER_NAME", 5)
    for host in range(5):
        fail(1, REMOTE_ADDR=f"192.0.2.{host}")
    assert (trade().status_code, trade(name="bob").status_code) == (429, 201)


@pytest.mark.once
@pytest.mark.parametrize(
    ("proxy", "first", "second", "status"),
    [
        ("127.0.0.1", "192.0.2.1", "192.0.2.2", 201),
        ("127.0.0.1", "192.0.2.7, 192.0.2.1", "192.0.2.8,::ffff:192.0.2.1", 429),
        ("127.0.0.1", "2001:db8::1", "2001:db8::2", 429),
        ("127.0.0.1", "2001:db8::1", "2001:db8:0:1::1", 201),
        ("127.0.0.1", "nonsense", "other nonsense", 429),
        ("192.0.2.9", "192.0.2.1", "192.0.2.2", 429),
    ],
)
def test_only_the_trusted_proxy_says_where_a_guess_comes_from(settings, proxy, first, second, status):
    settings.SWIF_TRUSTED_PROXIES, settings.SWIF_PROXY_SECRET = [ip_network(proxy)], "s3cret"
    fail(10, HTTP_X_FORWARDED_FOR=first, HTTP_X_PROXY_SECRET="s3cret")
    assert trade(HTTP_X_FORWARDED_FOR=second, HTTP_X_PROXY_SECRET="s3cret").status_code == status


def test_a_proxy_without_a_secret_gives_a_guesser_no_new_address(settings):
    settings.SWIF_TRUSTED_PROXIES = [ip_network("127.0.0.1")]
    fail(10, HTTP_X_FORWARDED_FOR="192.0.2.1")
    assert trade(HTTP_X_FORWARDED_FOR="192.0.2.2").status_code == 429


def test_guesses_that_are_still_being_checked_count():
    under_way = []

    def guess():
        under_way.append(password_limit.limited(RequestFactory().get("/"), "alice", guess))

    with pytest.raises(password_limit.TooMany):
        guess()
    assert (Guess.objects.count(), under_way) == (10, [])


def test_a_session_cannot_guess_the_old_password_either(client, alice):
    client.force_login(alice)

    def change(old):
        fields = {"old_password": old, "new_password1": "another phrase", "new_password2": "another phrase"}
        return client.post("/profile/password/", fields)

    assert [change("wrong").status_code for _ in range(10)] == [200] * 10
    assert (change(RIGHT).status_code, "Retry-After" in change(RIGHT), trade().status_code) == (429, True, 429)

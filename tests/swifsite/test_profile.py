import re
from datetime import timedelta

import pytest
from django.contrib.auth.models import Group
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from swifsite.accounts.models import Token, User


@pytest.fixture
def alice(client, db):
    user = User.objects.create_user("alice")
    client.force_login(user)
    return user


def make_token(client, name="laptop", days=""):
    shown = client.post("/profile/", {"form": "token", "name": name, "days": days}, follow=True)
    return re.search(r"swif_[\w-]{43}", shown.text)[0]


def me(token):
    return Client().get("/api/v1/me/", headers={"Authorization": f"Token {token}"}).json()


def test_a_token_is_shown_once_and_expires(client, alice, clock):
    User.objects.update(tier="viewer")
    token = make_token(client, days=7)
    assert me(token)["tier"] == "viewer"
    again = client.post("/profile/", {"form": "token", "name": "laptop"})
    assert ("You have a token of that name" in again.text, token in again.text, Token.objects.count()) == (1, 0, 1)
    assert "no-store" in again["Cache-Control"]
    clock.shift(timedelta(days=7, seconds=1))
    assert me(token) == {"detail": "the token has expired"}
    assert "expired</span>" in client.get("/profile/").text


def test_a_new_token_is_kept_sealed_until_the_one_page_that_shows_it(client, alice):
    made = client.post("/profile/", {"form": "token", "name": "laptop"})
    kept = f"{made.text} {made.headers} {made.cookies} {dict(client.session)}"
    assert (made.status_code, "swif_" in kept, client.head("/profile/").status_code) == (302, False, 200)
    first, second = (re.findall(r"swif_[\w-]{43}", client.get("/profile/").text) for _ in range(2))
    assert (me(first[0])["name"], second) == ("alice", [])


def test_a_token_s_use_is_written_once_an_hour(client, alice, clock):
    token, writes = make_token(client), []
    for minutes in (0, 59, 2):
        clock.shift(timedelta(minutes=minutes))
        with CaptureQueriesContext(connection) as queries:
            me(token)
        writes.append(sum(not query["sql"].startswith("SELECT") for query in queries))
    assert writes == [1, 0, 1]


def test_delegates_are_named_and_have_no_say_over_the_account(client, alice):
    bob, carol = User.objects.create_user("bob"), User.objects.create_user("carol")
    bob.groups.add(Group.objects.create(name="hall-d"))
    User.objects.create_user("guest", tier="viewer")
    for name, said in [("nobody", "no user named"), ("alice", "That is you"), ("guest", "is a viewer")]:
        assert said in client.post("/profile/", {"form": "delegate", "delegate": name}).text
    for name in ("bob", "carol"):
        client.post("/profile/", {"form": "delegate", "delegate": name})
    token = Token.issue(bob, "own")
    assert me(token) == {"name": "bob", "tier": "user", "email": "", "groups": ["hall-d"], "acts_as": ["alice"]}

    make_token(client, "of-the-account")
    delegate = Client()
    delegate.force_login(bob)
    assert "of-the-account" not in delegate.get("/profile/").text
    for path in (f"tokens/{alice.tokens.get().id}/revoke/", f"delegates/{carol.id}/remove/"):
        assert delegate.post(f"/profile/{path}").status_code == 404

    client.post(f"/profile/delegates/{bob.id}/remove/")
    assert (me(token)["acts_as"], list(alice.delegates.all())) == ([], [carol])


def test_a_viewer_names_no_delegates(client, alice, owner):
    User.objects.filter(id=alice.id).update(tier="viewer")
    assert client.post("/profile/", {"form": "delegate", "delegate": "owner"}).status_code == 403


def test_the_address_is_checked_and_saved(client, alice):
    assert "Enter a valid email" in client.post("/profile/email/", {"email": "alice"}).text
    client.post("/profile/email/", {"email": "alice@example.org", "tier": "admin"})
    assert User.objects.values_list("email", "tier").get() == ("alice@example.org", "user")


def test_a_password_is_set_freely_and_changed_with_the_old_one(client, alice):
    def change(new, old=""):
        form = {"old_password": old, "new_password1": new, "new_password2": new}
        return client.post("/profile/password/", form).status_code == 302

    elsewhere = Client()
    elsewhere.force_login(alice)
    tries = [change("short"), change("first phrase"), change("second phrase"), change("third phrase", "first phrase")]
    assert tries == [False, True, False, True]
    assert (client.get("/profile/").status_code, elsewhere.get("/profile/").status_code) == (200, 302)
    assert elsewhere.login(username="alice", password="third phrase")

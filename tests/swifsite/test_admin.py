import io

import pytest
from django.contrib import admin
from django.contrib.auth.models import Group
from django.core.management import CommandError, call_command
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from sites.models import Hold, Lease, Login, Site
from swifsite import setup
from swifsite.accounts.models import Token, User
from transfers.models import Copy

NO_CERTIFICATES = {"certificates-TOTAL_FORMS": 0, "certificates-INITIAL_FORMS": 0}
EDITABLE = {"user", "group", "site", "webhook"}


@pytest.fixture
def client(client, owner):
    client.force_login(owner)
    return client


def page(model, kind, *args):
    return reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_{kind}", args=args)


def test_the_tier_alone_opens_the_admin_and_its_sign_in_is_the_site_s(site):
    paths = ["/admin/", page(Site, "changelist"), page(Site, "test", site.id)]
    assert [Client().get(path)["Location"] for path in paths] == [f"/sign-in/?next={path}" for path in paths]
    assert Client().get("/admin/login/")["Location"] == "/sign-in/?next=%2Fadmin%2F"
    user = User.objects.create_user("alice")
    browser = Client()
    browser.force_login(user)
    User.objects.filter(id=user.id).update(tier="operator", is_staff=True, is_superuser=True)
    assert {send(path).status_code for path in paths for send in (browser.get, browser.post)} == {403}
    User.objects.filter(id=user.id).update(tier="admin", is_staff=False, is_superuser=False)
    assert [browser.get(path).status_code for path in paths] == [200, 200, 405]


def test_every_page_opens_and_no_state_can_be_changed(client, swif, site, cluster, tmp_path):
    cluster.auto_run = False
    (tmp_path / "data").write_text("x" * 2500)
    swif.add("job", "-input in data")
    swif.run()
    Hold.objects.create(site=site, reason="new disks", starts_at=timezone.now(), placed_by="owner")
    assert "2.5 kB in 1 file<" in (logins := client.get(page(Login, "changelist")).text)
    assert site.root in logins
    assert f"{tmp_path}/data" in client.get(page(Copy, "changelist"), {"login__id__exact": Login.objects.get().id}).text

    refused = set()
    for model in admin.site._registry:
        assert client.get(page(model, "changelist"), {"q": ""}).status_code == 200
        if (row := model.objects.first()) is None:
            continue
        assert client.get(page(model, "change", row.id)).status_code == 200
        if model._meta.model_name not in EDITABLE | {"token"}:
            paths = [page(model, "add"), page(model, "change", row.id), page(model, "delete", row.id)]
            assert {client.post(path, {"post": "yes"}).status_code for path in paths} == {403}
            refused.add(model)
    assert refused == {Login, Lease, Hold, Copy}
    assert {model._meta.model_name for model in admin.site._registry.keys() - refused} == EDITABLE | {"token", "notice"}


def test_only_a_site_that_nothing_uses_can_be_deleted(client, swif):
    swif("create w")
    Site.objects.create(name="spare", batch="fake", root="/spare")
    for site in Site.objects.all():
        client.post(page(Site, "delete", site.id), {"post": "yes"})
    assert [site.name for site in Site.objects.all()] == ["farm"]


@pytest.mark.parametrize(
    ("first", "second", "usable"),
    [("", "", False), ("a phrase", "a phrase", True), ("a phrase", "", None), ("", "x", None), ("x", "x", None)],
)
def test_a_password_is_optional_for_a_new_user(client, first, second, usable):
    form = {"username": "alice", "tier": "operator", "password1": first, "password2": second}
    client.post(page(User, "add"), form | NO_CERTIFICATES)
    user = User.objects.filter(username="alice", tier="operator").first()
    assert (user and user.has_usable_password()) is usable


def test_a_user_s_page_sets_rights_and_certificates(client, owner):
    user, group = User.objects.create_user("production"), Group.objects.create(name="hall-d")
    path = page(User, "change", user.id)
    assert not any(name in client.get(path).text for name in ("is_staff", "is_superuser", "user_permissions"))
    form = {"username": "production", "tier": "admin", "is_active": "on", "groups": group.id, "delegates": owner.id}
    form |= NO_CERTIFICATES | {"certificates-TOTAL_FORMS": 1}
    assert "RFC 2253" in client.post(path, form | {"certificates-0-subject": "/C=US/CN=production"}).text
    client.post(path, form | {"certificates-0-subject": "CN=production,C=US"})
    assert User.objects.get(certificates__subject="CN=production,C=US", groups=group, delegates=owner).tier == "admin"
    client.post(page(Group, "change", group.id), {"name": "hall-d", "members": owner.id})
    assert list(group.user_set.all()) == [owner]


def test_the_owner_stays_an_active_admin(client, owner):
    form = {"username": "owner", "tier": "viewer", "email": "owner@example.org"}
    client.post(page(User, "change", owner.id), form | NO_CERTIFICATES)
    assert client.post(page(User, "delete", owner.id), {"post": "yes"}).status_code == 403
    client.post(page(User, "changelist"), {"action": "delete_selected", "_selected_action": owner.id, "post": "yes"})
    assert User.objects.values_list("tier", "is_active", "email").get() == ("admin", True, "owner@example.org")


def test_tokens_are_revoked(client, owner):
    doomed, kept = Token.issue(owner, "doomed"), Token.issue(owner, "kept")
    client.post(page(Token, "changelist"), {"action": "revoke", "_selected_action": Token.find(doomed).id})
    assert (Token.find(doomed), Token.find(kept).name) == (None, "kept")


def test_add_user_creates_and_updates_all_or_nothing(owner, monkeypatch):
    def add_user(line):
        call_command("add-user", *line.split(), stdout=(out := io.StringIO()))
        return out.getvalue()

    monkeypatch.setattr(setup, "install", lambda: owner)
    line = "alice --tier operator --group a --group b --delegate owner --certificate CN=alice --single-sign-on"
    assert [add_user(line), add_user(line)] == [f"{done} user alice (operator)\n" for done in ("Created", "Updated")]
    add_user("alice --group c")
    for line, why in [
        ("owner --tier user", "must stay an active admin"),
        ("a/b", "Enter a valid username"),
        ("bob --delegate nobody", "no other user named nobody"),
        ("bob --group d --certificate CN=alice", "already exists"),
    ]:
        with pytest.raises(CommandError, match=why):
            add_user(line)
    alice = User.objects.exclude(id=owner.id).get(tier="operator", single_sign_on=True, delegates=owner)
    assert (alice.groups.count(), Group.objects.count(), User.objects.count()) == (3, 3, 2)
    assert not alice.has_usable_password()

import io

import pytest
from django.contrib import admin
from django.contrib.auth.models import Group
from django.core.management import CommandError, call_command
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from sites.db import encryption
from sites.models import Lease, Login, Site, SiteHold, Storage
from sites.shells.ssh import keys
from swifsite.accounts.models import Token, User
from swifsite.install import setup
from transfers.models import GlobusAccount, MoverTask, Spooled, StagedCopy
from workflows.models import Webhook

NO_CERTIFICATES = {"certificates-TOTAL_FORMS": 0, "certificates-INITIAL_FORMS": 0}
EDITABLE = {"user", "group", "site", "webhook", "login", "storage", "pool"}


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
    assert [browser.get(path).status_code for path in paths] == [200, 200, 302]


def test_every_page_opens_and_no_state_can_be_changed(client, swif, site, cluster, tmp_path):
    cluster.auto_run = False
    (tmp_path / "data").write_text("x" * 2500)
    swif.add("job", "-input in data")
    swif.run()
    SiteHold.objects.create(site=site, reason="new disks", starts_at=timezone.now(), placed_by="owner")
    assert "2.5 kB in 1 file<" in (logins := client.get(page(Login, "changelist")).text)
    assert site.root in logins
    assert (
        f"{tmp_path}/data"
        in client.get(page(StagedCopy, "changelist"), {"login__id__exact": Login.objects.get().id}).text
    )

    login = Login.objects.get()
    MoverTask.objects.create(login=login, home=login, kind="read", inbound=True, token="t")
    Spooled.objects.create(login=login, size=1)
    GlobusAccount.objects.create(user=login.user)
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
    assert refused == {Lease, SiteHold, StagedCopy, MoverTask, Spooled, GlobusAccount}
    assert {model._meta.model_name for model in admin.site._registry.keys() - refused} == EDITABLE | {
        "token",
        "notice",
        "pilot",
    }


def errors(response):
    return {} if response.status_code == 302 else response.context["adminform"].form.errors


def test_a_site_s_page_has_every_setting(client, site):
    form = client.get(page(Site, "change", site.id)).context["adminform"].form
    assert {field.name for field in Site._meta.fields} - form.fields.keys() == {"id"}
    values = {name: form[name].value() for name in form.fields if form[name].value() is not None}
    assert errors(client.post(page(Site, "change", site.id), values | {"quota": "1.5 TB", "host": "h.invalid"})) == {}
    site.refresh_from_db()
    assert (site.quota, site.known_hosts.endswith("/.ssh/known_hosts"), site.logins.count()) == (15 * 10**11, True, 0)
    assert 'value="1500GB"' in client.get(page(Site, "change", site.id)).text
    assert client.get(page(Site, "add")).status_code == 200


def test_storage_is_added_but_the_site_s_own_is_changed_with_the_site(client, site):
    form = {"site": site.id, "name": "big", "root": "/big", "quota": "2TB"}
    assert list(errors(client.post(page(Storage, "add"), form | {"quota": "lots"}))) == ["quota"]
    assert [list(errors(client.post(page(Storage, "add"), form))) for _ in range(2)] == [[], ["__all__"]]
    assert site.storages.get(name="big").quota == 2 * 10**12
    own = site.storages.get(name="default")
    assert {client.post(page(Storage, kind, own.id), form).status_code for kind in ("change", "delete")} == {403}


@pytest.mark.parametrize(
    ("given", "field", "words"),
    [
        ({"unix_name": "root"}, "unix_name", "cannot be root"),
        ({"unix_name": "no-such-user"}, "unix_name", "there is no Unix user"),
        ({"unix_name": ""}, "unix_name", "is required"),
        ({"method": "server"}, "__all__", "for its owner alone"),
        ({"key_file": "/etc/key"}, "__all__", "for its owner alone"),
        ({"agent": "on"}, "__all__", "for its owner alone"),
        ({"method": "ssh"}, "__all__", "has no host"),
    ],
)
def test_nobody_is_given_the_server_s_own_means(client, site, given, field, words):
    alice = User.objects.create_user("alice")
    form = {"user": alice.id, "site": site.id, "name": "default", "method": "sudo", "unix_name": "daemon"}
    assert words in errors(client.post(page(Login, "add"), form | given))[field][0]
    assert errors(client.post(page(Login, "add"), form)) == {}
    client.post(page(Login, "change", alice.logins.get().id), form | given)
    assert alice.logins.values_list("method", "unix_name", "key_file", "agent").get() == ("sudo", "daemon", "", False)


def test_no_secret_is_shown_or_passed_on(client, owner):
    site = Site.objects.create(name="far", batch="slurm", root="/far", host="h.invalid")
    pair, admin_too = keys.new_pair(""), User.objects.create_user("second", tier="admin")
    sealed = encryption.seal(pair.private)
    login = Login.objects.create(user=owner, site=site, method="ssh", sealed_key=sealed, public_key=pair.public)
    account = GlobusAccount.objects.create(user=owner, sealed_tokens=sealed, sealed_flow=sealed)
    webhook = Webhook.objects.create(name="chat", url="http://localhost/x", secret=sealed[:100])
    client.force_login(admin_too)
    for row in (login, account, webhook):
        text = client.get(page(row, "change", row.id)).text + client.get(page(row, "changelist")).text
        assert (sealed[:40] in text, "PRIVATE KEY" in text) == (False, False)
    assert keys.fingerprint(pair.public) in client.get(page(Login, "change", login.id)).text

    form = {"user": admin_too.id, "method": "ssh", "unix_name": "new", "agent": "on"}
    assert errors(client.post(page(Login, "change", login.id), form)) == {}
    assert Login.objects.values_list("user", "unix_name", "agent", "sealed_key").get() == (
        owner.id,
        "new",
        False,
        sealed,
    )
    form = {"name": "chat", "url": webhook.url, "occasions": ["held"]}
    for more, secret in [({}, webhook.secret), ({"secret": "new"}, "new"), ({"remove_secret": "on"}, "")]:
        client.post(page(Webhook, "change", webhook.id), form | more)
        assert Webhook.objects.get().secret == secret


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


@pytest.mark.once
@pytest.mark.parametrize(("path", "prefix"), [("pools/pool", "classes"), ("accounts/user", "certificates")])
def test_a_forged_count_of_rows_is_refused_before_any_row_is_built(client, path, prefix):
    padding = {f"{prefix}-{number}-id": "" for number in range(900)}
    for total, initial, rows in [(2000, 0, {}), (0, 2000, {}), (-1, 0, {}), ("9" * 5000, 0, {}), (900, 0, padding)]:
        form = {f"{prefix}-TOTAL_FORMS": total, f"{prefix}-INITIAL_FORMS": initial, **rows}
        reply = client.post(f"/admin/{path}/add/", form)
        assert (reply.status_code, "rows" in reply.text) == (400, True)


@pytest.mark.once
def test_a_search_for_too_many_words_is_refused(client):
    assert [client.get("/admin/accounts/user/", {"q": "a " * n}).status_code for n in (50, 1500)] == [200, 400]


def test_a_group_s_id_that_is_too_large_for_the_database_is_refused(client, owner):
    replies = [
        client.post(page(User, "change", owner.id), {"groups": [10**30]}),
        client.post(page(Group, "changelist"), {"action": "delete_selected", "_selected_action": [10**30]}),
    ]
    assert all(reply.status_code < 500 for reply in replies)
    assert not owner.groups.exists()

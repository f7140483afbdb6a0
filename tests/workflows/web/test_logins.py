import html
import os
import re
import time
from datetime import timedelta
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from cryptography.hazmat.primitives import serialization as ssh
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from django.views.debug import ExceptionReporter

from sites.db import encryption
from sites.models import Lease, Login, Site, Storage
from sites.shells.ssh import keys
from tests.pages import browser, links, records, text
from tests.standins.globus import ALICE, Globus
from transfers.models import GlobusAccount

MARKUP = '"><script>alert(1)</script>'
PAIR = keys.new_pair("mine")
SECRET_LINE = PAIR.private.splitlines()[3]
NEW = {"site": "far", "unix_name": "alice", "means": "give"}


def certificate(hours):
    builder = ssh.SSHCertificateBuilder().public_key(ssh.load_ssh_public_key(PAIR.public.encode()))
    builder = builder.type(ssh.SSHCertificateType.USER).valid_for_all_principals().valid_after(int(time.time()))
    signed = builder.valid_before(int(time.time() + 3600 * hours)).sign(Ed25519PrivateKey.generate())
    return signed.public_bytes().decode()


@pytest.fixture
def far(swif):
    return Site.objects.create(name="far", batch="fake", root="/scratch", host="127.0.0.1", port=1, mover="globus")


@pytest.fixture
def client(stranger, far):
    return browser(stranger)


def theirs():
    return Login.objects.get(user__username="stranger")


def test_a_pair_is_made_and_only_its_public_half_is_shown(client):
    page = client.post("/logins/add/", NEW | {"means": "generate"}, follow=True)
    login = theirs()
    assert "Add its public key to ~/.ssh/authorized_keys on 127.0.0.1" in text(page)
    assert login.public_key in text(page)
    shown = page.text + client.get(f"/logins/{login.id}/").text + client.get("/logins/health/").text
    assert (login.sealed_key in shown, encryption.unseal(login.sealed_key).splitlines()[3] in shown) == (False, False)
    assert "already has a login named default" in text(client.post("/logins/add/", NEW | {"means": "generate"}))
    assert "You have no login" in text(client.post(f"/logins/{login.id}/remove/", follow=True))


@pytest.mark.parametrize("encoding", ["pasted", "utf-8-sig", "utf-16"])
@pytest.mark.once
def test_a_key_is_pasted_or_uploaded_as_people_save_it(client, encoding):
    saved = PAIR.private.replace("\n", "\r\n")
    key = {"key": saved} if encoding == "pasted" else {"key_upload": SimpleUploadedFile("id", saved.encode(encoding))}
    assert client.post("/logins/add/", NEW | key).url == "/logins/"
    assert keys.fingerprint(theirs().public_key) == keys.fingerprint(PAIR.public)


@pytest.mark.once
def test_a_form_that_comes_back_names_the_fault_and_holds_no_secret(client):
    locked = Ed25519PrivateKey.generate().private_bytes(
        ssh.Encoding.PEM, ssh.PrivateFormat.PKCS8, ssh.BestAvailableEncryption(b" open sesame ")
    )
    for fields, fault in [
        ({"key": PAIR.private, "unix_name": ""}, "This field is required"),
        ({"key": PAIR.private[:300]}, "cut short"),
        ({"key": PAIR.private, "certificate": PAIR.private}, "not an ssh certificate"),
        ({"key": PAIR.private, "key_upload": SimpleUploadedFile("id", b"x")}, "not both"),
        ({"key": PAIR.private * 200}, "at most 65536 characters"),
        ({"key_upload": SimpleUploadedFile("id", bytes(70_000))}, "too large"),
        ({"key": locked.decode(), "passphrase": "open sesame"}, "passphrase is wrong"),
        ({"passphrase": "open sesame"}, "Paste the private key"),
    ]:
        page = client.post("/logins/add/", NEW | fields)
        assert (fault in text(page), "give them once more" in text(page)) == (True, True), fault
        assert [word for word in (SECRET_LINE, "sesame", "-----BEGIN") if word in page.text] == []
    assert client.post("/logins/add/", NEW | {"key": locked.decode(), "passphrase": " open sesame "}).url == "/logins/"


@pytest.mark.once
def test_no_secret_reaches_an_error_report(client, stranger, far, monkeypatch):
    def crash(*arguments):
        raise RuntimeError

    login = Login.objects.create(user=stranger.user, site=far, name="other", method="ssh")
    monkeypatch.setattr(keys, "_cleaned", crash)
    client.raise_request_exception = False
    for url in ("/logins/add/", f"/logins/{login.id}/"):
        response = client.post(url, NEW | {"key": PAIR.private, "passphrase": SECRET_LINE})
        report = ExceptionReporter(response.wsgi_request, *response.exc_info, is_email=True).get_traceback_html()
        assert (response.status_code, html.escape(SECRET_LINE) in report) == (500, False)


def test_an_expiring_certificate_is_on_the_overview_until_it_is_renewed(client, swif, clock):
    def overview():
        swif.step("notify")
        return text(client.get("/"))

    client.post("/logins/add/", NEW | {"key": PAIR.private, "certificate": certificate(hours=100)})
    change, keep = f"/logins/{theirs().id}/", {"unix_name": "alice", "means": "keep"}
    assert "certificate" not in overview()
    clock.shift(timedelta(hours=99))
    assert re.search("Your login at far has a certificate that expires in (59 min|1 h)", overview())
    assert (f"/logins/#login-{theirs().id}", "Renew it") in links(client.get("/"))
    assert "certificate" not in text(browser(swif).get("/"))
    clock.shift(timedelta(hours=3))
    assert "expired 2 h ago" in overview()
    client.post(change, keep | {"certificate_upload": SimpleUploadedFile("id-cert.pub", certificate(100).encode())})
    assert ("certificate" in overview(), theirs().expires_at > timezone.now()) == (False, True)
    client.post(change, keep)
    assert theirs().certificate
    client.post(change, keep | {"no_certificate": "on"})
    assert (theirs().certificate, keys.fingerprint(theirs().public_key)) == ("", keys.fingerprint(PAIR.public))


def test_holds_and_globus_troubles_are_shown_to_their_user_and_to_operators(client, swif, stranger, far, cluster):
    cluster.auto_run = False
    swif.add("a")
    swif.run()
    login = Login.objects.create(
        user=stranger.user, site=far, method="ssh", unix_name="al", blocked_since=timezone.now()
    )
    Lease.objects.filter(login=login, loop__in=["polling", "reap"]).update(block_reason=f"refused {MARKUP}")
    GlobusAccount.objects.create(user=stranger.user, trouble=f"consent {MARKUP}")
    for page in (client.get("/"), client.get("/logins/"), browser(swif).get("/logins/health/")):
        assert (text(page).count(f"refused {MARKUP}"), f"consent {MARKUP}" in text(page)) == (1, True)
        assert "<script>alert" not in page.text
    assert re.search(r"stranger at far ssh al@127.0.0.1:1 held .* Held since [\d :-]+ for polling, reap", text(page))
    assert [(str(each), each.live) for each in records(page)][:2] == [("stranger at far", 0), ("owner at farm", 1)]
    assert records(client.get("/logins/health/")) == [login]
    assert records(browser(swif).get("/logins/health/?method=ssh&site=far&q=STRANGE")) == [login]
    assert "refused" not in text(browser(swif.person("other")).get("/logins/health/"))


@pytest.mark.slurm
@pytest.mark.once
def test_a_login_is_tested_against_sshd(client):
    name, host, port = (os.environ[f"TESTBED_SSH_{each}"] for each in ("USER", "HOST", "PORT"))
    Site.objects.filter(name="far").update(host=host, port=port, known_hosts=os.environ["TESTBED_SSH_KNOWN_HOSTS"])
    client.post("/logins/add/", NEW | {"unix_name": name, "means": "generate"})
    url = f"/logins/{theirs().id}/"
    assert "The login at far does not work" in text(client.post(f"{url}test/", follow=True))
    client.post(url, NEW | {"unix_name": name, "key": Path(os.environ["TESTBED_SSH_KEY"]).read_text()})
    assert f"works: connected as {name}" in text(client.post(f"{url}test/", follow=True))


def test_a_login_may_have_no_key(client, stranger):
    fields = {"site": "far", "name": "default", "unix_name": "al", "means": "none"}
    assert "It is not connected" in text(client.post("/logins/add/", fields, follow=True))
    login = Login.objects.get(user=stranger.user)
    client.post(f"/logins/{login.id}/", {"unix_name": "bo", "means": "keep"})
    login.refresh_from_db()
    assert (login.unix_name, login.public_key) == ("bo", "")
    assert "It is not connected" not in text(
        client.post(f"/logins/{login.id}/", fields | {"means": "generate"}, follow=True)
    )


def test_storage_is_added_changed_and_removed(client, stranger):
    fields = {"site": "far", "name": "cfs", "root": f"/cfs/{MARKUP}", "quota_0": "1.5", "quota_1": "TB"}
    assert "Root:" in text(client.post("/storage/add/", fields | {"root": "relative"}))
    page = client.post("/storage/add/", fields, follow=True)
    assert (f"/cfs/{MARKUP} 0 B of 1.5 TB" in text(page), "<script>alert" in page.text) == (True, False)
    own = Storage.objects.filter(user=stranger.user)
    url = f"/storage/{own.get().id}/"
    for quota in (1, 20 * 10**9, 1_234_567_890_123):
        own.update(quota=quota)
        amount, unit = client.get(url).context["form"]["quota"].value()
        client.post(url, {"root": f"/{quota}", "quota_0": amount, "quota_1": unit})
        assert (own.get().root, own.get().quota) == (f"/{quota}", quota)
    assert "Removed cfs at far." in text(client.post(f"{url}remove/", follow=True))
    assert "cfs" not in text(client.get("/staged/"))


@pytest.mark.once
def test_globus_is_linked_by_pasting_a_code_and_unlinked(client, settings, monkeypatch):
    assert "not set up for Globus" in text(client.get("/logins/"))
    with Globus() as globus:
        globus.install(settings, monkeypatch)
        client.post("/globus/link/")
        page = client.post("/globus/code/", {"code": "mistyped-code"})
        assert ("Globus refused the code" in text(page), "mistyped-code" in page.text) == (True, False)
        [address] = [url for url, words in links(page) if words == "Sign in at Globus"]
        code = globus.authorize(address)
        assert "did not grant access" in text(client.get("/globus/callback/", {"code": code}, follow=True))
        assert f"Account {ALICE}" in text(client.post("/globus/code/", {"code": f" {code}\n"}, follow=True))
        assert "Globus not linked" in text(client.post("/globus/unlink/", follow=True))
        assert not globus.auth.refresh_tokens


@pytest.mark.once
def test_globus_sends_the_browser_back(client, swif, settings, monkeypatch):
    def back(who, **query):
        return text(who.get("/globus/callback/", query, follow=True))

    settings.SWIF_PUBLIC_URL = "https://swif.example.org"
    with Globus(confidential=True) as globus:
        globus.install(settings, monkeypatch)
        GlobusAccount.objects.create(user=swif.user, demand={"domains": "sso.example.org"})
        assert "session_required_single_domain=sso.example.org" in browser(swif).post("/globus/link/").url
        GlobusAccount.objects.all().delete()
        address = client.post("/globus/link/").url
        asked = parse_qs(urlsplit(address).query)
        assert asked["redirect_uri"] == ["https://swif.example.org/globus/callback/"]
        answer = {"code": globus.authorize(address), "state": asked["state"][0]}
        assert "did not grant access" in back(client, error="access_denied", state=answer["state"])
        assert "not the answer to your latest sign-in" in back(client, **answer | {"state": "other"})
        assert "No sign-in to Globus is under way" in back(browser(swif), **answer)
        assert f"Linked the Globus account {ALICE}." in back(client, **answer)


@pytest.mark.once
def test_queries_do_not_grow_with_the_logins(swif, far):
    def grow(names):
        for name in names:
            for user in (swif.user, swif.person(name).user):
                login = Login.objects.create(user=user, site=far, name=name, method="ssh", expires_at=timezone.now())
                login.leases.update(block_reason=name)
                Storage.objects.create(user=user, site=far, name=name, root="/r")
                GlobusAccount.objects.get_or_create(user=user, trouble="why")
        client = browser(swif)
        with CaptureQueriesContext(connection) as queries:
            assert {client.get(page).status_code for page in ("/", "/logins/", "/logins/health/", "/staged/")} == {200}
        return len(queries)

    assert grow("a") == grow("bcd")

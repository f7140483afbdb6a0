"""What the server makes of the proxy's headers. tests/e2e/test_tls.py has the proxy itself."""

from ipaddress import ip_network

import pytest
from django.test import Client

from swifsite.accounts.models import User

SUBJECT = "UID=alice,O=Example Lab,C=US"


@pytest.fixture(autouse=True)
def alice(settings, site):
    settings.SWIF_TRUSTED_PROXIES, settings.SWIF_PROXY_SECRET = [ip_network("192.0.2.0/28")], "s3cret"
    user = User.objects.create_user("alice")
    user.certificates.create(subject=SUBJECT)
    return user


def browser(subject=SUBJECT, verdict="SUCCESS", peer="192.0.2.7", secret="s3cret"):
    headers = {"X-Client-Subject": subject, "X-Client-Verify": verdict, "X-Forwarded-Proto": "https"}
    headers |= {"X-Proxy-Secret": secret, "Host": "testserver"}
    return Client(enforce_csrf_checks=True, headers=headers, REMOTE_ADDR=peer)


def who(client):
    reply = client.get("/api/v1/me/").json()
    return reply.get("name") or reply["detail"]


def post(client, path, **form):
    form["csrfmiddlewaretoken"] = client.cookies["csrftoken"].value
    return client.post(path, form, headers={"Origin": "https://testserver"})


@pytest.mark.parametrize(
    ("request_", "believed", "secure"),
    [
        ({}, True, True),
        ({"peer": "::ffff:192.0.2.7"}, True, True),
        ({"verdict": "FAILED:certificate has expired"}, False, True),
        ({"verdict": "NONE"}, False, True),
        ({"peer": "192.0.2.16"}, False, False),
        ({"peer": "127.0.0.1"}, False, False),
        ({"peer": ""}, False, False),
        ({"secret": ""}, False, False),
        ({"secret": "s3crét"}, False, False),
    ],
)
def test_only_the_proxy_is_believed(request_, believed, secure):
    client = browser(**request_)
    assert (who(client) == "alice", client.get("/profile/").status_code == 200) == (believed, believed)
    client.get("/profile/", follow=True)
    assert bool(client.cookies["csrftoken"]["secure"]) == secure


@pytest.mark.parametrize("secret", ["", "anything"])
def test_a_proxy_without_a_secret_signs_nobody_in_and_its_cookies_stay_secure(settings, secret):
    settings.SWIF_PROXY_SECRET = ""
    client = browser(secret=secret)
    assert (who(client) == "alice", client.get("/profile/").status_code) == (False, 302)
    client.get("/sign-in/")
    assert client.cookies["csrftoken"]["secure"]


def test_the_secret_alone_is_not_enough(settings):
    settings.SWIF_TRUSTED_PROXIES = []
    assert who(browser()) != "alice"


def test_an_unlisted_or_deactivated_holder_is_told_why(alice):
    assert "No account has the certificate CN=&lt;b&gt;" in browser("CN=<b>").get("/", follow=True).text
    User.objects.filter(id=alice.id).update(is_active=False)
    assert who(browser()) == "the account alice has been deactivated"
    assert browser().get("/profile/").status_code == 302


@pytest.mark.parametrize(
    ("subject", "outcome"),
    [
        ("CN=A Name+UID=bob,O=Example Lab", "bob"),
        (r"UID=ren\C3\A9e", "renée"),
        (SUBJECT, "alice"),
        ("UID=owner,O=Example Lab", "not open to single sign-on"),
        (r"CN=x\,UID=bob,O=Example Lab", "no account has"),
        ("UID=bob,UID=carol", "no account has"),
        ("UID=two words", "cannot be a user name"),
    ],
)
def test_a_rule_takes_the_name_from_the_subject(settings, subject, outcome):
    assert "no account has" in who(browser("UID=bob"))
    settings.SWIF_CERT_NAME_FROM = "UID"
    said = who(browser(subject))
    assert outcome in said if " " in outcome else said == outcome


def test_another_site_s_page_cannot_use_the_certificate(alice):
    client, foreign = browser(), {"Origin": "https://example.org"}

    def create(name, kind="application/json", **headers):
        return client.post("/api/v1/workflows/", f'{{"name": "{name}"}}', kind, headers=headers).status_code

    assert [create("a", **foreign), create("b", "text/plain", **foreign), create("c", "text/plain")] == [403] * 3
    assert create("program") == 201
    client.get("/profile/")
    assert create("page", Origin="https://testserver", X_CSRFToken=client.cookies["csrftoken"].value) == 201
    assert sorted(alice.workflows.values_list("name", flat=True)) == ["page", "program"]
    assert client.post("/profile/", {"form": "token", "name": "t"}, headers=foreign).status_code == 403
    assert post(client, "/profile/", form="token", name="t").status_code == 302


@pytest.mark.parametrize("way_out", ["/sign-out/", "/admin/logout/"])
def test_signing_out_sets_the_certificate_aside_until_it_is_chosen(alice, way_out):
    User.objects.filter(id=alice.id).update(tier="admin")
    client = browser()
    assert client.get("/admin/").status_code == 200
    post(client, way_out)
    assert "Use the certificate of alice" in client.get("/profile/", follow=True).text
    assert who(client) != "alice"
    assert post(client, "/sign-in/certificate/", next="/profile/")["Location"] == "/profile/"
    assert who(client) == "alice"

"""Linking an account, with the real SDK and the stand-in Globus."""

import logging
from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit

import pytest
import requests
from django.utils import timezone

from sites.models import Lease, Login
from swifsite.accounts.models import User
from tests.standins.globus import ALICE
from transfers.models import GlobusAccount
from transfers.movers.globus import oauth
from transfers.movers.globus.oauth import LinkError

BACK = "http://127.0.0.1:1/globus/callback"


def query(url):
    return dict(parse_qsl(urlsplit(url).query))


@pytest.mark.parametrize("globus", [False, True], ids=["native", "confidential"], indirect=True)
def test_a_pasted_code_links_and_no_secret_is_stored_or_logged_in_the_clear(globus, owner, caplog):
    caplog.set_level(logging.DEBUG)
    url = oauth.begin(owner)
    verifier = oauth.unseal(GlobusAccount.objects.get().sealed_flow)["verifier"]
    page = requests.post(url, data={"identity": ALICE}, timeout=30).text
    (code,) = globus.auth.codes
    assert code in page
    account = oauth.finish(owner, f"\ufeff {code}\r\n")
    assert (account.identity, account.sealed_flow, bool(account.linked_at)) == (ALICE, "", True)
    assert oauth.unseal(account.sealed_tokens)[oauth.TRANSFER]["refresh_token"] in globus.auth.refresh_tokens
    seen = url + str(GlobusAccount.objects.values().get()) + caplog.text
    assert not [each for each in [verifier, *globus.auth.refresh_tokens, *globus.auth.access_tokens] if each in seen]
    assert oauth.uses_redirect() == bool(globus.auth.secret)


@pytest.mark.parametrize("globus", [True], indirect=True)
def test_a_redirect_must_bring_back_the_state_of_that_users_sign_in(globus, owner):
    back = requests.post(oauth.begin(owner, BACK), allow_redirects=False, timeout=30).headers["Location"]
    assert back.startswith(BACK)
    for state in ("", "other", "é"):
        with pytest.raises(LinkError, match="latest sign-in"):
            oauth.finish(owner, query(back)["code"], state)
    assert oauth.finish(owner, **query(back)).identity == ALICE


def test_a_code_serves_only_the_sign_in_that_asked_for_it(globus, owner):
    other = User.objects.create_user("other")
    code = globus.authorize(oauth.begin(owner))
    with pytest.raises(LinkError, match="no sign-in"):
        oauth.finish(other, code)
    oauth.begin(other)
    with pytest.raises(LinkError, match="refused the code"):
        oauth.finish(other, code)


@pytest.mark.parametrize("wrong", ["", "mistyped", "x" * 5000, "ké"], ids=["empty", "mistyped", "long", "accent"])
def test_a_wrong_code_spoils_neither_the_link_nor_the_sign_in(globus, owner, wrong):
    tokens = globus.link(owner).sealed_tokens
    code = globus.authorize(oauth.begin(owner), "second@example.org")
    with pytest.raises(LinkError, match="code"):
        oauth.finish(owner, wrong)
    assert GlobusAccount.objects.get().sealed_tokens == tokens
    assert oauth.finish(owner, code).identity == "second@example.org"


def test_linking_clears_the_trouble_and_lets_only_that_users_work_go_on(globus, owner, site):
    for user in (owner, User.objects.create_user("other")):
        Login.objects.get_or_create(user=user, site=site, defaults={"method": "server"})
    later = timezone.now() + timedelta(hours=1)
    Lease.objects.update(blocked_until=later, due_at=later)
    GlobusAccount.objects.create(user=owner, trouble="expired")
    assert globus.link(owner).trouble == ""
    free = Lease.objects.filter(blocked_until__lt=later, due_at__lt=later)
    assert set(free) == set(Lease.objects.filter(login__user=owner)) != set()


def test_unlinking_revokes(globus, owner):
    globus.link(owner)
    oauth.unlink(owner)
    oauth.unlink(owner)
    assert (globus.auth.refresh_tokens, globus.auth.access_tokens, GlobusAccount.objects.count()) == ({}, {}, 0)


def test_an_outage_is_told_and_does_not_keep_an_account_linked(globus, owner):
    globus.link(owner)
    globus.fail_requests()
    with pytest.raises(LinkError, match="Globus answered 503"):
        globus.link(owner)
    with pytest.raises(LinkError, match="unlinked, but its tokens could not be revoked"):
        oauth.unlink(owner)
    assert not GlobusAccount.objects.exists()


@pytest.mark.parametrize("globus", [True], indirect=True)
def test_a_wrong_or_missing_registration_names_the_setting(globus, owner, settings):
    settings.SWIF_GLOBUS_CLIENT_SECRET = "wrong"
    with pytest.raises(LinkError, match="check SWIF_GLOBUS_CLIENT_ID"):
        globus.link(owner)
    settings.SWIF_GLOBUS_CLIENT_ID = ""
    assert not oauth.configured()
    with pytest.raises(LinkError, match="set SWIF_GLOBUS_CLIENT_ID"):
        oauth.begin(owner)

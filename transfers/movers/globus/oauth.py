"""Links a user's Globus account by OAuth's authorization code flow, whose two halves may run in two processes."""

import hashlib
import json
import secrets
from typing import Any
from urllib.parse import urlencode

import globus_sdk
from django.conf import settings
from django.db import transaction
from django.utils import timezone
from django.utils.crypto import constant_time_compare
from django.utils.http import urlsafe_base64_encode

from sites.db import encryption
from sites.errors import SiteFault
from sites.loops import leases
from sites.models import Lease, Loop
from sites.users import User
from transfers.models import GlobusAccount
from transfers.movers.globus import clients
from transfers.movers.globus.sessions import Demand

AUTH = "auth.globus.org"
TRANSFER = "transfer.api.globus.org"
TRANSFER_SCOPE = f"urn:globus:auth:scope:{TRANSFER}:all"
NOT_CONFIGURED = "this server is not set up for Globus: an administrator must set SWIF_GLOBUS_CLIENT_ID"
CODE_REFUSED = "Globus refused the code: it is mistyped, used, too old, or of an earlier sign-in"
LONGEST_CODE = 2000


class LinkError(Exception):
    """Linking or unlinking has failed. The message is for the user."""


def configured() -> bool:
    return bool(settings.SWIF_GLOBUS_CLIENT_ID)


def uses_redirect() -> bool:
    """Tell whether Globus can send the user back to our pages, as it does for a confidential client."""
    return configured() and bool(settings.SWIF_GLOBUS_CLIENT_SECRET)


def begin(user: User, redirect_uri: str = "") -> str:
    """Return the address at which the user signs in. Without `redirect_uri`, Globus then shows a code to paste."""
    if not configured():
        raise LinkError(NOT_CONFIGURED)
    with clients.login_client() as client:
        base = client.base_url.rstrip("/")
    flow = {
        "verifier": secrets.token_urlsafe(48),
        "state": secrets.token_urlsafe(24),
        "redirect_uri": redirect_uri or f"{base}/v2/web/auth-code",
        "pasted": not redirect_uri,
    }
    account, _ = GlobusAccount.objects.update_or_create(user=user, defaults={"sealed_flow": seal(flow)})
    query = {
        "client_id": settings.SWIF_GLOBUS_CLIENT_ID,
        "redirect_uri": flow["redirect_uri"],
        "scope": " ".join(merged(["openid", "profile", TRANSFER_SCOPE, *account.scopes])),
        "state": flow["state"],
        "response_type": "code",
        "access_type": "offline",
        "code_challenge": urlsafe_base64_encode(hashlib.sha256(str(flow["verifier"]).encode()).digest()),
        "code_challenge_method": "S256",
    }
    if account.demand:
        query |= Demand(**account.demand).query(account.identity)
    return f"{base}/v2/oauth2/authorize?{urlencode(query)}"


def finish(user: User, code: str, state: str = "") -> GlobusAccount:
    """Exchange the code for tokens, and let the user's work go on. After a wrong code, the user may try another."""
    if not configured():
        raise LinkError(NOT_CONFIGURED)
    if (account := GlobusAccount.objects.filter(user=user).exclude(sealed_flow="").first()) is None:
        raise LinkError("no sign-in to Globus is under way: start again")
    try:
        flow = unseal(account.sealed_flow)
    except SiteFault as fault:
        raise LinkError(str(fault)) from None
    if (state or not flow["pasted"]) and not constant_time_compare(state, flow["state"]):
        raise LinkError("this is not the answer to your latest sign-in to Globus: start again")
    code = "".join(code.replace("\ufeff", "").split())
    if not code or len(code) > LONGEST_CODE or not code.isascii():
        raise LinkError("that is not a code from Globus: paste the one that it showed after you signed in")
    tokens, identity = _exchange(code, flow)
    linked = {"identity": identity[:255], "sealed_tokens": seal(tokens), "linked_at": timezone.now()}
    cleared = {"sealed_flow": "", "trouble": "", "demand": None}
    with transaction.atomic():
        account, _ = GlobusAccount.objects.update_or_create(user=user, defaults=linked | cleared)
        leases.retry(theirs := Lease.objects.filter(user_id=user.id, login__isnull=False))
        leases.wake_each(leases.Key(Loop.TRANSFER, id) for id in theirs.values_list("login_id", flat=True))
    return account


def unlink(user: User) -> None:
    """Forget the user's tokens, and revoke them. They are forgotten even if this raises LinkError."""
    if (account := GlobusAccount.objects.filter(user=user).first()) is None:
        return
    account.delete()
    try:
        with clients.login_client() as client:
            for tokens in unseal(account.sealed_tokens).values():
                for token in filter(None, [tokens["refresh_token"], tokens["access_token"]]):
                    client.oauth2_revoke_token(token)
    except (globus_sdk.GlobusError, SiteFault) as error:
        why = error if isinstance(error, SiteFault) else clients.explain(error)
        raise LinkError(
            f"the account is unlinked, but its tokens could not be revoked ({why}). "
            "Withdraw your consent at https://app.globus.org/settings/consents"
        ) from None


def merged(scopes: list[str]) -> list[str]:
    """Return each scope once, with all that it depends on."""
    from globus_sdk.scopes import ScopeParser

    return sorted(map(str, ScopeParser.parse(" ".join(scopes))))


def seal(secret: dict[str, Any]) -> str:
    return encryption.seal(json.dumps(secret))


def unseal(sealed: str) -> dict[str, Any]:
    return json.loads(encryption.unseal(sealed) or "{}")


def _exchange(code: str, flow: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """Return the tokens by resource server, and the identity to which they belong."""
    form = {
        "grant_type": "authorization_code",
        "code": code,
        "code_verifier": flow["verifier"],
        "redirect_uri": flow["redirect_uri"],
    }
    if not uses_redirect():
        form["client_id"] = settings.SWIF_GLOBUS_CLIENT_ID
    try:
        with clients.login_client() as client:
            tokens = client.oauth2_token(form).by_resource_server
        if AUTH not in tokens or not tokens.get(TRANSFER, {}).get("refresh_token"):
            raise LinkError("Globus did not grant lasting access to transfers: start again, and allow all that it asks")
        with clients.options() as common:
            authorizer = globus_sdk.AccessTokenAuthorizer(tokens[AUTH]["access_token"])
            person = globus_sdk.AuthClient(authorizer=authorizer, **common).userinfo()
    except globus_sdk.GlobusError as error:
        if clients.oauth_error(error) == "invalid_grant":
            raise LinkError(CODE_REFUSED) from None
        raise LinkError(clients.explain(error)) from None
    return tokens, person.get("preferred_username") or person["sub"]

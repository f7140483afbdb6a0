"""Acts as one user at Globus Transfer, and records why they must sign in again."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime

import globus_sdk
from django.db.models import QuerySet

from sites.errors import SiteFault
from sites.users import User
from transfers.models import GlobusAccount
from transfers.movers.globus import clients, oauth
from transfers.movers.globus.sessions import Demand

SIGN_IN_ADVICE = "run `swif2 globus-login`, or use the Logins page"
NOT_LINKED = f"no Globus account is linked: {SIGN_IN_ADVICE}"
EXPIRED = f"the link to Globus has expired or was revoked: {SIGN_IN_ADVICE}"


class Unavailable(SiteFault):
    """Globus will do nothing for this user just now, for any task."""


class Access:
    def __init__(self, user: User) -> None:
        if not oauth.configured():
            raise Unavailable(oauth.NOT_CONFIGURED)
        self.account, _ = GlobusAccount.objects.get_or_create(user=user)
        if not self.account.sealed_tokens:
            raise Unavailable(self.report(NOT_LINKED))
        self.tokens = oauth.unseal(self.account.sealed_tokens)
        self.refreshed = False

    @contextmanager
    def client(self) -> Iterator[globus_sdk.TransferClient]:
        """Yield a client. An error of the SDK that leaves the block becomes Unavailable."""
        tokens = self.tokens[oauth.TRANSFER]
        try:
            with clients.login_client() as auth, clients.options() as common:
                authorizer = globus_sdk.RefreshTokenAuthorizer(
                    tokens["refresh_token"],
                    auth,
                    access_token=tokens["access_token"],
                    expires_at=tokens["expires_at_seconds"],
                    on_refresh=self._store_tokens,
                )
                yield globus_sdk.TransferClient(authorizer=authorizer, **common)
        except globus_sdk.GlobusError as error:
            rejected = self.refreshed and isinstance(error, globus_sdk.TransferAPIError) and error.http_status == 401
            if rejected or clients.oauth_error(error) == "invalid_grant":
                raise Unavailable(self.report(EXPIRED)) from None
            raise Unavailable(clients.explain(error)) from None

    def linked_since(self, moment: datetime) -> bool:
        return bool(self.account.linked_at and self.account.linked_at > moment)

    def report(self, trouble: str) -> str:
        if self.account.trouble != trouble:
            self._row().update(trouble=trouble)
            self.account.trouble = trouble
        return trouble

    def clear(self, trouble: str) -> None:
        """Clear this trouble if it is the recorded one, since it has gone without a sign-in."""
        if self.account.trouble == trouble:
            self._row().filter(trouble=trouble).update(trouble="")
            self.account.trouble = ""

    def ask_for(self, scopes: list[str]) -> None:
        """Request these scopes at each later sign-in."""
        self.account.refresh_from_db(fields=["scopes"])
        if new := [scope for scope in scopes if scope not in self.account.scopes]:
            GlobusAccount.objects.filter(id=self.account.id).update(scopes=self.account.scopes + new)

    def set_demand(self, demand: Demand | None) -> None:
        """Store what the next sign-in must satisfy."""
        if self.account.demand != (stored := demand and asdict(demand)):
            self._row().update(demand=stored)
            self.account.demand = stored

    def _store_tokens(self, response: globus_sdk.OAuthTokenResponse) -> None:
        fresh = response.by_resource_server[oauth.TRANSFER]
        self.tokens[oauth.TRANSFER] |= {name: value for name, value in fresh.items() if value}
        if self._row().update(sealed_tokens=(sealed := oauth.seal(self.tokens))):
            self.account.sealed_tokens = sealed
        self.refreshed = True
        self.clear(EXPIRED)

    def _row(self) -> QuerySet[GlobusAccount]:
        """Return the account's row, unless another process has stored newer tokens since we read it."""
        return GlobusAccount.objects.filter(id=self.account.id, sealed_tokens=self.account.sealed_tokens)

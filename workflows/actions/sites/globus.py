"""Link a user's Globus account, and unlink it. Nothing here returns a token."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from django.views.decorators.debug import sensitive_variables

from sites.users import User
from transfers.models import GlobusAccount
from transfers.movers.globus import oauth
from workflows.errors import Invalid
from workflows.permissions import Right, require


@dataclass(frozen=True)
class Link:
    # Whether the server can use Globus at all, and whether Globus can send a browser back to it.
    configured: bool
    uses_redirect: bool
    linked: bool
    identity: str
    linked_at: datetime | None
    # Why the user must sign in again, if they must.
    trouble: str


def status(user: User) -> Link:
    require(user, Right.SEE_LOGINS, user)
    account = GlobusAccount.objects.filter(user=user).first() or GlobusAccount()
    return Link(
        configured=oauth.configured(),
        uses_redirect=oauth.uses_redirect(),
        linked=bool(account.sealed_tokens),
        identity=account.identity,
        linked_at=account.linked_at,
        trouble=account.trouble,
    )


def begin(user: User, redirect_uri: str = "") -> str:
    """Return the address at which the user signs in. Without `redirect_uri`, Globus then shows a code to paste."""
    with _linking(user):
        return oauth.begin(user, redirect_uri)


@sensitive_variables()
def finish(user: User, code: str, state: str = "") -> Link:
    with _linking(user):
        oauth.finish(user, code, state)
    return status(user)


def unlink(user: User) -> None:
    with _linking(user):
        oauth.unlink(user)


@contextmanager
def _linking(user: User) -> Iterator[None]:
    require(user, Right.LINK_GLOBUS, user)
    try:
        yield
    except oauth.LinkError as error:
        raise Invalid(str(error)) from None

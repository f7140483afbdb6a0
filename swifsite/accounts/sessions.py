"""Django's sessions in the database. One that a token's sign-in link began lasts only as long as that token."""

from typing import Any

from django.contrib.auth import SESSION_KEY, login
from django.contrib.auth.signals import user_logged_in
from django.contrib.sessions.backends import db
from django.dispatch import receiver
from django.http import HttpRequest

from swifsite.accounts.models import SignInLink, Token

TOKEN_DIGEST = "token_digest"


class SessionStore(db.SessionStore):
    """Django signs sessions with this class's name, so under another it could not read those that are stored."""

    token: Token | None = None

    def load(self) -> dict[str, Any]:
        data = super().load()
        if TOKEN_DIGEST in data:
            self.token = Token.objects.filter(digest=data[TOKEN_DIGEST]).first()
            if self.token is None or self.token.expired:
                self._session_key = self.token = None
                return {}
        return data


def token_behind(request: Any) -> Token | None:
    """The token that the request bears, or whose link began its session."""
    if isinstance(token := getattr(request, "auth", None), Token):
        return token
    return request.session.token if TOKEN_DIGEST in request.session else None


def begin(request: HttpRequest, link: SignInLink) -> None:
    # A browser that its user has signed in some other way owes nothing to the token.
    if (
        request.user.is_authenticated
        and request.session.get(SESSION_KEY) == str(link.user_id)
        and TOKEN_DIGEST not in request.session
    ):
        return
    login(request, link.user)
    if link.token:
        request.session[TOKEN_DIGEST] = link.token.digest


@receiver(user_logged_in)
def forget_token(request: HttpRequest, **signal: Any) -> None:
    """Django keeps a session's data when the same user signs in again."""
    request.session.pop(TOKEN_DIGEST, None)

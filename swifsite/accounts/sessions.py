"""Django's database sessions. A session that began with a token's sign-in link ends with that token."""

from typing import Any

from django.contrib.auth import SESSION_KEY, login
from django.contrib.auth.signals import user_logged_in
from django.contrib.sessions.backends import db
from django.dispatch import receiver
from django.http import HttpRequest

from swifsite.accounts.models import SignInLink, Token

TOKEN_DIGEST = "token_digest"


class SessionStore(db.SessionStore):
    """Keep this class's name: Django signs the stored sessions with it."""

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
    """Return the request's token, or the token whose link began its session."""
    if isinstance(token := getattr(request, "auth", None), Token):
        return token
    return request.session.token if TOKEN_DIGEST in request.session else None


def begin(request: HttpRequest, link: SignInLink) -> None:
    # A session that began some other way must not become tied to the token.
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
def forget_token(request: HttpRequest, **signal: object) -> None:
    """Untie the session from its token, since Django keeps its data when the same user signs in again."""
    request.session.pop(TOKEN_DIGEST, None)

from rest_framework import authentication, exceptions

from swifsite.accounts.models import Token, User


class TokenAuthentication(authentication.TokenAuthentication):
    """DRF's `Authorization: Token ...`, against hashed tokens."""

    def authenticate_credentials(self, key: str) -> tuple[User, None]:
        if user := Token.user_of(key):
            return user, None
        raise exceptions.AuthenticationFailed("the token is not valid")

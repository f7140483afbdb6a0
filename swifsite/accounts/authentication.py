"""Authenticating API requests by token or by client certificate."""

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework import authentication, exceptions
from rest_framework.request import Request

from swifsite.accounts import certificates
from swifsite.accounts.external import Refused
from swifsite.accounts.models import Token, User
from swifsite.accounts.proxy import verified_subject


class TokenAuthentication(authentication.TokenAuthentication):
    """DRF's `Authorization: Token ...`, against hashed tokens."""

    def authenticate_credentials(self, key: str) -> tuple[User, Token]:
        if (token := Token.find(key)) is None:
            raise exceptions.AuthenticationFailed("the token is not valid")
        if token.expired:
            raise exceptions.AuthenticationFailed("the token has expired")
        token.record_use()
        return token.user, token


class CertificateAuthentication(authentication.SessionAuthentication):
    """A browser sends a certificate unasked, as it does a cookie, so this too must guard against forgery."""

    def authenticate(self, request: Request) -> tuple[User, None] | None:
        if not certificates.is_offered(request):
            return None
        try:
            user = certificates.holder(verified_subject(request))
        except Refused as error:
            raise exceptions.AuthenticationFailed(str(error)) from None
        if not _is_from_a_program(request):
            try:
                self.enforce_csrf(request)
            except exceptions.PermissionDenied:
                raise exceptions.PermissionDenied(
                    "with a certificate, a change needs a CSRF token, or Content-Type: application/json and no Origin"
                ) from None
        return user, None


def _is_from_a_program(request: Request) -> bool:
    """Browsers send Origin with every change, and cannot send JSON across sites without CORS."""
    return "Origin" not in request.headers and request.content_type.partition(";")[0].strip() == "application/json"


class CertificateScheme(OpenApiAuthenticationExtension):
    """OpenAPI 3.0 cannot describe a client certificate, so the schema leaves it out."""

    target_class = CertificateAuthentication
    name: list[str] = []

    def get_security_requirement(self, auto_schema: object) -> list:
        return []

    def get_security_definition(self, auto_schema: object) -> list:
        return []

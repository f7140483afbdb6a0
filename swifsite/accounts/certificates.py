"""Signing in by client certificate. No session is started, so each request must show the certificate."""

from contextlib import suppress

from django.conf import settings
from django.http import HttpRequest
from django.utils.deprecation import MiddlewareMixin

from swifsite.accounts import external, subjects
from swifsite.accounts.models import User
from swifsite.accounts.proxy import verified_subject

# A session key that is set after signing out, since the browser goes on sending the certificate.
SET_ASIDE = "certificate_set_aside"


def is_offered(request: HttpRequest) -> bool:
    return bool(verified_subject(request)) and not request.session.get(SET_ASIDE)


def holder(subject: str) -> User:
    """Return the subject's account, or raise Refused."""
    if user := User.objects.filter(certificates__subject=subject).first():
        return external.active(user)
    names = subjects.values(subject, settings.SWIF_CERT_NAME_FROM)
    if len(names) != 1:
        raise external.Refused(f"no account has the certificate {subject}; an admin can add it to yours")
    return external.account_named(names[0])


class CertificateMiddleware(MiddlewareMixin):
    """Authenticates requests for pages, whose forms always carry a CSRF token."""

    def process_request(self, request: HttpRequest) -> None:
        # The API would take this user for a session's, and ask a command-line client for a CSRF token.
        if not request.path.startswith("/api/v1/") and is_offered(request) and not request.user.is_authenticated:
            # The sign-in page says why.
            with suppress(external.Refused):
                request.user = holder(verified_subject(request))

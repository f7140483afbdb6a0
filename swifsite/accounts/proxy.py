"""The proxy at which TLS ends. What it says of a request is believed from nobody else."""

from collections.abc import Callable
from ipaddress import ip_address

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare

PROTOCOL, SUBJECT, VERDICT = "HTTP_X_FORWARDED_PROTO", "HTTP_X_CLIENT_SUBJECT", "HTTP_X_CLIENT_VERIFY"
SECRET = "HTTP_X_PROXY_SECRET"


class ProxyMiddleware:
    """It must come first, so that nothing else sees a forged header."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if not _is_proxy(request.META.get("REMOTE_ADDR", ""), request.META.pop(SECRET, "")):
            for header in (PROTOCOL, SUBJECT, VERDICT):
                request.META.pop(header, None)
        response = self.get_response(request)
        # By request, and not by SESSION_COOKIE_SECURE: the same server also answers plain HTTP on loopback.
        if request.is_secure():
            for cookie in response.cookies.values():
                cookie["secure"] = True
        return response


def _is_proxy(peer: str, secret: str) -> bool:
    if settings.SWIF_PROXY_SECRET and not constant_time_compare(secret, settings.SWIF_PROXY_SECRET):
        return False
    try:
        address = ip_address(peer)
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return any(address in network for network in settings.SWIF_TRUSTED_PROXIES)


def verified_subject(request: HttpRequest) -> str:
    """That of the client's certificate, if it showed one and the proxy found it good."""
    return request.META.get(SUBJECT, "") if request.META.get(VERDICT) == "SUCCESS" else ""


def server_url(request: HttpRequest) -> str:
    return settings.SWIF_PUBLIC_URL or request.build_absolute_uri("/").rstrip("/")

"""The proxy at which TLS ends. What it says of a request is believed from nobody else."""

from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare

PROTOCOL, SUBJECT, VERDICT = "HTTP_X_FORWARDED_PROTO", "HTTP_X_CLIENT_SUBJECT", "HTTP_X_CLIENT_VERIFY"
CLIENT, SECRET = "HTTP_X_FORWARDED_FOR", "HTTP_X_PROXY_SECRET"


class ProxyMiddleware:
    """It must come first, so that nothing else sees a forged header."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if not _is_proxy(request.META.get("REMOTE_ADDR", ""), request.META.pop(SECRET, "")):
            for header in (PROTOCOL, SUBJECT, VERDICT, CLIENT):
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
    address = _address(peer)
    return address is not None and any(address in network for network in settings.SWIF_TRUSTED_PROXIES)


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text.strip().partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def client_network(request: HttpRequest) -> str:
    """The client's address, or with IPv6 its /64, since one host may have all of that."""
    # The proxy adds the last. Any before it are the client's own words.
    told = request.META.get(CLIENT, "").rpartition(",")[2]
    address = _address(told) or _address(request.META.get("REMOTE_ADDR", ""))
    return str(ip_network((address, 64), strict=False) if isinstance(address, IPv6Address) else address)


def verified_subject(request: HttpRequest) -> str:
    """That of the client's certificate, if it showed one and the proxy found it good."""
    return request.META.get(SUBJECT, "") if request.META.get(VERDICT) == "SUCCESS" else ""


def server_url(request: HttpRequest) -> str:
    return settings.SWIF_PUBLIC_URL or request.build_absolute_uri("/").rstrip("/")

"""The reverse proxy that ends TLS. Its headers about a client are trusted only if it sends the shared secret."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.http.request import split_domain_port
from django.utils.crypto import constant_time_compare
from django.utils.deprecation import MiddlewareMixin

PROTOCOL, SUBJECT, VERDICT = "HTTP_X_FORWARDED_PROTO", "HTTP_X_CLIENT_SUBJECT", "HTTP_X_CLIENT_VERIFY"
CLIENT, SECRET = "HTTP_X_FORWARDED_FOR", "HTTP_X_PROXY_SECRET"
PROXY_HEADERS = {PROTOCOL, SUBJECT, VERDICT, CLIENT}
SIGNS_OF_A_PROXY = ("HTTP_X_FORWARDED_", "HTTP_FORWARDED", "HTTP_VIA", "HTTP_X_REAL_IP", "HTTP_X_CLIENT_", SECRET)
RELAYED = "swif.relayed"


class ProxyMiddleware(MiddlewareMixin):
    """Removes untrusted proxy headers. It must come first, so that nothing else sees them."""

    def process_request(self, request: HttpRequest) -> None:
        request.META[RELAYED] = _is_relayed(request.META)
        trusted = _trusted_headers(request.META.get("REMOTE_ADDR", ""), request.META.pop(SECRET, ""))
        for header in PROXY_HEADERS - trusted:
            request.META.pop(header, None)

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        # SESSION_COOKIE_SECURE will not do, since the server also answers plain HTTP on loopback.
        if request.is_secure():
            for cookie in response.cookies.values():
                cookie["secure"] = True
        return response


def _trusted_headers(peer: str, secret: str) -> set[str]:
    address = _address(peer)
    if address is None or not any(address in network for network in settings.SWIF_TRUSTED_PROXIES):
        return set()
    if not settings.SWIF_PROXY_SECRET:
        # Any account on the proxy's host has its address. To claim HTTPS only marks the sender's own cookies as secure.
        return {PROTOCOL}
    return PROXY_HEADERS if constant_time_compare(secret, settings.SWIF_PROXY_SECRET) else set()


def _is_relayed(meta: dict[str, str]) -> bool:
    """Return whether any proxy passed the request on. By default nginx adds no header, but speaks HTTP/1.0."""
    return meta.get("SERVER_PROTOCOL") == "HTTP/1.0" or any(name.startswith(SIGNS_OF_A_PROXY) for name in meta)


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text.strip().partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _forwarded_address(request: HttpRequest) -> IPv4Address | IPv6Address | None:
    # The proxy adds the last address. The client may have forged any before it.
    return _address(request.META.get(CLIENT, "").rpartition(",")[2])


def client_address(request: HttpRequest) -> IPv4Address | IPv6Address | None:
    """Return the client's address, or None behind an untrusted proxy."""
    return _forwarded_address(request) if request.META[RELAYED] else _address(request.META.get("REMOTE_ADDR", ""))


def is_from_this_host(request: HttpRequest) -> bool:
    """Return whether the request came straight to a loopback address, and not through a proxy."""
    if request.META[RELAYED] or not ((peer := client_address(request)) and peer.is_loopback):
        return False
    host, _ = split_domain_port(request.META.get("HTTP_HOST", "localhost"))
    named = _address(host.strip("[]"))
    return named.is_loopback or named.is_unspecified if named else host == "localhost"


def client_network(request: HttpRequest) -> str:
    """Return the best known address of the client. For IPv6 it is the /64, which one host may own."""
    address = _forwarded_address(request) or _address(request.META.get("REMOTE_ADDR", ""))
    return str(ip_network((address, 64), strict=False) if isinstance(address, IPv6Address) else address)


def verified_subject(request: HttpRequest) -> str:
    """Return the subject of the client certificate that the proxy verified, or ""."""
    return request.META.get(SUBJECT, "") if request.META.get(VERDICT) == "SUCCESS" else ""


def server_url(request: HttpRequest) -> str:
    return settings.SWIF_PUBLIC_URL or request.build_absolute_uri("/").rstrip("/")

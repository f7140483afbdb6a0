"""Shows times in the viewer's zone, and makes the browser follow redirects even when htmx made the request."""

from collections.abc import Callable
from urllib.parse import unquote, urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django.core.exceptions import BadRequest
from django.http import HttpResponse
from django.urls import reverse
from django.utils import timezone
from django.utils.cache import patch_vary_headers
from django_htmx.http import HttpResponseClientRedirect, HttpResponseClientRefresh

from workflows.web.decorators import PageRequest


class PageMiddleware:
    def __init__(self, get_response: Callable[[PageRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: PageRequest) -> HttpResponse:
        if request.path.startswith("/api/"):
            return self.get_response(request)
        try:
            urlsplit(request.htmx.current_url or "")
        except ValueError:
            raise BadRequest("HX-Current-URL is not an address") from None
        with timezone.override(_zone(request.COOKIES.get("zone", "UTC"))):
            response = self.get_response(request)
        if request.htmx and response.status_code == 302:
            # After signing in again, the user returns to the page, and not to the part that was being fetched.
            signed_out = response["Location"].startswith(reverse("login")) and not request.user.is_authenticated
            # A reload keeps the scroll position.
            if signed_out or response["Location"] == (request.htmx.current_url_abs_path or "").partition("#")[0]:
                return HttpResponseClientRefresh()
            return HttpResponseClientRedirect(response["Location"])
        patch_vary_headers(response, ["HX-Request"])
        return response


def _zone(name: str) -> ZoneInfo | None:
    try:
        return ZoneInfo(unquote(name))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods
from django_htmx.middleware import HtmxDetails

from sites.users import User
from workflows.errors import Invalid, NotFound

# A template's variables.
Context = dict[str, object]


class PageRequest(HttpRequest):
    """The type of a request that has passed the middleware and `login_required`."""

    user: User
    htmx: HtmxDetails


View = Callable[..., Any]


def _answering(*methods: str) -> Callable[[View], View]:
    def decorate(view: View) -> View:
        @wraps(view)
        def guarded(request: PageRequest, **arguments: Any) -> Any:
            try:
                return view(request, **arguments)
            except Invalid as error:
                return render(
                    request, "refused.html", {"reason": error}, status=404 if isinstance(error, NotFound) else 400
                )

        return never_cache(login_required(require_http_methods(methods)(guarded)))

    return decorate


page = _answering("GET", "HEAD")
form_page = _answering("GET", "HEAD", "POST")
button = _answering("POST")


def posted(request: PageRequest) -> Any:
    return request.POST if request.method == "POST" else None

"""The decorators of views (`page` for a GET, `button` for a POST, `form_page` for both), and request helpers."""

from collections.abc import Callable
from functools import wraps

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponseBase, QueryDict
from django.shortcuts import render
from django.utils.http import content_disposition_header
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters, sensitive_variables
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


View = Callable[..., HttpResponseBase]


def _view_for(*methods: str) -> Callable[[View], View]:
    """Return a decorator that requires a signed-in user, and shows an Invalid error as a page."""

    def decorate(view: View) -> View:
        @wraps(view)
        def guarded(request: PageRequest, **arguments: object) -> HttpResponseBase:
            try:
                return view(request, **arguments)
            except Invalid as error:
                status = 404 if isinstance(error, NotFound) else 400
                return render(request, "refused.html", {"reason": error}, status=status)

        return never_cache(login_required(require_http_methods(methods)(guarded)))

    return decorate


page = _view_for("GET", "HEAD")
form_page = _view_for("GET", "HEAD", "POST")
button = _view_for("POST")


def secret_form_page(view: View) -> View:
    """As `form_page`, for a form whose keys or passwords must stay out of error reports."""
    return sensitive_post_parameters()(sensitive_variables()(form_page(view)))


def posted(request: HttpRequest) -> QueryDict | None:
    return request.POST if request.method == "POST" else None


def attachment(name: str) -> dict[str, str]:
    """Return the headers that make a browser save the response under this name."""
    printable = "".join(each if each.isprintable() else "_" for each in name)
    return {"Content-Disposition": content_disposition_header(True, printable) or ""}


def is_id(text: str) -> bool:
    """Return whether the text is a whole number that the database can compare with a key."""
    return text.isascii() and text.isdecimal() and len(text) <= 18

from django.http import HttpRequest
from django_htmx.middleware import HtmxDetails

from sites.users import User


class PageRequest(HttpRequest):
    """The type of a request that has passed the middleware and `login_required`."""

    user: User
    htmx: HtmxDetails

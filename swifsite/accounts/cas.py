"""Talking to the CAS server, through django-cas-ng's client."""

import logging
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import requests
from django_cas_ng.utils import get_cas_client

from swifsite.accounts import external
from swifsite.accounts.models import User

log = logging.getLogger(__name__)

DEADLINE_SECONDS = 10.0


class Unavailable(Exception):
    """The CAS server gave no verdict. The message is one line, for the person who tried to sign in."""


class _Session(requests.Session):
    """Adds a timeout, and raises on an error page. The CAS client does neither."""

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        response = super().send(request, **options | {"timeout": DEADLINE_SECONDS})
        response.raise_for_status()
        response.encoding = "utf-8"
        return response


def sign_in_url(service: str) -> str:
    return get_cas_client(service).get_login_url()


def holder(ticket: str, service: str) -> User:
    """Return the user whom the ticket proves. Raises Unavailable or Refused."""
    # Use a thread, because a timeout on each read does not end a reply that trickles.
    pool = ThreadPoolExecutor(1)
    try:
        name, attributes, _ = pool.submit(_verify, ticket, service).result(DEADLINE_SECONDS)
    except Exception as error:  # The client's parsers let any kind of error out.
        trouble = _describe(error)
        log.warning("the CAS server %s: %s", trouble, repr(error).replace(ticket, "TICKET"))
        raise Unavailable(f"the CAS server {trouble}; try again in a while") from None
    finally:
        pool.shutdown(wait=False)
    if not name:
        raise external.Refused("the CAS server did not confirm who you are; try again")
    email = (attributes or {}).get("mail") or (attributes or {}).get("email") or ""
    return external.account_named(name.strip(), (email[0] if isinstance(email, list) else email) or "")


def _verify(ticket: str, service: str) -> Any:
    client = get_cas_client(service)
    with _Session() as client.session:
        return client.verify_ticket(ticket)


def _describe(error: Exception) -> str:
    match error:
        case TimeoutError() | requests.Timeout():
            return f"did not answer within {DEADLINE_SECONDS:g} s"
        case requests.exceptions.SSLError():
            return "has a certificate that this server does not trust"
        case requests.ConnectionError():
            return "cannot be reached"
        case requests.HTTPError(response=requests.Response(status_code=status)):
            return f"answered with status {status}"
    return "gave an answer that could not be read"

"""Makes the SDK's clients. They have short timeouts and few retries, because the loops try again by themselves."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import globus_sdk
from django.conf import settings

from sites.shells.waiting import waiting

TIMEOUT_SECONDS = 20
RETRIES = 1
LONGEST_PAUSE_SECONDS = 1.0


@contextmanager
def options() -> Iterator[dict[str, Any]]:
    """Yield the arguments that every client takes."""
    from globus_sdk.transport import RequestsTransport, RetryConfig

    retries = RetryConfig(max_retries=RETRIES, max_sleep=LONGEST_PAUSE_SECONDS)
    with closing(RequestsTransport(http_timeout=TIMEOUT_SECONDS)) as transport:
        transport.session.send = waiting()(transport.session.send)  # type: ignore[method-assign]
        yield {"app_name": "swif", "transport": transport, "retry_config": retries}


@contextmanager
def login_client() -> Iterator[globus_sdk.AuthLoginClient]:
    client_id, secret = settings.SWIF_GLOBUS_CLIENT_ID, settings.SWIF_GLOBUS_CLIENT_SECRET
    with options() as common:
        if secret:
            yield globus_sdk.ConfidentialAppAuthClient(client_id, secret, **common)
        else:
            yield globus_sdk.NativeAppAuthClient(client_id, **common)


def oauth_error(error: globus_sdk.GlobusError) -> str:
    """Return Globus Auth's code for a refusal, such as invalid_grant."""
    return str((error.raw_json or {}).get("error", "")) if isinstance(error, globus_sdk.AuthAPIError) else ""


def explain(error: globus_sdk.GlobusError) -> str:
    if not isinstance(error, globus_sdk.GlobusAPIError):
        return f"Globus cannot be reached: {error}"
    if oauth_error(error) in ("invalid_client", "unauthorized_client"):
        return "Globus does not know this server: an administrator must check SWIF_GLOBUS_CLIENT_ID and its secret"
    words = " ".join((oauth_error(error) or error.message or error.http_reason).split())
    return f"Globus answered {error.http_status}: {words[:500]}"

"""The Python client, and the commands built on it. They import no Django and nothing that is slow to load."""

from swifsite.client.api import Client
from swifsite.client.errors import ClientError, NotFound, Unreachable

__all__ = ["Client", "ClientError", "NotFound", "Unreachable"]

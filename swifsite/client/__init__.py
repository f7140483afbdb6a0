"""The Python client, and the commands built on it. They import no Django and nothing that is slow to load."""

from swifsite.client.api import Client
from swifsite.client.errors import ClientError, NotFound, Unreachable, UsageError
from swifsite.client.untyped import Record

__all__ = ["Client", "ClientError", "NotFound", "Record", "Unreachable", "UsageError"]

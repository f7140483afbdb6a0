"""swif2's subcommands. Each is a function of a connection and the parsed options, with its flags beside it."""

import os

from swifsite.client.arguments import Flag
from swifsite.client.connection import Connection
from swifsite.client.errors import ClientError
from swifsite.client.untyped import Any


def _display(name: str) -> str:
    if name.lower() not in ("json", "simple", "text"):
        raise ValueError(f"{name!r} is not json or simple")
    return name.lower()


DISPLAY = Flag("display", "FORMAT", "simple (the default) or json", _display)
USER = Flag("user", "USER", "whose workflow it is; default: yours")


def find_workflow(server: Connection, options: dict[str, Any]) -> dict[str, Any]:
    name, user = options["workflow"], options.get("user")
    for workflow in server.get("workflows/", name=name, user=user)["results"]:
        return workflow
    raise ClientError(f"{f'{user} has' if user else 'there is'} no workflow named {name}")


def renamed(options: dict[str, Any], **keys: str) -> dict[str, Any]:
    """Those of the options that were given, under the API's names: api_name="option_key"."""
    return {name: options[key] for name, key in keys.items() if key in options}


def working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""

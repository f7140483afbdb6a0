"""SWIF_HOME, where a server keeps its state and clients find the server. Clients import this, so it imports little."""

import os

CLIENT_SETTINGS = "client.json"
SECRET_KEY_FILE = "secret-key"


def swif_home() -> str:
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return os.path.abspath(os.path.expanduser(os.environ.get("SWIF_HOME") or f"{data}/swif"))


def write_private(path: str, text: str, *, replace: bool = True) -> None:
    """Write a file that only its owner can read, and that is never seen half written."""
    partial = f"{path}.{os.getpid()}"
    with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w", encoding="utf-8") as file:
        file.write(text)
    if replace:
        os.replace(partial, path)
        return
    try:
        os.link(partial, path)
    except FileExistsError:
        pass
    finally:
        os.unlink(partial)

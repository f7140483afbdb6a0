"""`swif2 login`, `logout` and `whoami`."""

import json
import os
import socket
from collections.abc import Sequence
from contextlib import suppress

from swifsite.client import Client, ClientError, UsageError
from swifsite.client.arguments import Command, Flag
from swifsite.client.cli import display
from swifsite.client.cli.terminal import ask_secret
from swifsite.client.http.connection import SAVED_LOGIN, NotSignedIn, read_saved, tls_from_environment
from swifsite.client.swif2.common import DISPLAY, Options, printed_as_data
from swifsite.home import swif_home, write_private


class WithOwnServer(Command):
    """A command that has flags, but makes its own Client."""

    def parse(self, arguments: Sequence[str]) -> Options:
        takes = self.takes and f"{self.takes}..."
        return Command(self.name, takes, self.summary, self.run, self.flags, *self.examples).parse(arguments)


def login(options: Options) -> None:
    if len(options["words"]) != 1 or not (url := options["words"][0].rstrip("/")):
        raise UsageError("login needs one address, such as https://swif.example.org")
    if "token" in options and "user" in options:
        raise UsageError("give -token or -user, not both")
    files = tls_from_environment(url) | ({"key": ""} if "cert" in options else {})
    files |= {name: options[name] for name in ("cert", "key", "ca") if name in options}
    files = {name: os.path.abspath(os.path.expanduser(path)) for name, path in files.items() if path}
    server = Client(url, **files)
    if "user" in options:
        password = _needed(ask_secret(f"Password of {options['user']} at {url}: "), "password")
        name = f"swif2 on {socket.gethostname()}"[:100]
        server.use_token(server.post("tokens/", user=options["user"], password=password, name=name)["token"])
    elif "token" in options or "cert" not in files:
        token = options["token"] if "token" in options else ask_secret(f"Token, from {url}/profile/: ")
        server.use_token(_needed(token.strip(), "token"))
    me = server.get("me/")
    path = os.path.join(swif_home(), SAVED_LOGIN)
    try:
        os.makedirs(swif_home(), mode=0o700, exist_ok=True)
        write_private(path, json.dumps({"url": url, "token": server.token, **files}, indent=2) + "\n")
    except OSError as error:
        raise ClientError(f"{path} cannot be written: {error.strerror}") from None
    display.print_line(f"Logged in to {url} as {me['name']} ({me['tier']}). Saved in {path}.")
    if os.environ.get("SWIF_URL", "").rstrip("/") not in ("", url):
        print("SWIF_URL names another server, and takes precedence: unset it.")
    elif os.environ.get("SWIF_TOKEN", "") not in ("", server.token):
        print("SWIF_TOKEN takes precedence: unset it.")


def _needed(secret: str, what: str) -> str:
    if not secret:
        raise UsageError(f"no {what} was given")
    return secret


def logout(options: Options) -> None:
    path = os.path.join(swif_home(), SAVED_LOGIN)
    if not os.path.exists(path):
        print("You are not logged in: `swif2 login` has saved nothing.")
        return
    try:
        saved = read_saved(SAVED_LOGIN)
        if saved["token"]:
            # The token may have expired, or been revoked already.
            with suppress(NotSignedIn):
                Client(**saved).request("DELETE", "tokens/current/", {})
    except ClientError as error:
        raise ClientError(f"{error}; the login is forgotten, but revoke its token on your profile page") from None
    finally:
        # A server that is gone for good must not keep the client tied to it.
        os.unlink(path)
    print(f"Logged out of {saved['url']}{', and revoked the token' if saved['token'] else ''}.")


def whoami(server: Client, options: Options) -> None:
    me = server.get("me/") | {"server": server.url}
    if not printed_as_data(options, "account", me):
        lists = {key: ", ".join(me[key]) for key in ("groups", "acts_as")}
        display.print_pairs(((key, value) for key, value in (me | lists).items() if value), 15)


COMMANDS = [
    WithOwnServer(
        "login",
        "URL",
        "Check a token, password or certificate with a server, and save it for later commands.\n"
        "Without flags it asks for a token, or reads one from a pipe.",
        login,
        [
            Flag("token", "TOKEN", "the token; others on this host can see a command line"),
            Flag("user", "NAME", "ask for this user's password, and trade it for a new token"),
            Flag("cert", "FILE", "a client certificate to present, in PEM form"),
            Flag("key", "FILE", "its private key, if that is in a file of its own"),
            Flag("ca", "FILE", "the authorities that vouch for the server; default: the system's"),
        ],
        "https://swif.example.org",
        "https://swif.example.org -user alice",
        "https://swif.example.org -cert usercert.pem -key userkey.pem",
        offline=True,
    ),
    WithOwnServer("logout", "", "Revoke the token that login saved, and forget it.", logout, [], "", offline=True),
    Command("whoami", "", "Show who you are to the server.", whoami, [DISPLAY], "-display json"),
]

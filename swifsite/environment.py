"""The environment variables that configure Swif, and their readers. docs/reference/environment.md is made from this."""

from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import NamedTuple
from urllib.parse import urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured

env = environ.Env()


class Variable(NamedTuple):
    meaning: str
    default: str = ""


SERVER = {
    "SWIF_HOME": Variable(
        "The directory of the server's SQLite file, its secret key, the clients' settings and the site `local`."
        " If unset, it is `$XDG_DATA_HOME/swif`, or `~/.local/share/swif`."
    ),
    "SWIF_DATABASE_URL": Variable("`mysql://USER:PASSWORD@HOST:PORT/NAME`. If unset, it is SQLite in `SWIF_HOME`."),
    "SWIF_OWNER": Variable("The name of the owner's account, read at the first start. If unset, the Unix user's."),
    "SWIF_PUBLIC_URL": Variable("The address at which users reach the server, for CAS, `swif2 web` and mail's links."),
    "SWIF_ALLOWED_HOSTS": Variable(
        "More names of the server, separated by commas. Loopback, its host name, its bind address and the host of"
        " `SWIF_PUBLIC_URL` are always allowed."
    ),
    "SWIF_WORKERS": Variable("The number of worker processes for the loops.", "6"),
    "SWIF_WEB_WORKERS": Variable("The number of processes for the pages and the API.", "2"),
    "SWIF_ARCHIVE_DAYS": Variable("The days without use after which a workflow is archived.", "30"),
    "SWIF_PRUNE_DAYS": Variable("The days after which routine history is removed, or 0 for never.", "0"),
    "SWIF_SCRIPT_SECONDS": Variable("The time that a scriptlet may take.", "60"),
    "SWIF_SCRIPT_BYTES": Variable("The memory that a scriptlet may take.", "1000000000"),
    "SWIF_EMAIL_URL": Variable(
        "The mail server: `smtp://HOST:PORT`, `smtp+tls://USER:PASSWORD@HOST:587`, or `filemail:////DIRECTORY`.",
        "smtp://localhost:25",
    ),
    "SWIF_MAIL_DOMAIN": Variable("The domain of an e-mail address that is only a user name.", "localhost"),
    "SWIF_EMAIL_FROM": Variable("The sender of mail. If unset, it is `swif@` that domain."),
    "SWIF_TRUSTED_PROXIES": Variable("The addresses or networks of the HTTPS proxy, separated by commas."),
    "SWIF_PROXY_SECRET": Variable(
        "What the proxy sends as `X-Proxy-Secret`. If unset, no certificate or client's address is believed."
    ),
    "SWIF_METRICS_FROM": Variable("More addresses or networks that may read `/metrics` with no token."),
    "SWIF_CAS_URL": Variable("The CAS server for single sign-on."),
    "SWIF_CAS_VERSION": Variable("Its protocol: 1, 2 or 3.", "2"),
    "SWIF_CERT_NAME_FROM": Variable(
        "The part of a certificate's subject that is the user name, such as `UID`. If unset, subjects must be listed."
    ),
    "SWIF_NEW_USER_TIER": Variable(
        "The tier of an account that a first sign-in makes: `viewer`, `user`, `operator`, or `none` to make none.",
        "user",
    ),
    "SWIF_GLOBUS_CLIENT_ID": Variable("The id under which the server is registered with Globus."),
    "SWIF_GLOBUS_CLIENT_SECRET": Variable("Its secret, if it is registered as a portal. If unset, users paste a code."),
    "SWIF_LOG_LEVEL": Variable("The level of the log on stderr.", "WARNING"),
}
# swifsite/client reads these, and SWIF_HOME, without Django.
CLIENTS = {
    "SWIF_URL": Variable("The server's address. If unset, it is what `swif2 login` or a server saved in `SWIF_HOME`."),
    "SWIF_TOKEN": Variable("The token with which to sign in."),
    "SWIF_CERT": Variable("A client certificate's file, for an https address."),
    "SWIF_KEY": Variable("The file of its key, if that is apart."),
    "SWIF_CA_BUNDLE": Variable("A file of the authorities that vouch for the server, in place of the system's."),
}


def text(name: str) -> str:
    return env.str(name, default="") or SERVER[name].default


def address(name: str) -> str:
    url = text(name).rstrip("/")
    with suppress(ValueError):
        if not url or (urlsplit(url).scheme in ("http", "https") and urlsplit(url).hostname):
            return url
    raise ImproperlyConfigured(f"{name} must be an address that begins with https:// or http://, not {url}")


def one_of(name: str, choices: list[str]) -> str:
    if (value := text(name)) not in choices:
        raise ImproperlyConfigured(f"{name} must be one of {', '.join(choices)}, not {value}")
    return value


def number(name: str, least: float = 0, most: float = 10**15) -> float:
    with suppress(ValueError):
        if least <= float(text(name)) <= most:
            return float(text(name))
    raise ImproperlyConfigured(f"{name} must be a number from {least} to {most}, not {text(name)}")


def networks(name: str) -> list[IPv4Network | IPv6Network]:
    try:
        return [ip_network(each.strip()) for each in env.list(name, default=[])]
    except ValueError as error:
        raise ImproperlyConfigured(f"{name}: {error}") from None

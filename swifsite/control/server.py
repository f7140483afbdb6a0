"""Starting a server: its address, its first-start set-up, and its processes."""

import os
import socket
from collections.abc import Callable

from django.conf import settings
from django.core.management import CommandError

from swifsite.client.http.connection import SAVED_LOGIN
from swifsite.control.supervisor import Service, WebServer, Workers, supervise
from swifsite.install import setup

DEFAULT_BIND = "127.0.0.1:8000"


def listen(bind: str) -> socket.socket:
    """Bind the address. This comes first, so that a second server fails before it changes anything."""
    host, _, port = bind.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise CommandError(f"--bind takes HOST:PORT, not {bind}")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), int(port)), family=family, backlog=2048)
    except OSError as error:
        raise CommandError(f"cannot listen on {bind}: {str(error.strerror).partition(' (')[0]}") from None
    _allow_host(host)
    return listener


def serve(listener: socket.socket, *, workers: bool = True, alongside: Callable[[str], None] | None = None) -> None:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    host = f"[{host}]" if ":" in host else host
    _allow_host(host)
    url = f"http://{host}:{port}"
    setup.write_client_settings(setup.install(), url)
    services: list[Service] = [WebServer(listener), Workers()] if workers else [WebServer(listener)]
    print(f"Swif is serving at {url}. Ctrl-C stops it.", flush=True)
    if settings.SWIF_TRUSTED_PROXIES and not settings.SWIF_PROXY_SECRET:
        print("Without SWIF_PROXY_SECRET, the proxy is not believed about certificates or addresses.", flush=True)
    if (settings.SWIF_HOME / SAVED_LOGIN).exists():
        print("swif2 keeps to what `swif2 login` saved. After `swif2 logout` it uses this server.", flush=True)
    supervise(services, (lambda: alongside(url)) if alongside else None)


def _allow_host(host: str) -> None:
    """Add the host to the environment, from which the web server reads its settings when it starts."""
    os.environ["SWIF_ALLOWED_HOSTS"] = ",".join(filter(None, [os.environ.get("SWIF_ALLOWED_HOSTS"), host]))

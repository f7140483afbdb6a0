import socket
import subprocess

import pytest

from sites.errors import SiteFault
from sites.shells.local import LocalShell
from sites.shells.ssh.shell import KeeperClient
from swifsite.client import ClientError
from swifsite.client.swif2 import ssh_config
from tests.fuzz.trials import Findings
from tests.harness import change
from tests.test_routes import world  # noqa: F401


@pytest.fixture
def findings():
    return Findings()


@pytest.fixture
def seal(monkeypatch):
    """Once it is called, generated input can run nothing and reach nothing.

    Every site seems to be down. Only the WDL evaluator may start, and only the given stand-in be connected to.
    """

    def seal(stand_in=None):
        def down(*arguments, **options):
            raise SiteFault("the site is down")

        def no_ssh(*arguments):
            raise ClientError("ssh cannot be run")

        def only(function, is_allowed):
            def guarded(*arguments, **options):
                if not is_allowed(*arguments):
                    pytest.fail(f"{function.__qualname__}{arguments} was called")
                return function(*arguments, **options)

            return guarded

        monkeypatch.setattr(LocalShell, "_run", down)
        monkeypatch.setattr(KeeperClient, "ask", down)
        monkeypatch.setattr(KeeperClient, "is_running", lambda _: False)
        monkeypatch.setattr(ssh_config, "_settings", no_ssh)
        for owner, name, is_allowed in [
            (subprocess.Popen, "__init__", lambda _, words, *rest: "workflows.wdl.evaluator" in words),
            (socket.socket, "connect", lambda _, address: address == stand_in),
            (socket, "getaddrinfo", lambda host, port, *rest: (host, port) == stand_in),
        ]:
            monkeypatch.setattr(owner, name, only(getattr(owner, name), is_allowed))

    return seal


@pytest.fixture
def sealed_world(world, globus, seal):  # noqa: F811
    """Workflows, a pipeline, a WDL run and datasets, whose author may do anything."""
    change(world.people["author"].user, tier="admin")
    seal(globus.server_address)
    return world

"""The ssh Shell. Scripts go through the keeper, so that all processes share a login's one connection."""

import json
import os
import re
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from multiprocessing import connection as ipc
from pathlib import Path

from sites.errors import SiteFault
from sites.shells import Shell, daemons, exports, last_line

# How long after a script's deadline the host has to say that it killed the script.
GRACE_SECONDS = 5
START_SECONDS = 30
# A keeper can outlive an upgrade. Change this byte when the requests change, and an older keeper is replaced.
GREETING = b"2"


@dataclass(frozen=True)
class SshAccess:
    """The hosts and credentials of an ssh login."""

    host: str
    port: int
    user: str
    jump_hosts: str = ""
    # The path of a known_hosts file, and more lines in that format.
    known_hosts: str = ""
    host_keys: str = ""
    key: str = field(default="", repr=False)
    certificate: str = ""
    key_file: str = ""
    agent: bool = False
    # Signing in takes the user's answers, so only the connection that the user made is used.
    interactive: bool = False
    # The keeper's name for that connection, which no other login has.
    connection_name: str = ""
    # The flags that name the login to swif2, for advice.
    flags: str = ""

    def as_request(self) -> dict[str, object]:
        return {"access": asdict(self), "agent_socket": self.agent_socket}

    @property
    def agent_socket(self) -> str:
        return os.environ.get("SSH_AUTH_SOCK", "") if self.agent else ""

    @property
    def hops(self) -> list["Hop"]:
        return [*read_hops(self.jump_hosts, self.user), Hop(self.user, self.host.strip("[]"), self.port)]


@dataclass(frozen=True)
class Hop:
    user: str
    host: str
    port: int

    def __str__(self) -> str:
        return self.host if self.port == 22 else f"{self.host} port {self.port}"


def read_hops(hosts: str, user: str) -> list[Hop]:
    found = []
    for text in filter(None, map(str.strip, hosts.split(","))):
        if not (parts := re.fullmatch(r"(?:(.+)@)?(\[.+\]|[^:]+)(?::(\d+))?", text)) or int(parts[3] or 22) > 65535:
            raise SiteFault(f"the host {text} is not of the form [USER@]HOST[:PORT]")
        found.append(Hop(parts[1] or user, parts[2].strip("[]"), int(parts[3] or 22)))
    return found


def not_connected(flags: str) -> str:
    return f"it is not connected, and signing in takes a password or a code: run swif2 connect {flags}"


class SshShell(Shell):
    def __init__(self, site_env: Mapping[str, str], access: SshAccess, swif_home: str) -> None:
        self.site_env, self.access, self.keeper = site_env, access, KeeperClient(swif_home)

    def execute(self, script: bytes, timeout: float, data: bytes = b"") -> tuple[bytes, bytes]:
        request = {"do": "run", **self.access.as_request()}
        return self.keeper.ask(request, timeout, exports(self.site_env).encode() + script, data)


class KeeperClient:
    """Sends requests to this host's keeper, and starts one if there is none."""

    def __init__(self, swif_home: str) -> None:
        self.directory = ssh_directory(swif_home)

    def ask(
        self, request: Mapping[str, object], seconds: float, script: bytes = b"", data: bytes = b""
    ) -> tuple[bytes, bytes]:
        try:
            with self._connect() as keeper:
                keeper.send_bytes(json.dumps({**request, "seconds": seconds, "pid": os.getpid()}).encode())
                keeper.send_bytes(script)
                keeper.send_bytes(data)
                if not keeper.poll(seconds + 2 * GRACE_SECONDS):
                    raise SiteFault(f"no answer within {seconds:g} s")
                if fault := keeper.recv_bytes():
                    raise SiteFault(fault.decode())
                return keeper.recv_bytes(), keeper.recv_bytes()
        except (EOFError, ConnectionError):
            raise SiteFault("the process that kept the connection to the site has ended") from None
        except OSError as error:
            raise SiteFault(f"ssh connections cannot be kept in {self.directory}: {error.strerror or error}") from None

    def is_running(self) -> bool:
        try:
            with socket.socket(socket.AF_UNIX) as line, keeper_address(self.directory) as address:
                line.settimeout(GRACE_SECONDS)
                line.connect(address)
        except (FileNotFoundError, ConnectionRefusedError):
            return False
        return True

    def _connect(self) -> ipc.Connection:
        """Connect to a keeper. Once it has greeted us, it does not exit before it has answered."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        give_up, complaint = time.monotonic() + START_SECONDS, ""
        while (left := give_up - time.monotonic()) > 0:
            with (
                suppress(FileNotFoundError, ConnectionError, TimeoutError),
                socket.socket(socket.AF_UNIX) as line,
                keeper_address(self.directory) as address,
            ):
                line.settimeout(left)
                line.connect(address)
                if (greeting := line.recv(1)) == GREETING:
                    line.setblocking(True)
                    return ipc.Connection(line.detach())
                if greeting:
                    # A keeper ends when its socket is gone.
                    Path(address).unlink()
            # The complaint is raised only after another try, since it may have been a warning.
            if complaint:
                raise SiteFault(f"the process that keeps ssh connections did not start: {last_line(complaint)}")
            with daemons.start("sites.shells.ssh.keeper", str(self.directory), seconds=left) as daemon:
                complaint = daemon.read().decode(errors="replace")
        raise SiteFault("the process that keeps ssh connections does not answer")


def ssh_directory(swif_home: str) -> Path:
    return Path(swif_home, "ssh").absolute()


@contextmanager
def keeper_address(directory: Path) -> Iterator[str]:
    """Yield the path of this host's socket. It goes through a descriptor, to stay within 107 bytes."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        status = os.fstat(descriptor)
        if status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise SiteFault(f"{directory} must belong to the server's Unix user, and have mode 700")
        yield f"/proc/self/fd/{descriptor}/{socket.gethostname()}.socket"
    finally:
        os.close(descriptor)

"""An ssh connection through any jump hosts, and the Dialer that opens one for a login."""

import base64
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import paramiko

from sites.errors import SiteFault
from sites.shells.ssh.authentication import BROKEN, Ask, Authentication, Identities
from sites.shells.ssh.known_hosts import KnownHost, read_entries
from sites.shells.ssh.refusals import Refusals, Refused
from sites.shells.ssh.shell import Hop, SshAccess, not_connected

__all__ = ["BROKEN", "CONNECT_SECONDS", "SILENCE_SECONDS", "ChannelRefused", "Connection"]

CONNECT_SECONDS = 30
# A host that leaves a keep-alive unanswered for this long is given up.
SILENCE_SECONDS = 60
# A connection that only its user can reopen gets a longer timeout for every wait.
INTERACTIVE_SILENCE_SECONDS = 600
# The fastest ciphers in paramiko come first.
CIPHERS = ("aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes128-ctr", "aes192-ctr", "aes256-ctr")
# Any login shell can run this. With -p, bash takes no functions, options or BASH_ENV from the user's rc files.
BASH = "exec /bin/bash --norc -p -s"


class ChannelRefused(SiteFault):
    """The connection works, but may have reached sshd's MaxSessions."""


class Connection:
    """Any thread may use or close a connection. Closing it ends every wait on it."""

    def __init__(
        self,
        access: SshAccess,
        agent_socket: str,
        seconds: float = CONNECT_SECONDS,
        silence: float = SILENCE_SECONDS,
        ask: Ask | None = None,
    ) -> None:
        """Connect and sign in. `ask` relays prompts to the user; without it, only keys are offered."""
        route, entries = access.hops, read_entries(access)
        self.name = str(route[-1])
        self._transports: list[paramiko.Transport] = []
        self._closed = threading.Event()
        self._silent = False
        # Whether signing in took the user's answers, so that Swif cannot reconnect.
        self.interactive = False
        with closing(Identities(access, agent_socket)) as identities:
            if not (identities.keys or ask):
                raise SiteFault(
                    "; ".join(identities.troubles) or f"the login has no key with which to reach {self.name}"
                )
            authentication = Authentication(identities, access.flags, ask)
            self._socket = _dial(route[0], min(seconds, CONNECT_SECONDS))
            try:
                with self.within(seconds):
                    for hop in route:
                        self._reach(hop, KnownHost(entries, hop.host, hop.port), authentication)
            except BaseException:
                self.close()
                raise
        self.interactive = authentication.interactive
        threading.Thread(target=self._keep_alive, args=[silence], daemon=True).start()

    @property
    def alive(self) -> bool:
        return not self._closed.is_set() and all(transport.is_active() for transport in self._transports)

    def close(self) -> None:
        self._closed.set()
        # The shutdown comes first, to free a thread that is stuck in a write with paramiko's lock.
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        for transport in self._transports:
            with suppress(*BROKEN):
                transport.close()
        self._socket.close()

    def abandon(self) -> None:
        """Close the connection because the host does not answer."""
        self._silent = True
        self.close()

    def lost(self) -> SiteFault:
        return SiteFault(
            f"{self.name} stopped answering" if self._silent else f"the connection to {self.name} was lost"
        )

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """Abandon the connection if the block takes too long. Several of paramiko's waits have no timeout."""
        timer = threading.Timer(max(seconds, INTERACTIVE_SILENCE_SECONDS if self.interactive else 0), self.abandon)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def bash(self, script: str) -> paramiko.Channel:
        """Run a script in bash, and return the channel to its stdin and stdout."""
        with self._channel("a shell") as channel:
            channel.exec_command(BASH)
            channel.sendall(f"{{\n{script}\nexit\n}}\n".encode())
        return channel

    def subsystem(self, name: str) -> paramiko.Channel:
        with self._channel(name) as channel:
            channel.invoke_subsystem(name)
        return channel

    @contextmanager
    def _channel(self, purpose: str) -> Iterator[paramiko.Channel]:
        channel = None
        try:
            yield (channel := self._transports[-1].open_session())
        except BROKEN:
            kind = SiteFault if channel else ChannelRefused
            raise (kind(f"{self.name} refused to start {purpose}") if self.alive else self.lost()) from None

    def _reach(self, hop: Hop, known: KnownHost, authentication: Authentication) -> None:
        try:
            transport = _Transport(self._tunnel(hop) if self._transports else self._socket, known)
            self._transports.append(transport)
            transport.start_client()
            key = transport.get_remote_server_key()
        except BROKEN as error:
            reason = "it does not answer" if self._silent else str(error) or "it closed the connection"
            raise SiteFault(f"ssh to {hop} failed: {reason}") from None
        blob = key.public_blob
        certificate = f"{blob.key_type} {base64.b64encode(blob.key_blob).decode()}" if blob else ""
        known.check(f"{key.get_name()} {key.get_base64()}", certificate)
        try:
            authentication.sign_in(transport, hop)
        except SiteFault:
            if self._silent:
                raise SiteFault(f"{hop} stopped answering while {hop.user} signed in") from None
            raise

    def _tunnel(self, hop: Hop) -> paramiko.Channel:
        try:
            return self._transports[-1].open_channel("direct-tcpip", (hop.host, hop.port), ("127.0.0.1", 0))
        except paramiko.ChannelException as error:
            raise SiteFault(f"the jump host could not connect to {hop}: {error.text.lower()}") from None

    def _keep_alive(self, silence: float) -> None:
        while not self._closed.wait(silence / 4) and self.alive:
            with self.within(silence), suppress(*BROKEN):
                self._transports[-1].global_request("keepalive@openssh.com")
        self.close()


class _Transport(paramiko.Transport):
    def __init__(self, link: socket.socket | paramiko.Channel, known: KnownHost) -> None:
        # The window limits the data in flight, and so the speed over a long distance.
        super().__init__(link, default_window_size=16 * 2**20)
        self.known = known
        self.banner_timeout = self.handshake_timeout = CONNECT_SECONDS
        # A person may be slow to answer, and the connection has a deadline of its own.
        self.auth_timeout = None  # type: ignore[assignment]
        self.get_security_options().ciphers = CIPHERS

    @property
    def preferred_keys(self) -> tuple[str, ...]:
        return tuple(sorted(super().preferred_keys, key=self.known.rank))


def _dial(hop: Hop, seconds: float) -> socket.socket:
    try:
        link = socket.create_connection((hop.host, hop.port), seconds)
    except (OSError, UnicodeError) as error:
        raise SiteFault(f"{hop} cannot be reached: {getattr(error, 'strerror', None) or error}") from None
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


T = TypeVar("T")


@dataclass(frozen=True)
class Dialer:
    """Opens a login's connections, unless the host has recently refused that login."""

    access: SshAccess
    agent_socket: str
    directory: Path

    def connect(self, seconds: float = CONNECT_SECONDS, silence: float = SILENCE_SECONDS) -> Connection:
        if self.access.interactive:
            raise SiteFault(not_connected(self.access.flags))
        refusals = Refusals(self.access, self.directory)
        refusals.check()
        try:
            connection = Connection(self.access, self.agent_socket, seconds, silence)
        except Refused as refusal:
            refusals.note(refusal)
            raise
        refusals.forget()
        return connection

    def only_with_answers(self) -> "Dialer":
        return replace(self, access=replace(self.access, interactive=True))


class OwnConnections:
    """Connections outside the keeper. Another is opened whenever the host's MaxSessions is reached."""

    def __init__(self, dialer: Dialer, silence: float = SILENCE_SECONDS) -> None:
        self.dialer, self.silence = dialer, silence
        self._all = [dialer.connect(silence=silence)]
        self.name = self._all[0].name

    def start(self, session: Callable[[Connection], T]) -> T:
        try:
            return session(self._all[-1])
        except ChannelRefused:
            self._all.append(self.dialer.connect(silence=self.silence))
            return session(self._all[-1])

    def close(self) -> None:
        for connection in self._all:
            connection.close()

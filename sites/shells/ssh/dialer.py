"""Makes a login's connections, but none that is known to be refused."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from sites.errors import SiteFault
from sites.shells.ssh.connection import CONNECT_SECONDS, SILENCE_SECONDS, ChannelRefused, Connection
from sites.shells.ssh.refusals import Refusals, Refused
from sites.shells.ssh.shell import SshAccess, not_connected

T = TypeVar("T")


@dataclass(frozen=True)
class Dialer:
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
    """For a process that needs several sessions at once: one connection, or more if the host's MaxSessions is low."""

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

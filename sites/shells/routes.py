"""How to act as a login, as plain data that a detached process can use without Django."""

from collections.abc import Mapping
from dataclasses import dataclass

from sites.shells import Shell
from sites.shells.local import LocalShell
from sites.shells.ssh.shell import SshAccess, SshShell
from sites.shells.sudo import SudoShell

__all__ = ["Route", "SshAccess"]


@dataclass(frozen=True)
class Route:
    """With neither `sudo` nor `ssh`, a route leads to the server's own Unix user on this host."""

    env: Mapping[str, str]
    sudo: str = ""
    ssh: SshAccess | None = None

    def shell(self, swif_home: str) -> Shell:
        return SshShell(self.env, self.ssh, swif_home) if self.ssh else self.local_shell()

    def local_shell(self) -> LocalShell:
        assert not self.ssh
        return SudoShell(self.env, self.sudo) if self.sudo else LocalShell(self.env)

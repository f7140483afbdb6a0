"""All that it takes to act as a login, as plain data: a detached process can be handed it, and needs no Django."""

from collections.abc import Mapping
from dataclasses import dataclass

from sites.shells import Shell
from sites.shells.local import LocalShell
from sites.shells.ssh.shell import SshAccess, SshShell
from sites.shells.sudo import SudoShell

__all__ = ["Route", "SshAccess"]


@dataclass(frozen=True)
class Route:
    """With neither `sudo` nor `ssh`, it is this host, as the server's own Unix user."""

    env: Mapping[str, str]
    sudo: str = ""
    ssh: SshAccess | None = None

    def shell(self, swif_home: str) -> Shell:
        return SshShell(self.env, self.ssh, swif_home) if self.ssh else self.local_shell()

    def local_shell(self) -> LocalShell:
        """For a route without ssh."""
        assert not self.ssh
        return SudoShell(self.env, self.sudo) if self.sudo else LocalShell(self.env)

"""All that it takes to act as a login, as plain data: a detached process can be handed it, and needs no Django."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sites.shells import Shell
from sites.shells.local import LocalShell


@dataclass(frozen=True)
class SshAccess:
    host: str
    port: int
    user: str
    jump_hosts: str = ""
    # A file of the hosts' keys, and more lines of the same form.
    known_hosts: str = ""
    host_keys: str = ""
    key: str = field(default="", repr=False)
    certificate: str = ""
    key_file: str = ""
    agent: bool = False


@dataclass(frozen=True)
class Route:
    """With neither `sudo` nor `ssh`, it is this host, as the server's own Unix user."""

    env: Mapping[str, str]
    sudo: str = ""
    ssh: SshAccess | None = None

    def shell(self, swif_home: str) -> Shell:
        if self.sudo or self.ssh:
            raise NotImplementedError
        return LocalShell(self.env)

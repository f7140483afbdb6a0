"""The sftp mover's step of `swifsite test-site`. It opens as many sessions at once as a task needs."""

from contextlib import closing

import paramiko
from django.conf import settings

from sites.errors import SiteFault
from sites.models import Login
from sites.movers import Scratch
from sites.shells import Shell, call, last_line
from sites.shells.ssh.background import BackgroundShell
from sites.shells.ssh.connection import BROKEN, CONNECT_SECONDS, Connection, Dialer, OwnConnections
from sites.shells.ssh.session import Session
from sites.shells.ssh.shell import SshAccess, ssh_directory


def try_files(login: Login, scratch: Scratch) -> str:
    if (access := login.route().ssh) is None:
        raise SiteFault("sftp needs an ssh login")
    with scratch(login.root) as directory:
        if access.interactive:
            return through_shell(login.shell(), f"{directory}/run")
        return through_sftp(access, f"{directory}/run")


def through_sftp(access: SshAccess, path: str) -> str:
    """Check that sftp sees the file that the shell has written."""

    def look(connection: Connection) -> None:
        with connection.within(CONNECT_SECONDS):
            try:
                paramiko.SFTPClient(connection.subsystem("sftp")).stat(path)
            except FileNotFoundError:
                raise SiteFault(f"sftp does not see what the shell wrote in {path}") from None
            except (*BROKEN, paramiko.SFTPError) as error:
                raise SiteFault(f"sftp does not work at {connection.name}: {str(error) or 'it hung up'}") from None

    dialer = Dialer(access, access.agent_socket, ssh_directory(str(settings.SWIF_HOME)))
    with closing(OwnConnections(dialer)) as connections:
        shell = connections.start(lambda connection: Session(connection, CONNECT_SECONDS))
        connections.start(look)
        shell.close()
    return connections.name


def through_shell(shell: Shell, path: str) -> str:
    """Check that bytes go through the shell unchanged, by overwriting the file and reading it back."""
    content = bytes(range(256))
    writing = call("dd", f"of={path}", "oflag=seek_bytes,nofollow", "status=none")
    _, errors = shell.execute(writing.encode(), CONNECT_SECONDS, content)
    reading = call("dd", f"if={path}", "iflag=skip_bytes,count_bytes", "status=none")
    output, more_errors = BackgroundShell(shell).execute(reading.encode(), CONNECT_SECONDS)
    if output != content:
        reason = last_line((errors or more_errors).decode(errors="replace"))
        raise SiteFault(f"files cannot go through the shell: {reason}")
    return "files go in pieces through the shell, since another connection would take another code"

"""The keys with which a login signs in: those that its SshAccess names, and no others."""

import io
import socket
from datetime import UTC, datetime
from pathlib import Path

import paramiko
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from paramiko.agent import AgentKey, AgentSSH
from paramiko.pkey import PublicBlob

from sites.shells.ssh import keys
from sites.shells.ssh.shell import SshAccess

AGENT_SECONDS = 10


class Identities:
    def __init__(self, access: SshAccess, agent_socket: str) -> None:
        self.keys: list[paramiko.PKey] = []
        # Why some could not be offered. That matters only if the others are refused.
        self.troubles: list[str] = []
        self._agent = socket.socket(socket.AF_UNIX)
        if access.key:
            self._add("the login's key", access.key, access.certificate)
        if access.key_file:
            self._add_file(access.key_file, "" if access.key else access.certificate)
        if access.agent:
            self._add_agent(agent_socket)

    def close(self) -> None:
        self._agent.close()

    def _add(self, name: str, text: str, certificate: str) -> None:
        try:
            pair = keys.read_key(text)
        except ValueError as error:
            self.troubles.append(f"{name} cannot be used: {error}")
            return
        try:
            expiry = keys.read_certificate(certificate, pair.public) if certificate else None
        except ValueError as error:
            self.troubles.append(f"the ssh certificate of {name} cannot be used: {error}")
        else:
            if expiry and expiry <= datetime.now(UTC):
                self.troubles.append(f"the ssh certificate expired at {expiry:%Y-%m-%d %H:%M} UTC: renew it")
            elif certificate:
                self.keys.append(certified := _signer(pair))
                certified.public_blob = PublicBlob.from_string(keys.certificate_line(certificate))
        self.keys.append(_signer(pair))

    def _add_file(self, path: str, certificate: str) -> None:
        try:
            text, beside = _read(path), f"{path}-cert.pub"
            self._add(path, text, _read(beside) if Path(beside).exists() else certificate)
        except OSError as error:
            self.troubles.append(f"{error.filename} cannot be read: {error.strerror}")

    def _add_agent(self, path: str) -> None:
        if not path:
            self.troubles.append("the server has no ssh-agent: SSH_AUTH_SOCK is not set")
            return
        try:
            self._agent.settimeout(AGENT_SECONDS)
            self._agent.connect(path)
            agent = AgentSSH()
            # paramiko.Agent would take the address from this process's environment, and wait for ever.
            agent._connect(self._agent)  # type: ignore[attr-defined]
        except (OSError, paramiko.SSHException) as error:
            self.troubles.append(f"the ssh-agent at {path} does not answer: {error}")
            return
        held = sorted(agent.get_keys(), key=lambda key: "-cert-" not in key.name)
        self.keys += [_HeldKey(agent, key.blob) for key in held]
        if not held:
            self.troubles.append("the ssh-agent holds no key")


class _HeldKey(AgentKey):
    def asbytes(self) -> bytes:
        """paramiko would offer a certificate's key in place of the certificate."""
        return self.blob


def _read(path: str) -> str:
    with Path(path).open(encoding="utf-8", errors="replace") as file:
        return file.read(keys.LONGEST_TEXT + 1)


def _signer(pair: keys.KeyPair) -> paramiko.PKey:
    key = load_ssh_private_key(pair.private.encode(), None)
    if isinstance(key, rsa.RSAPrivateKey):
        return paramiko.RSAKey(key=key)
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return paramiko.ECDSAKey(vals=(key, key.public_key()))
    return paramiko.Ed25519Key(file_obj=io.StringIO(pair.private))

"""Checking host keys, and which hosts a login may use. paramiko's HostKeys lacks patterns, CAs and revocation."""

import base64
import hmac
import re
import time
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization

from sites.errors import SiteFault
from sites.shells.ssh.keys import fingerprint, load_certificate, public_line
from sites.shells.ssh.shell import Hop, SshAccess

AUTHORITY, REVOKED = "@cert-authority", "@revoked"
_LINE = re.compile(rf"\s*(?:({AUTHORITY}|{REVOKED})\s+)?([^\s#@]\S*)\s+(\S+)\s+(AAAA\S+)")


@dataclass(frozen=True)
class Entry:
    marker: str
    hosts: str
    # "TYPE BASE64"
    key: str

    def covers(self, name: str) -> bool:
        if self.hosts.startswith("|1|"):
            try:
                salt, digest = map(base64.b64decode, self.hosts[3:].split("|"))
            except ValueError:
                return False
            return hmac.digest(salt, name.encode(), "sha1") == digest
        matching = [each for each in self.hosts.lower().split(",") if _matches(each.removeprefix("!"), name)]
        return bool(matching) and not any(each.startswith("!") for each in matching)

    def names(self, host: str, port: int) -> bool:
        """Return whether the entry lists exactly this host and port, rather than a pattern."""
        name = _name(host, port)
        exact = self.hosts.startswith("|1|") or name in self.hosts.lower().split(",")
        return exact and self.marker != REVOKED and self.covers(name)


def read_entries(access: SshAccess) -> list[Entry]:
    text = access.host_keys
    if access.known_hosts:
        try:
            text += "\n" + Path(access.known_hosts).read_text(encoding="utf-8", errors="replace")
        except OSError as error:
            raise SiteFault(f"the known_hosts file {access.known_hosts} cannot be read: {error.strerror}") from None
    return parse_entries(text)


def parse_entries(text: str) -> list[Entry]:
    lines = filter(None, map(_LINE.match, text.replace("\ufeff", "").splitlines()))
    return [Entry(line[1] or "", line[2], f"{line[3]} {line[4]}") for line in lines]


class KnownHost:
    def __init__(self, entries: list[Entry], host: str, port: int) -> None:
        self.host = host.lower()
        self.name = _name(host, port)
        exact = [entry for entry in entries if entry.covers(self.name)]
        portless = [entry for entry in entries if entry.covers(self.host)]
        self.revoked = {entry.key for entry in exact + portless if entry.marker == REVOKED}
        # As in OpenSSH, entries without a port apply if none names the port.
        trusted = exact if any(entry.marker != REVOKED for entry in exact) else portless
        self.keys = {entry.key for entry in trusted if not entry.marker}
        self.authorities = {entry.key for entry in trusted if entry.marker == AUTHORITY}

    def rank(self, algorithm: str) -> int:
        """Rank a key algorithm, lowest first, so that the host is asked for a key that we can check."""
        if "-cert-" in algorithm:
            return 0 if self.authorities else 3
        kind = "ssh-rsa" if algorithm.startswith("rsa-") else algorithm
        return 1 if any(key.split()[0] == kind for key in self.keys) else 2

    def check(self, key: str, certificate_line: str = "") -> None:
        """Raise SiteFault unless the key, or its certificate, is trusted."""
        shown = f"{key.split()[0]} {fingerprint(key)}"
        certificate = load_certificate(certificate_line)
        authority = public_line(certificate.signature_key()) if certificate else ""
        if {key, authority, certificate_line} & self.revoked:
            raise SiteFault(f"the host key of {self.name} ({shown}) is revoked; tell the site's administrators")
        if key in self.keys:
            return
        if certificate and authority in self.authorities:
            if flaw := self._flaw(certificate):
                raise SiteFault(f"the host certificate of {self.name} ({shown}) {flaw}; tell the site's administrators")
            return
        if self.keys:
            raise SiteFault(
                f"the host key of {self.name} has changed to {shown}, so this may be another host. If the site confirms"
                f" that fingerprint, replace its line in host_keys or known_hosts with: {self.name} {key}"
            )
        raise SiteFault(
            f"the host key of {self.name} is not known: {shown}. If the site confirms that fingerprint,"
            f" add this line to host_keys or known_hosts: {self.name} {key}"
        )

    def _flaw(self, certificate: serialization.SSHCertificate) -> str:
        try:
            certificate.verify_cert_signature()
        except (InvalidSignature, ValueError):
            return "has a false signature"
        if certificate.type != serialization.SSHCertificateType.HOST or certificate.critical_options:
            return "is not one for a host"
        if not certificate.valid_after <= time.time() < certificate.valid_before:
            return "has expired, or is not yet valid"
        names = [name.decode(errors="replace").lower() for name in certificate.valid_principals]
        return "is for another host" if names and not any(_matches(name, self.host) for name in names) else ""


def _name(host: str, port: int) -> str:
    return host.lower() if port == 22 else f"[{host.lower()}]:{port}"


def _matches(pattern: str, name: str) -> bool:
    """Match a name against a pattern in which the brackets of [host]:port are literal."""
    return fnmatchcase(name, pattern.replace("[", "[[]"))


def check_allowed(own: SshAccess, usual: SshAccess) -> None:
    """Raise ValidationError unless the site (`usual`) lists the login's own hosts.

    This keeps users from making the server connect to arbitrary hosts.
    """
    # Imported here, because the keeper and the sftp tasks use this module and must not load Django.
    from django.core.exceptions import ValidationError

    (*jumps, last), (*usual_jumps, usual_last) = own.hops, usual.hops
    entries = parse_entries(usual.host_keys)

    def is_listed(hop: Hop) -> bool:
        return any(entry.names(hop.host, hop.port) for entry in entries)

    advice = "an administrator can allow it, by adding its key to the site's host_keys"
    if _address(last) in map(_address, usual_jumps) and _address(last) != _address(usual_last):
        raise ValidationError({"host": f"{last} is a jump host of the site, whose login host is {usual_last}"})
    if _address(last) != _address(usual_last) and not is_listed(last):
        raise ValidationError({"host": f"{last} is not the site's host, which is {usual_last}; {advice}"})
    if usual_jumps and [*map(_address, jumps)] != [*map(_address, usual_jumps)]:
        raise ValidationError(
            {"jump_hosts": f"the site is reached through {usual.jump_hosts}; only the user may differ"}
        )
    for hop in () if usual_jumps else jumps:
        if _address(hop) != _address(usual_last) and not is_listed(hop):
            raise ValidationError({"jump_hosts": f"{hop} is not one of the site's hosts; {advice}"})


def _address(hop: Hop) -> tuple[str, int]:
    return hop.host.lower(), hop.port

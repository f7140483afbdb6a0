"""The client's side of TLS. It is imported only for an https address, since `ssl` is slow to load."""

import ssl
import sys

from swifsite.client.cli.terminal import ask_secret
from swifsite.client.errors import ClientError


def context(cert: str, key: str, ca: str) -> ssl.SSLContext:
    """Make the TLS context. `ca` replaces the system's authorities, and `key` defaults to `cert`."""
    if key and not cert:
        raise ClientError(f"the key {key} needs its certificate")
    if ca:
        _check(ca, b"CERTIFICATE-----", "certificate")
    try:
        tls = ssl.create_default_context(cafile=ca or None)
    except OSError:
        raise ClientError(f"{ca} holds a damaged certificate") from None
    if cert:
        _check(cert, b"CERTIFICATE-----", "certificate")
        _check(key or cert, b"PRIVATE KEY-----", "private key", "" if key else "; name one with -key or SWIF_KEY")
        _load_certificate(tls, cert, key or cert)
    return tls


def _check(path: str, mark: bytes, what: str, hint: str = "") -> None:
    """Check a PEM file first, since OpenSSL's errors name neither the file nor the fault."""
    try:
        with open(path, "rb") as file:
            if mark not in file.read(10**6):
                raise ClientError(f"{path} holds no {what} in PEM form{hint}")
    except OSError as error:
        raise ClientError(f"{path} cannot be read: {error.strerror}") from None


def _load_certificate(tls: ssl.SSLContext, cert: str, key: str) -> None:
    asked = False

    def passphrase() -> str:
        nonlocal asked
        if not sys.stdin or not sys.stdin.isatty():
            raise ClientError(f"{key} is encrypted, and there is no terminal at which to ask for its passphrase")
        asked = True
        return ask_secret(f"Passphrase for {key}: ")

    try:
        tls.load_cert_chain(cert, key, passphrase)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise ClientError(f"{key} is not the key of the certificate {cert}") from None
        if asked:
            raise ClientError(f"that is not the passphrase of {key}") from None
        raise ClientError(f"the certificate {cert} or its key cannot be used: {error.reason or 'damaged'}") from None

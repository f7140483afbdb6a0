"""Parsing ssh keys and certificates as people paste them. Bad input raises a ValueError that quotes no secret."""

import base64
import hashlib
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime

from cryptography.exceptions import InvalidSignature, InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

LONGEST_TEXT = 64 * 1024
LEAST_RSA_BITS = 2048
_PRIVATE_KEY = re.compile(r"-----BEGIN ((?:[A-Z]+ )?PRIVATE KEY)-----(.*?)-----END \1-----", re.DOTALL)
_PEM_HEADER = re.compile(r"Proc-Type: *4,ENCRYPTED|DEK-Info: *[\w-]+,[0-9A-Fa-f]+")
_PUBLIC_LINE = re.compile(r"(?<!\S)((?:ssh|ecdsa|sk)-[\w@.-]+)\s+(AAAA[A-Za-z0-9+/]+=*)(?!\S)")
_CERTIFICATE = "-cert-v01@openssh.com"
_UNREADABLE = (ValueError, TypeError, IndexError, InvalidTag, UnsupportedAlgorithm)


@dataclass(frozen=True)
class KeyPair:
    """Both keys are in OpenSSH's format. The private key has no passphrase."""

    private: str = field(repr=False)
    public: str


def new_pair(comment: str) -> KeyPair:
    return _pair(ed25519.Ed25519PrivateKey.generate(), comment)


def read_key(text: str, passphrase: str = "") -> KeyPair:
    """Parse an ed25519, ecdsa or rsa private key, in OpenSSH's format or PEM."""
    text = _cleaned(text)
    if not (found := _PRIVATE_KEY.search(text)):
        raise ValueError(_why_not_a_key(text))
    label, body = found.groups()
    if headers := "\n".join(_PEM_HEADER.findall(body)):
        headers += "\n\n"
    lines = "\n".join(re.findall(r".{1,64}", "".join(_PEM_HEADER.sub("", body).split())))
    key = _load(f"-----BEGIN {label}-----\n{headers}{lines}\n-----END {label}-----\n", passphrase)
    if isinstance(key, rsa.RSAPrivateKey) and key.key_size < LEAST_RSA_BITS:
        raise ValueError(f"this rsa key has {key.key_size} bits, and needs at least {LEAST_RSA_BITS}")
    if isinstance(key, ed25519.Ed25519PrivateKey | rsa.RSAPrivateKey) or (
        isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name in ("secp256r1", "secp384r1", "secp521r1")
    ):
        return _pair(key)
    raise ValueError("this kind of key cannot be used: give an ed25519, ecdsa or rsa key")


def read_certificate(text: str, public: str) -> datetime | None:
    """Check a user certificate against its public key. Return when it expires, or None for never."""
    if (certificate := load_certificate(text)) is None:
        raise ValueError("this is not an ssh certificate: give the whole of the file whose name ends in -cert.pub")
    try:
        certificate.verify_cert_signature()
    except InvalidSignature:
        raise ValueError("the certificate is damaged: its signature does not fit") from None
    if certificate.type != serialization.SSHCertificateType.USER:
        raise ValueError("this is a host's certificate, not a user's")
    certified = fingerprint(public_line(certificate.public_key()))
    if certified != fingerprint(public):
        raise ValueError(f"the certificate is for another key: {certified}, not {fingerprint(public)}")
    if certificate.valid_before >= datetime(9999, 1, 1, tzinfo=UTC).timestamp():
        return None
    return datetime.fromtimestamp(certificate.valid_before, UTC)


def load_certificate(text: str) -> serialization.SSHCertificate | None:
    """Return the certificate in the text, unverified, or None if there is none that can be parsed."""
    try:
        found = serialization.load_ssh_public_identity(certificate_line(text).encode())
    except _UNREADABLE:
        return None
    return found if isinstance(found, serialization.SSHCertificate) else None


def certificate_line(text: str) -> str:
    """Return the certificate in the text, or "". Some sites put it in one file with the private key."""
    lines = _PUBLIC_LINE.findall(_cleaned(text))
    return next((f"{kind} {data}" for kind, data in lines if kind.endswith(_CERTIFICATE)), "")


def public_line(key: serialization.SSHCertPublicKeyTypes) -> str:
    return key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def fingerprint(public: str) -> str:
    """Return the fingerprint that `ssh-keygen -l` shows."""
    found = _PUBLIC_LINE.search(_cleaned(public))
    if not found or len(found[2]) % 4:
        raise ValueError("this is not an ssh public key")
    return "SHA256:" + base64.b64encode(hashlib.sha256(base64.b64decode(found[2])).digest()).decode().rstrip("=")


def _cleaned(text: str) -> str:
    if len(text) > LONGEST_TEXT:
        raise ValueError(f"this is too long for a key or a certificate: the limit is {LONGEST_TEXT} characters")
    return re.sub("[\ufeff\u200b]", "", text).replace("\xa0", " ")


def _why_not_a_key(text: str) -> str:
    if "PuTTY-User-Key-File" in text:
        return "this is a PuTTY key: export it from PuTTYgen as an OpenSSH key"
    if "PRIVATE KEY-----" in text:
        return "the private key is cut short: give all of it, from its BEGIN line to its END line"
    if certificate_line(text):
        return "this is a certificate: give the private key, the file without -cert.pub"
    if _PUBLIC_LINE.search(text) or "PUBLIC KEY" in text:
        return "this is a public key: give the private key, the file without .pub"
    return "this is not a private key in OpenSSH's form or PEM"


def _load(block: str, passphrase: str) -> object:
    openssh = block.startswith("-----BEGIN OPENSSH")
    load = serialization.load_ssh_private_key if openssh else serialization.load_pem_private_key
    try:
        return load(block.encode(), None)
    except TypeError:
        # Both loaders raise TypeError when they need a passphrase.
        if not passphrase:
            raise ValueError("the key has a passphrase, and none was given") from None
    except _UNREADABLE:
        raise ValueError("the private key is damaged, or is not an ed25519, ecdsa or rsa key") from None
    try:
        return load(block.encode(), passphrase.encode())
    except _UNREADABLE:
        raise ValueError("the passphrase is wrong") from None


def _pair(
    key: ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey, comment: str = ""
) -> KeyPair:
    private = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, serialization.NoEncryption())
    return KeyPair(private.decode(), " ".join([public_line(key.public_key()), *comment.split()]))

"""When logins' ssh certificates expire, and when to warn their users."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, SSHCertificate
from cryptography.hazmat.primitives.serialization import load_ssh_public_identity as load_identity
from django.db.models import F
from django.utils import timezone

from sites.logins.access import read_small
from sites.models import Login
from sites.shells.ssh import keys

# The warning comes when this share of a certificate's life is left, but no earlier than LONGEST_NOTICE.
LAST_SHARE = 0.25
LONGEST_NOTICE = timedelta(days=14)


def changed_on_disk() -> dict[Login, datetime | None]:
    """Return the new expiry of each login whose FILE-cert.pub has been replaced."""
    logins = Login.objects.filter(method=Login.Method.SSH, user__owns_server=True).exclude(key_file="")
    found = {login: of_login(login) for login in logins.select_related("site")}
    return {login: expires_at for login, expires_at in found.items() if expires_at != login.expires_at}


def of_login(login: Login) -> datetime | None:
    """Return when the certificate expires. If it cannot be read here, return the recorded time."""
    try:
        if login.key_file and not (login.site.reachable_from_here and Path(login.key_file).is_file()):
            return login.expires_at
        text = _text(login)
        if (certificate := _load(text)) is None:
            return None
        return keys.read_certificate(
            text, certificate.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
        )
    except (OSError, ValueError):
        return login.expires_at


def due_for_warning() -> list[Login]:
    now = timezone.now()
    soon = Login.objects.filter(method=Login.Method.SSH, user__is_active=True, expires_at__lte=now + LONGEST_NOTICE)
    unwarned = soon.exclude(warned_of=F("expires_at")).select_related("site", "user")
    return [
        login
        for login in unwarned
        if login.expires_at and login.expires_at - now <= (login.expires_at - _issued_at(login)) * LAST_SHARE
    ]


def _issued_at(login: Login) -> datetime:
    try:
        certificate = _load(_text(login))
        return datetime.fromtimestamp(certificate.valid_after, UTC) if certificate else login.created_at
    except (OSError, ValueError, OverflowError):
        return login.created_at


def _text(login: Login) -> str:
    path = f"{login.key_file}-cert.pub"
    return read_small(path) if login.key_file and Path(path).exists() else login.certificate


def _load(text: str) -> SSHCertificate | None:
    """None if there is no text. One that is being rewritten, or is damaged, raises ValueError."""
    if not text:
        return None
    try:
        certificate = load_identity(keys.certificate_line(text).encode())
    except UnsupportedAlgorithm as error:
        raise ValueError(str(error)) from None
    assert isinstance(certificate, SSHCertificate)
    return certificate

"""When logins' ssh certificates expire, and when to warn their users."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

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
        if (certificate := keys.load_certificate(text := _text(login))) is None:
            # The file may be damaged, or in the middle of being rewritten.
            return login.expires_at if text else None
        return keys.read_certificate(text, keys.public_line(certificate.public_key()))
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
        certificate = keys.load_certificate(_text(login))
        return datetime.fromtimestamp(certificate.valid_after, UTC) if certificate else login.created_at
    except (OSError, ValueError, OverflowError):
        return login.created_at


def _text(login: Login) -> str:
    path = f"{login.key_file}-cert.pub"
    return read_small(path) if login.key_file and Path(path).exists() else login.certificate

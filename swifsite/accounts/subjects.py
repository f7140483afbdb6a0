"""Certificate subjects in the form of RFC 2253, as nginx passes them: UID=alice,O=Example Lab,C=US."""

import re

from django.core.exceptions import ValidationError

# OpenSSL escapes every byte that is not printable ASCII.
ATTRIBUTE = r"([A-Za-z0-9.-]+)=((?:\\[ -~]|(?![,+\\])[ -~])*)"
SUBJECT = re.compile(rf"{ATTRIBUTE}(?:[,+]{ATTRIBUTE})*")


def validate(subject: str) -> None:
    if not SUBJECT.fullmatch(subject) or subject.startswith("subject="):
        raise ValidationError("must be in the form of RFC 2253, such as CN=Some Name,O=Example Lab,C=US")


def values(subject: str, attribute: str) -> list[str]:
    if not SUBJECT.fullmatch(subject):
        return []
    return [_unescape(value) for name, value in re.findall(ATTRIBUTE, subject) if name.lower() == attribute.lower()]


def _unescape(value: str) -> str:
    def byte(escape: re.Match[bytes]) -> bytes:
        return bytes.fromhex(escape[1].decode()) if escape[1] else escape[2]

    return re.sub(rb"\\(?:([0-9A-Fa-f]{2})|(.))", byte, value.encode()).decode(errors="replace")

"""Finding or creating the account for a name from a CAS server or a certificate."""

from django.conf import settings
from django.contrib.auth.hashers import make_password
from django.core.exceptions import ValidationError
from django.db.models.functions import Lower

from swifsite.accounts.models import User


class Refused(Exception):
    """The message is one line, for the person who tried to sign in."""


def account_named(name: str, email: str = "") -> User:
    user = User.objects.filter(username=name).first() or _create(name, email)
    # Otherwise a CAS user called root, or named like a production account, would get that account.
    if not user.single_sign_on:
        raise Refused(f"the account {name} is not open to single sign-on; if it is yours, an admin can open it")
    return active(user)


def active(user: User) -> User:
    if not user.is_active:
        raise Refused(f"the account {user} has been deactivated")
    return user


def _create(name: str, email: str) -> User:
    if not _is_valid("username", name) or name != User.normalize_username(name):
        raise Refused(f"{name[:150]!r} cannot be a user name here, which holds only letters, digits and @ . + - _")
    if settings.SWIF_NEW_USER_TIER == "none":
        raise Refused(f"there is no account named {name}; ask an admin for one")
    if twin := User.objects.alias(lower=Lower("username")).filter(lower=name.lower()).exclude(username=name).first():
        raise Refused(f"the name {name} differs only in case from that of the account {twin}")
    defaults = {
        "tier": settings.SWIF_NEW_USER_TIER,
        "single_sign_on": True,
        "email": email if _is_valid("email", email) else "",
        "password": make_password(None),
    }
    return User.objects.get_or_create(username=name, defaults=defaults)[0]


def _is_valid(field: str, value: str) -> bool:
    try:
        User._meta.get_field(field).clean(value, None)  # type: ignore[union-attr]
    except ValidationError:
        return False
    return True

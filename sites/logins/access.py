"""Checks of a login's settings, which the admin, the API and the sites file share."""

from pathlib import Path

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import ProtectedError

from sites.logins import sudo
from sites.models import REMOVED, Login, Site
from sites.shells.ssh import keys

Method = Login.Method


def methods_at(site: Site) -> list[str]:
    """Return the login methods that the site allows. Local ones must not stand in for a remote host."""
    if not site.host:
        return [Method.SERVER, Method.SUDO]
    return [Method.SSH] if site.is_remote else [Method.SSH, Method.SUDO]


def check(login: Login) -> None:
    """Raise ValidationError, by field, if the login's settings are not allowed."""
    site = login.site
    owners_only = {"method": login.method == Method.SERVER, "key_file": login.key_file, "agent": login.agent}
    for field, is_used in owners_only.items():
        if is_used and not login.user.owns_server:
            raise ValidationError({field: "this is only for the server's owner"})
    if login.method not in methods_at(site):
        why = f"is reached through ssh to {site.host}" if site.host else "has no host for ssh"
        raise ValidationError({"method": f"{site} {why}"})
    if login.method != Method.SERVER and not login.unix_name:
        raise ValidationError({"unix_name": "is required"})
    if login.method == Method.SUDO:
        try:
            sudo.check_name(login.unix_name)
        except ValidationError as error:
            raise ValidationError({"unix_name": error}) from None
    if login.method == Method.SSH:
        login.hosts()
    if login.method == Method.SSH and login.key_file and site.reachable_from_here:
        try:
            keys.read_key(read_small(login.key_file))
        except (OSError, ValueError) as error:
            raise ValidationError({"key_file": f"{login.key_file}: {_why_unusable(error)}"}) from None


def _why_unusable(error: OSError | ValueError) -> str:
    if isinstance(error, OSError):
        return str(error.strerror)
    if "passphrase" in str(error):
        return "it has a passphrase, which the server cannot type; add it to ssh-agent, and set agent in its place"
    return str(error)


def read_small(path: str) -> str:
    """Read a key or a certificate, stopping just past the length that keys.py accepts."""
    if Path(path).exists() and not Path(path).is_file():
        raise ValueError("it is not a file")
    with Path(path).open(encoding="utf-8", errors="replace") as file:
        return file.read(keys.LONGEST_TEXT + 1)


def default_known_hosts(site: Site) -> None:
    if site.host and not (site.known_hosts or site.host_keys):
        site.known_hosts = str(Path("~/.ssh/known_hosts").expanduser())


def leave_this_host(site: Site) -> None:
    """End the logins that would still run on the server's host, now that the site has another."""
    for login in site.logins.exclude(method__in=[*methods_at(site), REMOVED]) if site.host else ():
        try:
            with transaction.atomic():
                login.delete()
        except ProtectedError:
            # Attempts refer to the login, so it stays, blocked until its user gives it a key.
            site.logins.filter(id=login.id).update(method=Method.SSH, by_rule=False)

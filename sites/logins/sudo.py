"""Who gets a sudo login, and as which Unix user. An administrator decides, by hand or by a site's `sudo_name`."""

import posixpath
import pwd

from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import ProtectedError, QuerySet

from sites import signals
from sites.errors import SiteFault
from sites.loops import leases
from sites.models import DEFAULT, REMOVED, Lease, Login, Site, validators
from sites.shells.sudo import other_account
from sites.users import User


def check_name(unix_name: str) -> None:
    """Raise ValidationError unless a sudo login may have this Unix name."""
    validators.validate_unix_name(unix_name)
    try:
        other_account(unix_name)
    except SiteFault as fault:
        raise ValidationError(str(fault)) from None


def apply_rule(site: Site | None = None, user: User | None = None) -> None:
    """Make, change and retire the logins that sites' `sudo_name` gives. Default: at every site, for every user."""
    # Read the rows again, since the caller's objects may have unsaved changes.
    sites = Site.objects.filter(**{"id": site.id} if site else {})
    users = get_user_model().objects.filter(**{"id": user.id} if user else {})
    for each in sites:
        logins = {login.user_id: login for login in each.logins.filter(name=DEFAULT, user__in=users)}
        concerned = users if each.sudo_name else users.filter(logins__site=each, logins__by_rule=True)
        given = _given_by_hand(each)
        if changed := [person.id for person in concerned if _apply(each, person, logins.get(person.id), given)]:
            leases.retry(Lease.objects.filter(user_id__in=changed))
            signals.places_changed.send(Login, user_ids=changed)


def _given_by_hand(site: Site) -> set[str]:
    """Return the Unix users that an administrator has assigned by hand. The rule skips them."""
    by_hand = site.logins.filter(name=DEFAULT, method=Login.Method.SUDO, by_rule=False)
    return {account.pw_name for name in by_hand.values_list("unix_name", flat=True) if (account := _account(name))}


def _apply(site: Site, user: User, login: Login | None, given: set[str]) -> bool:
    """Apply the site's rule to one user, and return whether anything changed."""
    if login and login.method != REMOVED and not login.by_rule:
        return False
    # Use the exact user name, since its slug may be another account's name.
    name = "" if user.owns_server else site.sudo_name.replace("{user}", user.get_username())
    account = _account(name)
    if account is None and login and name and login.unix_name == name:
        # The directory service may be down, or the site on another host. The shell looks again at each use.
        return False
    if account is None or name in given or not _is_a_person(account, name, site.sudo_min_uid):
        return bool(login and login.by_rule and _retire(login))
    values = {"method": Login.Method.SUDO, "unix_name": name, "by_rule": True}
    if login is None:
        return Login.objects.get_or_create(user=user, site=site, name=DEFAULT, defaults=values)[1]
    return login.unix_name != name and bool(_unless_changed(login).update(**values))


def _account(name: str) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(name)
    except (KeyError, ValueError):
        return None


def _is_a_person(account: pwd.struct_passwd, name: str, min_uid: int) -> bool:
    try:
        check_name(name)
        # A directory service may take Alice and alice@lab for alice, and one uid may have several names.
        is_exact = pwd.getpwuid(account.pw_uid).pw_name == name
    except (ValidationError, KeyError):
        return False
    # Services such as nobody and slurm have high uids too.
    return is_exact and account.pw_uid >= min_uid and posixpath.basename(account.pw_shell) not in ("nologin", "false")


def _unless_changed(login: Login) -> QuerySet[Login]:
    """Select the login, unless an administrator has changed it since it was read."""
    return Login.objects.filter(id=login.id, method=login.method, by_rule=login.by_rule)


def _retire(login: Login) -> bool:
    """Delete the login, or mark it as removed if attempts refer to it."""
    try:
        with transaction.atomic():
            return bool(_unless_changed(login).delete()[0])
    except ProtectedError:
        return bool(_unless_changed(login).update(method=REMOVED, unix_name="", by_rule=False))

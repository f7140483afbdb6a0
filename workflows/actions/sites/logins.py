"""Add, change, test and remove a user's logins. Nothing here returns, records or prints a secret."""

from contextlib import suppress
from dataclasses import dataclass, field

from django.core.exceptions import PermissionDenied
from django.db import IntegrityError, transaction
from django.db.models import ProtectedError, QuerySet
from django.utils import timezone
from django.views.decorators.debug import sensitive_variables

from sites.db import encryption
from sites.db.bulk import delete_rows
from sites.errors import SiteFault
from sites.logins import access, connections, expiry, sudo
from sites.models import DEFAULT, REMOVED, Login, Site
from sites.selftest import SHELL_SECONDS
from sites.shells import call, library
from sites.shells.ssh import keys
from sites.users import User
from transfers import queue
from transfers.models import Disk, Spooled, StagedCopy, Transfer
from workflows.actions.idempotency import ANY_TIME, Once
from workflows.actions.sites import in_use
from workflows.errors import Invalid, NameTaken, NotFound
from workflows.models import Attempt, Stray, Workflow
from workflows.permissions import Right, may, require

Method = Login.Method

MAX_KEY = keys.LONGEST_TEXT
MAX_PASSPHRASE = 1024
_NO_KEY = {"sealed_key": "", "public_key": "", "certificate": "", "key_file": "", "agent": False, "expires_at": None}
# Once these are cleared, connections.watch closes the login's connection.
_NOT_SSH = {"host": "", "jump_hosts": "", "interactive": False, "kept_on": "", "kept_since": None}


@dataclass(frozen=True)
class Changes:
    """Changes to a login. What is left out stays as it is. A new login defaults to ssh, with a new key pair."""

    method: str = ""
    unix_name: str = ""
    key: str = field(default="", repr=False)
    passphrase: str = field(default="", repr=False)
    generate_key: bool = False
    # The user signs in with only a password or a code.
    no_key: bool = False
    # "" removes the certificate. It is left out of the repr, since some sites put the key in the same file.
    certificate: str | None = field(default=None, repr=False)
    # "" means the site's own.
    host: str | None = None
    jump_hosts: str | None = None
    # Only the server's owner may use these two.
    key_file: str = ""
    agent: bool = False


@dataclass(frozen=True)
class Tested:
    works: bool
    # The Unix user and the host that were reached, or the reason for the failure.
    detail: str


def existing() -> QuerySet[Login]:
    return Login.objects.exclude(method=REMOVED).select_related("site", "user")


def of(user: User, owner: User) -> QuerySet[Login]:
    require(user, Right.SEE_LOGINS, owner)
    return existing().filter(user=owner).order_by("site__name", "name")


def may_change(user: User, login: Login) -> bool:
    return may(user, Right.MANAGE_LOGINS, login.user) and not _reserved(user, login)


def fingerprint(login: Login) -> str:
    return login.public_key and keys.fingerprint(login.public_key)


@sensitive_variables()
def add(user: User, owner: User, site: Site, name: str, changes: Changes, once: Once = ANY_TIME) -> Login:
    require(user, Right.MANAGE_LOGINS, owner)
    name = name or DEFAULT
    pair = _read_key(changes)
    taken = NameTaken(f"{owner} already has a login named {name} at {site}; change that one, or give another name")

    def work() -> int:
        named = Login.objects.filter(user=owner, site=site, name=name)
        login = named.select_for_update().first() or Login(user=owner, site=site, name=name, method=REMOVED)
        if login.method != REMOVED:
            raise taken
        _store(user, login, changes, pair)
        return login.id

    try:
        return _changed(once.do(work))
    except IntegrityError:
        raise taken from None


@sensitive_variables()
def modify(user: User, login: Login, changes: Changes, once: Once = ANY_TIME) -> Login:
    _require_change(user, login)
    if changes == Changes():
        raise Invalid("say what to change: the Unix name, the key, the certificate or the hosts")
    pair = _read_key(changes)

    def work() -> int:
        current = _locked(login)
        _require_change(user, current)
        # A server login has an empty unix_name.
        if changes.unix_name.strip() not in ("", current.unix_name) or (
            changes.method == Method.SERVER and current.unix_name
        ):
            leave_unix_user(current)
        _store(user, current, changes, pair)
        return current.id

    return _changed(once.do(work))


def check_removal(user: User, login: Login) -> None:
    _require_change(user, login)
    if login.by_rule and login.site.sudo_name:
        raise Invalid(f"the sudo_name of {login.site} gives everyone this login, and would make it again")
    naming = Workflow.objects.filter(owner=login.user, login=login.name)
    _require_idle(login, "is in use", in_use.live_work(login) or in_use.asked_for(naming, login.site))


def remove(user: User, login: Login) -> None:
    _require_change(user, login)
    with transaction.atomic():
        check_removal(user, current := _locked(login))
        _forget_files(current)
        row = Login.objects.filter(id=login.id)
        try:
            row.delete()
        except ProtectedError:
            row.update(method=REMOVED, unix_name="", **_NO_KEY, **_NOT_SSH, by_rule=False)
    if current.kept_on:
        with suppress(SiteFault, OSError):
            connections.disconnect(current)
    in_use.retry_work([login.user_id], Login.objects.filter(id=login.id))


def leave_unix_user(login: Login) -> None:
    """Forget the login's files, or refuse if it is busy. Call this in the transaction that changes its user."""
    _require_idle(login, "cannot become another Unix user", in_use.live_work(login))
    _forget_files(login)


def test(user: User, login: Login) -> Tested:
    """Check that the login can connect. Nothing is left at the site."""
    require(user, Right.MANAGE_LOGINS, login.user)
    if not login.site.reachable_from_here:
        return Tested(False, f"only {login.site.pinned_to} may reach {login.site}, and this is not that host")
    try:
        connections.forget_refusals(login)
        replies = login.shell().ask(library("sites.selftest", "selftest.sh"), [call("introduce")], SHELL_SECONDS)
    except (SiteFault, OSError) as fault:
        return Tested(False, str(fault))
    if [len(reply) for reply in replies] != [4]:
        return Tested(False, "the shell's reply was garbled")
    # The fault that blocked the login may have been cured, so its loops need not wait out their back-off.
    in_use.retry_work([login.user_id], Login.objects.none())
    return Tested(True, f"connected as {replies[0][0][:100]} on {replies[0][1][:255]}")


def _reserved(user: User, login: Login) -> str:
    """Return why the user may not make or change a login of this kind, or "" if they may."""
    if login.method == Method.SUDO and not may(user, Right.CONFIGURE):
        return "only an administrator makes or changes a sudo login"
    if (login.method == Method.SERVER or login.key_file or login.agent) and not (
        user.owns_server and login.user_id == user.id
    ):
        return "the server's own Unix user, key files and ssh-agent are for its owner alone"
    return ""


def _require_change(user: User, login: Login) -> None:
    require(user, Right.MANAGE_LOGINS, login.user)
    if reason := _reserved(user, login):
        raise PermissionDenied(reason)


def _locked(login: Login) -> Login:
    if (current := Login.objects.exclude(method=REMOVED).select_for_update().filter(id=login.id).first()) is None:
        raise NotFound(f"the login {login} has been removed")
    return current


def _changed(login_id: int) -> Login:
    if (login := existing().filter(id=login_id).first()) is None:
        raise NotFound("the login has since been removed")
    if login.method == Method.SUDO:
        sudo.apply_rule(site=login.site)
    in_use.retry_work([login.user_id], Login.objects.filter(id=login_id))
    return existing().get(id=login_id)


def _require_idle(login: Login, refusal: str, work: str) -> None:
    # A login that no longer works would never finish cleaning up.
    leftovers = [
        login.attempts.filter(cleanup_due=True),
        *(model.objects.filter(login=login) for model in (Stray, Spooled)),
    ]
    if not work and not login.blocked_lease() and any(rows.exists() for rows in leftovers):
        work = "its files are still being removed; try again in a moment"
    if work:
        raise Invalid(f"the login {login} {refusal}: {work}")


def _forget_files(login: Login) -> None:
    """Forget the login's files at the site, which are out of reach now, so that no quota or job waits on them."""
    Attempt.objects.filter(login=login, cleaned=False).update(cleaned=True, cleanup_due=False)
    queue.lock(login.user_id)
    Transfer.objects.filter(copy__login=login).update(copy=None)
    Transfer.objects.filter(login=login, takes_room=True).update(takes_room=False)
    for model in (Stray, Spooled, StagedCopy, Disk):
        delete_rows(model.objects.filter(login=login))


@sensitive_variables()
def _read_key(changes: Changes) -> keys.KeyPair | None:
    """Check and decrypt the key. Decrypting is slow by design, so call this before taking any lock."""
    if sum(map(bool, (changes.key, changes.generate_key, changes.no_key, changes.key_file, changes.agent))) > 1:
        raise Invalid("give a key, or have one generated, but only one way to sign in")
    if changes.passphrase and not changes.key:
        raise Invalid("a passphrase goes with a key")
    if len(changes.passphrase) > MAX_PASSPHRASE:
        raise Invalid(f"the passphrase is longer than {MAX_PASSPHRASE} characters")
    try:
        return keys.read_key(changes.key, changes.passphrase) if changes.key else None
    except ValueError as error:
        raise Invalid(f"key: {error}") from None


@sensitive_variables()
def _store(user: User, login: Login, changes: Changes, pair: keys.KeyPair | None) -> None:
    new_credentials = bool(pair or changes.generate_key or changes.key_file or changes.agent)
    login.method = changes.method or login.method or Method.SSH
    login.unix_name, login.by_rule = changes.unix_name.strip() or login.unix_name, False
    if login.method != Method.SSH or changes.key_file or changes.agent or changes.no_key:
        vars(login).update(_NO_KEY, key_file=changes.key_file, agent=changes.agent)
    if login.method != Method.SSH:
        vars(login).update(_NOT_SSH)
    elif changes.no_key or ((new_credentials or changes.certificate) and not login.kept_on):
        # A new key or certificate may be enough without prompts, so it is tried first.
        login.interactive, login.kept_since = changes.no_key, login.kept_since if login.kept_on else None
    _set_hosts(login, changes)
    _require_change(user, login)
    if login.method == Method.SERVER:
        if changes.unix_name:
            raise Invalid("a server login is always the server's own Unix user")
        login.unix_name = ""
    elif login.method == Method.SSH and not login.site.host:
        raise Invalid(f"{login.site} has no host to reach by ssh; an administrator gives logins there")
    with in_use.as_invalid():
        login.clean_fields()
        access.check(login)
    if login.method == Method.SSH:
        _set_ssh(login, changes, pair)
    elif new_credentials or changes.certificate:
        raise Invalid(f"a {login.method} login takes no key and no certificate")
    if login.method == Method.SUDO and login.name == DEFAULT:
        # The site's rule will end its login for a Unix user that is now given by hand.
        for other in login.site.logins.filter(by_rule=True, unix_name=login.unix_name).exclude(user=login.user):
            leave_unix_user(other)
    if login.key_file:
        login.expires_at = expiry.of_login(login)
    login.save()


def _set_hosts(login: Login, changes: Changes) -> None:
    """Store only the hosts that differ from the site's, so that the rest follow the site's settings."""
    if (changes.host or changes.jump_hosts) and login.method != Method.SSH:
        raise Invalid(f"a {login.method} login takes no hosts")
    if changes.host is not None:
        login.host = ""
        login.host = "" if changes.host.lower().removesuffix(":22") == login.address.lower() else changes.host
    if changes.jump_hosts is not None:
        login.jump_hosts = "" if changes.jump_hosts == login.site.jump_hosts else changes.jump_hosts


@sensitive_variables()
def _set_ssh(login: Login, changes: Changes, pair: keys.KeyPair | None) -> None:
    if changes.generate_key or not (pair or login.sealed_key or login.key_file or login.agent or login.interactive):
        pair = keys.new_pair(f"swif:{login.user.get_username()}")
    if pair:
        if keys.fingerprint(pair.public) != fingerprint(login):
            vars(login).update(_NO_KEY, public_key=pair.public)
        login.sealed_key = encryption.seal(pair.private)
    try:
        certificate = changes.certificate
        if certificate is None:
            certificate = keys.certificate_line(changes.key) or None
        if certificate is not None:
            _set_certificate(login, certificate)
    except ValueError as error:
        raise Invalid(f"certificate: {error}") from None


@sensitive_variables()
def _set_certificate(login: Login, text: str) -> None:
    if text and not login.public_key:
        raise ValueError("this login has no key of its own for it to certify")
    login.expires_at = keys.read_certificate(text, login.public_key) if text else None
    if login.expires_at and login.expires_at <= timezone.now():
        raise ValueError(f"it expired at {login.expires_at:%Y-%m-%d %H:%M} UTC")
    login.certificate = keys.certificate_line(text)

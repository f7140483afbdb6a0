"""Applying a [sites.NAME] table, with its storage, logins and default rules."""

import os
import pwd
import shlex
from collections.abc import Sequence
from pathlib import Path

from django.core.exceptions import ValidationError

from sites.logins import access, expiry, sudo
from sites.models import DEFAULT, Login, Site, Storage
from swifsite.accounts.models import User
from swifsite.client import ClientError
from swifsite.client.arguments import Command
from swifsite.client.swif2.rules import RULE, rule_from
from swifsite.config.tables import ConfigError, Table, about, explain, fill, holds_tables, own_fields, store
from workflows.actions.rules import set_defaults
from workflows.actions.sites.changes import changing
from workflows.errors import Invalid
from workflows.formats import rules

# The keys of a site's table that make the owner's login, and the fields that they set.
LOGIN_KEYS = {"user": "unix_name", "key": "key_file", "agent": "agent"}
SITE_PARTS = ["rules", "storage", "sudo"]
# In these, ~/ is the server's home directory. SITE_DIRECTORIES are expanded only at a site with no host.
SERVER_FILES = ["key", "known_hosts"]
SITE_DIRECTORIES = ["root", "logs", "images", "results", "spool", "tape_stubs", "tape_cache"]


def apply(name: str, table: Table) -> tuple[Site, bool]:
    site = Site.objects.filter(name=name).first() or Site(name=name)
    is_new = site.id is None
    has_host = table.get("host", site.host)
    table = _with_home(table, SERVER_FILES if has_host else SERVER_FILES + SITE_DIRECTORIES)
    parts = {key: table.pop(key) for key in SITE_PARTS if key in table}
    login = {key: table.pop(key) for key in LOGIN_KEYS if key in table}
    with about(f"site {name}"):
        fill(site, table, own_fields(site), other_keys=[*LOGIN_KEYS, *SITE_PARTS])
        access.default_known_hosts(site)
        site.full_clean()
        with changing(site):
            site.save()
            if login:
                _owners_login(site, login)
            if not holds_tables(storages := parts.get("storage", {})):
                raise ConfigError("storage: expected one table [sites.NAME.storage.STORAGE] for each")
            for each, settings in storages.items():
                with about(f"storage {each}"):
                    _storage(site, each, _with_home(settings, [] if has_host else SITE_DIRECTORIES))
            with about("sudo"):
                _sudo_logins(site, parts.get("sudo", {}))
            if "rules" in parts:
                with about("rules"):
                    set_defaults(site, read_rules(parts["rules"]))
    return site, is_new


def _owners_login(site: Site, table: Table) -> None:
    if not site.host:
        raise ConfigError(f"{next(iter(table))}: is for ssh, so the site needs a host")
    login = _login(site, User.objects.get(owns_server=True), Login.Method.SSH)
    had_key = bool(login.key_file or login.agent or login.sealed_key)
    fill(login, table, LOGIN_KEYS)
    login.unix_name = login.unix_name or pwd.getpwuid(os.getuid()).pw_name
    if login.key_file or login.agent or login.sealed_key:
        # A first key may make the user's answers unnecessary.
        login.interactive &= had_key or bool(login.kept_on)
    elif table.get("key") == "" or login.interactive:
        login.interactive = True
    else:
        raise ConfigError('key: is required, such as "~/.ssh/id_ed25519", or "" for none, unless agent = true')
    try:
        login.full_clean()
        access.check(login)
    except ValidationError as error:
        raise ConfigError(explain(error, {field: key for key, field in LOGIN_KEYS.items()})) from None
    login.expires_at = expiry.of_login(login)
    login.save()


def _sudo_logins(site: Site, names: object) -> None:
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        raise ConfigError('expected lines such as ACCOUNT = "UNIX_NAME"; put quotes around a name that has a dot')
    for account, unix_name in names.items():
        if (user := User.objects.filter(username=account).first()) is None:
            raise ConfigError(
                f"there is no account {account!r}; make it with: swifsite add-user {shlex.quote(account)}"
            )
        login = _login(site, user, Login.Method.SUDO)
        login.unix_name = unix_name
        try:
            access.check(login)
        except ValidationError as error:
            raise ConfigError(f"{account}: {error.messages[0]}") from None
        login.save()
    # Apply sudo_name again, since it must skip the Unix users that were just assigned.
    sudo.apply_rule(site=site)


def _login(site: Site, user: User, method: str) -> Login:
    login = site.logins.filter(user=user, name=DEFAULT).first() or Login(site=site, user=user)
    login.method, login.by_rule = method, False
    return login


def _storage(site: Site, name: str, table: Table) -> None:
    if name == DEFAULT:
        raise ConfigError("this is the site's own root: set its keys in the site's table")
    store(site.storages.filter(user=None, name=name).first() or Storage(site=site, name=name), table)


def _with_home(table: Table, keys: Sequence[str]) -> Table:
    paths = {key: path for key in keys if isinstance(path := table.get(key), str) and path.startswith("~/")}
    return table | {key: str(Path(path).expanduser()) for key, path in paths.items()}


def read_rules(given: object) -> list[Table]:
    """Parse rules, each given as the flags of `swif2 add-rule` or with the keys of an import file."""
    if not isinstance(given, list):
        raise Invalid("must be a list")
    return rules.read_all([_from_flags(rule) if isinstance(rule, str) else rule for rule in given])


def _from_flags(flags: str) -> Table:
    try:
        return rule_from(Command("add-rule", "", "", print, RULE, "W -problems CODE").parse(shlex.split(flags)))
    except (ClientError, ValueError) as error:
        raise Invalid(f"{flags!r}: {error}") from None

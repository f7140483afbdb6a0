"""What a new installation needs before its first job: tables, an owner, a site, and settings for the clients."""

import fcntl
import json
import os
import pwd
import socket
from contextlib import suppress
from pathlib import Path

from django.conf import settings
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor

from sites.logins import access, sudo
from sites.loops.leases import after_a_start, retry_at
from sites.models import DEFAULT, Login, Site
from swifsite.accounts.models import Token, User
from swifsite.home import CLIENT_SETTINGS, SECRET_KEY_FILE, write_private
from transfers.models import Lock
from workflows.permissions import Tier
from workflows.recovery import detection


def require_home() -> None:
    """Fail unless SWIF_HOME is set up, so that a mistyped path does not start another installation."""
    home = settings.SWIF_HOME
    if not home.is_dir():
        lack = "does not exist"
    elif not settings.SWIF_HOME_IS_SET_UP:
        lack = f"has no {SECRET_KEY_FILE}"
    elif (file := _sqlite_file()) and not file.exists():
        raise CommandError(
            f"there is no database at {file}; check SWIF_HOME and SWIF_DATABASE_URL, or start `swifsite serve` first"
        )
    else:
        return
    raise CommandError(
        f"SWIF_HOME ({home}) {lack}. `swifsite serve` sets up a new server;"
        f" a further host, or a restored one, needs a copy of the server's {SECRET_KEY_FILE} there"
    )


def make_home() -> None:
    """Create what is missing of SWIF_HOME, and say so."""
    home, key = settings.SWIF_HOME, settings.SWIF_HOME / SECRET_KEY_FILE
    try:
        if not settings.SWIF_HOME_IS_SET_UP:
            if not home.is_dir() and database_is_in_use():
                # A new home has another key and local queue, so it would lose credentials and run jobs again.
                raise CommandError(
                    f"SWIF_HOME ({home}) does not exist, but the database is that of a server. Name that server's home,"
                    f" or copy its {SECRET_KEY_FILE} here. If the key is lost, make the empty directory yourself"
                )
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(str(key), settings.SECRET_KEY, replace=False)
            # Another command may have been first.
            settings.SECRET_KEY, settings.SWIF_HOME_IS_SET_UP = key.read_text().strip(), True
            print(f"Created a new SWIF_HOME at {home}", flush=True)
        if (file := _sqlite_file()) and not file.exists():
            # The database is private, since it has everyone's commands and sessions.
            file.touch(0o600)
            print(f"Created a new database at {file}", flush=True)
    except OSError as error:
        raise CommandError(f"{error.filename or home} cannot be created: {error.strerror}") from None


def mark_as_moved(file: Path) -> None:
    _mark_of(file).write_text("`swifsite from-sqlite` has copied this database. No server starts on it.\n")


def refuse_if_moved() -> None:
    """Fail after `from-sqlite`, since servers on the old and new databases would run the same jobs."""
    if (file := _sqlite_file()) and _mark_of(file).exists():
        raise CommandError(
            f"{file} has been copied to another database; set SWIF_DATABASE_URL, or to go back remove {_mark_of(file)}"
        )


def _mark_of(file: Path) -> Path:
    return Path(f"{file.resolve()}.moved")


def _sqlite_file() -> Path | None:
    is_file = connection.vendor == "sqlite" and not connection.is_in_memory_db()  # type: ignore[attr-defined]
    return Path(connection.settings_dict["NAME"]) if is_file else None


def database_is_in_use() -> bool:
    if (file := _sqlite_file()) and not file.exists():
        return False
    return User._meta.db_table in connection.introspection.table_names() and User.objects.exists()


def install() -> User:
    """Bring the home and the database up to date, and return the server's owner."""
    make_home()
    refuse_if_moved()
    with (settings.SWIF_HOME / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if needs_migrating():
            call_command("migrate", verbosity=0, interactive=False)
        is_first = not User.objects.filter(owns_server=True).exists()
        with transaction.atomic():
            owner = User.objects.filter(owns_server=True).first() or _first_start()
            if connection.vendor == "sqlite":
                _follow_host_name()
            # Unix users may have come or gone meanwhile.
            sudo.apply_rule()
            after_a_start()
        detection.at_start(first=is_first)
    return owner


def require_migrated(returncode: int = 1) -> None:
    if needs_migrating():
        message = "the database is not set up for this version; start `swifsite serve` first"
        raise CommandError(message, returncode=returncode)


def needs_migrating() -> bool:
    executor = MigrationExecutor(connection)
    loader = executor.loader
    replaced = {key for migration in loader.replacements.values() for key in migration.replaces}
    if later := sorted(loader.applied_migrations.keys() - loader.disk_migrations.keys() - replaced):
        raise CommandError(f"the database is of a later version of Swif, which has the migration {'.'.join(later[0])}")
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def _follow_host_name() -> None:
    """Move pinned sites along when a SQLite installation's one host is renamed, as laptops are."""
    record, name = settings.SWIF_HOME / "host-name", socket.gethostname()
    if record.exists():
        Site.objects.filter(pinned_to=record.read_text()).exclude(pinned_to="").update(pinned_to=name)
    write_private(str(record), name)


def _first_start() -> User:
    name = os.environ.get("SWIF_OWNER") or pwd.getpwuid(os.getuid()).pw_name
    owner = User.objects.filter(username=name).first() or User.objects.create_user(name)
    owner.owns_server, owner.tier = True, Tier.ADMIN
    owner.save()
    defaults = {"batch": "local", "root": str(settings.SWIF_HOME / "local"), "default": not Site.objects.exists()}
    Site.objects.get_or_create(name="local", defaults=defaults)
    for site in Site.objects.all():
        give_owner_a_login(site)
    return owner


def give_owner_a_login(site: Site) -> None:
    """Let the owner, and nobody else, use a site on this host as the server's Unix user."""
    if not site.host and (owner := User.objects.filter(owns_server=True).first()):
        server = {"method": Login.Method.SERVER}
        Login.objects.get_or_create(user=owner, site=site, name=DEFAULT, defaults=server)
        # An ssh login is left over if the site once had a host.
        site.logins.filter(user=owner, name=DEFAULT, method=Login.Method.SSH).update(**server)


def site_was_saved(instance: Site, raw: bool, **kwargs: object) -> None:
    # A dump that is being loaded brings its own logins.
    if not raw:
        access.leave_this_host(instance)
        give_owner_a_login(instance)
        sudo.apply_rule(site=instance)
        # The change may have fixed what blocked the site's logins.
        retry_at(instance)


def user_was_saved(instance: User, raw: bool, **kwargs: object) -> None:
    if not raw:
        # Create the lock now, since transactions that created it on first use could deadlock on MariaDB.
        Lock.objects.get_or_create(owner_id=instance.id)
        sudo.apply_rule(user=instance)


def write_client_settings(owner: User, url: str) -> None:
    path = settings.SWIF_HOME / CLIENT_SETTINGS
    token = ""
    with suppress(OSError, ValueError, KeyError):
        token = json.loads(path.read_text())["token"]
    if not (found := Token.find(token)) or found.user != owner or found.expired:
        token = Token.issue(owner, f"{CLIENT_SETTINGS} on {socket.gethostname()}"[:100])
    write_private(str(path), json.dumps({"url": url, "token": token}, indent=2) + "\n")

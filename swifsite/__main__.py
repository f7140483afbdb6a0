"""The `swifsite` command: Django's management commands, after a check of SWIF_HOME."""

import gc
import os
import sys

import django
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, execute_from_command_line, get_commands
from django.db import OperationalError, connection

# These commands create or look for SWIF_HOME themselves, after checking their arguments.
SETTING_UP = {"serve", "demo", "migrate", "configure", "add-user", "from-sqlite"}
# These are run before the first start, or on the code alone.
HOME_IS_OPTIONAL = {"check", "sendtestemail", "makemigrations"}


def main() -> None:
    # Importing and migrating make many objects that stay, and by default the collector would search them too often.
    gc.set_threshold(20_000)
    os.environ["DJANGO_SETTINGS_MODULE"] = os.environ.get("SWIF_SETTINGS_MODULE", "swifsite.settings")
    try:
        if sys.argv[1:] and not {"help", "version", "--version"} & {sys.argv[1]} and not {"-h", "--help"} & {*sys.argv}:
            _look_for_home(sys.argv[1])
        execute_from_command_line(["swifsite", *sys.argv[1:]])
    except ImproperlyConfigured as error:
        sys.exit(f"swifsite: {' '.join(str(error).split())}")
    except OperationalError as error:
        sys.exit(f"swifsite: the database cannot be used: {error.args[-1]}")


def _look_for_home(command: str) -> None:
    django.setup()
    from swifsite.install import setup

    # Code in a shell may set up a server, in a directory that was made for it.
    if command in SETTING_UP or command not in get_commands() or (command == "shell" and settings.SWIF_HOME.is_dir()):
        return
    try:
        setup.require_home()
    except CommandError as error:
        if command not in HOME_IS_OPTIONAL:
            print(f"swifsite: {error}", file=sys.stderr)
            # An audit exits with 1 only if it has found something.
            sys.exit(2 if command == "audit" else 1)
        print(f"Note: {error}")
        if connection.vendor == "sqlite":
            # To open the file would create it.
            connection.settings_dict["NAME"] = ":memory:"


if __name__ == "__main__":
    main()

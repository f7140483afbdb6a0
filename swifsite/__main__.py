import os
import sys

from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line
from django.db import OperationalError


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = os.environ.get("SWIF_SETTINGS_MODULE", "swifsite.settings")
    try:
        execute_from_command_line(["swifsite", *sys.argv[1:]])
    except ImproperlyConfigured as error:
        sys.exit(f"swifsite: {' '.join(str(error).split())}")
    except OperationalError as error:
        sys.exit(f"swifsite: the database cannot be used: {error.args[-1]}")


if __name__ == "__main__":
    main()

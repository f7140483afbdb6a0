from typing import Any

from django.core.management.commands import migrate

from swifsite.install import setup


class Command(migrate.Command):
    def execute(self, *args: Any, **options: Any) -> str | None:
        """Prepare SWIF_HOME first, since Django's checks open the database before `handle` is called."""
        if options["plan"] or options["check_unapplied"]:
            setup.require_home()
        else:
            setup.make_home()
        return super().execute(*args, **options)

from typing import Any

from django.core.management.commands import migrate

from swifsite import setup


class Command(migrate.Command):
    def handle(self, *args: Any, **options: Any) -> None:
        if options["plan"] or options["check_unapplied"]:
            setup.require_home()
        else:
            setup.make_home()
        super().handle(*args, **options)

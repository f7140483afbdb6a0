from argparse import ArgumentParser
from pathlib import Path

from django.core.management import BaseCommand, CommandError

from sites.models import Site
from sites.pools.models import Pool
from swifsite.config import ConfigError, configure
from swifsite.install import setup


class Command(BaseCommand):
    help = "Create or update the sites, pools and webhooks in a TOML file. A running server uses them at once."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE.toml", help="the sites file")

    def handle(self, *, file: Path, **options: object) -> None:
        try:
            file.stat()
        except OSError as error:
            raise CommandError(f"{file}: {error.strerror}") from None
        setup.install()
        try:
            configured = configure(file)
        except ConfigError as error:
            raise CommandError(f"{file}: {error}") from None
        for row, is_new in configured:
            default = " (default)" if getattr(row, "default", False) else ""
            self.stdout.write(f"{'Created' if is_new else 'Updated'} {row._meta.model_name} {row}{default}")
            if isinstance(row, Site) and not row.logins.exists():
                self.stdout.write("  Nobody has a login there yet. For the owner's, give user and key.")
            if isinstance(row, Pool):
                for each in row.classes.all():
                    self.stdout.write(f"  class {each}: {each.least} to {each.most} nodes")

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError

from sites.config import ConfigError, configure
from swifsite import setup


class Command(BaseCommand):
    help = "Create or update the sites in a TOML file. A running server uses them at once."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE.toml")

    def handle(self, *args: Any, file: Path, **options: Any) -> None:
        setup.install()
        try:
            sites = configure(file)
        except ConfigError as error:
            raise CommandError(f"{file}: {error}") from None
        for site, is_new in sites:
            self.stdout.write(f"{'Created' if is_new else 'Updated'} site {site}{' (default)' if site.default else ''}")

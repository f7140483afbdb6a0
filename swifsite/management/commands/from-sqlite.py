from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand

from swifsite.install import setup
from swifsite.management import from_sqlite


class Command(BaseCommand):
    help = "Copy all of a stopped server's SQLite file into the empty database at SWIF_DATABASE_URL."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", nargs="?", type=Path, default=settings.SQLITE_FILE, help="default: %(default)s")

    def handle(self, *args: Any, file: Path, **options: Any) -> None:
        from_sqlite.copy(file, self._report)
        setup.mark_as_moved(file)
        self.stdout.write(f"Copied. No server will start on {file} again.")

    def _report(self, table: str, rows: int) -> None:
        if rows:
            self.stdout.write(f"{rows:>12,} {table}")
            self.stdout.flush()

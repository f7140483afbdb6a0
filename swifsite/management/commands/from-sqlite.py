"""Copying an installation from SQLite to MySQL or MariaDB, row for row.

Django stores each of our values alike in both, so rows go across as they are. dumpdata and loaddata would hold
them all in memory, and would let the ids of deleted rows be given out again.
"""

import sqlite3
from argparse import ArgumentParser
from contextlib import closing
from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.management import BaseCommand, CommandError, call_command
from django.db import DatabaseError, connection, transaction
from django.db.migrations.loader import MigrationLoader
from django.db.models import Model
from django.utils import timezone

from sites.batch.local import runner
from sites.db import counters
from swifsite.control.models import Cluster
from swifsite.install import setup

ROWS_AT_ONCE = 200


class Command(BaseCommand):
    help = "Copy all of a stopped server's SQLite file into the empty database at SWIF_DATABASE_URL."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "file", nargs="?", type=Path, default=settings.SQLITE_FILE, help="default: swif.sqlite3 in SWIF_HOME"
        )

    def handle(self, *, file: Path, **options: object) -> None:
        """Copy everything or nothing. The file is only read."""
        if connection.vendor != "mysql":
            raise CommandError("set SWIF_DATABASE_URL to the new database, mysql://...")
        address = f"{file.absolute().as_uri()}?mode=rw"
        try:
            with closing(sqlite3.connect(address, uri=True, isolation_level=None)) as source:
                # This keeps all writers out of the file.
                source.execute("BEGIN IMMEDIATE")
                setup.require_home()
                _check(source)
                self._copy(source)
        except sqlite3.Error as error:
            raise CommandError(f"{file} cannot be read: {error}") from None
        setup.mark_as_moved(file)
        self.stdout.write(f"Copied. No server will start on {file} again.")

    def _copy(self, source: sqlite3.Connection) -> None:
        call_command("migrate", verbosity=0, interactive=False)
        models = [model for model in apps.get_models(include_auto_created=True) if not model._meta.proxy]
        last_ids = dict(source.execute("SELECT name, seq FROM sqlite_sequence"))
        for table in last_ids.keys() & {model._meta.db_table for model in models}:
            counters.set_last_id(table, last_ids[table])
        with connection.constraint_checks_disabled(), transaction.atomic():
            for model in models:
                if rows := _copy_table(source, model):
                    self.stdout.write(f"{rows:>12,} {model._meta.db_table}")
                    self.stdout.flush()


def _check(source: sqlite3.Connection) -> None:
    if set(source.execute("SELECT app, name FROM django_migrations")) != set(MigrationLoader(None).disk_migrations):
        raise CommandError("the file is of another version of Swif; run `swifsite migrate` on it first")
    since = connection.ops.adapt_datetimefield_value(timezone.now() - Cluster.ALIVE_WITHIN)
    if source.execute(f"SELECT 1 FROM {Cluster._meta.db_table} WHERE beat_at > ?", [since]).fetchone():
        raise CommandError("a server is using the file; stop it first")
    for queue in settings.SWIF_HOME.glob("local-jobs-*.sqlite3"):
        if runner.is_cut_off(str(queue)):
            raise CommandError(
                f"{queue} has running jobs that do not report to it, and they would run again;"
                " let the old server finish its local jobs, and only then copy SWIF_HOME"
            )
    if setup.database_is_in_use():
        raise CommandError("the new database is in use already; drop it, and create it again")


def _copy_table(source: sqlite3.Connection, model: type[Model]) -> int:
    quote: Any = connection.ops.quote_name
    table, fields = quote(model._meta.db_table), model._meta.concrete_fields
    columns = ", ".join(quote(field.column) for field in fields)
    rows, count = source.execute(f"SELECT {columns} FROM {table}"), 0
    with connection.cursor() as cursor:
        # Migrating has made content types and permissions, perhaps with other ids.
        cursor.execute(f"DELETE FROM {table}")
        while batch := rows.fetchmany(ROWS_AT_ONCE):
            try:
                cursor.executemany(f"INSERT INTO {table} ({columns}) VALUES ({', '.join(['%s'] * len(fields))})", batch)
            except DatabaseError as error:
                raise CommandError(
                    f"nothing was copied: {table} is refused between {batch[0][0]} and {batch[-1][0]}: {error.args[-1]}"
                ) from None
            count += len(batch)
    return count

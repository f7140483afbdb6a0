"""The counters from which tables take their ids. Ids name files at the sites, so none may be given out twice."""

import re

from django.db import connection, transaction


def last_id(table: str) -> int:
    """Return the last id that the table gave out. That row may have been deleted since."""
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            cursor.execute("SELECT COALESCE(MAX(seq), 0) FROM sqlite_sequence WHERE name = %s", [table])
            return cursor.fetchone()[0]
        # MySQL's information_schema may be a day old.
        cursor.execute(f"SHOW CREATE TABLE {connection.ops.quote_name(table)}")
        found = re.search(r" AUTO_INCREMENT=(\d+)", cursor.fetchone()[1])
        return int(found[1]) - 1 if found else 0


def set_last_id(table: str, last: int) -> None:
    """Make the table's next id follow `last`. On MySQL this commits the open transaction."""
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            with transaction.atomic():
                cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [table])
                cursor.execute("INSERT INTO sqlite_sequence VALUES (%s, %s)", [table, last])
        else:
            cursor.execute(f"ALTER TABLE {connection.ops.quote_name(table)} AUTO_INCREMENT = {last + 1:d}")

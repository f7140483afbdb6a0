"""Turns committed wake-ups into leases that are due."""

import socket
from collections.abc import Collection
from contextlib import suppress

from django.conf import settings
from django.db import connection, transaction
from django.db.models.functions import Greatest
from django.utils import timezone

from sites.db.chunks import CHUNK
from sites.db.fields import digest
from sites.models import LOGIN_LOOPS, Lease, Login, Priority, Wakeup

# This runs many times a second, and building it with the ORM would cost more than running it.
DELIVERABLE = f"""
    SELECT w.id, l.id, w.loop, w.scope, w.user_id, w.asked FROM {Wakeup._meta.db_table} w
    LEFT JOIN {Lease._meta.db_table} l ON l.loop = w.loop AND l.scope = w.scope
    WHERE l.started_at IS NULL LIMIT {CHUNK}
"""


def deliver() -> None:
    """Make the woken leases due. A running pass may miss the new work, so its wake-ups stay until it has ended."""
    while True:
        with connection.cursor() as cursor:
            cursor.execute(DELIVERABLE)
            rows = cursor.fetchall()
        if not rows:
            return
        if missing := {row[2:] for row in rows if row[1] is None}:
            _make_leases(missing)
        now = timezone.now()
        with transaction.atomic(), connection.cursor() as cursor:
            leases = Lease.objects.filter(id__in={row[1] for row in rows} - {None})
            leases.exclude(priority=Priority.PROMPT, due_at__lte=now).update(
                due_at=Greatest("blocked_until", now), priority=Priority.PROMPT
            )
            if asked := {row[1] for row in rows if row[1] and row[-1]}:
                Lease.objects.filter(id__in=asked).update(asked_at=now)
            # Given a list of ids, MySQL scans so small a table, and waits for every transaction that adds to it.
            cursor.executemany(f"DELETE FROM {Wakeup._meta.db_table} WHERE id = %s", sorted(row[:1] for row in rows))
        if len(rows) < CHUNK:
            return


def deliver_and_signal() -> None:
    deliver()
    signal_broker()


def signal_broker() -> None:
    """Tell this host's broker that a lease is due. If it does not hear, its next poll finds the lease."""
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
        line.sendto(b"", socket.MSG_DONTWAIT, broker_address())


def broker_address() -> str:
    """Return a name in Linux's abstract namespace, which leaves no file behind."""
    return f"\0swif-{digest(settings.SWIF_HOME)}"


def _make_leases(keys: Collection[tuple[str, int, int, bool]]) -> None:
    """Create leases that are due at once. One that another process creates first is due at once too."""
    logins = Login.objects.in_bulk({scope for loop, scope, *_ in keys if loop in LOGIN_LOOPS})
    leases = []
    # Of two wake-ups for one lease the first wins, so a command's must come first.
    for loop, scope, user_id, asked in sorted(keys, reverse=True):
        if loop in LOGIN_LOOPS and scope not in logins:
            continue
        lease = logins[scope].new_lease(loop) if loop in LOGIN_LOOPS else Lease(loop=loop, scope=scope, user_id=user_id)
        lease.priority, lease.asked_at = Priority.PROMPT, timezone.now() if asked else None
        leases.append(lease)
    Lease.objects.bulk_create(leases, ignore_conflicts=True)

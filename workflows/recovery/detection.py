"""Detects a restore, and does what must be done once for the whole installation."""

import logging
from datetime import datetime

from django.utils import timezone

from sites.db import counters
from sites.loops import message_log
from sites.models import REMOVED, Installation, Login
from sites.storage import serials
from transfers.models import CatalogFile, Spooled
from workflows.models import Attempt, Job, Workflow

log = logging.getLogger(__name__)

Doubt = Installation.Doubt

SOURCE = "recovery"
# Skip far more ids than can have been used. The skip grows with time, for a second restore of the same backup.
LEAST_SKIP, SKIP_PER_SECOND = 10**7, 1000
NOTICED = (
    "the database was restored from a backup, and the sites have gone on since."
    " Each login catches up with its site before it does more there"
)


def at_start(*, first: bool) -> None:
    """Check SWIF_HOME for signs of a restore, without asking any site. `first` means that the database is new."""
    upgraded, installation = not first and not Installation.objects.exists(), Installation.get()
    if first:
        Installation.objects.update(upgraded_at=None)
    if not serials.home_is_original(installation):
        if not first:
            Installation.objects.update(doubt=Doubt.UPGRADED if upgraded else Doubt.COPIED, doubted_at=timezone.now())
        serials.mark_home(installation)
    if ahead := serials.ahead_at_home(installation):
        if not already_recorded(max(ahead.values())):
            record_restore()
        for login in Login.objects.filter(id__in=list(ahead)).exclude(method=REMOVED):
            serials.ask_to_compare(login)


def already_recorded(lost_work_at: datetime | None) -> bool:
    """Return whether the restore that lost the work of that time has been recorded."""
    installation = Installation.get()
    noticed_at = installation.doubted_at if installation.doubt == Doubt.RESTORED else None
    return noticed_at is not None and (lost_work_at or noticed_at) <= noticed_at


def record_restore() -> None:
    """No transaction may be open, since this also skips ids."""
    skip_ids()
    Installation.objects.update(doubt=Doubt.RESTORED, doubted_at=timezone.now())
    log.warning(NOTICED)
    message_log.post(message_log.Level.WARNING, SOURCE, NOTICED)


def skip_ids() -> None:
    """Advance the id counters of the tables whose ids appear at sites or to users. No transaction may be open."""
    now = timezone.now()
    skip = LEAST_SKIP + int(SKIP_PER_SECOND * max((now - Installation.get().ids_skipped_at).total_seconds(), 0))
    for table in (model._meta.db_table for model in (Workflow, Job, Attempt, CatalogFile, Spooled, Login)):
        counters.set_last_id(table, counters.last_id(table) + skip)
    Installation.objects.update(ids_skipped_at=now)

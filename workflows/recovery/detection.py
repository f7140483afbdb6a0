"""What is done once for a restore, whoever notices it first."""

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
# Far more ids than can have been given out. It grows with time, so that a second restore of one backup skips more.
LEAST_SKIP, SKIP_PER_SECOND = 10**7, 1000
NOTICED = (
    "the database was restored from a backup, and the sites have gone on since."
    " Each login catches up with its site before it does more there"
)


def at_start(*, first: bool) -> None:
    """It reads SWIF_HOME and asks no site. `first` is whether the database has just been set up."""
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
    """Whether the restore that has lost work of that time was noticed before."""
    installation = Installation.get()
    noticed_at = installation.doubted_at if installation.doubt == Doubt.RESTORED else None
    return noticed_at is not None and (lost_work_at or noticed_at) <= noticed_at


def record_restore() -> None:
    """No transaction may be open."""
    skip_ids()
    Installation.objects.update(doubt=Doubt.RESTORED, doubted_at=timezone.now())
    log.warning(NOTICED)
    message_log.post(message_log.Level.WARNING, SOURCE, NOTICED)


def skip_ids() -> None:
    """Of the tables whose ids are in paths at the sites, and in users' hands. No transaction may be open."""
    now = timezone.now()
    skip = LEAST_SKIP + int(SKIP_PER_SECOND * max((now - Installation.get().ids_skipped_at).total_seconds(), 0))
    for table in (model._meta.db_table for model in (Workflow, Job, Attempt, CatalogFile, Spooled, Login)):
        counters.set_last_id(table, counters.last_id(table) + skip)
    Installation.objects.update(ids_skipped_at=now)

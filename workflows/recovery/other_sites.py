"""After a restore, a job may have run at another of its owner's sites than the one that it is about to go to."""

from datetime import timedelta

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from sites.db.chunks import id_chunks
from sites.loops.leases import wake
from sites.models import REMOVED, Installation, Login, Loop
from sites.storage import serials
from workflows.models import Attempt, SiteJob

# A job may have been moved to any site after the backup, so all wait this long for a site that has yet to answer.
PATIENCE = timedelta(seconds=30)


def _others(login: Login) -> QuerySet[Login]:
    return Login.objects.filter(user_id=login.user_id).exclude(id=login.id).exclude(method=REMOVED)


def hold_back(login: Login, ready: QuerySet[Attempt], installation: Installation) -> tuple[QuerySet[Attempt], bool]:
    """Those of the attempts that cannot have run elsewhere, and whether others wait. These are told why."""
    waits = False
    for other, standing in serials.unsafe_among(_others(login), installation):
        if not (since := standing.serial.awaited_since):
            serials.ask_to_compare(other)
        waiting = ready
        if since and (other.blocked_lease() or timezone.now() - since > PATIENCE):
            waiting = ready.filter(Exists(SiteJob.objects.filter(job_id=OuterRef("job_id"), site_id=other.site_id)))
        reason = f"the database may be from a backup, and {other.site} has yet to tell whether the job has run there"
        for ids in id_chunks(waiting.exclude(batch_reason=reason)):
            Attempt.objects.filter(id__in=ids, submitted_at=None).update(batch_reason=reason)
        waits |= waiting.exists()
        ready = ready.exclude(id__in=waiting.values("id"))
    return ready, waits


def tell_other_logins(login: Login) -> None:
    """It has caught up. They may be waiting for that, or have to do the same."""
    for other in _others(login):
        if serials.standing(other).unsafe:
            serials.ask_to_compare(other)
        else:
            wake(Loop.DISPATCH, other.id)

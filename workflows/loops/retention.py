"""Deletes rows that have grown old. Each call deletes a bounded number, and returns whether there may be more."""

from datetime import datetime, timedelta
from itertools import takewhile

from django.conf import settings
from django.contrib.sessions.models import Session
from django.db.models import Q
from django_q.models import Task

from sites import samples
from sites.db.bulk import delete_chunk, delete_rows
from sites.db.chunks import CHUNK
from sites.models import Message
from sites.pools.models import Pilot
from workflows.actions import idempotency
from workflows.models import AttemptState, Event, IdempotencyRecord
from workflows.reports.trends import Checkpoint

# django-q2 stores a task only if it raised, as one does when the database goes away.
FAILED_TASKS_KEPT_FOR = timedelta(days=7)
# The events of the loops' routine steps. The attempt's own row has the times that matter.
ROUTINE = Q(actor__startswith="loop:", reason="") & ~Q(new_state__in=["", AttemptState.DONE])


def delete_expired(now: datetime) -> bool:
    """Delete the old rows that are not history."""
    expired = [
        samples.expired(now),
        IdempotencyRecord.objects.filter(created_at__lt=now - idempotency.KEPT_FOR),
        Session.objects.filter(expire_date__lt=now),
        Task.objects.filter(stopped__lt=now - FAILED_TASKS_KEPT_FOR),
    ]
    return sum(map(delete_chunk, expired)) > 0


def prune_history(now: datetime, seen: Checkpoint) -> bool:
    """Delete old history, if SWIF_PRUNE_DAYS is set. `seen` keeps the place, so that what stays is read only once."""
    if not settings.SWIF_PRUNE_DAYS:
        return False
    before = now - timedelta(days=settings.SWIF_PRUNE_DAYS)
    following = Event.objects.filter(id__gt=seen.get("pruned", 0)).order_by("id").values_list("id", "at")[:CHUNK]
    if old := [event_id for event_id, _ in takewhile(lambda event: event[1] < before, following)]:
        delete_rows(Event.objects.filter(ROUTINE, id__in=old))
        seen["pruned"] = old[-1]
    others = [
        Message.objects.filter(at__lt=before).exclude(source="operator"),
        Pilot.objects.filter(ended_at__lt=before, followed=False),
    ]
    return sum(map(delete_chunk, others)) > 0 or len(old) == CHUNK

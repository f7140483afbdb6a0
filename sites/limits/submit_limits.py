"""Queues that refuse a login's jobs for now. Only those jobs wait, and they are offered again after a pause."""

from collections.abc import Collection, Mapping
from datetime import timedelta

from django.utils import timezone

from sites import signals
from sites.loops import message_log
from sites.loops.leases import LONGEST_BLOCK_SECONDS, wake
from sites.models import Login, Loop, SubmitLimit

# The batch system learns of a job's end a moment after the wrapper has recorded it.
AFTER_AN_END = timedelta(seconds=1)


def note_answers(login: Login, accepted: Collection[str], refused: Mapping[str, str]) -> None:
    """Record which queues took a job in one submission, and which refused one and why."""
    now, limits = timezone.now(), {each.queue: each for each in login.submit_limits.all()}
    for queue in limits.keys() & set(accepted) - refused.keys():
        limits[queue].delete()
    for queue, reason in refused.items():
        limit = limits.get(queue) or SubmitLimit(login=login, queue=queue)
        is_new = limit.id is None
        if is_new or queue in accepted:
            limit.since, limit.refusals = now, 0
        limit.reason, limit.refusals = reason, limit.refusals + 1
        limit.retry_at = now + timedelta(seconds=min(2**limit.refusals, LONGEST_BLOCK_SECONDS))
        limit.save()
        if is_new:
            message_log.post(message_log.Level.WARNING, Loop.DISPATCH, str(limit), login=login)
    if refused:
        # The refused attempts no longer take other workflows' places, and may move to another site.
        signals.login_changed.send(Login, login=login)
        wake(Loop.NOTIFY)


def note_ends(login: Login, queues: Collection[str]) -> None:
    """Retry these queues soon, since a job that ended has freed a place in each."""
    soon = timezone.now() + AFTER_AN_END
    if queues and login.submit_limits.filter(queue__in=queues, retry_at__gt=soon).update(retry_at=soon):
        wake(Loop.DISPATCH, login.id)

"""What django-q2's workers run. It delivers at least once, and all of this may be repeated."""

import socket
from datetime import timedelta

from django.conf import settings
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from sites import connections, leases
from sites.leases import Turn
from sites.models import Lease, Login, Loop
from swifsite import outages, spare_room
from swifsite.control.models import Cluster
from transfers.catalog import crawler
from transfers.loops import tape, transfer
from workflows.loops import (
    analysis,
    condition,
    dispatch,
    image,
    notify,
    polling,
    pool,
    reap,
    rules,
    storage,
    survey,
    trends,
)
from workflows.pipelines import answering
from workflows.wdl import loop as wdl

PASSES_PER_TASK = 50
# A pass that has been due for longer has found no free worker.
LONGEST_WAIT = timedelta(seconds=1)
# The most urgent first.
PASSES: dict[str, leases.Pass] = {
    Loop.ANALYSIS: analysis.run,
    Loop.CONDITION: condition.run,
    Loop.SURVEY: survey.run,
    Loop.IMAGE: image.run,
    Loop.STORAGE: storage.run,
    Loop.TAPE: tape.run,
    Loop.TRANSFER: transfer.run,
    Loop.DISPATCH: dispatch.run,
    Loop.POLLING: polling.run,
    Loop.POOL: pool.run,
    Loop.SCRIPTLET: answering.run,
    Loop.REAP: reap.run,
    Loop.WDL: wdl.run,
    Loop.RULES: rules.run,
    Loop.NOTIFY: notify.run,
    Loop.TRENDS: trends.run,
    Loop.CRAWLER: crawler.run,
}


def due_here() -> QuerySet[Lease]:
    """The passes that are due and that this cluster may run."""
    here = socket.gethostname()
    # A connection that took a code is on one host. Work at the user's other sites needs it too, if it leads home.
    elsewhere = Login.objects.filter(kept_on__gt="", user=OuterRef("login__user")).exclude(kept_on=here)
    needed = elsewhere.filter(Q(id=OuterRef("login")) | Q(site__home=True))
    sites = Q(login__site__pinned_to=here) | Q(login__kept_on=here) | Q(~Exists(needed), login__site__pinned_to="")
    if settings.SWIF_CLUSTER_SITES:
        sites &= Q(login__site__name__in=settings.SWIF_CLUSTER_SITES)
    return leases.due().filter(Q(login=None) | sites)


def run_loop(lease_id: int) -> Turn | None:
    if turn := leases.acquire(lease_id):
        leases.run_pass(turn, PASSES[turn.lease.loop])
    return turn


@outages.sitting_out()
def run_from(lease_id: int) -> None:
    """Run a pass, then the one that takes its work further, and so on: a job's steps need not each be queued."""
    for _ in range(PASSES_PER_TASK):
        if (turn := run_loop(lease_id)) is None or (following := _after(turn)) is None:
            return
        lease_id = following


def _after(turn: Turn) -> int | None:
    if turn.has_more:
        # This worker has what the loop needs at hand, such as an open connection or a WDL evaluator.
        kept_waiting = due_here().filter(due_at__lt=timezone.now() - LONGEST_WAIT).exclude(id=turn.lease.id)
        return None if kept_waiting.exists() else turn.lease.id
    if not turn.woken:
        return None
    due = due_here().filter(scope__in={scope for _, scope in turn.woken}).values_list("loop", "scope", "id")
    woken = [(list(PASSES).index(loop), due_id) for loop, scope, due_id in due if (loop, scope) in turn.woken]
    return min(woken)[1] if woken else None


@outages.sitting_out()
def beat(cluster: str) -> None:
    spare_room.tend()
    if not Cluster.objects.filter(name=cluster).update(beat_at=timezone.now()):
        # Two workers may each have one of a new cluster's first beats.
        Cluster.objects.get_or_create(name=cluster)
    connections.watch()

"""What django-q2's workers run. It delivers at least once, and both of these may be repeated."""

from django.utils import timezone

import transfers.loop
from sites import leases
from sites.models import Loop
from swifsite.control.models import Cluster
from workflows.loops import analysis, condition, dispatch, polling, reap

PASSES: dict[str, leases.Pass] = {
    Loop.ANALYSIS: analysis.run,
    Loop.CONDITION: condition.run,
    Loop.TRANSFER: transfers.loop.run,
    Loop.DISPATCH: dispatch.run,
    Loop.POLLING: polling.run,
    Loop.REAP: reap.run,
}


def run_loop(lease_id: int) -> None:
    if turn := leases.acquire(lease_id):
        leases.run_pass(turn, PASSES[turn.lease.loop])


def beat(cluster: str) -> None:
    if not Cluster.objects.filter(name=cluster).update(beat_at=timezone.now()):
        Cluster.objects.create(name=cluster)

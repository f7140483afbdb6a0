"""The worker tasks that django-q2 runs. It delivers at least once, so each is safe to repeat."""

from datetime import timedelta
from functools import partial

from django.conf import settings
from django.db import connection
from django.utils import timezone
from django.utils.module_loading import import_string

from sites.db.prepared import reusing_statements
from sites.logins import connections
from sites.loops import leases, passes, wakeups
from sites.loops.leases import PassContext
from sites.models import Loop, Priority
from sites.shells.waiting import waiting
from swifsite.control import order, threads
from swifsite.control.models import Cluster
from swifsite.middleware import disk_reserve, outages
from workflows.loops import set_aside

PASSES_PER_TASK = 50
# A task that has run for this long gives up its worker, if another pass has waited as long for one.
LONGEST_WAIT = timedelta(seconds=0.2)
PASSES: dict[str, leases.Pass] = {loop: import_string(loop.function) for loop in Loop}


@reusing_statements()
def run_loop(lease_id: int, *, in_a_worker: bool = False) -> PassContext | None:
    if ctx := leases.acquire(lease_id, only_if_due=in_a_worker):
        if in_a_worker:
            ctx.has_spare_worker = _are_half_idle
        passes.run(ctx, PASSES[ctx.lease.loop])
        set_aside.report(ctx)
    return ctx


def run_from(*lease_ids: int) -> None:
    for lease_id in lease_ids:
        threads.run(partial(run_passes, lease_id))


@outages.sitting_out()
@reusing_statements()
def run_passes(lease_id: int) -> None:
    """Run a pass, then the pass that it woke, and so on, so that a job's steps need not each be queued."""
    give_way_at = timezone.now() + LONGEST_WAIT
    for _ in range(PASSES_PER_TASK):
        if (ctx := run_loop(lease_id, in_a_worker=True)) is None:
            return
        following = _next_lease(ctx)
        if following and timezone.now() > give_way_at and _is_another_kept_waiting(following):
            following = None
        if len(ctx.woken) + ctx.has_more > bool(following):
            wakeups.signal_broker()
        if following is None:
            return
        lease_id = following
        # If this thread is detached from its worker, this gives the other detached threads a turn.
        with waiting():
            pass


def _next_lease(ctx: PassContext) -> int | None:
    if ctx.has_more:
        # This worker has what the loop needs at hand, such as a WDL evaluator.
        return ctx.lease.id
    if not ctx.woken or threads.is_detached():
        return None
    loops, scopes = map(set, zip(*ctx.woken, strict=True))
    due = order.due_here().filter(loop__in=loops, scope__in=scopes, faults=0)
    woken = [
        (list(PASSES).index(loop), due_id)
        for loop, scope, due_id, site_id in due.values_list("loop", "scope", "id", "site_id")
        # Only the broker may add to the passes that wait for a site, since it enforces their limit.
        if (loop, scope) in ctx.woken and not (site_id and passes.others_running_at(site_id))
    ]
    return min(woken)[1] if woken else None


def _are_half_idle() -> bool:
    return not leases.running_on_this_host()[settings.Q_CLUSTER["workers"] // 2 :].exists()


def _is_another_kept_waiting(lease_id: int) -> bool:
    since = timezone.now() - LONGEST_WAIT
    if not (priorities := set(order.priorities_due(since)) - {Priority.SWEEP}):
        return False
    return order.due_here(since).filter(priority__in=priorities).exclude(id=lease_id).exists()


@outages.sitting_out()
def beat(cluster: str) -> None:
    disk_reserve.tend()
    if not Cluster.objects.filter(name=cluster).update(beat_at=timezone.now()):
        # Two workers may run a new cluster's first beats at the same time.
        Cluster.objects.get_or_create(name=cluster)
    connections.watch()
    # A worker's main thread has no other use for a connection.
    connection.close()

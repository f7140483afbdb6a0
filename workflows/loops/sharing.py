"""The sharing and staging loops: offer free slots to the workflows whose turn it is, and wake only those.

The sharing loop does this for a site's max_active, and the staging loop for a login's stage_ahead.
"""

from collections import Counter
from datetime import timedelta
from itertools import islice

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from sites.db.bulk import update_rows
from sites.db.chunks import CHUNK
from sites.loops.leases import TROUBLED, Key, PassContext, wake_each
from sites.models import Lease, Loop, Priority, Site
from transfers import queue
from transfers.quotas.fair_share import Sharer, in_turn
from workflows.models import Demand, SiteShare, Workflow
from workflows.models.workflow import weight_of
from workflows.scheduling.allowance import lock_site
from workflows.scheduling.limits import Slots, active_at, ahead_at

# After this long, the offer to a workflow whose analysis is failing goes to another.
OFFER_LASTS = timedelta(seconds=5)
# A slot that was freed while the first demand was being committed has woken no loop.
SECOND_LOOK_SECONDS = 2.0


def run_for_site(ctx: PassContext) -> float | None:
    demands = Demand.objects.filter(site_id=ctx.lease.scope, login_id=0)
    if (site := Site.objects.filter(id=ctx.lease.scope).first()) is None:
        ctx.is_last = True
    if not demands.exists():
        return None
    with ctx.write():
        share = lock_site(ctx.lease.scope)
        if site and (slots := active_at(site)):
            return _offer(ctx, slots, demands, share)
        # There is no limit any more.
        return _wake_all(demands)


def run_for_login(ctx: PassContext) -> float | None:
    demands = Demand.objects.filter(site_id=ctx.login.site_id, login_id=ctx.login.id)
    if not demands.exists():
        return None
    with queue.writing(ctx):
        return _offer(ctx, ahead_at(ctx.login), demands)


def _wake_all(demands: QuerySet[Demand]) -> float | None:
    rows = list(demands.values_list("id", "workflow_id", "owner_id")[:CHUNK])
    Demand.objects.filter(id__in=[row[0] for row in rows]).delete()
    wake_each(Key(Loop.ANALYSIS, *row[1:]) for row in rows)
    return 0 if len(rows) == CHUNK else None


def _offer(ctx: PassContext, slots: Slots, demands: QuerySet[Demand], share: SiteShare | None = None) -> float | None:
    now, open_offers = timezone.now(), demands.filter(offered__gt=0)
    old = open_offers.filter(offered_at__lt=now - OFFER_LASTS)
    # A workflow that only waits for a worker keeps its offer. Waking more would lengthen that wait.
    prompt = Lease.objects.filter(~TROUBLED, loop=Loop.ANALYSIS, priority=Priority.PROMPT)
    waking = prompt.filter(scope=OuterRef("workflow_id"))
    if stale := list(old.filter(~Exists(waking)).values_list("id", flat=True)):
        _wake_all(Demand.objects.filter(id__in=stale))
    slots.taken.update(promised := Counter(dict(open_offers.values_list("workflow_id", "offered"))))
    offers = _choose(slots, demands.filter(offered=0), share) if slots.free else Counter()
    update_rows(Demand, {id: {"offered": count, "offered_at": now} for (id, *_), count in offers.items()})
    wake_each(Key(Loop.ANALYSIS, workflow_id, owner_id) for _, workflow_id, owner_id in offers)
    if offers.total() == CHUNK:
        return 0
    if offers or promised:
        return OFFER_LASTS.total_seconds()
    return SECOND_LOOK_SECONDS if ctx.lease.priority == Priority.PROMPT else None


def _choose(slots: Slots, demands: QuerySet[Demand], share: SiteShare | None) -> Counter[tuple[int, int, int]]:
    """Give each slot to the user with the fewest for their weight, and then to their workflow with the fewest.

    Return the number of slots by the ids of the demand, its workflow and its owner.
    """
    last = share.last_served_id if share else 0
    rows = demands.values_list("id", "workflow_id", "owner_id", "wanted", "workflow__priority")
    free, queues = min(slots.free, CHUNK), {}
    for id, workflow_id, owner_id, wanted, priority in sorted(rows, key=lambda row: (row[2] <= last, row[2], row[0])):
        most = min(wanted, free, slots.free - slots.idle[workflow_id])
        queues[Sharer(owner_id, workflow_id, weight_of(priority))] = [(id, workflow_id, owner_id)] * most
    holders = Workflow.objects.filter(id__in=list(slots.taken)).values_list("id", "owner_id", "priority")
    held = {Sharer(owner_id, id, weight_of(priority)): slots.taken[id] for id, owner_id, priority in holders}
    chosen = list(islice(in_turn(queues, held, lambda _: 1), free))
    if share and chosen:
        SiteShare.objects.filter(site_id=share.site_id).update(last_served_id=chosen[-1][2])
    return Counter(chosen)

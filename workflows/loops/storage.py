"""The storage loop: share out the space in the storages and the tape spool, within their quotas and disks."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial

from django.db.models import Exists, Max, OuterRef, Q
from django.utils import timezone

from sites.db.chunks import chunks, grouped
from sites.logins.selection import places
from sites.loops.leases import PassContext, blocked_logins, soonest
from sites.models import Login, Loop, Site, Storage
from transfers import backoff, queue
from transfers.models import NO_ATTEMPT, SPOOL, Disk, Spooled, StagedCopy, Transfer
from transfers.quotas import spool, storage_quota
from transfers.quotas.fair_share import Sharer
from workflows.loops import writing
from workflows.models import Attempt, AttemptState, Input, Progress, Workflow
from workflows.models.choices import LIVE_ATTEMPT
from workflows.models.workflow import weight_of
from workflows.scheduling.limits import UNSUBMITTED

OUTPUT = Transfer.Direction.OUTPUT


def run(ctx: PassContext) -> float | None:
    watched = set(Disk.objects.filter(short_since__isnull=False).values_list("storage_id", flat=True).distinct())
    short = set(storage_quota.waiting().values_list("storage_id", flat=True).distinct())
    for storage in Storage.objects.filter(Q(id__in=short | watched) | Q(jammed=True)).select_related("site"):
        _share_storage(ctx, storage)
    more = spool.tidy(ctx, _needed)
    wanted = Spooled.objects.filter(state=Spooled.State.WANTED)
    user_ids = set(wanted.values_list("login__user_id", flat=True).distinct())
    if (user_ids or SPOOL in watched) and (home := Site.find_home()):
        running = Workflow.objects.running().filter(owner_id__in=user_ids)
        priorities = running.values_list("owner_id").annotate(Max("priority"))
        # The tape loop learns that its fault is gone only by reading, so an expired block does not count.
        faulty = Q(loop=Loop.TRANSFER) | Q(loop=Loop.TAPE, blocked_until__gt=timezone.now())
        blocked = _blocked(faulty, Spooled.objects.values_list("login_id", flat=True).distinct())
        spool.share(ctx, home, {user_id: weight_of(priority) for user_id, priority in priorities}, blocked, _needed)
    set_aside = [storage_quota.waiting(), wanted, Spooled.objects.filter(maybe_unused=True)]
    return soonest(0 if more else None, *map(backoff.next_retry, set_aside))


def _blocked(faulty: Q, login_ids: Iterable[int]) -> set[int]:
    return {login_id for ids in chunks(login_ids) for login_id in blocked_logins(faulty & Q(scope__in=ids))}


def _share_storage(ctx: PassContext, storage: Storage) -> None:
    waiting = storage_quota.waiting().filter(storage=storage)
    aside = set(waiting.exclude(backoff.due()).values_list("attempt_id", flat=True))

    def set_aside(attempt_id: int, error: Exception) -> None:
        if inputs := list(waiting.filter(attempt_id=attempt_id).order_by("id")):
            backoff.set_transfers_aside(ctx, inputs, error)
        else:
            backoff.report(ctx, None, f"the storage {storage}", error)

    # Even if nothing waits, there may be copies to evict or a jam to clear.
    attempt_ids = sorted(set(waiting.values_list("attempt_id", flat=True)) - aside) or [NO_ATTEMPT]
    backoff.isolating(attempt_ids, partial(_share_among, ctx, storage), set_aside)


def _share_among(ctx: PassContext, storage: Storage, attempt_ids: Sequence[int]) -> None:
    holding = Transfer.objects.filter(takes_room=True, storage=storage)
    holders = set(holding.values_list("attempt_id", "direction").distinct())
    rows = Attempt.objects.values_list(
        "id", "state", "login_id", "workflow_id", "workflow__owner_id", "workflow__priority"
    ).annotate(paused=Q(workflow__suspended=True) | Q(workflow__max_concurrent=0))
    attempts = [row for ids in chunks({*attempt_ids, *dict(holders)}) for row in rows.filter(id__in=ids)]
    _take_back_room(ctx, storage, [row[0] for row in attempts if row[-1] and row[1] in UNSUBMITTED])
    sharers = {
        attempt_id: Sharer(owner_id, workflow_id, weight_of(priority))
        for attempt_id, state, _, workflow_id, owner_id, priority, paused in attempts
        if state in LIVE_ATTEMPT and not paused
    }
    failed = {id for id, state, *_ in attempts if state == AttemptState.PROBLEM and (id, OUTPUT) in holders}
    with_copies = StagedCopy.objects.filter(storage=storage).values_list("login_id", flat=True).distinct()
    blocked = _blocked(Q(loop__in=[Loop.TRANSFER, Loop.REAP]), {*(row[2] for row in attempts), *with_copies})
    storage_quota.share(ctx, storage, attempt_ids, sharers, failed, blocked)


def _take_back_room(ctx: PassContext, storage: Storage, paused: Collection[int]) -> None:
    """Reclaim space from suspended workflows' attempts, and from attempts that keep some while waiting for more."""
    pins = Transfer.objects.filter(takes_room=True, storage=storage, direction=Transfer.Direction.INPUT)
    holders = set(pins.filter(state=Transfer.State.DONE).values_list("attempt_id", flat=True))
    waiting = set(storage_quota.waiting().filter(storage=storage).values_list("attempt_id", flat=True))
    for ids in chunks(holders & (waiting | (set(paused) if waiting.difference(paused) else set()))):
        by_workflow = grouped(Attempt.objects.filter(id__in=ids).values_list("workflow_id", "id"))
        for workflow_id, group in by_workflow.items():
            with writing(ctx, workflow_id) as change:
                rows = change.attempts(group, state__in=UNSUBMITTED, may_be_running=False)
                ready = [each for each in rows if each.state == AttemptState.READY]
                change.move_attempts(ready, AttemptState.PREPARING, "its inputs make room for others while it waits")
                queue.give_up_room(change.workflow.owner_id, [each.id for each in rows])


def _needed(login: Login, source_key: str) -> Exists:
    """Return whether a job that is likely to run through this login soon needs the file."""
    workflows = Workflow.objects.running().filter(owner_id=login.user_id).values_list("id", "login", "job_limit")
    through = {name: places(login.user_id, name).get(login.site_id) for name in {row[1] for row in workflows}}
    ids = {id: limit for id, name, limit in workflows if (place := through[name]) and place.login == login}
    # A job limit is for a trial, which should not cost the reading of whole tapes.
    to_come = Q(job__progress=Progress.PENDING, job__unmet=0) & ~Q(job__workflow_id__in=[id for id in ids if ids[id]])
    inputs = Input.objects.filter(source_key=OuterRef(source_key), needed=True)
    coming = to_come | Q(job__progress=Progress.PREPARING)
    return Exists(inputs.filter(coming, job__workflow_id__in=list(ids), job__site_id=login.site_id))

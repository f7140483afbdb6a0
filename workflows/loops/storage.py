"""The storage loop: share out the room under the storages' quotas and in the tape spool."""

from collections import defaultdict
from collections.abc import Collection

from django.db.models import Exists, Max, OuterRef, Q, QuerySet
from django.utils import timezone

from sites.database import chunks
from sites.leases import Turn, held_logins
from sites.models import Login, Loop, Site, Storage
from sites.places import places
from transfers import queue, room, spool
from transfers.fairness import Sharer
from transfers.models import Spooled, Transfer
from workflows.loops import writing
from workflows.models import Attempt, AttemptState, Input, Progress, Workflow
from workflows.models.choices import LIVE_ATTEMPT
from workflows.models.workflow import weight_of
from workflows.scheduling.capacity import UNSUBMITTED


def run(turn: Turn) -> float | None:
    short = set(room.waiting().values_list("storage_id", flat=True).distinct())
    for storage in Storage.objects.filter(Q(id__in=short) | Q(jammed=True)).select_related("site"):
        _share_storage(turn, storage)
    more = spool.tidy(turn, _needed)
    wanted = Spooled.objects.filter(state=Spooled.State.WANTED)
    if (user_ids := set(wanted.values_list("login__user_id", flat=True).distinct())) and (home := Site.find_home()):
        priorities = _running().filter(owner_id__in=user_ids).values_list("owner_id").annotate(Max("priority"))
        # The tape loop finds out that its fault is gone only by reading.
        held = held_logins(Q(loop=Loop.TRANSFER) | Q(loop=Loop.TAPE, held_until__gt=timezone.now()))
        spool.share(turn, home, {user_id: weight_of(priority) for user_id, priority in priorities}, held, _needed)
    return 0 if more else None


def _running() -> QuerySet[Workflow]:
    return Workflow.objects.filter(listed=True, archived=False, suspended=False)


def _share_storage(turn: Turn, storage: Storage) -> None:
    logins = list(Login.objects.filter(site_id=storage.site_id).values_list("id", flat=True))
    live = Attempt.objects.filter(state__in=LIVE_ATTEMPT, login_id__in=logins, storage=storage)
    attempts = list(live.values_list("id", "workflow_id", "state"))
    workflows = Workflow.objects.in_bulk({workflow_id for _, workflow_id, _ in attempts})
    paused = {each.id for each in workflows.values() if storage.quota and (each.suspended or not each.max_concurrent)}
    _take_back_room(turn, storage, [row[0] for row in attempts if row[1] in paused and row[2] in UNSUBMITTED])
    sharers = {
        attempt_id: Sharer(workflows[workflow_id].owner_id, workflow_id, workflows[workflow_id].weight)
        for attempt_id, workflow_id, _ in attempts
        if workflow_id not in paused
    }
    outputs = Transfer.objects.filter(takes_room=True, storage=storage, direction=Transfer.Direction.OUTPUT)
    failed = outputs.filter(Exists(Attempt.objects.filter(id=OuterRef("attempt_id"), state=AttemptState.PROBLEM)))
    held = held_logins(Q(loop__in=[Loop.TRANSFER, Loop.REAP]))
    room.share(turn, storage, sharers, set(failed.values_list("attempt_id", flat=True)), held)


def _take_back_room(turn: Turn, storage: Storage, paused: Collection[int]) -> None:
    """From the attempts of suspended workflows, and from those that hold some while they wait for more."""
    pins = Transfer.objects.filter(takes_room=True, storage=storage, direction=Transfer.Direction.INPUT)
    holders = set(pins.filter(state=Transfer.State.DONE).values_list("attempt_id", flat=True))
    waiting = set(room.waiting().filter(storage=storage).values_list("attempt_id", flat=True))
    for ids in chunks(holders & (waiting | (set(paused) if waiting.difference(paused) else set()))):
        by_workflow = defaultdict(list)
        for attempt_id, workflow_id in Attempt.objects.filter(id__in=ids).values_list("id", "workflow_id"):
            by_workflow[workflow_id].append(attempt_id)
        for workflow_id, group in by_workflow.items():
            with writing(turn, workflow_id) as change:
                rows = change.attempts(group, state__in=UNSUBMITTED, may_be_running=False)
                ready = [each for each in rows if each.state == AttemptState.READY]
                change.move_attempts(ready, AttemptState.PREPARING, "its inputs make room for others while it waits")
                queue.give_up_room(change.workflow.owner_id, [each.id for each in rows])


def _needed(login: Login, source_key: str) -> Exists:
    """By a job that can be expected to run through this login soon."""
    workflows = _running().filter(owner_id=login.user_id).values_list("id", "login", "job_limit")
    through = {name: places(login.user_id, name).get(login.site_id) for name in {row[1] for row in workflows}}
    ids = {id: limit for id, name, limit in workflows if (place := through[name]) and place.login == login}
    # A job limit is for a trial, which should not cost the reading of whole tapes.
    to_come = Q(job__progress=Progress.PENDING, job__unmet=0) & ~Q(job__workflow_id__in=[id for id in ids if ids[id]])
    inputs = Input.objects.filter(source_key=OuterRef(source_key), needed=True)
    coming = to_come | Q(job__progress=Progress.PREPARING)
    return Exists(inputs.filter(coming, job__workflow_id__in=list(ids), job__site_id=login.site_id))

"""Unsubmitted attempts leave a site that is held, full or too small, if they have another. It costs none."""

from collections.abc import Collection
from datetime import timedelta

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from sites.database import CHUNK, insert_rows, unindexed
from sites.models import Login, Loop
from transfers import queue
from workflows.models import Attempt, AttemptState, SiteJob, Stray
from workflows.scheduling.capacity import UNSUBMITTED, Capacity
from workflows.scheduling.choosing import Candidate
from workflows.scheduling.placing import Placer, columns, fits, refused_sizes
from workflows.scheduling.starting import ask_for_inputs, count_where_placed
from workflows.states import Change

# What has been staged is not given up for a fault that is over at once.
PATIENCE = timedelta(seconds=5)
NO_PATHS = dict.fromkeys(("root", "directory", "stdout_path", "stderr_path", "queue"), "")


def with_stranded(capacity: Capacity) -> set[int]:
    """The ids of the workflows that have attempts to move."""
    kinds = (_at_held_sites(capacity), _under_submit_limits(capacity))
    return {id for attempts in kinds for id in attempts.values_list("workflow_id", flat=True).distinct()}


def leave(change: Change, capacity: Capacity) -> bool:
    """Returns whether there may be more to move now."""
    moved = _move(change, capacity, _at_held_sites(capacity), "is held") if capacity.holds_any else 0
    if limited := {each.login_id for each in capacity.submit_limits}:
        why = "takes no more such jobs just now"
        moved += _move(change, capacity, _under_submit_limits(capacity), why, not_to=limited)
    return moved >= CHUNK


def _at_held_sites(capacity: Capacity) -> QuerySet[Attempt]:
    if not capacity.holds_any:
        return Attempt.objects.none()
    at_fault = Q(id__in=capacity.held_logins, held_since__lte=timezone.now() - PATIENCE)
    logins = list(Login.objects.filter(at_fault | Q(site_id__in=capacity.held_sites)).values_list("id", flat=True))
    attempts = Attempt.objects.filter(unindexed(may_be_running=False), state__in=UNSUBMITTED, login_id__in=logins)
    return attempts.filter(_has_another_site(), workflow__suspended=False)


def _under_submit_limits(capacity: Capacity) -> QuerySet[Attempt]:
    lasting = [each for each in capacity.submit_limits if each.since <= timezone.now() - PATIENCE]
    return capacity.held_back(lasting).filter(_has_another_site()) if lasting else Attempt.objects.none()


def _has_another_site() -> Exists:
    return Exists(SiteJob.objects.filter(job_id=OuterRef("job_id")).exclude(site_id=OuterRef("job__site_id")))


def outgrow(change: Change, attempt_ids: Collection[int]) -> None:
    """Move those whose inputs have turned out to exceed the quota, if another site has room and a place for them."""
    if not change.summary.other_sites:
        return
    attempts = Attempt.objects.filter(id__in=attempt_ids, state=AttemptState.PREPARING)
    rows = list(attempts.select_related("storage").defer("command"))
    sizes = refused_sizes([each.job_id for each in rows])
    if too_large := [each.id for each in rows if not fits(sizes.get(each.job_id, 0), each.storage)]:
        _move(change, Capacity(), attempts.filter(id__in=too_large), "has too small a quota for its inputs")


def _move(change: Change, capacity: Capacity, among: QuerySet[Attempt], why: str, not_to: Collection[int] = ()) -> int:
    """Returns how many have moved. `not_to` are the ids of logins."""
    placer = Placer(change.workflow, capacity, {*change.summary.other_sites, *_counted_at(change)})
    placer.places = {id: placer.places[id] for id in placer.working() if placer.places[id].login.id not in not_to}
    reachable = SiteJob.objects.filter(job_id=OuterRef("job_id"), site_id__in=list(placer.places))
    # It would come back to a directory that is about to be removed.
    unswept = Stray.objects.filter(attempt_id=OuterRef("id"), login_id__in=placer.login_ids)
    movable = among.filter(Exists(reachable), ~Exists(unswept), unindexed(workflow=change.workflow))
    attempts = {each.job_id: each for each in movable.select_related("job", "login__site").order_by("id")[:CHUNK]}
    jobs = [Candidate(*(getattr(each.job, name) for name in Candidate._fields)) for each in attempts.values()]
    sizes = refused_sizes(list(attempts))
    placed = {id: it for id, it in placer.place(jobs).items() if fits(sizes.get(id, 0), it[0].storage)}
    if not placed:
        return 0
    leaving = [attempts[job_id] for job_id in placed]
    ids = [attempt.id for attempt in leaving]
    made = [each for each in leaving if each.directory]
    keys = ("login_id", "root", "directory")
    insert_rows(Stray, [{"attempt_id": each.id} | {key: getattr(each, key) for key in keys} for each in made])
    for attempt in leaving:
        site = placed[attempt.job_id][0].login.site
        change.record(f"moved to {site}, since {attempt.login.site} {why}", attempt.job_id, attempt.id)
        change.wake(Loop.REAP, attempt.login_id)
    queue.withdraw(change.workflow.owner_id, ids)
    change.set_facts({each.id: {**columns(placed[each.job_id], each.job.image), **NO_PATHS} for each in leaving})
    change.move_attempts(change.attempts(ids, state=AttemptState.READY), AttemptState.PREPARING)
    count_where_placed(change, [job for job in jobs if job.id in placed], placed)
    ask_for_inputs(change, ids)
    return len(placed)


def _counted_at(change: Change) -> set[int]:
    return set(change.workflow.tallies.values_list("site_id", flat=True))

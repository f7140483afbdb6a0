"""Moves unsubmitted attempts to another of their sites when theirs is held, blocked, full or too small."""

from collections.abc import Collection
from datetime import datetime, timedelta

from django.db.models import Exists, OuterRef, Q, QuerySet

from sites.db.bulk import insert_rows
from sites.db.chunks import CHUNK
from sites.db.planner import unindexed
from sites.limits import holds
from sites.loops.leases import patience, soonest, until
from sites.models import Login, Loop
from transfers import queue
from workflows.models import Attempt, AttemptState, SiteJob, Stray
from workflows.scheduling.allowance import Allowance
from workflows.scheduling.limits import UNSUBMITTED, under_submit_limits
from workflows.scheduling.new_attempts import ask_for_inputs, count_where_placed
from workflows.scheduling.placement import Placer, columns, fits, refused_sizes
from workflows.scheduling.start_order import Candidate
from workflows.state.states import Change

# Staged inputs are not given up for a fault that is over at once.
PATIENCE = timedelta(seconds=5)
# An attempt that cannot move now may be able to later, as when its old directory at the other site is removed.
LONGEST_PAUSE_SECONDS = 60
NO_PATHS = dict.fromkeys(("root", "directory", "stdout_path", "stderr_path", "queue"), "")


def move_stranded(change: Change, allowance: Allowance) -> float | None:
    """Move the attempts that cannot be submitted where they are. Return the seconds until the next check."""
    logins = Login.objects.filter(user_id=change.workflow.owner_id)
    coming = list(holds.not_over().filter(site__logins__in=logins))
    delays = [until(hold.ends_at if hold.begun else hold.starts_at) for hold in coming]
    # A site that an operator holds is left at once.
    since = {hold.site_id: hold.starts_at - PATIENCE for hold in coming if hold.begun}
    for login in logins.filter(Q(id__in=allowance.blocked_logins) | Q(site_id__in=list(since))):
        attempts = Attempt.objects.filter(state__in=UNSUBMITTED, login=login)
        began = since.get(login.site_id, login.blocked_since)
        delays.append(_try_moving(change, allowance, attempts, began, "is held"))
    limited = {each.login_id for each in allowance.submit_limits}
    for limit in allowance.submit_limits:
        why = "takes no more such jobs just now"
        delays.append(_try_moving(change, allowance, under_submit_limits([limit]), limit.since, why, not_to=limited))
    return soonest(*delays)


def _try_moving(
    change: Change,
    allowance: Allowance,
    attempts: QuerySet[Attempt],
    since: datetime | None,
    why: str,
    not_to: Collection[int] = (),
) -> float | None:
    other_sites = SiteJob.objects.filter(job_id=OuterRef("job_id")).exclude(site_id=OuterRef("job__site_id"))
    stranded = attempts.filter(Exists(other_sites), unindexed(workflow=change.workflow))
    if not stranded.exists():
        return None
    if (start := (since or change.now) + PATIENCE) > change.now:
        return until(start)
    moved = _move(change, allowance, stranded.filter(unindexed(may_be_running=False)), why, not_to)
    return 0 if moved == CHUNK else patience(start, 1, LONGEST_PAUSE_SECONDS)


def move_oversized(change: Change, attempt_ids: Collection[int]) -> None:
    """Move the attempts whose inputs exceed their storage's quota, if another site has the space and a slot."""
    if not change.summary.other_sites:
        return
    attempts = Attempt.objects.filter(id__in=attempt_ids, state=AttemptState.PREPARING)
    rows = list(attempts.select_related("storage").defer("command"))
    sizes = refused_sizes([each.job_id for each in rows])
    if too_large := [each.id for each in rows if not fits(sizes.get(each.job_id, 0), each.storage)]:
        # These attempts have had their turn, and would fail if they had to wait for another.
        allowance = Allowance(change.workflow, in_turn=False)
        _move(change, allowance, attempts.filter(id__in=too_large), "has too small a quota for its inputs")


def _move(
    change: Change, allowance: Allowance, among: QuerySet[Attempt], why: str, not_to: Collection[int] = ()
) -> int:
    """Move attempts to any login but those in `not_to`, and return how many moved. It costs no attempt."""
    counted_at = change.workflow.job_counts.values_list("site_id", flat=True)
    placer = Placer(change.workflow, allowance, {*change.summary.other_sites, *counted_at})
    placer.places = {id: placer.places[id] for id in placer.working() if placer.places[id].login.id not in not_to}
    reachable = SiteJob.objects.filter(job_id=OuterRef("job_id"), site_id__in=list(placer.places))
    # An attempt must not return to a directory that is about to be removed.
    unswept = Stray.objects.filter(attempt_id=OuterRef("id"), login_id__in=placer.login_ids)
    movable = among.filter(Exists(reachable), ~Exists(unswept), unindexed(workflow=change.workflow))
    attempts = {each.job_id: each for each in movable.select_related("job", "login__site").order_by("id")[:CHUNK]}
    jobs = [Candidate(*(getattr(each.job, name) for name in Candidate._fields)) for each in attempts.values()]
    sizes = refused_sizes(list(attempts))
    placed = {id: spot for id, spot in placer.place(jobs).items() if fits(sizes.get(id, 0), spot[0].storage)}
    if len(placed) < len(jobs):
        placer.wait_for(len(jobs) - len(placed))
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
    change.update_attempts({each.id: {**columns(placed[each.job_id], each.job.image), **NO_PATHS} for each in leaving})
    change.move_attempts(change.attempts(ids, state=AttemptState.READY), AttemptState.PREPARING)
    count_where_placed(change, [job for job in jobs if job.id in placed], placed)
    ask_for_inputs(change, ids)
    return len(placed)

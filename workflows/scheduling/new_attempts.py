"""Creates attempts for the jobs that may start, and requests their inputs."""

import posixpath
import secrets
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from django.db.models import QuerySet

from sites.db.chunks import CHUNK
from sites.logins.selection import home_login
from sites.loops.leases import TROUBLED
from sites.models import Lease, Loop, Site, slug
from transfers import queue
from transfers.models import Transfer, on_tape
from workflows.formats.spec import link_name
from workflows.models import Attempt, AttemptState, Input, Job, Progress
from workflows.scheduling import start_order
from workflows.scheduling.allowance import Allowance
from workflows.scheduling.limits import has_unsettled_transfers, headroom, unblocked
from workflows.scheduling.placement import Placement, Placer, columns
from workflows.scheduling.start_order import Candidate, choose
from workflows.state import summaries
from workflows.state.states import AttemptRow, Change

# Nothing starts while this many jobs have yet to be surveyed, unless there are plenty to choose from already.
FEW_UNSURVEYED = 50
PLENTY_SURVEYED = 10_000


def start_next(change: Change, allowance: Allowance) -> bool:
    """Start as many attempts as the limits allow, up to a chunk. Return whether more may be able to start now."""
    workflow = change.workflow
    change.update_counts()
    counts = summaries.count(workflow.id)
    size = min(headroom(workflow, counts).size, CHUNK)
    if not size or not counts.progress[Progress.PENDING]:
        return False
    pending = unblocked(workflow, counts.phase)
    if (jobs := _surveyed(change, pending)) is None:
        return False
    job_counts = workflow.job_counts.filter(progress=Progress.PENDING, phase=counts.phase or 0)
    waiting = dict(job_counts.values_list("site_id", "count"))
    placer = Placer(workflow, allowance, {*waiting, *change.summary.other_sites})
    chosen = _choose(change, placer, jobs, size, waiting)
    placed = placer.place(chosen)
    _start(change, [job for job in chosen if job.id in placed], placed)
    # The rest wait for a slot, a login or an earlier attempt, and the end of that wait wakes the analysis.
    if len(placed) < size and pending.exclude(id__in=list(placed)).exists():
        change.summary.needs_analysis = True
        placer.wait_for(min(size, sum(waiting.values())) - len(placed))
        # A site may have filled up, and hidden from this choice the jobs that could go to another.
        return bool(placed) and not all(placer.free(site_id, with_inputs=True) for site_id in placer.places)
    return len(placed) == CHUNK


def prepare_again(change: Change, attempts: Sequence[AttemptRow], reason: str) -> None:
    """Stage the attempts' inputs again, after a problem that kept them from running."""
    ids = [attempt.id for attempt in attempts]
    change.move_attempts(attempts, AttemptState.PREPARING, reason)
    queue.restage(change.workflow.owner_id, ids)
    # The outputs may have been redirected since the last check.
    queue.forget(Transfer.Direction.CHECK, ids)
    _check_tape(ids)


def ask_for_inputs(change: Change, attempt_ids: Collection[int]) -> None:
    """Queue the inputs of new attempts. For attempts that await an image, the image loop does this later."""
    attempts = Attempt.objects.filter(id__in=attempt_ids)
    rows = list(attempts.values_list("job_id", "id", "login_id", "storage_id", "disk_bytes", "awaited_image"))
    for login_id in {row[2] for row in rows if row[5]}:
        change.wake(Loop.IMAGE, login_id)
    places = {row[0]: row[1:5] for row in rows if not row[5]}
    attempt_ids = [place[0] for place in places.values()]
    declared = Input.objects.filter(job_id__in=list(places)).values_list("job_id", "local", "remote")
    inputs = []
    for job_id, local, remote in declared:
        attempt_id, login_id, storage_id, disk_bytes = places[job_id]
        inputs.append(queue.Wanted(attempt_id, login_id, storage_id, link_name(local), remote, disk_bytes=disk_bytes))
    queue.enqueue(Transfer.Direction.INPUT, inputs)
    busy = {file.attempt_id for file in inputs} | _check_tape(attempt_ids)
    change.move_attempts(change.attempts(each for each in attempt_ids if each not in busy), AttemptState.READY)


def await_images(change: Change, attempts: Sequence[Attempt]) -> None:
    """Send ready attempts back to preparing, because their images have gone from the site."""
    ids = [attempt.id for attempt in attempts]
    change.move_attempts(change.attempts(ids), AttemptState.PREPARING, "its image is no longer at the site")
    queue.withdraw(change.workflow.owner_id, ids)
    change.update_attempts({attempt.id: {"awaited_image": attempt.job.image} for attempt in attempts})
    ask_for_inputs(change, ids)


def count_where_placed(change: Change, jobs: Sequence[Candidate], placed: Mapping[int, Placement]) -> None:
    moved = defaultdict(list)
    for job in jobs:
        if (site_id := placed[job.id][0].login.site_id) != job.site_id:
            moved[site_id].append(job.id)
            change.summary.other_sites = sorted({*change.summary.other_sites, job.site_id, site_id})
    for site_id, job_ids in moved.items():
        change.recount_at_site(site_id, job_ids)


def _surveyed(change: Change, pending: QuerySet[Job]) -> QuerySet[Job] | None:
    """Return the jobs to choose among, or None if the choice must wait for the survey loop."""
    unsurveyed = list(pending.filter(data_key=None).order_by("id").values_list("id", flat=True)[:FEW_UNSURVEYED])
    if not unsurveyed or len(oldest := list(pending.order_by("id").values_list("id", flat=True)[:2])) == 1:
        return pending
    home = home_login(change.workflow.owner_id, change.workflow.site)
    # If the survey cannot run, start anyway: the attempts meet the same fault, and report it.
    if home is None or Lease.objects.filter(TROUBLED, loop=Loop.SURVEY, scope=home.id).exists():
        return pending
    change.wake(Loop.SURVEY, home.id)
    change.summary.needs_analysis = True
    surveyed = pending.filter(data_key__isnull=False)
    if unsurveyed[0] == oldest[0] or (len(unsurveyed) == FEW_UNSURVEYED and not surveyed[PLENTY_SURVEYED:].exists()):
        return None
    return surveyed


def _choose(
    change: Change, placer: Placer, ready: QuerySet[Job], size: int, waiting: Mapping[int, int]
) -> list[Candidate]:
    """Choose up to `size` of the ready jobs. `waiting` counts the pending jobs by site."""
    # A job's previous attempt must have no batch job and no transfers left.
    jobs = ready.exclude(latest_attempt__may_be_running=True).filter(~has_unsettled_transfers("latest_attempt_id"))
    size = int(min(size, sum(placer.free(site_id, with_inputs=False) for site_id in placer.places)))
    chosen: list[Candidate] = []
    # Jobs without inputs are not bound by the limit on staging ahead, so they take what that leaves.
    for with_inputs in (True, False):
        free = {site_id: slots for site_id in placer.places if (slots := placer.free(site_id, with_inputs=with_inputs))}
        if most := int(min(size - len(chosen), sum(free.values()))):
            wanted = jobs.filter(placer.can_go_to(list(free)))
            if not with_inputs:
                wanted = wanted.filter(data_key=0).exclude(id__in=[job.id for job in chosen])
            least_id = 0
            if sum(count for site_id, count in waiting.items() if site_id not in free) > start_order.FAR:
                least_id = start_order.search_from(change, "any" if with_inputs else "bare", free, ready, wanted)
            chosen += choose(wanted, most, change.summary, placer.login_ids, least_id)
    return chosen


def _start(change: Change, jobs: Sequence[Candidate], placed: Mapping[int, Placement]) -> None:
    if not jobs:
        return
    attempts = {
        job.id: {
            **columns(placed[job.id], job.image),
            "number": job.attempt_count + 1,
            "execution": job.execution,
            "direct": job.direct,
            "batch_name": f"{slug(job.name)}.{job.id}-{secrets.token_hex(8)}",
        }
        for job in jobs
    }
    count_where_placed(change, jobs, placed)
    ask_for_inputs(change, list(change.start_attempts(attempts).values()))


def _check_tape(attempt_ids: Collection[int]) -> set[int]:
    """Queue checks that the outputs' names are free on tape. Return the ids of the attempts that must wait."""
    if not Site.objects.exclude(jput="").exists():
        return set()
    attempts = Attempt.objects.filter(id__in=attempt_ids)
    checks = []
    for id, login_id, storage_id, outputs in attempts.values_list("id", "login_id", "storage_id", "job__outputs"):
        for output in (each for each in outputs if on_tape(each["remote"]) and not each.get("wildcard")):
            name = posixpath.basename(output["local"].rstrip("/")) if output["remote"].endswith("/") else ""
            checks.append(queue.Wanted(id, login_id, storage_id, output["local"], output["remote"] + name))
    queue.enqueue(Transfer.Direction.CHECK, checks)
    return {check.attempt_id for check in checks}

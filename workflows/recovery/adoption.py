"""Turns a job's lost attempts into attempts: at once, or when its plug-in has made and released the job again.

If the directory is still there, the attempt is treated as a submission whose reply was lost, and polling looks for it
by name. If the directory is gone, the attempt ends as the ledger says. If the ledger is silent, a person decides.
"""

import base64
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from django.db.models import Max, Q, QuerySet

from sites import batch
from sites.db.bulk import delete_rows, insert_rows
from sites.db.chunks import chunks, grouped
from sites.models import Loop, slug
from transfers import queue
from transfers.models import Transfer
from workflows import plugins
from workflows.actions import jobs as actions
from workflows.models import SETTINGS, Attempt, Job, LostAttempt, Workflow
from workflows.models.choices import FINISHED_JOB, LIVE_ATTEMPT, AttemptState, JobState, Outcome, Problem, Resolution
from workflows.recovery import renumber
from workflows.recovery.ledgers import key_by_name, token_of
from workflows.scheduling import completion
from workflows.scheduling.new_attempts import ask_for_inputs
from workflows.state import dependencies
from workflows.state.states import Change
from workflows.workdir import ledger, results, setup
from workflows.workdir.ledger import End

A = AttemptState

FOUND = "found in the ledger"
FINISHED = "It was done or abandoned after the database's backup was made. Bless it, unless it is to run again"
OUTDATED = (
    "It was done after the database's backup was made, but that may be out of date. Bless it, unless it is to run again"
)
# A job that is added later than this after a restore is probably meant as a new one.
SAME_JOB_WITHIN = timedelta(days=7)
OVER = {"may_be_running": False, "urgent_since": None, "cancel_requested": False, "batch_reason": ""}

# Lost attempts by job id, the oldest first.
Lost = Mapping[int, Sequence[LostAttempt]]


def adopt_now(change: Change, job_ids: Collection[int]) -> None:
    """Adopt these jobs' lost attempts. A job that its plug-in must first release is left for `adopt_ready`."""
    rows = change.workflow.lost_attempts.filter(job_id__in=job_ids)
    lost = grouped((each.job_id or 0, each) for each in _in_order(rows))
    now, again, void = {}, [], []
    releases_jobs = plugins.of(change.workflow).releases_jobs
    newer = _newer(jobs := list(_jobs(change, job_ids)), lost)
    for job in jobs:
        latest, last = job.latest_attempt, lost[job.id][-1]
        if job.outcome == Outcome.SKIPPED and not job.superseded:
            # The plug-in may yet revive the job.
            continue
        if job.superseded or (job.state in FINISHED_JOB and last.execution <= job.execution):
            void.append(job.id)
        elif not releases_jobs or (latest and _can_reuse(job, latest, last)) or job.id not in newer:
            now[job.id] = lost[job.id]
        elif job.state != JobState.PENDING:
            again.append(job.id)
    delete_rows(rows.filter(job_id__in=void))
    _adopt(change, now)
    _close_attempts(change, {job_id: lost[job_id][0] for job_id in again})


def _can_reuse(job: Job, latest: Attempt, last: LostAttempt) -> bool:
    is_same = token_of(latest.batch_name) == token_of(last.batch_name)
    return job.state == JobState.ATTEMPTING and (latest.state in LIVE_ATTEMPT or is_same)


def with_lost_attempts(attempts: Sequence[Attempt]) -> set[int]:
    """Return the ids of the attempts' workflows that have lost attempts."""
    rows = LostAttempt.objects.values_list("workflow_id", flat=True).distinct()
    return set(rows.filter(workflow_id__in={each.workflow_id for each in attempts}))


def adopt_ready(change: Change, attempts: Sequence[Attempt]) -> bool:
    """Adopt lost attempts in place of attempts that are about to be submitted. Return whether there were any."""
    jobs = [each.job for each in change.matching(attempts, state=A.READY, submitted_at=None)]
    identities, rows = plugins.of(change.workflow).job_identities(jobs), change.workflow.lost_attempts
    by_key = {identities[job.id][1]: job for job in jobs}
    by_key |= {key_by_name(slug(job.name)): job for job in jobs if plugins.of(change.workflow).makes_jobs}
    lost: dict[int, list[LostAttempt]] = defaultdict(list)
    for each in _in_order(rows.filter(Q(job_id__in=[job.id for job in jobs]) | Q(job_id=None, key__in=list(by_key)))):
        each.outdated |= not each.job_id and change.now - each.found_at > SAME_JOB_WITHIN
        lost[each.job_id or by_key[each.key].id].append(each)
    if lost:
        _adopt(change, lost)
        return True
    ran = Attempt.objects.filter(Q(state=A.DONE) | Q(removed_since_backup=True), job__in=jobs)
    for job_id in set(ran.values_list("job_id", flat=True)):
        outdate_followers(change.workflow, job_id, identities[job_id][0], change.now)
    return False


def outdate_followers(workflow: Workflow, job_id: int | None, part: str, since: datetime) -> None:
    """Mark as outdated the lost attempts downstream of a job that began again at `since`, if they are older."""
    earlier = workflow.lost_attempts.filter(submitted_at__lt=since, outdated=False)
    if plugins.of(workflow).makes_jobs:
        earlier.filter(part__in=[part, ""]).update(outdated=True)
    elif job_id:
        for ids in chunks(dependencies.downstream(workflow.id, [job_id])):
            earlier.filter(job_id__in=ids).update(outdated=True)


def pause(change: Change, why: str) -> None:
    if not change.workflow.suspended:
        change.workflow.suspended = True
        Workflow.objects.filter(id=change.workflow.id).update(suspended=True)
        change.record(f"paused, because {why}")


def leave_to_a_person(change: Change, attempt_ids: Collection[int], details: str) -> None:
    """Fail attempts whose directories are gone, in such a way that no rule retries them."""
    if not attempt_ids:
        return
    rows = Attempt.objects.filter(id__in=attempt_ids).values_list("id", "started_at", "submitted_at")
    gone = OVER | {"waive_missing_outputs": True, "removed_since_backup": True}
    change.update_attempts({id: gone | {"started_at": started_at or sent_at} for id, started_at, sent_at in rows})
    # An attempt that was a problem at the time of the backup has been dealt with since.
    change.move_attempts(change.attempts(attempt_ids, state=A.PROBLEM), A.REAPING, FOUND)
    change.fail(change.attempts(attempt_ids), Problem.SWIF_SYSTEM_ERROR, details)
    change.update_attempts({attempt_id: {"rules_due_at": None} for attempt_id in attempt_ids})
    if plugins.of(change.workflow).acts_on_failures:
        pause(change, "what follows a job that has ended since the database's backup would take it to have failed")


def _in_order(rows: QuerySet[LostAttempt]) -> list[LostAttempt]:
    found = rows.prefetch_related("login__site", "login__user", "storage")
    return sorted(found, key=lambda each: (each.submitted_at, each.attempt_id))


def _jobs(change: Change, job_ids: Collection[int]) -> QuerySet[Job]:
    return change.workflow.jobs.filter(id__in=job_ids).select_related("latest_attempt")


def _newer(jobs: Sequence[Job], lost: Lost) -> dict[int, list[LostAttempt]]:
    """Return by job id the lost attempts, once each, that no rollback disowned and no known attempt came after."""
    submitted = Attempt.objects.filter(job__in=jobs, submitted_at__isnull=False)
    ran, found = set(submitted.values_list("job_id", flat=True)), {}
    for job in jobs:
        # A job that was only skipped and revived has a later execution, though it has never run.
        least = job.execution if job.id in ran else 0
        last = {token_of(each.batch_name): each for each in lost[job.id] if each.execution >= least}
        if (latest := job.latest_attempt) and latest.submitted_at:
            own = token_of(latest.batch_name)
            last = {key: each for key, each in last.items() if key == own or each.submitted_at > latest.submitted_at}
        if last:
            found[job.id] = sorted(last.values(), key=lambda each: (each.submitted_at, each.attempt_id))
    return found


def _adopt(change: Change, lost: Lost) -> None:
    """Adopt in rounds, each of which gives every job its next attempt."""
    waiting = _newer(list(_jobs(change, list(lost))), lost)
    while waiting:
        step = {job_id: each.pop(0) for job_id, each in waiting.items()}
        waiting = {job_id: each for job_id, each in waiting.items() if each}
        attempt_ids = _make_latest(change, step)
        _end(change, {attempt_ids[id]: each for id, each in step.items() if each.removed and id not in waiting})
    for ids in chunks(each.id for own in lost.values() for each in own):
        delete_rows(LostAttempt.objects.filter(id__in=ids))


def _make_latest(change: Change, lost: Mapping[int, LostAttempt]) -> dict[int, int]:
    """Make each lost attempt the latest of its job, and return the attempt ids by job id."""
    ids, facts, new, closing = {}, {}, {}, dict[int, LostAttempt]()
    jobs = list(_jobs(change, list(lost)).prefetch_related("site_jobs"))
    own_ids = _own_ids(change, jobs, lost)
    for job in jobs:
        each, latest = lost[job.id], job.latest_attempt if job.state == JobState.ATTEMPTING else None
        change.recount_at_site(each.login.site_id, [job.id])
        if latest and latest.submitted_at and (latest.batch_name, latest.login_id) == (each.batch_name, each.login_id):
            ids[job.id] = latest.id
        elif latest and (token_of(latest.batch_name) == token_of(each.batch_name) or _is_unsent(latest)):
            if job.id in own_ids and not latest.directory:
                renumber.give_id(latest, own_ids[job.id])
            ids[job.id], facts[latest.id] = latest.id, _attempt_fields(change, job, each)
        else:
            new[job.id] = _attempt_fields(change, job, each) | {"number": job.attempt_count + 1, "direct": job.direct}
            closing |= {job.id: each} if job.state != JobState.PENDING else {}
    _close_attempts(change, closing)
    for job_id, execution in Job.objects.filter(id__in=list(new)).values_list("id", "execution"):
        new[job_id]["execution"] = execution
    started: dict[int, int] = {}
    with_ids = {job_id: values | {"id": own_ids[job_id]} for job_id, values in new.items() if job_id in own_ids}
    for alike in filter(None, (with_ids, {job_id: new[job_id] for job_id in new.keys() - own_ids.keys()})):
        started |= change.start_attempts(alike)
    _rebind(change, facts)
    taken = [*facts, *started.values()]
    inputs = Transfer.objects.filter(attempt_id__in=taken, direction=Transfer.Direction.INPUT)
    ask_for_inputs(change, set(taken) - set(inputs.values_list("attempt_id", flat=True)))
    # The cancelled transfers stay, so that the links to inputs are not taken for outputs.
    queue.cancel(change.workflow.owner_id, taken)
    change.move_attempts(change.attempts(taken, state=A.PREPARING), A.READY, FOUND)
    for login_id in {each.login_id for each in lost.values()}:
        change.wake(Loop.POLLING, login_id)
    return ids | started


def _own_ids(change: Change, jobs: Sequence[Job], lost: Mapping[int, LostAttempt]) -> dict[int, int]:
    """Return the lost attempts' original ids by job id, where those are free and keep the job's attempts in order."""
    queue.lock(change.workflow.owner_id)
    wanted = {lost[job.id].attempt_id: job for job in jobs}
    taken = set(Attempt.objects.filter(id__in=list(wanted)).values_list("id", flat=True))
    unplaced = [job.latest_attempt_id or 0 for job in jobs if job.state == JobState.ATTEMPTING]
    rows = Attempt.objects.filter(job__in=jobs).exclude(id__in=unplaced, directory="", state__in=LIVE_ATTEMPT)
    highest = dict(rows.values_list("job_id").annotate(Max("id")))
    return {job.id: id for id, job in wanted.items() if id not in taken and id > highest.get(job.id, 0)}


def _is_unsent(attempt: Attempt) -> bool:
    return attempt.state in LIVE_ATTEMPT and not attempt.submitted_at


def _rebind(change: Change, facts: Mapping[int, Mapping[str, object]]) -> None:
    """Turn attempts that the database already has into the lost ones."""
    elsewhere = [row.id for row in change.attempts(facts) if row.login_id != facts[row.id]["login_id"]]
    queue.withdraw(change.workflow.owner_id, elsewhere)
    change.move_attempts(change.attempts(facts, state=A.DISPATCHED), A.READY, "it was submitted again after the backup")
    change.fail(change.attempts(facts, state=A.REAPING), Problem.SWIF_SYSTEM_ERROR, "It was submitted again")
    change.move_attempts(change.attempts(facts, state__in=[A.READY, A.PROBLEM]), A.PREPARING)
    change.update_attempts(facts)


def _close_attempts(change: Change, following: Mapping[int, LostAttempt]) -> None:
    """Make these jobs pending. Another attempt followed, so their latest was proven to have ended."""
    if not following:
        return
    latest = change.latest_attempts(list(following))
    change.update_attempts({each.id: OVER for each in latest if each.may_be_running})
    live = {each.id: following[each.job_id] for each in latest if each.state in LIVE_ATTEMPT}
    details = "It ended after the database's backup was made, and the details are lost"
    change.fail_each({id: (live[id].problem_before or Problem.SWIF_SYSTEM_ERROR.value, details) for id in live})
    change.update_attempts({id: {"exit_code": each.exit_code_before} for id, each in live.items()})
    actions.send_back(change, list(following), Resolution.RETRIED, "retried after the backup")


def _attempt_fields(change: Change, job: Job, lost: LostAttempt) -> dict[str, object]:
    site_job = min(job.site_jobs.all(), key=lambda each: each.site_id != lost.login.site_id)
    values = {name: getattr(site_job, name) for name in SETTINGS}
    values |= {"login_id": lost.login_id, "storage_id": lost.storage_id, "batch_name": lost.batch_name}
    values |= {"awaited_image": "", "pulling": False, "batch_id": "", "batch_state": "", "batch_reason": ""}
    values |= {"may_be_running": True, "submitted_at": lost.submitted_at, "urgent_since": change.now}
    values |= {"cancel_requested": False, "bundle_queue": ""}
    as_it_was = Attempt(id=lost.attempt_id, job=job, workflow=change.workflow, **values)
    as_it_was.storage = lost.storage
    return values | setup.paths(as_it_was, lost.login)


def _end(change: Change, lost: Mapping[int, LostAttempt]) -> None:
    """End the attempts, whose directories are gone, as the ledger says."""
    ends = {attempt_id: End.unpack(bytes(each.end)) for attempt_id, each in lost.items() if each.end}
    change.update_attempts({attempt_id: OVER | _end_fields(end) for attempt_id, end in ends.items()})
    done = {attempt_id: end for attempt_id, end in ends.items() if end.how == End.DONE}
    abandoned = [attempt_id for attempt_id, end in ends.items() if end.how == End.ABANDONED]
    outdated = [attempt_id for attempt_id in done if lost[attempt_id].outdated]
    actions.abandon(change, [each.job_id for each in change.attempts(abandoned)], "abandoned after the backup")
    leave_to_a_person(change, lost.keys() - done.keys() - set(abandoned), FINISHED)
    if done:
        _restore_results(change, done)
        leave_to_a_person(change, outdated, OUTDATED)
        # A plug-in has to know that a job is no longer a problem before it is given the job's results.
        change.update_counts()
        completion.complete(change, change.attempts(done, state=A.REAPING))


def _end_fields(end: End) -> dict[str, object]:
    """Return only the expected fields, since anyone who can write among the logs can write an end."""
    facts: dict[str, object] = {name: end.facts[name] for name in ledger.FACTS}
    facts |= {name: datetime.fromtimestamp(end.times[name], UTC) for name in ledger.TIMES if name in end.times}
    return facts | ({"batch_state": batch.COMPLETED} if end.how == End.DONE and not end.blessed else {})


def _restore_results(change: Change, ends: Mapping[int, End]) -> None:
    """Bring the attempts to the point at which all their outputs have been delivered."""
    change.move_attempts(change.attempts(ends, state=A.READY), A.DISPATCHED, FOUND)
    change.move_attempts(change.attempts(ends, state__in=[A.DISPATCHED, A.PROBLEM]), A.REAPING, FOUND)
    queue.withdraw(change.workflow.owner_id, list(ends))
    rows = Attempt.objects.filter(id__in=list(ends)).values_list("id", "login_id", "storage_id")
    same = {"direction": Transfer.Direction.OUTPUT.value, "state": Transfer.State.DONE.value, "carried": True}
    delivered = [
        same
        | {"attempt_id": id, "login_id": login_id, "storage_id": storage_id}
        | {"finished_at": datetime.fromtimestamp(ends[id].at, UTC)}
        | dict(zip(ledger.OF_OUTPUT, output, strict=True))
        for id, login_id, storage_id in rows
        for output in ends[id].outputs
    ]
    insert_rows(Transfer, delivered)
    results.keep({attempt_id: base64.b64decode(end.results) for attempt_id, end in ends.items()})
    marks = {id: {"blessed": end.blessed, "reopened": end.blessed} for id, end in ends.items()}
    change.update_attempts({id: row | {"removed_since_backup": True} for id, row in marks.items()})

"""A database that was restored from a backup catches up with what the sites have done since, so that none is redone.

An attempt that it finds in a ledger is taken for one whose reply from the batch system was lost, and the polling loop
looks for it by name. If its directory is gone, then its job was finished, and a person has to say how.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Max
from django.utils import timezone

from sites import counters
from sites.database import chunks, id_chunks
from sites.errors import SiteFault
from sites.models import REMOVED, Lease, Login
from sites.shells import call
from transfers import queue
from transfers.models import CatalogFile
from workflows.actions import jobs
from workflows.models import (
    SETTINGS,
    Attempt,
    AttemptState,
    Job,
    JobState,
    Problem,
    Resolution,
    Stray,
    Workflow,
)
from workflows.models.choices import LIVE_ATTEMPT
from workflows.scheduling.starting import ask_for_inputs
from workflows.states import Change, changing
from workflows.workdir import ask, ledger, preparing
from workflows.workdir.ledger import Entry

ACTOR = "recovery"
FINISHED = "It was done or abandoned after the database's backup was made. Bless it, unless it is to run again"
UNSENT = [AttemptState.PREPARING, AttemptState.READY]
# Far more ids than can have been given out. It grows with time, so that a second restore of one backup skips more.
LEAST_SKIP, SKIP_PER_SECOND = 10**7, 1000


@dataclass
class Outcome:
    # Attempts that were submitted after the backup, and jobs that were finished after it.
    adopted: int = 0
    finished: int = 0
    # Jobs that ran after it and could not be taken up, since they did not exist then, or were not yet free to run.
    unplaced: int = 0
    faults: list[str] = field(default_factory=list)


def skip_ids() -> None:
    """Of the tables whose ids are in paths at the sites, and in users' hands."""
    now = timezone.now()
    age = now - (Lease.objects.aggregate(last=Max("finished_at"))["last"] or now)
    skip = LEAST_SKIP + SKIP_PER_SECOND * max(int(age.total_seconds()), 0)
    for table in (model._meta.db_table for model in (Workflow, Job, Attempt, CatalogFile)):
        counters.go_on_after(table, counters.last_id(table) + skip)


def recover(workflow: Workflow, *, go_on: bool) -> Outcome:
    """It pauses the workflow, unless it may `go_on` and nothing in it is in doubt. It may be repeated."""
    outcome, news = Outcome(), defaultdict(list)
    logins = Login.objects.filter(user_id=workflow.owner_id).exclude(method=REMOVED).select_related("site", "user")
    answering = []
    for login in logins:
        try:
            for entry in _news(login, workflow):
                news[entry.job_id].append(entry)
            answering.append(login)
        except SiteFault as fault:
            outcome.faults.append(f"{login}: {fault}")
    for job_ids in chunks(sorted(news)):
        with changing(workflow.id, ACTOR) as change:
            _adopt(change, {job_id: news[job_id] for job_id in job_ids}, outcome)
    for login in answering:
        try:
            outcome.finished += _mark_finished(login, workflow)
        except SiteFault as fault:
            outcome.faults.append(f"{login}: {fault}")
    # What such a job told its pipeline or its WDL run is lost.
    in_doubt = outcome.faults or outcome.unplaced or (outcome.finished and workflow.kind)
    if not workflow.suspended and (in_doubt or not go_on):
        with changing(workflow.id, ACTOR) as change:
            Workflow.objects.filter(id=workflow.id).update(suspended=True)
            change.record("paused, because the database was restored from a backup")
        workflow.suspended = True
    return outcome


def _news(login: Login, workflow: Workflow) -> list[Entry]:
    """The entries of attempts that the database does not know to have been submitted."""
    if not login.site.reachable_from_here:
        raise SiteFault(f"only {login.site.pinned_to} may reach it")
    found = []
    for entries in chunks(ledger.read(login, workflow)):
        rows = Job.objects.filter(id__in={entry.job_id for entry in entries})
        latest = rows.values_list("id", "latest_attempt_id", "latest_attempt__state", "latest_attempt__submitted_at")
        known = {job_id: (last or 0) - (state in UNSENT and not sent) for job_id, last, state, sent in latest}
        found += [entry for entry in entries if entry.attempt_id > known.get(entry.job_id, 0)]
    return found


def _adopt(change: Change, news: Mapping[int, Sequence[Entry]], outcome: Outcome) -> None:
    unfinished = change.workflow.jobs.filter(id__in=list(news), state__in=[JobState.PENDING, JobState.ATTEMPTING])
    if change.workflow.kind:
        # Only its plug-in can release a job.
        unfinished = unfinished.exclude(state=JobState.PENDING, unmet__gt=0)
    known, unknown, ids = {}, {}, []
    for job in unfinished.prefetch_related("site_jobs"):
        *earlier, entry = sorted(news[job.id], key=lambda each: (each.attempt_id, each.at))
        values = _values(job, entry)
        if entry.attempt_id == job.latest_attempt_id:
            known[entry.attempt_id] = values
        else:
            unknown[job.id] = values | {"id": entry.attempt_id, "number": job.attempt_count + 1}
        for each in (each for each in earlier if each.attempt_id not in (entry.attempt_id, job.latest_attempt_id)):
            place = {key: value for key, value in _values(job, each).items() if key in ("root", "directory")}
            Stray.objects.create(attempt_id=each.attempt_id, login=each.login, **place)
        change.count_at(entry.login.site_id, [job.id])
        ids.append(entry.attempt_id)
    change.set_facts(known)
    if unknown:
        _replace_attempts(change, unknown)
    # The transfers stay, cancelled, to tell the links to its inputs from its outputs.
    queue.cancel(change.workflow.owner_id, ids)
    change.move_attempts(change.attempts(ids, state=AttemptState.PREPARING), AttemptState.READY, "found in the ledger")
    outcome.adopted += len(ids)
    outcome.unplaced += len(news) - len(ids)


def _replace_attempts(change: Change, values: Mapping[int, Mapping[str, Any]]) -> None:
    attempting = [job.id for job in change.jobs(values, state=JobState.ATTEMPTING)]
    live = Attempt.objects.filter(job_id__in=attempting, state__in=LIVE_ATTEMPT).values_list("id", flat=True)
    change.fail(change.attempts(live), Problem.SWIF_SYSTEM_ERROR, "How it failed was lost with the database")
    jobs.send_back(change, attempting, Resolution.RETRIED, "retried after the backup")
    ask_for_inputs(change, list(change.start_attempts(values).values()))


def _values(job: Job, entry: Entry) -> dict[str, Any]:
    site_job = min(job.site_jobs.all(), key=lambda each: each.site_id != entry.login.site_id)
    values = {name: getattr(site_job, name) for name in SETTINGS}
    values |= {"login_id": entry.login.id, "storage_id": entry.storage.id, "batch_name": entry.batch_name}
    values |= {"execution": job.execution, "direct": job.direct, "awaited_image": ""}
    values |= {"may_be_running": True, "submitted_at": entry.at, "urgent_since": timezone.now()}
    attempt = Attempt(id=entry.attempt_id, job=job, workflow=job.workflow, **values)
    attempt.storage = entry.storage
    return values | preparing.paths(attempt, entry.login)


def _mark_finished(login: Login, workflow: Workflow) -> int:
    """A directory goes only when its job is done and every output is safe, or when the job is abandoned."""
    count = 0
    sent = workflow.attempts.filter(login=login, state__in=LIVE_ATTEMPT, submitted_at__isnull=False)
    for ids in id_chunks(sent):
        attempts = list(sent.filter(id__in=ids))
        there = {path for _, path, _ in ask(login.shell(), [call("stamp", *(each.directory for each in attempts))])}
        gone = {each.id: each.started_at or each.submitted_at for each in attempts if each.directory not in there}
        with changing(workflow.id, ACTOR) as change:
            over = {"may_be_running": False, "urgent_since": None, "waive_missing_outputs": True}
            change.set_facts({attempt_id: over | {"started_at": at} for attempt_id, at in gone.items()})
            change.fail(change.attempts(gone), Problem.SWIF_SYSTEM_ERROR, FINISHED)
            # No rule may retry it.
            change.set_facts({attempt_id: {"rules_due_at": None} for attempt_id in gone})
        count += len(gone)
    return count

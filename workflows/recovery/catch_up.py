"""Compares the database with one login's site, and stores what it lacks. Safe to repeat, or to kill at any line."""

import logging
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from sites.db.bulk import delete_rows, insert_rows
from sites.db.chunks import chunks, id_chunks
from sites.errors import SiteFault
from sites.loops import message_log
from sites.loops.leases import retry, wake
from sites.models import REMOVED, Installation, Login, Loop
from sites.storage import serials
from transfers.models import NO_ATTEMPT
from workflows import plugins
from workflows.errors import NotFound
from workflows.models import Attempt, AttemptState, LostAttempt, SiteJob, Stray, Workflow
from workflows.recovery import adoption, detection, ledgers, renumber
from workflows.recovery.ledgers import News
from workflows.recovery.renumber import Write, writing
from workflows.reports import notices
from workflows.workdir import ledger

log = logging.getLogger(__name__)

NAMES_SHOWN = 20
# A job may have moved to any site after the backup, so all jobs wait this long for a site that has yet to answer.
PATIENCE = timedelta(seconds=30)


@dataclass
class Outcome:
    """One workflow's jobs that were submitted and finished after the backup, by their ids or their keys."""

    submitted: set[int | str] = field(default_factory=set)
    finished: set[int | str] = field(default_factory=set)
    # See News.unplaced.
    unplaced: set[int] = field(default_factory=set)

    def add(self, other: "Outcome") -> None:
        self.submitted |= other.submitted
        self.finished |= other.finished
        self.unplaced |= other.unplaced

    def __bool__(self) -> bool:
        return bool(self.submitted or self.finished or self.unplaced)

    def __str__(self) -> str:
        counts = len(self.submitted), len(self.finished), len(self.unplaced)
        return "{} submitted since, {} finished since, {} would run again".format(*counts)


def catch_up(login: Login, write: Write = transaction.atomic) -> dict[Workflow, Outcome]:
    """Catch the login up, and return what was found in each workflow. No transaction may be open."""
    if not login.site.reachable_from_here:
        raise SiteFault(f"only {login.site.pinned_to} may reach it")
    roots = {storage.root_of(login) for storage in login.storages()}
    at_site = serials.at_site(login, roots)
    known = serials.standing(login)
    highest = max(at_site, known.seen)
    workflows = list(Workflow.objects.listed().filter(owner_id=login.user_id).select_related("owner").order_by("id"))
    agrees = at_site and highest == known.serial.value == at_site and known.doubt != Installation.Doubt.RESTORED
    found = [] if agrees else list(ledgers.news(login, workflows, known.serial.raised_at))
    latest_at = max((each.latest_at for each in found if each.latest_at), default=None)
    doubted_at, outcomes = known.installation.doubted_at, {}
    is_noticed = known.doubt == Installation.Doubt.RESTORED and detection.already_recorded(latest_at)
    if is_noticed or highest > known.serial.value or any(each.is_proof for each in found):
        if not is_noticed:
            detection.record_restore()
            doubted_at = Installation.get().doubted_at
        outcomes = _adopt_all(login, found, write)
        since = known.serial.raised_at or login.created_at
        lost = ledger.of_other_workflows(login, roots, workflows, since)
        renumber.attempts(login, since, write)
        _set_aside_inputs(login, roots, write, remove=not lost and not any(each.unplaced for each in found))
        _report(login, outcomes, lost, doubted_at, write)
    with write():
        serials.caught_up(login, highest, doubted_at)
        _wake_other_logins(login)
        for loop in (Loop.POLLING, Loop.TRANSFER, Loop.REAP):
            wake(loop, login.id)
        retry(login.leases.exclude(block_reason=""))
    return outcomes


def _adopt_all(login: Login, found: list[News], write: Write) -> dict[Workflow, Outcome]:
    outcomes: dict[Workflow, Outcome] = {}
    for news in found:
        submitted = {each.job_id or each.key for each in news.submitted}
        finished = {each.job_id or each.key for each in news.attempts if each.removed}
        outcomes[news.workflow] = Outcome(submitted, finished, news.unplaced)
        try:
            _store(login, news, write)
            job_ids = {id for id in news.workflow.lost_attempts.values_list("job_id", flat=True) if id}
            for ids in chunks(sorted(job_ids)):
                with writing(write, news.workflow.id) as change:
                    adoption.adopt_now(change, ids)
        except NotFound:
            del outcomes[news.workflow]
    for workflow, job_ids in _mark_removed(login, write):
        outcomes.setdefault(workflow, Outcome()).finished |= job_ids
    return {workflow: outcome for workflow, outcome in outcomes.items() if outcome}


def _store(login: Login, news: News, write: Write) -> None:
    """Store the lost attempts in one transaction, in place of any that an earlier try stored."""
    stored = LostAttempt.objects.filter(workflow=news.workflow, login=login)
    if not (news.attempts or news.unplaced or stored.exists()):
        return
    with writing(write, news.workflow.id) as change:
        outdated = set(stored.filter(outdated=True).values_list("batch_name", flat=True))
        delete_rows(stored)
        for each in news.attempts:
            each.outdated = each.batch_name in outdated
            # Large rows are saved singly, since MariaDB limits a statement's size.
            if len(each.end) > 10_000:
                each.save()
        LostAttempt.objects.bulk_create([each for each in news.attempts if each.pk is None], batch_size=100)
        for rerun in news.reruns:
            adoption.outdate_followers(news.workflow, rerun.job_id, rerun.part, rerun.submitted_at)
        if news.unplaced and plugins.of(change.workflow).makes_jobs:
            adoption.pause(change, f"{len(news.unplaced)} jobs that ran after the database's backup would run again")


def _mark_removed(login: Login, write: Write) -> Iterator[tuple[Workflow, set[int]]]:
    """Fail the attempts with neither a ledger nor a directory, which goes only when the job is done or abandoned."""
    states = [AttemptState.READY, AttemptState.DISPATCHED, AttemptState.REAPING]
    sent = Attempt.objects.filter(login=login, state__in=states, submitted_at__isnull=False, removed_since_backup=False)
    for ids in id_chunks(sent):
        attempts = list(sent.filter(id__in=ids).select_related("workflow__owner").defer("command"))
        gone = ledgers.missing(login, (each.directory for each in attempts))
        for workflow in {each.workflow for each in attempts if each.directory in gone}:
            own = [each.id for each in attempts if each.workflow_id == workflow.id and each.directory in gone]
            with writing(write, workflow.id) as change:
                rows = change.attempts(own, state__in=states)
                adoption.leave_to_a_person(change, [each.id for each in rows], adoption.FINISHED)
            yield workflow, {each.job_id for each in rows}


def _set_aside_inputs(login: Login, roots: Collection[str], write: Write, *, remove: bool) -> None:
    """Have the inputs that the lost database staged removed, once the attempts that use them have ended."""
    for root in roots:
        paths = renumber.inputs(login, root, write)
        if remove and paths:
            place = {"attempt_id": NO_ATTEMPT, "login_id": login.id, "root": root}
            with write():
                delete_rows(Stray.objects.filter(**place))
                insert_rows(Stray, [place | {"directory": path} for path in paths])


def _report(login: Login, outcomes: dict[Workflow, Outcome], lost: list[str], which: object, write: Write) -> None:
    lines = []
    for workflow, outcome in outcomes.items():
        with suppress(NotFound), writing(write, workflow.id) as change:
            change.record(f"the database was restored from a backup, and has caught up with {login.site}: {outcome}")
            lines.append(f"{workflow}: {outcome}" + ("; it is paused" if change.workflow.suspended else ""))
    if lost:
        more = f" and {len(lost) - NAMES_SHOWN} more" if lost[NAMES_SHOWN:] else ""
        lines.append(
            f"the database does not have these later workflows: {', '.join(lost[:NAMES_SHOWN])}{more}."
            f" Outputs of theirs that were not delivered stay under {login.root}/jobs"
        )
    if lines:
        text = f"caught up after the restore. {'. '.join(lines)}"
        log.warning("%s has %s", login, text)
        message_log.post(message_log.Level.WARNING, detection.SOURCE, text, login=login)
        with write():
            notices.of_restore(login, which, lines)


def _others(login: Login) -> QuerySet[Login]:
    return Login.objects.filter(user_id=login.user_id).exclude(id=login.id).exclude(method=REMOVED)


def exclude_unconfirmed(
    login: Login, ready: QuerySet[Attempt], installation: Installation
) -> tuple[QuerySet[Attempt], bool]:
    """Leave out the attempts that may have run at a site that has yet to catch up, and store why they wait.

    Return the other attempts, and whether any wait.
    """
    waits = False
    for other, standing in serials.unsafe_among(_others(login), installation):
        if not (since := standing.serial.awaited_since):
            serials.ask_to_compare(other)
        waiting = ready
        if since and (other.blocked_lease() or timezone.now() - since > PATIENCE):
            waiting = ready.filter(Exists(SiteJob.objects.filter(job_id=OuterRef("job_id"), site_id=other.site_id)))
        reason = f"the database may be from a backup, and {other.site} has yet to tell whether the job has run there"
        for ids in id_chunks(waiting.exclude(batch_reason=reason)):
            Attempt.objects.filter(id__in=ids, submitted_at=None).update(batch_reason=reason)
        waits |= waiting.exists()
        ready = ready.exclude(id__in=waiting.values("id"))
    return ready, waits


def _wake_other_logins(login: Login) -> None:
    """Wake the owner's other logins, which may be waiting for this one or have to catch up too."""
    for other in _others(login):
        if serials.standing(other).unsafe:
            serials.ask_to_compare(other)
        else:
            wake(Loop.DISPATCH, other.id)

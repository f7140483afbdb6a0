"""The polling loop: follow one login's batch jobs, and cancel those that are no longer wanted."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import islice
from typing import Any

from django.db.models import Count, Max, Min, Q, QuerySet
from django.utils import timezone

from sites import batch, holds
from sites.database import CHUNK, chunks
from sites.leases import Turn, patience
from sites.models import Login
from workflows.loops import by_batch_system, by_workflow, verdicts, writing
from workflows.loops.verdicts import Verdict
from workflows.models import Attempt, AttemptState
from workflows.states import Change
from workflows.workdir import records

UNDECIDED = [AttemptState.READY, AttemptState.DISPATCHED]
MOST_LEISURE = 10.0
JOB_IN_NAME = re.compile(r"\.([0-9]{1,18})-[0-9a-f]{16}$")
# Of an attempt's many fields, those that a poll reads.
NEEDED = [
    *("workflow_id", "login_id", "direct", "directory", "stdout_path", "stderr_path", "batch_name", "batch_id"),
    *("batch_state", "batch_reason", "nodes", "may_be_running", "cancel_requested", "silent_secs"),
    *("submitted_at", "started_at", "urgent_since"),
]


def run(turn: Turn) -> float | None:
    login = turn.login
    if not (roots := list(_submitted(login).values_list("root", flat=True).distinct())):
        return None
    _take_news(turn, roots)
    if (live := _survey(login))["jobs"] and (turn.lease.faults or _seconds_until_asking(login, live) <= 0):
        _ask(turn)
        live = _survey(login)
    if not live["jobs"]:
        return None
    last_activity = max(filter(None, [live["submitted"], live["started"]]))
    looking = patience(last_activity, 0.03, 2) + _leisure(login, live)
    return max(0, min(_seconds_until_asking(login, live), looking))


def _submitted(login: Login) -> QuerySet[Attempt]:
    return Attempt.objects.filter(may_be_running=True, login=login, submitted_at__isnull=False)


def _survey(login: Login) -> dict[str, Any]:
    urgent = Max("urgent_since", filter=Q(urgent_since__lte=timezone.now()))
    waiting = Q(started_at=None, cancel_requested=False)
    return _submitted(login).aggregate(
        jobs=Count("id"),
        waiting=Count("id", filter=waiting),
        waiting_since=Min("submitted_at", filter=waiting),
        submitted=Max("submitted_at"),
        started=Max("started_at"),
        urgent=urgent,
    )


def _seconds_until_asking(login: Login, live: dict[str, Any]) -> float:
    """Once per poll interval, and sooner while there is cause, though less often the older that cause gets."""
    if login.polled_at is None:
        return 0
    now = timezone.now()
    gap = login.site.poll_interval or login.batch_system().default_poll_interval
    if live["urgent"]:
        # A long queue costs the controller more to list.
        gap = min(gap, patience(live["urgent"], 0.05 + live["jobs"] / 1000, gap) + _leisure(login, live))
    return gap - (now - login.polled_at).total_seconds()


def _leisure(login: Login, live: dict[str, Any]) -> float:
    """While many jobs wait their turn the nodes have work, and ends cost less if they are taken in together."""
    if not live["waiting"]:
        return 0
    # How long the oldest has waited tells how long the queue lasts.
    lasts = (timezone.now() - live["waiting_since"]).total_seconds()
    per_job = batch.load_batch_system(login.site.batch).leisure_per_waiting_job
    return min(live["waiting"] * per_job, max(lasts / 2, 1), MOST_LEISURE)


def _take_news(turn: Turn, roots: Sequence[str]) -> None:
    """A start record shows that a job runs. An end record is only a reason to ask."""
    if not (news := dict(islice(records.read_news(turn.login, roots).items(), CHUNK))):
        return
    named = _submitted(turn.login).filter(id__in={int(name.partition(".")[0]) for name in news})
    attempts = list(named.only("workflow_id", "directory"))
    found = records.read_records(turn.login, attempts)
    for workflow_id, group in by_workflow(attempts):
        with writing(turn, workflow_id) as change:
            facts: dict[int, dict[str, Any]] = defaultdict(dict)
            for row in change.attempts([each.id for each in group], may_be_running=True):
                if (start := found[row.id]).started_at:
                    facts[row.id] = {
                        "batch_id": start.batch_id,
                        "batch_state": batch.RUNNING,
                        "batch_reason": "",
                        "started_at": start.started_at,
                    }
                if f"{row.id}.end" in news:
                    facts[row.id]["urgent_since"] = change.now
            _store(change, facts)
    records.clear_news(turn.login, news)


def _ask(turn: Turn) -> None:
    login, asked_at = turn.login, timezone.now()
    attempts = list(_submitted(login).only(*NEEDED))
    reports = defaultdict(list)
    for system, group in by_batch_system(login, attempts):
        if unwanted := [_handle(each) for each in group if each.cancel_requested and each.batch_id]:
            system.cancel(unwanted)
        for report in (listed := system.poll_with_others([_handle(attempt) for attempt in group])):
            reports[report.name].append(report)
        names = {attempt.batch_name for attempt in group}
        if ghosts := _ghosts(login, [report for report in listed if report.name not in names]):
            system.cancel(ghosts)
    # Read after the poll: a job that the batch system has forgotten wrote its records before that.
    found = records.read_records(
        login, [each for each in attempts if verdicts.needs_records(each, reports[each.batch_name])]
    )
    # The clock of expiry stops while the login or its site is held.
    held = login.hold() or holds.in_force().filter(site_id=login.site_id).exists()
    elapsed = 0 if held or not login.polled_at else (asked_at - login.polled_at).total_seconds()
    judged = {
        attempt.id: verdicts.judge(
            attempt, reports[attempt.batch_name], found.get(attempt.id), asked_at, elapsed, login.site.submit_timeout
        )
        for attempt in attempts
    }
    for system, group in by_batch_system(login, [each for each in attempts if judged[each.id].twins]):
        system.cancel([replace(_handle(each), batch_id=twin) for each in group for twin in judged[each.id].twins])
    to_explain = [attempt for attempt in attempts if judged[attempt.id].needs_last_words]
    for attempt_id, words in records.read_last_words(login, [_with_id(each, judged[each.id]) for each in to_explain]):
        verdicts.explain(judged[attempt_id], words)
    records.seal(
        login, [each for each in attempts if verdicts.ends_unstarted(each, judged[each.id], found.get(each.id))]
    )
    for workflow_id, group in by_workflow(each for each in attempts if judged[each.id].facts):
        with writing(turn, workflow_id) as change:
            _apply(change, group, judged)
    with turn.write():
        login.polled_at = timezone.now()
        Login.objects.filter(id=login.id).update(polled_at=login.polled_at)


def _ghosts(login: Login, others: Sequence[batch.Report]) -> list[batch.Handle]:
    """Those that were seen to end. A controller that crashed may list them again, and keep their cores for hours."""
    ours = [(int(found[1]), report) for report in others if (found := JOB_IN_NAME.search(report.name))]
    ghosts = []
    for some in chunks(ours):
        ended = {
            each.batch_name: each
            for each in Attempt.objects.filter(job_id__in=[job_id for job_id, _ in some]).only(*NEEDED)
            if each.login_id == login.id and each.batch_state in batch.FINAL_STATES and not each.may_be_running
        }
        ghosts += [replace(_handle(ended[it.name]), batch_id=it.batch_id) for _, it in some if it.name in ended]
    return ghosts


def _handle(attempt: Attempt) -> batch.Handle:
    assert isinstance(attempt.submitted_at, datetime)
    return batch.Handle(attempt.batch_name, attempt.batch_id, attempt.submitted_at, attempt.directory)


def _with_id(attempt: Attempt, verdict: Verdict) -> Attempt:
    """Enough of the attempt to find its logs, which may be named after a batch id that was only just learned."""
    batch_id = verdict.facts.get("batch_id", attempt.batch_id)
    paths = {key: getattr(attempt, key) for key in ("directory", "stdout_path", "stderr_path")}
    return Attempt(id=attempt.id, batch_id=batch_id, **paths)


def _apply(change: Change, attempts: Sequence[Attempt], judged: dict[int, Verdict]) -> None:
    # A verdict is dropped if dispatch or a user changed what it rests on while we were asking.
    basis = ("may_be_running", "submitted_at", "batch_id", "cancel_requested")
    rows = (Attempt.objects.filter(id__in=ids).values_list("id", *basis) for ids in chunks(it.id for it in attempts))
    current = {attempt_id: values for each in rows for attempt_id, *values in each}
    valid = {
        attempt.id: judged[attempt.id]
        for attempt in attempts
        if current.get(attempt.id) == [getattr(attempt, name) for name in basis]
    }
    _store(change, {attempt_id: verdict.facts for attempt_id, verdict in valid.items()})
    completed = [attempt_id for attempt_id, verdict in valid.items() if verdict.state == batch.COMPLETED]
    change.move_attempts(change.attempts(completed, state=AttemptState.DISPATCHED), AttemptState.REAPING)
    problems = {attempt_id: problem for attempt_id, verdict in valid.items() if (problem := verdict.problem())}
    change.fail_each(problems, state__in=UNDECIDED)


def _store(change: Change, facts: dict[int, dict[str, Any]]) -> None:
    identified = [attempt_id for attempt_id, row in facts.items() if row.get("batch_id")]
    found_again = change.attempts(identified, state=AttemptState.READY)
    # Being found was what they were urgent for.
    for attempt in change.attempts(identified, batch_id="", cancel_requested=False):
        facts[attempt.id].setdefault("urgent_since", None)
    change.set_facts(facts)
    change.move_attempts(found_again, AttemptState.DISPATCHED, "found in the batch system")

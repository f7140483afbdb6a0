"""The polling loop: follow one login's batch jobs, and cancel those that are no longer wanted."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from django.db.models import QuerySet
from django.utils import timezone

from sites import batch
from sites.db.chunks import chunks
from sites.limits import holds
from sites.limits.query_limit import QueryLimit
from sites.loops.leases import PassContext, soonest, wake
from sites.models import Login, Loop
from sites.storage import claims, serials
from workflows.bundles import following
from workflows.bundles.states import followed
from workflows.loops import by_workflow, writing
from workflows.loops.polling.attempts import apply_verdicts, explain, note_ends, roots_of, submitted_of
from workflows.loops.polling.markers import Ended, read_markers
from workflows.loops.polling.timing import about_to_end, longest_between_looks, survey
from workflows.models import Attempt
from workflows.workdir import records, verdicts
from workflows.workdir.verdicts import ENDING, RENEWED_DIGITS, Evidence, Verdict

JOB_IN_NAME = re.compile(r"\.([0-9]{1,18})-[0-9a-f]{16}$")
CANCELLING = "being cancelled"
CANCELLED_TOGETHER = 50
QUICK_LOOK_SECONDS = 0.2
# The fields of an attempt that a poll reads.
NEEDED = [
    *("workflow_id", "login_id", "direct", "directory", "stdout_path", "stderr_path", "batch_name", "batch_id"),
    *("batch_state", "batch_reason", "nodes", "may_be_running", "cancel_requested", "silent_secs"),
    *("submitted_at", "started_at", "urgent_since", "resubmissions", "queue", "root", "time_secs", "bundle_queue"),
]


def run(ctx: PassContext) -> float | None:
    login = ctx.login
    if not (roots := roots_of(ctx)) and not followed(login).exists():
        return None
    serials.require_current(login)
    limit, after_a_fault = QueryLimit(login), bool(ctx.lease.faults or ctx.set_aside.tried_again())
    # The local queue is free to ask, but learns of an end later than the marker shows it.
    takes_proven_ends = limit.applies or batch.load_batch_system(login.site.batch).runs_on_this_host
    ended = read_markers(ctx, roots, takes_proven_ends=takes_proven_ends).ended
    in_batch, direct = survey(login, submitted_of(ctx))
    if in_batch and in_batch.unwanted_in_bundles:
        _stop_in_bundles(ctx)
    asking = in_batch and in_batch.seconds_until_asking(limit, after_a_fault=after_a_fault) <= 0 and limit.take()
    if asking:
        _ask_batch_system(ctx, limit, ended)
    elif in_batch:
        ctx.in_doubt = after_a_fault
        if in_batch.has_new_cancellation:
            _cancel_without_asking(ctx)
    # Direct attempts are looked up on the login's own host, so no query limit applies.
    if direct:
        _ask(ctx, login.batch_system(direct=True), ended, direct=True)
    if asking or direct:
        in_batch, direct = survey(login, submitted_of(ctx))
    if (in_batch or direct) and not ctx.woken and about_to_end(ctx, submitted_of(ctx)):
        return 0
    # A server that is late for these passes, or slow in them, makes fewer.
    least = min((timezone.now() - ctx.lease.due_at).total_seconds() * 2 - QUICK_LOOK_SECONDS, longest_between_looks())
    delays = [max(each.seconds_until_looking(), least) for each in (in_batch, direct) if each]
    if in_batch:
        delays.append(max(in_batch.seconds_until_asking(limit, after_a_fault=ctx.in_doubt), 0.001))
    return soonest(*delays)


def _stop_in_bundles(ctx: PassContext) -> None:
    """Tell unwanted attempts to stop, which leaves their bundles running. The bundle loop has those that wait."""
    unwanted = submitted_of(ctx).filter(cancel_requested=True)
    if unwanted.filter(following.WAITING).exists():
        wake(Loop.BUNDLE, ctx.login.id)
    _note_cancelling(ctx, list(unwanted.filter(following.TAKEN).exclude(batch_reason=CANCELLING).only(*NEEDED)))


def _cancel_without_asking(ctx: PassContext) -> None:
    """Cancel unwanted jobs even when no query is allowed. The next poll cancels any that this misses."""
    unwanted = submitted_of(ctx).filter(direct=False, cancel_requested=True, bundle_queue="").exclude(batch_id="")
    if not (attempts := list(unwanted.exclude(batch_reason=CANCELLING).only(*NEEDED)[:CANCELLED_TOGETHER])):
        return
    ctx.login.batch_system().cancel([_handle(attempt) for attempt in attempts])
    _note_cancelling(ctx, attempts)


def _note_cancelling(ctx: PassContext, attempts: Sequence[Attempt]) -> None:
    records.take_heartbeats(ctx.login, attempts)
    for workflow_id, group in by_workflow(attempts):
        with writing(ctx, workflow_id) as change:
            change.update_attempts({attempt.id: {"batch_reason": CANCELLING} for attempt in group})


def _ask_batch_system(ctx: PassContext, limit: QueryLimit, ended: Ended) -> None:
    login, asked_at = ctx.login, timezone.now()
    system = login.batch_system()
    system.may_query = limit.take
    # Time does not count towards expiry while the login is blocked or its site is held.
    held = login.blocked_lease() or holds.in_force().filter(site_id=login.site_id).exists()
    elapsed = 0 if held or not login.polled_at else (asked_at - login.polled_at).total_seconds()
    _ask(ctx, system, ended, direct=False, elapsed=elapsed)
    with ctx.write():
        login.polled_at = asked_at
        Login.objects.filter(id=login.id).update(polled_at=asked_at)


def _ask(
    ctx: PassContext, system: batch.BatchSystem, ended: Ended, *, direct: bool, elapsed: float | None = None
) -> None:
    """Poll and judge the attempts. `elapsed` is the time since the last poll, by default since the last pass."""
    login, asked_at = ctx.login, timezone.now()
    if elapsed is None:
        elapsed = (asked_at - (ctx.lease.finished_at or asked_at)).total_seconds()
    submitted, bundles = submitted_of(ctx).filter(direct=direct).only(*NEEDED), [] if direct else list(followed(login))
    attempts = list(submitted.exclude(following.WAITING))
    alone = [each for each in attempts if not each.bundle_queue]
    reports: dict[str, list[batch.Report]] = {attempt.batch_name: [] for attempt in alone}
    others: list[batch.Report] = []
    for report in system.poll_with_others([*map(_handle, alone), *map(following.handle, bundles)]):
        reports.get(report.name, others).append(report)
    of_bundles = following.Poll(login, bundles, others, asked_at)
    if of_bundles.gone:
        attempts = _with_last_taken(
            ctx, attempts, submitted.filter(following.TAKEN, batch_id__in=list(of_bundles.gone))
        )
        of_bundles.share_logs(each for each in attempts if each.bundle_queue)
    reports |= {each.batch_name: of_bundles.reports_on(each) for each in attempts if each.bundle_queue}
    # Read after the poll: a job that the batch system has forgotten wrote its records before that.
    unclear = [each for each in attempts if verdicts.needs_records(each, reports[each.batch_name])]
    found = {each.id: ended[each.id] for each in unclear if each.id in ended}
    found |= records.read_records(login, [each for each in unclear if each.id not in ended])
    unlisted = [each for each in attempts if not reports[each.batch_name]]
    # A job that left no trace may have been cleaned up after a restored backup, so check the root's serial.
    claims.foreign(login, (each.root for each in unlisted if not found[each.id].batch_id))
    beating = records.take_heartbeats(login, [each for each in unlisted if each.batch_id])
    judged = {}
    for each in attempts:
        own = found.get(each.id, records.Records())
        evidence = Evidence(reports[each.batch_name], own, each.id in beating, asked_at, elapsed)
        with ctx.isolating("attempt", each.id):
            judged[each.id] = verdicts.judge(each, evidence, login.site.submit_timeout)
    attempts = [each for each in attempts if each.id in judged]
    alone = [each for each in attempts if not each.bundle_queue]
    unwanted = [replace(_handle(each), batch_id=id) for each in alone for id in judged[each.id].to_cancel]
    if unwanted := unwanted + _resurrected(login, others) + of_bundles.unwanted(attempts):
        system.cancel(unwanted)
    explain(ctx, attempts, judged)
    sealed = records.seal(login, [attempt for attempt in alone if judged[attempt.id].to_seal])
    for attempt in (each for each in attempts if each.id in sealed):
        with ctx.working_on("attempt", attempt.id):
            verdicts.after_sealing(attempt, judged[attempt.id], reports[attempt.batch_name])
    for attempt in attempts:
        verdicts.estimate_end(attempt, judged[attempt.id], asked_at)
    for workflow_id, group in by_workflow(each for each in attempts if judged[each.id].facts or judged[each.id].state):
        with writing(ctx, workflow_id) as change:
            apply_verdicts(change, _still_valid(group, judged))
    note_ends(ctx, attempts, judged)
    if bundles:
        with ctx.write():
            of_bundles.store(in_use=set(submitted.filter(following.TAKEN).values_list("batch_id", flat=True)))


def _with_last_taken(ctx: PassContext, attempts: Sequence[Attempt], in_ended: QuerySet[Attempt]) -> list[Attempt]:
    """Add the attempts that bundles took just before they ended, whose markers may not have been read yet."""
    while read_markers(ctx, roots_of(ctx), takes_proven_ends=False).has_more:
        pass
    return list(({each.id: each for each in attempts} | {each.id: each for each in in_ended}).values())


def _resurrected(login: Login, others: Sequence[batch.Report]) -> list[batch.Handle]:
    """Return the listed batch jobs that had ended or been given up for lost, and their twins.

    A controller that crashed may list them again, and keep their cores for hours.
    """
    ours = [(int(found[1]), report) for report in others if (found := JOB_IN_NAME.search(report.name))]
    handles, now = [], timezone.now()
    for some in chunks(ours):
        known = Attempt.objects.filter(job_id__in=[job_id for job_id, _ in some]).only(*NEEDED, "ended_at")
        by_name = {each.batch_name[:-RENEWED_DIGITS]: each for each in known if each.login_id == login.id}
        for _, report in some:
            if report.final or not (attempt := by_name.get(report.name[:-RENEWED_DIGITS])):
                continue
            is_over = bool(attempt.batch_id) and not attempt.may_be_running
            ended_at = attempt.ended_at if attempt.batch_state in batch.FINAL_STATES else None
            is_ending = report.batch_id == attempt.batch_id and ended_at and now - ended_at < ENDING
            if report.name != attempt.batch_name or (is_over and not is_ending):
                handles.append(batch.Handle(report.name, report.batch_id, now, attempt.directory))
    return handles


def _handle(attempt: Attempt) -> batch.Handle:
    assert isinstance(attempt.submitted_at, datetime)
    return batch.Handle(attempt.batch_name, attempt.batch_id, attempt.submitted_at, attempt.directory)


def _still_valid(attempts: Sequence[Attempt], judged: Mapping[int, Verdict]) -> dict[int, Verdict]:
    """Drop the verdicts whose basis dispatch or a user changed during the poll."""
    basis = ("may_be_running", "submitted_at", "batch_id", "cancel_requested")
    rows = (Attempt.objects.filter(id__in=ids).values_list("id", *basis) for ids in chunks(row.id for row in attempts))
    current = {attempt_id: values for each in rows for attempt_id, *values in each}
    valid = (each for each in attempts if current.get(each.id) == [getattr(each, name) for name in basis])
    return {each.id: judged[each.id] for each in valid}

"""The bundle loop: keep as many bundles as a login's attempts need, and withdraw the attempts that must not wait.

Dispatch gives the attempts their tickets. Once a bundle has taken an attempt, the polling loop follows it.
"""

import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Max
from django.utils import timezone

from sites import batch
from sites.db.bulk import update_rows
from sites.db.chunks import CHUNK, grouped
from sites.errors import SiteFault
from sites.limits import holds
from sites.loops.leases import LONGEST_BLOCK_SECONDS, PassContext, patience, wake
from sites.models import Loop, slug
from sites.storage import claims, serials
from workflows import plugins
from workflows.bundles import files, following, plan, states, supply
from workflows.bundles.states import S
from workflows.loops import attempts_of, by_workflow, writing
from workflows.models import Attempt, AttemptState, Bundle, Problem, Progress, Summary, Workflow
from workflows.scheduling.limits import batch_jobs_allowed
from workflows.state import summaries
from workflows.state.states import Failure
from workflows.workdir import records, verdicts

SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.5, 20
# Dispatch writes a ticket after it has committed the attempt. These say how long it is expected, and when it is lost.
TICKET_EXPECTED, TICKET_LOST = timedelta(seconds=1), timedelta(seconds=10)
KEPT_AFTER_REMOVAL = timedelta(hours=1)
# A bundle that ends in one of these ways without having taken an attempt may be followed by more of the same.
BAD_ENDS = set(batch.FAILED_STATES) - {"CANCELLED", "PREEMPTED"}
WITHDRAWN_FIELDS = ["workflow_id", "root", "directory", "batch_name", "resubmissions"]


class Waiting(NamedTuple):
    id: int
    workflow_id: int
    root: str
    bundle_queue: str
    batch_name: str
    submitted_at: datetime
    cancel_requested: bool


class Withdrawal(NamedTuple):
    """Why an attempt is taken out of its queue, and what becomes of it unless it was cancelled."""

    reason: str
    # How many resubmissions this counts as.
    counts: int = 0
    is_refusal: bool = False


def run(ctx: PassContext) -> float | None:
    login, rows = ctx.login, attempts_of(ctx).filter(following.WAITING, may_be_running=True)
    bundles = list(Bundle.objects.filter(login=login, state__in=[*states.FOLLOWED, S.DEFERRED, S.ENDED]).order_by("id"))
    if not (roots := {*(each.root for each in bundles), *rows.values_list("root", flat=True).distinct()}):
        return None
    serials.require_current(login)
    # The files are listed first, so a ticket whose attempt is not among these rows is one that nobody needs.
    listing = files.list_files(login, roots)
    waiting = {_ticket(login.id, each): each for each in map(Waiting._make, rows.values_list(*Waiting._fields))}
    _read_records(ctx, bundles, listing)
    queues, withdrawals = _sort_waiting(waiting, listing)
    examples = _examples(ctx, queues, withdrawals)
    _blame_failed_starts(bundles, listing, queues, withdrawals)
    withdrawals |= _submit(ctx, bundles, queues, examples)
    withdrawn = _withdraw(ctx, withdrawals)
    _end_idle(ctx, [each for each in bundles if each.queue not in queues])

    waiting = {ticket: each for ticket, each in waiting.items() if each.id not in withdrawn}
    ended = [each for each in bundles if each.state == S.ENDED]
    left = [each for each in bundles if each.state != S.ENDED]
    in_use = {*(each.root for each in left), *(each.root for each in waiting.values())}
    # The attempts of a workflow that is set aside are not among the rows.
    spent = set() if ctx.set_aside.ids("workflow") else listing.tickets - waiting.keys()
    files.remove(login, spent, ended, roots - in_use)
    _forget(ctx, ended)
    if not in_use:
        return None
    # Dispatch wakes this loop for every batch of attempts, and most of those find bundles that are running.
    ctx.rest = timedelta(seconds=SHORTEST_PAUSE_SECONDS * any(each.state == S.RUNNING for each in left))
    return _pause(left, list(waiting.values()), is_behind=len(withdrawals) > CHUNK)


def _ticket(login_id: int, attempt: Waiting) -> str:
    return files.ticket_path(attempt.root, login_id, attempt.bundle_queue, attempt.id, attempt.batch_name)


def _pause(bundles: Sequence[Bundle], waiting: Sequence[Waiting], *, is_behind: bool) -> float:
    if is_behind:
        return 0
    rows: list[Bundle | Waiting] = [*bundles, *waiting]
    changed = Summary.objects.filter(workflow_id__in={each.workflow_id for each in rows}).aggregate(
        at=Max("updated_at")
    )
    latest = max(filter(None, [changed["at"], *(each.submitted_at for each in rows)]))
    return patience(latest, SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)


def _read_records(ctx: PassContext, bundles: Sequence[Bundle], listing: files.Listing) -> None:
    """Take in the bundles' starts and ends. An end without a verdict for each attempt needs the batch system's word."""
    now, moves = timezone.now(), []
    for bundle in (each for each in bundles if each.state in states.FOLLOWED):
        found = listing.records_of(bundle)
        if "end" in found:
            moves.append((S.ENDED, bundle))
        elif "failed" in found and bundle.state != S.ENDING:
            moves.append((S.ENDING, bundle))
        elif "start" in found and bundle.state == S.QUEUED:
            moves.append((S.RUNNING, bundle))
    if moves:
        facts = {S.ENDED: {"ended_at": now}, S.ENDING: {"ended_at": now, "urgent_since": now}, S.RUNNING: {}}
        with ctx.write():
            for state, group in grouped(moves).items():
                states.move(group, state, **facts[state])
            if any(state == S.ENDING for state, _ in moves):
                wake(Loop.POLLING, ctx.login.id)


def _sort_waiting(
    waiting: Mapping[str, Waiting], listing: files.Listing
) -> tuple[dict[str, list[Waiting]], dict[int, Withdrawal]]:
    """Return by queue the attempts that a bundle could take, the oldest first, and those that are to be withdrawn."""
    now, offered, withdrawals = timezone.now(), [], {}
    for ticket, attempt in sorted(waiting.items()):
        if attempt.cancel_requested:
            withdrawals[attempt.id] = Withdrawal("it was cancelled")
        elif ticket in listing.tickets or now - attempt.submitted_at < TICKET_EXPECTED:
            offered.append((attempt.bundle_queue, attempt))
        elif now - attempt.submitted_at > TICKET_LOST:
            withdrawals[attempt.id] = Withdrawal("no bundle could start it", counts=1)
    return dict(grouped(offered)), withdrawals


def _examples(
    ctx: PassContext, queues: dict[str, list[Waiting]], withdrawals: dict[int, Withdrawal]
) -> dict[str, tuple[plan.Plan, Attempt]]:
    """Return the plan and an attempt of each queue. A queue whose settings have changed since is withdrawn."""
    planner, examples = plan.Planner(ctx.login.site), {}
    firsts = (
        Attempt.objects.select_related("workflow").defer("command").in_bulk([each[0].id for each in queues.values()])
    )
    for queue, waiting in list(queues.items()):
        attempt = firsts.get(waiting[0].id)
        if attempt and (own := planner.of(attempt)) and own.queue == queue:
            examples[queue] = own, attempt
        else:
            withdrawals |= {
                each.id: Withdrawal("the settings of its bundles have changed") for each in queues.pop(queue)
            }
    return examples


def _blame_failed_starts(
    bundles: Sequence[Bundle],
    listing: files.Listing,
    queues: dict[str, list[Waiting]],
    withdrawals: dict[int, Withdrawal],
) -> None:
    """Send one attempt alone for each bundle that failed before it took any, so that a lasting fault shows."""
    for bundle in bundles:
        has_failed = bundle.state == S.ENDED and bundle.batch_state in BAD_ENDS
        if has_failed and "took" not in listing.records_of(bundle) and queues.get(bundle.queue):
            reason = f"{bundle} ended as {bundle.batch_state} before it ran anything, so this one is submitted alone"
            withdrawals[queues[bundle.queue].pop(0).id] = Withdrawal(reason, counts=plan.ALONE_AFTER)


def _submit(
    ctx: PassContext,
    bundles: list[Bundle],
    queues: Mapping[str, Sequence[Waiting]],
    examples: Mapping[str, tuple[plan.Plan, Attempt]],
) -> dict[int, Withdrawal]:
    """Submit the bundles that the queues lack, and add them to `bundles`. Return the attempts that were refused."""
    login, by_queue = ctx.login, grouped((each.queue, each) for each in bundles)
    # With few places, each queue gets one before any gets a second.
    ranked = [
        (rank, waiting[0].id, queue) for queue, waiting in queues.items() for rank in _lacking(waiting, by_queue[queue])
    ]
    if not ranked or holds.in_force().filter(site_id=login.site_id).exists():
        return {}
    system = login.batch_system()
    if not (chosen := sorted(ranked)[: int(min(system.submitted_together, batch_jobs_allowed(login)))]):
        return {}
    with ctx.write():
        new = [_new_bundle(examples[queue][1]) for *_, queue in chosen]
        wake(Loop.POLLING, login.id)
    bundles += new
    try:
        errors = files.write_bundles(login, {each: plan.script(examples[each.queue][0], each) for each in new})
    except SiteFault:
        with ctx.write():
            states.move(new, S.ENDED)
        raise
    answers: dict[str, batch.Answer] = {name: batch.Deferred(error) for name, error in errors.items()}
    answers |= system.submit([plan.request(*examples[each.queue], each) for each in new if each.name not in errors])
    with ctx.write():
        refused = _record(new, answers, by_queue)
    return {each.id: Withdrawal(reason, is_refusal=True) for queue, reason in refused.items() for each in queues[queue]}


def _lacking(waiting: Sequence[Waiting], bundles: Sequence[Bundle]) -> range:
    """Return a number for each bundle that the queue lacks, counting on from those that it has."""
    now, counts = timezone.now(), grouped((each.state, each) for each in bundles)
    queued, running = len(counts[S.QUEUED]), len(counts[S.RUNNING])
    # A bundle that has ended frees a place under a submit limit.
    is_deferred = any(each.retry_at and each.retry_at > now for each in counts[S.DEFERRED])
    if is_deferred and not any(each.batch_id for each in counts[S.ENDED]):
        return range(0)
    # After a submission timed out, submit nothing more until its outcome is known.
    if any(not each.batch_id for each in counts[S.QUEUED]):
        return range(0)
    waits = [(now - each.submitted_at).total_seconds() for each in waiting]
    return range(queued + running, queued + running + supply.more_bundles(waits, queued, running))


def _new_bundle(attempt: Attempt) -> Bundle:
    return Bundle.objects.create(
        login_id=attempt.login_id,
        workflow_id=attempt.workflow_id,
        queue=attempt.bundle_queue,
        partition=attempt.partition,
        root=attempt.root,
        name=f"{slug(attempt.workflow.name)}.bundle-{secrets.token_hex(8)}",
    )


def _record(
    new: Sequence[Bundle], answers: Mapping[str, batch.Answer], earlier: Mapping[str, Sequence[Bundle]]
) -> dict[str, str]:
    """Record the answers. Return by queue why the batch system will never take its bundles."""
    now, facts, refused = timezone.now(), dict[int, dict[str, object]](), {}
    for queue, group in grouped((each.queue, each) for each in new).items():
        deferred = [each for each in earlier[queue] if each.state == S.DEFERRED]
        deferrals = max((each.deferrals for each in deferred), default=0) + 1
        has_others = any(each.state in (S.QUEUED, S.RUNNING) for each in earlier[queue])
        states.move(deferred, S.ENDED)
        for bundle in group:
            match answer := answers[bundle.name]:
                case batch.Accepted(batch_id):
                    facts[bundle.id], has_others = {"batch_id": batch_id}, True
                case batch.Unknown(reason):
                    facts[bundle.id] = {"batch_reason": reason, "urgent_since": now}
                case batch.Refused(reason) if not has_others:
                    refused[queue] = reason
                    states.move([bundle], S.ENDED)
                case _ if answer.reason:
                    retry_at = now + timedelta(seconds=min(2 ** min(deferrals, 10), LONGEST_BLOCK_SECONDS))
                    states.move(
                        [bundle], S.DEFERRED, batch_reason=answer.reason, deferrals=deferrals, retry_at=retry_at
                    )
                case _:
                    states.move([bundle], S.ENDED)
    update_rows(Bundle, facts)
    return refused


def _withdraw(ctx: PassContext, withdrawals: Mapping[int, Withdrawal]) -> set[int]:
    """Keep the attempts from ever starting, and deal with those that had not. Return their ids."""
    if not withdrawals:
        return set()
    attempts = list(Attempt.objects.filter(id__in=list(withdrawals)[:CHUNK], batch_id="").only(*WITHDRAWN_FIELDS))
    # A ticket that is gone may have been used after a restored backup, so check the root's serial.
    claims.foreign(ctx.login, (each.root for each in attempts))
    sealed = records.seal(ctx.login, attempts)
    gone = files.without_a_trace(ctx.login, [each for each in attempts if each.id not in sealed])
    done = set()
    for workflow_id, group in by_workflow(each for each in attempts if each.id in sealed | gone):
        with writing(ctx, workflow_id) as change:
            rows = change.attempts([each.id for each in group], may_be_running=True, batch_id="")
            unsent = {row.id for row in rows}
            change.update_attempts(
                {
                    each.id: verdicts.unsubmitted(each, withdrawals[each.id].counts)
                    for each in group
                    if each.id in unsent
                }
            )
            problems, again = dict[int, Failure](), []
            for row in (each for each in rows if each.state == AttemptState.DISPATCHED):
                reason, _, is_refusal = withdrawals[row.id]
                if row.id in gone:
                    problems[row.id] = Problem.SITE_PREP_FAIL.value, "Its directory was removed while it waited"
                elif is_refusal:
                    problems[row.id] = Problem.SITE_LAUNCH_FAIL.value, f"Its bundle was refused: {reason}"
                else:
                    again.append((reason, row.id))
            change.fail_each(problems)
            for reason, ids in grouped(again).items():
                change.move_attempts(change.attempts(ids), AttemptState.READY, reason)
            done |= unsent
    return done


def _end_idle(ctx: PassContext, bundles: Sequence[Bundle]) -> None:
    """End these bundles, whose queues are empty. One that is running may wait a little for more attempts."""
    login, now, by_state = ctx.login, timezone.now(), grouped((each.state, each) for each in bundles)
    sealed = files.seal(login, by_state[S.QUEUED])
    unclosed = grouped((each.queue, each) for each in by_state[S.RUNNING] if not each.closed_at)
    closing = [bundle for group in unclosed.values() if not _may_wait(group[0]) for bundle in group]
    files.close(login, closing)
    # After a controller's crash, a job may be listed as running for hours with no process.
    overdue = [each for each in by_state[S.RUNNING] if each.closed_at and now - each.closed_at > verdicts.ENDING]
    running = Attempt.objects.filter(may_be_running=True, login=login)
    unused = [each for each in overdue if not running.filter(bundle_queue=each.queue).exists()]
    if sealed or closing or unused or by_state[S.DEFERRED]:
        with ctx.write():
            states.move(sealed + unused, S.ENDING, ended_at=now, urgent_since=now)
            states.move(by_state[S.DEFERRED], S.ENDED)
            Bundle.objects.filter(id__in=[each.id for each in closing]).update(closed_at=now)
            if sealed or unused:
                wake(Loop.POLLING, login.id)
    if submitted := [following.handle(each) for each in sealed if each.batch_id]:
        login.batch_system().cancel(submitted)


def _may_wait(bundle: Bundle) -> bool:
    """Return whether more attempts may come for the bundle, and its node is not wanted for others of its owner's."""
    workflow = Workflow.objects.running().filter(id=bundle.workflow_id).first()
    if workflow is None:
        return False
    to_come = summaries.count(workflow.id).total([Progress.PENDING, Progress.PREPARING])
    since = timezone.now() - timedelta(seconds=supply.OVERDUE_SECONDS)
    queued = Attempt.objects.filter(may_be_running=True, login_id=bundle.login_id, started_at=None, direct=False)
    others = queued.filter(partition=bundle.partition, submitted_at__lt=since).exclude(bundle_queue=bundle.queue)
    return bool(to_come or plugins.of(workflow).makes_jobs) and not others.exists()


def _forget(ctx: PassContext, ended: Sequence[Bundle]) -> None:
    if not ended:
        return
    now, removed = timezone.now(), Bundle.objects.filter(login=ctx.login, state=S.REMOVED)
    with ctx.write():
        removed.filter(removed_at__lt=now - KEPT_AFTER_REMOVAL).delete()
        states.move(ended, S.REMOVED, removed_at=now)
        if ctx.login.site.max_jobs:
            wake(Loop.DISPATCH, ctx.login.id)

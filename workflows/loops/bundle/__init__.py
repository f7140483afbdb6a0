"""The bundle loop: keep as many bundles as a login's attempts need, and withdraw the attempts that must not wait.

Dispatch gives the attempts their tickets. Once a bundle has taken an attempt, the polling loop follows it.
"""

from collections.abc import Sequence
from datetime import timedelta

from django.db.models import Max
from django.utils import timezone

from sites.batch.slurm.replies import TOO_LONG
from sites.db.chunks import CHUNK, grouped
from sites.loops.leases import PassContext, patience, wake
from sites.models import Loop
from sites.storage import serials
from workflows import plugins
from workflows.bundles import files, following, states, supply
from workflows.bundles.states import S
from workflows.loops import attempts_of
from workflows.loops.bundle.submission import submit_lacking
from workflows.loops.bundle.waiting import (
    Waiting,
    blame_failed_starts,
    find_examples,
    sort_waiting,
    ticket_of,
    withdraw,
)
from workflows.models import Attempt, Bundle, Progress, Summary, Workflow
from workflows.state import summaries
from workflows.workdir import verdicts

SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.5, 20
KEPT_AFTER_REMOVAL = timedelta(hours=1)


def run(ctx: PassContext) -> float | None:
    login, rows = ctx.login, attempts_of(ctx).filter(following.WAITING, may_be_running=True)
    bundles = list(Bundle.objects.filter(login=login, state__in=[*states.FOLLOWED, S.DEFERRED, S.ENDED]).order_by("id"))
    if not (roots := {*(each.root for each in bundles), *rows.values_list("root", flat=True).distinct()}):
        return None
    serials.require_current(login)
    # The files are listed first, so a ticket whose attempt is not among these rows is one that nobody needs.
    listing = files.list_files(login, roots)
    waiting = {ticket_of(login.id, each): each for each in map(Waiting._make, rows.values_list(*Waiting._fields))}
    _read_records(ctx, bundles, listing)
    pending = [each for each in bundles if each.state == S.QUEUED and each.time_secs]
    _cancel_queued(ctx, [each for each in pending if TOO_LONG.search(each.batch_reason)], too_long=True)
    queues, withdrawals = sort_waiting(waiting, listing)
    examples = find_examples(ctx, queues, withdrawals)
    blame_failed_starts(bundles, listing, queues, withdrawals)
    withdrawals |= submit_lacking(ctx, bundles, queues, examples)
    withdrawn = withdraw(ctx, withdrawals)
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


def _end_idle(ctx: PassContext, bundles: Sequence[Bundle]) -> None:
    """End these bundles, whose queues are empty. One that is running may wait a little for more attempts."""
    login, now, by_state = ctx.login, timezone.now(), grouped((each.state, each) for each in bundles)
    _cancel_queued(ctx, by_state[S.QUEUED])
    unclosed = grouped((each.queue, each) for each in by_state[S.RUNNING] if not each.closed_at)
    closing = [bundle for group in unclosed.values() if not _may_wait(group[0]) for bundle in group]
    files.close(login, closing)
    # After a controller's crash, a job may be listed as running for hours with no process.
    overdue = [each for each in by_state[S.RUNNING] if each.closed_at and now - each.closed_at > verdicts.ENDING]
    running = Attempt.objects.filter(may_be_running=True, login=login)
    unused = [each for each in overdue if not running.filter(bundle_queue=each.queue).exists()]
    if closing or unused or by_state[S.DEFERRED]:
        with ctx.write():
            states.move(unused, S.ENDING, ended_at=now, urgent_since=now)
            states.move(by_state[S.DEFERRED], S.ENDED)
            Bundle.objects.filter(id__in=[each.id for each in closing]).update(closed_at=now)
            if unused:
                wake(Loop.POLLING, login.id)


def _cancel_queued(ctx: PassContext, bundles: Sequence[Bundle], *, too_long: bool = False) -> None:
    """Cancel those of the bundles that have not started, and so cannot have taken an attempt."""
    if not (sealed := files.seal(ctx.login, bundles)):
        return
    with ctx.write():
        states.move(sealed, S.ENDING, ended_at=timezone.now(), urgent_since=timezone.now(), too_long=too_long)
        wake(Loop.POLLING, ctx.login.id)
    ctx.login.batch_system().cancel([following.handle(each) for each in sealed if each.batch_id])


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

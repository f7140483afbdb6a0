"""The attempts that wait for bundles, and the withdrawal of those that must no longer wait."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils import timezone

from sites import batch
from sites.db.chunks import CHUNK, grouped
from sites.loops.leases import PassContext
from sites.storage import claims
from workflows.bundles import files, plan
from workflows.bundles.states import S
from workflows.loops import by_workflow, writing
from workflows.models import Attempt, AttemptState, Bundle, Problem
from workflows.state.states import Failure
from workflows.workdir import records, verdicts

# Dispatch writes a ticket after it has committed the attempt. These say how long it is expected, and when it is lost.
TICKET_EXPECTED, TICKET_LOST = timedelta(seconds=1), timedelta(seconds=10)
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


def ticket_of(login_id: int, attempt: Waiting) -> str:
    return files.ticket_path(attempt.root, login_id, attempt.bundle_queue, attempt.id, attempt.batch_name)


def sort_waiting(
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


def find_examples(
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


def blame_failed_starts(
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


def withdraw(ctx: PassContext, withdrawals: Mapping[int, Withdrawal]) -> set[int]:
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

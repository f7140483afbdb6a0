"""The analysis loop, for one workflow: act on finished transfers, start the jobs that may start, and tidy up."""

from collections.abc import Sequence

from django.db.models import OuterRef, Q, QuerySet

from sites.db.chunks import CHUNK, grouped
from sites.db.planner import unindexed
from sites.db.prepared import Exists
from sites.loops.leases import PassContext, soonest
from transfers import queue
from transfers.models import REFUSED, Transfer, path_of
from workflows import plugins
from workflows.dataflow import conflicts, input_checks, links, replacement, reruns
from workflows.loops import housekeeping, writing
from workflows.models import Attempt, AttemptState, Job, Problem, Progress, Workflow
from workflows.scheduling import completion, failover, limits, start_order
from workflows.scheduling.allowance import Allowance
from workflows.scheduling.new_attempts import start_next
from workflows.state import dependencies, rollbacks
from workflows.state.states import Change


def run(ctx: PassContext) -> float | None:
    workflow_id = ctx.lease.scope
    if workflow_id in ctx.set_aside.ids("workflow"):
        return None
    with ctx.working_on("workflow", workflow_id):
        if (workflow := Workflow.objects.select_related("summary").filter(id=workflow_id).first()) is None:
            ctx.is_last = True
            return None
        return soonest(_analyse(ctx, workflow), housekeeping.run(ctx, workflow))


def _analyse(ctx: PassContext, workflow: Workflow) -> float | None:
    moving = Job.objects.filter(workflow=workflow, progress__in=[Progress.PREPARING, Progress.REAPING])
    candidates = _with_settled_transfers().filter(id__in=moving.values("latest_attempt_id"))
    settled = list(candidates.values_list("id", flat=True)[:CHUNK])
    delays = [0 if len(settled) == CHUNK else None, _record_kept_files(ctx, workflow)]
    if settled:
        with writing(ctx, workflow.id) as change:
            _act_on_transfers(change, settled)
        workflow.summary = change.summary
    summary = workflow.summary
    if summary.needs_analysis or summary.other_sites or summary.unlinked_after is not None:
        prepared = plugins.of(workflow).prepare(workflow)
        with writing(ctx, workflow.id) as change:
            delays += [_start(change, prepared), prepared.again_in]
        queue.offer_room()
    return soonest(*delays, _decide_contested(ctx, workflow))


def _record_kept_files(ctx: PassContext, workflow: Workflow) -> float | None:
    if not replacement.not_in_history(workflow.id).exists():
        return None
    with writing(ctx, workflow.id) as change:
        return 0 if replacement.add_to_history(change) else None


def _decide_contested(ctx: PassContext, workflow: Workflow) -> float | None:
    if not plugins.of(workflow).ordered_by_files or not conflicts.contested(workflow.id).exists():
        return None
    if ids := conflicts.to_decide(workflow.id):
        with writing(ctx, workflow.id) as change:
            if change.summary.unlinked_after is None:
                conflicts.decide(change, ids)
    return 0 if len(ids) == CHUNK else conflicts.LOOK_AGAIN_SECONDS


def _start(change: Change, prepared: plugins.Prepared) -> float | None:
    workflow, allowance, delay = change.workflow, Allowance(change.workflow), None
    change.summary.needs_analysis = False
    if workflow.listed:
        if not (more := _catch_up(change, prepared)):
            if change.summary.other_sites and not workflow.suspended:
                delay = failover.move_stranded(change, allowance)
            marks = change.summary.bookmarks
            more = start_next(change, allowance)
            delay = soonest(delay, start_order.seconds_until_expiry(change, marks))
        if more:
            change.summary.needs_analysis, delay = True, 0
    allowance.store_demands()
    return delay


def _catch_up(change: Change, prepared: plugins.Prepared) -> bool:
    """Do a part of the outstanding work. Return whether more is left, since it may make a job wait again."""
    workflow = change.workflow
    if links.link_next_chunk(change) or rollbacks.apply_next_chunk(change) or reruns.rerun_next_chunk(change):
        return True
    if not dependencies.propagate(workflow.id):
        return True
    return plugins.of(workflow).advance(change, prepared)


def _with_settled_transfers() -> QuerySet[Attempt]:
    """Return the attempts that can move on. A failed input ends staging, but a failed output stops no other."""
    all_settled = ~limits.has_unsettled_transfers("id")
    any_failed = Exists(Transfer.objects.filter(attempt_id=OuterRef("id"), state__in=REFUSED))
    staged = Q(all_settled | any_failed, state=AttemptState.PREPARING, awaited_image="")
    delivered = Q(all_settled, state=AttemptState.REAPING, outputs_queued=True)
    return Attempt.objects.filter(unindexed(staged | delivered))


def _act_on_transfers(change: Change, attempt_ids: Sequence[int]) -> None:
    failover.move_oversized(change, attempt_ids)
    ids = list(_with_settled_transfers().filter(id__in=attempt_ids).values_list("id", flat=True))
    refused = Transfer.objects.filter(attempt_id__in=ids, state__in=REFUSED).order_by("id")
    errors = grouped((transfer.attempt_id, transfer) for transfer in refused)
    problems = {attempt_id: _problem(failed) for attempt_id, failed in errors.items()}
    if plugins.of(change.workflow).ordered_by_files and (staged := change.attempts(ids, state=AttemptState.PREPARING)):
        rolled_back, refusals = input_checks.check(change, staged, problems)
        ids = [each for each in ids if each not in rolled_back]
        problems |= {attempt_id: (Problem.SWIF_INPUT_FAIL, why) for attempt_id, why in refusals.items()}
    change.fail_each(problems)
    change.move_attempts(change.attempts(ids, state=AttemptState.PREPARING), AttemptState.READY)
    completion.complete(change, change.attempts(ids, state=AttemptState.REAPING))


def _problem(failed: list[Transfer]) -> tuple[str, str]:
    first = failed[0]
    # This is SWIF2's code for the case, and users' scripts react to it by asking for more disk.
    if first.state == Transfer.State.TOO_LARGE:
        return Problem.SITE_PREP_FAIL, first.error
    problem = Problem.SWIF_INPUT_FAIL if first.direction == Transfer.Direction.INPUT else Problem.SWIF_OUTPUT_FAIL
    path = path_of(first.remote)
    details = first.error if path in first.error else f"{path}: {first.error}"
    return problem, details + (f" (and {len(failed) - 1} more)" if len(failed) > 1 else "")

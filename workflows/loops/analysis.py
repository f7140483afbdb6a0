"""The analysis loop, for one workflow: take in what its transfers did, start what may start, and keep house."""

from collections.abc import Sequence

from django.db.models import Exists, OuterRef, Q, QuerySet

from sites.database import CHUNK, unindexed
from sites.leases import Turn, soonest
from transfers import queue
from transfers.models import REFUSED, Transfer, path_of
from workflows import dependencies, plugins, scheduling
from workflows.actions import rollback
from workflows.dataflow import clashes, keeping, linking, overwritten, rerunning, unmade
from workflows.loops import housekeeping, writing
from workflows.models import Attempt, AttemptState, Job, Problem, Progress, Workflow
from workflows.scheduling import bookmarks, leaving
from workflows.scheduling.allowance import Allowance
from workflows.scheduling.starting import start_next
from workflows.states import Change


def run(turn: Turn) -> float | None:
    workflow_id = turn.lease.scope
    if workflow_id in turn.set_aside.ids("workflow"):
        return None
    with turn.working_on("workflow", workflow_id):
        if (workflow := Workflow.objects.select_related("summary").filter(id=workflow_id).first()) is None:
            turn.is_last = True
            return None
        return soonest(_analyse(turn, workflow), housekeeping.run(turn, workflow))


def _analyse(turn: Turn, workflow: Workflow) -> float | None:
    moving = Job.objects.filter(workflow=workflow, progress__in=[Progress.PREPARING, Progress.REAPING])
    candidates = _with_settled_transfers().filter(id__in=moving.values("latest_attempt_id"))
    settled = list(candidates.values_list("id", flat=True)[:CHUNK])
    delays = [0 if len(settled) == CHUNK else None, _tell_of_kept_files(turn, workflow)]
    if settled:
        with writing(turn, workflow.id) as change:
            _take_in_transfers(change, settled)
        workflow.summary = change.summary
    summary = workflow.summary
    if summary.needs_analysis or summary.other_sites or summary.unlinked_after is not None:
        prepared = plugins.of(workflow).prepare(workflow)
        with writing(turn, workflow.id) as change:
            delays += [_start(change, prepared), prepared.again_in]
        queue.offer_room()
    return soonest(*delays, _decide_contested(turn, workflow))


def _tell_of_kept_files(turn: Turn, workflow: Workflow) -> float | None:
    if not keeping.not_in_history(workflow.id).exists():
        return None
    with writing(turn, workflow.id) as change:
        return 0 if keeping.add_to_history(change) else None


def _decide_contested(turn: Turn, workflow: Workflow) -> float | None:
    if workflow.kind or not clashes.contested(workflow.id).exists():
        return None
    if ids := clashes.to_decide(workflow.id):
        with writing(turn, workflow.id) as change:
            if change.summary.unlinked_after is None:
                clashes.decide(change, ids)
    return 0 if len(ids) == CHUNK else clashes.LOOK_AGAIN_SECONDS


def _start(change: Change, prepared: plugins.Prepared) -> float | None:
    workflow, allowance, delay = change.workflow, Allowance(change.workflow), None
    change.summary.needs_analysis = False
    if workflow.listed:
        if not (more := _catch_up(change, prepared)):
            if change.summary.other_sites and not workflow.suspended:
                delay = leaving.leave(change, allowance)
            marks = change.summary.bookmarks
            more = start_next(change, allowance)
            delay = soonest(delay, bookmarks.seconds_until_expiry(change, marks))
        if more:
            change.summary.needs_analysis, delay = True, 0
    allowance.store_demands()
    return delay


def _catch_up(change: Change, prepared: plugins.Prepared) -> bool:
    """Returns whether it is too early to start anything: a job may be due to wait again, and not know it yet."""
    workflow = change.workflow
    if linking.go_on(change) or rollback.go_on(change) or rerunning.go_on(change):
        return True
    if not dependencies.propagate(workflow.id):
        return True
    return plugins.of(workflow).advance(change, prepared)


def _with_settled_transfers() -> QuerySet[Attempt]:
    """One bad input ends the staging. One bad output does not keep the others from being delivered."""
    all_settled = ~scheduling.has_unsettled_transfers("id")
    any_failed = Exists(Transfer.objects.filter(attempt_id=OuterRef("id"), state__in=REFUSED))
    staged = Q(all_settled | any_failed, state=AttemptState.PREPARING, awaited_image="")
    delivered = Q(all_settled, state=AttemptState.REAPING, outputs_queued=True)
    return Attempt.objects.filter(unindexed(staged | delivered))


def _take_in_transfers(change: Change, attempt_ids: Sequence[int]) -> None:
    leaving.outgrow(change, attempt_ids)
    ids = list(_with_settled_transfers().filter(id__in=attempt_ids).values_list("id", flat=True))
    errors: dict[int, list[Transfer]] = {}
    for transfer in Transfer.objects.filter(attempt_id__in=ids, state__in=REFUSED).order_by("id"):
        errors.setdefault(transfer.attempt_id, []).append(transfer)
    problems = {attempt_id: _problem(failed) for attempt_id, failed in errors.items()}
    if not change.workflow.kind and (staged := change.attempts(ids, state=AttemptState.PREPARING)):
        rolled_back, refusals = overwritten.restore(change, [each.id for each in staged if each.id not in problems])
        refusals |= unmade.refusals([each.id for each in staged])
        ids = [each for each in ids if each not in rolled_back]
        problems |= {attempt_id: (Problem.SWIF_INPUT_FAIL, why) for attempt_id, why in refusals.items()}
    change.fail_each(problems)
    change.move_attempts(change.attempts(ids, state=AttemptState.PREPARING), AttemptState.READY)
    scheduling.complete(change, change.attempts(ids, state=AttemptState.REAPING))


def _problem(failed: list[Transfer]) -> tuple[str, str]:
    first = failed[0]
    # SWIF2's code for this, on which scripts ask for more disk.
    if first.state == Transfer.State.TOO_LARGE:
        return Problem.SITE_PREP_FAIL, first.error
    problem = Problem.SWIF_INPUT_FAIL if first.direction == Transfer.Direction.INPUT else Problem.SWIF_OUTPUT_FAIL
    path = path_of(first.remote)
    details = first.error if path in first.error else f"{path}: {first.error}"
    return problem, details + (f" (and {len(failed) - 1} more)" if len(failed) > 1 else "")

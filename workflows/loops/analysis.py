"""The analysis loop: take in what the transfers did, start what may start, and keep house."""

from collections.abc import Sequence

from django.db.models import Exists, OuterRef, Q, QuerySet

from sites.database import CHUNK
from sites.leases import Turn, soonest
from transfers import queue
from transfers.models import REFUSED, Transfer, path_of
from workflows import dependencies, plugins, scheduling
from workflows.actions import rollback
from workflows.loops import by_workflow, housekeeping, writing
from workflows.models import Attempt, AttemptState, Problem, Workflow
from workflows.scheduling import leaving
from workflows.scheduling.capacity import Capacity
from workflows.scheduling.starting import start_next
from workflows.states import Change


def run(turn: Turn) -> float | None:
    settled = list(_with_settled_transfers().only("id", "workflow_id")[:CHUNK])
    for workflow_id, attempts in by_workflow(settled):
        with writing(turn, workflow_id) as change:
            _take_in_transfers(change, [attempt.id for attempt in attempts])
    more = len(settled) == CHUNK
    wanting = list(Workflow.objects.filter(summary__needs_analysis=True).select_related("summary"))
    capacity = Capacity(wanting)
    for workflow_id in sorted(leaving.with_stranded(capacity)):
        with writing(turn, workflow_id) as change:
            more |= leaving.leave(change, capacity)
    delays = []
    for workflow in capacity.in_order(wanting):
        prepared = plugins.of(workflow).prepare(workflow)
        more |= _start(turn, workflow.id, capacity, prepared)
        delays.append(prepared.again_in)
    capacity.by_shares = False
    for workflow_id in capacity.cut_short:
        more |= _start(turn, workflow_id, capacity, plugins.Prepared())
    queue.offer_room()
    return soonest(0 if more else None, *delays, housekeeping.run(turn))


def _start(turn: Turn, workflow_id: int, capacity: Capacity, prepared: plugins.Prepared) -> bool:
    """Returns whether there may be more to do now."""
    with writing(turn, workflow_id) as change:
        change.summary.needs_analysis = False
        if change.workflow.listed and (_catch_up(change, prepared) or start_next(change, capacity)):
            change.summary.needs_analysis = True
            return True
    return False


def _catch_up(change: Change, prepared: plugins.Prepared) -> bool:
    """Returns whether it is too early to start anything: a job may be due to wait again, and not know it yet."""
    workflow = change.workflow
    if rollback.go_on(change) or not dependencies.propagate(workflow.id):
        return True
    return plugins.of(workflow).advance(change, prepared)


def _with_settled_transfers() -> QuerySet[Attempt]:
    """One bad input ends the staging. One bad output does not keep the others from being delivered."""
    all_settled = ~scheduling.has_unsettled_transfers("id")
    any_failed = Exists(Transfer.objects.filter(attempt_id=OuterRef("id"), state__in=REFUSED))
    staged = Q(all_settled | any_failed, state=AttemptState.PREPARING, awaited_image="")
    delivered = Q(all_settled, state=AttemptState.REAPING, outputs_queued=True)
    return Attempt.objects.filter(staged | delivered, state__in=[AttemptState.PREPARING, AttemptState.REAPING])


def _take_in_transfers(change: Change, attempt_ids: Sequence[int]) -> None:
    leaving.outgrow(change, attempt_ids)
    ids = list(_with_settled_transfers().filter(id__in=attempt_ids).values_list("id", flat=True))
    errors: dict[int, list[Transfer]] = {}
    for transfer in Transfer.objects.filter(attempt_id__in=ids, state__in=REFUSED).order_by("id"):
        errors.setdefault(transfer.attempt_id, []).append(transfer)
    change.fail_each({attempt_id: _problem(failed) for attempt_id, failed in errors.items()})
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

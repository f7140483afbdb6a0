"""Runs a job again if it has read something else than its writer has since delivered."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from sites.db.chunks import CHUNK
from transfers.models import Transfer, path_of
from workflows.dataflow import cycles, links, outputs
from workflows.dataflow.outputs import Moved
from workflows.models import Dependency, Input, Job, JobState, Problem, Review
from workflows.state import rollbacks, slices
from workflows.state.states import Change

DONE = Transfer.State.DONE
MOST_REVIEWS = 10


def rerun_next_chunk(change: Change) -> bool:
    """Take the next chunk of the workflow's reviews. Returns whether any are left."""
    room = CHUNK
    while review := change.workflow.reviews.order_by("id").first():
        if room <= 0:
            slices.mark_slice(change)
            return True
        _take(change, review)
        room -= max(len(review.inputs), CHUNK // MOST_REVIEWS)
    return False


def _take(change: Change, review: Review) -> None:
    reads = links.reads(Input.objects.filter(id__in=review.inputs[:CHUNK]))
    if review.unlinked and (linked := links.link(change, reads)):
        cycles.break_after(change, linked)
    alike = defaultdict(list)
    for job_id, reason in _outdated(change, reads).items():
        alike[reason].append(job_id)
    for reason, job_ids in alike.items():
        rollbacks.reset(change, job_ids, reason)
    if left := review.inputs[CHUNK:]:
        change.workflow.reviews.filter(id=review.id).update(inputs=left)
    else:
        review.delete()


def _outdated(change: Change, reads: Sequence[links.Read]) -> dict[int, str]:
    """The readers that have to run again, each with why. What a person has cancelled stays so."""
    started = Job.objects.filter(id__in={each.job_id for each in reads}, state__in=[JobState.ATTEMPTING, JobState.DONE])
    fields = ("latest_attempt_id", "id", "latest_attempt__submitted_at", "latest_attempt__created_at")
    rows = list(started.exclude(problem=Problem.USER_CANCEL).values_list(*fields))
    attempts, submitted = {row[0]: row[1] for row in rows}, {row[1] for row in rows if row[2]}
    begun_at = {row[1]: row[3] for row in rows}
    read = {(it.job_id, uri): it for uri, it in outputs.transfers(attempts, Transfer.Direction.INPUT)}
    wanted = [(each.job_id, each.uri) for each in reads if (each.job_id, each.uri) in read]
    # An attempt that was found again after a restore has no record of what it read.
    wanted = [key for key in wanted if read[key].state == DONE or key[0] not in submitted]
    delivered = outputs.deliveries(change.workflow.id, {uri for _, uri in wanted})
    writers, reasons = done_writers({job_id for job_id, _ in wanted}), {}
    for job_id, uri in wanted:
        # Whatever lay there when the reader began, it has read or was meant to, even if a person had changed it.
        since = (each for each in delivered.get(uri, ()) if each.finished_at and each.finished_at >= begun_at[job_id])
        arrived = [each for each in since if each.state == DONE]
        if writer := _has_overtaken(read[job_id, uri], arrived, writers[job_id]):
            reasons[job_id] = f"{writer} has delivered another {path_of(uri)}"
    return reasons


def done_writers(job_ids: Collection[int]) -> dict[int, dict[int, str]]:
    """For each job, the names of the done writers that it waits for, by the ids of their last attempts."""
    found: dict[int, dict[int, str]] = defaultdict(dict)
    edges = Dependency.objects.filter(job_id__in=job_ids, barrier__writer__state=JobState.DONE).order_by()
    for job_id, attempt_id, name in edges.values_list(
        "job_id", "barrier__writer__latest_attempt_id", "barrier__writer__name"
    ):
        found[job_id][attempt_id] = name
    return found


def _has_overtaken(read: Moved, arrived: Sequence[Moved], writers: Mapping[int, str]) -> str:
    """The name of the writer whose file the reader has not read, or has not updated."""
    places = {each.attempt_id: place for place, each in enumerate(arrived)}
    if (place := max((places[each] for each in places.keys() & writers.keys()), default=None)) is None:
        return ""
    latest, update = arrived[place], [each for each in arrived[:place] if each.attempt_id == read.attempt_id]
    is_current = read.state == DONE and all(outputs.are_the_same(latest, each) for each in (read, *update))
    return "" if is_current else writers[latest.attempt_id]

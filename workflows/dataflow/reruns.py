"""Runs a job again if its writer has since delivered a different file than the job read.

The transaction that makes a writer done stores Review rows for its readers, and analysis works those off.
"""

from collections.abc import Collection, Mapping, Sequence

from django.db.models import Q

from sites.db.bulk import insert_rows
from sites.db.chunks import CHUNK, chunks, grouped
from transfers.models import Transfer, path_of
from transfers.queue import Wanted
from workflows.dataflow import cycles, input_checks, links, outputs
from workflows.dataflow.outputs import TransferRow
from workflows.models import Attempt, Input, Job, JobState, Problem, Review
from workflows.state import dependencies, rollbacks, slices
from workflows.state.states import AttemptRow, Change

DONE = Transfer.State.DONE
MAX_REVIEWS = 10
INPUTS_PER_ROW = 5000


def rerun_next_chunk(change: Change) -> bool:
    """Work off the next chunk of the workflow's reviews. Return whether any are left."""
    budget = CHUNK
    while review := change.workflow.reviews.order_by("id").first():
        if budget <= 0:
            slices.mark_slice(change)
            return True
        _review(change, review)
        budget -= max(len(review.inputs), CHUNK // MAX_REVIEWS)
    return False


def _review(change: Change, review: Review) -> None:
    reads = links.reads(Input.objects.filter(id__in=review.inputs[:CHUNK]))
    if review.unlinked and (linked := links.link(change, reads)):
        cycles.break_after(change, linked)
    alike = grouped((reason, job_id) for job_id, reason in _outdated(change, reads).items())
    for reason, job_ids in alike.items():
        rollbacks.reset(change, job_ids, reason)
    if left := review.inputs[CHUNK:]:
        change.workflow.reviews.filter(id=review.id).update(inputs=left)
    else:
        review.delete()


def _outdated(change: Change, reads: Sequence[links.Read]) -> dict[int, str]:
    """Return the reason by id of each reader that must run again. A job that a person cancelled stays cancelled."""
    started = Job.objects.filter(id__in={each.job_id for each in reads}, state__in=[JobState.ATTEMPTING, JobState.DONE])
    fields = ("latest_attempt_id", "id", "latest_attempt__submitted_at", "latest_attempt__created_at")
    rows = list(started.exclude(problem=Problem.USER_CANCEL).values_list(*fields))
    attempts, submitted = {row[0]: row[1] for row in rows}, {row[1] for row in rows if row[2]}
    begun_at = {row[1]: row[3] for row in rows}
    read = {(row.job_id, uri): row for uri, row in outputs.transfers(attempts, Transfer.Direction.INPUT)}
    wanted = [(each.job_id, each.uri) for each in reads if (each.job_id, each.uri) in read]
    # An attempt that was recovered after a restore has no record of what it read.
    wanted = [key for key in wanted if read[key].state == DONE or key[0] not in submitted]
    delivered = outputs.deliveries(change.workflow.id, {uri for _, uri in wanted})
    writers, reasons = outputs.done_writers({job_id for job_id, _ in wanted}), {}
    for job_id, uri in wanted:
        # The reader was meant to read whatever was there when it began, even if a person had changed that.
        since = (each for each in delivered.get(uri, ()) if each.finished_at and each.finished_at >= begun_at[job_id])
        arrived = [each for each in since if each.state == DONE]
        if writer := _newer_writer(read[job_id, uri], arrived, writers[job_id]):
            reasons[job_id] = f"{writer} has delivered another {path_of(uri)}"
    return reasons


def _newer_writer(read: TransferRow, arrived: Sequence[TransferRow], writers: Mapping[int, str]) -> str:
    """Return the name of the writer whose file the reader has neither read nor updated, or "" if there is none."""
    places = {each.attempt_id: place for place, each in enumerate(arrived)}
    if (place := max((places[each] for each in places.keys() & writers.keys()), default=None)) is None:
        return ""
    latest, update = arrived[place], [each for each in arrived[:place] if each.attempt_id == read.attempt_id]
    is_current = read.state == DONE and all(outputs.are_the_same(latest, each) for each in (read, *update))
    return "" if is_current else writers[latest.attempt_id]


def note_found(change: Change, attempts: Sequence[Attempt], files: Mapping[int, Sequence[Wanted]]) -> None:
    """Record the undeclared paths, from a pattern, a directory or `swif2 output`, that are about to be delivered."""
    written = [
        (attempt.job_id, uri)
        for attempt in attempts
        for uri in {outputs.as_stored(file.remote, file.local) for file in files[attempt.id]}
        - outputs.declared(attempt.job.outputs)
    ]
    outputs.note(change.workflow.id, written)


def note_delivered(change: Change, attempts: Sequence[AttemptRow], blessed: Collection[int]) -> None:
    """Queue reviews of the readers of these attempts' outputs. `blessed` are the ids of the blessed jobs."""
    jobs = {each.id: each.job_id for each in attempts}
    written = [(row.job_id, uri) for uri, row in outputs.transfers(jobs, Transfer.Direction.OUTPUT)]
    if blessed and (expected := input_checks.expected_of_patterns(change.workflow.id, blessed, written)):
        outputs.note(change.workflow.id, expected)
        _queue_reviews(change, {uri for _, uri in expected}, Q(), unlinked=True)
    if not written:
        return
    listed = Job.objects.filter(id__in={job_id for job_id, _ in written}).values_list("id", "outputs", "execution")
    declared = {(job_id, uri) for job_id, each, _ in listed for uri in outputs.declared(each)}
    repeated = {job_id for job_id, _, execution in listed if execution > 1}
    _redo_later_writers(change, [each for each in written if each[0] in repeated])
    found = [each for each in written if each not in declared]
    # After a restore, `note_found` has not recorded these.
    outputs.note(change.workflow.id, found)
    # The readers of a declared output already wait for it, so only those that have started need a review.
    started = Q(job__state__in=[JobState.ATTEMPTING, JobState.DONE])
    _queue_reviews(change, {uri for _, uri in declared.intersection(written)}, started, unlinked=False)
    _queue_reviews(change, {uri for _, uri in found}, Q(), unlinked=True)


def _queue_reviews(change: Change, uris: Collection[str], which: Q, *, unlinked: bool) -> None:
    parts = links.inputs_at(change.workflow.id, uris)
    if ids := [id for inputs in parts for id in inputs.filter(which).values_list("id", flat=True)]:
        same = {"workflow_id": change.workflow.id, "unlinked": unlinked}
        insert_rows(Review, [same | {"inputs": some} for some in chunks(ids, INPUTS_PER_ROW)])
        change.require_analysis()


def _redo_later_writers(change: Change, written: Collection[outputs.Written]) -> None:
    """Rerun the downstream writers whose files a rerun job has replaced with its own."""
    workflow_id, executions = change.workflow.id, {}
    shared = {uri for uri, ids in outputs.find(workflow_id, {uri for _, uri in written}).items() if len(ids) > 1}
    delivered = outputs.deliveries(workflow_id, shared)
    for job_id, uri in (each for each in written if each[1] in delivered):
        latest = next(each for each in reversed(delivered[uri]) if each.job_id == job_id)
        undone = {row.attempt_id: row.job_id for row in delivered[uri] if not outputs.are_the_same(row, latest)}
        later = dependencies.downstream_among(workflow_id, job_id, undone.values())
        done = Job.objects.filter(id__in=later, state=JobState.DONE).values_list("id", "latest_attempt_id", "execution")
        for id, _, execution in (row for row in done if row[1] in undone):
            executions[id] = execution
            change.record(f"an earlier job has run again, and replaced its output {path_of(uri)}", id)
    rollbacks.schedule(change, executions.items())

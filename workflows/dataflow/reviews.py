"""Notes, in the transaction that makes a job done, who reads what it has delivered. reruns.py goes on from there."""

from collections.abc import Collection, Mapping, Sequence

from django.db.models import Q

from sites.db.bulk import insert_rows
from sites.db.chunks import chunks
from transfers.models import Transfer, path_of
from transfers.queue import Wanted
from workflows.dataflow import links, missing_outputs, outputs
from workflows.models import Attempt, Job, JobState, Review
from workflows.state import dependencies, rollbacks
from workflows.state.states import AttemptRow, Change

INPUTS_PER_ROW = 5000


def note_found(change: Change, attempts: Sequence[Attempt], files: Mapping[int, Sequence[Wanted]]) -> None:
    """These files, by attempt, are about to be delivered. A pattern, a directory or `swif2 output` gives new paths."""
    written = [
        (attempt.job_id, uri)
        for attempt in attempts
        for uri in {outputs.as_stored(file.remote, file.local) for file in files[attempt.id]}
        - outputs.declared(attempt.job.outputs)
    ]
    outputs.note(change.workflow.id, written)


def note_delivered(change: Change, attempts: Sequence[AttemptRow], blessed: Collection[int]) -> None:
    """`blessed` are the ids of those of their jobs that were."""
    jobs = {each.id: each.job_id for each in attempts}
    written = [(it.job_id, uri) for uri, it in outputs.transfers(jobs, Transfer.Direction.OUTPUT)]
    if blessed and (expected := missing_outputs.expected_of_patterns(change.workflow.id, blessed, written)):
        outputs.note(change.workflow.id, expected)
        _ask_for(change, {uri for _, uri in expected}, Q(), unlinked=True)
    if not written:
        return
    listed = Job.objects.filter(id__in={job_id for job_id, _ in written}).values_list("id", "outputs", "execution")
    declared = {(job_id, uri) for job_id, each, _ in listed for uri in outputs.declared(each)}
    repeated = {job_id for job_id, _, execution in listed if execution > 1}
    _redo_later_writers(change, [each for each in written if each[0] in repeated])
    found = [each for each in written if each not in declared]
    # After a restore, nothing has noted them yet.
    outputs.note(change.workflow.id, found)
    # The readers of a declared output wait for it already, so those that have yet to start need no look.
    started = Q(job__state__in=[JobState.ATTEMPTING, JobState.DONE])
    _ask_for(change, {uri for _, uri in declared.intersection(written)}, started, unlinked=False)
    _ask_for(change, {uri for _, uri in found}, Q(), unlinked=True)


def _ask_for(change: Change, uris: Collection[str], which: Q, *, unlinked: bool) -> None:
    parts = links.inputs_at(change.workflow.id, uris)
    if ids := [id for inputs in parts for id in inputs.filter(which).values_list("id", flat=True)]:
        same = {"workflow_id": change.workflow.id, "unlinked": unlinked}
        insert_rows(Review, [same | {"inputs": some} for some in chunks(ids, INPUTS_PER_ROW)])
        change.require_analysis()


def _redo_later_writers(change: Change, written: Collection[outputs.Written]) -> None:
    """A job that has run again may have put its file back where one downstream had delivered another."""
    workflow_id, executions = change.workflow.id, {}
    shared = {uri for uri, ids in outputs.find(workflow_id, {uri for _, uri in written}).items() if len(ids) > 1}
    delivered = outputs.deliveries(workflow_id, shared)
    for job_id, uri in (each for each in written if each[1] in delivered):
        latest = next(each for each in reversed(delivered[uri]) if each.job_id == job_id)
        undone = {it.attempt_id: it.job_id for it in delivered[uri] if not outputs.are_the_same(it, latest)}
        later = dependencies.downstream_among(workflow_id, job_id, undone.values())
        done = Job.objects.filter(id__in=later, state=JobState.DONE).values_list("id", "latest_attempt_id", "execution")
        for id, _, execution in (row for row in done if row[1] in undone):
            executions[id] = execution
            change.record(f"an earlier job has run again, and replaced its output {path_of(uri)}", id)
    rollbacks.schedule(change, executions.items())

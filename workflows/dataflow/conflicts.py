"""Keeps a job's output from replacing an unrelated job's.

An output whose path has other writers is queued as contested. Analysis releases it once no delivery that could change
the answer is under way. Only the mover sees both files, so it gets the message with which to refuse other content.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from operator import attrgetter
from typing import NamedTuple

from django.db.models import Exists, OuterRef, QuerySet

from sites.db.chunks import CHUNK, chunks
from sites.models import Loop
from transfers import queue
from transfers.models import UNSETTLED, Transfer, on_tape, path_of, spelled_alike
from transfers.queue import Wanted
from transfers.states import move_each
from workflows.dataflow import outputs
from workflows.dataflow.outputs import TransferRow
from workflows.models import Dependency, Job, JobState, Progress
from workflows.state import dependencies
from workflows.state.states import Change

State = Transfer.State

# A new output is compared with this many of the latest jobs that delivered the current content.
HOLDERS_COMPARED = 20
# Cancelling a transfer in a suspended workflow wakes no loop.
LOOK_AGAIN_SECONDS = 10.0
REFUSAL = "job {} (id {}) has delivered other content there, and neither job comes after the other"


class Writer(NamedTuple):
    id: int
    name: str
    phase: int
    latest_attempt_id: int


def with_contested(change: Change, files: Sequence[Wanted]) -> list[Wanted]:
    """Mark the files whose paths have other writers, which must be recorded by now. Tape is never contested."""
    uris = {file: outputs.as_stored(file.remote, file.local) for file in files if not on_tape(file.remote)}
    # Not all the writers of a workflow from version 0.1.0 are known yet.
    unknown = change.summary.unlinked_after is not None
    writers = outputs.find(change.workflow.id, set(uris.values()))
    shared = {uri for uri, job_ids in writers.items() if len(set(job_ids) - {None}) > 1}
    if not (contested := {file for file, uri in uris.items() if unknown or uri in shared}):
        return list(files)
    change.wake(Loop.ANALYSIS)
    return [replace(file, state=State.CONTESTED.value) if file in contested else file for file in files]


def contested(workflow_id: int) -> QuerySet[Transfer]:
    reaping = Job.objects.filter(workflow_id=workflow_id, progress=Progress.REAPING)
    return Transfer.objects.filter(attempt_id__in=reaping.values("latest_attempt_id"), state=State.CONTESTED)


def to_decide(workflow_id: int) -> list[int]:
    """Return the ids of the first chunk of contested transfers that wait for no other transfer."""
    ahead = Transfer.objects.filter(id=OuterRef("behind_id"), state__in=UNSETTLED)
    return sorted(contested(workflow_id).filter(~Exists(ahead)).values_list("id", flat=True))[:CHUNK]


def decide(change: Change, transfer_ids: Sequence[int]) -> None:
    """Queue each contested transfer, or have it wait for another."""
    queue.lock(change.workflow.owner_id)
    uris = {spelled_alike(uri) for uri in Transfer.objects.filter(id__in=transfer_ids).values_list("remote", flat=True)}
    # A job that was sent back or abandoned has given up what it delivered.
    jobs = Job.objects.filter(state__in=[JobState.ATTEMPTING, JobState.DONE]).exclude(latest_attempt=None)
    writers = {
        row[0]: Writer._make(row)
        for ids in chunks(outputs.writer_ids(change.workflow.id, uris))
        for row in jobs.filter(id__in=ids).values_list(*Writer._fields)
    }
    relations, wanted = Relations(change.workflow.id, writers), set(transfer_ids)
    changes: dict[int, dict[str, object]] = {}
    for uri, deliveries in outputs.by_path({job.latest_attempt_id: id for id, job in writers.items()}, uris).items():
        deliveries.sort(key=lambda each: each.id)
        holders = _holders(deliveries)
        moving = [each for each in deliveries if each.state in UNSETTLED and each.state != State.CONTESTED]
        for own in (each for each in deliveries if each.id in wanted and each.state == State.CONTESTED):
            if rival := relations.first_unrelated(own, holders):
                # A transfer that carries a refusal replaces nothing, so there is no need to wait for it.
                ahead = next((each for each in moving if not each.refusal), None)
            else:
                ahead = relations.first_unrelated(own, moving)
            if ahead:
                reason = f"waiting for {writers[ahead.job_id].name}, which is delivering {path_of(uri)} too"
                changes[own.id] = {"behind_id": ahead.id, "wait_reason": reason}
            else:
                refusal = REFUSAL.format(writers[rival.job_id].name, rival.job_id) if rival else ""
                changes[own.id] = {"state": State.QUEUED, "refusal": refusal, "behind_id": None, "wait_reason": ""}
                moving.append(own._replace(refusal=refusal))
                change.wake(Loop.TRANSFER, own.login_id)
    move_each(State.CONTESTED, changes)


def _holders(deliveries: Sequence[TransferRow]) -> list[TransferRow]:
    """Return the deliveries of the content that arrived last, the earliest first."""
    arrived = sorted((each for each in deliveries if each.state == State.DONE), key=attrgetter("finished_at", "id"))
    return [each for each in arrived if each.checksum == arrived[-1].checksum][-HOLDERS_COMPARED:]


class Relations:
    """Two jobs are related if they share a name, or one is downstream of the other. Each job is followed only once."""

    def __init__(self, workflow_id: int, writers: Mapping[int, Writer]) -> None:
        self.writers = writers
        edges = Dependency.objects.order_by().values_list("job_id", flat=True)
        self._waiting = {job_id for ids in chunks(writers) for job_id in edges.filter(job_id__in=ids)}
        self._downstream = cache(lambda job_id: dependencies.with_dependents(workflow_id, [job_id]))

    def first_unrelated(self, own: TransferRow, others: Sequence[TransferRow]) -> TransferRow | None:
        writer = self.writers[own.job_id]
        return next((each for each in others if not self._are_related(self.writers[each.job_id], writer)), None)

    def _are_related(self, one: Writer, other: Writer) -> bool:
        return one.name == other.name or one.phase != other.phase or self._leads(one, other) or self._leads(other, one)

    def _leads(self, earlier: Writer, later: Writer) -> bool:
        return later.id in self._waiting and later.id in self._downstream(earlier.id)

"""Keeps a job's output from taking the place of an unrelated job's.

An output whose path has other writers is queued as contested. Analysis lets it go once no delivery that could change
the answer is under way. Only the mover sees both files, so it is given the words with which to refuse other content.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Exists, OuterRef, QuerySet

from sites.db.chunks import CHUNK, chunks
from sites.models import Loop
from transfers import queue
from transfers.models import UNSETTLED, Transfer, on_tape, path_of, spelled_alike
from transfers.queue import Wanted
from transfers.states import move_each
from workflows.dataflow import outputs
from workflows.models import Dependency, Job, JobState, Progress
from workflows.state import dependencies
from workflows.state.states import Change

State = Transfer.State

# Of the jobs that have delivered the content which is there, so many of the latest are compared with a newcomer.
HOLDERS_COMPARED = 20
# A transfer that is cancelled in a suspended workflow wakes nobody.
LOOK_AGAIN_SECONDS = 10.0


class Writer(NamedTuple):
    id: int
    name: str
    phase: int


class Delivery(NamedTuple):
    writer: Writer
    id: int
    login_id: int
    state: str
    checksum: str
    refusal: str
    finished_at: datetime | None


def with_contested(change: Change, files: Sequence[Wanted]) -> list[Wanted]:
    """Their paths must have been noted. Tape is never overwritten, so no output is contested there."""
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
    """The ids of the first of them that wait for no other transfer."""
    ahead = Transfer.objects.filter(id=OuterRef("behind_id"), state__in=UNSETTLED)
    return sorted(contested(workflow_id).filter(~Exists(ahead)).values_list("id", flat=True))[:CHUNK]


def decide(change: Change, transfer_ids: Sequence[int]) -> None:
    """Let each of these go, or have it wait for another."""
    queue.lock(change.workflow.owner_id)
    uris = {spelled_alike(uri) for uri in Transfer.objects.filter(id__in=transfer_ids).values_list("remote", flat=True)}
    by_path, wanted = _deliveries(change.workflow.id, uris), set(transfer_ids)
    relations = Relations(change.workflow.id, {it.writer.id for each in by_path.values() for it in each})
    changes: dict[int, dict[str, Any]] = {}
    for uri, deliveries in by_path.items():
        holders = _holders(deliveries)
        moving = [each for each in deliveries if each.state in UNSETTLED and each.state != State.CONTESTED]
        for own in (each for each in deliveries if each.id in wanted and each.state == State.CONTESTED):
            rival = relations.first_unrelated(own.writer, holders)
            if rival:
                # Those that have a refusal replace nothing.
                ahead = next((each for each in moving if not each.refusal), None)
            else:
                ahead = relations.first_unrelated(own.writer, moving)
            if ahead:
                reason = f"waiting for {ahead.writer.name}, which is delivering {path_of(uri)} too"
                changes[own.id] = {"behind_id": ahead.id, "wait_reason": reason}
            else:
                refusal = _refusal(rival.writer) if rival else ""
                changes[own.id] = {"state": State.QUEUED, "refusal": refusal, "behind_id": None, "wait_reason": ""}
                moving.append(own._replace(refusal=refusal))
                change.wake(Loop.TRANSFER, own.login_id)
    move_each(State.CONTESTED, changes)


def _refusal(writer: Writer) -> str:
    return (
        f"job {writer.name} (id {writer.id}) has delivered other content there, and neither job comes after the other"
    )


def _deliveries(workflow_id: int, uris: Collection[str]) -> dict[str, list[Delivery]]:
    """By path, in the order of queueing. A job that was sent back or abandoned has given up what it delivered."""
    job_ids = {id for ids in outputs.find(workflow_id, uris).values() for id in ids if id}
    jobs = Job.objects.values_list("latest_attempt_id", "state", *Writer._fields)
    writers = {
        attempt_id: Writer._make(writer)
        for ids in chunks(job_ids)
        for attempt_id, state, *writer in jobs.filter(id__in=ids)
        if attempt_id and state in (JobState.ATTEMPTING, JobState.DONE)
    }
    rows = Transfer.objects.filter(direction=Transfer.Direction.OUTPUT)
    found = defaultdict(list)
    for ids in chunks(writers):
        for attempt_id, uri, *facts in rows.filter(attempt_id__in=ids).values_list(
            "attempt_id", "remote", *Delivery._fields[1:]
        ):
            if (uri := spelled_alike(uri)) in uris:
                found[uri].append(Delivery(writers[attempt_id], *facts))
    return {uri: sorted(each, key=lambda it: it.id) for uri, each in found.items()}


def _holders(deliveries: Sequence[Delivery]) -> list[Delivery]:
    """Those whose content was the last to arrive, the earliest first."""
    arrived = sorted((it for it in deliveries if it.state == State.DONE), key=lambda it: (it.finished_at, it.id))
    return [each for each in arrived if each.checksum == arrived[-1].checksum][-HOLDERS_COMPARED:]


class Relations:
    """Two jobs are related if they have one name, or if one lies downstream of the other."""

    def __init__(self, workflow_id: int, job_ids: Collection[int]) -> None:
        self.workflow_id = workflow_id
        edges = Dependency.objects.order_by().values_list("job_id", flat=True)
        self._waiting = {job_id for ids in chunks(job_ids) for job_id in edges.filter(job_id__in=ids)}
        self._downstream: dict[int, set[int]] = {}

    def first_unrelated(self, writer: Writer, others: Sequence[Delivery]) -> Delivery | None:
        return next((each for each in others if not self._are_related(each.writer, writer)), None)

    def _are_related(self, one: Writer, other: Writer) -> bool:
        return one.name == other.name or one.phase != other.phase or self._leads(one, other) or self._leads(other, one)

    def _leads(self, earlier: Writer, later: Writer) -> bool:
        if later.id not in self._waiting:
            return False
        if earlier.id not in self._downstream:
            self._downstream[earlier.id] = dependencies.with_dependents(self.workflow_id, [earlier.id])
        return later.id in self._downstream[earlier.id]

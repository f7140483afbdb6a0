"""Checks that an attempt's staged inputs are the files that it was meant to read.

An older file must not stand in for an output that was never made. A job that runs again must not read what it, or a
later job, has since written over its input.
"""

import fnmatch
import glob
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from django.db.models.functions import Coalesce, Least

from sites.db.chunks import chunks, grouped
from transfers.models import Transfer, on_tape, path_of, spelled_alike
from transfers.sources import changed_at
from workflows.dataflow import outputs
from workflows.dataflow.outputs import TransferRow
from workflows.formats.values import Json
from workflows.models import Dependency, Event, Input, Job, JobState, Outcome
from workflows.models.choices import FINISHED_JOB
from workflows.state import dependencies, rollbacks
from workflows.state.states import AttemptRow, Change

DONE = Transfer.State.DONE
# An attempt that was recovered after a restore was submitted before its row was created.
BEGUN_AT = Coalesce(
    Least("latest_attempt__created_at", "latest_attempt__submitted_at"),
    "latest_attempt__created_at",
    "added_at",
    "workflow__created_at",
)


class Writer(NamedTuple):
    id: int
    name: str
    state: str
    outcome: str
    outputs: Json
    latest_attempt_id: int
    begun_at: datetime


class Unmade(NamedTuple):
    """A path that a finished job failed to deliver. A file there counts only if it is newer than `since`."""

    uri: str
    since: datetime
    why: str

    def covers(self, uri: str) -> bool:
        return f"{uri}/".startswith(f"{self.uri}/")


def check(change: Change, attempts: Sequence[AttemptRow], failed: Collection[int]) -> tuple[set[int], dict[int, str]]:
    """Check the staged inputs of attempts, of which the `failed` could not stage all.

    Return the ids of the attempts that were rolled back, and by id the reasons why others must not run.
    """
    jobs = {each.id: each.job_id for each in attempts}
    rolled_back, refusals = _restore_overwritten(change, {id: jobs[id] for id in jobs if id not in failed})
    return rolled_back, refusals | _refuse_older_files(jobs)


def _refuse_older_files(jobs: Mapping[int, int]) -> dict[int, str]:
    if not (unmade := of_readers(jobs.values())):
        return {}
    readers = [id for id, job_id in jobs.items() if job_id in unmade]
    inputs = Transfer.objects.filter(attempt_id__in=readers, direction=Transfer.Direction.INPUT)
    found = {}
    rows = inputs.values_list("attempt_id", "remote", "state", "file__stamp", "error")
    for attempt_id, uri, state, stamp, error in rows:
        for each in (each for each in unmade[jobs[attempt_id]] if each.covers(spelled_alike(uri))):
            if state == Transfer.State.FAILED:
                found[attempt_id] = f"{error}; {each.why}"
            elif state == DONE and changed_at(stamp) <= each.since:
                found[attempt_id] = (
                    f"{path_of(uri)} is an older file; {each.why}."
                    " Put the right one there, or touch this one, and resume the job"
                )
    return found


def of_readers(job_ids: Collection[int]) -> dict[int, list[Unmade]]:
    """Return by reader the inputs that their writers did not make. A file on tape is never replaced, so it counts."""
    edges: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    rows = Dependency.objects.filter(job_id__in=list(job_ids)).order_by()
    for job_id, uri, writer_id in rows.values_list("job_id", "barrier__subject", "barrier__writer_id"):
        if writer_id and not on_tape(uri):
            edges[job_id][uri].append(writer_id)
    writers = _writers({id for by_path in edges.values() for ids in by_path.values() for id in ids})
    attempts = {each.latest_attempt_id: each.id for each in writers.values() if each.state == JobState.DONE}
    delivered = outputs.transfers(attempts, Transfer.Direction.OUTPUT)
    made = {(row.job_id, path) for uri, row in delivered for path in (uri, *outputs.directories_above(uri))}
    found: dict[int, list[Unmade]] = defaultdict(list)
    for job_id, by_path in edges.items():
        for uri, ids in by_path.items():
            lacking = [writers[id] for id in ids if id in writers and (id, uri) not in made]
            if unmade := list(_unmade(uri, lacking, by_another=len(lacking) < len(ids))):
                found[job_id] += unmade
    return dict(found)


def _writers(ids: Collection[int]) -> dict[int, Writer]:
    """Return the finished writers. The readers of the others are reviewed when those finish."""
    finished = Job.objects.filter(state__in=FINISHED_JOB).annotate(begun_at=BEGUN_AT)
    rows = finished.values_list(*Writer._fields)
    return {row[0]: Writer._make(row) for chunk in chunks(ids) for row in rows.filter(id__in=chunk)}


def _unmade(uri: str, writers: Collection[Writer], *, by_another: bool) -> Iterator[Unmade]:
    """Yield what the writers still owe. Another writer may stand in for one that was abandoned or redirected."""
    for writer in writers:
        if not by_another or (writer.state == JobState.DONE and uri in outputs.declared(writer.outputs)):
            yield Unmade(uri, writer.begun_at, f"it was to come from {writer.name}, which {_fate(writer)}")


def _fate(writer: Writer) -> str:
    if writer.state == JobState.ABANDONED:
        return "was abandoned"
    return f"{'was blessed' if writer.outcome == Outcome.BLESSED else 'ended'} without delivering it"


def expected_of_patterns(
    workflow_id: int, blessed: Collection[int], written: Collection[outputs.Written]
) -> list[outputs.Written]:
    """Return the inputs of later jobs that blessed jobs' patterns were meant to give, where they matched nothing."""
    made = grouped(written)
    empty = defaultdict(list)
    for job_id, listed in Job.objects.filter(id__in=blessed).values_list("id", "outputs"):
        for each in (each for each in listed if each.get("wildcard")):
            directory = spelled_alike(each["remote"]).rstrip("/")
            pattern = f"{glob.escape(directory)}/{each['local'].replace('**/', '*')}"
            if not fnmatch.filter(made[job_id], pattern):
                empty[directory, pattern].append(job_id)
    expected = []
    read_from = outputs.find(workflow_id, {directory for directory, _ in empty})
    for (directory, pattern), job_ids in (each for each in empty.items() if each[0][0] in read_from):
        inputs = Input.objects.filter(job__workflow_id=workflow_id, needed=True, remote__startswith=f"{directory}/")
        reads = [row for row in inputs.values_list("job_id", "remote") if fnmatch.fnmatchcase(row[1], pattern)]
        with_writer = set(outputs.find(workflow_id, {uri for _, uri in reads}))
        for job_id in job_ids:
            if reads := [row for row in reads if row[1] not in with_writer]:
                later = dependencies.downstream_among(workflow_id, job_id, (reader for reader, _ in reads))
                new = {uri for reader, uri in reads if reader in later}
                with_writer |= new
                expected += [(job_id, uri) for uri in new]
    return expected


def _restore_overwritten(change: Change, jobs: Mapping[int, int]) -> tuple[set[int], dict[int, str]]:
    """Roll back each reader of an overwritten input with its writer, or refuse it if no writer can remake it."""
    reads = [(uri, read) for uri, read in outputs.transfers(jobs, Transfer.Direction.INPUT) if read.state == DONE]
    known = outputs.find(change.workflow.id, {uri for uri, _ in reads})
    reads = [(uri, read) for uri, read in reads if len(known.get(uri, ())) > 1 or read.job_id in known.get(uri, ())]
    if not reads:
        return set(), {}
    delivered = outputs.deliveries(change.workflow.id, {uri for uri, _ in reads})
    writers = outputs.done_writers({read.job_id for _, read in reads})
    again: dict[int, set[int]] = defaultdict(set)
    refusals = {}
    for uri, read in reads:
        arrived = [each for each in delivered.get(uri, ()) if each.state == DONE]
        if not _has_a_later_file(change, read, arrived):
            continue
        if source := next((each for each in reversed(arrived) if each.attempt_id in writers[read.job_id]), None):
            if not outputs.are_the_same(source, read):
                again[read.attempt_id] |= {source.job_id, *_to_keep_in_order(change, read, arrived[-1])}
                change.record(f"it runs again, since {path_of(uri)} is needed as it made it", source.job_id)
        elif any(each.job_id == read.job_id for each in arrived) and _was_sent_back_by_swif(read.job_id):
            refusals[read.attempt_id] = (
                f"{path_of(uri)} holds what this job made of it before. Put the original back, from .swif-kept"
                " beside it, and resume the job; or retry the job, to update the file once more"
            )
    redone = Job.objects.filter(id__in=set().union(*again.values())).exclude(state=JobState.ABANDONED)
    rollbacks.schedule(change, redone.values_list("id", "execution"))
    return set(again), refusals


def _has_a_later_file(change: Change, read: TransferRow, arrived: Sequence[TransferRow]) -> bool:
    if not arrived or not outputs.are_the_same(last := arrived[-1], read):
        return False
    if last.job_id != read.job_id:
        return dependencies.comes_after(change.workflow.id, last.job_id, read.job_id)
    # An update that changed nothing has left the original in place.
    then = outputs.transfers({last.attempt_id: last.job_id}, Transfer.Direction.INPUT)
    return not any(outputs.are_the_same(each, last) for _, each in then)


def _to_keep_in_order(change: Change, read: TransferRow, later: TransferRow) -> set[int]:
    """Return the reader, and the jobs between it and the later writer, which could otherwise overtake it."""
    if later.job_id == read.job_id:
        return {read.job_id}
    return dependencies.with_dependents(change.workflow.id, [read.job_id])


def _was_sent_back_by_swif(job_id: int) -> bool:
    last = Event.objects.filter(job_id=job_id, new_state=JobState.PENDING).order_by("id").last()
    return last is not None and last.actor.startswith(("loop:", "rule:"))

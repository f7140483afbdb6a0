"""Keeps an older file from standing in for an output that its job has not made."""

import fnmatch
import glob
from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models.functions import Coalesce, Least

from sites.db.chunks import chunks
from transfers.models import Transfer, on_tape, path_of, spelled_alike
from transfers.sources import changed_at
from workflows.dataflow import outputs
from workflows.models import Attempt, Dependency, Input, Job, JobState, Outcome
from workflows.models.choices import FINISHED_JOB
from workflows.state import dependencies

DONE = Transfer.State.DONE
# An attempt that was found again after a restore was submitted before its row was made.
BEGUN_AT = Coalesce(
    Least("latest_attempt__created_at", "latest_attempt__submitted_at"),
    "latest_attempt__created_at",
    "added_at",
    "workflow__created_at",
)


class Unmade(NamedTuple):
    """A path that a finished job was to deliver. A file there counts only if it is from after `since`."""

    uri: str
    since: datetime
    why: str

    def covers(self, uri: str) -> bool:
        return f"{uri}/".startswith(f"{self.uri}/")


def refusals(attempt_ids: Collection[int]) -> dict[int, str]:
    """Why those of these attempts must not run that have staged an older file, or found none."""
    jobs = dict(Attempt.objects.filter(id__in=attempt_ids).values_list("id", "job_id"))
    if not (unmade := of_readers(jobs.values())):
        return {}
    inputs = Transfer.objects.filter(
        attempt_id__in=[id for id, job_id in jobs.items() if job_id in unmade], direction=Transfer.Direction.INPUT
    )
    found = {}
    for attempt_id, uri, state, stamp, error in inputs.values_list(
        "attempt_id", "remote", "state", "file__stamp", "error"
    ):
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
    """By reader. Nothing replaces a file on tape, so one that is there is taken to be meant."""
    edges: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    rows = Dependency.objects.filter(job_id__in=list(job_ids)).order_by()
    for job_id, uri, writer_id in rows.values_list("job_id", "barrier__subject", "barrier__writer_id"):
        if writer_id and not on_tape(uri):
            edges[job_id][uri].append(writer_id)
    writers = _writers({id for by_path in edges.values() for ids in by_path.values() for id in ids})
    attempts = {each.latest_attempt_id: each.id for each in writers.values() if each.state == JobState.DONE}
    made = {
        (moved.job_id, path): None
        for uri, moved in outputs.transfers(attempts, Transfer.Direction.OUTPUT)
        for path in (uri, *outputs.directories_above(uri))
    }
    found: dict[int, list[Unmade]] = defaultdict(list)
    for job_id, by_path in edges.items():
        for uri, ids in by_path.items():
            lacking = [writers[id] for id in ids if id in writers and (id, uri) not in made]
            if unmade := list(_unmade(uri, lacking, by_another=len(lacking) < len(ids))):
                found[job_id] += unmade
    return dict(found)


def _writers(ids: Collection[int]) -> dict[int, Any]:
    """Those that are finished. The others' readers are reviewed when they are."""
    finished = Job.objects.filter(state__in=FINISHED_JOB).annotate(begun_at=BEGUN_AT)
    rows = finished.values_list(
        "id", "name", "state", "outcome", "outputs", "latest_attempt_id", "begun_at", named=True
    )
    return {row.id: row for chunk in chunks(ids) for row in rows.filter(id__in=chunk)}


def _unmade(uri: str, writers: Collection[Any], *, by_another: bool) -> Iterator[Unmade]:
    """A job that was given up, or sent elsewhere, may have been replaced by another writer."""
    for writer in writers:
        is_bound_to = writer.state == JobState.DONE and uri in outputs.declared(writer.outputs)
        if is_bound_to or not by_another:
            yield Unmade(uri, writer.begun_at, f"it was to come from {writer.name}, which {_fate(writer)}")


def _fate(writer: Any) -> str:
    if writer.state == JobState.ABANDONED:
        return "was abandoned"
    return f"{'was blessed' if writer.outcome == Outcome.BLESSED else 'ended'} without delivering it"


def expected_of_patterns(
    workflow_id: int, blessed: Collection[int], written: Collection[outputs.Written]
) -> list[outputs.Written]:
    """For blessed jobs' patterns that have matched nothing: the inputs of later jobs that they were meant to give."""
    made = defaultdict(list)
    for job_id, uri in written:
        made[job_id].append(uri)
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

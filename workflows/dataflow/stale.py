"""Finds the done jobs that are out of date, by comparing what they read and wrote with the files as they are now."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from django.db.models import Max

from sites.db.chunks import chunks, grouped, id_chunks
from sites.errors import SiteFault
from sites.logins.selection import home_login
from sites.models import Login
from transfers import names, sources
from transfers.models import Transfer, on_tape, path_of
from transfers.sources import Source, stalls
from transfers.staging import versions
from workflows.dataflow import input_checks, links, outputs
from workflows.errors import Invalid
from workflows.models import Barrier, Dependency, Job, Progress, Workflow
from workflows.state import dependencies, slices

DONE, INPUT = Transfer.State.DONE, Transfer.Direction.INPUT
# A scan stops after the first chunk of jobs that takes it past this.
LOOK_SECONDS = 3
PATIENCE_SECONDS = 10
REASONS_SHOWN = 5


@dataclass
class Stale:
    id: int
    name: str
    reasons: list[str]


@dataclass
class Scan:
    jobs: list[Stale] = field(default_factory=list)
    examined: int = 0
    # The id of the last job examined, if more may follow.
    after: int | None = None


class File(NamedTuple):
    job_id: int
    is_input: bool
    uri: str
    size: int
    checksum: str
    finished_at: datetime | None
    # The size and time of an input's source when it was staged.
    stamp: str | None = None

    @property
    def stored_uri(self) -> str:
        return outputs.as_stored(self.uri)


def scan(workflow: Workflow, after: int = 0, most: int = 1000) -> Scan:
    """Examine the done jobs with ids above `after`, until about `most` are found stale or the time is up."""
    if workflow.summary.unlinked_after is not None:
        slices.run_to_completion(workflow.id, "upgrade", links.link_next_chunk)
    found, deadline = Scan(), time.monotonic() + LOOK_SECONDS
    done = Job.objects.filter(workflow=workflow, progress=Progress.DONE, id__gt=after)
    for ids in id_chunks(done):
        rows = Job.objects.filter(id__in=ids, superseded=False, latest_attempt_id__isnull=False).order_by("id")
        jobs = {id: (name, attempt_id) for id, name, attempt_id in rows.values_list("id", "name", "latest_attempt_id")}
        reasons = grouped([*_by_files(workflow, jobs), *_by_antecedents(workflow, jobs)])
        found.jobs += [Stale(id, jobs[id][0], _shortened(reasons[id])) for id in jobs if id in reasons]
        found.examined += len(ids)
        if (time.monotonic() > deadline or len(found.jobs) >= most) and done.filter(id__gt=ids[-1]).exists():
            found.after = ids[-1]
            break
    return found


def _shortened(reasons: Sequence[str]) -> list[str]:
    reasons = list(dict.fromkeys(reasons))
    return reasons[:REASONS_SHOWN] + [f"and {len(reasons) - REASONS_SHOWN:,} more"] * (len(reasons) > REASONS_SHOWN)


def _by_antecedents(workflow: Workflow, jobs: Mapping[int, tuple[str, int]]) -> Iterator[tuple[int, str]]:
    """Yield the jobs whose antecedents ran again. If a job reads an antecedent's files, those decide instead."""
    edges = Dependency.objects.filter(job_id__in=list(jobs), barrier__kind=Barrier.Kind.JOBS)
    if not (antecedents := list(edges.values_list("job_id", "barrier__subject"))):
        return
    writers, latest = outputs.done_writers(list(jobs)), dict[str, int | None]()
    for some in chunks({name for _, name in antecedents}):
        latest.update(workflow.jobs.filter(name__in=some).values_list("name").annotate(Max("latest_attempt_id")))
    for job_id, name in antecedents:
        if (attempt_id := latest.get(name) or 0) > jobs[job_id][1] and attempt_id not in writers[job_id]:
            yield job_id, f"its antecedent {name} ran again"


def _by_files(workflow: Workflow, jobs: Mapping[int, tuple[str, int]]) -> Iterator[tuple[int, str]]:
    if not (files := _files({attempt_id: job_id for job_id, (_, attempt_id) in jobs.items()})):
        return
    if (home := home_login(workflow.owner_id, workflow.site)) is None:
        raise Invalid(f"{workflow.owner} has no login through which to look at the files")
    disk = Disk(home, {each.uri for each in files})
    lacking = input_checks.of_readers(list(jobs))
    for file in (each for each in files if each.is_input and not disk.found[each.uri].error):
        for each in (each for each in lacking.get(file.job_id, ()) if each.covers(file.stored_uri)):
            if sources.changed_at(disk.found[file.uri].stamp) <= each.since:
                yield file.job_id, f"its input {_shown(file)} is an older file; {each.why}"
    # An input that is gone, as raw data is after a purge, does not make its results stale.
    changed = disk.differing([each for each in files if not (each.is_input and disk.found[each.uri].error)])
    meant = _changed_by_later_jobs(workflow, disk, changed)
    for file in (each for each in changed if each not in meant):
        source = disk.found[file.uri]
        if file.is_input:
            grown = f", from {file.size:,} to {source.size:,} bytes" * (source.size != file.size)
            yield file.job_id, f"its input {_shown(file)} has changed since it was read{grown}"
        else:
            what = "is gone" if source.absent else f"cannot be read: {source.error}" if source.error else "is altered"
            yield file.job_id, f"its output {_shown(file)} {what}"


def _shown(file: File) -> str:
    return names.readable(path_of(file.uri))


def _files(jobs: Mapping[int, int]) -> list[File]:
    rows = Transfer.objects.filter(attempt_id__in=list(jobs), state=DONE).exclude(direction=Transfer.Direction.CHECK)
    fields = ("attempt_id", "direction", "escaped", "remote", "size", "checksum", "finished_at", "file__stamp")
    return [
        File(jobs[attempt_id], direction == INPUT, names.unescape(uri) if escaped else uri, *facts)
        for attempt_id, direction, escaped, uri, *facts in rows.order_by("id").values_list(*fields)
    ]


class Disk:
    """The files as they are now. A file is read only if its size and times leave doubt."""

    def __init__(self, home: Login, uris: Collection[str]) -> None:
        self.home, self.found = home, versions.look(home, uris, PATIENCE_SECONDS)
        if frozen := next((each.frozen for each in self.found.values() if each.frozen), ""):
            raise SiteFault(stalls.reason(frozen))
        self._checksums = {uri: each.checksum for uri, each in self.found.items() if on_tape(uri)}

    def differing(self, files: Sequence[File]) -> list[File]:
        verdicts = {each: _is_same(each, self.found[each.uri]) for each in files}
        doubtful = [file for file, same in verdicts.items() if same is None and file.checksum]
        unread = {file.uri for file in doubtful} - self._checksums.keys()
        sums = sources.checksums(self.home, {path_of(uri): self.found[uri].size for uri in unread})
        self._checksums |= {uri: sums.get(path_of(uri), "") for uri in unread}
        proven = {file for file in doubtful if file.checksum == self._checksums[file.uri]}
        return [file for file, same in verdicts.items() if not same and file not in proven]


def _is_same(file: File, source: Source) -> bool | None:
    if source.error or source.size != file.size:
        return False
    if file.stamp:
        return source.stamp == file.stamp or None
    return on_tape(file.uri) or (file.finished_at and sources.changed_at(source.stamp) <= file.finished_at) or None


def _changed_by_later_jobs(workflow: Workflow, disk: Disk, changed: Sequence[File]) -> set[File]:
    """Return the files that were replaced by the job itself, or by a job that was meant to come after it."""
    delivered = outputs.deliveries(workflow.id, {each.stored_uri for each in changed})
    last = {uri: done[-1] for uri, each in delivered.items() if (done := [new for new in each if new.state == DONE])}
    successors = {
        file: File(new.job_id, False, file.uri, new.size, new.checksum, new.finished_at)
        for file in changed
        if (new := last.get(file.stored_uri)) and (file.is_input or new.job_id != file.job_id)
    }
    gone = set(disk.differing(list(successors.values())))
    return {file for file, new in successors.items() if new not in gone and _may_replace(workflow, file, new.job_id)}


def _may_replace(workflow: Workflow, file: File, writer_id: int) -> bool:
    if writer_id == file.job_id or dependencies.comes_after(workflow.id, writer_id, file.job_id):
        return True
    jobs = Job.objects.filter(id__in=[file.job_id, writer_id])
    return not file.is_input and (workflow.replace or jobs.values("name").distinct().count() == 1)

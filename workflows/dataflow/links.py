"""Makes each job wait for the jobs that write its inputs. Needs the workflow's lock."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from django.db.models import QuerySet

from sites.db.bulk import insert_rows
from sites.db.chunks import CHUNK, chunks
from sites.db.planner import unindexed
from transfers.models import Transfer, source_key, spelled_alike
from workflows.dataflow import cycles, outputs
from workflows.models import Barrier, Dependency, Input, Job
from workflows.models.choices import FINISHED_JOB
from workflows.state import dependencies
from workflows.state.states import Change

# If a path has many writers, a reader waits for only this many before it, and this many of the last. Such
# writers write the same or take turns, and N readers of N writers must not cost N times N rows.
NEAREST_WRITERS = 10


class Read(NamedTuple):
    job_id: int
    phase: int
    uri: str


class Writer(NamedTuple):
    id: int
    phase: int
    finished: bool


def reads(inputs: QuerySet[Input]) -> list[Read]:
    rows = inputs.order_by().values_list("job_id", "job__phase", "remote")
    return [Read(job_id, phase, spelled_alike(uri)) for job_id, phase, uri in rows]


def inputs_at(workflow_id: int, uris: Collection[str]) -> Iterator[QuerySet[Input]]:
    """Yield querysets of the workflow's inputs at these paths, and perhaps at others whose keys collide."""
    for keys in chunks(map(source_key, uris)):
        yield Input.objects.filter(unindexed(job__workflow_id=workflow_id), source_key__in=keys).order_by()


def link_added(change: Change, job_ids: Sequence[int], written: Collection[outputs.Written]) -> None:
    """Link jobs that are new or have new outputs, both as readers and as writers of older jobs' inputs."""
    workflow_id = change.workflow.id
    for ids in chunks(job_ids):
        link(change, reads(Input.objects.filter(job_id__in=ids)))
    uris, ours = {uri for _, uri in written}, set(job_ids)
    readers = list(inputs_at(workflow_id, uris))
    for uri in (uri for uri, job_ids in outputs.find(workflow_id, uris).items() if None in job_ids):
        readers.append(Input.objects.filter(job__workflow_id=workflow_id, remote__startswith=f"{uri}/"))
    for some in chunks(each for inputs in readers for each in reads(inputs) if each.job_id not in ours):
        # Link only to the new jobs: a wait for an older writer may have been dropped to break a cycle.
        link(change, some, only_to=ours)
    # Any new cycle leads through one of these jobs that waits for something.
    waiting = Dependency.objects.values_list("job_id", flat=True).order_by()
    if starts := {job_id for ids in chunks(job_ids) for job_id in waiting.filter(job_id__in=ids)}:
        cycles.break_after(change, starts)


def link(change: Change, wanted: Sequence[Read], only_to: Collection[int] | None = None) -> list[int]:
    """Make the readers wait for the known writers. Return the ids of the readers that gained a dependency."""
    workflow_id = change.workflow.id
    parents = {read.uri.rpartition("/")[0] for read in wanted}
    above = {uri: list(outputs.directories_above(f"{uri}/")) for uri in parents}
    directories = {uri for each in above.values() for uri in each}
    found = outputs.find(workflow_id, directories | {each.uri for each in wanted})
    outputs.insert(workflow_id, [(None, uri) for uri in directories if None not in found.get(uri, ())])
    if not (writers := _writers(found)):
        return []
    edges = {
        (read.job_id, writer, uri): None
        for read in wanted
        for uri in (read.uri, *above[read.uri.rpartition("/")[0]])
        if uri in writers
        for writer in _to_wait_for(read, writers[uri])
        if only_to is None or writer.id in only_to
    }
    return _add_edges(workflow_id, list(edges))


def _writers(found: Mapping[str, Sequence[int | None]]) -> dict[str, list[Writer]]:
    jobs = {
        id: Writer(id, phase, state in FINISHED_JOB)
        for ids in chunks({job_id for job_ids in found.values() for job_id in job_ids if job_id})
        for id, phase, state in Job.objects.filter(id__in=ids).values_list("id", "phase", "state")
    }
    return {uri: sorted(jobs[id] for id in job_ids if id) for uri, job_ids in found.items() if any(job_ids)}


def _to_wait_for(read: Read, writers: Sequence[Writer]) -> list[Writer]:
    """Choose the writers to wait for. A writer in a later phase comes after the reader, whatever the files say."""
    others = [each for each in writers if each.id != read.job_id and each.phase <= read.phase]
    if len(others) <= 2 * NEAREST_WRITERS:
        return others
    earlier = [each for each in others if each.id < read.job_id][-NEAREST_WRITERS:]
    is_writer = any(each.id == read.job_id for each in writers)
    return earlier if is_writer else earlier + others[-NEAREST_WRITERS:]


def _add_edges(workflow_id: int, edges: Sequence[tuple[int, Writer, str]]) -> list[int]:
    """Add the missing edges, each given as a reader's id, a writer and a path."""
    wanted = {(writer, uri) for _, writer, uri in edges}
    barriers = _barriers({writer.id for writer, _ in wanted})
    existing: set[tuple[int, int]] = set()
    if old := {barriers[key][0] for writer, uri in wanted if (key := (writer.id, uri)) in barriers}:
        rows = Dependency.objects.order_by().values_list("job_id", "barrier_id")
        readers = {edge[0] for edge in edges}
        existing = {row for ids in chunks(readers) for row in rows.filter(job_id__in=ids) if row[1] in old}
    missing = sorted((writer, uri) for writer, uri in wanted if (writer.id, uri) not in barriers)
    insert_rows(Barrier, [_new_barrier(workflow_id, *each) for each in missing])
    barriers |= _barriers({writer.id for writer, _ in missing})
    new = [(job_id, *barriers[writer.id, uri]) for job_id, writer, uri in edges]
    new = [each for each in new if each[:2] not in existing]
    insert_rows(Dependency, [{"job_id": job_id, "barrier_id": id, "satisfied": met} for job_id, id, met in new])
    dependencies.add_unmet(Counter(job_id for job_id, _, met in new if not met))
    return [job_id for job_id, *_ in new]


def _barriers(writer_ids: Collection[int]) -> dict[outputs.Written, tuple[int, bool]]:
    """Return each barrier's id and `met`, by writer and path."""
    rows = Barrier.objects.values_list("writer_id", "subject", "id", "met")
    return {(row[0], row[1]): (row[2], row[3]) for ids in chunks(writer_ids) for row in rows.filter(writer_id__in=ids)}


def _new_barrier(workflow_id: int, writer: Writer, uri: str) -> dict[str, object]:
    return {
        "workflow_id": workflow_id,
        "kind": Barrier.Kind.OUTPUT.value,
        "subject": uri,
        "key": f"output:{writer.id}:{source_key(uri)}",
        "writer_id": writer.id,
        "members": 1,
        "outstanding": int(not writer.finished),
        "met": writer.finished,
    }


def link_edited(change: Change, job_ids: Collection[int]) -> None:
    """Link jobs whose outputs were redirected. Readers of the old paths still wait, and then find no new file."""
    jobs = Job.objects.filter(id__in=job_ids).values_list("id", "outputs")
    written = [(job_id, uri) for job_id, listed in jobs for uri in outputs.declared(listed)]
    if new := outputs.note(change.workflow.id, written):
        link_added(change, sorted({job_id for job_id, _ in new}), new)


def link_next_chunk(change: Change) -> bool:
    """Link the next jobs of a workflow that version 0.1.0 stored. Return whether any are left."""
    if (last := change.summary.unlinked_after) is None:
        return False
    jobs = change.workflow.jobs.filter(id__gt=last).order_by("id")
    rows = list(jobs.values_list("id", "outputs", "latest_attempt_id")[:CHUNK])
    written = [(job_id, uri) for job_id, listed, _ in rows for uri in outputs.declared(listed)]
    attempts = {attempt_id: job_id for job_id, _, attempt_id in rows if attempt_id}
    written += [(moved.job_id, uri) for uri, moved in outputs.transfers(attempts, Transfer.Direction.OUTPUT)]
    link_added(change, [row[0] for row in rows], outputs.note(change.workflow.id, written))
    change.summary.unlinked_after = rows[-1][0] if len(rows) == CHUNK else None
    return len(rows) == CHUNK

"""Supersedes the substreams of rolled-back creators, a slice at a time, from the top down.

The rollback only marks the creator's stream. `prune` takes the substreams out of that stream's counts, and `retire`
goes on to their own substreams and their jobs. Meanwhile nothing starts and nothing is skipped.
"""

from collections.abc import Collection
from typing import Any

from django.db.models import Case, Value, When

from sites.db.bulk import delete_rows
from sites.db.chunks import CHUNK, chunks
from workflows.pipelines import tree
from workflows.pipelines.models import OUTDATED, Backlog, Due, Instance, Stream
from workflows.pipelines.statuses import FINAL, Status
from workflows.pipelines.streams import expansion
from workflows.pipelines.streams.rollup import Rollup
from workflows.pipelines.streams.rules import counts_of_new
from workflows.state import rollbacks
from workflows.state.states import Change

STREAMS_PER_SLICE = 1000


def begin(change: Change, stream_ids: Collection[int]) -> None:
    """Mark streams for pruning, because an instance that may have created substreams in them runs again."""
    for ids in chunks(stream_ids):
        Stream.objects.filter(id__in=ids).update(due=Due.PRUNE)
        change.require_analysis()


def prune(change: Change) -> bool:
    """Supersede a slice of substreams whose creators were rolled back. Return whether any stream was due."""
    due = expansion.due_streams(change.workflow, Due.PRUNE)
    if not (parents := list(due.values_list("id", flat=True)[: CHUNK // 5])):
        return False
    rollup, gone = Rollup(change), Rollup(change)
    unstored = Backlog.objects.filter(OUTDATED, parent_id__in=parents)
    slices: list[Any] = list(unstored.values_list("id", "parent_id", "task_id", "count")[:CHUNK])
    stored = Stream.objects.filter(OUTDATED, parent_id__in=parents, latest=True)
    gone.load(stored.values_list("id", flat=True)[:STREAMS_PER_SLICE])
    rollup.load([*(row[1] for row in slices), *(each.stream.parent_id or 0 for each in gone.streams.values())])
    for _, parent_id, task_id, count in slices:
        rollup.streams[parent_id].state.below.subtract(counts_of_new(rollup.tree.tasks[task_id], count))
    for loaded in gone.streams.values():
        rollup.streams[loaded.stream.parent_id or 0].state.below.subtract(loaded.counts)
    delete_rows(Backlog.objects.filter(id__in=[row[0] for row in slices]))
    _supersede(change, list(gone.streams))
    rollup.save()
    if len(slices) < CHUNK and len(gone.streams) < STREAMS_PER_SLICE:
        Stream.objects.filter(id__in=parents, latest=True).update(due=Due.DECIDE)
    return True


def retire(change: Change) -> bool:
    """Supersede the substreams, and then the jobs, of some superseded streams. Return whether any stream was due."""
    tasks = tree.of(change.workflow).tasks
    streams, _ = expansion.next_chunk(change.workflow, Due.RETIRE, rollbacks.JOBS_PER_CHUNK)
    parents = [stream.id for stream in streams if tasks[stream.task_id].subtasks]
    substreams = Stream.objects.filter(parent_id__in=parents, latest=True).values_list("id", flat=True)
    _supersede(change, below := list(substreams[:STREAMS_PER_SLICE]))
    if streams and len(below) < STREAMS_PER_SLICE:
        instances = Instance.objects.filter(stream_id__in=[stream.id for stream in streams])
        rollbacks.supersede(change, list(instances.values_list("job_id", flat=True)))
        instances.update(latest=False)
        expansion.clear_due(streams)
    return bool(streams)


def _supersede(change: Change, stream_ids: Collection[int]) -> None:
    ended_at = Case(When(status__in=FINAL, then="ended_at"), default=Value(change.now))
    status = Case(When(status__in=FINAL, then="status"), default=Value(Status.CANCELED.value))
    # MySQL assigns from left to right, and ended_at must see the old status.
    Stream.objects.filter(id__in=stream_ids).update(ended_at=ended_at, status=status, latest=False, due=Due.RETIRE)

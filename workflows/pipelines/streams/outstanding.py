"""The streams for which the analysis loop has something to do."""

from collections.abc import Sequence
from typing import NamedTuple

from django.db.models import QuerySet

from sites.db.chunks import CHUNK
from sites.db.planner import in_id_order
from workflows.models import Workflow
from workflows.pipelines import tree
from workflows.pipelines.models import Due, Stream
from workflows.pipelines.streams.rollup import Books
from workflows.state.states import Change

JOBS_PER_CHUNK = 1000


class StreamRow(NamedTuple):
    id: int
    task_id: int
    path: str
    execution: int


def exists(workflow: Workflow) -> bool:
    return Stream.objects.filter(workflow=workflow, due__in=Due.values).exists() or workflow.backlog.exists()


def listed(workflow: Workflow, due: Due) -> QuerySet[Stream]:
    return in_id_order(Stream.objects.filter(workflow=workflow, due=due))


def next_chunk(workflow: Workflow, due: Due, most_jobs: int) -> tuple[list[StreamRow], bool]:
    """The oldest of those streams, and whether any is left."""
    tasks, jobs = tree.of(workflow).tasks, 0
    rows = list(map(StreamRow._make, listed(workflow, due).values_list(*StreamRow._fields)[: most_jobs + 1]))
    taken = []
    for row in rows:
        if jobs >= most_jobs:
            break
        taken.append(row)
        jobs += len(tasks[row.task_id].processes)
    return taken, len(taken) < len(rows)


def strike_off(streams: Sequence[StreamRow]) -> None:
    Stream.objects.filter(id__in=[stream.id for stream in streams]).update(due="")


def decide(change: Change) -> bool:
    """Make the skips that were put off during a rollback. Returns whether there were any."""
    if streams := next_chunk(change.workflow, Due.DECIDE, CHUNK)[0]:
        strike_off(streams)
        books = Books(change)
        books.open(stream.id for stream in streams)
        books.close()
    return bool(streams)

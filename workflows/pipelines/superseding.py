"""Superseding streams. That commits at once, and their jobs follow a chunk at a time."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from django.db.models import Case, Value, When

from sites.database import CHUNK, chunks
from workflows.actions import rollback
from workflows.pipelines.books import Books
from workflows.pipelines.models import Due, Instance, Stream
from workflows.pipelines.outstanding import next_chunk
from workflows.pipelines.rules import ENDS, key
from workflows.pipelines.statuses import FINAL, Status
from workflows.pipelines.tree import ProcessNode, TaskNode
from workflows.states import Change


def created_by(job_ids: Collection[int]) -> list[int]:
    made = Stream.objects.values_list("id", "latest")
    return [id for ids in chunks(job_ids) for id, latest in made.filter(creator_id__in=ids) if latest]


def with_descendants(stream_ids: Collection[int]) -> list[int]:
    """Of those that are latest."""
    found, level = dict.fromkeys(stream_ids), stream_ids
    latest = Stream.objects.filter(latest=True).values_list("id", flat=True)
    while level := [id for ids in chunks(level) for id in latest.filter(parent_id__in=ids)]:
        found |= dict.fromkeys(level)
    return list(found)


def supersede(books: Books, stream_ids: Collection[int]) -> None:
    """These streams are all that some rolled back instances created, with their descendants."""
    doomed, tops = set(stream_ids), defaultdict(list)
    for ids in chunks(stream_ids):
        for id, parent_id, task_id in Stream.objects.filter(id__in=ids).values_list("id", "parent_id", "task_id"):
            if parent_id not in doomed:
                tops[parent_id, task_id].append(id)
    for (parent_id, task_id), top_ids in tops.items():
        _take_from_parent(books, parent_id, books.tree.tasks[task_id], top_ids)
    ended_at = Case(When(status__in=FINAL, then="ended_at"), default=Value(books.change.now))
    status = Case(When(status__in=FINAL, then="status"), default=Value(Status.CANCELED.value))
    for ids in chunks(stream_ids, 4 * CHUNK):
        # MySQL assigns from left to right, and ended_at must see the old status.
        Stream.objects.filter(id__in=ids).update(ended_at=ended_at, status=status, latest=False, due=Due.RETIRE)
        books.change.leave_to_analysis()


def _take_from_parent(books: Books, parent_id: int, task: TaskNode, stream_ids: Sequence[int]) -> None:
    below = books.standing(parent_id).below
    if Stream.objects.filter(parent_id=parent_id, latest=True, task_id=task.id).count() == len(stream_ids):
        # All that it knows of this subtask came from these, so none has to be opened.
        nodes: list[ProcessNode | TaskNode] = [
            *task.all_processes(),
            *(each for each in task.walk() if each is not task),
        ]
        for name in (key(node, end) for node in nodes for end in ENDS):
            del below[name]
        return
    for ids in chunks(stream_ids):
        (gone := Books(books.change)).open(ids)
        for page in gone.pages.values():
            below.subtract(page.counts)


def retire(change: Change) -> bool:
    """Supersede the jobs of some streams that are no longer latest. Returns whether there were any."""
    streams, _ = next_chunk(change, Due.RETIRE)
    for ids in chunks(stream.id for stream in streams):
        instances = Instance.objects.filter(stream_id__in=ids)
        rollback.supersede(change, list(instances.values_list("job_id", flat=True)))
        instances.update(latest=False)
    return bool(streams)

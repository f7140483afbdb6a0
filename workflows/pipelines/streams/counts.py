"""Counts streams and process instances by status. Only the latest executions count."""

from collections import Counter, defaultdict
from collections.abc import Collection

from django.db.models import Count, QuerySet

from workflows.pipelines.models import Instance, Stream
from workflows.pipelines.tree import TaskNode


def of_streams(task_ids: Collection[int], mode: str = "") -> dict[int, Counter[str]]:
    streams = Stream.objects.filter(task_id__in=task_ids, latest=True)
    return _by("task_id", streams.filter(mode=mode) if mode else streams)


def of_processes(task: TaskNode, within: Stream | None = None, mode: str = "") -> dict[int, Counter[str]]:
    if within is None:
        instances = Instance.objects.filter(process_id__in=[each.id for each in task.all_processes()], latest=True)
    else:
        instances = task.instances_below(within.path) if within.latest else within.instances.all()
    return _by("process_id", instances.filter(stream__mode=mode) if mode else instances)


def of_substreams(stream: Stream) -> dict[int, Counter[str]]:
    """Count a stream's substreams by subtask. All substreams of a superseded stream are superseded."""
    return _by("task_id", stream.substreams.filter(latest=stream.latest))


def _by(field: str, rows: QuerySet[Stream] | QuerySet[Instance]) -> dict[int, Counter[str]]:
    found: dict[int, Counter[str]] = defaultdict(Counter)
    for key, status, count in rows.values_list(field, "status").annotate(Count("id")):
        found[key][status] = count
    return found

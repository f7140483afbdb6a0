"""Finds what a rollback of process instances reaches, for the rollback and for its preview."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sites.db.chunks import chunks
from workflows.models import Workflow
from workflows.pipelines import tree
from workflows.pipelines.models import Instance, Stream
from workflows.pipelines.statuses import FINAL, UNADMITTED
from workflows.pipelines.tree import Tree
from workflows.plugins import Downstream


class Reached(NamedTuple):
    job_id: int
    stream_id: int
    process_id: int
    status: str


def of_jobs(workflow: Workflow, job_ids: Sequence[int]) -> Downstream:
    task_tree = tree.of(workflow)
    reached = instances(task_tree, job_ids)
    superseded = dict.fromkeys(_created_streams(task_tree, reached))
    admitted = (each for each in reached if each.status not in UNADMITTED)
    found = Downstream([each.job_id for each in admitted if each.stream_id not in superseded])
    for ids in chunks(superseded):
        found.superseded += Instance.objects.filter(stream_id__in=ids).values_list("job_id", flat=True)
        rows = Stream.objects.filter(id__in=ids).order_by("id").values_list("task_id", "path")
        found.groups += [f"{task_tree.tasks[task_id].name}[{path}]" for task_id, path in rows]
    return found


def instances(task_tree: Tree, job_ids: Collection[int]) -> list[Reached]:
    """Return the given instances, then all that depend on them. Nothing can follow from one that has not ended."""
    rows = Instance.objects.values_list("stream__latest", *Reached._fields)
    level = [Reached(*row) for ids in chunks(job_ids) for latest, *row in rows.filter(job_id__in=ids) if latest]
    reached = {(each.stream_id, each.process_id): each for each in level}
    parents: dict[int, int] = {}
    while ended := [each for each in level if each.status in FINAL]:
        wanted = _dependents(task_tree, ended, parents) - reached.keys()
        level = [
            instance
            for ids in chunks({stream_id for stream_id, _ in wanted})
            for instance in (Reached(*row) for _, *row in rows.filter(stream_id__in=ids))
            if (instance.stream_id, instance.process_id) in wanted
        ]
        reached |= {(each.stream_id, each.process_id): each for each in level}
    return list(reached.values())


def _created_streams(task_tree: Tree, reached: Sequence[Reached]) -> list[int]:
    creators = [each.job_id for each in reached if task_tree.processes[each.process_id].row.creates]
    made = Stream.objects.values_list("id", "latest")
    level = [id for ids in chunks(creators) for id, latest in made.filter(creator_id__in=ids) if latest]
    found, below = dict.fromkeys(level), Stream.objects.filter(latest=True).values_list("id", flat=True)
    while level := [id for ids in chunks(level) for id in below.filter(parent_id__in=ids)]:
        found |= dict.fromkeys(level)
    return list(found)


def _dependents(task_tree: Tree, ended: list[Reached], parents: dict[int, int]) -> set[tuple[int, int]]:
    """Return the stream and process ids of the instances that wait for these. `parents` caches parent ids."""
    by_height = defaultdict(set)
    for instance in ended:
        process = task_tree.processes[instance.process_id]
        for dependent in process.dependents:
            by_height[len(process.task.line) - len(dependent.task.line)].add((instance.stream_id, dependent.id))
    for height in range(max(by_height, default=0), 0, -1):
        for ids in chunks({stream_id for stream_id, _ in by_height[height]} - parents.keys()):
            parents.update(Stream.objects.filter(id__in=ids).values_list("id", "parent_id"))
        by_height[height - 1] |= {(parents[stream_id], process_id) for stream_id, process_id in by_height[height]}
    return by_height[0]

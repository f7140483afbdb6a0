"""A loaded task as linked subtasks and processes. Only its throttles can change, so each worker caches it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, lru_cache
from graphlib import TopologicalSorter

from django.db.models import QuerySet

from workflows.models import Workflow
from workflows.pipelines.models import Instance, Process, Stream, Task


class Node:
    row: Task | Process

    @property
    def id(self) -> int:
        return self.row.id

    @property
    def name(self) -> str:
        return self.row.name


@dataclass(eq=False)
class TaskNode(Node):
    row: Task
    parent: "TaskNode | None"
    subtasks: dict[str, "TaskNode"] = field(default_factory=dict)
    # `processes` is in the file's order. In `in_order`, each process comes after all that it waits for.
    processes: dict[str, "ProcessNode"] = field(default_factory=dict)
    in_order: list["ProcessNode"] = field(default_factory=list)
    creators: list["ProcessNode"] = field(default_factory=list)

    @property
    def line(self) -> list["TaskNode"]:
        """The tasks from the top-level one down to this one."""
        return [*(self.parent.line if self.parent else []), self]

    @property
    def version_path(self) -> str:
        return "/".join(str(task.row) for task in self.line)

    def walk(self) -> Iterator["TaskNode"]:
        yield self
        for subtask in self.subtasks.values():
            yield from subtask.walk()

    def all_processes(self) -> list["ProcessNode"]:
        return [process for task in self.walk() for process in task.processes.values()]

    def instances_below(self, path: str) -> QuerySet[Instance]:
        """Return the latest instances in the stream with this path and in its substreams."""
        below = Stream.at_or_below(path, [task.id for task in self.walk()], "stream__")
        return Instance.objects.filter(below, stream__latest=True)


@dataclass(frozen=True)
class Wait:
    process: "ProcessNode"
    status: str
    # The subtasks that lead from the waiting task down to `process`.
    through: tuple[TaskNode, ...]

    def __str__(self) -> str:
        return ".".join([*(task.name for task in self.through), self.process.name])

    @property
    def upstream(self) -> list["ProcessNode"]:
        """The awaited process and its streams' creators, since more substreams may come until those have ended."""
        return [*(creator for task in self.through for creator in task.creators), self.process]


@dataclass(eq=False)
class ProcessNode(Node):
    row: Process
    task: TaskNode
    waits: list[Wait] = field(default_factory=list)
    # The processes that wait for this one, in its own task or those above.
    dependents: list["ProcessNode"] = field(default_factory=list)

    @property
    def is_script(self) -> bool:
        return bool(self.row.language)

    @property
    def kind(self) -> str:
        return "script" if self.is_script else "job"

    @property
    def path(self) -> str:
        return ".".join([*(task.name for task in self.task.line[1:]), self.name])


class Tree:
    def __init__(self, workflow_id: int) -> None:
        self.tasks: dict[int, TaskNode] = {}
        self.processes: dict[int, ProcessNode] = {}
        for row in Task.objects.filter(workflow_id=workflow_id).defer("xml").order_by("id"):
            task = self.tasks[row.id] = TaskNode(row, self.tasks.get(row.parent_id or 0))
            if task.parent:
                task.parent.subtasks[row.name] = task
        self.top = next(iter(self.tasks.values()))
        for each in Process.objects.filter(task_id__in=list(self.tasks)).order_by("id"):
            task = self.tasks[each.task_id]
            self.processes[each.id] = task.processes[each.name] = ProcessNode(each, task)
            for name in each.creates:
                task.subtasks[name].creators.append(self.processes[each.id])
        for task in self.tasks.values():
            _link(task)

    @cached_property
    def widest_reach(self) -> int:
        """The most instances that can change status when one ends or is rolled back, including that one."""
        reach: dict[ProcessNode, set[ProcessNode]] = {}
        for process in (each for task in self.top.walk() for each in reversed(task.in_order)):
            reach[process] = {process}.union(*(reach[each] for each in process.dependents))
        return max(map(len, reach.values()))


def of(workflow: Workflow) -> Tree:
    return _cached(workflow.id, workflow.created_at)


@lru_cache(maxsize=64)
def _cached(workflow_id: int, created_at: datetime) -> Tree:
    """`created_at` is in the key because a later workflow may get the same id."""
    return Tree(workflow_id)


def _link(task: TaskNode) -> None:
    order: TopologicalSorter[ProcessNode] = TopologicalSorter()
    for process in task.processes.values():
        for condition in process.row.after:
            *names, name = condition["path"]
            line = [task]
            for subtask in names:
                line.append(line[-1].subtasks[subtask])
            process.waits.append(Wait(line[-1].processes[name], condition["status"], tuple(line[1:])))
        upstream = dict.fromkeys(each for wait in process.waits for each in wait.upstream)
        for each in upstream:
            each.dependents.append(process)
        order.add(process, *(each for each in upstream if each.task is task))
    task.in_order = list(order.static_order())

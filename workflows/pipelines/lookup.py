"""Finds tasks, processes and streams by the names that users write: Level1, Level1(1.2)/chunk, Level1[7.0]."""

import re
from collections.abc import Sequence

from django.db.models import QuerySet

from sites.users import User
from workflows.errors import Invalid, NotFound
from workflows.formats.values import show
from workflows.pipelines import tree
from workflows.pipelines.formats.task_xml import version_key
from workflows.pipelines.models import Stream, Task
from workflows.pipelines.tree import ProcessNode, TaskNode

TASK = re.compile(r"(?P<name>[\w.-]+)(?:\((?P<version>[0-9]{1,9}(?:\.[0-9]{1,9})?)\))?", re.ASCII)
STREAM = re.compile(r"(?P<task>.+)\[\s*(?P<path>[0-9]{1,19}(?:\.[0-9]{1,19}){0,9})\s*\]")


def versions(owner: User, name: str) -> list[Task]:
    return _newest_first(_owned(owner).filter(parent=None, name=name))


def _owned(owner: User) -> QuerySet[Task]:
    return Task.objects.filter(workflow__owner=owner, workflow__listed=True).select_related("workflow").defer("xml")


def _newest_first(tasks: QuerySet[Task]) -> list[Task]:
    return sorted(tasks, key=lambda task: version_key(task.version), reverse=True)


def task(owner: User, text: str) -> Task:
    """Find a task. A bare name means the newest version, and a subtask needs no path if its name is unique."""
    parts = [TASK.fullmatch(part) for part in text.strip().split("/")]
    if not all(parts):
        raise Invalid(f"{show(text)} does not name a task as NAME, NAME(VERSION) or NAME/SUBTASK does")
    (name, version), *below = [part.groups() for part in parts if part]
    found = _top(owner, name, version) or _subtask(owner, name, version)
    node = tree.of(found.workflow).tasks[found.id]
    for subtask, _ in below:
        if subtask not in node.subtasks:
            raise NotFound(f"task {node.name} has no subtask {subtask}; it has: {', '.join(node.subtasks) or 'none'}")
        node = node.subtasks[subtask]
    return _owned(owner).get(id=node.id)


def _top(owner: User, name: str, version: str | None) -> Task | None:
    known = versions(owner, name)
    matching = [each for each in known if not version or version_key(each.version) == version_key(version)]
    if known and not matching:
        raise NotFound(f"task {name} has no version {version}; it has: {', '.join(each.version for each in known)}")
    return next(iter(matching), None)


def _subtask(owner: User, name: str, version: str | None) -> Task:
    last = name.rpartition(".")[2]
    workflows = () if version else {each.workflow_id for each in _owned(owner).filter(name=last, parent__isnull=False)}
    newest: dict[str, list[TaskNode]] = {}
    for top in _newest_first(_owned(owner).filter(parent=None, workflow_id__in=workflows)):
        nodes = [each for each in tree.of(top.workflow).top.walk() if each.name == last]
        if nodes := [each for each in nodes if name in (last, ".".join(task.name for task in each.line))]:
            newest.setdefault(top.name, nodes)
    if len(found := [node for nodes in newest.values() for node in nodes]) > 1:
        raise Invalid(f"{name} may be {' or '.join('/'.join(task.name for task in node.line) for node in found[:5])}")
    if not found:
        raise NotFound(f"there is no task named {name}")
    return _owned(owner).get(id=found[0].id)


def process(within: Task, text: str) -> ProcessNode:
    """Find a process of the task or its subtasks, by a dotted path or a unique name."""
    top, wanted = tree.of(within.workflow).tasks[within.id], text.strip().replace("/", ".")
    if wanted in top.processes:
        return top.processes[wanted]
    processes = top.all_processes()
    if len(found := [each for each in processes if f".{each.path}".endswith(f".{wanted}")]) > 1:
        raise Invalid(f"{wanted} may be {' or '.join(each.path for each in found[:5])}")
    if not found:
        known = ", ".join(each.path for each in processes[:30])
        raise NotFound(f"task {top.name} has no process {show(text)}; it has: {known}")
    return found[0]


def streams(owner: User, texts: Sequence[str], mode: str | None = None) -> list[Stream]:
    """Find streams written as TASK[ID] or TASK[ID.SUBID]. If `mode` is given, all of them must have it."""
    tasks: dict[str, Task] = {}
    found = []
    for text in texts:
        if not (parts := STREAM.fullmatch(text.strip())):
            raise Invalid(f"{show(text)} does not name a stream as TASK[ID] or TASK[ID.SUBID] does")
        if parts["task"] not in tasks:
            tasks[parts["task"]] = task(owner, parts["task"])
        found.append(stream(tasks[parts["task"]], ".".join(str(int(part)) for part in parts["path"].split("."))))
        if mode and found[-1].mode != mode:
            raise NotFound(f"{found[-1]} is a {found[-1].mode} stream, and the mode is {mode}")
    return found


def stream(within: Task, path: str) -> Stream:
    top = tree.of(within.workflow).tasks[within.id]
    ids = [node.id for node in top.walk() if len(node.line) == path.count(".") + 1]
    found = list(Stream.objects.filter(task_id__in=ids, path=path, latest=True).select_related("workflow", "task"))
    if len(found) > 1:
        raise Invalid(f"{top.name}[{path}] may be {' or '.join(map(str, found[:5]))}")
    if not found:
        hint = "; a substream is named by its whole path, such as 7.0" if len(top.line) > path.count(".") + 1 else ""
        raise NotFound(f"task {top.name} has no stream {path}{hint}")
    return found[0]

"""Works out what the processes of one task wait for and create, and refuses a graph that could never run."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from workflows.formats import values
from workflows.formats.xml import Located
from workflows.pipelines.formats.definition import Condition, TaskSpec
from workflows.pipelines.formats.task_elements import Element

STATUSES = ("SUCCESS", "FAILED", "TERMINATED", "CANCELED", "SKIPPED", "DONE")
PASSING_STATUSES = ("WAITING", "READY", "QUEUED", "SUBMITTED", "RUNNING", "TERMINATING", "CANCELING")


def connect(task: TaskSpec, elements: list[Element]) -> None:
    """Fill in `creates` and `after` from the processes' elements. The subtasks must be connected already."""
    subtasks = [subtask.name for subtask in task.subtasks]
    for process, element in zip(task.processes, elements, strict=True):
        for child in element.inside("createsSubtasks"):
            if (name := child.value.strip()) not in subtasks:
                hint = values.suggestion(name, subtasks) or f"; it must be a <task> directly inside task {task.name}"
                raise _error(child, process.name, f"creates unknown subtask {_shown(name)}{hint}")
            if name not in process.creates:
                process.creates.append(name)
    conditions: dict[str, dict[Condition, Element]] = {process.name: {} for process in task.processes}
    paths: dict[tuple[str, str], tuple[str, ...]] = {}
    for process, element in zip(task.processes, elements, strict=True):
        for child in element.inside("depends"):
            if (written := (child.tag, child.get("process"))) not in paths:
                paths[written] = _path(task, process.name, child)
            path, status = paths[written], _status(process.name, child)
            waiter, path = (path[0], (process.name,)) if child.tag == "before" else (process.name, path)
            conditions[waiter].setdefault(Condition(path, status), child)
    for process in task.processes:
        process.after = list(conditions[process.name])
    _check_for_cycles(task, conditions)


def _error(element: Element, process: str, problem: str) -> Located:
    return Located(f"line {element.line}: process {process} {problem}")


def _shown(name: str) -> str:
    return name if name.isprintable() and 0 < len(name) <= 200 else values.show(name)


def _status(process: str, element: Element) -> str:
    status = element.get("status", "SUCCESS").upper()
    if status in STATUSES:
        return status
    choice = f"; use {', '.join(STATUSES[:-1])} or {STATUSES[-1]}"
    if status in PASSING_STATUSES:
        raise _error(element, process, f"names the status {status}, but only an end can be waited for{choice}")
    hint = values.suggestion(status, STATUSES) or choice
    raise _error(element, process, f"names unknown status {_shown(status)}{hint}")


def _path(task: TaskSpec, process: str, element: Element) -> tuple[str, ...]:
    written = element.get("process")
    *steps, last = written.split(".")
    verb, shown = "comes before" if element.tag == "before" else "waits for", _shown(written)
    if steps and element.tag == "before":
        raise _error(element, process, f"{verb} {shown}, but <before> can only name a process of the same task")
    for step in steps:
        subtasks = {subtask.name: subtask for subtask in task.subtasks}
        if step not in subtasks:
            hint = values.suggestion(step, subtasks)
            raise _error(element, process, f"{verb} {shown}, but task {task.name} has no subtask {_shown(step)}{hint}")
        if not any(step in each.creates for each in task.processes):
            problem = f"no process of task {task.name} has {step} in its <createsSubtasks>"
            raise _error(element, process, f"{verb} {shown}, but {problem}")
        task = subtasks[step]
    if last not in (names := [each.name for each in task.processes]):
        below = [sub.name for sub in task.subtasks for each in sub.processes if each.name == last]
        hint = f"; did you mean {'.'.join([*steps, below[0], last])}?" if below else values.suggestion(last, names)
        raise _error(element, process, f"{verb} unknown process {shown}{hint}")
    return (*steps, last)


def _check_for_cycles(task: TaskSpec, conditions: dict[str, dict[Condition, Element]]) -> None:
    """Check one task. A subtask cannot wait for anything outside itself, so no cycle spans two tasks."""
    # A subtask is a node too, with a dot after its name. Waiting for any part of it means waiting for its creators.
    waits = {
        waiter: {each.path[0] + "." * (len(each.path) > 1): element for each, element in found.items()}
        for waiter, found in conditions.items()
    }
    creators: dict[str, list[str]] = {}
    for process in task.processes:
        for name in process.creates:
            creators.setdefault(f"{name}.", []).append(process.name)
    if cycle := find_cycle({**waits, **creators}):
        steps = [
            f"is created by {needed}"
            if waiter in creators
            else f"waits for {waits[waiter][needed].get('process') if needed in creators else needed}"
            for waiter, needed in pairwise(cycle)
        ]
        raise _error(waits[cycle[0]][cycle[1]], cycle[0], f"is in a cycle: it {', which '.join(steps)}")


def find_cycle(needs: Mapping[str, Iterable[str]]) -> list[str]:
    """Return names of which each needs the next, beginning and ending with the one that comes first in `needs`."""
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        cycle = error.args[1][:0:-1]
        start = cycle.index(next(name for name in needs if name in cycle))
        return cycle[start:] + cycle[: start + 1]
    return []

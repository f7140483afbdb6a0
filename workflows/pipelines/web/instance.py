"""The context of a process instance's page, with the executions and variables that a stream's page shows too."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from workflows.errors import Invalid
from workflows.models import Attempt, Job
from workflows.pipelines.formats.expressions import Budget
from workflows.pipelines.formats.variables import Scope
from workflows.pipelines.launch.context import Context
from workflows.pipelines.launch.environment import retries_so_far
from workflows.pipelines.models import Instance, Stream
from workflows.pipelines.scriptlet.spelling import shown
from workflows.pipelines.tree import ProcessNode
from workflows.pipelines.web import processes, totals

CREATED_SHOWN = 12
TWINS_SHOWN = 20
# After this long, a page stops evaluating expressions with patterns or objects.
PAGE_SECONDS = 1


class Variable(NamedTuple):
    name: str
    written: str
    origin: str
    # Both are None if the variable can be evaluated only for a process.
    value: str | None
    error: str | None


def describe(job: Job, attempts: Sequence[Attempt], *, refresh: bool) -> dict[str, object]:
    """Return the page's context. A refresh leaves out the variables, which may be costly to evaluate."""
    instance, context = Instance.objects.select_related("stream").get(job=job), Context(job.workflow)
    instance.job, process = job, context.tree.processes[instance.process_id]
    line, attempt = context.line(instance.stream_id), instance.attempt
    made = Stream.objects.filter(creator=job, creator_execution=instance.execution).prefetch_related("task")
    subtasks, created = process.task.subtasks, list(made.order_by("id")[: CREATED_SHOWN + 1])
    twins = Instance.objects.filter(stream__task_id=process.task.id, stream__path=instance.stream.path).exclude(job=job)
    return {
        "section": "tasks",
        "instance": instance,
        "process": process,
        "process_url": processes.instances_url(process),
        "line": list(zip(process.task.line, line, strict=True)),
        "retries": min(retries_so_far([attempt])[attempt.id], process.row.retries) if attempt else 0,
        "executions": [
            each
            | {"variables": shown(each["variables"])}
            | {"attempts": [one for one in reversed(attempts) if one.execution == each["execution"]]}
            for each in executions(instance, "variables")
        ],
        "twins": [each for each in twins.order_by("-stream_id") if each.process_id == process.id][:TWINS_SHOWN],
        "created": created[:CREATED_SHOWN],
        "more_created": len(created) > CREATED_SHOWN,
        "created_urls": [(name, processes.streams_url(subtasks[name], line[-1])) for name in process.row.creates],
        "variables": [] if refresh else _variables(context, instance),
        "working_directory": _working_directory(context, instance, process),
        **_neighbours(job, process, line),
    }


def trail(job: Job) -> dict[str, object]:
    """Return the context of the links that lead from the list of tasks to the job's stream."""
    stream_id, process_id = Instance.objects.values_list("stream_id", "process_id").get(job=job)
    context = Context(job.workflow)
    tasks = context.tree.processes[process_id].task.line
    return {"section": "tasks", "line": list(zip(tasks, context.line(stream_id), strict=True))}


def executions(row: Instance | Stream, values: str) -> list[dict[str, Any]]:
    """Return the row's executions, the latest first."""
    latest = {"execution": row.execution, "status": row.status, values: getattr(row, values)}
    return [latest, *(each | {"until": datetime.fromisoformat(each["until"])} for each in reversed(row.earlier))]


def _working_directory(context: Context, instance: Instance, process: ProcessNode) -> str:
    """Return the task's workingDir, which replaces the attempt's own directory, or an empty string."""
    written = process.row.job.get("workingDir", "")
    try:
        return written and context.scope(instance, PAGE_SECONDS).expand(written)
    except Invalid:
        return written


def _neighbours(job: Job, process: ProcessNode, line: list[Stream]) -> dict[str, object]:
    stream = line[-1]
    rows = Instance.objects.filter(stream_id__in=[each.id for each in line]).select_related("job")
    near = {each.process_id: each for each in rows.only("process_id", "status", "job__name")}
    on_subtasks = any(wait.through for wait in process.waits)
    below = totals.of_processes(job.workflow, process.task, stream) if on_subtasks else None
    return {
        "creator": next((each for each in near.values() if each.job_id == stream.creator_id), None),
        "upstream": [
            {
                "wait": wait,
                "one": near.get(wait.process.id),
                "totals": below[wait.process.id] if below is not None else None,
                "url": processes.instances_url(wait.process, stream),
            }
            for wait in process.waits
        ],
        "downstream": [near[each.id] for each in process.dependents if each.id in near],
    }


def variables_of(context: Context, stream: Stream) -> list[Variable]:
    texts, _ = Scope(context.layers(stream.id), {}, Budget(most_seconds=PAGE_SECONDS)).resolve_all()
    return _listed(_definitions(context, stream), texts, {})


def _variables(context: Context, instance: Instance) -> list[Variable]:
    texts, errors = context.scope(instance, PAGE_SECONDS).resolve_all()
    own = context.tree.processes[instance.process_id].row.variables
    found = _definitions(context, instance.stream) | {name: (text, "this process") for name, text in own.items()}
    return _listed(found, texts, errors)


def _listed(definitions: dict[str, tuple[str, str]], texts: dict[str, str], errors: dict[str, str]) -> list[Variable]:
    return [
        Variable(name, written, origin, texts.get(name), errors.get(name))
        for name, (written, origin) in sorted(definitions.items())
    ]


def _definitions(context: Context, stream: Stream) -> dict[str, tuple[str, str]]:
    """Return, by name, the text and the origin of the definition that overrides all others."""
    line = context.line(stream.id)
    origins = [f"task {context.tree.tasks[each.task_id].name}" for each in line]
    origins += [f"stream {each.path}" for each in line]
    layers = zip(context.layers(stream.id), origins, strict=True)
    return {name: (str(written), origin) for layer, origin in layers for name, written in layer.values.items()}

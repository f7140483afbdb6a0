"""The context of a job's page when the job is a process instance."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from workflows.errors import Invalid
from workflows.models import Attempt, Job
from workflows.pipelines.launch.context import Context
from workflows.pipelines.launch.environment import retries_so_far
from workflows.pipelines.models import Instance, Stream
from workflows.pipelines.scriptlet.spelling import shown
from workflows.pipelines.tree import ProcessNode
from workflows.pipelines.web import processes, totals, variables

CREATED_SHOWN = 12
TWINS_SHOWN = 20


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
        "variables": [] if refresh else variables.of_instance(context, instance),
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
        return written and context.scope(instance, variables.PAGE_SECONDS).expand(written)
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

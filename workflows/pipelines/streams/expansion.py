"""Finds the streams for which the analysis loop has work (see models.Due), and makes the jobs of new ones."""

from collections.abc import Sequence
from typing import NamedTuple

from django.db.models import Max, QuerySet

from sites.db.bulk import insert_rows
from sites.db.chunks import CHUNK, chunks
from sites.db.planner import in_id_order
from workflows.actions import add_jobs
from workflows.formats.spec import JobSpec, SiteJobSpec
from workflows.formats.values import MAX_NAME
from workflows.models import Job, Workflow
from workflows.pipelines import tree
from workflows.pipelines.models import Due, Instance, Stream
from workflows.pipelines.statuses import Status
from workflows.pipelines.streams.rollup import Rollup
from workflows.pipelines.tree import ProcessNode
from workflows.state.states import Change

SCRIPTLET_COMMAND = "python3 -B -m scriptlet .swif"
JOBS_PER_CHUNK = 1000


def job_name(process: ProcessNode, path: str) -> str:
    return f"{f'{process.task.name}.' if process.task.parent else ''}{process.name}[{path}]"[-MAX_NAME:]


def first_settings(process: ProcessNode) -> dict[str, str]:
    command = SCRIPTLET_COMMAND if process.is_script else process.row.job.get("executable") or process.row.text
    return {"command": command, "shell": "/bin/bash"}


def expand(change: Change) -> bool:
    """Make the jobs of one chunk of new streams, and return whether more are left."""
    tasks = tree.of(change.workflow).tasks
    streams, more = next_chunk(change.workflow, Due.EXPAND, JOBS_PER_CHUNK)
    clear_due(streams)
    if not (wanted := [(stream, process) for stream in streams for process in tasks[stream.task_id].in_order]):
        return False
    own = {process: SiteJobSpec(first_settings(process)) for process in {process for _, process in wanted}}
    again = [job_name(process, stream.path) for stream, process in wanted if stream.execution > 1]
    before = last_executions(Job.objects.filter(workflow=change.workflow), "name", again)
    specs = [
        JobSpec(
            own[process],
            name=(name := job_name(process, stream.path)),
            tags=[{"name": "process", "value": process.path}, {"name": "stream", "value": stream.path}],
            waiting=True,
            direct=process.is_script,
            execution=before.get(name, 0) + 1,
        )
        for stream, process in wanted
    ]
    rows = [
        {
            "job_id": job_id,
            "stream_id": stream.id,
            "process_id": process.id,
            "execution": spec.execution,
            "status": (Status.WAITING if process.waits else Status.READY).value,
        }
        for job_id, spec, (stream, process) in zip(add_jobs.insert(change, specs), specs, wanted, strict=True)
    ]
    insert_rows(Instance, rows)
    return more


def last_executions(rows: QuerySet[Job] | QuerySet[Stream], field: str, names: Sequence[str]) -> dict[str, int]:
    """Return the highest execution among the rows that have each of these names in the field."""
    found = (rows.filter(**{f"{field}__in": chunk}).values_list(field) for chunk in chunks(names))
    return dict(pair for some in found for pair in some.annotate(Max("execution")))


class StreamRow(NamedTuple):
    id: int
    task_id: int
    path: str
    execution: int


def has_work(workflow: Workflow) -> bool:
    return Stream.objects.filter(workflow=workflow, due__in=Due.values).exists() or workflow.backlog.exists()


def due_streams(workflow: Workflow, due: Due) -> QuerySet[Stream]:
    return in_id_order(Stream.objects.filter(workflow=workflow, due=due))


def next_chunk(workflow: Workflow, due: Due, most_jobs: int) -> tuple[list[StreamRow], bool]:
    """Return the oldest due streams, up to about `most_jobs` jobs, and whether more are left."""
    tasks, jobs = tree.of(workflow).tasks, 0
    rows = list(map(StreamRow._make, due_streams(workflow, due).values_list(*StreamRow._fields)[: most_jobs + 1]))
    taken = []
    for row in rows:
        if jobs >= most_jobs:
            break
        taken.append(row)
        jobs += len(tasks[row.task_id].processes)
    return taken, len(taken) < len(rows)


def clear_due(streams: Sequence[StreamRow]) -> None:
    Stream.objects.filter(id__in=[stream.id for stream in streams]).update(due="")


def decide(change: Change) -> bool:
    """Skip the processes whose skipping was put off during a rollback. Return whether any stream was due."""
    if streams := next_chunk(change.workflow, Due.DECIDE, CHUNK)[0]:
        clear_due(streams)
        rollup = Rollup(change)
        rollup.load(stream.id for stream in streams)
        rollup.save()
    return bool(streams)

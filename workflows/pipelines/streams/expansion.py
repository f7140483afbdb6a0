"""Making the jobs of new streams."""

from collections.abc import Sequence

from django.db.models import Max

from sites.db.bulk import insert_rows
from sites.db.chunks import chunks
from workflows.actions import add_jobs
from workflows.formats.spec import JobSpec, SiteJobSpec
from workflows.formats.values import MAX_NAME
from workflows.models import Job
from workflows.pipelines import tree
from workflows.pipelines.models import Due, Instance
from workflows.pipelines.statuses import Status
from workflows.pipelines.streams import outstanding
from workflows.pipelines.tree import ProcessNode
from workflows.state.states import Change

SCRIPTLET_COMMAND = "python3 -B -m scriptlet .swif"


def job_name(process: ProcessNode, path: str) -> str:
    return f"{f'{process.task.name}.' if process.task.parent else ''}{process.name}[{path}]"[-MAX_NAME:]


def first_settings(process: ProcessNode) -> dict[str, str]:
    """What a job has until its attributes are evaluated."""
    command = SCRIPTLET_COMMAND if process.is_script else process.row.job.get("executable") or process.row.text
    return {"command": command, "shell": "/bin/bash"}


def expand(change: Change) -> bool:
    """Of one chunk. Returns whether there are more."""
    tasks = tree.of(change.workflow).tasks
    streams, more = outstanding.next_chunk(change.workflow, Due.EXPAND, outstanding.JOBS_PER_CHUNK)
    outstanding.strike_off(streams)
    if not (wanted := [(stream, process) for stream in streams for process in tasks[stream.task_id].in_order]):
        return False
    own = {process: SiteJobSpec(first_settings(process)) for process in {process for _, process in wanted}}
    again = [job_name(process, stream.path) for stream, process in wanted if stream.execution > 1]
    before = _last_executions(change, again)
    specs = [
        JobSpec(
            own[process],
            name=(name := job_name(process, stream.path)),
            tags=[{"name": "process", "value": process.path}, {"name": "stream", "value": stream.path}],
            held=True,
            direct=process.is_script,
            execution=before.get(name, 0) + 1,
        )
        for stream, process in wanted
    ]
    insert_rows(
        Instance,
        [
            {
                "job_id": job_id,
                "stream_id": stream.id,
                "process_id": process.id,
                "execution": spec.execution,
                "status": (Status.WAITING if process.waits else Status.READY).value,
            }
            for job_id, spec, (stream, process) in zip(add_jobs.insert(change, specs), specs, wanted, strict=True)
        ],
    )
    return more


def _last_executions(change: Change, names: Sequence[str]) -> dict[str, int]:
    jobs = Job.objects.filter(workflow=change.workflow).values_list("name")
    return dict(pair for chunk in chunks(names) for pair in jobs.filter(name__in=chunk).annotate(Max("execution")))

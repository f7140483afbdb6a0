"""Explains to users why process instances are waiting."""

from collections.abc import Iterator, Sequence

from django.db.models import Count, Min

from workflows.models import Job, Workflow
from workflows.pipelines import tree
from workflows.pipelines.launch.admission import lingering_names
from workflows.pipelines.launch.cpu_share import CpuShare
from workflows.pipelines.launch.throttles import Throttles
from workflows.pipelines.models import Instance, Stream
from workflows.pipelines.statuses import UNADMITTED, Status
from workflows.pipelines.streams.rules import OPEN, StreamState, key
from workflows.pipelines.tree import Wait

LINGERING = "waiting for the batch job of the execution that it supersedes to be confirmed gone"


def of_jobs(workflow: Workflow, jobs: Sequence[Job]) -> dict[int, str]:
    if not jobs:
        return {}
    task_tree, throttles, lingering = tree.of(workflow), Throttles(workflow), lingering_names(workflow)
    stream_ids = dict(Instance.objects.filter(job__in=jobs).values_list("job_id", "stream_id"))
    streams = Stream.objects.only("task_id", "below").in_bulk(set(stream_ids.values()))
    statuses: dict[int, dict[int, str]] = {stream_id: {} for stream_id in streams}
    processes = {}
    rows = Instance.objects.filter(stream_id__in=list(streams))
    for job_id, stream_id, process_id, status in rows.values_list("job_id", "stream_id", "process_id", "status"):
        statuses[stream_id][process_id], processes[job_id] = status, task_tree.processes[process_id]
    reasons, slow = {}, CpuShare(workflow).reason
    for job in jobs:
        stream, process = streams[stream_ids[job.id]], processes[job.id]
        state = StreamState(process.task, statuses[stream.id], stream.below)
        if waits := [_describe_with_count(state, wait) for wait in process.waits if OPEN in state.ends(wait)]:
            reasons[job.id] = f"waiting for {' and '.join(waits)}"
        else:
            reasons[job.id] = LINGERING if job.name in lingering else throttles.reason(process) or slow
    return reasons


def summary(workflow: Workflow) -> Iterator[tuple[str, int, str]]:
    """Yield each reason with the number of jobs that it concerns and the name of one."""
    task_tree, throttles = tree.of(workflow), Throttles(workflow)
    waiting = Instance.objects.filter(process_id__in=list(task_tree.processes), latest=True, status__in=UNADMITTED)
    groups = list(waiting.values_list("process_id", "status").annotate(Count("id"), Min("job_id")))
    names = dict(Job.objects.filter(id__in=[job_id for *_, job_id in groups]).values_list("id", "name"))
    lingering, slow = lingering_names(workflow), CpuShare(workflow).reason
    for process_id, status, count, job_id in groups:
        process = task_tree.processes[process_id]
        conditions = f"{process.path} waits for {' and '.join(map(_describe, process.waits))}"
        limited = LINGERING if names[job_id] in lingering else throttles.reason(process) or slow
        yield conditions if status == Status.WAITING else limited, count, names[job_id]


def _describe(wait: Wait) -> str:
    verb = {"DONE": "end", "SUCCESS": "succeed", "FAILED": "fail"}.get(wait.status, f"be {wait.status}")
    return f"{wait} to {verb}"


def _describe_with_count(state: StreamState, wait: Wait) -> str:
    if not wait.through:
        return _describe(wait)
    left = state.below[key(wait.process, OPEN)]
    return f"{_describe(wait)} ({f'{left} left' if left else 'its substreams are yet to be created'})"

"""Why process instances are held back, in words for their user."""

from collections.abc import Iterator, Sequence

from django.db.models import Count, Min

from workflows.models import Job, Workflow
from workflows.pipelines import tree
from workflows.pipelines.launch.admission import lingering_names
from workflows.pipelines.launch.cpu_share import Pace
from workflows.pipelines.launch.throttles import Throttles
from workflows.pipelines.models import Instance, Stream
from workflows.pipelines.statuses import HELD, Status
from workflows.pipelines.streams.rules import OPEN, Standing, key
from workflows.pipelines.tree import ProcessNode, Wait

LINGERING = "waiting for the batch job of the execution that it supersedes to be confirmed gone"


def of_jobs(workflow: Workflow, jobs: Sequence[Job]) -> dict[int, str]:
    if not jobs:
        return {}
    whole, throttles, lingering = tree.of(workflow), Throttles(workflow), lingering_names(workflow)
    stream_ids = dict(Instance.objects.filter(job__in=jobs).values_list("job_id", "stream_id"))
    streams = Stream.objects.only("task_id", "below").in_bulk(set(stream_ids.values()))
    statuses: dict[int, dict[int, str]] = {stream_id: {} for stream_id in streams}
    processes = {}
    rows = Instance.objects.filter(stream_id__in=list(streams)).values_list(
        "job_id", "stream_id", "process_id", "status"
    )
    for job_id, stream_id, process_id, status in rows:
        statuses[stream_id][process_id], processes[job_id] = status, whole.processes[process_id]
    reasons, slow = {}, Pace(workflow).reason
    for job in jobs:
        stream, process = streams[stream_ids[job.id]], processes[job.id]
        standing = Standing(process.task, statuses[stream.id], stream.below)
        if waits := [_with_count(standing, wait) for wait in process.waits if OPEN in standing.ends(wait)]:
            reasons[job.id] = f"waiting for {' and '.join(waits)}"
        else:
            reasons[job.id] = LINGERING if job.name in lingering else throttles.reason(process) or slow
    return reasons


def in_sum(workflow: Workflow) -> Iterator[tuple[str, int, str]]:
    whole, throttles = tree.of(workflow), Throttles(workflow)
    held = Instance.objects.filter(process_id__in=list(whole.processes), latest=True, status__in=HELD)
    groups = list(held.values_list("process_id", "status").annotate(Count("id"), Min("job_id")))
    names = dict(Job.objects.filter(id__in=[job_id for *_, job_id in groups]).values_list("id", "name"))
    lingering, slow = lingering_names(workflow), Pace(workflow).reason
    for process_id, status, count, job_id in groups:
        process = whole.processes[process_id]
        turn = LINGERING if names[job_id] in lingering else throttles.reason(process) or slow
        yield _conditions(process) if status == Status.WAITING else turn, count, names[job_id]


def _conditions(process: ProcessNode) -> str:
    return f"{process.path} waits for {' and '.join(map(_words, process.waits))}"


def _words(wait: Wait) -> str:
    verb = {"DONE": "end", "SUCCESS": "succeed", "FAILED": "fail"}.get(wait.status, f"be {wait.status}")
    return f"{wait} to {verb}"


def _with_count(standing: Standing, wait: Wait) -> str:
    if not wait.through:
        return _words(wait)
    left = standing.below[key(wait.process, OPEN)]
    return f"{_words(wait)} ({f'{left} left' if left else 'its substreams are yet to be created'})"

"""The checks of `swifsite audit`: each stream must agree with its substreams, its jobs and the rules."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from django.db.models import QuerySet, Sum

from sites.db.chunks import CHUNK, chunks, id_chunks
from workflows import plugins
from workflows.audit.findings import Finding, Kind
from workflows.audit.stuck import unscheduled
from workflows.models import JobState, Workflow
from workflows.pipelines import statuses, tree
from workflows.pipelines.models import Backlog, Due, Instance, Stream
from workflows.pipelines.statuses import UNADMITTED, JobFacts
from workflows.pipelines.streams.rules import StreamState, counts_of_new

COLUMNS = ("stream_id", "process_id", "job_id", "execution", "status", "job__name", "job__unmet")

Sums = dict[int | None, Counter[str]]


def check(workflow: Workflow) -> Iterator[Finding]:
    yield from _check_streams(workflow, Stream.objects.filter(task_id=tree.of(workflow).top.id), defaultdict(Counter))
    if not workflow.summary.needs_analysis and plugins.of(workflow).can_advance(workflow):
        yield unscheduled("streams or processes are ready to go on")


def _check_streams(workflow: Workflow, streams: QuerySet[Stream], sums: Sums) -> Iterator[Finding]:
    """Check the streams and add their counts to their parents' `sums`. Going depth first keeps few in memory."""
    tasks = tree.of(workflow).tasks
    for ids in (chunk for many in id_chunks(streams.filter(latest=True), 100 * CHUNK) for chunk in chunks(many)):
        below: Sums = defaultdict(Counter)
        yield from _check_streams(workflow, Stream.objects.filter(parent_id__in=ids), below)
        unstored = Backlog.objects.filter(parent_id__in=ids).values_list("parent_id", "task_id").annotate(Sum("count"))
        for parent_id, task_id, count in unstored:
            below[parent_id] += counts_of_new(tasks[task_id], count)
        instances = defaultdict(list)
        rows: Any = Instance.objects.filter(stream_id__in=ids)
        for row in rows.values_list(*COLUMNS, *(f"job__{name}" for name in JobFacts._fields), named=True):
            instances[row.stream_id].append(row)
        for stream in Stream.objects.filter(id__in=ids).defer("arguments", "earlier"):
            own = {each.process_id: each.status for each in instances[stream.id]}
            state = StreamState(tasks[stream.task_id], own, below[stream.id])
            sums[stream.parent_id] += state.counts()
            for kind, text in _check_stream(stream, state, len(own)):
                yield Finding(kind, f"stream {state.task.name}[{stream.path}] {text}")
            yield from _check_instances(instances[stream.id])


def _check_stream(stream: Stream, state: StreamState, instances: int) -> Iterator[Finding]:
    if stream.below != state.below:
        yield Finding(Kind.WRONG_COUNT, f"counts {stream.below} below it, and has {dict(state.below)}")
    if stream.status != (status := state.status(stream.status)):
        yield Finding(Kind.WRONG_STATE, f"is recorded as {stream.status}, and is {status}")
    if stream.due != Due.EXPAND and instances != len(state.statuses):
        yield Finding(Kind.STUCK, f"has jobs for {instances} of its {len(state.statuses)} processes")
    before = dict(state.statuses)
    state.decide()
    for process in () if stream.due else state.task.in_order:
        if (was := before[process.id]) != (due := state.statuses[process.id]):
            yield Finding(Kind.STUCK, f"has {process.name} as {was}, which by the rules is {due}")


def _check_instances(instances: Sequence[Any]) -> Iterator[Finding]:
    for each in instances:
        job, name = JobFacts(*each[len(COLUMNS) :]), f"job {each.job_id} ({each.job__name})"
        if (each.status, each.execution) != (status := statuses.of_job(job, each.status), job.execution):
            recorded = f"{each.status} in execution {each.execution}"
            yield Finding(Kind.WRONG_STATE, f"{name} is recorded as {recorded}, and is {status} in {job.execution}")
        elif job.state == JobState.PENDING and bool(each.job__unmet) != (each.status in UNADMITTED):
            kind, held = (Kind.STUCK, "held back") if each.job__unmet else (Kind.WRONG_STATE, "free to start")
            yield Finding(kind, f"{name} is {each.status}, and yet {held}")

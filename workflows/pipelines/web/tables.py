"""The lists of tasks, streams and process instances, on a page and as CSV."""

from collections.abc import Sequence
from functools import partial

from workflows.models import JobState, Workflow
from workflows.pipelines import tree
from workflows.pipelines.launch.environment import retries_so_far
from workflows.pipelines.models import Instance, Stream
from workflows.web.tables import Column, Table, Unsorted, cell
from workflows.web.tables.csv_export import Columns, attributes
from workflows.web.tags import duration, moment, relative

# These columns are only for viewers who may see details.
DETAILS = ["arguments", "cpu", "batch_id", "host"]


class TaskTable(Table):
    name = cell("pipelines/cells/pipeline.html", "Task", "wrap", order_by=["name__natural", "id"])
    type = Column("Type", "tight wide", order_by=["type__natural", "id"])
    owner = Column("Owner", "tight wide", "workflow__owner", order_by=["workflow__owner__username__natural", "id"])
    streams = cell("pipelines/cells/streams.html", "Streams", "statuses", orderable=False)
    active = Column("Last activity", "tight wide", "workflow__summary__updated_at", relative)


class StreamTable(Table):
    tick = cell("pipelines/cells/tick_row.html", "", "tight", extra_context={"noun": "stream"})
    path = Column("Stream", "tight name", linkify=True)
    status = cell("pipelines/cells/status.html", "Status", "tight")
    execution = Column("Execution", "number wide")
    created_at = Column("Created", "tight wide", show=moment)
    ended_at = Column("Ended", "tight wide", show=moment)
    elapsed = Column("Elapsed", "number", show=duration)
    arguments = cell("pipelines/cells/arguments.html", "Arguments", "why wide")
    Meta = Unsorted


class InstanceTable(Table):
    tick = cell("pipelines/cells/tick_row.html", "", "tight", extra_context={"noun": "job"})
    name = cell("pipelines/cells/instance.html", "Process", "label")
    stream = Column("Stream", "", "stream__path", linkify=lambda record: record.stream.get_absolute_url())
    status = cell("pipelines/cells/status.html", "Status", "tight")
    execution = cell("pipelines/cells/execution.html", "Execution", "number wide")
    submitted = Column("Submitted", "tight widest", "attempt__submitted_at", moment)
    started = Column("Started", "tight wide", "attempt__started_at", moment)
    wall = Column("Ran for", "number wide", "attempt__wall_time", duration)
    cpu = Column("CPU", "number wide", "attempt__cpu_secs", duration)
    batch_id = Column("Batch id", "tight wide", "attempt__batch_id")
    host = Column("Host", "tight wide", "attempt__nodes", lambda nodes: nodes[:24])
    Meta = Unsorted


def streams(ids: Sequence[int]) -> dict[int, Stream]:
    """Return the streams in the order of `ids`, with the attributes that the columns read."""
    found = Stream.objects.defer("below", "earlier").in_bulk(ids)
    for stream in found.values():
        elapsed = stream.ended_at - stream.created_at if stream.ended_at else None
        vars(stream).update(elapsed=elapsed, tick_id=stream.id if stream.latest else None, label=stream.path)
    return {id: found[id] for id in ids if id in found}


def instances(workflow: Workflow, ids: Sequence[int]) -> dict[int, Instance]:
    unread = ["evaluated", "earlier", "variables", "stream__arguments", "stream__below", "stream__earlier"]
    unread += ["job__latest_attempt__command", "job__latest_attempt__stderr_tail"]
    found = Instance.objects.select_related("stream", "job__latest_attempt").defer(*unread).in_bulk(ids)
    retries = retries_so_far([each.attempt for each in found.values() if each.attempt])
    processes = tree.of(workflow).processes
    for each in found.values():
        node = processes[each.process_id]
        # Retries beyond the process's limit were not automatic.
        vars(each).update(node=node, retries=min(retries[each.attempt.id], node.row.retries) if each.attempt else 0)
    return {id: found[id] for id in ids if id in found}


def _of_attempt(*fields: str) -> Columns:
    def read(field: str, instance: Instance) -> object:
        is_over = field in ("problem", "exit_code") and instance.job.state == JobState.PENDING
        return None if is_over else getattr(instance.attempt, field, None)

    return {field: partial(read, field) for field in fields}


def stream_columns(*, details: bool) -> Columns:
    names = ("path", "number", "status", "execution", "latest", "created_at", "ended_at")
    private = {"arguments": lambda stream: "; ".join(f"{name}={value}" for name, value in stream.arguments.items())}
    return {**attributes(*names), **(private if details else {})}


def instance_columns(*, details: bool) -> Columns:
    private = ["cpu_secs", "exit_code", "batch_id", "nodes", "directory"] if details else []
    return {
        **attributes(job="job_id", process="node.path", stream="stream.path", created_at="stream.created_at"),
        **attributes("status", "execution", "retries", "latest"),
        **_of_attempt("problem", "submitted_at", "started_at", "ended_at", "max_rss_bytes", *private),
    }

"""The lists of tasks, streams and process instances, on a page and as CSV."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import django_tables2 as tables

from workflows.models import JobState, Workflow
from workflows.pipelines import tree
from workflows.pipelines.launch.environment import retries_so_far
from workflows.pipelines.models import Instance, Stream
from workflows.web import tags
from workflows.web.tables import Moment, Table, cell, csv_export, styled

# The columns that are for those who may see a workflow's details.
DETAILS = ["arguments", "cpu", "batch_id", "host"]


class Duration(tables.Column):
    def render(self, value: Any) -> str:
        return tags.duration(value)


class TaskTable(Table):
    name = cell("pipelines/cells/pipeline.html", "Task", "wrap", order_by=["name__natural", "id"])
    type = tables.Column("Type", attrs=styled("tight wide"), order_by=["type__natural", "id"])
    owner = tables.Column(
        "Owner",
        "workflow__owner__username",
        attrs=styled("tight wide"),
        order_by=["workflow__owner__username__natural", "id"],
    )
    streams = cell("pipelines/cells/streams.html", "Streams", "statuses", orderable=False)
    active = tables.Column("Last activity", "workflow__summary__updated_at", attrs=styled("tight wide"))

    def render_active(self, value: Any) -> str:
        return tags.relative(value)


class StreamTable(Table):
    tick = cell("pipelines/cells/tick_row.html", "", "tight", extra_context={"noun": "stream"})
    path = tables.Column("Stream", linkify=True, attrs=styled("tight name"))
    status = cell("pipelines/cells/status.html", "Status", "tight")
    execution = tables.Column("Execution", attrs=styled("number wide"))
    created_at = Moment("Created", attrs=styled("tight wide"))
    ended_at = Moment("Ended", attrs=styled("tight wide"))
    elapsed = Duration("Elapsed", attrs=styled("number"))
    arguments = cell("pipelines/cells/arguments.html", "Arguments", "why wide")

    class Meta:
        orderable = False


class InstanceTable(Table):
    tick = cell("pipelines/cells/tick_row.html", "", "tight", extra_context={"noun": "job"})
    name = cell("pipelines/cells/instance.html", "Process", "label")
    stream = tables.Column("Stream", "stream__path", linkify=lambda record: record.stream.get_absolute_url())
    status = cell("pipelines/cells/status.html", "Status", "tight")
    execution = cell("pipelines/cells/execution.html", "Execution", "number wide")
    submitted = Moment("Submitted", "attempt__submitted_at", attrs=styled("tight widest"))
    started = Moment("Started", "attempt__started_at", attrs=styled("tight wide"))
    wall = Duration("Ran for", "attempt__wall_time", attrs=styled("number wide"))
    cpu = Duration("CPU", "attempt__cpu_secs", attrs=styled("number wide"))
    batch_id = tables.Column("Batch id", "attempt__batch_id", attrs=styled("tight wide"))
    host = tables.Column("Host", "attempt__nodes", attrs=styled("tight wide"))

    class Meta:
        orderable = False

    def render_host(self, value: str) -> str:
        return value[:24]


def streams(ids: Sequence[int]) -> dict[int, Stream]:
    """In that order, with what the columns read."""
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
        # Any beyond the most were not automatic.
        vars(each).update(node=node, retries=min(retries[each.attempt.id], node.row.retries) if each.attempt else 0)
    return {id: found[id] for id in ids if id in found}


def _of_attempt(*fields: str) -> csv_export.Columns:
    def reader(field: str) -> Any:
        is_outcome = field in ("problem", "exit_code")
        return lambda it: None if is_outcome and it.job.state == JobState.PENDING else getattr(it.attempt, field, None)

    return {field: reader(field) for field in fields}


def stream_columns(*, details: bool) -> csv_export.Columns:
    names = ("path", "number", "status", "execution", "latest", "created_at", "ended_at")
    private = {"arguments": lambda stream: "; ".join(f"{name}={value}" for name, value in stream.arguments.items())}
    return {name: attrgetter(name) for name in names} | (private if details else {})


def instance_columns(*, details: bool) -> csv_export.Columns:
    paths = {"job": "job_id", "process": "node.path", "stream": "stream.path", "created_at": "stream.created_at"}
    paths |= {name: name for name in ("status", "execution", "retries", "latest")}
    private = ["cpu_secs", "exit_code", "batch_id", "nodes", "directory"] if details else []
    return {
        **{name: attrgetter(path) for name, path in paths.items()},
        **_of_attempt("problem", "submitted_at", "started_at", "ended_at", "max_rss_bytes", *private),
    }

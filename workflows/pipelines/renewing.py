"""Beginning the next executions of streams that are rolled back, a slice at a time."""

from collections.abc import Mapping, Sequence

from sites.database import chunks, insert_rows, update_rows
from workflows.pipelines import streams
from workflows.pipelines.formats.definition import Value
from workflows.pipelines.models import Backlog, Stream
from workflows.pipelines.tree import Tree
from workflows.states import Change

# Streams, each with the status at which its execution ends.
Endings = list[tuple[int, str]]
# Each holds a copy of the new arguments.
STREAMS_PER_ROW = 5000
STREAMS_PER_SLICE = 500


def plan(tree: Tree, stream_ids: Sequence[int], arguments: Mapping[str, Value]) -> Endings:
    """Refuses arguments that do not suit one of the streams. This needs no lock."""
    endings, rows = [], Stream.objects.values_list("id", "task_id", "path", "status")
    for ids in chunks(stream_ids):
        for stream_id, task_id, path, status in rows.filter(id__in=ids):
            streams.check_new_arguments(tree.tasks[task_id], path, arguments)
            endings.append((stream_id, status))
    return endings


def begin(change: Change, endings: Endings, arguments: Mapping[str, Value]) -> None:
    same = {"arguments": arguments, "until": change.now.isoformat(), "by": change.actor}
    row = {"workflow_id": change.workflow.id, "kind": Backlog.Kind.RENEW.value}
    insert_rows(Backlog, [row | {"details": same | {"streams": some}} for some in chunks(endings, STREAMS_PER_ROW)])
    renew(change)


def renew(change: Change) -> bool:
    """Returns whether there were any."""
    if (row := change.workflow.backlog.filter(kind=Backlog.Kind.RENEW).order_by("id").first()) is None:
        return False
    details, new = row.details, {}
    statuses, details["streams"] = dict(details["streams"][:STREAMS_PER_SLICE]), details["streams"][STREAMS_PER_SLICE:]
    for stream in Stream.objects.filter(id__in=list(statuses)).values(
        "id", "latest", "execution", "arguments", "earlier"
    ):
        before = {"execution": stream["execution"], "status": statuses[stream["id"]], "arguments": stream["arguments"]}
        if stream["latest"]:
            new[stream["id"]] = {
                "execution": stream["execution"] + 1,
                "arguments": stream["arguments"] | details["arguments"],
                "earlier": [*stream["earlier"], before | {"until": details["until"], "by": details["by"]}],
            }
    update_rows(Stream, new)
    if details["streams"]:
        row.save(update_fields=["details"])
    else:
        row.delete()
    return True

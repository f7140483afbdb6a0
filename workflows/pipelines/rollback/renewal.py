"""Begins the next executions of rolled-back streams, a slice at a time."""

from collections.abc import Collection, Mapping, Sequence

from sites.db.bulk import insert_rows, update_rows
from sites.db.chunks import chunks
from workflows.pipelines.formats.definition import Value
from workflows.pipelines.models import Backlog, Instance, Stream
from workflows.pipelines.streams import creation
from workflows.pipelines.tree import Tree
from workflows.state.states import Change

NewArguments = Mapping[int, Mapping[str, Value]]
# Streams that get the same new arguments, each with the status at which its execution ends.
Renewal = tuple[Mapping[str, Value], list[tuple[int, str]]]
# Each Backlog row holds its own copy of the new arguments.
STREAMS_PER_ROW = 5000
STREAMS_PER_SLICE = 500


def overridden(named: Collection[int], job_ids: Sequence[int], arguments: Mapping[str, Value]) -> NewArguments:
    """Find the substreams, between the named streams and the jobs, whose own arguments would hide the new ones."""
    instances = Instance.objects.values_list("stream_id", flat=True)
    level = {each for ids in chunks(job_ids if arguments else ()) for each in instances.filter(job_id__in=ids)}
    found, rows = {}, Stream.objects.exclude(parent=None).values_list("id", "parent_id", "arguments")
    while level := level.difference(named):
        read = [row for ids in chunks(level) for row in rows.filter(id__in=ids)]
        for stream_id, _, own in read:
            if hidden := {name: value for name, value in arguments.items() if own.get(name, value) != value}:
                found[stream_id] = hidden
        level = {parent_id for _, parent_id, _ in read}
    return found


def plan(tree: Tree, new: NewArguments) -> list[Renewal]:
    """Group the streams by their new arguments, and refuse arguments that do not suit one. This needs no lock."""
    alike: dict[tuple[str, ...], Renewal] = {}
    rows = Stream.objects.values_list("id", "task_id", "path", "status")
    for ids in chunks(new):
        for stream_id, task_id, path, status in rows.filter(id__in=ids):
            creation.check_new_arguments(tree.tasks[task_id], path, arguments := new[stream_id])
            alike.setdefault(tuple(arguments), (arguments, []))[1].append((stream_id, status))
    return list(alike.values())


def begin(change: Change, renewals: Sequence[Renewal]) -> None:
    same = {"until": change.now.isoformat(), "by": change.actor}
    row = {"workflow_id": change.workflow.id, "kind": Backlog.Kind.RENEW.value}
    parts = [{"arguments": new, "streams": some} for new, ends in renewals for some in chunks(ends, STREAMS_PER_ROW)]
    insert_rows(Backlog, [row | {"details": same | part} for part in parts])
    renew(change)


def renew(change: Change) -> bool:
    if (row := change.workflow.backlog.filter(kind=Backlog.Kind.RENEW).order_by("id").first()) is None:
        return False
    details, new = row.details, {}
    statuses, details["streams"] = dict(details["streams"][:STREAMS_PER_SLICE]), details["streams"][STREAMS_PER_SLICE:]
    streams = Stream.objects.filter(id__in=list(statuses))
    for stream in streams.values("id", "latest", "execution", "arguments", "earlier"):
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

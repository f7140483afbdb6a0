"""Creates streams: they are checked with no lock, committed to the backlog at once, and stored a slice at a time.

The parent counts them from the commit on, so no rule sees only some of them. expansion.py makes their jobs.
"""

import base64
import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from django.db.models import Max, QuerySet

from sites.db.bulk import STATEMENT_BYTES, delete_rows, insert_rows
from sites.db.chunks import CHUNK
from workflows.errors import Invalid, NameTaken
from workflows.formats.values import MAX_BIG_INT
from workflows.pipelines.formats.definition import Value
from workflows.pipelines.formats.variables import check_prerequisites
from workflows.pipelines.models import OUTDATED, Backlog, Due, Instance, Stream
from workflows.pipelines.streams.expansion import last_executions
from workflows.pipelines.streams.rollup import Rollup
from workflows.pipelines.streams.rules import counts_of_new
from workflows.pipelines.tree import TaskNode
from workflows.state.states import Change

ASSIGN = -1
STREAMS_PER_SLICE = 2000
ROWS_PER_SLICE = 100
MAX_PACKED_BYTES = 16 * 10**6

# A stream's id, or ASSIGN, and its arguments.
Wanted = tuple[int, Mapping[str, Value]]


class Plan(NamedTuple):
    """New streams of one task, in a form that can be stored as JSON."""

    numbers: list[int]
    # For each slice: the number of streams, the length of their arguments, and the arguments compressed.
    slices: list[tuple[int, int, str]]


def plan(task: TaskNode, wanted: Sequence[Wanted], parent: Stream | None = None) -> Plan:
    """Check and pack the new streams' arguments. This is the slow part, and it needs no lock."""
    given = [number for number, _ in wanted]
    if task.row.prerequisites:
        inherited = _inherited(task, parent)
        for number, (_, arguments) in zip(_numbers(task, parent, given), wanted, strict=True):
            _check_prerequisites(task, _path(parent, number), {**inherited, **arguments}, task.row.prerequisites)
    slices, size = [], 0
    for texts in _sliced(json.dumps(arguments) for _, arguments in wanted):
        content = f"[{','.join(texts)}]".encode()
        if (size := size + len(packed := zlib.compress(content, 1))) > MAX_PACKED_BYTES:
            raise Invalid(f"the arguments of {len(wanted)} streams are too long in all; create fewer at a time")
        slices.append((len(texts), len(content), base64.b64encode(packed).decode()))
    return Plan(given, slices)


def _sliced(texts: Iterable[str]) -> Iterator[list[str]]:
    taken: list[str] = []
    size = 0
    for text in texts:
        taken.append(text)
        if (size := size + len(text)) >= STATEMENT_BYTES or len(taken) == STREAMS_PER_SLICE:
            yield taken
            taken, size = [], 0
    if taken:
        yield taken


def create(
    change: Change, task: TaskNode, planned: Plan, creator: Instance | None = None, mode: str = "PROD"
) -> list[int]:
    """Add all the planned streams to the backlog, or none, and return their SRS ids."""
    parent = creator.stream if creator else None
    numbers = _numbers(task, parent, planned.numbers)
    _check_free(task, parent, numbers)
    common = {
        "workflow_id": change.workflow.id,
        "kind": Backlog.Kind.CREATE.value,
        "task_id": task.id,
        "parent_id": parent and parent.id,
        "creator_id": creator and creator.job_id,
        "creator_execution": creator and creator.execution,
    }
    rows, left = [], iter(numbers)
    for count, size, packed in planned.slices:
        own, details = list(islice(left, count)), {"arguments": packed, "size": size, "mode": mode}
        summary = {"count": count, "lowest": min(own), "highest": max(own)}
        rows.append(common | summary | {"numbers": own, "details": details})
    insert_rows(Backlog, rows)
    if parent:
        rollup = Rollup(change)
        rollup.state(parent.id).below.update(counts_of_new(task, len(numbers)))
        rollup.save()
    which = f"stream {_path(parent, numbers[0])}" if len(numbers) == 1 else f"{len(numbers)} streams"
    change.record(f"created {which} of {task.name}", creator.job_id if creator else None)
    change.require_analysis()
    return numbers


def store(change: Change, backlog: QuerySet[Backlog]) -> bool:
    """Store one slice of new streams, and return whether more are left."""
    waiting = backlog.filter(kind=Backlog.Kind.CREATE).order_by("id")
    taken: list[Backlog] = []
    streams = size = 0
    for row_id, count in waiting.values_list("id", "count")[:ROWS_PER_SLICE]:
        if taken and (streams + count > STREAMS_PER_SLICE or size >= STATEMENT_BYTES):
            break
        taken.append(row := Backlog.objects.get(id=row_id))
        streams, size = streams + count, size + row.details["size"]
    if not taken:
        return False
    parents = Stream.objects.only("path", "mode", "latest").in_bulk({row.parent_id for row in taken} - {None})
    new: dict[int, list[dict]] = defaultdict(list)
    for row in taken:
        if (parent := parents.get(row.parent_id)) is None or parent.latest:
            new[row.task_id or 0] += _rows(change, row, parent)
    for task_id, rows in new.items():
        before = last_executions(Stream.objects.filter(task_id=task_id), "path", [each["path"] for each in rows])
        insert_rows(Stream, [each | {"execution": before.get(each["path"], 0) + 1} for each in rows])
    delete_rows(Backlog.objects.filter(id__in=[row.id for row in taken]))
    return waiting.exists()


def _rows(change: Change, row: Backlog, parent: Stream | None) -> list[dict]:
    copied = ("workflow_id", "task_id", "parent_id", "creator_id", "creator_execution")
    common = {name: getattr(row, name) for name in copied}
    common |= {"mode": parent.mode if parent else row.details["mode"], "created_at": change.now}
    unpacked = json.loads(zlib.decompress(base64.b64decode(row.details["arguments"])))
    return [
        common | {"number": number, "path": _path(parent, number), "arguments": arguments}
        for number, arguments in zip(row.numbers, unpacked, strict=True)
    ]


def _path(parent: Stream | None, number: int) -> str:
    return f"{parent.path}.{number}" if parent else str(number)


def _siblings(task: TaskNode, parent: Stream | None) -> tuple[QuerySet[Stream], QuerySet[Backlog]]:
    """Return the parent's stored streams and its backlog rows, except those that a rollback is about to supersede."""
    stored = Stream.objects.filter(parent=parent, latest=True, task_id=task.id)
    waiting = Backlog.objects.filter(parent_id=parent.id if parent else None, task_id=task.id)
    if parent and parent.due == Due.PRUNE:
        return stored.exclude(OUTDATED), waiting.exclude(OUTDATED)
    return stored, waiting


def _numbers(task: TaskNode, parent: Stream | None, given: Sequence[int]) -> list[int]:
    numbers = list(given)
    if ASSIGN in given:
        stored, waiting = _siblings(task, parent)
        highest = stored.order_by("-number").values_list("number", flat=True)[:1]
        last = max(*given, *highest, waiting.aggregate(highest=Max("highest", default=ASSIGN))["highest"])
        numbers = [(last := last + 1) if each == ASSIGN else each for each in given]
    for number in (min(numbers), max(numbers)):
        if not 0 <= number <= MAX_BIG_INT:
            raise Invalid(f"a stream id is from 0 to {MAX_BIG_INT}, or -1 to have one assigned, not {number}")
    if len(set(numbers)) < len(numbers):
        seen: set[int] = set()
        for number in numbers:
            if number in seen:
                raise NameTaken(f"stream {number} of {task.name} is created twice")
            seen.add(number)
    return numbers


def _check_free(task: TaskNode, parent: Stream | None, numbers: Sequence[int]) -> None:
    """Refuse ids that are taken. Only siblings in the range of the new ids are read, and usually there are none."""
    (stored, waiting), lowest, highest = _siblings(task, parent), min(numbers), max(numbers)
    among = {"number__in": numbers} if len(numbers) <= CHUNK else {"number__range": (lowest, highest)}
    used = set(stored.filter(**among).values_list("number", flat=True))
    used.update(*waiting.filter(lowest__lte=highest, highest__gte=lowest).values_list("numbers", flat=True))
    if taken := used and used.intersection(numbers):
        raise NameTaken(f"stream {_path(parent, min(taken))} of {task.name} already exists")


def _inherited(task: TaskNode, parent: Stream | None) -> dict[str, Value]:
    arguments: dict[str, Value] = {}
    while parent:
        arguments, parent = parent.arguments | arguments, parent.parent
    return {name: text for each in task.line for name, text in each.row.variables.items()} | arguments


def check_new_arguments(task: TaskNode, path: str, arguments: Mapping[str, Value]) -> None:
    _check_prerequisites(task, path, arguments, arguments.keys() & task.row.prerequisites.keys())


def _check_prerequisites(task: TaskNode, path: str, available: Mapping[str, Value], names: Iterable[str]) -> None:
    # The type of an expression is not known yet.
    wanted = {name: "" if "${" in str(available.get(name)) else task.row.prerequisites[name] for name in names}
    try:
        check_prerequisites(wanted, available)
    except Invalid as error:
        raise Invalid(f"stream {path} of {task.name}: {error}") from None

"""What a process instance sees: its variables, and the answers behind the `pipeline` and `datacatalog` objects."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet

from sites.db.chunks import chunks
from workflows.datasets import products
from workflows.errors import Invalid
from workflows.formats import values
from workflows.models import Workflow
from workflows.pipelines import tree
from workflows.pipelines.formats import python2
from workflows.pipelines.formats.expressions import MAX_SECONDS, Budget
from workflows.pipelines.formats.variables import Layer, Scope, typed
from workflows.pipelines.models import OUTDATED, Backlog, Instance, Stream
from workflows.pipelines.scriptlet.datacatalog import DataCatalog
from workflows.pipelines.scriptlet.objects import Pipeline
from workflows.pipelines.scriptlet.spelling import Written, packed, unpack_all

MOST_STREAMS = 200_000


class Context:
    """Of one task. It keeps what it has read, so use it for one batch of instances."""

    def __init__(self, workflow: Workflow) -> None:
        self.workflow = workflow
        self.tree = tree.of(workflow)
        self._streams: dict[int, Stream] = {}
        self._answers: dict[str, Any] = {}

    def load(self, stream_ids: Iterable[int | None]) -> None:
        """With their ancestors."""
        while missing := {each for each in stream_ids if each} - self._streams.keys():
            self._streams |= Stream.objects.defer("earlier", "below").in_bulk(missing)
            stream_ids = [self._streams[each].parent_id for each in missing]

    def line(self, stream_id: int | None) -> list[Stream]:
        """From the top-level stream down to this one."""
        if stream_id is None:
            return []
        self.load([stream_id])
        return [*self.line(self._streams[stream_id].parent_id), self._streams[stream_id]]

    def layers(self, stream_id: int) -> list[Layer]:
        line = self.line(stream_id)
        of_tasks = [Layer(self.tree.tasks[stream.task_id].row.variables, False) for stream in line]
        return of_tasks + [Layer(stream.arguments, True) for stream in line]

    def scope(self, instance: Instance, seconds: float = MAX_SECONDS) -> Scope:
        process = self.tree.processes[instance.process_id]
        own = Layer(process.row.variables, False)
        objects = {
            "pipeline": lambda: Pipeline(
                partial(self.answer, mode=self.line(instance.stream_id)[-1].mode), self.of_script(instance), None
            ),
            "datacatalog": lambda: DataCatalog(self.answer, None),
        }
        budget = Budget(f", in process {process.path} of task {self.tree.top.row}", seconds)
        return Scope([*self.layers(instance.stream_id), own], objects, budget)

    def of_script(self, instance: Instance) -> dict[str, Any]:
        process, mode = self.tree.processes[instance.process_id], self.line(instance.stream_id)[-1].mode
        inherited = {name for layer in self.layers(instance.stream_id) for name in layer.values}
        subtasks = [process.task.subtasks[name].row for name in process.row.creates]
        return {
            "stream": self.answer("stream", instance.stream_id, mode=mode),
            "process": process.name,
            "mode": mode,
            "task_version_path": process.task.version_path,
            "creates": {
                task.name: {
                    name: type for name, type in task.prerequisites.items() if name not in {*inherited, *task.variables}
                }
                for task in subtasks
            },
        }

    def answer(self, question: str, *arguments: Any, mode: str = "PROD") -> Any:
        """`mode` is that of the asker's stream. Nothing is told of the streams of another."""
        if (asked := repr((question, arguments, mode))) not in self._answers:
            self._answers[asked] = self._look_up(question, arguments, mode)
        return self._answers[asked]

    def _look_up(self, question: str, arguments: Sequence[Any], mode: str) -> Any:
        """A scriptlet can ask anything, so nothing is told of another workflow."""
        if question.startswith("catalog."):
            return products.answer(self.workflow.owner, question, *arguments)
        match question, arguments:
            case "stream", [key]:
                if not (found := self._many(self._own.filter(id=_key(key), mode=mode))):
                    raise Invalid("this task has no such stream")
                return found[0]
            case "substreams", [key, str(name)]:
                task = self.tree.tasks[self.answer("stream", key, mode=mode)["task"]["key"]]
                if name not in task.subtasks:
                    raise Invalid(f"task {task.name} has no subtask {values.show(name)}")
                return self._many(self._settled.filter(parent_id=key, task_id=task.subtasks[name].id))
            case "task_streams", [key, number]:
                return self._many(self._settled.filter(task_id=_key(key), number=_key(number), mode=mode))
            case "translate", [str(source), str(filename)]:
                return python2.translate(source, filename=filename)
        raise Invalid(f"{values.show(question)} with these arguments is not a question that the server answers")

    @cached_property
    def _own(self) -> QuerySet[Stream]:
        return Stream.objects.defer("earlier", "below").order_by("number", "id")

    @cached_property
    def _settled(self) -> QuerySet[Stream]:
        """The latest streams, but for those of a fan-out that is only partly stored or partly superseded."""
        unstored = Backlog.objects.filter(parent_id=OuterRef("parent_id"), creator_id=OuterRef("creator_id"))
        return self._own.filter(~Exists(unstored), ~OUTDATED, latest=True)

    def _many(self, streams: QuerySet[Stream]) -> list[dict[str, Any]]:
        found = [each for each in streams[: MOST_STREAMS + 1] if each.task_id in self.tree.tasks]
        if len(found) > MOST_STREAMS:
            raise Invalid(f"there are more than {MOST_STREAMS} such streams")
        return [record for chunk in chunks(found) for record in self._describe(chunk)]

    def _describe(self, streams: Sequence[Stream]) -> list[dict[str, Any]]:
        processes: dict[int, dict[str, Any]] = defaultdict(dict)
        latest = ("job__latest_attempt__execution", "job__latest_attempt__exit_code")
        rows = Instance.objects.filter(stream_id__in=[stream.id for stream in streams])
        for row in rows.values("stream_id", "process_id", "job_id", "status", "execution", "variables", *latest):
            process = self.tree.processes[row["process_id"]]
            # A job's are kept as it wrote them.
            variables = unpack_all(row["variables"]) if process.is_script else _typed(row["variables"])
            processes[row["stream_id"]][process.name] = {
                "key": row["job_id"],
                "status": row["status"],
                "exit_code": row[latest[1]] if row[latest[0]] == row["execution"] else None,
                "execution": row["execution"],
                **_told("variables", variables),
            }
        return [
            {
                "key": stream.id,
                "id": stream.number,
                "path": [int(part) for part in stream.path.split(".")],
                "status": stream.status,
                "execution": stream.execution,
                "task": {
                    "key": (task := self.tree.tasks[stream.task_id].row).id,
                    "name": task.name,
                    "version": task.version,
                },
                "parent": stream.parent_id,
                **_told("arguments", _typed(stream.arguments)),
                "processes": processes[stream.id],
            }
            for stream in streams
        ]


def _typed(texts: Mapping[str, Any]) -> dict[str, Any]:
    return {name: typed(it) if isinstance(it, str) else it for name, it in texts.items()}


def _told(key: str, found: Mapping[str, Any]) -> dict[str, Any]:
    """The spellings go apart, since a scriptlet that was started before an upgrade may know nothing of them."""
    spellings = {name: packed(it) for name, it in found.items() if isinstance(it, Written)}
    return {key: found} | ({"spellings": spellings} if spellings else {})


def _key(value: Any) -> int:
    return values.integer(value, most=values.MAX_BIG_INT)

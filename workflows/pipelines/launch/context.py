"""What a process instance can read: its variables, and the data behind the `pipeline` and `datacatalog` objects."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from django.db.models import Exists, OuterRef, QuerySet

from sites.db.chunks import chunks
from workflows.datasets import products
from workflows.errors import Invalid
from workflows.formats import values
from workflows.models import Workflow
from workflows.pipelines import tree
from workflows.pipelines.formats import python2
from workflows.pipelines.formats.expressions import MAX_SECONDS, Budget
from workflows.pipelines.formats.scalars import typed
from workflows.pipelines.formats.variables import Layer, Scope
from workflows.pipelines.models import OUTDATED, Backlog, Instance, Stream
from workflows.pipelines.scriptlet import Dynamic
from workflows.pipelines.scriptlet.datacatalog import DataCatalog
from workflows.pipelines.scriptlet.objects import Pipeline
from workflows.pipelines.scriptlet.spelling import Written, packed, unpack_all

MOST_STREAMS = 200_000
STREAMS = Stream.objects.defer("earlier", "below").order_by("number", "id")
UNSTORED_SIBLINGS = Exists(Backlog.objects.filter(parent_id=OuterRef("parent_id"), creator_id=OuterRef("creator_id")))
# The latest streams, except those of a fan-out that is only partly stored or partly superseded.
SETTLED = STREAMS.filter(~UNSTORED_SIBLINGS, ~OUTDATED, latest=True)


class Context:
    """Reads one task's streams. It caches what it reads, so use it for only one batch of instances."""

    def __init__(self, workflow: Workflow) -> None:
        self.workflow = workflow
        self.tree = tree.of(workflow)
        self._streams: dict[int, Stream] = {}
        self._answers: dict[str, Dynamic] = {}

    def load(self, stream_ids: Iterable[int | None]) -> None:
        while missing := {each for each in stream_ids if each} - self._streams.keys():
            self._streams |= Stream.objects.defer("earlier", "below").in_bulk(missing)
            stream_ids = [self._streams[each].parent_id for each in missing]

    def line(self, stream_id: int | None) -> list[Stream]:
        """Return the streams from the top-level one down to this one."""
        if stream_id is None:
            return []
        self.load([stream_id])
        return [*self.line(self._streams[stream_id].parent_id), self._streams[stream_id]]

    def layers(self, stream_id: int) -> list[Layer]:
        line = self.line(stream_id)
        of_tasks = [Layer(self.tree.tasks[stream.task_id].row.variables) for stream in line]
        return of_tasks + [Layer(stream.arguments, literal=True) for stream in line]

    def scope(self, instance: Instance, seconds: float = MAX_SECONDS) -> Scope:
        process = self.tree.processes[instance.process_id]

        def pipeline() -> Pipeline:
            ask = partial(self.answer, mode=self.line(instance.stream_id)[-1].mode)
            return Pipeline(ask, self.of_script(instance), None)

        objects = {"pipeline": pipeline, "datacatalog": lambda: DataCatalog(self.answer, None)}
        budget = Budget(f", in process {process.path} of task {self.tree.top.row}", seconds)
        return Scope([*self.layers(instance.stream_id), Layer(process.row.variables)], objects, budget)

    def of_script(self, instance: Instance) -> dict[str, object]:
        process, mode = self.tree.processes[instance.process_id], self.line(instance.stream_id)[-1].mode
        inherited = {name for layer in self.layers(instance.stream_id) for name in layer.values}
        subtasks = [process.task.subtasks[name].row for name in process.row.creates]
        given = {task.name: {*inherited, *task.variables} for task in subtasks}
        return {
            "stream": self.answer("stream", instance.stream_id, mode=mode),
            "process": process.name,
            "mode": mode,
            "task_version_path": process.task.version_path,
            "creates": {
                task.name: {name: kind for name, kind in task.prerequisites.items() if name not in given[task.name]}
                for task in subtasks
            },
        }

    def answer(self, question: str, *arguments: object, mode: str = "PROD") -> Dynamic:
        """Answer a scriptlet's or an expression's question. It sees only streams of its own `mode`."""
        if (asked := repr((question, arguments, mode))) not in self._answers:
            self._answers[asked] = self._look_up(question, arguments, mode)
        return self._answers[asked]

    def _look_up(self, question: str, arguments: Sequence[Dynamic], mode: str) -> Dynamic:
        """A scriptlet can send any question, so no answer may reveal another workflow."""
        if question.startswith("catalog."):
            return products.answer(self.workflow.owner, question, *arguments)
        match question, arguments:
            case "stream", [key]:
                if not (found := self._records(STREAMS.filter(id=_key(key), mode=mode))):
                    raise Invalid("this task has no such stream")
                return found[0]
            case "substreams", [key, str(name)]:
                task = self.tree.tasks[self.answer("stream", key, mode=mode)["task"]["key"]]
                if name not in task.subtasks:
                    raise Invalid(f"task {task.name} has no subtask {values.show(name)}")
                return self._records(SETTLED.filter(parent_id=key, task_id=task.subtasks[name].id))
            case "task_streams", [key, number]:
                return self._records(SETTLED.filter(task_id=_key(key), number=_key(number), mode=mode))
            case "translate", [str(source), str(filename)]:
                return python2.translate(source, filename=filename)
        raise Invalid(f"{values.show(question)} with these arguments is not a question that the server answers")

    def _records(self, streams: QuerySet[Stream]) -> list[dict[str, object]]:
        found = [each for each in streams[: MOST_STREAMS + 1] if each.task_id in self.tree.tasks]
        if len(found) > MOST_STREAMS:
            raise Invalid(f"there are more than {MOST_STREAMS} such streams")
        return [record for chunk in chunks(found) for record in self._describe(chunk)]

    def _describe(self, streams: Sequence[Stream]) -> list[dict[str, object]]:
        processes: dict[int, dict[str, object]] = defaultdict(dict)
        latest = ("job__latest_attempt__execution", "job__latest_attempt__exit_code")
        rows = Instance.objects.filter(stream_id__in=[stream.id for stream in streams])
        for row in rows.values("stream_id", "process_id", "job_id", "status", "execution", "variables", *latest):
            process = self.tree.processes[row["process_id"]]
            # A job's variables are stored as the texts that it wrote.
            variables = unpack_all(row["variables"]) if process.is_script else _typed(row["variables"])
            processes[row["stream_id"]][process.name] = {
                "key": row["job_id"],
                "status": row["status"],
                "exit_code": row[latest[1]] if row[latest[0]] == row["execution"] else None,
                "execution": row["execution"],
                **_with_spellings("variables", variables),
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
                **_with_spellings("arguments", _typed(stream.arguments)),
                "processes": processes[stream.id],
            }
            for stream in streams
        ]


def _typed(texts: Mapping[str, object]) -> dict[str, object]:
    return {name: typed(value) if isinstance(value, str) else value for name, value in texts.items()}


def _with_spellings(key: str, found: Mapping[str, object]) -> dict[str, object]:
    """Put numbers' spellings under a separate key, since a scriptlet started before an upgrade cannot read them."""
    spellings = {name: packed(value) for name, value in found.items() if isinstance(value, Written)}
    return {key: found} | ({"spellings": spellings} if spellings else {})


def _key(value: object) -> int:
    return values.integer(value, most=values.MAX_BIG_INT)

"""The `pipeline` object of scripts and of ${...}, and the streams, process instances and tasks that it leads to."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from datetime import date

from . import Dynamic
from .containers import ArrayList, Bean, HashMap
from .spelling import Written, packed, unpacked

# Called as ask(question, *arguments).
Ask = Callable[..., Dynamic]

ASSIGN_AN_ID = -1
MAX_ID = 2**63 - 1


class PipelineError(Exception):
    """The server or the `pipeline` object refused something. The message is one line, for the user."""


class Pipeline(Bean):
    def __init__(self, ask: Ask, context: dict, effects: dict | None, variables: Mapping | None = None) -> None:
        """Changes are recorded in `effects`. Without it, as in an expression, they are refused."""
        self._ask = ask
        self._context = context
        self._effects = effects
        self._variables = variables or {}
        self._stream = Stream(self, context["stream"])
        self._created: set[tuple[str, int]] = set()
        self._set: dict[str, object] = {}

    def getStream(self) -> int:
        return self._stream.getId()

    def getStreamPath(self) -> str:
        return self._stream.getPath()

    def getCurrentStream(self) -> Stream:
        return self._stream

    def getTask(self) -> str:
        return self._stream.getTask().getName()

    def getTaskVersion(self) -> str:
        return self._stream.getTask().getVersion()

    def getTaskVersionPath(self) -> str:
        return self._context["task_version_path"]

    def getTaskPath(self) -> str:
        return ".".join(part.partition("(")[0] for part in self.getTaskVersionPath().split("/"))

    def getProcess(self) -> str:
        return self._context["process"]

    def getMode(self) -> str:
        return self._context["mode"]

    def getProcessInstance(self, name: str) -> ProcessInstance:
        return self._stream.getProcessInstance(name)

    def getVariable(self, name: str) -> object:
        return self._set.get(name, self._variables.get(name))

    def setVariable(self, name: str, value: object) -> None:
        effects = self._writable("setVariable")
        self._set[name] = _value(name, value)
        effects.setdefault("variables", {})[name] = packed(self._set[name])

    def createSubstream(self, task: str, id: int, arguments: object = None, /, **more: object) -> None:
        effects = self._writable("createSubstream")
        creates = self._context["creates"]
        if not isinstance(task, str) or task not in creates:
            listed = ", ".join(creates) or "nothing"
            raise PipelineError(f"{self.getProcess()} cannot create {task!r}: its <createsSubtasks> lists {listed}")
        if isinstance(id, bool) or not isinstance(id, int) or not ASSIGN_AN_ID <= id <= MAX_ID:
            raise PipelineError(f"a stream's id is a whole number from 0, or -1 to have one assigned, not {id!r}")
        if (task, id) in self._created:
            raise PipelineError(f"stream {id} of {task} was created already")
        if isinstance(arguments, str) and not more:
            given: str | dict = _value("arguments", arguments)
        elif arguments is None or isinstance(arguments, Mapping):
            given = {name: _argument(name, value) for name, value in {**(arguments or {}), **more}.items()}
            _check_prerequisites(task, creates[task], given)
        else:
            raise PipelineError('give a substream\'s arguments as a string like "a=1,b=2", or as a map and keywords')
        if id != ASSIGN_AN_ID:
            self._created.add((task, id))
        effects.setdefault("substreams", []).append([task, id, given])

    def _writable(self, method: str) -> dict:
        if self._effects is None:
            raise PipelineError(f"only a script can call {method}")
        return self._effects


class Recorded(Bean):
    """An object that the server has described. Two are equal if they stand for the same row."""

    def __init__(self, pipeline: Pipeline, record: dict) -> None:
        self._pipeline = pipeline
        self._record = record

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.getPrimaryKey() == other.getPrimaryKey()

    def __hash__(self) -> int:
        return hash(self.getPrimaryKey())

    def getPrimaryKey(self) -> int:
        return self._record["key"]

    def _value(self, kind: str, name: str) -> object:
        return unpacked(self._record.get("spellings", {}).get(name, self._record[kind].get(name)))

    def _values(self, kind: str) -> dict:
        return {name: self._value(kind, name) for name in self._record[kind]}

    def _streams(self, question: str, argument: object) -> ArrayList:
        records = self._pipeline._ask(question, self.getPrimaryKey(), argument)
        return ArrayList(Stream(self._pipeline, record) for record in records)


class Task(Recorded):
    def __repr__(self) -> str:
        return self.getName()

    def getName(self) -> str:
        return self._record["name"]

    def getVersion(self) -> str:
        return self._record["version"]

    def getStreams(self, id: int) -> ArrayList:
        if not isinstance(id, int) or abs(id) > MAX_ID:
            raise PipelineError(f"a stream's id is a whole number, not {id!r}")
        return self._streams("task_streams", id)


class Executed(Recorded):
    def getStatus(self) -> str:
        return self._record["status"]

    def getExecutionNumber(self) -> int:
        return self._record["execution"]


class Stream(Executed):
    def __repr__(self) -> str:
        return f"{self.getTask()}[{self.getPath()}]"

    def getId(self) -> int:
        return self._record["id"]

    def getIdPath(self) -> ArrayList:
        return ArrayList(self._record["path"])

    def getPath(self) -> str:
        return ".".join(map(str, self._record["path"]))

    def getTask(self) -> Task:
        return Task(self._pipeline, self._record["task"])

    def getVariable(self, name: str) -> object:
        return self._value("arguments", name)

    def getVariables(self) -> HashMap:
        return HashMap(self._values("arguments"))

    def getParentStream(self) -> Stream | None:
        key = self._record["parent"]
        return None if key is None else Stream(self._pipeline, self._pipeline._ask("stream", key))

    def getSubStreams(self, task: str | Task) -> ArrayList:
        return self._streams("substreams", str(task))

    def getProcessInstance(self, name: str) -> ProcessInstance:
        processes = self._record["processes"]
        if name not in processes:
            raise PipelineError(f"{self.getTask()} has no process {name!r}; it has {', '.join(processes)}")
        return ProcessInstance(self, name)

    def getProcessInstances(self) -> ArrayList:
        return ArrayList(ProcessInstance(self, name) for name in self._record["processes"])


class ProcessInstance(Executed):
    def __init__(self, stream: Stream, name: str) -> None:
        super().__init__(stream._pipeline, stream._record["processes"][name])
        self._stream = stream
        self._name = name

    def __repr__(self) -> str:
        return f"{self._stream}.{self._name}"

    def getName(self) -> str:
        return self._name

    def getStream(self) -> Stream:
        return self._stream

    def getExitCode(self) -> int | None:
        return self._record["exit_code"]

    def getVariable(self, name: str) -> object:
        return self._just_set().get(name, self._value("variables", name))

    def getVariables(self) -> HashMap:
        return HashMap({**self._values("variables"), **self._just_set()})

    def _just_set(self) -> dict:
        pipeline = self._pipeline
        return pipeline._set if (self._stream, self._name) == (pipeline._stream, pipeline.getProcess()) else {}


def _value(name: object, value: object) -> Dynamic:
    """Convert a value to one that a variable can hold. Names and texts must be fit for a job's environment."""
    if not isinstance(name, str) or not name or "=" in name or not name.isprintable():
        raise PipelineError(f"{name!r} cannot be the name of a variable")
    if isinstance(value, Written):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if isinstance(value, date):
        return str(value)
    if not isinstance(value, str):
        raise PipelineError(f"{name} must be a number or a string, not {value!r:.60}")
    if "\0" in value or (not value.isascii() and value.encode(errors="replace").decode() != value):
        raise PipelineError(f"{name} holds a NUL, or bytes that are not UTF-8")
    return str(value)


def _argument(name: object, value: object) -> object:
    """Convert a value to a substream's argument, which gets its type from its text."""
    found = packed(_value(name, value))
    return str(value) if isinstance(found, dict) else found


def _check_prerequisites(task: str, prerequisites: dict[str, str], given: Dynamic) -> None:
    for name, kind in prerequisites.items():
        if name not in given:
            raise PipelineError(f"a stream of {task} needs the argument {name}")
        if kind in ("integer", "float") and isinstance(given[name], str):
            try:
                float(given[name])
            except ValueError:
                raise PipelineError(f"{task}'s {name} must be a number, not {given[name]!r:.60}") from None

"""Evaluates a call of a task, up to and including its command."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter

import WDL
from WDL import Env, Expr
from WDL import Value as V

from workflows.wdl import limits, values
from workflows.wdl.evaluator import named_files, runtime
from workflows.wdl.evaluator.conversion import Bindings, decode, encode
from workflows.wdl.evaluator.errors import Failure, about
from workflows.wdl.evaluator.files import Inputs
from workflows.wdl.evaluator.miniwdl import Library, outputs_source
from workflows.wdl.evaluator.program import identifiers
from workflows.wdl.values import JsonDict, Plan, Value

RUNTIME = "runtime."


class Task:
    """What is the same for every call of a task."""

    def __init__(self, task: WDL.Task) -> None:
        self.task = task
        self.declarations = in_order([*(task.inputs or ()), *task.postinputs])
        self.outputs = in_order(task.outputs)
        self.inputs = {each.name for each in task.available_inputs}
        self.outputs_read = {each.name for each in identifiers(decl.expr for decl in task.outputs)}
        self.before_1_2 = task.effective_wdl_version in ("draft-2", "1.0", "1.1")
        self.reads_itself = any(each.name.partition(".")[0] == "task" for each in identifiers([task.command]))
        self.reads_attempt = self.reads_itself and "task.attempt" in str(task.command)
        self.volatile = str(task.meta.get("volatile")).lower() == "true"
        self.outputs_source = outputs_source(task)
        self.for_runtime = self._for_runtime()

    def _for_runtime(self) -> set[str]:
        """Return the declarations that the runtime keys depend on. Any other effect of theirs shows in the command."""
        names = {each.name.partition(".")[0] for each in identifiers(self.task.runtime.values())}
        for decl in reversed(self.declarations):
            if decl.name in names:
                names.update(each.name.partition(".")[0] for each in identifiers([decl.expr]))
        return names - self.outputs_read

    def identity(self, bound: Mapping[str, Value], itself: JsonDict, *more: object) -> str:
        """Return the call's digest for the cache. Resources are left out, unless an output reads them."""
        task = self.task
        read = {key: itself[key] for key in itself if re.search(rf"\btask\s*\.\s*{key}\b", self.outputs_source)}
        kept = {name: value for name, value in bound.items() if name not in self.for_runtime}
        meta = _plain_meta([task.meta, task.parameter_meta])
        parts = [task.effective_wdl_version, task.name, meta, self.outputs_source, read, sorted(kept.items()), *more]
        return hashlib.sha256(json.dumps(parts, ensure_ascii=False).encode()).hexdigest()

    def task_value(self, facts: JsonDict) -> V.Base:
        """Return the value of `task`, which WDL has from 1.2 on."""
        meta = {"meta": _plain_meta(self.task.meta), "parameter_meta": _plain_meta(self.task.parameter_meta)}
        type = self.task.task_runtime_info_struct_type(output_section="return_code" in facts)
        return V.from_json(type, {**facts, **meta})


_tasks: dict[int, Task] = {}


def of(task: WDL.Task) -> Task:
    if id(task) not in _tasks:
        _tasks[id(task)] = Task(task)
    return _tasks[id(task)]


def _plain_meta(value: object) -> object:
    if isinstance(value, dict):
        return {key: _plain_meta(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain_meta(item) for item in value]
    if isinstance(value, Expr.Base):
        return value.literal and value.literal.json
    return value


def in_order(declarations: Sequence[WDL.Decl]) -> list[WDL.Decl]:
    by_name = {decl.name: decl for decl in declarations}
    graph = {
        name: [each.name for each in identifiers([decl.expr]) if each.referee is by_name.get(each.name)]
        for name, decl in by_name.items()
    }
    return [by_name[name] for name in TopologicalSorter(graph).static_order()]


def plan(task: Task, given: Mapping[str, Value], library: Library, inputs: Inputs, name: str, attempt: int) -> Plan:
    """Return what the call's job needs. `given` has the call's inputs, and any `runtime.` keys."""
    env: Bindings = Env.Bindings()
    bound = {}
    inputs.directories.update(path for kind, path in values.paths(list(given.values())) if kind == values.DIRECTORY)
    for decl in task.declarations:
        with about(decl.pos, decl.name):
            bound[decl.name] = _declare(task, decl, given, env, library, inputs)
            env = env.bind(decl.name, decode(bound[decl.name], decl.type))
    settings = _settings(task, given, env, library)
    itself = {} if task.before_1_2 else _facts(task, settings, name, attempt)
    with about(task.task.command.pos, "command"):
        env = env.bind("task", task.task_value(itself)) if task.reads_itself else env
        text = task.task.command.eval(env, library).value.lstrip("\n").rstrip(" \t")
        if len(text) > limits.COMMAND_BYTES:
            raise Failure(f"it is longer than the limit of {limits.COMMAND_BYTES // 10**6} MB; use write_lines()")
        variables = {decl.name: _as_variable(bound[decl.name]) for decl in task.declarations if decl.decor.get("env")}
        if "\0" in text or any("\0" in each for each in variables.values()):
            raise Failure("it holds a NUL character")
        staged, directories = inputs.layout()
        strings = (each for each in values.strings(list(bound.values())) if each != settings["image"])
        paths = named_files.find(text, strings, inputs.referred)
        checks = [settings["return_codes"], settings["fail_on_stderr"]]
        identity = task.identity(bound, itself, text, variables, inputs.written, directories, checks)
    return {
        "command": text,
        "runtime": settings,
        "variables": variables,
        "written": inputs.written,
        "staged": staged,
        "directories": directories,
        "references": inputs.referred,
        "named": paths or [],
        "bindings": {name: value for name, value in bound.items() if name in task.outputs_read},
        "task": itself,
        "consulted": inputs.home.consulted,
        "per_attempt": bool(inputs.home.consulted or directories) or task.reads_attempt,
        "identity": "" if task.volatile or paths is None else identity,
    }


def _declare(
    task: Task, decl: WDL.Decl, given: Mapping[str, Value], env: Bindings, library: Library, inputs: Inputs
) -> Value:
    if decl.name in given:
        return values.with_paths(given[decl.name], inputs.add)
    if decl.expr is None:
        return None

    def settle(kind: str, path: str, optional: bool) -> str | None:
        # Before 1.2 this is how a task names a file that it is going to make.
        if task.before_1_2 and decl.name not in task.inputs and not path.startswith("/"):
            return path
        return inputs.settle(kind, path, optional)

    return encode(decl.expr.eval(env, library), decl.type, settle)


def _settings(task: Task, given: Mapping[str, Value], env: Bindings, library: Library) -> JsonDict:
    settings = dict(runtime.DEFAULTS)
    for key, expression in task.task.runtime.items():
        if key in runtime.KEYS and RUNTIME + key not in given:
            with about(expression.pos, key):
                settings |= runtime.read(key, expression.eval(env, library).json)
    for name, value in given.items():
        if name.startswith(RUNTIME):
            settings |= runtime.read(name.removeprefix(RUNTIME), value)
    return settings


def _facts(task: Task, settings: JsonDict, name: str, attempt: int) -> JsonDict:
    return {
        "name": task.task.name,
        "id": name,
        "container": settings["image"] or None,
        "cpu": settings["cores"],
        "memory": settings["ram_bytes"] or 0,
        "gpu": [str(number) for number in range(settings["gpus"])],
        "fpga": [],
        "disks": {Inputs.directory: settings["disk_bytes"]} if settings["disk_bytes"] else {},
        "attempt": attempt,
    }


def _as_variable(value: Value) -> str:
    plain = values.plain(value)
    return "" if plain is None else plain if isinstance(plain, str) else json.dumps(plain)

"""Evaluates a task's outputs, from the files that its command left in the attempt's directory."""

import json
import posixpath
import re
from collections.abc import Sequence

from WDL import Env, Type
from WDL import Value as V

from workflows.wdl import values
from workflows.wdl.evaluator import tasks
from workflows.wdl.evaluator.conversion import Bindings, decode, encode
from workflows.wdl.evaluator.errors import Failure, about
from workflows.wdl.evaluator.files import NO_SUCH_FILE, Files, Writer, check_path
from workflows.wdl.evaluator.miniwdl import Library
from workflows.wdl.evaluator.program import Program
from workflows.wdl.values import DIRECTORY, FILE, HERE, JsonDict, is_under

MOST_PATTERNS = 1000


class Outputs:
    def __init__(self, program: Program, request: JsonDict) -> None:
        self.program, self.files = program, Files(request["answers"])

    def evaluate(self, item: JsonDict) -> JsonDict:
        """Return the values as they will be in the store, and the files and directories to put there."""
        task = tasks.of(self.program.origins[item["node"]].node.callee)
        made = AttemptFiles(self.files, item)
        library, env, found = made.library(task.task.effective_wdl_version), _environment(task, item), {}
        for decl in task.outputs:
            with about(decl.pos, decl.name):
                assert decl.expr is not None
                value = encode(decl.expr.eval(env, library), decl.type, made.settle)
                env = env.bind(decl.name, decode(value, decl.type))
                self.files.ask(("tree", path) for kind, path in made.paths_in(value) if kind == DIRECTORY)
                found[decl.name] = values.with_paths(value, made.deliver)
        return {
            "outputs": {decl.name: found[decl.name] for decl in task.task.outputs},
            "files": [[source, destination, size] for destination, (source, size) in made.to_deliver.items()],
            "directories": made.directories,
            "missing": [made.relative(path) for path in made.missing],
            "written": made.written,
        }


def _environment(task: tasks.Task, item: JsonDict) -> Bindings:
    text = json.dumps([item["bindings"], item["task"]]).replace(HERE, json.dumps(item["directory"])[1:-1])
    bindings, itself = json.loads(text)
    env: Bindings = Env.Bindings()
    for decl in (each for each in task.declarations if each.name in bindings):
        env = env.bind(decl.name, decode(bindings[decl.name], decl.type))
    if not task.before_1_2 and any(name.partition(".")[0] == "task" for name in task.outputs_read):
        env = env.bind("task", task.task_value(itself | {"return_code": item["return_code"]}))
    return env


class AttemptFiles(Writer):
    def __init__(self, files: Files, item: JsonDict) -> None:
        super().__init__(item["directory"])
        self.files, self.item = files, item
        self.directory = f"{item['directory']}/execution"
        self.to_deliver: dict[str, tuple[str, int]] = {}
        self.directories: list[str] = []
        self.missing: dict[str, None] = {}

    def library(self, version: str) -> Library:
        library = Library(version, self)
        library.add("stdout", [], Type.File(), lambda: V.File(self.item["stdout"]))
        library.add("stderr", [], Type.File(), lambda: V.File(self.item["stderr"]))
        library.add("glob", [Type.String()], Type.Array(Type.File()), self.glob)
        return library

    def resolve(self, kind: str, path: str) -> str:
        # The command may have got its directory from pwd, with links resolved.
        real, given = self.item["real_directory"], self.item["directory"]
        path = posixpath.normpath(posixpath.join(self.directory, check_path(path)))
        return given + path.removeprefix(real) if is_under(path, real) else path

    def relative(self, path: str) -> str:
        return path.removeprefix(f"{self.directory}/")

    def settle(self, kind: str, path: str, optional: bool) -> str | None:
        if optional and not path:
            return None
        if (path := self.resolve(kind, path)) in self.written:
            return path
        if (error := self.files.lacks(kind, path)) == NO_SUCH_FILE:
            if optional:
                return None
            self.missing[path] = None
        elif error:
            raise Failure(f"{self.relative(path)}: {error}")
        return path

    def read(self, path: str) -> str:
        path = self.resolve(FILE, path)
        return self.written[path] if path in self.written else self.files.text(path)

    def size(self, paths: list[tuple[str, str]]) -> int:
        own, others = self.split_written([(kind, self.resolve(kind, path)) for kind, path in paths])
        return own + self.files.size([(kind, path) for kind, path in others if path not in self.missing])

    def glob(self, pattern: V.Base) -> V.Base:
        patterns = _without_braces(check_path(pattern.value))
        [answer] = self.files.ask([("glob", self.directory, self.item["locale"], *patterns)])
        if "error" in answer:
            raise Failure(f"glob({pattern.value}): {answer['error']}")
        return V.Array(Type.File(), [V.File(self.resolve(FILE, name)) for name in answer["names"]])

    def paths_in(self, value: values.Value) -> list[tuple[str, str]]:
        return [each for each in values.paths(value) if each[1] not in self.missing and not self._is_reference(each[1])]

    def deliver(self, kind: str, path: str) -> str:
        """Plan the delivery of a file or directory, and return its path in the store."""
        if self._is_reference(path):
            return path
        destination = self._destination(path)
        if path in self.written:
            self.to_deliver[destination] = (path, len(self.written[path].encode()))
        elif path not in self.missing and kind == FILE:
            self.to_deliver[destination] = (path, self.files.size([(FILE, path)]))
        elif path not in self.missing:
            self.directories.append(destination)
            for each, name, size in self.files.tree(path):
                if each == FILE:
                    self.to_deliver[f"{destination}/{name}"] = (f"{path}/{name}", size)
                else:
                    self.directories.append(f"{destination}/{name}")
        return destination

    def _is_reference(self, path: str) -> bool:
        return any(is_under(path, each) for each in self.item["references"])

    def _destination(self, path: str) -> str:
        top, destination = self.item["directory"], self.item["destination"]
        if stream := next((name for name in ("stdout", "stderr") if path == self.item[name]), None):
            return f"{destination}/{stream}"
        if is_under(path, top) and path != top:
            return destination + path.removeprefix(top)
        if self.item["contained"] or is_under(top, path):
            raise Failure(f"{path} lies outside the call's directory")
        return f"{destination}/outside{path}"


def _without_braces(pattern: str) -> Sequence[str]:
    """Expand {a,b} as bash does. The shell at the site expands the rest of the pattern."""
    patterns = [pattern]
    while any(found := [re.search(r"(?<!\\)\{([^{}]*,[^{}]*)\}", each) for each in patterns]):
        patterns = [
            each[: braces.start()] + choice + each[braces.end() :] if braces else each
            for each, braces in zip(patterns, found, strict=True)
            for choice in (braces[1].split(",") if braces else [""])
        ]
        if len(patterns) > MOST_PATTERNS:
            raise Failure(f"the braces in {pattern} make more than {MOST_PATTERNS} patterns")
    return list(dict.fromkeys(patterns))

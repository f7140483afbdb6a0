"""Evaluates a workflow's declarations, sections and calls."""

from typing import Any

import WDL
from WDL import Env, Type
from WDL import Value as V

from workflows.wdl import limits, values
from workflows.wdl.evaluator import tasks
from workflows.wdl.evaluator.conversion import Bindings, decode, encode
from workflows.wdl.evaluator.errors import LimitExceeded, NeedsAnswers, about
from workflows.wdl.evaluator.files import Files, Home, Inputs
from workflows.wdl.evaluator.miniwdl import Library
from workflows.wdl.evaluator.program import Origin, Program
from workflows.wdl.values import FILE, JsonDict, Value


class Nodes:
    """Serves one request. Its items name their values by number, so that shards share those of their parents."""

    def __init__(self, program: Program, request: JsonDict) -> None:
        self.program, self.request = program, request
        self.home = Home(Files(request["answers"]), request["bases"], request["store"])
        self.decoded: dict[int, V.Base] = {}
        self.libraries: dict[tuple[str, bool], Library] = {}
        # The nodes of which a shard has had to ask about files.
        self.asking: set[str] = set()

    def evaluate(self, item: JsonDict) -> JsonDict:
        """Return a declaration's value, a section's items, a sub-workflow's inputs, or a call's plan."""
        if item["node"] in self.asking:
            # The node's other shards would get as far, only to ask the same about their own files.
            own = (self.request["values"][number] for number in item["values"].values())
            self.home.files.look(value[FILE] for value in own if isinstance(value, dict) and FILE in value)
        try:
            return self._evaluate_item(item)
        except NeedsAnswers as needs:
            if all(word == "look" for word, *_ in needs.questions):
                self.asking.add(item["node"])
            raise

    def _evaluate_item(self, item: JsonDict) -> JsonDict:
        origin = self.program.origins[item["node"]]
        node, self.home.written, self.home.consulted = origin.node, {}, {}
        with about(node.pos, getattr(node, "name", "scatter" if isinstance(node, WDL.Scatter) else "if")):
            env: Bindings = Env.Bindings()
            for identifier, (name, type) in origin.reads.items():
                env = env.bind(identifier, self._value(item["values"][name], type))
            result = self._evaluate(origin, item, env)
        return result | {"written": self.home.written}

    def _evaluate(self, origin: Origin, item: JsonDict, env: Bindings) -> JsonDict:
        node, library = origin.node, self._library(origin.workflow, self.home)
        if isinstance(node, WDL.Decl):
            settle = self.home.require if origin.is_output else self.home.settle
            return {"value": encode(node.expr.eval(env, library), node.type, settle) if node.expr else None}
        if isinstance(node, WDL.Conditional):
            return {"value": [None] if node.expr.eval(env, library).coerce(Type.Boolean()).value else []}
        if isinstance(node, WDL.Scatter):
            array = node.expr.eval(env, library).coerce(node.expr.type.copy(optional=False))
            if len(array.value) > limits.SHARDS:
                raise LimitExceeded(f"it would have {len(array.value):,} shards; the limit is {limits.SHARDS:,}")
            return {"value": encode(array, node.expr.type)}
        given = self._inputs(node, env, library) | self.request["overrides"].get(item["node"], {})
        if isinstance(node.callee, WDL.Workflow):
            return {"value": [given]}
        inputs = Inputs(self.home, self.request["references"])
        library = self._library(node.callee, inputs)
        plan = tasks.plan(tasks.of(node.callee), given, library, inputs, item["name"], item["attempt"])
        return {"inputs": given, "plan": plan}

    def _inputs(self, call: Any, env: Bindings, library: Library) -> dict[str, Value]:
        given, declared = {}, _declarations(call.callee)
        for name, expression in call.inputs.items():
            with about(expression.pos, f"{call.name}.{name}"):
                decl, value = declared[name], expression.eval(env, library)
                # For an input that cannot be null, null means its default.
                if not (isinstance(value, V.Null) and decl.expr and not decl.type.optional):
                    given[name] = encode(value, decl.type, self.home.settle)
        return given

    def _value(self, number: int, type: Type.Base) -> V.Base:
        if number not in self.decoded:
            value = self.request["values"][number]
            self.home.known.update(path for _, path in values.paths(value))
            self.decoded[number] = decode(value, type)
        return self.decoded[number]

    def _library(self, owner: WDL.Workflow | WDL.Task, surroundings: Home | Inputs) -> Library:
        """Return a cached library, since making one takes longer than most evaluations."""
        key = (owner.effective_wdl_version, surroundings is self.home)
        if key not in self.libraries:
            self.libraries[key] = Library(key[0], surroundings)
        self.libraries[key].surroundings = surroundings
        return self.libraries[key]


def _declarations(callee: WDL.Workflow | WDL.Task) -> dict[str, WDL.Decl]:
    others = callee.postinputs if isinstance(callee, WDL.Task) else callee.body
    return {each.name: each for each in [*(callee.inputs or ()), *others] if isinstance(each, WDL.Decl)}

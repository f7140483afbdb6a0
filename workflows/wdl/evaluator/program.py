"""Turns a parsed document into its nodes by id, and into the outline that ../graph/outline.py describes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import WDL
from WDL import Expr, Type

from workflows.wdl import limits
from workflows.wdl.evaluator import documents, runtime
from workflows.wdl.evaluator.errors import Failure, placed
from workflows.wdl.values import JsonDict


@dataclass
class Origin:
    """The miniwdl node behind a node of the outline."""

    node: Any
    workflow: WDL.Workflow | WDL.Task
    # For each identifier in its expressions: the name that its value has in the outline, and its type.
    reads: dict[str, tuple[str, Type.Base]]
    is_output: bool = False


class Program:
    def __init__(self, main: str, files: Mapping[str, str], task: str = "") -> None:
        """`task` chooses among the tasks of a file that has no workflow."""
        self.document, self.warnings = documents.load(main, files)
        self.main, self.origins = main, dict[str, Origin]()
        tasks = self.document.tasks
        chosen = [each for each in tasks if each.name == task or len(tasks) == 1]
        self.top: Any = self.document.workflow or next(iter(chosen), None)
        # For each call, the runtime keys that may give it an image.
        self.images: dict[str, list[str]] = {}
        self.outline = self._outline() if self.top else None
        self.warnings = list(dict.fromkeys(self.warnings))

    def require_top(self) -> Any:
        if not self.top:
            names = ", ".join(each.name for each in self.document.tasks)
            hint = f"; to run one of its tasks ({names}), give an input of that task" if names else ""
            raise placed(self.main, f"there is no workflow in it{hint}")
        return self.top

    def _outline(self) -> JsonDict:
        top = self.top
        if isinstance(top, WDL.Workflow):
            return {"name": top.name, **self._workflow(top, ""), "images": self.images}
        call = WDL.Call(top.pos, [top.name], None, {})
        call.callee = top
        outputs = [[decl.name, f"{top.name}.{decl.name}"] for decl in top.outputs]
        return {"name": top.name, "body": self._body([call], top, ""), "outputs": outputs, "images": self.images}

    def _workflow(self, workflow: WDL.Workflow, prefix: str) -> JsonDict:
        nodes = [*(workflow.inputs or ()), *workflow.body, *(workflow.outputs or ())]
        mark = "" if workflow.outputs is None else ">"
        outputs = [[each.name, mark + each.name] for each in workflow.effective_outputs]
        return {"body": self._body(nodes, workflow, prefix), "outputs": outputs}

    def _body(
        self, nodes: Sequence[WDL.WorkflowNode], workflow: WDL.Workflow | WDL.Task, prefix: str
    ) -> list[JsonDict]:
        return [self._node(node, workflow, prefix) for node in nodes]

    def _node(self, node: Any, workflow: WDL.Workflow | WDL.Task, prefix: str) -> JsonDict:
        if len(self.origins) >= limits.NODES:
            raise Failure(f"it has more than the limit of {limits.NODES:,} declarations, calls and sections")
        outputs = {id(decl) for decl in workflow.outputs or ()}
        expressions = node.inputs.values() if isinstance(node, WDL.Call) else [node.expr]
        reads = {
            each.name: (">" * (id(each.referee) in outputs) + each.name, each.type) for each in identifiers(expressions)
        }
        found: JsonDict = {"file": node.pos.abspath, "line": node.pos.line}
        needs = [name for name, _ in reads.values()]
        if isinstance(node, WDL.Decl):
            is_input = any(node is each for each in workflow.inputs or ())
            kind = "output" if id(node) in outputs else "input" if is_input else "declaration"
            found |= {"kind": kind, "name": ">" * (kind == "output") + node.name, "text": f"{node.type} {node.name}"}
        elif isinstance(node, WDL.Call):
            found |= self._call(node, prefix)
            needs += node.after
        else:
            variable = node.variable if isinstance(node, WDL.Scatter) else ""
            kind = "scatter" if variable else "if"
            found |= {
                "kind": kind,
                "name": f"{kind}-{node.pos.line}-{node.pos.column}",
                "text": f"{kind} ({f'{variable} in ' if variable else ''}{str(node.expr)[:200]})",
                "variable": variable,
                "body": self._body(node.body, workflow, prefix),
            }
        self.origins[prefix + found["name"]] = Origin(node, workflow, reads, found["kind"] == "output")
        return found | {"id": prefix + found["name"], "needs": list(dict.fromkeys(needs))}

    def _call(self, call: WDL.Call, prefix: str) -> JsonDict:
        callee: Any = call.callee
        if isinstance(call, WDL.CallTry):
            raise placed(call.pos, f"{call.name}: call? is not supported; use returnCodes, or bless the call")
        common = {"name": call.name, "text": ".".join(call.callee_id)}
        if isinstance(callee, WDL.Workflow):
            return common | {"kind": "workflow"} | self._workflow(callee, f"{prefix}{call.name}.")
        if ignored := sorted(callee.runtime.keys() - runtime.KEYS):
            self.warnings.append(str(placed(callee.pos, f"{callee.name}: runtime keys ignored: {', '.join(ignored)}")))
        literals = {key: callee.runtime[key].literal for key in sorted(callee.runtime.keys() & runtime.IMAGE_KEYS)}
        if keys := [key for key, literal in literals.items() if literal is None or literal.json not in ("", "*")]:
            self.images[prefix + call.name] = keys
        return common | {"kind": "call", "outputs": [[decl.name, decl.name] for decl in callee.outputs]}


def identifiers(expressions: Iterable[Any]) -> Iterator[Expr.Ident]:
    for expression in expressions:
        if isinstance(expression, Expr.Ident):
            yield expression
        elif expression is not None:
            yield from identifiers(expression.children)

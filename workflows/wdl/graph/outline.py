"""A run's static graph. The evaluator builds it once, and the server knows the WDL only through it.

Nodes need and give values by these names:

    x          a declaration, an input or a scatter's variable
    t, t.out   that a call has finished, and one of its outputs
    >x         one of the workflow's outputs
    (t)        the items of a section, one for each of its scopes; for a sub-workflow, its inputs
    (t)*       that all of that section's scopes have ended
    *          that this scope has ended: everything in it has finished

Outside a section, a name that is given inside it stands for the gathered value.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from workflows.wdl.models import Run
from workflows.wdl.values import JsonDict

END = "*"
CALL, WORKFLOW, SCATTER, IF = "call", "workflow", "scatter", "if"
MOST_KEPT = 50


@dataclass(eq=False)
class Node:
    # The node's name, after the names of the enclosing sub-workflow calls, joined by dots.
    id: str
    name: str
    # input, declaration, output, call, workflow, scatter or if. The top is a workflow with an empty id.
    kind: str
    # The declaration, the callee or the section's head, for people.
    text: str = ""
    file: str = ""
    line: int = 0
    variable: str = ""
    needs: list[str] = field(default_factory=list)
    # For a call or a workflow: each output's name inside it, by the output's own name.
    outputs: dict[str, str] = field(default_factory=dict)
    body: "list[Node] | None" = None
    parent: "Node | None" = None

    # The rest is for nodes with a body.
    # The names that its scopes hold themselves, and do not find further out.
    holds: set[str] = field(default_factory=set)
    # The names from further out that the body needs, at any depth.
    uses: set[str] = field(default_factory=set)
    # What is gathered from its scopes: the name inside, by the name outside.
    exports: dict[str, str] = field(default_factory=dict)
    # The names that one of its scopes must have in order to end.
    ends_with: set[str] = field(default_factory=set)

    @property
    def value(self) -> str:
        """The name under which the result of the node's evaluation is stored."""
        return self.name if self.body is None else f"({self.name})"

    @property
    def gives(self) -> list[str]:
        if self.body is not None:
            return [self.value, *self.exports]
        return [self.name, *(f"{self.name}.{output}" for output in self.outputs)]

    def walk(self) -> Iterator["Node"]:
        yield self
        for node in self.body or ():
            yield from node.walk()


class Outline:
    def __init__(self, stored: JsonDict) -> None:
        self.top = _read({"id": "", "name": stored["name"], "kind": WORKFLOW, **stored})
        _link(self.top, Counter())
        self.nodes = {node.id: node for node in self.top.walk()}


_outlines: dict[str, Outline] = {}


def of(run: Run) -> Outline:
    if (outline := _outlines.get(run.program)) is None:
        if len(_outlines) > MOST_KEPT:
            _outlines.clear()
        outline = _outlines[run.program] = Outline(run.outline)
    return outline


def _read(stored: JsonDict, parent: Node | None = None) -> Node:
    plain = {key: stored[key] for key in ("id", "name", "kind", "text", "file", "line", "variable") if key in stored}
    node = Node(**plain, needs=stored.get("needs", []), outputs=dict(stored.get("outputs", ())), parent=parent)
    if "body" in stored:
        node.body = [_read(each, node) for each in stored["body"]]
    return node


def _needs_within(node: Node) -> Counter[str]:
    needs: Counter[str] = Counter()
    for each in node.body or ():
        needs.update(each.needs)
        if each.kind in (SCATTER, IF):
            needs.update(_needs_within(each))
    return needs


def _link(node: Node, in_workflow: Counter[str]) -> set[str]:
    """Fill in the fields that follow from the needs, and return every name that may be gathered from the node."""
    within = _needs_within(node)
    if node.kind == WORKFLOW:
        in_workflow = within + Counter(node.outputs.values())
    inner: set[str] = set()
    for each in node.body or ():
        inner.update(each.gives if each.body is None else _link(each, in_workflow))
        node.holds.update(each.gives)
        node.ends_with.add(each.name if each.body is None else each.value + END)
    node.holds |= {END, node.variable}
    node.exports = {node.value + END: END}
    if node.kind == WORKFLOW:
        node.ends_with.update(node.outputs.values())
        offered = {node.name: END} | {f"{node.name}.{name}": inside for name, inside in node.outputs.items()}
        node.exports |= offered
        return set(offered)
    node.uses = within.keys() - inner - _variables(node)
    # Only names that are needed outside are gathered, since each one costs time.
    node.exports |= {name: name for name in sorted(inner) if in_workflow[name] > within[name]}
    return inner


def _variables(node: Node) -> set[str]:
    return {node.variable}.union(*(_variables(each) for each in node.body or () if each.kind in (SCATTER, IF)))

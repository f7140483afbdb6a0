"""A run's graph: which calls and sections wait for which, and where their boxes go on a page."""

from functools import lru_cache
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from workflows.wdl.graph.outline import CALL, WORKFLOW, Node, Outline
from workflows.web.plots.drawing import HEIGHT, MIN_WIDTH, Box, Canvas, blank_label, graphviz, sized, text_width

MAX_NODES = 200
MAX_EDGES = 400
# Graphviz takes seconds to curve more edges.
CURVED_EDGES = 250
# In pixels.
TITLE_HEIGHT = 30
TITLE_LETTER_WIDTH = 7.6
MIN_TITLE_WIDTH = 150
STYLE = {"strict": False, "compound": "true", "labeljust": "l", "nodesep": 0.25, "ranksep": 0.4, "newrank": "true"}


class Flow:
    """The waits between a run's calls and sections, with the declarations between them left out."""

    def __init__(self, top: Node) -> None:
        nodes = list(top.walk())[1:]
        # The calls and the nodes that contain one, in the order of the file.
        self.shown = [node for node in nodes if any(each.kind == CALL for each in node.walk())]
        shown, self._named = set(self.shown), {(_workflow_of(node), node.name): node for node in nodes}
        givers = {node: self._givers(node, shown) for node in nodes}
        found: dict[Node, dict[Node, None]] = {}
        for node in TopologicalSorter(givers).static_order():
            found[node] = {up: None for giver in givers[node] for up in ([giver] if giver in shown else found[giver])}
        # For each shown node, the shown nodes whose results it needs.
        self.upstream = {node: list(found[node]) for node in self.shown}

    def downstream(self, node: Node) -> list[Node]:
        return [each for each in self.shown if node in self.upstream[each]]

    def _givers(self, node: Node, shown: set[Node]) -> list[Node]:
        """Return the nodes whose values this one needs. An arrow for a scatter's variable goes to the whole scatter."""
        workflow = _workflow_of(node)
        named = (self._named.get((workflow, name.partition(".")[0])) for name in node.needs)
        givers = [each for each in named if each and each is not node]
        if node.parent and node.parent is not workflow and node.parent not in shown:
            givers.append(node.parent)
        return givers


class Drawing(NamedTuple):
    width: int
    height: int
    sections: list[Box[Node]]
    calls: list[Box[Node]]
    arrows: list[str]


@lru_cache(maxsize=64)
def flow_of(outline: Outline) -> Flow:
    return Flow(outline.top)


@lru_cache(maxsize=64)
def draw(outline: Outline) -> Drawing | None:
    """Lay out the graph, or return None if it has no calls or is too large to read. Graphviz is given only sizes."""
    flow = flow_of(outline)
    edges = [(tail, head) for head, tails in flow.upstream.items() for tail in tails]
    if not flow.shown or len(flow.shown) > MAX_NODES or len(edges) > MAX_EDGES:
        return None
    numbers = {node: number for number, node in enumerate(flow.shown)}
    with graphviz(splines="spline" if len(edges) <= CURVED_EDGES else "line", nslimit=5, mclimit=0.5, **STYLE) as dot:
        boxes: dict[Node | None, Any] = {outline.top: dot}
        for node, number in numbers.items():
            if node.kind == CALL:
                boxes[node.parent].add_node(number, **sized(_width(node), HEIGHT))
            else:
                width = max(text_width(title(node), TITLE_LETTER_WIDTH), MIN_TITLE_WIDTH)
                label = blank_label(width, TITLE_HEIGHT)
                boxes[node] = boxes[node.parent].add_subgraph(name=f"cluster_{number}", margin=12, **label)
        ends = [(numbers[_last_call(tail, flow)], numbers[_first_call(head, flow)]) for tail, head in edges]
        for key, (tail, head) in enumerate(edges):
            # Graphviz joins only nodes, and cuts the arrow short at a box that it is told of.
            cut = {end: f"cluster_{numbers[at]}" for end, at in [("ltail", tail), ("lhead", head)] if at.kind != CALL}
            dot.add_edge(*ends[key], key=key, **cut)
        canvas = Canvas(dot)
        sections = [Box(node, *canvas.around(boxes[node])) for node in numbers if node.kind != CALL]
        nodes = {node: dot.get_node(number) for node, number in numbers.items() if node.kind == CALL}
        calls = [canvas.box(call, node, _width(call), HEIGHT) for call, node in nodes.items()]
        arrows = [canvas.path(dot.get_edge(*pair, key)) for key, pair in enumerate(ends)]
        return Drawing(canvas.width, canvas.height, sections, calls, arrows)


def title(node: Node) -> str:
    return node.name if node.kind in (CALL, "workflow") else node.text


def _width(call: Node) -> int:
    return max(MIN_WIDTH, round(text_width(call.name)) + 28)


def _first_call(node: Node, flow: Flow) -> Node:
    """Return a call inside the node that waits for nothing else inside it."""
    inside = [each for each in node.walk() if each in flow.upstream]
    calls, among = [each for each in inside if each.kind == CALL], set(inside)
    return next((call for call in calls if among.isdisjoint(flow.upstream[call])), calls[0])


def _last_call(node: Node, flow: Flow) -> Node:
    """Return a call inside the node for which nothing else inside it waits."""
    inside = [each for each in node.walk() if each in flow.upstream]
    calls = [each for each in inside if each.kind == CALL]
    awaited = {giver for each in inside for giver in flow.upstream[each]}
    return next((call for call in reversed(calls) if call not in awaited), calls[-1])


def _workflow_of(node: Node) -> Node:
    assert node.parent
    return node.parent if node.parent.kind == WORKFLOW else _workflow_of(node.parent)


def enclosing(node: Node) -> list[Node]:
    """Return the sections and sub-workflows around the node, the outermost first."""
    return [*enclosing(node.parent), node.parent] if node.parent and node.parent.parent else []

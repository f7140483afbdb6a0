"""Lays out dependency graphs. Graphviz is given only the boxes' sizes, so no user's text reaches it."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import pairwise
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from workflows.reports.breakdowns import Part
from workflows.reports.graph import Graph

if TYPE_CHECKING:
    from pygraphviz import AGraph, Edge, Node

N = TypeVar("N")
# In pixels, which are Graphviz's points.
HEIGHT = 58
MIN_WIDTH = 172
LONGEST_LABEL = 36
GATE = (74, 24)
MARGIN = 14
# Graphviz keeps its state in globals.
_graphviz = threading.Lock()


class Box(NamedTuple, Generic[N]):
    node: N
    x: int
    y: int
    width: int
    height: int
    label: str = ""


class Arrow(NamedTuple):
    path: str
    by_phase: bool


class Drawing(NamedTuple):
    width: int
    height: int
    # A box without a node is the gate through which a phase begins.
    boxes: list[Box[Part | None]]
    arrows: list[Arrow]


@contextmanager
def graphviz(**attributes: object) -> Iterator["AGraph"]:
    """Yield an empty directed graph, with the lock held."""
    # Loading Graphviz takes a while, and most processes never need it.
    import pygraphviz

    with _graphviz, closing(pygraphviz.AGraph(directed=True, **attributes)) as dot:
        yield dot


def text_width(text: str, letter_width: float = 8.4) -> float:
    return min(len(text), LONGEST_LABEL) * letter_width


def sized(width: float, height: float) -> dict[str, object]:
    """Return the attributes of an empty box of this size."""
    return {"label": "", "shape": "box", "fixedsize": "true", "width": width / 72, "height": height / 72}


def blank_label(width: float, height: int) -> dict[str, str]:
    size = f'fixedsize="true" width="{width:.0f}" height="{height}"'
    return {"label": f'<<table border="0" cellspacing="0" cellpadding="0" {size}><tr><td></td></tr></table>>'}


class Canvas:
    """Lays a graph out, and turns Graphviz's positions into those of an SVG."""

    def __init__(self, dot: "AGraph") -> None:
        dot.layout("dot")
        self.left, bottom, right, self.top = map(float, dot.graph_attr["bb"].split(","))
        self.width, self.height = round(right - self.left) + 2 * MARGIN, round(self.top - bottom) + 2 * MARGIN

    def point(self, text: str) -> tuple[int, int]:
        x, y = map(float, text.split(",")[-2:])
        return round(x - self.left) + MARGIN, round(self.top - y) + MARGIN

    def box(self, subject: N, node: "Node", width: float, height: int, label: str = "") -> Box[N]:
        x, y = self.point(node.attr["pos"])
        return Box(subject, round(x - width / 2), round(y - height / 2), round(width), height, label)

    def around(self, cluster: "AGraph") -> tuple[int, int, int, int]:
        """Return the cluster's top left corner, width and height."""
        left, bottom, right, top = cluster.graph_attr["bb"].split(",")
        (x, y), (far_x, far_y) = self.point(f"{left},{top}"), self.point(f"{right},{bottom}")
        return x, y, far_x - x, far_y - y

    def path(self, edge: "Edge") -> str:
        tip, start, *curve = ("{},{}".format(*self.point(each)) for each in edge.attr["pos"].split())
        return f"M{start} C{' '.join(curve)} L{tip}"


def draw(graph: Graph) -> Drawing:
    boxes: list[tuple[str, Part | None, float, int]]
    boxes = [(part.label, part, max(MIN_WIDTH, text_width(part.label) + 28), HEIGHT) for part in graph.nodes]
    edges = dict.fromkeys(sorted(graph.antecedents), False)
    for (_, before), (phase, after) in pairwise(graph.phases.items()):
        gate = len(boxes)
        boxes.append((f"phase {phase}", None, *GATE))
        edges |= {(node, gate): True for node in before if not any(_precedes(node, other, graph) for other in before)}
        edges |= {(gate, node): True for node in after if not any(_precedes(other, node, graph) for other in after)}
    with graphviz(rankdir="LR", nodesep=0.2, ranksep=0.6, nslimit=5, mclimit=0.5) as dot:
        for number, (*_, width, height) in enumerate(boxes):
            dot.add_node(number, **sized(width, height))
        dot.add_edges_from(edges)
        canvas = Canvas(dot)
        placed = [
            canvas.box(part, dot.get_node(number), width, height, label)
            for number, (label, part, width, height) in enumerate(boxes)
        ]
        arrows = [Arrow(canvas.path(dot.get_edge(*edge)), by_phase) for edge, by_phase in edges.items()]
        return Drawing(canvas.width, canvas.height, placed, arrows)


def _precedes(node: int, other: int, graph: Graph) -> bool:
    """Return whether `other` waits for `node`, and not also the reverse. Their arrow then replaces one to a gate."""
    return (node, other) in graph.antecedents and (other, node) not in graph.antecedents

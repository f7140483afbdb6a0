"""Where a graph's boxes and arrows go. Graphviz is given only sizes, so no user's text ever reaches it."""

import threading
from dataclasses import dataclass
from itertools import pairwise

from workflows.breakdowns import Part
from workflows.graph import Graph

# In pixels, which are Graphviz's points.
HEIGHT = 58
LEAST_WIDTH = 172
LETTER_WIDTH = 8.4
LONGEST_LABEL = 36
GATE = (74, 24)
MARGIN = 14
# Graphviz keeps its state in globals.
_graphviz = threading.Lock()


@dataclass(frozen=True)
class Box:
    x: int
    y: int
    width: int
    height: int
    label: str
    # None for the gate through which a phase begins.
    part: Part | None


@dataclass(frozen=True)
class Arrow:
    path: str
    by_phase: bool


@dataclass(frozen=True)
class Drawing:
    width: int
    height: int
    boxes: list[Box]
    arrows: list[Arrow]


def draw(graph: Graph) -> Drawing:
    # Loading Graphviz takes a while, and most processes never need it.
    import pygraphviz

    boxes: list[tuple[str, Part | None, float, int]] = [
        (part.label, part, max(LEAST_WIDTH, min(len(part.label), LONGEST_LABEL) * LETTER_WIDTH + 28), HEIGHT)
        for part in graph.nodes
    ]
    edges = dict.fromkeys(sorted(graph.antecedents), False)
    for (_, before), (phase, after) in pairwise(graph.phases.items()):
        gate = len(boxes)
        boxes.append((f"phase {phase}", None, *GATE))
        edges |= {(node, gate): True for node in before if not _leads_on(node, before, graph)}
        edges |= {(gate, node): True for node in after if not _is_led_to(node, after, graph)}
    with _graphviz:
        dot = pygraphviz.AGraph(directed=True, rankdir="LR", nodesep=0.2, ranksep=0.6, nslimit=5, mclimit=0.5)
        for number, (*_, width, height) in enumerate(boxes):
            dot.add_node(number, label="", shape="box", fixedsize="true", width=width / 72, height=height / 72)
        dot.add_edges_from(edges)
        dot.layout("dot")
        left, bottom, right, top = map(float, dot.graph_attr["bb"].split(","))

        def point(text: str) -> tuple[int, int]:
            x, y = map(float, text.split(",")[-2:])
            return round(x - left) + MARGIN, round(top - y) + MARGIN

        centres = [point(dot.get_node(number).attr["pos"]) for number in range(len(boxes))]
        splines = [[point(each) for each in dot.get_edge(*edge).attr["pos"].split()] for edge in edges]
        dot.close()
    return Drawing(
        round(right - left) + 2 * MARGIN,
        round(top - bottom) + 2 * MARGIN,
        [
            Box(round(x - width / 2), round(y - height / 2), round(width), height, label, part)
            for (x, y), (label, part, width, height) in zip(centres, boxes, strict=True)
        ],
        [Arrow(_path(*spline), by_phase) for spline, by_phase in zip(splines, edges.values(), strict=True)],
    )


def _leads_on(node: int, among: list[int], graph: Graph) -> bool:
    """Then its phase cannot end with it, and an arrow to the next gate would say nothing new."""
    return any((node, other) in graph.antecedents and (other, node) not in graph.antecedents for other in among)


def _is_led_to(node: int, among: list[int], graph: Graph) -> bool:
    return any((other, node) in graph.antecedents and (node, other) not in graph.antecedents for other in among)


def _path(tip: tuple[int, int], start: tuple[int, int], *curve: tuple[int, int]) -> str:
    return "M{},{} C{} L{},{}".format(*start, " ".join(f"{x},{y}" for x, y in curve), *tip)

"""Lays out a task's graph for a page, and writes its dot source."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import lru_cache
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from workflows.pipelines.tree import ProcessNode, TaskNode
from workflows.web.plots.drawing import Box, Canvas, blank_label, graphviz, sized, text_width

MAX_PROCESSES = 300
MAX_EDGES = 600
# Limits on `_span`. Beyond them, Graphviz takes seconds to curve the edges, or to place them at all.
CURVED_SPAN = 600
MAX_SPAN = 6000
# In pixels.
HEIGHT = 46
MIN_WIDTH = 150
TITLE_HEIGHT = 14
CONDITION_HEIGHT = 12
STYLE = {"strict": False, "compound": "true", "newrank": "true", "labeljust": "l", "nodesep": 0.25, "ranksep": 0.22}


class Edge(NamedTuple):
    tail: ProcessNode
    head: ProcessNode
    condition: str = ""
    # A creation edge ends at this subtask's box. Its head only tells Graphviz where that belongs.
    creates: TaskNode | None = None


Part = ProcessNode | TaskNode | Edge


class Arrow(NamedTuple):
    edge: Edge
    path: str
    label_at: tuple[int, int] | None


class Drawing(NamedTuple):
    width: int
    height: int
    subtasks: list[Box[TaskNode]]
    processes: list[Box[ProcessNode]]
    arrows: list[Arrow]


def edges(task: TaskNode) -> list[Edge]:
    """Return the edges that the task's file states, without the implied waits for a subtask's creators."""
    conditions: dict[tuple[ProcessNode, ProcessNode], list[str]] = defaultdict(list)
    for process in task.all_processes():
        for wait in process.waits:
            conditions[wait.process, process].append(wait.status)
    waits = [Edge(*ends, ", ".join(dict.fromkeys(statuses))) for ends, statuses in conditions.items()]
    subtasks = [each for each in task.walk() if each is not task]
    return waits + [Edge(creator, each.in_order[0], creates=each) for each in subtasks for creator in each.creators]


def source(task: TaskNode) -> str:
    """Return the dot source. A name has only letters, digits and _ - . so none can be taken for markup."""

    def look(part: Part) -> Mapping[str, object]:
        if isinstance(part, Edge):
            return {"style": "dashed"} if part.creates else {"label": part.condition, "fontsize": 10}
        if isinstance(part, TaskNode):
            return {"label": part.name, "style": "rounded"}
        return {"label": part.name, "shape": "box", "style": "rounded" if part.is_script else "solid"}

    with graphviz(name=str(task.row), **STYLE) as dot:
        _fill(dot, task, edges(task), look, lambda node: node.path if isinstance(node, ProcessNode) else _dotted(node))
        return dot.to_string()


@lru_cache(maxsize=64)
def draw(task: TaskNode) -> Drawing | None:
    """Lay out the graph, or return None if it is too large to read. Graphviz is given only sizes."""
    processes, links = task.all_processes(), edges(task)
    if len(processes) > MAX_PROCESSES or len(links) > MAX_EDGES or (span := _span(links)) > MAX_SPAN:
        return None
    with graphviz(splines="spline" if span <= CURVED_SPAN else "line", nslimit=5, mclimit=0.5, **STYLE) as dot:
        boxes = _fill(dot, task, links, _blank, lambda node: str(node.id))
        canvas = Canvas(dot)
        placed = [dot.get_edge(edge.tail.id, edge.head.id, key) for key, edge in enumerate(links)]
        arrows = [
            Arrow(edge, canvas.path(arrow), None if edge.creates else canvas.point(arrow.attr["lp"]))
            for edge, arrow in zip(links, placed, strict=True)
        ]
        subtasks = [Box(subtask, *canvas.around(box)) for subtask, box in boxes.items()]
        nodes = [canvas.box(each, dot.get_node(each.id), _width(each), HEIGHT) for each in processes]
        return Drawing(canvas.width, canvas.height, subtasks, nodes, arrows)


def _span(links: list[Edge]) -> int:
    """Return the number of ranks that all edges cross together."""
    tails = defaultdict(list)
    for edge in links:
        tails[edge.head].append(edge.tail)
    ranks: dict[ProcessNode, int] = {}
    for process in TopologicalSorter(tails).static_order():
        ranks[process] = max((ranks[each] + 1 for each in tails[process]), default=0)
    return sum(ranks[edge.head] - ranks[edge.tail] for edge in links)


def _fill(
    dot: Any, top: TaskNode, links: list[Edge], look: Callable[[Part], Mapping[str, object]], name: Callable[..., str]
) -> dict[TaskNode, Any]:
    """Add the task's processes, subtasks and edges to the graph, and return each subtask's cluster."""
    boxes = {top: dot}
    for task in top.walk():
        if task.parent in boxes:
            boxes[task] = boxes[task.parent].add_subgraph(name=f"cluster_{name(task)}", margin=12, **look(task))
        for process in task.processes.values():
            boxes[task].add_node(name(process), **look(process))
    for key, edge in enumerate(links):
        end = {"lhead": f"cluster_{name(edge.creates)}", "minlen": 2} if edge.creates else {}
        dot.add_edge(name(edge.tail), name(edge.head), key=key, **end, **look(edge))
    del boxes[top]
    return boxes


def _dotted(task: TaskNode) -> str:
    return ".".join(each.name for each in task.line[1:])


def _blank(part: Part) -> Mapping[str, object]:
    if isinstance(part, ProcessNode):
        return sized(_width(part), HEIGHT)
    if isinstance(part, TaskNode):
        return blank_label(text_width(part.name), TITLE_HEIGHT)
    return {} if part.creates else blank_label(len(part.condition) * 7 + 8, CONDITION_HEIGHT)


def _width(process: ProcessNode) -> int:
    return max(MIN_WIDTH, round(text_width(process.name)) + 44)

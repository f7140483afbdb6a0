"""A task's graph: where its parts go on a page, and its dot source."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from workflows.pipelines.tree import ProcessNode, TaskNode
from workflows.web.plots.drawing import LETTER_WIDTH, LONGEST_LABEL, Canvas, blank_label, graphviz, sized

MOST_PROCESSES = 300
MOST_EDGES = 600
# Of the ranks that all edges cross together. Graphviz takes seconds to bend more, or to place more.
CURVED_SPAN = 600
MOST_SPAN = 6000
# In pixels.
HEIGHT = 46
LEAST_WIDTH = 150
TITLE_HEIGHT = 14
CONDITION_HEIGHT = 12
STYLE = {"strict": False, "compound": "true", "newrank": "true", "labeljust": "l", "nodesep": 0.25, "ranksep": 0.22}


class Edge(NamedTuple):
    tail: ProcessNode
    head: ProcessNode
    condition: str = ""
    # A creation edge ends at this subtask's box. Its head only tells Graphviz where that belongs.
    creates: TaskNode | None = None


@dataclass(frozen=True)
class Box:
    node: ProcessNode | TaskNode
    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class Arrow:
    edge: Edge
    path: str
    label_at: tuple[int, int] | None


@dataclass(frozen=True)
class Drawing:
    width: int
    height: int
    subtasks: list[Box]
    processes: list[Box]
    arrows: list[Arrow]


def edges(task: TaskNode) -> list[Edge]:
    """Those that the file states. That a wait on a subtask also waits for its creators is left out."""
    conditions: dict[tuple[ProcessNode, ProcessNode], list[str]] = defaultdict(list)
    for process in task.all_processes():
        for wait in process.waits:
            conditions[wait.process, process].append(wait.status)
    return [
        *(Edge(*ends, ", ".join(dict.fromkeys(statuses))) for ends, statuses in conditions.items()),
        *(Edge(it, each.in_order[0], creates=each) for each in task.walk() if each is not task for it in each.creators),
    ]


def source(task: TaskNode) -> str:
    """A name has only letters, digits and _ - . so none can be taken for markup."""

    def look(part: ProcessNode | TaskNode | Edge) -> Mapping[str, object]:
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
    """Nothing if it is too large to read. Graphviz is given only sizes."""
    processes, links = task.all_processes(), edges(task)
    if len(processes) > MOST_PROCESSES or len(links) > MOST_EDGES or (span := _span(links)) > MOST_SPAN:
        return None
    with graphviz(splines="spline" if span <= CURVED_SPAN else "line", nslimit=5, mclimit=0.5, **STYLE) as dot:
        boxes = _fill(dot, task, links, _room_for, lambda node: str(node.id))
        canvas = Canvas(dot)
        arrows = [dot.get_edge(edge.tail.id, edge.head.id, key) for key, edge in enumerate(links)]
        return Drawing(
            canvas.width,
            canvas.height,
            [Box(subtask, *canvas.around(box)) for subtask, box in boxes.items()],
            [Box(it, *canvas.corner(dot.get_node(it.id), _width(it), HEIGHT), _width(it), HEIGHT) for it in processes],
            [
                Arrow(edge, canvas.path(arrow), None if edge.creates else canvas.point(arrow.attr["lp"]))
                for edge, arrow in zip(links, arrows, strict=True)
            ],
        )


def _span(links: list[Edge]) -> int:
    tails = defaultdict(list)
    for edge in links:
        tails[edge.head].append(edge.tail)
    ranks: dict[ProcessNode, int] = {}
    for process in TopologicalSorter(tails).static_order():
        ranks[process] = max((ranks[each] + 1 for each in tails[process]), default=0)
    return sum(ranks[edge.head] - ranks[edge.tail] for edge in links)


def _fill(
    dot: Any, top: TaskNode, links: list[Edge], look: Callable[[Any], Mapping[str, object]], name: Callable[[Any], str]
) -> dict[TaskNode, Any]:
    """Returns each subtask's cluster."""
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


def _room_for(part: ProcessNode | TaskNode | Edge) -> Mapping[str, object]:
    if isinstance(part, ProcessNode):
        return sized(_width(part), HEIGHT)
    if isinstance(part, TaskNode):
        return blank_label(min(len(part.name), LONGEST_LABEL) * LETTER_WIDTH, TITLE_HEIGHT)
    return {} if part.creates else blank_label(len(part.condition) * 7 + 8, CONDITION_HEIGHT)


def _width(process: ProcessNode) -> int:
    return max(LEAST_WIDTH, round(min(len(process.name), LONGEST_LABEL) * LETTER_WIDTH) + 44)

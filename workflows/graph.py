"""Which of a workflow's jobs wait for which, folded until it is small enough to look at."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

from workflows import breakdowns
from workflows.breakdowns import MANY_JOBS, Part
from workflows.models import Barrier, Dependency, Workflow
from workflows.patterns import kind_of
from workflows.summaries import Counts

MAX_NODES = 120
MAX_EDGES = 600
MAX_PHASES = 24
# A graph of more jobs than this is folded by name, unless the viewer asks otherwise.
UNFOLDED_JOBS = 30


@dataclass
class Graph:
    nodes: list[Part] = field(default_factory=list)
    # By the nodes' positions: the second waits for the first.
    antecedents: set[tuple[int, int]] = field(default_factory=set)
    # The nodes of each phase, the lowest first.
    phases: dict[int, list[int]] = field(default_factory=dict)


def by_job(workflow: Workflow) -> Graph | None:
    """Nothing if it would be too large. Jobs of one name are one node, as they are one antecedent."""
    return _by(workflow, "name", lambda name: name)


def by_name(workflow: Workflow) -> Graph | None:
    return _by(workflow, "kind", kind_of)


def by_phase(workflow: Workflow) -> Graph:
    parts = breakdowns.by_phase(workflow, MAX_PHASES)
    return Graph(parts, set(pairwise(range(len(parts)))))


def fitting(workflow: Workflow, wanted: str = "") -> tuple[str, Graph]:
    """The graph with the fold that is wanted or that suits its size, or folded further if need be; and which fold."""
    jobs = workflow.summary.jobs
    wanted = wanted or ("job" if jobs <= UNFOLDED_JOBS else "name" if jobs <= MANY_JOBS else "phase")
    if wanted == "job" and (found := by_job(workflow)):
        return "job", found
    if wanted != "phase" and (found := by_name(workflow)):
        return "name", found
    return "phase", by_phase(workflow)


def _by(workflow: Workflow, filter_name: str, fold: Callable[[str], str]) -> Graph | None:
    graph = Graph()
    positions: dict[tuple[str, int], int] = {}
    awaited = workflow.barriers.filter(kind=Barrier.Kind.JOBS).values_list("subject", flat=True)
    nodes_of: dict[str, tuple[int, ...]] = dict.fromkeys(awaited, ())
    for name, phase, progress in workflow.jobs.order_by("id").values_list("name", "phase", "progress").iterator(10_000):
        if (key := (fold(name), phase)) not in positions:
            if len(positions) == MAX_NODES:
                return None
            positions[key] = len(graph.nodes)
            graph.phases.setdefault(phase, []).append(len(graph.nodes))
            graph.nodes.append(Part(key[0], {filter_name: key[0], "phase": phase}, Counts()))
        graph.nodes[position := positions[key]].counts.progress[progress] += 1
        if name in nodes_of and position not in nodes_of[name]:
            nodes_of[name] += (position,)
    graph.phases = dict(sorted(graph.phases.items()))
    edges = Dependency.objects.filter(barrier__workflow=workflow, barrier__kind=Barrier.Kind.JOBS).order_by()
    for antecedent, name, phase in edges.values_list("barrier__subject", "job__name", "job__phase").iterator(10_000):
        # A job that was added since the first queries has no node.
        if (dependent := positions.get((fold(name), phase))) is not None:
            graph.antecedents.update((each, dependent) for each in nodes_of.get(antecedent, ()))
    return graph if len(graph.antecedents) <= MAX_EDGES else None

"""The graph of a workflow's dependencies, with jobs folded together until it is small enough to draw."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from django.db.models import QuerySet

from sites.db.chunks import chunks, id_chunks
from workflows.formats.patterns import kind_of
from workflows.models import Barrier, Job, Outcome, Workflow
from workflows.reports import breakdowns
from workflows.reports.breakdowns import MANY_JOBS, Part
from workflows.state.summaries import Counts

MAX_NODES = 120
MAX_EDGES = 600
MAX_PHASES = 24
# A graph of more jobs than this is folded by name, unless the viewer asks otherwise.
UNFOLDED_JOBS = 30


@dataclass
class Graph:
    nodes: list[Part] = field(default_factory=list)
    # Pairs of positions in `nodes`, of which the second waits for the first.
    antecedents: set[tuple[int, int]] = field(default_factory=set)
    # The nodes of each phase, the lowest first.
    phases: dict[int, list[int]] = field(default_factory=dict)


def by_job(workflow: Workflow) -> Graph | None:
    """Return a node for each job name, since a name is one antecedent, or None if the graph would be too large."""
    return _by(workflow, "name", lambda name: name)


def by_name(workflow: Workflow) -> Graph | None:
    return _by(workflow, "kind", kind_of)


def fitting(workflow: Workflow, wanted: str = "") -> tuple[str, Graph]:
    """Return a fold and its graph: the wanted one or the default for the size, or a coarser one if too large."""
    jobs = workflow.summary.jobs
    wanted = wanted or ("job" if jobs <= UNFOLDED_JOBS else "name" if jobs <= MANY_JOBS else "phase")
    if wanted == "job" and (found := by_job(workflow)):
        return "job", found
    if wanted != "phase" and (found := by_name(workflow)):
        return "name", found
    parts = breakdowns.by_phase(workflow, MAX_PHASES)
    return "phase", Graph(parts, set(pairwise(range(len(parts)))))


def _by(workflow: Workflow, filter_name: str, fold: Callable[[str], str]) -> Graph | None:
    graph = Graph()
    positions: dict[tuple[str, int], int] = {}
    for name, phase, progress, outcome in _each(workflow.jobs.all(), "name", "phase", "progress", "outcome"):
        if (key := (fold(name), phase)) not in positions:
            if len(positions) == MAX_NODES:
                return None
            positions[key] = len(graph.nodes)
            graph.phases.setdefault(phase, []).append(len(graph.nodes))
            graph.nodes.append(Part(key[0], {filter_name: key[0], "phase": phase}, Counts()))
        graph.nodes[positions[key]].counts.progress[progress] += 1
        graph.nodes[positions[key]].counts.skipped += outcome == Outcome.SKIPPED
    graph.phases = dict(sorted(graph.phases.items()))
    if not workflow.barriers.exists():
        return graph
    fields = ("kind", "subject", "writer__name", "writer__phase")
    waiting = _each(workflow.jobs.all(), "name", "phase", *(f"dependencies__barrier__{each}" for each in fields))
    phases_of: dict[str, list[int]] = {}

    def connect(one: tuple[str, int], other: tuple[str, int]) -> None:
        # A job that was added since the first queries has no node.
        if (first := (fold(one[0]), one[1])) in positions and (second := (fold(other[0]), other[1])) in positions:
            graph.antecedents.add((positions[first], positions[second]))

    for rows in chunks(row for row in waiting if row[2] in (Barrier.Kind.JOBS, Barrier.Kind.OUTPUT)):
        for row in (row for row in rows if row[2] == Barrier.Kind.OUTPUT):
            connect(row[4:], row[:2])
        edges = [row[:4] for row in rows if row[2] == Barrier.Kind.JOBS]
        # Names that the last chunk also waited for are not read again, since a million jobs may wait for one.
        phases_of = {subject: phases_of.get(subject, []) for *_, subject in edges}
        awaited = workflow.jobs.filter(name__in=[name for name, phases in phases_of.items() if not phases])
        for name, phase in awaited.values_list("name", "phase").distinct():
            phases_of[name].append(phase)
        for name, phase, _, subject in edges:
            for each in phases_of[subject]:
                connect((subject, each), (name, phase))
    return graph if len(graph.antecedents) <= MAX_EDGES else None


def _each(jobs: QuerySet[Job], *fields: str) -> Iterator[tuple[Any, ...]]:
    """Yield the rows in chunks. With `iterator()`, MySQL's driver would hold them all in memory."""
    for ids in id_chunks(jobs, 5000):
        yield from Job.objects.filter(id__in=ids).order_by("id").values_list(*fields)

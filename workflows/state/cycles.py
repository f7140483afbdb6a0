"""Refuses jobs that could never start, because they wait for each other by antecedent or by phase."""

from array import array
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import Enum, auto
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from django.db.models import Max, Min

from sites.db.chunks import CHUNK, all_ids, among, chunks, id_chunks
from sites.db.planner import unindexed
from workflows.errors import Invalid
from workflows.formats.spec import JobSpec
from workflows.models import Barrier, Dependency, Job
from workflows.models.choices import FINISHED_JOB

UNSEEN, ON_PATH, FINISHED = range(3)
END = -1


class Direction(Enum):
    """Which way a wait leads, in the order in which the jobs were added. A cycle needs both."""

    TO_OLDER = auto()
    TO_NEWER = auto()


class _Awaited(NamedTuple):
    id: int
    subject: str
    writer_id: int | None


class Graph:
    """A directed graph of numbered nodes. It keeps 16 bytes for an edge, where graphlib would keep objects."""

    def __init__(self, nodes: int) -> None:
        # A node's edges are a linked list: `first` is by node, and `next` and `target` are by edge.
        self.first, self.next, self.target = array("q", [END]) * nodes, array("q"), array("q")
        self.dropped: set[int] = set()

    def add(self, node: int, target: int) -> None:
        self.next.append(self.first[node])
        self.first[node] = len(self.target)
        self.target.append(target)

    def edges(self, node: int) -> Iterator[int]:
        edge = self.first[node]
        while edge != END:
            yield edge
            edge = self.next[edge]

    def walk(self, skip: Sequence[int] = ()) -> Iterator[int | list[tuple[int, int]]]:
        """Yield each node after all its targets, and each cycle as pairs of a node and its edge, depth first.

        The caller must drop one of a cycle's edges before it continues. Edges with a true value in `skip` are ignored.
        """
        marks, current, path = bytearray(len(self.first)), array("q", self.first), array("q")
        for start in (node for node in range(len(marks)) if marks[node] == UNSEEN):
            path.append(start)
            while path:
                marks[here := path[-1]] = ON_PATH
                if (edge := current[here]) == END:
                    marks[path.pop()] = FINISHED
                    yield here
                elif marks[there := self.target[edge]] == FINISHED or edge in self.dropped or (skip and skip[edge]):
                    current[here] = self.next[edge]
                elif marks[there] == UNSEEN:
                    path.append(there)
                else:
                    length = next(n for n, node in enumerate(reversed(path), 1) if node == there)
                    yield (cycle := [(node, current[node]) for node in path[-length:]])
                    cut_at = next(node for node, each in cycle if each in self.dropped)
                    while path[-1] != cut_at:
                        marks[path.pop()] = UNSEEN


def check_added(workflow_id: int, specs: Sequence[JobSpec], joined: Collection[str]) -> None:
    """Check jobs that were just inserted. `joined` are their names that older jobs wait for."""
    if joined and any(spec.antecedents for spec in specs):
        for _ in check_workflow(workflow_id):
            pass
        return
    # No older job waits for a new job that itself waits, so any cycle lies among the new jobs.
    graph: TopologicalSorter[str] = TopologicalSorter()
    waiting = _lowest_waiting(workflow_id, joined)
    for spec in specs:
        for name in spec.antecedents:
            graph.add(spec.name, name)
            waiting[name] = min(spec.phase, waiting.get(name, spec.phase))
    check_graph(graph)
    _check_phases(workflow_id, waiting)


def check_workflow(workflow_id: int) -> Iterator[tuple[int, int]]:
    """Check the whole workflow, and yield the progress: the antecedents read so far, and their total."""
    barriers = Barrier.objects.filter(workflow_id=workflow_id, kind=Barrier.Kind.JOBS)
    done, total = 0, barriers.count()
    directions: set[Direction] = set()
    for chunk in _barrier_chunks(workflow_id, Barrier.Kind.JOBS):
        yield done, total
        done += len(chunk)
        _check_phases(workflow_id, _lowest_waiting(workflow_id, [each.subject for each in chunk]))
        directions |= _directions(workflow_id, chunk)
    if directions == set(Direction):
        yield from _search_for_cycle(workflow_id)


def may_have_cycle(workflow_id: int) -> bool:
    """Return whether the waits for antecedents and writers lead both ways. Unlike a search, this needs no graph."""
    directions: set[Direction] = set()
    for chunk in _barrier_chunks(workflow_id, Barrier.Kind.JOBS, Barrier.Kind.OUTPUT):
        if (directions := directions | _directions(workflow_id, chunk)) == set(Direction):
            return True
    return False


def _barrier_chunks(workflow_id: int, *kinds: Barrier.Kind) -> Iterator[list[_Awaited]]:
    # Only the index that also has `changed` gives a workflow's barriers in the order of their ids.
    for changed in (False, True):
        for ids in id_chunks(
            Barrier.objects.filter(unindexed(kind__in=kinds), workflow_id=workflow_id, changed=changed), CHUNK
        ):
            yield list(map(_Awaited._make, Barrier.objects.filter(among(ids)).values_list(*_Awaited._fields)))


def _directions(workflow_id: int, barriers: Sequence[_Awaited]) -> set[Direction]:
    """Return the directions in which the waits on these barriers may lead."""
    named = Job.objects.filter(workflow_id=workflow_id, name__in=[it.subject for it in barriers if not it.writer_id])
    members = {name: ends for name, *ends in named.values_list("name").annotate(Min("id"), Max("id"))}
    edges = Dependency.objects.filter(among([each.id for each in barriers], "barrier_id")).order_by()
    waiting = {id: ends for id, *ends in edges.values_list("barrier_id").annotate(Min("job_id"), Max("job_id"))}
    found = set()
    for barrier in barriers:
        awaited = [barrier.writer_id] if barrier.writer_id else members.get(barrier.subject)
        if awaited and (waiters := waiting.get(barrier.id)):
            if awaited[0] <= waiters[-1]:
                found.add(Direction.TO_OLDER)
            if awaited[-1] >= waiters[0]:
                found.add(Direction.TO_NEWER)
    return found


def _search_for_cycle(workflow_id: int) -> Iterator[tuple[int, int]]:
    ids = all_ids(Barrier.objects.filter(workflow_id=workflow_id, kind=Barrier.Kind.JOBS).order_by("id"))
    unfinished = Job.objects.filter(workflow_id=workflow_id).exclude(state__in=FINISHED_JOB)
    # A node is a barrier, by its position among the ids.
    graph = Graph(len(ids))
    for done in range(0, len(ids), CHUNK):
        yield done, len(ids)
        chunk = list(ids[done : done + CHUNK])
        names = dict(Barrier.objects.filter(id__in=chunk).values_list("id", "subject"))
        edges: dict[str, list[int]] = {name: [] for name in names.values()}
        members = unfinished.filter(name__in=list(edges))
        for name, barrier_id in members.values_list("name", "dependencies__barrier_id").distinct():
            if barrier_id and barrier_id in ids[(place := bisect_left(ids, barrier_id)) : place + 1]:
                edges[name].append(place)
        for node, barrier_id in enumerate(chunk, done):
            for target in reversed(edges[names[barrier_id]]):
                graph.add(node, target)
    if cycle := next((found for found in graph.walk() if isinstance(found, list)), None):
        subjects = Barrier.objects.values_list("subject", flat=True)
        raise _cycle([subjects.get(id=ids[node]) for node, _ in (*cycle[:8], cycle[0])])


def _lowest_waiting(workflow_id: int, names: Collection[str]) -> dict[str, int]:
    """Return the lowest phase that waits for each antecedent, or nothing if the workflow has only one phase."""
    phases = Job.objects.filter(workflow_id=workflow_id).order_by("phase").values_list("phase", flat=True)
    if not names or phases.first() == phases.last():
        return {}
    edges = Dependency.objects.filter(barrier__workflow_id=workflow_id).exclude(job__state__in=FINISHED_JOB).order_by()
    lowest: dict[str, int] = {}
    for keys in chunks(Barrier.key_of(Barrier.Kind.JOBS, name) for name in names):
        lowest.update(edges.filter(barrier__key__in=keys).values_list("barrier__subject").annotate(Min("job__phase")))
    return lowest


def _check_phases(workflow_id: int, waiting: Mapping[str, int]) -> None:
    for names in chunks(waiting):
        jobs = Job.objects.filter(workflow_id=workflow_id, name__in=names).exclude(state__in=FINISHED_JOB)
        for name, phase in jobs.values_list("name").annotate(Max("phase")):
            check_phase(name, phase, waiting[name])


def check_phase(name: str, phase: int, waiting_phase: int) -> None:
    if phase > waiting_phase:
        raise Invalid(
            f"dependency cycle: a job in phase {waiting_phase} waits for {name},"
            f" whose phase {phase} waits for phase {waiting_phase}"
        )


def check_graph(graph: TopologicalSorter[str]) -> None:
    try:
        graph.prepare()
    except CycleError as error:
        raise _cycle(error.args[1][::-1]) from None


def _cycle(names: Sequence[str]) -> Invalid:
    shown = names if len(names) <= 8 else [*names[:6], "...", names[-1]]
    return Invalid(f"dependency cycle: {' waits for '.join(shown)}")

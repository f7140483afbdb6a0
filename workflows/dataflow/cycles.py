"""Gives up those waits for a writer that would never end. Call these under the workflow's lock.

Antecedents that put the reader first win. Where only files are at odds, the job that was added first runs first.
"""

from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from sites.db.bulk import delete_rows
from sites.db.chunks import all_ids, chunks
from transfers.models import path_of
from workflows.models import Barrier, Dependency, Job, Workflow
from workflows.state import dependencies
from workflows.state.states import Change

UNSEEN, ON_THE_WAY, CLEARED = range(3)
END = -1


class Graph:
    """Who waits for whom among some jobs, in a few bytes for each edge.

    A node is a job, by its place among the ids, or after those an antecedent's name, which waits for its jobs.
    """

    def __init__(self, workflow_id: int, job_ids: Sequence[int]) -> None:
        self.job_ids = job_ids
        # Each node's first edge, and each edge's successor from the same node.
        self.first, self.next = array("q", [END]) * len(job_ids), array("q")
        # What an edge leads to, and the id of its Dependency if that is a wait for a writer.
        self.awaited, self.dependency = array("q"), array("q")
        self.given_up: set[int] = set()
        self._read(workflow_id)

    def _read(self, workflow_id: int) -> None:
        names: dict[str, int] = {}
        fields = ("id", "job_id", "barrier__writer_id", "barrier__kind", "barrier__subject")
        for ids in chunks(self.job_ids):
            for id, job_id, writer_id, kind, name in (
                Dependency.objects.filter(job_id__in=ids).order_by().values_list(*fields)
            ):
                if writer_id:
                    self._add(self._place(job_id), self._place(writer_id), id)
                elif kind == Barrier.Kind.JOBS:
                    if name not in names:
                        names[name] = len(self.first)
                        self.first.append(END)
                    self._add(self._place(job_id), names[name])
        for ids in chunks(self.job_ids if names else ()):
            for job_id, name in Job.objects.filter(id__in=ids).values_list("id", "name"):
                self._add(names.get(name, END), self._place(job_id))

    def _place(self, job_id: int) -> int:
        place = bisect_left(self.job_ids, job_id)
        return place if place < len(self.job_ids) and self.job_ids[place] == job_id else END

    def _add(self, node: int, awaited: int, dependency_id: int = 0) -> None:
        if END not in (node, awaited):
            self.next.append(self.first[node])
            self.first[node] = len(self.awaited)
            self.awaited.append(awaited)
            self.dependency.append(dependency_id)

    def edges(self, node: int) -> Iterator[int]:
        edge = self.first[node]
        while edge != END:
            yield edge
            edge = self.next[edge]

    def walk(self, *, with_files: bool = True) -> Iterator[int | list[tuple[int, int]]]:
        """Depth first. Yields each node after all that it waits for, and each cycle, as its nodes with their edges.

        The caller gives up one of a cycle's edges before it goes on.
        """
        marks, current, way = bytearray(len(self.first)), array("q", self.first), array("q")
        for start in (node for node in range(len(marks)) if marks[node] == UNSEEN):
            way.append(start)
            while way:
                marks[here := way[-1]] = ON_THE_WAY
                if (edge := current[here]) == END:
                    marks[way.pop()] = CLEARED
                    yield here
                elif (
                    marks[there := self.awaited[edge]] == CLEARED
                    or edge in self.given_up
                    or (self.dependency[edge] and not with_files)
                ):
                    current[here] = self.next[edge]
                elif marks[there] == UNSEEN:
                    way.append(there)
                else:
                    length = next(n for n, node in enumerate(reversed(way), 1) if node == there)
                    yield (cycle := [(node, current[node]) for node in way[-length:]])
                    cut_at = next(node for node, each in cycle if each in self.given_up)
                    while way[-1] != cut_at:
                        marks[way.pop()] = UNSEEN

    def give_up_against_antecedents(self) -> None:
        """Each reader's wait for a writer that in turn waits for the reader, by antecedents alone."""
        ranks = array("q", [0]) * len(self.first)
        for rank, found in enumerate(self.walk(with_files=False)):
            if isinstance(found, int):
                ranks[found] = rank
            else:
                # Jobs may have been added in a cycle behind one that had finished.
                self.given_up.add(found[-1][1])
        doubtful: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for reader in range(len(self.job_ids)):
            for edge in (each for each in self.edges(reader) if self.dependency[each]):
                if ranks[writer := self.awaited[edge]] > ranks[reader]:
                    doubtful[writer][reader].append(edge)
        for writer, readers in doubtful.items():
            lowest, reached, queue = min(ranks[each] for each in readers), {writer}, [writer]
            for node in queue:
                above = {self.awaited[each] for each in self.edges(node) if not self.dependency[each]}
                queue += (new := [each for each in above - reached if ranks[each] >= lowest])
                reached.update(new)
            self.given_up.update(edge for reader in reached & readers.keys() for edge in readers[reader])

    def give_up_against_order(self) -> list[int]:
        """In each cycle, the wait for the writer that was added furthest behind its reader. Returns those edges."""
        chosen = []
        for cycle in (found for found in self.walk() if isinstance(found, list)):
            _, edge = max(cycle, key=lambda step: (bool(self.dependency[step[1]]), self.awaited[step[1]] - step[0]))
            self.given_up.add(edge)
            chosen.append(edge)
        return chosen


def break_after(change: Change, job_ids: Collection[int]) -> None:
    """Of the cycles that lead through these jobs."""
    if len(reached := dependencies.with_dependents(change.workflow.id, job_ids)) > 1:
        for dependency_ids, by_order in find(change.workflow, sorted(reached)):
            give_up(change, dependency_ids, by_order=by_order)


def find(workflow: Workflow, job_ids: Sequence[int] | None = None) -> Iterator[tuple[list[int], bool]]:
    """The ids of the dependencies to give up among these jobs or all, in chunks, and whether it is by their order."""
    graph = Graph(workflow.id, all_ids(workflow.jobs.order_by("id")) if job_ids is None else job_ids)
    if not any(graph.dependency) or all(isinstance(found, int) for found in graph.walk()):
        return
    graph.give_up_against_antecedents()
    for edges, by_order in ((sorted(graph.given_up), False), (graph.give_up_against_order(), True)):
        for ids in chunks(filter(None, (graph.dependency[edge] for edge in edges))):
            yield ids, by_order


def give_up(change: Change, dependency_ids: Sequence[int], *, by_order: bool) -> None:
    edges = Dependency.objects.filter(id__in=dependency_ids)
    rows = list(edges.values_list("job_id", "satisfied", "barrier__subject", "barrier__writer__name"))
    delete_rows(edges)
    dependencies.add_unmet({id: -count for id, count in Counter(row[0] for row in rows if not row[1]).items()})
    change.needs_analysis = True
    for job_id, _, uri, writer in rows if by_order else ():
        change.record(f"it runs before {writer}, which writes its input {path_of(uri)} and has to wait for it", job_id)

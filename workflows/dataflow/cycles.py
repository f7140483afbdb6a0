"""Breaks the cycles that waits for writers would form, by dropping some. Needs the workflow's lock.

Antecedents that put the reader first win. Where only files conflict, the job that was added first runs first.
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
from workflows.state.cycles import END, Graph
from workflows.state.states import Change


class JobGraph(Graph):
    """The waits among some jobs. A node is a job's position among the ids, or after those an antecedent's name."""

    def __init__(self, job_ids: Sequence[int]) -> None:
        super().__init__(len(job_ids))
        self.job_ids = job_ids
        # By edge, the id of its Dependency if it is a wait for a writer, or else 0.
        self.dependency = array("q")
        names: dict[str, int] = {}
        fields = ("id", "job_id", "barrier__writer_id", "barrier__kind", "barrier__subject")
        rows = Dependency.objects.order_by().values_list(*fields)
        for ids in chunks(job_ids):
            for id, job_id, writer_id, kind, name in rows.filter(job_id__in=ids):
                if writer_id:
                    self._add(self._node(job_id), self._node(writer_id), id)
                elif kind == Barrier.Kind.JOBS:
                    if name not in names:
                        names[name] = len(self.first)
                        self.first.append(END)
                    self._add(self._node(job_id), names[name])
        for ids in chunks(self.job_ids if names else ()):
            for job_id, name in Job.objects.filter(id__in=ids).values_list("id", "name"):
                self._add(names.get(name, END), self._node(job_id))

    def _node(self, job_id: int) -> int:
        node = bisect_left(self.job_ids, job_id)
        return node if node < len(self.job_ids) and self.job_ids[node] == job_id else END

    def _add(self, node: int, target: int, dependency_id: int = 0) -> None:
        if END not in (node, target):
            self.add(node, target)
            self.dependency.append(dependency_id)

    def drop_against_antecedents(self) -> None:
        """Drop each reader's wait for a writer that in turn waits for the reader by antecedents alone."""
        ranks = array("q", [0]) * len(self.first)
        for rank, found in enumerate(self.walk(skip=self.dependency)):
            if isinstance(found, int):
                ranks[found] = rank
            else:
                # Jobs may have been added in a cycle behind one that had finished.
                self.dropped.add(found[-1][1])
        doubtful: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for reader in range(len(self.job_ids)):
            for edge in (each for each in self.edges(reader) if self.dependency[each]):
                if ranks[writer := self.target[edge]] > ranks[reader]:
                    doubtful[writer][reader].append(edge)
        for writer, readers in doubtful.items():
            lowest, reached, queue = min(ranks[each] for each in readers), {writer}, [writer]
            for node in queue:
                above = {self.target[each] for each in self.edges(node) if not self.dependency[each]}
                queue += (new := [each for each in above - reached if ranks[each] >= lowest])
                reached.update(new)
            self.dropped.update(edge for reader in reached & readers.keys() for edge in readers[reader])

    def drop_by_order(self) -> list[int]:
        """In each cycle, drop the wait for the writer that was added longest after its reader. Return those edges."""
        chosen = []
        for cycle in (found for found in self.walk() if isinstance(found, list)):
            _, edge = max(cycle, key=lambda step: (bool(self.dependency[step[1]]), self.target[step[1]] - step[0]))
            self.dropped.add(edge)
            chosen.append(edge)
        return chosen


def break_after(change: Change, job_ids: Collection[int]) -> None:
    """Break the cycles that lead through these jobs."""
    if len(reached := dependencies.with_dependents(change.workflow.id, job_ids)) > 1:
        for dependency_ids, by_order in edges_to_drop(change.workflow, sorted(reached)):
            drop_edges(change, dependency_ids, by_order=by_order)


def edges_to_drop(workflow: Workflow, job_ids: Sequence[int] | None = None) -> Iterator[tuple[list[int], bool]]:
    """Yield chunks of the Dependency ids to drop, among these jobs or all, with whether job order decided."""
    graph = JobGraph(all_ids(workflow.jobs.order_by("id")) if job_ids is None else job_ids)
    if not any(graph.dependency) or all(isinstance(found, int) for found in graph.walk()):
        return
    graph.drop_against_antecedents()
    for edges, by_order in ((sorted(graph.dropped), False), (graph.drop_by_order(), True)):
        for ids in chunks(filter(None, (graph.dependency[edge] for edge in edges))):
            yield ids, by_order


def drop_edges(change: Change, dependency_ids: Sequence[int], *, by_order: bool) -> None:
    edges = Dependency.objects.filter(id__in=dependency_ids)
    rows = list(edges.values_list("job_id", "satisfied", "barrier__subject", "barrier__writer__name"))
    delete_rows(edges)
    dependencies.add_unmet({id: -count for id, count in Counter(row[0] for row in rows if not row[1]).items()})
    change.needs_analysis = True
    for job_id, _, uri, writer in rows if by_order else ():
        change.record(f"it runs before {writer}, which writes its input {path_of(uri)} and has to wait for it", job_id)

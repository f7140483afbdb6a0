"""The progress of each call and section of a run."""

from collections import Counter
from dataclasses import dataclass, field

from django.db.models import Count, Min

from workflows.models import Outcome, Progress
from workflows.state.summaries import Counts
from workflows.wdl.graph import outline
from workflows.wdl.graph.outline import IF, SCATTER, Node
from workflows.wdl.models import Run
from workflows.web.tags import counted
from workflows.web.views import cached_counts

# To tell whether a section without scopes will get one, at most this many enclosing scopes are read.
MAX_ASKED = 200
# A box in the graph takes its colour from the first of these states that it has.
COLOUR_ORDER = [
    *(Progress.PROBLEM, Progress.RUNNING, Progress.REAPING, Progress.OTHER, Progress.QUEUED),
    *(Progress.PREPARING, Progress.PENDING, Progress.ABANDONED, Progress.DONE),
]


@dataclass
class Total:
    node: Node
    counts: Counts = field(default_factory=Counts)
    cached: int = 0
    first_job: int = 0
    # How many scopes a section or sub-workflow has, and how many the enclosing node has.
    scopes: int = 0
    outer_scopes: int = 0
    # The node is, or is in, a conditional that was not taken or a scatter over nothing.
    skipped: bool = False

    @property
    def expected(self) -> int:
        """Return how many jobs the call will have. It gets one in a scope only once its inputs are there."""
        return max(self.counts.total(), self.outer_scopes)

    @property
    def kind(self) -> str:
        """Return the CSS class."""
        if self.skipped:
            return "bypassed"
        if self.cached and self.cached == self.expected:
            return "cached"
        kind = next((state.value for state in COLOUR_ORDER if self.counts.progress[state]), "unused")
        return "pending" if kind == Progress.DONE and self.counts.total() < self.expected else kind

    @property
    def words(self) -> str:
        if self.node.body is not None:
            return self._of_section()
        total, kind = self.expected, self.kind
        if total <= 1 or not self.counts.total():
            return {"bypassed": "skipped", "unused": "not reached"}.get(kind, kind)
        if kind == "cached":
            return f"{total:,} cached"
        if kind == Progress.PROBLEM:
            return f"{counted(self.counts.progress[kind], 'problem')} in {total:,}"
        if kind == Progress.DONE:
            return f"{total:,} done" + f", {self.cached:,} cached" * bool(self.cached)
        return f"{self.counts.progress[Progress.DONE]:,} of {total:,} done"

    def _of_section(self) -> str:
        if not self.scopes:
            return "not reached" if not self.skipped else "not taken" if self.node.kind == IF else "skipped"
        if self.node.kind == SCATTER:
            return counted(self.scopes, "shard")
        if self.node.kind == IF:
            return "taken" if self.outer_scopes == 1 else f"taken in {self.scopes:,} of {self.outer_scopes:,}"
        return "sub-workflow" + f", {self.scopes:,} times" * (self.scopes > 1)


def of_run(run: Run) -> dict[str, Total]:
    """Return the totals by node id."""
    jobs, scopes, empty = cached_counts(run.workflow, f"run:{run.id}", lambda: _count(run))
    totals = {node.id: Total(node, scopes=scopes[node.id]) for node in outline.of(run).top.walk()}
    for node_id, progress, outcome, number, first_job in jobs:
        total = totals[node_id]
        total.counts.progress[progress] += number
        total.cached += number * (outcome == Outcome.CACHED)
        total.first_job = first_job
    for total in totals.values():
        if parent := total.node.parent:
            total.outer_scopes = scopes[parent.id]
            total.skipped = totals[parent.id].skipped or total.node.id in empty
    return totals


def _count(run: Run) -> tuple[list[tuple[str, str, str, int, int]], Counter[str], set[str]]:
    """Count the jobs by node and state and the scopes by node, and find the sections that will get no scope."""
    current = run.calls.filter(job__superseded=False).values_list("node", "job__progress", "job__outcome")
    scopes = Counter(dict(run.scopes.filter(current=True).values_list("node").annotate(Count("id"))))
    empty = {
        node.id
        for node in outline.of(run).nodes.values()
        if node.kind in (SCATTER, IF) and not scopes[node.id] and _stays_empty(run, node, scopes)
    }
    return list(current.annotate(Count("id"), Min("job_id"))), scopes, empty


def _stays_empty(run: Run, section: Node, scopes: Counter[str]) -> bool:
    assert section.parent
    if run.ended_at or not 0 < scopes[section.parent.id] <= MAX_ASKED:
        return bool(run.ended_at)
    around = run.scopes.filter(node=section.parent.id, current=True).values_list("sections", flat=True)
    return all(each.get(section.id, {}).get("size") == 0 for each in around)

"""The counts of streams and process instances by status."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from workflows.models import Workflow
from workflows.pipelines.models import Stream
from workflows.pipelines.statuses import FAILURES, OF_STREAMS, UNDER_WAY, Status
from workflows.pipelines.streams import counts
from workflows.pipelines.tree import TaskNode
from workflows.web.views import cached_counts

# The CSS class of each of a pipeline's statuses, in the order of a progress bar.
STATUS_CLASSES: dict[str, str] = {
    Status.SUCCESS: "done",
    Status.SKIPPED: "bypassed",
    Status.CANCELED: "abandoned",
    Status.TERMINATED: "problem",
    Status.FAILED: "problem",
    Status.CANCELING: "other",
    Status.TERMINATING: "other",
    Status.RUNNING: "running",
    Status.SUBMITTED: "queued",
    Status.QUEUED: "preparing",
    Status.READY: "ready",
    Status.WAITING: "pending",
}
# A box in the graph takes its colour from the first of these statuses that it has.
COLOUR_ORDER = [*FAILURES, *reversed(UNDER_WAY), Status.READY, Status.WAITING, Status.SUCCESS, Status.SKIPPED]


class Share(NamedTuple):
    status: str
    kind: str
    number: int


@dataclass(frozen=True)
class Totals:
    counts: Counter[str]

    def of(self, statuses: list[str]) -> list[Share]:
        return [Share(str(status), STATUS_CLASSES[status], self.counts[status]) for status in statuses]

    @property
    def total(self) -> int:
        return self.counts.total()

    @property
    def in_bar_order(self) -> list[Share]:
        return self.of([status for status in STATUS_CLASSES if self.counts[status]])

    @property
    def of_streams(self) -> list[Share]:
        return self.of(OF_STREAMS)

    @property
    def foremost(self) -> Share | None:
        return next((share for share in self.of(COLOUR_ORDER) if share.number), None)


def of_streams(workflow: Workflow, task: TaskNode) -> dict[int, Totals]:
    """Return the totals of the task's streams and of its subtasks', by task id."""
    return _totals(workflow, f"streams:{task.id}", lambda: counts.of_streams([each.id for each in task.walk()]))


def of_own_streams(workflow: Workflow, task_id: int) -> Totals:
    return _totals(workflow, f"own:{task_id}", lambda: counts.of_streams([task_id]))[task_id]


def of_substreams(workflow: Workflow, stream: Stream) -> dict[int, Totals]:
    """Return the totals of the stream's substreams, by subtask id."""
    return _totals(workflow, f"substreams:{stream.id}", lambda: counts.of_substreams(stream))


def of_processes(workflow: Workflow, task: TaskNode, within: Stream | None = None) -> dict[int, Totals]:
    return _totals(workflow, f"processes:{task.id}:{within and within.id}", lambda: counts.of_processes(task, within))


def _totals(workflow: Workflow, key: str, count: Callable[[], dict[int, Counter[str]]]) -> dict[int, Totals]:
    found = cached_counts(workflow, key, count)
    return defaultdict(lambda: Totals(Counter()), {id: Totals(each) for id, each in found.items()})

"""SRS's rules for when a process is ready or skipped, and for a stream's status. They do not touch the database."""

from collections import Counter
from collections.abc import Mapping

from workflows.pipelines.statuses import FAILURES, FINAL, UNADMITTED, Status
from workflows.pipelines.tree import Node, ProcessNode, TaskNode, Wait

# Any status that is not final.
OPEN = "OPEN"
ENDS = [OPEN, *FINAL]
ACCEPTED = {"DONE": FINAL, Status.FAILED.value: FAILURES}


def key(node: Node, end: str) -> str:
    """Return a key of Stream.below. A process's key counts its instances, and a subtask's its uncreated substreams."""
    return f"{'p' if isinstance(node, ProcessNode) else 't'}{node.id} {end}"


def accepts(wait: Wait, status: str) -> bool:
    return status in ACCEPTED.get(wait.status, [wait.status])


class StreamState:
    """The statuses of one stream's processes. Its substreams are known only by `below`, the sum of their counts."""

    def __init__(self, task: TaskNode, statuses: Mapping[int, str], below: Mapping[str, int]) -> None:
        self.task = task
        self.statuses = {process.id: statuses.get(process.id, Status.WAITING) for process in task.in_order}
        self.below = Counter(below)

    def decide(self) -> list[int]:
        """Update the status of each process that is not yet admitted, and return the ids of those that are skipped.

        Skips cascade, since each process comes after those that it waits for.
        """
        skipped = []
        for process in (each for each in self.task.in_order if self.statuses[each.id] in UNADMITTED):
            found = [(wait, end) for wait in process.waits for end in self.ends(wait)]
            if any(end != OPEN and not accepts(wait, end) for wait, end in found):
                self.statuses[process.id] = Status.SKIPPED
                skipped.append(process.id)
            else:
                self.statuses[process.id] = Status.WAITING if any(end == OPEN for _, end in found) else Status.READY
        return skipped

    def ends(self, wait: Wait) -> set[str]:
        """Return how the awaited instances have ended. With no substreams the set is empty, and the wait is over."""
        if not wait.through:
            return {self._end(wait.process)}
        nodes: list[Node] = [*wait.through[1:], wait.process]
        return self._uncreated(wait.through[0]) | {end for n in nodes for end in ENDS if self.below[key(n, end)]}

    def counts(self) -> Counter[str]:
        own = [key(process, self._end(process)) for process in self.task.in_order]
        uncreated = [key(subtask, end) for subtask in self.task.subtasks.values() for end in self._uncreated(subtask)]
        return self.below + Counter(own + uncreated)

    def status(self, before: str) -> str:
        ends = {each.partition(" ")[2] for each in self.counts()}
        if OPEN not in ends:
            return next((failure for failure in FAILURES if failure in ends), Status.SUCCESS)
        untouched = before == Status.WAITING and all(status in UNADMITTED for status in self.statuses.values())
        return Status.WAITING if untouched else Status.RUNNING

    def _end(self, process: ProcessNode) -> str:
        return str(status) if (status := self.statuses[process.id]) in FINAL else OPEN

    def _uncreated(self, subtask: TaskNode) -> set[str]:
        """Count substreams that may still come as OPEN, and those that a failure or a skip prevented as SKIPPED."""
        ends = {self._end(creator) for creator in subtask.creators}
        lost = ends == {Status.SKIPPED} or not ends.isdisjoint(FAILURES)
        return (ends & {OPEN}) | ({Status.SKIPPED.value} if lost else set())


def counts_of_new(task: TaskNode, streams: int) -> Counter[str]:
    return Counter(dict.fromkeys(StreamState(task, {}, {}).counts(), streams))

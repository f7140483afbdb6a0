"""Applies the rules to the streams that a change touches, and passes their new counts up to their parents."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from sites.db.bulk import update_rows
from sites.db.chunks import chunks
from workflows.models import JobState, Occasion, Outcome
from workflows.pipelines import tree
from workflows.pipelines.models import Due, Instance, Stream
from workflows.pipelines.statuses import FAILURES, FINAL, UNADMITTED, Status
from workflows.pipelines.streams.rules import StreamState, key
from workflows.reports import notices
from workflows.state.states import Change

SKIPPED_BECAUSE = "skipped: one of its conditions can no longer hold"


@dataclass
class LoadedStream:
    """A stream in memory. Callers change its `state`; the other fields stay as they were read."""

    stream: Stream
    state: StreamState
    counts: Counter[str]
    # By process: the instance's id, its job's, and its status.
    instances: dict[int, tuple[int, int, str]]
    undecided: bool = False


class Rollup:
    """The cost depends on the number and depth of the loaded streams, never on how many substreams they have."""

    def __init__(self, change: Change) -> None:
        self.change = change
        self.tree = tree.of(change.workflow)
        self.streams: dict[int, LoadedStream] = {}
        self._skipped: list[int] = []

    def load(self, stream_ids: Iterable[int]) -> None:
        for ids in chunks(set(stream_ids) - self.streams.keys()):
            instances: dict[int, dict[int, tuple[int, int, str]]] = defaultdict(dict)
            rows = Instance.objects.values_list("stream_id", "process_id", "id", "job_id", "status")
            for stream_id, process_id, id, job_id, status in rows.filter(stream_id__in=ids):
                instances[stream_id][process_id] = (id, job_id, status)
            for stream in Stream.objects.filter(id__in=ids).defer("arguments", "earlier"):
                statuses = {process_id: status for process_id, (_, _, status) in instances[stream.id].items()}
                state = StreamState(self.tree.tasks[stream.task_id], statuses, stream.below)
                self.streams[stream.id] = LoadedStream(stream, state, state.counts(), instances[stream.id])

    def state(self, stream_id: int) -> StreamState:
        self.load([stream_id])
        return self.streams[stream_id].state

    def save(self) -> None:
        """Apply the rules to the loaded streams, the deepest first, and to the ancestors whose counts change."""
        while self.streams:
            depth = max(loaded.stream.depth for loaded in self.streams.values())
            level = [self.streams.pop(id) for id, loaded in list(self.streams.items()) if loaded.stream.depth == depth]
            differences: dict[int, Counter[str]] = defaultdict(Counter)
            for loaded in level:
                self._decide(loaded)
                if loaded.stream.parent_id and (counts := loaded.state.counts()) != loaded.counts:
                    differences[loaded.stream.parent_id].update(counts)
                    differences[loaded.stream.parent_id].subtract(loaded.counts)
            self._store_instances(level)
            self._store_streams(level)
            self.load(differences)
            for parent_id, difference in differences.items():
                self.streams[parent_id].state.below.update(difference)
                # The parent has been superseded, and its substreams are about to be.
                if not self.streams[parent_id].stream.latest:
                    del self.streams[parent_id]
        for ids in chunks(self._skipped):
            self.change.move_jobs(self.change.jobs(ids), JobState.DONE, SKIPPED_BECAUSE, outcome=Outcome.SKIPPED)

    def _decide(self, loaded: LoadedStream) -> None:
        unadmitted = [process_id for process_id, status in loaded.state.statuses.items() if status in UNADMITTED]
        if not (skipped := loaded.state.decide()):
            return
        # The failure that causes the skip may be undone by a later chunk of the rollback.
        if self._is_rolling_back:
            loaded.state.statuses |= dict.fromkeys(unadmitted, Status.WAITING)
            loaded.undecided = True
        else:
            self._skipped += [loaded.instances[process_id][1] for process_id in skipped]

    @cached_property
    def _is_rolling_back(self) -> bool:
        workflow = self.change.workflow
        return workflow.rollbacks.exists() or Stream.objects.filter(workflow=workflow, due=Due.PRUNE).exists()

    def _store_instances(self, level: list[LoadedStream]) -> None:
        new = {
            instance_id: status
            for loaded in level
            for process_id, (instance_id, _, before) in loaded.instances.items()
            if (status := loaded.state.statuses[process_id]) != before
        }
        update_rows(Instance, {instance_id: {"status": str(status)} for instance_id, status in new.items()})
        self.change.needs_analysis |= Status.READY in new.values()

    def _store_streams(self, level: list[LoadedStream]) -> None:
        rows: dict[int, dict[str, object]] = {}
        for loaded in level:
            stream, status = loaded.stream, loaded.state.status(loaded.stream.status)
            rows[stream.id] = {"below": below} if (below := dict(+loaded.state.below)) != stream.below else {}
            # A stream that is due to be pruned is decided after that anyway.
            rows[stream.id] |= {"due": Due.DECIDE.value} if loaded.undecided and not stream.due else {}
            if status != stream.status:
                rows[stream.id] |= {"status": str(status), "ended_at": self.change.now if status in FINAL else None}
                if status in (Status.FAILED, Status.TERMINATED) and not stream.parent_id:
                    self._notify_failure(loaded)
        update_rows(Stream, rows)

    def _notify_failure(self, loaded: LoadedStream) -> None:
        workflow, counts = self.change.workflow, loaded.state.counts()
        name = f"{self.tree.top.row}[{loaded.stream.path}]"

        def write() -> notices.Message:
            failures = [(p.path, end, counts[key(p, end)]) for p in self.tree.processes.values() for end in FAILURES]
            return f"stream {name} has failed", [
                *(f"Stream {loaded.stream.path} of {workflow.owner}'s task {self.tree.top.row} has failed:", ""),
                *(f"  {path}: {count} {end}" for path, end, count in failures if count),
                *("", f"For the causes: swif2 problems {workflow.name}"),
                f"To run what failed again: pipeline rollbackStream --minimum '{name}'",
            ]

        occasion = (loaded.stream.id, self.change.summary.attempts)
        notices.post(workflow, Occasion.FAILED, occasion, self.change.now, write)

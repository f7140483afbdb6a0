"""Keeps streams and their instances true to the rules, within one change."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sites.db.bulk import update_rows
from sites.db.chunks import chunks
from workflows.models import Job, JobState, Occasion, Outcome
from workflows.pipelines import tree
from workflows.pipelines.models import Due, Instance, Stream
from workflows.pipelines.statuses import FAILURES, FINAL, HELD, Status
from workflows.pipelines.streams.rules import Standing, key
from workflows.reports import notices
from workflows.state.states import Change

SKIPPED_BECAUSE = "skipped: one of its conditions can no longer hold"


@dataclass
class Page:
    """One stream. Change its `standing`; the rest is as it was read."""

    stream: Stream
    standing: Standing
    counts: Counter[str]
    # By process: the instance's id, its job's, and its status.
    instances: dict[int, tuple[int, int, str]]
    undecided: bool = False


class Books:
    """What it costs depends on the streams that are opened and their depth, never on how many substreams they have."""

    def __init__(self, change: Change) -> None:
        self.change = change
        self.tree = tree.of(change.workflow)
        self.pages: dict[int, Page] = {}
        self._skipped: list[int] = []

    def open(self, stream_ids: Iterable[int]) -> None:
        for ids in chunks(set(stream_ids) - self.pages.keys()):
            instances: dict[int, dict[int, Any]] = defaultdict(dict)
            rows = Instance.objects.filter(stream_id__in=ids)
            for stream_id, process_id, *rest in rows.values_list("stream_id", "process_id", "id", "job_id", "status"):
                instances[stream_id][process_id] = tuple(rest)
            for stream in Stream.objects.filter(id__in=ids).defer("arguments", "earlier"):
                statuses = {process_id: status for process_id, (_, _, status) in instances[stream.id].items()}
                standing = Standing(self.tree.tasks[stream.task_id], statuses, stream.below)
                self.pages[stream.id] = Page(stream, standing, standing.counts(), instances[stream.id])

    def standing(self, stream_id: int) -> Standing:
        self.open([stream_id])
        return self.pages[stream_id].standing

    def close(self) -> None:
        """Apply the rules to the streams that were opened, the deepest first, and to their ancestors if need be."""
        while self.pages:
            depth = max(page.stream.depth for page in self.pages.values())
            level = [self.pages.pop(id) for id, page in list(self.pages.items()) if page.stream.depth == depth]
            differences: dict[int, Counter[str]] = defaultdict(Counter)
            for page in level:
                self._decide(page)
                if page.stream.parent_id and (counts := page.standing.counts()) != page.counts:
                    differences[page.stream.parent_id].update(counts)
                    differences[page.stream.parent_id].subtract(page.counts)
            self._store_instances(level)
            self._store_streams(level)
            self.open(differences)
            for parent_id, difference in differences.items():
                self.pages[parent_id].standing.below.update(difference)
                # It has been superseded, and its substreams are about to be.
                if not self.pages[parent_id].stream.latest:
                    del self.pages[parent_id]
        for ids in chunks(self._skipped):
            self.change.move_jobs(self.change.jobs(ids), JobState.DONE, SKIPPED_BECAUSE, outcome=Outcome.SKIPPED)

    def _decide(self, page: Page) -> None:
        held = [process_id for process_id, status in page.standing.statuses.items() if status in HELD]
        if not (skipped := page.standing.decide()):
            return
        # The failure that calls for the skip may be in a chunk of the rollback that is yet to come.
        if self._is_rolling_back:
            page.standing.statuses |= dict.fromkeys(held, Status.WAITING)
            page.undecided = True
        else:
            self._skipped += [page.instances[process_id][1] for process_id in skipped]

    @cached_property
    def _is_rolling_back(self) -> bool:
        workflow = self.change.workflow
        return workflow.rollbacks.exists() or Stream.objects.filter(workflow=workflow, due=Due.PRUNE).exists()

    def _store_instances(self, pages: list[Page]) -> None:
        new = {
            instance_id: status
            for page in pages
            for process_id, (instance_id, _, before) in page.instances.items()
            if (status := page.standing.statuses[process_id]) != before
        }
        update_rows(Instance, {instance_id: {"status": str(status)} for instance_id, status in new.items()})
        self.change.needs_analysis |= Status.READY in new.values()

    def _store_streams(self, pages: list[Page]) -> None:
        rows: dict[int, dict[str, Any]] = {}
        for page in pages:
            stream, status = page.stream, page.standing.status(page.stream.status)
            rows[stream.id] = {"below": below} if (below := dict(+page.standing.below)) != stream.below else {}
            # One that is due to be pruned is decided after that.
            rows[stream.id] |= {"due": Due.DECIDE.value} if page.undecided and not stream.due else {}
            if status != stream.status:
                rows[stream.id] |= {"status": str(status), "ended_at": self.change.now if status in FINAL else None}
                if status in (Status.FAILED, Status.TERMINATED) and not stream.parent_id:
                    self._tell_of_failure(page)
        update_rows(Stream, rows)

    def _tell_of_failure(self, page: Page) -> None:
        workflow, name, counts = (
            self.change.workflow,
            f"{self.tree.top.row}[{page.stream.path}]",
            page.standing.counts(),
        )

        def write() -> notices.Message:
            failures = [(process, end) for process in self.tree.processes.values() for end in FAILURES]
            return f"stream {name} has failed", [
                *(f"Stream {page.stream.path} of {workflow.owner}'s task {self.tree.top.row} has failed:", ""),
                *(f"  {it.path}: {counts[key(it, end)]} {end}" for it, end in failures if counts[key(it, end)]),
                *("", f"For the causes: swif2 problems {workflow.name}"),
                f"To run what failed again: pipeline rollbackStream --minimum '{name}'",
            ]

        notices.post(workflow, Occasion.FAILED, (page.stream.id, self.change.summary.attempts), self.change.now, write)


def hold(job_ids: Collection[int]) -> None:
    for ids in chunks(job_ids):
        Job.objects.filter(id__in=ids).update(unmet=1)

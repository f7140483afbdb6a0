"""Takes in what a change did to a task's jobs, in the same transaction, so that the rules hold at every commit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import F

from sites.db.bulk import update_rows
from sites.db.chunks import chunks
from sites.models import Loop
from workflows.models import Job, JobState
from workflows.pipelines import statuses
from workflows.pipelines.models import Instance
from workflows.pipelines.rollback import downstream, superseded
from workflows.pipelines.statuses import FINAL, UNDER_WAY, JobFacts, Status
from workflows.pipelines.streams.rollup import Books, hold
from workflows.state import rollbacks
from workflows.state.states import Change

_OWN = ("id", "job_id", "stream_id", "process_id", "stream__latest", "execution", "status")


@dataclass
class Seen:
    id: int
    job_id: int
    stream_id: int
    process_id: int
    latest: bool
    execution: int
    before: str
    job: JobFacts

    @property
    def status(self) -> str:
        return statuses.of_job(self.job, self.before if self.job.execution == self.execution else "")

    @property
    def reopened(self) -> bool:
        """By a rollback, a retry or a blessing."""
        return self.latest and self.before in FINAL and self.status != self.before

    @property
    def runs_again(self) -> bool:
        return self.job.execution != self.execution or (self.reopened and self.job.state == JobState.PENDING)


def follow(change: Change, job_ids: Collection[int]) -> None:
    books, seen = Books(change), _look_at(job_ids)
    if reopened := [each.job_id for each in seen.values() if each.reopened]:
        seen = _look_at({*job_ids, *_undo_what_followed(books, reopened)})
    _begin_executions(change, [each for each in seen.values() if each.runs_again])
    moved = [each for each in seen.values() if each.status != each.before]
    # No rule tells these statuses apart.
    quiet = {each.id for each in moved if not each.latest or {each.status, each.before} <= set(UNDER_WAY)}
    update_rows(Instance, {each.id: {"status": str(each.status)} for each in moved if each.id in quiet})
    books.open(each.stream_id for each in moved if each.id not in quiet)
    for each in moved:
        if each.stream_id in books.pages:
            books.standing(each.stream_id).statuses[each.process_id] = each.status
        if each.status in (Status.SUBMITTED, Status.RUNNING) and books.tree.processes[each.process_id].is_script:
            change.wake(Loop.SCRIPTLET, each.job.latest_attempt__login_id)
        # It may have made way under a throttle.
        change.needs_analysis |= each.status in FINAL
    hold([each.job_id for each in moved if each.status == Status.WAITING])
    books.close()


def _look_at(job_ids: Collection[int]) -> dict[int, Seen]:
    rows: Any = Instance.objects.values_list(*_OWN, *(f"job__{name}" for name in JobFacts._fields))
    found = (row for ids in chunks(job_ids) for row in rows.filter(job_id__in=ids))
    return {row[1]: Seen(*row[: len(_OWN)], JobFacts(*row[len(_OWN) :])) for row in found}  # type: ignore[call-arg]


def _undo_what_followed(books: Books, job_ids: Sequence[int]) -> list[int]:
    """Returns the jobs that were reset."""
    reached, causes = downstream.instances(books.tree, job_ids), set(job_ids)
    followers = [each for each in reached if each.job_id not in causes]
    rollbacks.reset(books.change, [each.job_id for each in followers], "rolled back, with what it waits for")
    creators = [each for each in reached if books.tree.processes[each.process_id].row.creates]
    superseded.begin(books.change, {each.stream_id for each in creators if each.status == Status.SUCCESS})
    # Those that the engine has been given, and has yet to start.
    queued = [each for each in followers if each.status == Status.QUEUED]
    books.open(each.stream_id for each in queued)
    for each in queued:
        books.standing(each.stream_id).statuses[each.process_id] = Status.WAITING
    hold([each.job_id for each in queued])
    return [each.job_id for each in followers]


def _begin_executions(change: Change, instances: Sequence[Seen]) -> None:
    """Keep how the last ones ended."""
    until = {"until": change.now.isoformat(), "by": change.actor}
    for chunk in chunks(instances):
        # To the engine a retry is one more attempt. Here it is the rollback of a process that has failed.
        retried = [each.job_id for each in chunk if each.job.execution == each.execution]
        Job.objects.filter(id__in=retried).update(execution=F("execution") + 1)
        stored, rows = Instance.objects.filter(id__in=[each.id for each in chunk]), {}
        for row in stored.values("id", "earlier", "execution", "status", "variables", "job__execution"):
            status = row["status"] if row["status"] in FINAL else Status.CANCELED.value
            ended = {"execution": row["execution"], "status": status, "variables": row["variables"]} | until
            rows[row["id"]] = {"earlier": [*row["earlier"], ended], "execution": row["job__execution"], "variables": {}}
        update_rows(Instance, rows)

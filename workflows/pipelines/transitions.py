"""Updates instances and streams when their jobs change state, in the same transaction, so the rules always hold."""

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
from workflows.pipelines.streams.rollup import Rollup
from workflows.plugins import set_waiting
from workflows.state import rollbacks
from workflows.state.states import Change

_COLUMNS = ("id", "job_id", "stream_id", "process_id", "stream__latest", "execution", "status")


@dataclass
class InstanceChange:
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
        """Whether a rollback, a retry or a blessing has changed the instance's final status."""
        return self.latest and self.before in FINAL and self.status != self.before

    @property
    def runs_again(self) -> bool:
        return self.job.execution != self.execution or (self.reopened and self.job.state == JobState.PENDING)


def jobs_changed(change: Change, job_ids: Collection[int]) -> None:
    if change.workflow.deleted:
        return
    rollup, changes = Rollup(change), _read(job_ids)
    if reopened := [each.job_id for each in changes.values() if each.reopened]:
        changes = _read({*job_ids, *_undo_what_followed(rollup, reopened)})
    _begin_executions(change, [each for each in changes.values() if each.runs_again])
    moved = [each for each in changes.values() if each.status != each.before]
    # The rules treat these statuses alike, so no stream has to be loaded.
    quiet = {each.id for each in moved if not each.latest or {each.status, each.before} <= set(UNDER_WAY)}
    update_rows(Instance, {each.id: {"status": str(each.status)} for each in moved if each.id in quiet})
    rollup.load(each.stream_id for each in moved if each.id not in quiet)
    for each in moved:
        if each.stream_id in rollup.streams:
            rollup.state(each.stream_id).statuses[each.process_id] = each.status
        if each.status in (Status.SUBMITTED, Status.RUNNING) and rollup.tree.processes[each.process_id].is_script:
            change.wake(Loop.SCRIPTLET, each.job.latest_attempt__login_id)
        # An instance that has ended may have freed a place under a throttle.
        change.needs_analysis |= each.status in FINAL
    set_waiting([each.job_id for each in moved if each.status == Status.WAITING])
    rollup.save()


def _read(job_ids: Collection[int]) -> dict[int, InstanceChange]:
    rows: Any = Instance.objects.values_list(*_COLUMNS, *(f"job__{name}" for name in JobFacts._fields))
    found = (row for ids in chunks(job_ids) for row in rows.filter(job_id__in=ids))
    return {row[1]: InstanceChange(*row[: len(_COLUMNS)], JobFacts(*row[len(_COLUMNS) :])) for row in found}  # type: ignore[call-arg]


def _undo_what_followed(rollup: Rollup, job_ids: Sequence[int]) -> list[int]:
    """Roll back everything that depends on these jobs, and return the jobs that were reset."""
    reached, causes = downstream.instances(rollup.tree, job_ids), set(job_ids)
    followers = [each for each in reached if each.job_id not in causes]
    rollbacks.reset(rollup.change, [each.job_id for each in followers], "rolled back, with what it waits for")
    creators = [each for each in reached if rollup.tree.processes[each.process_id].row.creates]
    superseded.begin(rollup.change, {each.stream_id for each in creators if each.status == Status.SUCCESS})
    # Queued instances have been admitted but not started, so they go back to waiting.
    queued = [each for each in followers if each.status == Status.QUEUED]
    rollup.load(each.stream_id for each in queued)
    for each in queued:
        rollup.state(each.stream_id).statuses[each.process_id] = Status.WAITING
    set_waiting([each.job_id for each in queued])
    return [each.job_id for each in followers]


def _begin_executions(change: Change, instances: Sequence[InstanceChange]) -> None:
    until = {"until": change.now.isoformat(), "by": change.actor}
    for chunk in chunks(instances):
        # To the engine a retry is one more attempt. To SRS it is the rollback of a failed process.
        retried = [each.job_id for each in chunk if each.job.execution == each.execution]
        Job.objects.filter(id__in=retried).update(execution=F("execution") + 1)
        stored, rows = Instance.objects.filter(id__in=[each.id for each in chunk]), {}
        for row in stored.values("id", "earlier", "execution", "status", "variables", "job__execution"):
            status = row["status"] if row["status"] in FINAL else Status.CANCELED.value
            ended = {"execution": row["execution"], "status": status, "variables": row["variables"]} | until
            rows[row["id"]] = {"earlier": [*row["earlier"], ended], "execution": row["job__execution"], "variables": {}}
        update_rows(Instance, rows)

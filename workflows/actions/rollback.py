"""Run jobs again, with all that lies downstream of them.

What a rollback reaches is committed as a whole, and then carried out a chunk at a time. If its request dies, the
analysis loop goes on with it. Nothing in the workflow starts meanwhile.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from django.db.models import F

from sites.database import chunks, insert_rows
from transfers.models import Transfer, path_of
from workflows import plugins, products
from workflows.actions import bulk
from workflows.actions.jobs import end_attempts
from workflows.actions.selection import Selector, select
from workflows.dataflow import linking
from workflows.errors import Invalid
from workflows.models import Attempt, Job, JobState, Resolution, Rollback, Workflow
from workflows.models.choices import ACTIVE, FINISHED_JOB
from workflows.permissions import Right, require
from workflows.receipts import ANY_TIME, Once
from workflows.states import Change, changing

MOST_SHOWN = 1000
JOBS_PER_CHUNK = 500
JOBS_PER_ROW = 5000


@dataclass
class Some:
    """How many there are, and the first of them."""

    count: int = 0
    shown: list[Any] = field(default_factory=list)

    def add(self, items: Iterable[Any]) -> None:
        more = list(items)
        self.count += len(more)
        self.shown += more[: MOST_SHOWN - len(self.shown)]


@dataclass
class Preview:
    # Jobs, each with its id, name and progress.
    reset: Some = field(default_factory=Some)
    superseded: Some = field(default_factory=Some)
    # Those of both whose live attempts are cancelled.
    cancelled: Some = field(default_factory=Some)
    # Names.
    streams: Some = field(default_factory=Some)
    datasets: Some = field(default_factory=Some)
    # Outputs that are on tape, and so cannot be written again.
    collisions: Some = field(default_factory=Some)
    # Sentences on new arguments, and on settings that were modified.
    caveats: Some = field(default_factory=Some)


def of_selection(
    user: Any, workflow: Workflow, selector: Selector, *, dry_run: bool = False, once: Once = ANY_TIME
) -> dict[str, Any]:
    require(user, Right.ACT, workflow)
    if selector.is_empty:
        raise Invalid("say which jobs to roll back, or -all")
    matching = Job.objects.filter(selector.conditions()).order_by("id").values_list("id", flat=True)
    ids = [job_id for chunk in select(workflow, selector) for job_id in matching.filter(id__in=chunk)]
    return roll_back(user, workflow, ids, dry_run=dry_run, once=once)


def roll_back(
    user: Any,
    workflow: Workflow,
    job_ids: Sequence[int],
    *,
    dry_run: bool = False,
    once: Once = ANY_TIME,
    also: Callable[[Change], None] | None = None,
    caveats: Callable[[plugins.Downstream], Iterable[str]] | None = None,
) -> dict[str, Any]:
    """Returns its Preview, as a dict. `also` commits with it, and `caveats` takes the place of the plug-in's."""
    require(user, Right.ACT, workflow)
    if (earlier := once.earlier()) is not None:
        return earlier
    if workflow.summary.unlinked_after is not None:
        bulk.see_through(workflow.id, user.username, linking.go_on)
    plugin = plugins.of(workflow)
    reached = plugin.downstream(workflow, job_ids)
    preview, executions = _look_at(reached)
    preview.caveats.add(caveats(reached) if caveats else plugin.caveats(workflow, reached))
    if dry_run:
        return asdict(preview)

    def commit() -> dict[str, Any]:
        with changing(workflow.id, user.username) as change:
            if also:
                also(change)
            same = {"workflow_id": workflow.id, "actor": user.username}
            insert_rows(Rollback, [same | {"jobs": jobs} for jobs in chunks(executions, JOBS_PER_ROW)])
            if executions:
                change.record(f"rollback: {preview.reset.count} jobs reset, {preview.superseded.count} superseded")
            go_on(change)
            change.leave_to_analysis()
        return asdict(preview)

    result: dict[str, Any] = once.do(commit)
    bulk.see_through(workflow.id, user.username, lambda each: go_on(each) or plugin.advance(each, plugins.Prepared()))
    return result


def go_on(change: Change) -> bool:
    """Carry out the next chunk of the workflow's rollbacks. Returns whether there was one."""
    if (rollback := Rollback.objects.filter(workflow=change.workflow).order_by("id").first()) is None:
        return False
    bulk.is_slice(change)
    change.actor, executions = rollback.actor, dict(rollback.jobs[:JOBS_PER_CHUNK])
    now = dict(Job.objects.filter(id__in=list(executions), superseded=False).values_list("id", "execution"))
    # One that has gone on to another execution was reset by other means.
    due = [(job_id, execution) for job_id, execution in executions.items() if now.get(job_id) == execution]
    most = bulk.jobs_per_slice(change.workflow, JOBS_PER_CHUNK)
    reset(change, [job_id for job_id, _ in due[:most]], "rolled back")
    if left := [*due[most:], *rollback.jobs[JOBS_PER_CHUNK:]]:
        Rollback.objects.filter(id=rollback.id).update(jobs=left)
    else:
        rollback.delete()
    return True


def reset(change: Change, job_ids: Collection[int], reason: str) -> None:
    """Give those of the jobs that are not pending a new execution."""
    for ids in chunks(job_ids):
        end_attempts(change, ids, Resolution.ROLLBACK)
        jobs = change.jobs(ids)
        attempting = [job for job in jobs if job.state == JobState.ATTEMPTING]
        change.move_jobs(attempting, JobState.PENDING, reason, execution=F("execution") + 1)
        # A job may register datasets while it runs.
        products.supersede(job.id for job in attempting)
        change.move_jobs([job for job in jobs if job.state in FINISHED_JOB], JobState.PENDING, reason)


def supersede(change: Change, job_ids: Collection[int]) -> None:
    """The jobs stay to be looked at, and never run again."""
    for ids in chunks(job_ids):
        end_attempts(change, ids, Resolution.ABANDONED)
        jobs = change.jobs(ids)
        change.move_jobs([job for job in jobs if job.state not in FINISHED_JOB], JobState.ABANDONED, "superseded")
        for job in (job for job in jobs if job.state in FINISHED_JOB):
            change.record("superseded", job.id)
        Job.objects.filter(id__in=ids).update(superseded=True)
        products.supersede(ids)


def _look_at(reached: plugins.Downstream) -> tuple[Preview, list[tuple[int, int]]]:
    """The preview, and the jobs to reset with their executions. One that is pending now may start meanwhile."""
    preview, executions = Preview(), []
    preview.streams.add(reached.groups)
    for job_ids, listed in [(reached.reset, preview.reset), (reached.superseded, preview.superseded)]:
        for ids in chunks(job_ids):
            rows = list(Job.objects.filter(id__in=ids).order_by("id").values("id", "name", "progress", "execution"))
            jobs = [{"id": row["id"], "name": row["name"], "progress": row["progress"]} for row in rows]
            if listed is preview.reset:
                executions += [(row["id"], row["execution"]) for row in rows]
                jobs = [job for job in jobs if job["progress"] != JobState.PENDING]
            listed.add(jobs)
            preview.cancelled.add(job for job in jobs if job["progress"] in ACTIVE)
            preview.datasets.add(product.label for product in products.made_by(ids))
            preview.collisions.add(_on_tape(ids))
    return preview, executions


def _on_tape(job_ids: Sequence[int]) -> list[str]:
    attempts = Attempt.objects.filter(job_id__in=job_ids, reaping_since__isnull=False).values_list("id", flat=True)
    delivered = Transfer.objects.filter(state=Transfer.State.DONE, direction=Transfer.Direction.OUTPUT)
    written = delivered.filter(remote__startswith="mss:").values_list("remote", flat=True)
    return sorted({path_of(remote) for ids in chunks(attempts) for remote in written.filter(attempt_id__in=ids)})

"""Run jobs again, with all that lies downstream of them.

What a rollback reaches is committed as a whole, and then carried out a chunk at a time. If its request dies, the
analysis loop goes on with it. Nothing in the workflow starts meanwhile.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field

from sites.db.chunks import chunks
from sites.users import User
from transfers.models import Transfer, path_of
from workflows import plugins
from workflows.actions.idempotency import ANY_TIME, Once
from workflows.dataflow import links
from workflows.datasets import products
from workflows.errors import Invalid
from workflows.formats.values import Json
from workflows.models import Attempt, Job, JobState, Workflow
from workflows.models.choices import ACTIVE
from workflows.permissions import Right, require
from workflows.selection.selector import Selector, select
from workflows.state import dependencies, rollbacks, slices
from workflows.state.rollbacks import apply_next_chunk
from workflows.state.states import Change, changing

MOST_SHOWN = 1000


@dataclass
class Excerpt:
    """A count of items, with the first of them."""

    count: int = 0
    shown: list[Json] = field(default_factory=list)

    def add(self, items: Iterable[Json]) -> None:
        more = list(items)
        self.count += len(more)
        self.shown += more[: MOST_SHOWN - len(self.shown)]


@dataclass
class Preview:
    # Jobs, each with its id, name and progress.
    reset: Excerpt = field(default_factory=Excerpt)
    superseded: Excerpt = field(default_factory=Excerpt)
    # The reset or superseded jobs whose live attempts are cancelled.
    cancelled: Excerpt = field(default_factory=Excerpt)
    # The names of what is superseded.
    streams: Excerpt = field(default_factory=Excerpt)
    datasets: Excerpt = field(default_factory=Excerpt)
    # Outputs that are on tape, and so cannot be written again.
    collisions: Excerpt = field(default_factory=Excerpt)
    # Sentences on new arguments, and on settings that were modified.
    caveats: Excerpt = field(default_factory=Excerpt)


def of_selection(
    user: User, workflow: Workflow, selector: Selector, *, dry_run: bool = False, once: Once = ANY_TIME
) -> dict[str, Json]:
    require(user, Right.ACT, workflow)
    if selector.is_empty:
        raise Invalid("say which jobs to roll back, or -all")
    matching = Job.objects.filter(selector.conditions()).order_by("id").values_list("id", flat=True)
    ids = [job_id for chunk in select(workflow, selector) for job_id in matching.filter(id__in=chunk)]
    return roll_back(user, workflow, ids, dry_run=dry_run, once=once)


def roll_back(
    user: User,
    workflow: Workflow,
    job_ids: Sequence[int],
    *,
    dry_run: bool = False,
    once: Once = ANY_TIME,
    also: Callable[[Change], None] | None = None,
    caveats: Callable[[plugins.Downstream], Iterable[str]] | None = None,
) -> dict[str, Json]:
    """Roll the jobs back, and return the Preview as a dict.

    `also` is called in the rollback's transaction, and `caveats` replaces the plug-in's.
    """
    require(user, Right.ACT, workflow)
    if (earlier := once.earlier()) is not None:
        return earlier
    if workflow.summary.unlinked_after is not None:
        slices.run_to_completion(workflow.id, user.username, links.link_next_chunk)
    plugin = plugins.of(workflow)
    reached = plugin.downstream(workflow, job_ids) or plugins.Downstream(dependencies.downstream(workflow.id, job_ids))
    preview, executions = _preview(reached)
    preview.caveats.add(caveats(reached) if caveats else plugin.rollback_caveats(workflow, reached))
    if dry_run:
        return asdict(preview)

    def commit() -> dict[str, Json]:
        with changing(workflow.id, user.username) as change:
            if also:
                also(change)
            rollbacks.schedule(change, executions)
            if executions:
                change.record(f"rollback: {preview.reset.count} jobs reset, {preview.superseded.count} superseded")
            apply_next_chunk(change)
            change.require_analysis()
        return asdict(preview)

    result: dict[str, Json] = once.do(commit)
    slices.run_to_completion(
        workflow.id, user.username, lambda each: apply_next_chunk(each) or plugin.advance(each, plugins.Prepared())
    )
    return result


def _preview(reached: plugins.Downstream) -> tuple[Preview, list[tuple[int, int]]]:
    """Return the preview, and the jobs to reset with their executions. A pending job may start, so it is reset too."""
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
            preview.datasets.add(map(str, products.made_by(ids)))
            preview.collisions.add(_on_tape(ids))
    return preview, executions


def _on_tape(job_ids: Sequence[int]) -> list[str]:
    attempts = Attempt.objects.filter(job_id__in=job_ids, reaping_since__isnull=False).values_list("id", flat=True)
    delivered = Transfer.objects.filter(state=Transfer.State.DONE, direction=Transfer.Direction.OUTPUT)
    written = delivered.filter(remote__startswith="mss:").values_list("remote", flat=True)
    return sorted({path_of(remote) for ids in chunks(attempts) for remote in written.filter(attempt_id__in=ids)})

"""The label and the style of each state of a workflow, job, attempt and transfer."""

from typing import NamedTuple

from django.db.models import Exists, OuterRef, Q

from sites.limits import holds
from sites.models import Lease, Loop
from transfers.models import IDLE, StagedCopy, Transfer
from workflows import plugins
from workflows.models import Attempt, AttemptState, Job, Outcome, Progress, Workflow
from workflows.models.choices import ACTIVE, LIVE_ATTEMPT
from workflows.state.counts import progress_of
from workflows.state.summaries import Counts

# From the left end of a progress bar to the right.
BAR_ORDER = [
    *(Progress.DONE, Progress.ABANDONED, Progress.PROBLEM, Progress.REAPING),
    *(Progress.RUNNING, Progress.OTHER, Progress.QUEUED, Progress.PREPARING, Progress.PENDING),
]
# For each state, the loops that must run for a job to leave it.
MOVED_BY = {
    (Progress.PREPARING,): [Loop.IMAGE, Loop.TRANSFER, Loop.DISPATCH],
    (Progress.QUEUED, Progress.OTHER): [Loop.POLLING, Loop.BUNDLE],
    (Progress.REAPING,): [Loop.REAP, Loop.TRANSFER],
}
MEANINGS = {
    Progress.PENDING: "No attempt has started",
    Progress.PREPARING: "Its inputs are being staged, or it is about to be submitted",
    Progress.QUEUED: "It waits in the batch system",
    Progress.RUNNING: "It runs",
    Progress.OTHER: "The batch system has it in some other state, such as completing",
    Progress.REAPING: "Its outputs are being delivered",
    Progress.PROBLEM: "Its attempt failed",
    Progress.DONE: "It succeeded, or was blessed or skipped",
    Progress.ABANDONED: "It was given up",
}
TRANSFER_WORDS = {
    Transfer.State.CONTESTED: "waiting for its path",
    Transfer.State.QUEUED: "queued",
    Transfer.State.NO_ROOM: "waiting for room",
    Transfer.State.TAPE: "waiting for tape",
    Transfer.State.READY: "waiting for mover",
    Transfer.State.WAITING: "waiting for copy",
    Transfer.State.ACTIVE: "active",
    Transfer.State.DONE: "done",
    Transfer.State.FAILED: "failed",
    Transfer.State.TOO_LARGE: "too large",
    Transfer.State.CANCELLED: "cancelled",
}


class Badge(NamedTuple):
    # A class in base.css.
    kind: str
    label: str


NO_OUTPUTS = Badge("problem", "has no outputs")
OF_COPIES = {
    StagedCopy.State.PRESENT: Badge("done", "staged"),
    StagedCopy.State.ABSENT: Badge("preparing", "reserved"),
    StagedCopy.State.REMOVING: Badge("abandoned", "being removed"),
}


def of_workflow(workflow: Workflow, counts: Counts) -> Badge:
    # A workflow whose jobs are all done may be about to make more.
    if counts.finished and plugins.of(workflow).can_advance(workflow):
        return Badge("running", "running")
    if counts.finished:
        return NO_OUTPUTS if plugins.of(workflow).lacks_outputs(workflow) else Badge("finished", "finished")
    if workflow.suspended:
        return Badge("suspended", "suspended")
    if counts.active:
        is_held = not counts.progress[Progress.RUNNING] and _is_wholly_held(workflow)
        return Badge("held", "held") if is_held else Badge("running", "running")
    if counts.problems:
        return Badge("problem", "has problems")
    return Badge("waiting", "waiting" if counts.total() else "empty")


def _is_wholly_held(workflow: Workflow) -> bool:
    """Return whether each active job waits for a hold on its site, or for a blocked login."""
    used = Attempt.objects.filter(state__in=LIVE_ATTEMPT, login_id=OuterRef("login_id"), workflow=workflow)
    faults = Lease.objects.filter(Exists(used), user_id=workflow.owner_id).exclude(block_reason="")
    held = Q(progress=Progress.PREPARING, site_id__in=holds.in_force().values("site_id"))
    for progress, loops in MOVED_BY.items():
        held |= Q(progress__in=progress, site_id__in=faults.filter(loop__in=loops).values("site_id"))
    return not workflow.job_counts.filter(progress__in=ACTIVE).exclude(held).exists()


def of_job(job: Job) -> Badge:
    if job.superseded:
        return Badge("abandoned", "superseded")
    if job.outcome == Outcome.SKIPPED:
        return Badge("bypassed", "skipped")
    if job.outcome == Outcome.CACHED:
        return Badge("cached", "cached")
    unusual_outcome = job.outcome != Outcome.SUCCEEDED and job.outcome
    return Badge(job.progress, job.problem or unusual_outcome or job.progress)


def of_attempt(attempt: Attempt) -> Badge:
    if attempt.state == AttemptState.DONE:
        return Badge("done", "blessed" if attempt.blessed else "done")
    progress, problem = progress_of("attempting", attempt.state, attempt.batch_state, attempt.problem)
    return Badge(progress, problem or progress)


def of_transfer(transfer: Transfer, blocked: bool = False) -> Badge:
    if transfer.cancel_requested and transfer.state == Transfer.State.ACTIVE:
        return Badge("cancelled", "stopping")
    if blocked and transfer.state in IDLE:
        return Badge(transfer.state, "login held")
    return Badge(transfer.state, TRANSFER_WORDS[Transfer.State(transfer.state)])

"""Explains to users why a run's jobs are waiting."""

from collections.abc import Iterator, Sequence

from django.db.models import Count, Min

from workflows.models import Job, JobState, Progress, Workflow
from workflows.wdl.files import final_outputs
from workflows.wdl.graph import outline
from workflows.wdl.graph.scopes import State
from workflows.wdl.models import Call, Run

WAITING_STATES = [State.WAITING, State.LOOKING, State.HASHING, State.RETIRING]


def of_jobs(workflow: Workflow, jobs: Sequence[Job]) -> dict[int, str]:
    runs = workflow.runs.slim().in_bulk() if jobs else {}
    calls = Call.objects.filter(job__in=jobs).values_list("job_id", "run_id", "node", "state")
    return {job_id: _reason(runs[run_id], node, state) for job_id, run_id, node, state in calls}


def summary(workflow: Workflow) -> Iterator[tuple[str, int, str]]:
    runs = workflow.runs.slim().in_bulk()
    waiting = Call.objects.filter(run_id__in=list(runs), state__in=WAITING_STATES, job__state=JobState.PENDING)
    groups = waiting.values_list("run_id", "node", "state").annotate(Count("id"), Min("job__name"))
    for run_id, node, state, jobs, name in groups:
        yield _reason(runs[run_id], node, state), jobs, name


def of_runs(workflow: Workflow) -> Iterator[tuple[str, int, str]]:
    for run in workflow.runs.exclude(fault="").only("name", "fault", "workflow_id"):
        yield _fault(run), 1, run.name
    for run in workflow.runs.filter(ended_at__isnull=False, finished_at=None).slim():
        yield of_delivery(run), 1, run.name
    abandoned = workflow.jobs.filter(progress=Progress.ABANDONED, superseded=False).values_list("call__run__name")
    for name, jobs, example in abandoned.annotate(Count("id"), Min("name")):
        yield f"abandoned, so what needs it is never called, and {name} gets no outputs", jobs, example


def of_delivery(run: Run) -> str:
    return run.delivery_error or f"the outputs of {run} are being copied to {final_outputs.place_of(run)}"


def _fault(run: Run) -> str:
    return f"{run} cannot be evaluated further for now: {run.fault}"


def _reason(run: Run, node_id: str, state: str) -> str:
    if run.fault:
        return _fault(run)
    if state == State.HASHING:
        return "its inputs' checksums are being computed, for the call cache"
    if state == State.LOOKING:
        return "being looked for in the call cache"
    if state == State.RETIRING:
        return "about to be superseded"
    if run.halted:
        return f"{run} has met a limit, and goes no further"
    needs = ", ".join(outline.of(run).nodes[node_id].needs[:5])
    return f"waiting for its inputs: {needs}" if needs else ""

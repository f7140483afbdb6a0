"""Checks the stored counts against the rows: a workflow's job counts and barriers, and the use of quotas."""

from collections.abc import Iterator
from typing import TypeVar

from django.db.models import Count, Exists, F, Model, OuterRef, Q, QuerySet, Sum

from sites.db.chunks import CHUNK, id_chunks
from sites.models import Site, Storage
from transfers.models import StagedCopy, Transfer
from workflows.audit.findings import Finding, Kind
from workflows.models import Attempt, Barrier, Dependency, Input, Job, JobState, Progress, Workflow
from workflows.models.choices import FINISHED_JOB, LIVE_ATTEMPT
from workflows.state.counts import COUNT_KEY

State, Direction = Transfer.State, Transfer.Direction

M = TypeVar("M", bound=Model)


def check_workflow(workflow: Workflow) -> Iterator[Finding]:
    for phases in _ranges_of_phases(workflow):
        yield from _check_job_counts(workflow, phases)
    for ids in id_chunks(Barrier.objects.filter(workflow=workflow)):
        yield from _check_barriers(workflow, list(Barrier.objects.filter(id__in=ids)))


def _ranges_of_phases(workflow: Workflow) -> Iterator[Q]:
    """Yield filters for bounded ranges of phases, since each job may have a phase of its own."""
    phases, above = workflow.job_counts.order_by("phase").values_list("phase", flat=True), Q()
    while last := list(phases.filter(above)[20 * CHUNK : 20 * CHUNK + 1]):
        yield above & Q(phase__lte=last[0])
        above = Q(phase__gt=last[0])
    yield above


def _check_job_counts(workflow: Workflow, phases: Q) -> Iterator[Finding]:
    counted = {row[:-1]: row[-1] for row in workflow.job_counts.filter(phases).values_list(*COUNT_KEY, "count")}
    jobs = Job.objects.filter(phases, workflow=workflow, progress__in=Progress.values)
    actual = {row[:-1]: row[-1] for row in jobs.values_list(*COUNT_KEY).annotate(Count("id"))}
    for key in sorted(key for key in counted.keys() | actual.keys() if counted.get(key) != actual.get(key)):
        progress, phase, problem, site_id, outcome = key
        what = f"{problem or outcome or progress} in phase {phase} at {Site.objects.filter(id=site_id).first()}"
        yield Finding(Kind.WRONG_COUNT, f"it counts {counted.get(key, 0)} jobs as {what}, and has {actual.get(key, 0)}")


def _check_barriers(workflow: Workflow, barriers: list[Barrier]) -> Iterator[Finding]:
    names = [each.subject for each in barriers if each.kind == Barrier.Kind.JOBS]
    jobs = Job.objects.filter(workflow=workflow, name__in=names).values_list("name")
    rows = jobs.annotate(Count("id"), left=Count("id", filter=~Q(state=JobState.DONE)))
    members = {name: rest for name, *rest in rows}
    edges = Dependency.objects.filter(barrier__in=barriers).order_by().values_list("barrier_id", "satisfied")
    edge_counts = {(barrier_id, satisfied): count for barrier_id, satisfied, count in edges.annotate(Count("id"))}
    writers = Job.objects.filter(id__in=[each.writer_id for each in barriers if each.writer_id])
    unfinished = set(writers.exclude(state__in=FINISHED_JOB).values_list("id", flat=True))
    for barrier in barriers:
        is_left = barrier.writer_id in unfinished if barrier.writer_id else not barrier.met
        total, left = members.get(barrier.subject, (0, 0)) if barrier.kind == Barrier.Kind.JOBS else (1, int(is_left))
        if (barrier.members, barrier.outstanding, barrier.met) != (total, left, not left):
            counted = f"{barrier.outstanding} of {barrier.members} left, and as {'met' if barrier.met else 'unmet'}"
            yield Finding(Kind.WRONG_COUNT, f"it counts {barrier} with {counted}; {left} of {total} are left")
        if not barrier.changed and (behind := edge_counts.get((barrier.id, not barrier.met))):
            kind, state = (Kind.STUCK, "is met") if barrier.met else (Kind.WRONG_STATE, "is not met")
            yield Finding(kind, f"{behind} of the jobs that wait for {barrier} will never be told that it {state}")


def check_transfers() -> Iterator[Finding]:
    if not (Transfer.objects.exists() or StagedCopy.objects.exists()):
        return
    attempt = Attempt.objects.filter(id=OuterRef("attempt_id"))
    counted = Transfer.objects.filter(takes_room=True)
    inputs = counted.filter(~Exists(attempt.filter(state__in=LIVE_ATTEMPT)), direction=Direction.INPUT)
    outputs = counted.filter(~Exists(attempt.filter(cleaned=False)), direction=Direction.OUTPUT)
    staging = Exists(Transfer.objects.filter(state=State.ACTIVE, copy=OuterRef("copy")))
    for kind, transfers, text in [
        (Kind.WRONG_COUNT, inputs, "counts against the quota, though the attempt has ended"),
        (Kind.WRONG_COUNT, outputs, "counts against the quota, though the attempt's directory is gone"),
        (Kind.STUCK, Transfer.objects.filter(state=State.ACTIVE, task=None), "is being moved by no task"),
        (Kind.STUCK, Transfer.objects.filter(~staging, state=State.WAITING), "waits for a copy that nobody is staging"),
    ]:
        yield from (Finding(kind, f"the {each} of attempt {each.attempt_id} {text}") for each in _each(transfers))
    linked = Exists(Transfer.objects.filter(copy=OuterRef("id")))
    needed = Exists(Input.objects.filter(source_key=OuterRef("file__source_key"), needed=True))
    for copy in _each(StagedCopy.objects.filter(~linked, ~needed, maybe_unused=False)):
        yield Finding(Kind.ORPHAN_FILE, f"{copy.login}: no job needs {copy.path}, and it is not going to be removed")
    # Outputs may exceed a quota, but inputs do only if the quota was lowered.
    storages = Storage.objects.exclude(quota=None).annotate(staged=Sum("copies__file__size"))
    for each in storages.filter(staged__gt=F("quota")):
        yield Finding(Kind.OVER_QUOTA, f"storage {each} has {each.staged} bytes of inputs, and a quota of {each.quota}")


def _each(rows: QuerySet[M]) -> Iterator[M]:
    for ids in id_chunks(rows):
        yield from rows.filter(id__in=ids)

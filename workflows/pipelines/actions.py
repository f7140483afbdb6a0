"""What users do with tasks: load them, create streams, throttle them and roll them back."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from sites.db.chunks import chunks
from sites.users import User
from workflows.actions import lifecycle, rollback
from workflows.actions.idempotency import ANY_TIME, Once
from workflows.errors import Invalid, NameTaken, NotFound
from workflows.formats.swif_json import WorkflowSpec
from workflows.models import Workflow
from workflows.models.workflow import DEFAULT_MAX_CONCURRENT
from workflows.permissions import Right, require
from workflows.pipelines import lookup, tree
from workflows.pipelines.formats import task_xml
from workflows.pipelines.formats.definition import TaskSpec, Value
from workflows.pipelines.launch import admission
from workflows.pipelines.models import KIND, Backlog, Instance, Process, Stream, Task
from workflows.pipelines.rollback import caveats, renewal
from workflows.pipelines.statuses import FAILURES
from workflows.pipelines.streams import creation, expansion
from workflows.state import slices
from workflows.state.states import Change, changing

MOST_STREAMS = 100_000
MODES = ["PROD", "DEV", "TEST"]


def load(
    user: User, owner: User, content: bytes, filename: str = "", site: str = "", once: Once = ANY_TIME
) -> list[Task]:
    require(user, Right.CREATE, owner)
    specs, xml = task_xml.read(content), task_xml.text_of(content)
    name = posixpath.basename(filename)[:255]
    loaded = once.do(lambda: [{"id": _load(user, owner, spec, site, xml, name).id} for spec in specs])
    return list(Task.objects.filter(id__in=[each["id"] for each in loaded]).order_by("id"))


def _load(user: User, owner: User, spec: TaskSpec, site: str, xml: str, filename: str) -> Task:
    known = [task_xml.version_key(task.version) for task in lookup.versions(owner, spec.name)]
    if task_xml.version_key(spec.version) in known:
        raise NameTaken(f"version {spec.version} of task {spec.name} is already loaded; give it a new version")
    workflow = lifecycle.create(user, owner, WorkflowSpec(f"{spec.name}-{spec.version}", site))
    workflow.kind, workflow.suspended = KIND, False
    workflow.save(update_fields=["kind", "suspended"])
    return _store(workflow, spec, None, xml=xml, filename=filename or f"{spec.name}.xml")


def _store(workflow: Workflow, spec: TaskSpec, parent: Task | None, **more: str) -> Task:
    own = {name: getattr(spec, name) for name in ("name", "version", "type", "notation", "variables", "prerequisites")}
    task = Task.objects.create(workflow=workflow, parent=parent, **own, **more)
    Process.objects.bulk_create(Process(task=task, **asdict(process)) for process in spec.processes)
    for subtask in spec.subtasks:
        _store(workflow, subtask, task)
    return task


def create_streams(
    user: User,
    task: Task,
    first: int = creation.ASSIGN,
    arguments: Mapping[str, Value] | None = None,
    count: int = 1,
    mode: str = "PROD",
    once: Once = ANY_TIME,
) -> list[int]:
    """Create `count` streams with ids from `first` up, and return the ids. The streams start at once."""
    lifecycle.use(user, task.workflow, Right.CHANGE_WHAT_RUNS)
    if task.parent_id:
        raise Invalid(f"{task.name} is a subtask, whose streams are created by a process")
    if not 1 <= count <= MOST_STREAMS:
        raise Invalid(f"from 1 to {MOST_STREAMS} streams can be created at once, not {count}")
    numbers = [first] * count if first == creation.ASSIGN else range(first, first + count)
    top = tree.of(task.workflow).top
    planned = creation.plan(top, [(number, arguments or {}) for number in numbers])
    unstored = Backlog.objects.filter(parent_id=None, task_id=task.id)

    def commit() -> list[int]:
        with changing(task.workflow_id, user.username) as change:
            if change.workflow.deleted:
                raise NotFound(f"there is no task named {task.name}")
            created = creation.create(change, top, planned, mode=mode)
            if not creation.store(change, unstored.filter(lowest__gte=created[0], highest__lte=created[-1])):
                expansion.expand(change)
        return created

    created: list[int] = once.do(commit)
    if (own := unstored.filter(lowest__gte=created[0], highest__lte=created[-1])).exists():
        slices.run_to_completion(task.workflow_id, user.username, lambda change: creation.store(change, own))
    return created


def throttle(user: User, task: Task, process_id: int | None, most: int | None, mode: str = "PROD") -> None:
    """Set the throttle of one process, or else of the task. None removes it.

    A throttle applies to streams of every mode, so only PROD may set it on a task that several modes share.
    """
    lifecycle.use(user, task.workflow, Right.ACT)
    if mode != "PROD" and (other := _other_mode(task.workflow, mode)):
        raise Invalid(f"a throttle would hold for the {other} streams of {task} too, and the mode is {mode}")
    if process_id is None and not task.parent_id:
        lifecycle.set_limits(user, task.workflow, {"max_concurrent": DEFAULT_MAX_CONCURRENT if most is None else most})
        return
    task_tree = tree.of(task.workflow)
    with changing(task.workflow_id, user.username) as change:
        if process_id is None:
            Task.objects.filter(id=task.id).update(throttle=most)
        else:
            Process.objects.filter(id=process_id).update(throttle=most)
        what = task_tree.processes[process_id].path if process_id else task.name
        change.record(f"set the throttle of {what} to {'none' if most is None else most}")
        admission.readmit(change)


def _other_mode(workflow: Workflow, mode: str) -> str | None:
    top_id = tree.of(workflow).top.id
    stored = Stream.objects.filter(task_id=top_id).exclude(mode=mode).values_list("mode", flat=True)
    unstored = Backlog.objects.filter(parent_id=None, task_id=top_id).values_list("details__mode", flat=True)
    return next((each for each in (*unstored, *stored[:1]) if each != mode), None)


def roll_back_streams(
    user: User,
    chosen: Sequence[Stream],
    *,
    process_id: int | None = None,
    minimum: bool = False,
    arguments: Mapping[str, Value] | None = None,
    dry_run: bool = False,
    once: Once = ANY_TIME,
) -> dict[str, Any]:
    """Roll back whole streams, or only their instances of one process, or with `minimum` only the failed ones."""
    workflow = _workflow_of(user, chosen, arguments)
    task_tree = tree.of(workflow)
    if process_id or minimum:
        job_ids = [job_id for stream in chosen for job_id in _matching_jobs(task_tree, stream, process_id, minimum)]
        if process_id and not minimum and not job_ids:
            raise NotFound(f"there is no instance of {task_tree.processes[process_id].path} in {chosen[0]}")
    else:
        jobs = Instance.objects.order_by("id").values_list("job_id", flat=True)
        job_ids = [job_id for ids in chunks(each.id for each in chosen) for job_id in jobs.filter(stream_id__in=ids)]
    renewed = [stream.id for stream in chosen] if arguments or not (process_id or minimum) else []
    return _roll_back(user, workflow, job_ids, renewed, arguments or {}, dry_run=dry_run, once=once)


def roll_back_instances(
    user: User,
    workflow: Workflow,
    job_ids: Sequence[int],
    *,
    arguments: Mapping[str, Value] | None = None,
    dry_run: bool = False,
    once: Once = ANY_TIME,
) -> dict[str, Any]:
    lifecycle.use(user, workflow, Right.CHANGE_WHAT_RUNS if arguments else Right.ACT)
    rows = Instance.objects.filter(latest=True, stream__workflow=workflow).values_list("job_id", "stream_id")
    own = dict(row for ids in chunks(job_ids) for row in rows.filter(job_id__in=ids))
    renewed = sorted(set(own.values())) if arguments else []
    return _roll_back(user, workflow, sorted(own), renewed, arguments or {}, dry_run=dry_run, once=once)


def _workflow_of(user: User, chosen: Sequence[Stream], arguments: Mapping[str, Value] | None) -> Workflow:
    if len({stream.workflow_id for stream in chosen}) != 1:
        raise Invalid("the streams of one rollback must be of one task" if chosen else "say which streams to roll back")
    lifecycle.use(user, workflow := chosen[0].workflow, Right.CHANGE_WHAT_RUNS if arguments else Right.ACT)
    if superseded := next((stream for stream in chosen if not stream.latest), None):
        raise Invalid(f"execution {superseded.execution} of {superseded} has been superseded")
    return workflow


def _matching_jobs(task_tree: tree.Tree, stream: Stream, process_id: int | None, failed: bool) -> list[int]:
    instances = task_tree.tasks[stream.task_id].instances_below(stream.path)
    rows = instances.order_by("id").values_list("job_id", "process_id", "status")
    return [id for id, process, status in rows if process_id in (None, process) and (status in FAILURES or not failed)]


def _roll_back(
    user: User,
    workflow: Workflow,
    job_ids: Sequence[int],
    stream_ids: Sequence[int],
    arguments: Mapping[str, Value],
    *,
    dry_run: bool,
    once: Once,
) -> dict[str, Any]:
    named = dict.fromkeys(stream_ids, arguments)
    below = renewal.overridden(named, job_ids, arguments)
    renewals = [] if dry_run else renewal.plan(tree.of(workflow), {**named, **below})

    def commit(change: Change) -> None:
        renewal.begin(change, renewals)
        if arguments:
            admission.readmit(change)

    warnings = partial(caveats.of_rollback, workflow, named, below)
    return rollback.roll_back(user, workflow, job_ids, dry_run=dry_run, once=once, also=commit, caveats=warnings)

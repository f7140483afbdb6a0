"""Admits ready instances to the engine. Their attributes are evaluated first, with no transaction open."""

import logging
import posixpath
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from django.conf import settings
from django.db import Error as DatabaseError
from django.db.models import Q, QuerySet

from sites.batch import load_batch_system
from sites.db.bulk import delete_rows, update_rows
from sites.db.chunks import CHUNK
from sites.db.planner import unindexed
from sites.logins.selection import home_login
from sites.models import Site
from workflows.errors import Invalid
from workflows.formats import values
from workflows.formats.spec import UNSET
from workflows.models import Attempt, AttemptState, JobState, SiteJob, Workflow
from workflows.pipelines import tree
from workflows.pipelines.formats import batch_options
from workflows.pipelines.formats.variables import Scope
from workflows.pipelines.launch import cpu_share, modified
from workflows.pipelines.launch.context import Context
from workflows.pipelines.launch.throttles import Throttles
from workflows.pipelines.models import Backlog, Instance, Stream
from workflows.pipelines.statuses import Status
from workflows.pipelines.streams import expansion
from workflows.pipelines.streams.expansion import first_settings
from workflows.pipelines.tree import ProcessNode
from workflows.plugins import Prepared, set_waiting
from workflows.scheduling.limits import has_unsettled_transfers
from workflows.state.states import Change

log = logging.getLogger(__name__)

SECONDS_PER_PASS = 0.2
WITHDRAWN_PER_SLICE = 2000
# How often to look whether superseded jobs are gone, in case the end of their transfers wakes nothing.
LINGERING_SECONDS = 20
LOG_NAME = "logFile.txt"
# Where each attempt's log lies, beside the link to the latest. The engine fills in the attempt's id.
ARCHIVE = "archive/@attempt_id@"


class Evaluated(NamedTuple):
    # The executions of the instance and its streams. The result is valid only while these stay the same.
    executions: tuple[int, ...]
    settings: modified.Settings
    unevaluated: modified.Settings
    note: str = ""
    error: str = ""


@dataclass
class Admission(Prepared):
    evaluated: dict[int, Evaluated] = field(default_factory=dict)
    share: cpu_share.CpuShare | None = None
    is_paused: bool = False


def evaluate(workflow: Workflow) -> Admission:
    """Evaluate as many of the next ready instances as one pass has time for. No transaction may be open."""
    throttles = Throttles(workflow)
    if not (unthrottled := [process for process in throttles.limits if throttles.free(process)]):
        return Admission()
    if expansion.has_work(workflow) or workflow.rollbacks.exists():
        return Admission()
    if (share := cpu_share.CpuShare(workflow)).pause:
        return Admission(again_in=share.pause, is_paused=True)
    lingering = lingering_names(workflow)
    ready, context = _ready(lingering).order_by("id"), Context(workflow)
    # The oldest go first, so that streams finish in the order in which they began.
    ids, free = ready.values_list("id", flat=True), {each: min(throttles.free(each), CHUNK) for each in unthrottled}
    oldest = sorted((id, process) for process in free for id in ids.filter(process_id=process.id)[: free[process]])
    chosen = [instance_id for instance_id, process in oldest if throttles.take(process)][:CHUNK]
    instances = list(Instance.objects.filter(id__in=chosen).defer("earlier", "variables").order_by("id"))
    context.load(each.stream_id for each in instances)
    evaluator, evaluated, stop = Evaluator(context), {}, time.monotonic() + SECONDS_PER_PASS
    for instance in instances:
        evaluated[instance.id] = evaluator.evaluate(instance, share)
        if time.monotonic() > stop:
            break
    pause = share.settle()
    return Admission(pause or (LINGERING_SECONDS if lingering else None), evaluated, share, bool(pause))


def admit(change: Change, admission: Prepared) -> bool:
    """Admit the evaluated instances that have not changed since. Return whether more can be evaluated now."""
    if isinstance(admission, Admission) and admission.share:
        admission.share.store(change)
    throttles = Throttles(change.workflow)
    if not any(map(throttles.free, throttles.limits)):
        return False
    if not isinstance(admission, Admission):
        change.require_analysis()
        return False
    context, lingering = Context(change.workflow), lingering_names(change.workflow)
    found = Instance.objects.filter(id__in=list(admission.evaluated)).exclude(job__name__in=lingering)
    found = found.defer("earlier", "variables").order_by("id")
    ready = [instance for instance in found if instance.latest and instance.status == Status.READY]
    context.load(each.stream_id for each in ready)
    valid = [each for each in ready if admission.evaluated[each.id].executions == _executions(context, each)]
    if chosen := [each for each in valid if throttles.take(context.tree.processes[each.process_id])]:
        _queue(change, chosen, admission.evaluated)
    unthrottled = [process.id for process in throttles.limits if throttles.free(process)]
    if lingering or admission.is_paused:
        change.summary.needs_analysis = True
    return not admission.is_paused and _ready(lingering).filter(process_id__in=unthrottled).exists()


def _ready(lingering: Sequence[str]) -> QuerySet[Instance]:
    return Instance.objects.filter(latest=True, status=Status.READY).exclude(job__name__in=lingering)


def _executions(context: Context, instance: Instance) -> tuple[int, ...]:
    return (instance.execution, *(stream.execution for stream in context.line(instance.stream_id)))


def lingering_names(workflow: Workflow) -> list[str]:
    """Return the names of superseded jobs that may still be running. Their successors would write the same files."""
    attempts = Attempt.objects.filter(cleanup_due=True, login__user_id=workflow.owner_id, state=AttemptState.PROBLEM)
    alive = attempts.filter(Q(may_be_running=True) | has_unsettled_transfers("id"), job__superseded=True)
    return [name for name, workflow_id in alive.values_list("job__name", "workflow_id") if workflow_id == workflow.id]


def readmit(change: Change) -> None:
    """Have the instances that are queued but not started admitted again, under new throttles or arguments."""
    Backlog.objects.create(workflow=change.workflow, kind=Backlog.Kind.READMIT)
    change.needs_analysis = True
    if withdraw_queued(change):
        change.require_analysis()


def withdraw_queued(change: Change) -> bool:
    """Do one slice of what `readmit` asked for, and return whether there may be more."""
    if not (asked := change.workflow.backlog.filter(kind=Backlog.Kind.READMIT)).exists():
        return False
    instances = Instance.objects.filter(process_id__in=list(tree.of(change.workflow).processes), latest=True)
    queued = instances.filter(status=Status.QUEUED, job__state=JobState.PENDING)
    jobs = dict(queued.values_list("id", "job_id")[:WITHDRAWN_PER_SLICE])
    Instance.objects.filter(id__in=list(jobs)).update(status=Status.READY)
    set_waiting(jobs.values())
    if len(jobs) < WITHDRAWN_PER_SLICE:
        delete_rows(asked)
    return len(jobs) == WITHDRAWN_PER_SLICE


def _queue(change: Change, instances: Sequence[Instance], evaluated: Mapping[int, Evaluated]) -> None:
    job_ids = [each.job_id for each in instances]
    site_jobs = defaultdict(list)
    for row in SiteJob.objects.filter(job_id__in=job_ids).values("id", "job_id", "site_id", *UNSET):
        site_jobs[row["job_id"]].append(row)
    rows: dict[int, dict[str, object]] = {}
    edits: dict[int, dict[str, object]] = {}
    for instance in instances:
        _, new, unevaluated, note, error = evaluated[instance.id]
        # An instance with an error still gets an attempt, which carries the problem.
        rows[instance.id] = {"status": Status.QUEUED.value, "error": error}
        if error or new == instance.evaluated:
            continue
        rows[instance.id]["evaluated"] = new
        old = instance.evaluated or unevaluated
        for row in site_jobs[instance.job_id]:
            first, only = instance.evaluated is None, len(site_jobs[instance.job_id]) == 1
            edits[row["id"]] = modified.merged(row, old, new, first=first, only=only)
            if not first and (outcome := modified.outcome(row, old, new, edits[row["id"]])):
                change.record(outcome, instance.job_id)
            if "site_id" in edits[row["id"]]:
                change.recount_at_site(new["site_id"], [instance.job_id])
        if note:
            change.record(note, instance.job_id)
    update_rows(SiteJob, edits)
    update_rows(Instance, rows)
    set_waiting(job_ids, False)
    streams = Stream.objects.filter(unindexed(status=Status.WAITING), id__in={each.stream_id for each in instances})
    streams.update(status=Status.RUNNING)


class Evaluator:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.workflow = context.workflow

    @cached_property
    def sites(self) -> dict[str, Site]:
        return Site.by_any_name()

    @cached_property
    def home(self) -> int:
        login = home_login(self.workflow.owner_id, self.workflow.site)
        return login.site_id if login else self.workflow.site_id

    def evaluate(self, instance: Instance, share: cpu_share.CpuShare) -> Evaluated:
        process, scope = self.context.tree.processes[instance.process_id], self.context.scope(instance)
        executions = _executions(self.context, instance)
        unevaluated = UNSET | first_settings(process) | {"site_id": self.workflow.site_id}
        try:
            with share.measuring(scope):
                new, note = self.settings_of(process, instance, scope)
            # Dispatch evaluates these again, so their time counts twice now, while the task can still be paused.
            with share.measuring(scope, times=2):
                scope.resolve_all()
                for text in (*process.row.environment.values(), process.row.job.get("workingDir", "")):
                    with suppress(Invalid):
                        scope.expand(text)
        except DatabaseError:
            raise
        except Exception as error:
            # Even a bug in Swif must not stop the loop.
            if not isinstance(error, Invalid):
                log.exception("the attributes of job %s could not be evaluated", instance.job_id)
            return Evaluated(executions, {}, {}, error=str(error) or type(error).__name__)
        return Evaluated(executions, new, unevaluated, note)

    def settings_of(self, process: ProcessNode, instance: Instance, scope: Scope) -> tuple[modified.Settings, str]:
        if process.is_script:
            limits = {"time_secs": settings.SWIF_SCRIPT_SECONDS, "ram_bytes": settings.SWIF_SCRIPT_BYTES}
            return {"site_id": self.home, **limits}, ""
        job = {name: expand(scope, name, text) for name, text in process.row.job.items()}
        site = self._site(expand(scope, "site", process.row.site).strip())
        takes_flags = load_batch_system(site.batch).takes_sbatch_flags
        resources, note = batch_options.settings(job, site.foreign_options, takes_flags)
        if not (command := job.get("executable", "").strip() or process.row.text).strip():
            raise Invalid("executable: is empty")
        if prolog := job.get("prolog", "").strip():
            command = f"{{ {prolog}\n}} || exit\n{command}"
        path = self._log(process, instance, scope, job.get("logFile", "").strip())
        return {"site_id": site.id, "command": values.text(command), "stdout": path, "stderr": path, **resources}, note

    def _site(self, name: str) -> Site:
        if name and name not in self.sites:
            known = ", ".join(sorted(self.sites))
            raise Invalid(f"site: {values.show(name)} is neither a site nor an alias of one; there are: {known}")
        return self.sites[name] if name else self.workflow.site

    def _log(self, process: ProcessNode, instance: Instance, scope: Scope, path: str) -> str:
        if not path and "logRoot" in scope.names() and (root := scope.text("logRoot").strip()):
            top, *subtasks = process.task.line
            numbers = self.context.line(instance.stream_id)[-1].path.split(".")
            parts = [top.name, top.row.version, *(task.name for task in subtasks), process.name, *numbers, LOG_NAME]
            path = posixpath.join(root, *parts)
        with values.prefixed("the path of its log"):
            directory, name = posixpath.split(path and values.path(path, ""))
        return path and posixpath.join(directory, ARCHIVE, name or LOG_NAME)


def expand(scope: Scope, what: str, text: str) -> str:
    with values.prefixed(what):
        return scope.expand(text)

"""Applies the results of an attempt that has ended: the variables, substreams and datasets that it asked for."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from sites.db.bulk import STATEMENT_BYTES
from sites.models import Login
from workflows.datasets import products
from workflows.datasets.lineage import NO_SOURCES, Sources
from workflows.errors import Invalid
from workflows.formats import values
from workflows.models import Attempt, Problem
from workflows.pipelines import statuses, tree
from workflows.pipelines.formats import summary_file
from workflows.pipelines.formats.definition import Value
from workflows.pipelines.formats.variables import check_arguments, check_packed, parse_arguments
from workflows.pipelines.launch.environment import SUMMARY, retries_so_far
from workflows.pipelines.models import Instance
from workflows.pipelines.results import lineage
from workflows.pipelines.scriptlet import Dynamic
from workflows.pipelines.streams import creation
from workflows.pipelines.tree import ProcessNode
from workflows.state.states import Change
from workflows.workdir.output_files import FoundOutputs
from workflows.workdir.results import pack

# Marks results that `check_results` has replaced. No file that is read from a site can hold a NUL.
CHECKED = "\0"
# Limits for one pass. Each result with substreams or datasets costs a few queries, however many it has.
RESULTS_PER_PASS = 50
OPERATIONS_PER_PASS = 500


@dataclass
class Requested:
    variables: Mapping[str, Dynamic] = field(default_factory=dict)
    substreams: Sequence[tuple[str, int, Mapping[str, Value]]] = ()
    catalog: list[Dynamic] = field(default_factory=list)


@dataclass
class Effects:
    """What an attempt asked for, checked as far as possible without the lock. It can be stored as JSON."""

    variables: Mapping[str, Dynamic] = field(default_factory=dict)
    plans: Mapping[str, creation.Plan] = field(default_factory=dict)
    catalog: list[Dynamic] = field(default_factory=list)
    sources: Sources = NO_SOURCES
    refusal: str = ""


def check_results(login: Login, attempts: Sequence[Attempt], found: dict[int, FoundOutputs]) -> None:
    """Replace each attempt's results with its Effects. Attempts beyond the pass's limits are left for the next pass."""
    with_results = [attempt for attempt in attempts if found[attempt.id].results]
    rows = Instance.objects.filter(job_id__in=[attempt.job_id for attempt in with_results]).select_related("stream")
    instances = {instance.job_id: instance for instance in rows.defer("earlier", "evaluated")}
    costly = operations = size = 0
    for attempt in with_results:
        if costly >= RESULTS_PER_PASS or operations >= OPERATIONS_PER_PASS or size >= STATEMENT_BYTES:
            del found[attempt.id]
            continue
        effects = _effects(attempt, instances[attempt.job_id], found[attempt.id].results)
        found[attempt.id].results = text = CHECKED + json.dumps(vars(effects))
        costly += bool(effects.plans or effects.catalog)
        operations, size = operations + len(effects.catalog), size + len(text)


def _effects(attempt: Attempt, instance: Instance, text: str, *, evaluating: bool = True) -> Effects:
    process = tree.of(attempt.workflow).processes[instance.process_id]
    try:
        # The size limit applies to the results as the job wrote them.
        pack(text)
        requested, wanted = _read(process, text), defaultdict(list)
        for name, number, arguments in requested.substreams:
            if name not in process.row.creates:
                allowed = ", ".join(process.row.creates) or "none"
                refusal = f"{process.name} may not create {values.show(name)}"
                raise Invalid(f"{refusal}; its <createsSubtasks> has: {allowed}")
            wanted[name].append((number, arguments))
        subtasks = process.task.subtasks
        plans = {name: creation.plan(subtasks[name], each, instance.stream) for name, each in wanted.items()}
    except Invalid as error:
        return Effects(refusal=str(error))
    sources = lineage.sources(attempt, instance, evaluating=evaluating) if requested.catalog else NO_SOURCES
    return Effects(requested.variables, plans, requested.catalog, sources)


def apply(change: Change, attempt_id: int, results: str) -> None:
    instance = Instance.objects.select_related("stream").get(job__attempts=attempt_id)
    if change.workflow.deleted or not instance.stream.latest:
        return
    if results.startswith(CHECKED):
        effects = Effects(**json.loads(results.removeprefix(CHECKED)))
    else:
        effects = _effects(Attempt.objects.get(id=attempt_id), instance, results, evaluating=False)
    if effects.refusal:
        raise Invalid(effects.refusal)
    Instance.objects.filter(id=instance.id).update(variables=effects.variables)
    subtasks = tree.of(change.workflow).processes[instance.process_id].task.subtasks
    for name, plan in effects.plans.items():
        creation.create(change, subtasks[name], creation.Plan(*plan), instance)
    if effects.catalog:
        products.apply(change, attempt_id, effects.catalog, Sources(*effects.sources))


def handle_failures(change: Change, attempts: Sequence[Attempt], results: Mapping[int, str]) -> list[int]:
    """Store the variables that failed jobs have set, for their error handlers, and return the attempts to retry."""
    processes, retries = tree.of(change.workflow).processes, retries_so_far(attempts)
    rows = Instance.objects.filter(job_id__in=[attempt.job_id for attempt in attempts])
    instances = {each.job_id: each for each in rows.only("job_id", "process_id", "status", "variables")}
    again = []
    for attempt in (each for each in attempts if instances[each.job_id].status not in statuses.FINAL):
        instance = instances[attempt.job_id]
        process, variables = processes[instance.process_id], {}
        if retries[attempt.id] < process.row.retries and _is_retried(process, attempt):
            again.append(attempt.id)
        elif not process.is_script:
            with suppress(Invalid):
                variables = summary_file.read(results.get(attempt.id, "")).variables
        if variables != instance.variables:
            rows.filter(id=instance.id).update(variables=variables)
    return again


def _is_retried(process: ProcessNode, attempt: Attempt) -> bool:
    named = {attempt.exit_code, attempt.problem, statuses.of_problem(attempt.problem)} & {*process.row.retry_on}
    return attempt.problem != Problem.USER_CANCEL and bool(named or not process.row.retry_on)


def _read(process: ProcessNode, results: str) -> Requested:
    try:
        if process.is_script:
            readers = {"variables": check_packed, "substreams": _substreams, "catalog": _list}
            return Requested(**values.fields(json.loads(results), readers))
        summary = summary_file.read(results)
    except (ValueError, RecursionError):
        raise Invalid("the scriptlet's record of its effects is damaged") from None
    except Invalid as error:
        raise Invalid(f"{'the scriptlet' if process.is_script else SUMMARY}: {error}") from None
    return Requested(summary.variables, summary.substreams)


def _list(value: object) -> list[Dynamic]:
    return values.list_of(lambda each: each, value)


def _substreams(value: object) -> list[tuple[str, int, Mapping[str, Value]]]:
    def read(each: object) -> tuple[str, int, Mapping[str, Value]]:
        name, number, arguments = _list(each)
        checked = parse_arguments(arguments) if isinstance(arguments, str) else check_arguments(arguments)
        return values.name(name), values.integer(number, -1, values.MAX_BIG_INT), checked

    return values.list_of(read, value)

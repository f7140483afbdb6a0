"""The actions on jobs, such as retry and modify. Each passes over the selected jobs to which it does not apply."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import chain

from django.db.models import BooleanField, ExpressionWrapper, Q, QuerySet

from sites.db import sqlite_write_lock
from sites.db.bulk import bulk_writing
from sites.db.chunks import CHUNK, among
from sites.users import User
from transfers import queue
from transfers.models import source_key
from workflows import plugins
from workflows.actions.edits import Edits, unmodifiable
from workflows.actions.idempotency import ANY_TIME, Once
from workflows.dataflow import links
from workflows.errors import Invalid
from workflows.formats.values import Json
from workflows.models import AttemptState, Input, Job, JobState, Problem, Progress, Resolution, Workflow
from workflows.models.choices import FINISHED_JOB, RESUMABLE, STOPPABLE, UNFINISHED, UNUSABLE_RESULTS, WAIVERS
from workflows.permissions import Right, require
from workflows.scheduling import new_attempts
from workflows.selection.selector import Selector, select
from workflows.state import slices
from workflows.state.states import SET_SIZE, Change, changing

NAMES_SHOWN = 20
WAIVED: dict[str, str] = {
    Problem.SWIF_MISSING_OUTPUT: "the missing outputs",
    Problem.SWIF_SMALL_OUTPUT: "the least sizes",
    Problem.SWIF_CHECK_FAIL: "the check",
}

_HAS_PROBLEM = Q(progress=Progress.PROBLEM)
_HAS_UNUSABLE_RESULTS = Q(problem=Problem.SWIF_OUTPUT_FAIL) & Q(
    *(("latest_attempt__details__startswith", words) for words in UNUSABLE_RESULTS), _connector=Q.OR
)
_UNFINISHED = Q(progress__in=UNFINISHED)

# The jobs to which each action applies.
APPLIES = {
    "retry": _HAS_PROBLEM,
    "modify": _UNFINISHED,
    "abandon": _UNFINISHED,
    "bless": _HAS_PROBLEM & Q(latest_attempt__started_at__isnull=False) & ~_HAS_UNUSABLE_RESULTS,
    "resume": _HAS_PROBLEM & Q(problem__in=RESUMABLE),
    "cancel": Q(progress__in=STOPPABLE),
}


@dataclass(frozen=True)
class Options:
    # Retry and modify also apply to finished jobs.
    resurrect: bool = False
    # Do not wait for the old batch job to be confirmed gone.
    force: bool = False
    # The URIs of inputs that retry and modify stage afresh.
    refresh_inputs: Sequence[str] = ()
    # Modify applies all the edits. Bless and resume apply those that redirect outputs.
    edits: Edits = field(default_factory=Edits)
    dry_run: bool = False


@dataclass
class Result:
    changed: int = 0
    passed_over: int = 0
    # The abandoned jobs that had run, and whose outputs were not all delivered.
    discarded: int = 0
    # The jobs that had no value for a factor to multiply. If nothing else changes one, it is passed over.
    unmultiplied: int = 0
    # The names of the first jobs that changed.
    names: list[str] = field(default_factory=list)

    def count(self, selected: int, changed: int, names: Iterable[str]) -> None:
        self.changed += changed
        self.passed_over += selected - changed
        self.names = [*self.names, *names][:NAMES_SHOWN]


def applicable(job_ids: Sequence[int]) -> dict[int, list[str]]:
    """Return, by job id, the actions that would change the job now."""
    tests = {action: ExpressionWrapper(applies, BooleanField()) for action, applies in APPLIES.items()}
    rows: Iterable[Json] = Job.objects.filter(id__in=job_ids).values("id", **tests)
    return {row["id"]: [action for action in APPLIES if row[action]] for row in rows}


def act(
    user: User,
    workflow: Workflow,
    action: str,
    selector: Selector,
    options: Options | None = None,
    once: Once = ANY_TIME,
) -> Result:
    """Apply the named action to the selected jobs."""
    options = options or Options()
    require(user, Right.CHANGE_WHAT_RUNS if options.edits.changes_what_runs else Right.ACT, workflow)
    if action == "modify" and not options.edits.adjustments and not options.edits.changes_what_runs:
        raise Invalid("say what to change, such as -ram, -time or -partition; swif2 modify-jobs -help has them all")
    if action == "cancel" and selector.is_empty:
        raise Invalid("say which jobs to cancel, or -all")
    for uri in options.refresh_inputs:
        if not Input.objects.filter(source_key=source_key(uri), remote=uri, job__workflow=workflow).exists():
            raise Invalid(f"cannot refresh {uri.removeprefix('file:')}: no job of {workflow.name} has that input")
    applies = APPLIES[action]
    if options.resurrect and action in ("retry", "modify"):
        applies |= Q(state__in=FINISHED_JOB, superseded=False)
    if plugins.of(workflow).unmodifiable and options.edits.names and once.earlier() is None:
        parts = (Job.objects.filter(selector.conditions(), applies, id__in=ids) for ids in select(workflow, selector))
        for name, why in unmodifiable(workflow, options.edits.names, parts).items():
            raise Invalid(f"{name.removesuffix('_bytes').replace('_', ' ')} cannot be modified here, since {why}")
    if options.edits.changes_outputs and once.earlier() is None:
        taken = Job.objects.filter(selector.conditions(), applies)
        parts = (taken.filter(id__in=ids) for ids in select(workflow, selector))
        options.edits.check_outputs(parts, with_found=_delivers_again(workflow, action))
    # The checks can be skipped: the rows refer only to what the locked workflow already uses, unless they change site.
    with bulk_writing(check_keys=bool(options.edits.site)):
        return in_chunks(user, workflow, selector, partial(_act_on, applies, action, options), once)


def _delivers_again(workflow: Workflow, action: str) -> bool:
    """Return whether the action can redirect, one by one, the files that the attempts were to deliver."""
    return action in ("bless", "resume") and plugins.of(workflow).ordered_by_files


def in_chunks(
    user: User,
    workflow: Workflow,
    selector: Selector,
    work: Callable[[Change, QuerySet[Job], Result], None],
    once: Once,
) -> Result:
    """Call `work` on chunks of the selected jobs. Each commits its position, so a repeated request resumes there."""

    def do_chunk(chunk: list[int], recorded: Json) -> Json:
        so_far = recorded or state
        if so_far["finished"] or not chunk:
            return so_far | {"finished": True}
        result = Result(**so_far["result"])
        with changing(workflow.id, user.username) as change:
            selected = Job.objects.filter(among([id for id in chunk if id > so_far["after"]]), selector.conditions())
            work(change, selected, result)
            sqlite_write_lock.give_way_after()
        return so_far | {"after": max(chunk[-1], so_far["after"]), "result": asdict(result)}

    state: Json = {"after": 0, "finished": False, "result": asdict(Result())}
    # A plug-in has work of its own for each job, which would make as large a chunk keep others waiting.
    size = slices.jobs_per_slice(workflow, CHUNK) if plugins.of(workflow).makes_jobs else SET_SIZE
    for chunk in chain(select(workflow, selector, size), [[]]):
        if (state := once.step(partial(do_chunk, chunk)))["finished"]:
            break
    return Result(**state["result"])


def _act_on(applies: Q, action: str, options: Options, change: Change, selected: QuerySet[Job], result: Result) -> None:
    rows = list(selected.order_by("id").values_list("id", "name", ExpressionWrapper(applies, BooleanField())))
    selected_ids, names = [row[0] for row in rows], {job_id: name for job_id, name, taken in rows if taken}
    lacking, unchanged = options.edits.without_base(list(names))
    names = {job_id: name for job_id, name in names.items() if job_id not in unchanged}
    ids, forced = list(names), set()
    result.unmultiplied += len(lacking)
    if action == "abandon":
        result.discarded += with_undelivered_outputs(Job.objects.filter(among(ids))).count()
    if not options.dry_run:
        queue.refresh(change.workflow.owner_id, options.refresh_inputs if ids else ())
        if edits := str(options.edits):
            options.edits.apply(ids)
        if options.edits.moves_outputs and _delivers_again(change.workflow, action):
            options.edits.redirect_found(ids)
        if options.edits.moves_outputs and plugins.of(change.workflow).ordered_by_files:
            links.link_edited(change, ids)
        if options.edits.site:
            change.recount_at_site(options.edits.site.id, ids)
        EFFECTS[action](change, ids, edits)
        forced = _force(change, selected_ids) if options.force else set()
    result.count(len(selected_ids), len(forced.union(ids)), names.values())


def send_back(change: Change, ids: list[int], resolution: Resolution, reason: str) -> None:
    change.end_attempts(ids, resolution)
    jobs = change.jobs(ids)
    change.move_jobs([job for job in jobs if job.state != JobState.PENDING], JobState.PENDING, reason)
    for job in jobs:
        if job.state == JobState.PENDING:
            change.record(reason, job.id)
            # The job may have been moved to a site at which it can start.
            change.needs_analysis = True


def abandon(change: Change, ids: list[int], reason: str = "abandoned") -> None:
    change.end_attempts(ids, Resolution.ABANDONED)
    change.move_jobs(change.jobs(ids), JobState.ABANDONED, reason)


def bless(change: Change, ids: list[int], reason: str) -> None:
    attempts = change.latest_attempts(ids)
    for problem, waiver in WAIVERS.items():
        waived = [each for each in attempts if each.problem == problem]
        waiving = f"{reason}, waiving {WAIVED[problem]}"
        change.move_attempts(waived, AttemptState.REAPING, waiving, reopened=True, blessed=True, **{waiver: True})
    others = [each for each in attempts if each.problem not in WAIVERS]
    change.move_attempts(others, AttemptState.REAPING, reason, reopened=True, blessed=True)


def resume(change: Change, ids: list[int], reason: str) -> None:
    attempts = change.latest_attempts(ids)
    # An output that is already on tape fails the attempt before it runs, so that attempt is prepared again.
    never_ran = {each.id for each in change.latest_attempts(ids, problem=Problem.SWIF_OUTPUT_FAIL, submitted_at=None)}
    staging = never_ran | {each.id for each in attempts if each.problem == Problem.SWIF_INPUT_FAIL}
    new_attempts.prepare_again(change, [each for each in attempts if each.id in staging], reason)
    delivering = [each for each in attempts if each.id not in staging]
    change.move_attempts(delivering, AttemptState.REAPING, reason, reopened=True)


def _with_edits(done: str, edits: str) -> str:
    return f"{done}: {edits}" if edits else done


# The last argument describes the edits that were made, for the job's history.
EFFECTS: dict[str, Callable[[Change, list[int], str], object]] = {
    "retry": lambda change, ids, edits: send_back(change, ids, Resolution.RETRIED, "retried"),
    "modify": lambda change, ids, edits: send_back(change, ids, Resolution.MODIFIED, _with_edits("modified", edits)),
    "abandon": lambda change, ids, edits: abandon(change, ids),
    "bless": lambda change, ids, edits: bless(change, ids, _with_edits("blessed", edits)),
    "resume": lambda change, ids, edits: resume(change, ids, _with_edits("resumed", edits)),
    "cancel": lambda change, ids, edits: change.cancel_attempts(ids),
}


def _force(change: Change, job_ids: list[int]) -> set[int]:
    """Trust the user that these jobs' cancelled batch jobs are gone. Return the ids of the jobs that had one."""
    doubtful = change.latest_attempts(job_ids, may_be_running=True, cancel_requested=True)
    change.update_attempts({each.id: {"may_be_running": False} for each in doubtful})
    for attempt in doubtful:
        change.record("forced: its batch job is taken to be gone", attempt.job_id, attempt.id)
    return {attempt.job_id for attempt in doubtful}


def with_undelivered_outputs(jobs: QuerySet[Job]) -> QuerySet[Job]:
    return jobs.filter(state=JobState.ATTEMPTING, latest_attempt__started_at__isnull=False).exclude(outputs=[])

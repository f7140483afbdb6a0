"""Checks each job against its attempts, its history and its dependencies, a chunk of jobs at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from django.conf import settings
from django.db.models import Count, Q, QuerySet, Sum

from sites.db.chunks import chunks, grouped, id_chunks
from transfers.models import Transfer
from workflows import plugins
from workflows.audit.findings import Finding, Kind
from workflows.models import Attempt, AttemptState, Dependency, Event, Job, JobState, Outcome, Workflow
from workflows.models.choices import FINISHED_JOB, LIVE_ATTEMPT
from workflows.state import states
from workflows.state.counts import progress_of

J, A = JobState, AttemptState

MOVES: dict[str, dict[str, set[str]]] = {"job": states.JOB_MOVES, "attempt": states.ATTEMPT_MOVES | {"": {A.PREPARING}}}


class JobRow(NamedTuple):
    id: int
    name: str
    state: str
    outcome: str
    progress: str
    problem: str
    unmet: int
    attempt_count: int
    latest_attempt_id: int | None


class AttemptRow(NamedTuple):
    id: int
    job_id: int
    execution: int
    state: str
    batch_state: str
    problem: str
    cause: str
    resolution: str
    may_be_running: bool
    cancel_requested: bool
    cleanup_due: bool
    cleaned: bool


class EventRow(NamedTuple):
    id: int
    job_id: int
    attempt_id: int | None
    old_state: str
    new_state: str


R = TypeVar("R", AttemptRow, EventRow)


def check(workflow: Workflow) -> Iterator[Finding]:
    plugin = plugins.of(workflow)
    whole_history, totals = _has_whole_history(workflow), Counter[str]()
    for ids in id_chunks(Job.objects.filter(workflow=workflow)):
        attempts = _by_job(Attempt.objects.filter(job_id__in=ids), AttemptRow)
        events = _by_job(Event.objects.filter(job_id__in=ids).exclude(new_state=""), EventRow)
        waits = Dependency.objects.filter(job_id__in=ids).order_by().values_list("job_id")
        unmet = {} if plugin.releases_jobs else dict(waits.annotate(unmet=Count("id", filter=Q(satisfied=False))))
        done_ids = [each.id for own in attempts.values() for each in own if each.state == A.DONE]
        undelivered = _count_transfers(done_ids, totals)
        totals.update(jobs=len(ids), attempts=sum(map(len, attempts.values())))
        for job in map(JobRow._make, Job.objects.filter(id__in=ids).values_list(*JobRow._fields)):
            own = attempts[job.id]
            found = [*_check_job(job, own), *_check_history(job, own, events[job.id], whole_history)]
            if not plugin.releases_jobs and job.unmet != (edges := unmet.get(job.id, 0)):
                found.append(Finding(Kind.WRONG_COUNT, f"counts {job.unmet} unmet dependencies, and has {edges}"))
            for attempt in (each for each in own if each.id in undelivered):
                text = f"has attempt {attempt.id} as done, with {undelivered[attempt.id]} of its outputs not delivered"
                found.append(Finding(Kind.LOST_OUTPUT, text))
            yield from (Finding(kind, f"job {job.id} ({job.name}) {text}") for kind, text in found)
    for name in ("jobs", "attempts", "input_bytes", "output_bytes"):
        if (counted := getattr(workflow.summary, name)) != totals[name]:
            what = name.replace("_", " ")
            yield Finding(Kind.WRONG_COUNT, f"its summary counts {counted} {what}, and there are {totals[name]}")


def _by_job(rows: QuerySet[Attempt] | QuerySet[Event], shape: type[R]) -> dict[int, list[R]]:
    # Sort here: with ORDER BY id, the database may choose to walk the whole table.
    return grouped((row.job_id, row) for row in sorted(map(shape._make, rows.values_list(*shape._fields))))


def _count_transfers(done_ids: Iterable[int], totals: Counter[str]) -> Counter[int]:
    """Add the attempts' bytes to the totals, and return the number of undelivered outputs by attempt id."""
    undelivered = Counter[int]()
    for ids in chunks(done_ids):
        groups = Transfer.objects.filter(attempt_id__in=ids).values_list("attempt_id", "direction", "state")
        for attempt_id, direction, state, files, size in groups.annotate(Count("id"), Sum("size")):
            totals[f"{direction}_bytes"] += size
            if direction == Transfer.Direction.OUTPUT and state != Transfer.State.DONE:
                undelivered[attempt_id] += files
    return undelivered


def _check_job(job: JobRow, attempts: Sequence[AttemptRow]) -> Iterator[Finding]:
    latest = attempts[-1] if attempts else None
    if (job.attempt_count, job.latest_attempt_id) != (len(attempts), latest and latest.id):
        counted = f"{job.attempt_count} attempts up to {job.latest_attempt_id}"
        yield Finding(Kind.WRONG_COUNT, f"counts {counted}, and has {[each.id for each in attempts]}")
    facts = (latest.state, latest.batch_state, latest.problem) if latest else ("", "", "")
    if (job.progress, job.problem) != (due := progress_of(job.state, *facts)):
        yield Finding(Kind.WRONG_STATE, f"is counted as {job.problem or job.progress}, and is {due[1] or due[0]}")
    if job.state == J.ATTEMPTING and (not latest or latest.state == A.DONE or latest.resolution):
        yield Finding(Kind.STUCK, "is attempting, with neither a live attempt nor an open problem")
    if job.outcome in (Outcome.SUCCEEDED, Outcome.BLESSED) and facts[0] != A.DONE:
        yield Finding(Kind.LOST_OUTPUT, f"has {job.outcome} as its outcome, and its latest attempt is not done")
    for execution, times in Counter(each.execution for each in attempts if each.state == A.DONE).items():
        if times > 1:
            yield Finding(Kind.RAN_TWICE, f"has {times} attempts that are done in execution {execution}")
    for attempt in attempts:
        for kind, text in _check_attempt(job, attempt, attempt is latest):
            yield Finding(kind, f"has attempt {attempt.id}, which {text}")


def _check_attempt(job: JobRow, attempt: AttemptRow, is_latest: bool) -> Iterator[Finding]:
    live, current = attempt.state in LIVE_ATTEMPT, is_latest and job.state == J.ATTEMPTING
    swept = attempt.cleanup_due or attempt.cleaned
    if not is_latest and (live or attempt.may_be_running):
        yield Finding(Kind.RAN_TWICE, "may be running beside a later one")
    elif (live and not current) or (attempt.may_be_running and not (live or attempt.cancel_requested)):
        yield Finding(Kind.ORPHAN_JOB, "is no longer wanted, and is not being cancelled")
    if attempt.state == A.DISPATCHED and not attempt.may_be_running:
        yield Finding(Kind.STUCK, "is dispatched, and is not being polled for")
    if bool(attempt.cause and not attempt.resolution) != (current and attempt.state == A.PROBLEM):
        yield Finding(Kind.WRONG_COUNT, "is counted among the open problems by mistake, or is missing from them")
    if current and swept:
        yield Finding(Kind.LOST_OUTPUT, "is not finished, though its directory is given up for removal")
    if job.state in FINISHED_JOB and not swept:
        yield Finding(Kind.ORPHAN_FILE, "keeps its directory, though the job is finished")


def _has_whole_history(workflow: Workflow) -> bool:
    """Return whether no events were pruned. Pruning would begin with the start of the first attempt."""
    if settings.SWIF_PRUNE_DAYS:
        return False
    # Pruning may have been switched on in the past.
    first = Attempt.objects.filter(workflow=workflow).order_by("id").values_list("id", "job_id").first()
    return not first or Event.objects.filter(job_id=first[1], attempt_id=first[0], old_state="", reason="").exists()


def _check_history(
    job: JobRow, attempts: Sequence[AttemptRow], events: Sequence[EventRow], whole: bool
) -> Iterator[Finding]:
    # The last state by attempt id. None stands for the job itself.
    last: dict[int | None, str] = {None: J.PENDING}
    dispatched = Counter[int | None]()
    for _, _, attempt_id, old, new in events:
        if new not in MOVES["attempt" if attempt_id else "job"].get(old, ()):
            yield Finding(Kind.WRONG_STATE, f"{_subject(attempt_id)} went from {old} to {new}, which is not allowed")
        elif whole and old != (before := last.get(attempt_id, "")):
            yield Finding(Kind.WRONG_STATE, f"{_subject(attempt_id)} went from {before} to {old} with no event")
        last[attempt_id] = new
        if new == A.DISPATCHED:
            dispatched[attempt_id] += 1
        elif (old, new) == (A.DISPATCHED, A.READY):
            # That batch job was proven never to have started.
            dispatched[attempt_id] -= 1
    for attempt_id, state in [(None, job.state), *((each.id, each.state) for each in attempts)]:
        if whole and state != (before := last.get(attempt_id, "")):
            yield Finding(Kind.WRONG_STATE, f"{_subject(attempt_id)} went from {before} to {state} with no event")
    for attempt_id in (id for id, times in dispatched.items() if times > 1):
        yield Finding(Kind.RAN_TWICE, f"has attempt {attempt_id}, which was dispatched {dispatched[attempt_id]} times")


def _subject(attempt_id: int | None) -> str:
    return f"has attempt {attempt_id}, which" if attempt_id else "itself"

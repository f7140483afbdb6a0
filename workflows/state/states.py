"""The only module that changes the state of a job or an attempt.

    with changing(workflow_id, actor) as change:
        change.move_attempts(change.attempts(ids, state=READY), DISPATCHED)

A change locks its workflow. The moves, their events, the job counts and the work they cause commit together.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import NamedTuple

from django.db import transaction
from django.db.models import F, QuerySet
from django.utils import timezone

from sites.db.bulk import insert_rows, update_rows
from sites.db.chunks import among, chunks
from sites.db.planner import unindexed
from sites.loops.leases import Key, wake_each
from sites.models import Login, Loop
from transfers import queue
from workflows import plugins
from workflows.datasets import products
from workflows.errors import NotFound
from workflows.models import Attempt, AttemptState, Event, Input, Job, JobState, Summary, Workflow
from workflows.models.choices import FINISHED_JOB, LIVE_ATTEMPT, Problem, Resolution
from workflows.problems import causes
from workflows.state import counts, dependencies, wakeups

J, A = JobState, AttemptState

JOB_MOVES: dict[str, set[str]] = {
    # Straight to done when it is skipped.
    J.PENDING: {J.ATTEMPTING, J.DONE, J.ABANDONED},
    J.ATTEMPTING: {J.PENDING, J.DONE, J.ABANDONED},
    J.DONE: {J.PENDING},
    J.ABANDONED: {J.PENDING},
}
ATTEMPT_MOVES: dict[str, set[str]] = {
    A.PREPARING: {A.READY, A.PROBLEM},
    # Back to preparing when a staged input has gone.
    A.READY: {A.DISPATCHED, A.PREPARING, A.PROBLEM},
    # Back to ready when its batch job is proven never to have started, and was not at fault.
    A.DISPATCHED: {A.REAPING, A.READY, A.PROBLEM},
    A.REAPING: {A.DONE, A.PROBLEM},
    # By resume and bless.
    A.PROBLEM: {A.PREPARING, A.REAPING},
    A.DONE: set(),
}
NEXT_LOOP: dict[str, Loop] = {
    A.READY: Loop.DISPATCH,
    A.DISPATCHED: Loop.POLLING,
    A.REAPING: Loop.REAP,
    A.PROBLEM: Loop.RULES,
}

# The most jobs that one statement moves. An action on a plain workflow's jobs takes this many in a transaction.
SET_SIZE = 2000

# The fields of an attempt that its job's progress, or a plug-in, depends on.
PROGRESS_FIELDS = {"batch_state", "may_be_running", "rules_due_at"}
NO_PROBLEM = {"problem": "", "details": "", "cause": "", "telling_line": "", "rules_due_at": None, "rule_note": ""}

# The event of a failed or cancelled attempt whose batch job ends later. Only then is its run time known.
STOPPED = "its batch job has ended"

# A problem's code, its details, and its cause if that was found elsewhere, as in a log.
Failure = tuple[str, str] | tuple[str, str, causes.Cause]


class IllegalMove(Exception):
    """A bug: the caller asked for a move that the table does not allow."""


class JobRow(NamedTuple):
    id: int
    name: str
    state: str


class AttemptRow(NamedTuple):
    id: int
    job_id: int
    login_id: int
    state: str
    problem: str
    may_be_running: bool
    cancel_requested: bool


class Change:
    def __init__(self, workflow: Workflow, summary: Summary, actor: str) -> None:
        self.workflow = workflow
        self.summary, self._before = summary, deepcopy(_columns(summary))
        self.actor = actor
        self.now = timezone.now()
        # Whether this change may let the workflow start something new.
        self.needs_analysis = False
        self._touched_jobs: set[int] = set()
        # The plug-in has yet to hear of these jobs too, but their progress is already stored and counted.
        self._moved_jobs: set[int] = set()
        self._counted = False
        self._counts = counts.Differences(workflow.id)
        self._events: list[dict[str, object]] = []
        self._wakeups: set[Key] = set()

    def jobs(self, ids: Iterable[int], **conditions: object) -> list[JobRow]:
        """Return the given jobs that match the conditions. The workflow is locked, so the result stays true."""
        rows = (Job.objects.filter(among(chunk), unindexed(**conditions)) for chunk in chunks(ids, SET_SIZE))
        return [JobRow(*row) for each in rows for row in each.values_list(*JobRow._fields)]

    def attempts(self, ids: Iterable[int], **conditions: object) -> list[AttemptRow]:
        rows = (Attempt.objects.filter(unindexed(**conditions), among(chunk)) for chunk in chunks(ids, SET_SIZE))
        return [AttemptRow(*row) for each in rows for row in each.values_list(*AttemptRow._fields)]

    def matching(self, attempts: Sequence[Attempt], **conditions: object) -> list[Attempt]:
        """Return the attempts, which were read before the lock was taken, that still match the conditions."""
        rows = Attempt.objects.filter(unindexed(**conditions)).values_list("id", flat=True)
        ids = {id for chunk in chunks(attempts, SET_SIZE) for id in rows.filter(among([each.id for each in chunk]))}
        return [each for each in attempts if each.id in ids]

    def latest_attempts(self, job_ids: Collection[int], **conditions: object) -> list[AttemptRow]:
        """Return the latest attempts, of one chunk of jobs, that match the conditions."""
        return [AttemptRow(*row) for row in _latest(job_ids, **conditions).values_list(*AttemptRow._fields)]

    def count_new_jobs(self, phases_and_sites: Sequence[tuple[int, int]]) -> None:
        self._counts.add_pending(phases_and_sites)
        self.summary.jobs += len(phases_and_sites)
        self.needs_analysis = True

    def recount_at_site(self, site_id: int, job_ids: Collection[int]) -> None:
        self._counts.new_sites |= dict.fromkeys(job_ids, site_id)
        self._touched_jobs.update(job_ids)

    def start_attempts(self, values: Mapping[int, Mapping[str, object]]) -> dict[int, int]:
        """Give each pending job a new attempt with the given values, and return the attempt ids by job id."""
        self.move_jobs(self.jobs(values), J.ATTEMPTING, attempt_count=F("attempt_count") + 1)
        common = {"workflow_id": self.workflow.id, "created_at": self.now}
        insert_rows(Attempt, [{**row, **common, "job_id": job_id} for job_id, row in values.items()])
        made = Attempt.objects.filter(job_id__in=list(values), number=F("job__attempt_count"))
        ids = dict(made.values_list("job_id", "id"))
        update_rows(Job, {job_id: {"latest_attempt_id": attempt_id} for job_id, attempt_id in ids.items()})
        for job_id, attempt_id in ids.items():
            self.record("", job_id, attempt_id, new_state=A.PREPARING)
        self.summary.attempts += len(ids)
        return ids

    def move_jobs(self, jobs: Sequence[JobRow], to: JobState, reason: str = "", **values: object) -> None:
        if not jobs:
            return
        ids = [job.id for job in jobs]
        if to == J.ATTEMPTING:
            self._touched_jobs.update(ids)
        else:
            # In any other state, a job's progress is its state. So one statement can write both.
            values = {"progress": to, "problem": "", "outcome": ""} | values
            for chunk in chunks(ids, SET_SIZE):
                self._counts.move(chunk, to, str(values["outcome"]))
            self._moved_jobs.update(ids)
        _move(Job, JOB_MOVES, jobs, to, values)
        for job in jobs:
            self.record(reason, job.id, old_state=job.state, new_state=to)
        self.needs_analysis |= to != J.ATTEMPTING
        if to in FINISHED_JOB:
            self._release_files(ids)
            dependencies.update_writer_barriers(ids, finished=True)
        elif revived := [job.id for job in jobs if job.state in FINISHED_JOB]:
            Job.objects.filter(id__in=revived).update(execution=F("execution") + 1)
            Input.objects.filter(job_id__in=revived).update(needed=True)
            products.supersede(revived)
            dependencies.update_writer_barriers(revived, finished=False)
        done_before = Counter(job.name for job in jobs if job.state == J.DONE)
        done_now = Counter(job.name for job in jobs if to == J.DONE)
        done_before.subtract(done_now)
        dependencies.adjust_outstanding(self.workflow.id, done_before)

    def move_attempts(
        self, attempts: Sequence[AttemptRow], to: AttemptState, reason: str = "", **values: object
    ) -> None:
        if not attempts:
            return
        if to == A.REAPING:
            values |= {"reaping_since": self.now, "outputs_queued": False}
        if to != A.PROBLEM:
            values |= NO_PROBLEM
        _move(Attempt, ATTEMPT_MOVES, attempts, to, values)
        for attempt in attempts:
            self._touched_jobs.add(attempt.job_id)
            self.record(reason, attempt.job_id, attempt.id, attempt.state, to)
        for login_id in {attempt.login_id for attempt in attempts} if to in NEXT_LOOP else ():
            self.wake(NEXT_LOOP[to], login_id)
        if to in (A.DONE, A.PROBLEM):
            queue.unpin(self.workflow.owner_id, [attempt.id for attempt in attempts])
        self.needs_analysis |= to in (A.PROBLEM, A.PREPARING) or any(each.state == A.PROBLEM for each in attempts)

    def fail(
        self, attempts: Sequence[AttemptRow], problem: str, details: str, cause: causes.Cause | None = None
    ) -> None:
        """Move live attempts to the problem state, and cancel their transfers and batch jobs."""
        cause = cause or causes.of_problem(problem, details)
        self.move_attempts(
            attempts,
            A.PROBLEM,
            f"{problem}: {details}",
            problem=problem,
            details=details,
            cause=cause.id,
            telling_line=cause.line,
            failed_at=self.now,
            rules_due_at=self.now,
        )
        if moving_files := [each.id for each in attempts if each.state in (A.PREPARING, A.REAPING)]:
            queue.cancel(self.workflow.owner_id, moving_files)
        running = [each for each in attempts if each.may_be_running]
        for chunk in chunks(each.id for each in running):
            Attempt.objects.filter(id__in=chunk).update(cancel_requested=True, urgent_since=self.now)
        for attempt in running:
            self.wake(Loop.POLLING, attempt.login_id)

    def fail_each(self, problems: Mapping[int, Failure], **conditions: object) -> None:
        """Fail the given attempts that match the conditions, each with its own problem."""
        alike = defaultdict(list)
        for attempt in self.attempts(problems, **conditions):
            alike[problems[attempt.id]].append(attempt)
        for failure, attempts in alike.items():
            self.fail(attempts, *failure)

    def cancel_attempts(self, job_ids: Collection[int]) -> None:
        """Cancel the live ones among the jobs' latest attempts."""
        self._cancel(self.latest_attempts(job_ids, state__in=LIVE_ATTEMPT))

    def _cancel(self, attempts: Sequence[AttemptRow]) -> None:
        self.fail(attempts, Problem.USER_CANCEL, f"Cancelled by {self.actor}")

    def end_attempts(self, job_ids: Collection[int], resolution: Resolution) -> None:
        """Cancel the jobs' live attempts, and close their problems for good."""
        states = dict(_latest(job_ids, resolution="").values_list("id", "state"))
        if live := [id for id, state in states.items() if state in LIVE_ATTEMPT]:
            self._cancel(self.attempts(live))
        if not (ids := [id for id, state in states.items() if state != A.DONE]):
            return
        Attempt.objects.filter(among(ids)).update(resolution=resolution, rules_due_at=None)
        if resolution != Resolution.ABANDONED:
            queue.write_off(self.workflow.owner_id, ids)

    def update_attempts(self, values: Mapping[int, Mapping[str, object]]) -> None:
        """Update fields other than the state, given by attempt id, and wake the loops that this concerns."""
        update_rows(Attempt, values)
        freed_logins, stopped = set(), []
        for attempt in self.attempts(id for id, row in values.items() if row.keys() & PROGRESS_FIELDS):
            self._touched_jobs.add(attempt.job_id)
            if values[attempt.id].get("may_be_running") is False:
                freed_logins.add(attempt.login_id)
                stopped += [attempt.id] * attempt.cancel_requested
                # A new attempt, a bless or a clean-up may have been waiting for the batch job to end.
                if attempt.state in (A.PROBLEM, A.REAPING):
                    self.needs_analysis = True
                    self.wake(Loop.REAP, attempt.login_id)
        for chunk in chunks(stopped):
            Attempt.objects.filter(id__in=chunk, started_at__isnull=False, ended_at=None).update(ended_at=self.now)
        for attempt in self.attempts(stopped, started_at__isnull=False):
            self.record(STOPPED, attempt.job_id, attempt.id)
        for login_id in freed_logins:
            if Attempt.objects.filter(state=A.READY, login_id=login_id).exists():
                self.wake(Loop.DISPATCH, login_id)

    def record(
        self,
        reason: str,
        job_id: int | None = None,
        attempt_id: int | None = None,
        old_state: str = "",
        new_state: str = "",
    ) -> None:
        subject = Event.Subject.ATTEMPT if attempt_id else Event.Subject.JOB if job_id else Event.Subject.WORKFLOW
        self._events.append(
            {
                "workflow_id": self.workflow.id,
                "job_id": job_id,
                "attempt_id": attempt_id,
                "at": self.now,
                "subject": str(subject),
                "old_state": str(old_state),
                "new_state": str(new_state),
                "actor": self.actor,
                "reason": reason,
            }
        )

    def wake(self, loop: Loop, login_id: int | None = None) -> None:
        """Wake a login's loop, a global loop, or this workflow's analysis."""
        own = Key(loop, self.workflow.id, self.workflow.owner_id)
        self._wakeups.add(own if loop == Loop.ANALYSIS else Key(loop, login_id or 0))

    def wake_for_owner(self, *loops: Loop) -> None:
        """Wake these loops for every login of the workflow's owner."""
        login_ids = Login.objects.filter(user_id=self.workflow.owner_id).values_list("id", flat=True)
        self._wakeups.update(Key(loop, login_id) for login_id in login_ids for loop in loops)

    def free_slots(self, site_ids: Iterable[int]) -> None:
        """Record that some attempts stopped counting against these sites' limits, without a change of state."""
        self._counts.fewer_active.update(site_ids := set(site_ids))
        self._counts.fewer_unsubmitted.update(site_ids)

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Undo the block's writes and events if it raises. The block must not move a job or an attempt."""
        events = len(self._events)
        try:
            with transaction.atomic():
                yield
        except Exception:
            del self._events[events:]
            raise

    def update_counts(self) -> None:
        """Report the moves so far to the plug-in, and bring the jobs' progress and counts up to date."""
        touched: set[int] = set()
        while job_ids := self._touched_jobs | self._moved_jobs:
            touched |= self._touched_jobs
            self._touched_jobs, self._moved_jobs, self._counted = set(), set(), True
            plugins.of(self.workflow).jobs_changed(self, job_ids)
        self._counts.update_progress(sorted(touched))
        self._counts.store()

    def require_analysis(self) -> None:
        """Have the workflow analysed, even if it is suspended."""
        self.summary.needs_analysis = True
        self.wake(Loop.ANALYSIS)

    def _release_files(self, job_ids: Collection[int]) -> None:
        inputs = Input.objects.filter(job_id__in=job_ids)
        if source_keys := list(inputs.values_list("source_key", flat=True)):
            inputs.update(needed=False)
            queue.release_sources(self.workflow.owner_id, source_keys)
        attempts = Attempt.objects.filter(job_id__in=job_ids, cleaned=False)
        attempts.update(cleanup_due=True)
        for login_id in set(attempts.values_list("login_id", flat=True)):
            self.wake(Loop.REAP, login_id)

    def _finish(self) -> None:
        self.update_counts()
        insert_rows(Event, self._events)
        if self._events:
            self.summary.updated_at = self.now
        if (self._events or self._counted) and not self.summary.unannounced:
            self.summary.unannounced = True
            self.wake(Loop.NOTIFY)
        if self.needs_analysis and not self.workflow.suspended:
            self.require_analysis()
        changed = {name: value for name, value in _columns(self.summary).items() if value != self._before[name]}
        update_rows(Summary, {self.summary.pk: changed})
        freed = self._counts.fewer_active, self._counts.fewer_unsubmitted
        wake_each([*self._wakeups, *wakeups.loops_waiting_for_slots(self.workflow.owner_id, *freed)])


@contextmanager
def changing(workflow_id: int, actor: str, *, savepoint: bool = True) -> Iterator[Change]:
    """Open a change. It needs no `savepoint` if an error in it also ends the enclosing transaction."""
    with transaction.atomic(savepoint=savepoint):
        try:
            summary = Summary.objects.select_for_update().get(workflow_id=workflow_id)
        except Summary.DoesNotExist:
            raise NotFound("the workflow has been deleted") from None
        change = Change(Workflow.objects.get(id=workflow_id), summary, actor)
        yield change
        change._finish()


def _latest(job_ids: Collection[int], **conditions: object) -> QuerySet[Attempt]:
    ids = Job.objects.filter(among(job_ids)).values("latest_attempt_id")
    return Attempt.objects.filter(unindexed(**conditions), id__in=ids)


def _columns(summary: Summary) -> dict[str, object]:
    return {field.attname: getattr(summary, field.attname) for field in Summary._meta.concrete_fields}


def _move(
    model: type[Job] | type[Attempt],
    legal: Mapping[str, set[str]],
    rows: Sequence[JobRow] | Sequence[AttemptRow],
    to: str,
    values: Mapping[str, object],
) -> None:
    by_state = defaultdict(list)
    for row in rows:
        by_state[row.state].append(row.id)
    for state, ids in by_state.items():
        if to not in legal[state]:
            raise IllegalMove(f"{model.__name__} {ids[0]} cannot go from {state} to {to}")
        for chunk in chunks(ids, SET_SIZE):
            if model.objects.filter(unindexed(state=state), among(chunk)).update(state=to, **values) != len(chunk):
                raise IllegalMove(f"one of {model.__name__} {chunk[0]} and those with it is no longer {state}")

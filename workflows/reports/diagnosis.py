"""Explain why a whole workflow waits, by counting its jobs' reasons without reading every job."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from django.db.models import BooleanField, Count, ExpressionWrapper, F, Max, Min, Q, QuerySet, Sum
from django.db.models.functions import Coalesce

from sites.db.planner import in_id_order
from workflows import plugins
from workflows.models import Attempt, Dependency, Job, Progress, Workflow
from workflows.models.choices import LIVE_ATTEMPT
from workflows.reports.pending_reasons import PendingReasons, barrier_reason, writers_names
from workflows.scheduling import limits
from workflows.state import dependencies

BARRIERS_SHOWN = 20
BARRIERS_READ = 5000
PROBLEMS_READ = 10_000
WITH_RULES = ExpressionWrapper(Q(latest_attempt__rules_due_at__isnull=False), BooleanField())
# Only this many unblocked jobs are examined. The last one's reason is counted for all the rest.
SAMPLE = 200
WAITING_FOR_OTHERS = "waiting for other antecedents or files"


@dataclass
class Reason:
    jobs: int
    reason: str
    example: str
    # The job list's filters that find these jobs, and perhaps others at the same stage.
    among: Mapping[str, object]


class BarrierCount(NamedTuple):
    """The jobs that wait for one barrier, and have the same number of unmet dependencies."""

    kind: str
    subject: str
    writer_id: int | None
    unmet: int
    barrier_id: int
    jobs: int
    example: str

    @property
    def awaited(self) -> dependencies.Awaited:
        return self.writer_id or self.subject


class Reasons(dict[str, Reason]):
    def add(self, reason: str, jobs: int, example: str | None, **among: object) -> None:
        if reason and jobs:
            found = self.setdefault(reason, Reason(0, reason, example or "", among))
            found.jobs += jobs
            shared = {key: value for key, value in found.among.items() if among.get(key) == value}
            found.among = {"state": "unfinished"} | shared


def diagnose(workflow: Workflow) -> list[Reason]:
    return Diagnosis(workflow).reasons()


class Diagnosis(PendingReasons):
    @property
    def _in_phase(self) -> dict[str, object]:
        return {"state": Progress.PENDING.value, "phase": self.phase}

    def reasons(self) -> list[Reason]:
        """Return each reason with the number of jobs that it delays. No job counts twice."""
        reasons = Reasons()
        if self.counts.problems:
            self._add_problems(reasons)
        live = self.attempts(state__in=LIVE_ATTEMPT).annotate(name=F("job__name"), progress=F("job__progress"))
        for attempt in live.defer("command"):
            reasons.add(self.of_attempt(attempt), 1, attempt.name, state=attempt.progress)
        if self.counts.progress[Progress.PENDING]:
            self._add_pending(reasons)
        for blocker in plugins.of(self.workflow).expansion_blockers(self.workflow):
            reasons.add(*blocker)
        return sorted(reasons.values(), key=lambda each: -each.jobs)

    def _add_problems(self, reasons: Reasons) -> None:
        jobs = Job.objects.filter(workflow=self.workflow, progress=Progress.PROBLEM)
        if self.counts.progress[Progress.PROBLEM] > PROBLEMS_READ:
            self._add_many_problems(reasons, jobs)
            return
        alike = jobs.values_list("problem", "latest_attempt__rule_note", "latest_attempt__login_id", WITH_RULES)
        figures = (Count("id"), Min("name"), Max("latest_attempt__rules_due_at"))
        for problem, note, login_id, _, count, name, due_at in alike.annotate(*figures):
            reason = self.problem_reason(problem, note, due_at, login_id)
            reasons.add(reason, count, name, state=Progress.PROBLEM.value, problem=problem)

    def _add_many_problems(self, reasons: Reasons, jobs: QuerySet[Job]) -> None:
        """Use the job counts, less the problems that await the rules. The rules' notes on the rest are omitted."""
        left = self.counts.problems.copy()
        examples = {code: _any_name(in_id_order(jobs.filter(problem=code))) for code in left}
        due = Attempt.objects.filter(login_id__in=list(self.logins), rules_due_at__isnull=False)
        alike = due.values_list("workflow_id", "problem", "rule_note", "login_id").annotate(
            Count("id"), Max("rules_due_at")
        )
        for _, problem, note, login_id, count, due_at in (row for row in alike if row[0] == self.workflow.id):
            left[problem] -= count
            reason = self.problem_reason(problem, note, due_at, login_id)
            reasons.add(reason, count, examples.get(problem), state=Progress.PROBLEM.value, problem=problem)
        for problem, count in (+left).items():
            reason = self.problem_reason(problem, "", None, 0)
            reasons.add(reason, count, examples[problem], state=Progress.PROBLEM.value, problem=problem)

    def _add_pending(self, reasons: Reasons) -> None:
        total = self.counts.progress[Progress.PENDING]
        pending = Job.objects.filter(workflow=self.workflow, progress=Progress.PENDING)
        if reason := self.room.reason if self.workflow.suspended else self.set_aside:
            reasons.add(reason, total, _any_name(pending), state=Progress.PENDING.value)
            return
        job_counts = self.workflow.job_counts.filter(progress=Progress.PENDING, phase=self.phase)
        if later := total - (in_phase := job_counts.aggregate(jobs=Sum("count", default=0))["jobs"]):
            example = _any_name(pending.filter(phase__gt=self.counts.phase))
            reasons.add(self.phase_reason, later, example, state=Progress.PENDING.value, from_phase=self.phase + 1)
        self._add_barriers(reasons)
        for reason, jobs, example in plugins.of(self.workflow).waiting_summary(self.workflow):
            reasons.add(reason or self.about_to_start, jobs, example, **self._in_phase, blocked="yes")
        unblocked = limits.unblocked(self.workflow, self.counts.phase)
        free = in_phase - self.pending_in_phase().filter(unmet__gt=0).count()
        if not self.room.size:
            reasons.add(self.room.reason, free, _any_name(unblocked), **self._in_phase, blocked="no")
            return
        sample = unblocked.select_related("latest_attempt").prefetch_related("site_jobs__site").order_by("id")[:SAMPLE]
        for position, job in enumerate(sample, 1):
            jobs = 1 if position < SAMPLE else free - SAMPLE + 1
            reasons.add(self.unblocked_reason(job), jobs, job.name, **self._in_phase, blocked="no")

    def _add_barriers(self, reasons: Reasons) -> None:
        unmet = Dependency.objects.filter(barrier__workflow=self.workflow, barrier__met=False)
        rows, blocked = self._by_barrier(edges := unmet.filter(job__progress=Progress.PENDING, job__phase=self.phase))
        if len(rows) == BARRIERS_READ or any(row.unmet > 1 for row in rows):
            # A job counts under the barrier that its own reason names: the first that cannot be met, or else the first.
            stuck = Q(barrier_id__in=[row.barrier_id for row in rows if row.awaited in blocked])
            named = edges.values("job_id").annotate(first=Coalesce(Min("id", filter=stuck), Min("id")))
            rows, blocked = self._by_barrier(edges := Dependency.objects.filter(id__in=named.values("first")))
        # The barriers that need a person come first, since those after BARRIERS_SHOWN are only summed up.
        rows.sort(key=lambda row: row.awaited not in blocked)
        writers = writers_names(row.awaited for row in rows[:BARRIERS_SHOWN])
        for position, row in enumerate(rows):
            why, reason = blocked.get(row.awaited, ""), WAITING_FOR_OTHERS
            if position < BARRIERS_SHOWN:
                reason = barrier_reason(row.kind, row.subject, writers.get(row.writer_id), why, row.unmet)
            elif why:
                others = "jobs" if row.writer_id else "antecedents"
                reason = f"waiting for other {others} that cannot finish as things are"
            reasons.add(reason, row.jobs, row.example, **self._in_phase, blocked="yes", after=row.subject)
        if len(rows) == BARRIERS_READ:
            unread = edges.count() - sum(row.jobs for row in rows)
            reasons.add(WAITING_FOR_OTHERS, unread, "", **self._in_phase, blocked="yes")

    def _by_barrier(self, edges: QuerySet[Dependency]) -> tuple[list[BarrierCount], dict[dependencies.Awaited, str]]:
        """Count the edges by barrier, and return also why the blocked barriers cannot be met."""
        alike = edges.values_list("barrier__kind", "barrier__subject", "barrier__writer_id", "job__unmet", "barrier_id")
        counted = alike.annotate(jobs=Count("id"), name=Min("job__name")).order_by("barrier_id")
        rows = [BarrierCount(*row) for row in counted[:BARRIERS_READ]]
        return rows, dependencies.unmeetable(self.workflow.id, [row.awaited for row in rows], self.counts)


def _any_name(jobs: QuerySet[Job]) -> str | None:
    return next(iter(jobs.values_list("name", flat=True)[:1]), None)

"""Why a whole workflow waits: its jobs' reasons, counted without reading each job."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from django.db.models import BooleanField, Count, ExpressionWrapper, F, Max, Min, Q, QuerySet, Sum
from django.db.models.functions import Coalesce

from sites.db.planner import in_id_order
from workflows import plugins, scheduling
from workflows.models import (
    Attempt,
    Dependency,
    Job,
    Progress,
    Workflow,
)
from workflows.models.choices import LIVE_ATTEMPT
from workflows.reports.pending_reasons import Waits, barrier_reason, writers_names
from workflows.state import dependencies

BARRIERS_SHOWN = 20
BARRIERS_READ = 5000
PROBLEMS_READ = 10_000
WITH_RULES = ExpressionWrapper(Q(latest_attempt__rules_due_at__isnull=False), BooleanField())
# Of the jobs that could start and do not, the last of so many speaks for the rest.
SAMPLE = 200


@dataclass(frozen=True)
class Reason:
    jobs: int
    reason: str
    example: str
    # Filters of the list of jobs that find these, and perhaps others that are at the same point.
    among: Mapping[str, object]


class Reasons:
    def __init__(self) -> None:
        self.jobs: Counter[str] = Counter()
        self.examples: dict[str, str] = {}
        self.among: dict[str, dict[str, object]] = {}

    def add(self, reason: str, jobs: int, example: str | None, **among: object) -> None:
        if reason and jobs:
            self.jobs[reason] += jobs
            self.examples.setdefault(reason, example or "")
            shared = {key: value for key, value in self.among.get(reason, among).items() if among.get(key) == value}
            self.among[reason] = {"state": "unfinished"} | shared


def diagnose(workflow: Workflow) -> list[Reason]:
    return Diagnosis(workflow).reasons()


class Diagnosis(Waits):
    @property
    def _in_phase(self) -> dict[str, object]:
        return {"state": Progress.PENDING.value, "phase": self.counts.phase or 0}

    def reasons(self) -> list[Reason]:
        """Each reason with the number of jobs that it holds up. No job counts twice."""
        reasons = Reasons()
        if self.counts.problems:
            self._add_problems(reasons)
        live = self.attempts(state__in=LIVE_ATTEMPT).annotate(name=F("job__name"), progress=F("job__progress"))
        for attempt in live.defer("command"):
            reasons.add(self.of_attempt(attempt), 1, attempt.name, state=attempt.progress)
        if self.counts.progress[Progress.PENDING]:
            self._add_pending(reasons)
        for hindrance in plugins.of(self.workflow).expansion_blockers(self.workflow):
            reasons.add(*hindrance)
        return [
            Reason(jobs, reason, reasons.examples[reason], reasons.among[reason])
            for reason, jobs in reasons.jobs.most_common()
        ]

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
        """From the tallies, less those that the rules have yet to deal with. What the rules said is left out."""
        left = self.counts.problems.copy()
        examples = {code: _a_name(in_id_order(jobs.filter(problem=code))) for code in left}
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
            reasons.add(reason, total, _a_name(pending), state=Progress.PENDING.value)
            return
        job_counts = self.workflow.job_counts.filter(progress=Progress.PENDING, phase=self.counts.phase or 0)
        if later := total - (in_phase := job_counts.aggregate(jobs=Sum("count", default=0))["jobs"]):
            reasons.add(
                self.phase_reason,
                later,
                _a_name(pending.filter(phase__gt=self.counts.phase)),
                state=Progress.PENDING.value,
                from_phase=(self.counts.phase or 0) + 1,
            )
        self._add_barriers(reasons)
        for reason, jobs, example in plugins.of(self.workflow).waiting_summary(self.workflow):
            reasons.add(reason or self.about_to_start, jobs, example, **self._in_phase, blocked="yes")
        unblocked = scheduling.unblocked(self.workflow, self.counts.phase)
        free = in_phase - self.pending_in_phase().filter(unmet__gt=0).count()
        if not self.room.size:
            reasons.add(self.room.reason, free, _a_name(unblocked), **self._in_phase, blocked="no")
            return
        sample = unblocked.select_related("latest_attempt").prefetch_related("site_jobs__site").order_by("id")[:SAMPLE]
        for position, job in enumerate(sample, 1):
            reasons.add(
                self.unblocked_reason(job),
                1 if position < SAMPLE else free - SAMPLE + 1,
                job.name,
                **self._in_phase,
                blocked="no",
            )

    def _add_barriers(self, reasons: Reasons) -> None:
        edges = Dependency.objects.filter(
            barrier__workflow=self.workflow,
            barrier__met=False,
            job__progress=Progress.PENDING,
            job__phase=self.counts.phase or 0,
        )
        rows, blocked = self._by_barrier(edges)
        if len(rows) == BARRIERS_READ or any(row[5] > 1 for row in rows):
            # A job counts under the one that its own reason names: the first that cannot be met, or else the first.
            stuck = Q(barrier_id__in=[row[6] for row in rows if (row[2] or row[1]) in blocked])
            named = edges.values("job_id").annotate(first=Coalesce(Min("id", filter=stuck), Min("id")))
            rows, blocked = self._by_barrier(edges := Dependency.objects.filter(id__in=named.values("first")))
        # Those that need a person come first, and the rest are summed up once there are many.
        rows.sort(key=lambda row: (row[2] or row[1]) not in blocked)
        writers = writers_names(row[2] or "" for row in rows[:BARRIERS_SHOWN])
        for position, (kind, subject, writer_id, jobs, name, unmet, _) in enumerate(rows):
            why = blocked.get(writer_id or subject, "")
            others = (
                f"{'jobs' if writer_id else 'antecedents'} that cannot finish as things are"
                if why
                else "antecedents or files"
            )
            shown = position < BARRIERS_SHOWN
            reason = (
                barrier_reason(kind, subject, writers.get(writer_id), why, unmet)
                if shown
                else f"waiting for other {others}"
            )
            reasons.add(reason, jobs, name, **self._in_phase, blocked="yes", after=subject)
        if len(rows) == BARRIERS_READ:
            reasons.add(
                "waiting for other antecedents or files",
                edges.count() - sum(row[3] for row in rows),
                "",
                **self._in_phase,
                blocked="yes",
            )

    def _by_barrier(self, edges: QuerySet[Dependency]) -> tuple[list[Any], dict[dependencies.Awaited, str]]:
        """The edges counted, and why those barriers cannot be met of which that is so."""
        alike = edges.values("barrier__kind", "barrier__subject", "barrier__writer_id", "job__unmet", "barrier_id")
        counted = alike.annotate(jobs=Count("id"), name=Min("job__name")).order_by("barrier_id")
        columns = (
            "barrier__kind",
            "barrier__subject",
            "barrier__writer_id",
            "jobs",
            "name",
            "job__unmet",
            "barrier_id",
        )
        rows = list(counted.values_list(*columns)[:BARRIERS_READ])
        return rows, dependencies.unmeetable(self.workflow.id, [row[2] or row[1] for row in rows], self.counts)


def _a_name(jobs: QuerySet[Job]) -> str | None:
    return next(iter(jobs.values_list("name", flat=True)[:1]), None)

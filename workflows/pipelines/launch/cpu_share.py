"""Limits the slow expressions of one user's tasks to a share of one core."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from workflows.models import Workflow
from workflows.pipelines import tree
from workflows.pipelines.formats.variables import Scope
from workflows.pipelines.models import Task
from workflows.state.states import Change

SHARE = 0.2
# The time that an instance may take without counting as slow. Running its job costs the server as much.
FREE_SECONDS = 0.005
# How far a task may be ahead of its share, so that a few slow instances cause no wait.
HEAD_START = timedelta(seconds=10)


class CpuShare:
    def __init__(self, workflow: Workflow) -> None:
        self.workflow = workflow
        self.until, self.slowest = self._row.values_list("paced_until", "slowest").get()
        self._was_slow = self.until is not None and self.until > timezone.now() and bool(self.slowest)
        self._excess = self._longest = 0.0
        self._named = ""
        self._scope: Scope | None = None

    @property
    def _row(self) -> QuerySet[Task]:
        return Task.objects.filter(id=tree.of(self.workflow).top.id)

    @property
    def pause(self) -> float | None:
        seconds = (self.until - HEAD_START - timezone.now()).total_seconds() if self.until else 0
        return seconds if seconds > 0 else None

    @property
    def reason(self) -> str:
        if not (self.slowest and self.until and self.until > timezone.now()):
            return ""
        return f"slow expressions get only {SHARE:.0%} of a core, and the slowest is {self.slowest}"

    @contextmanager
    def measuring(self, scope: Scope, times: int = 1) -> Iterator[None]:
        """Count the time of an instance's expressions, for each time that they will be evaluated."""
        before = scope.budget.seconds
        try:
            yield
        finally:
            self._excess += (scope.budget.seconds - before) * times - FREE_SECONDS * (scope is not self._scope)
            self._scope = scope
            if scope.budget.slowest[0] > self._longest:
                self._longest, text = scope.budget.slowest
                self._named = f"{text}{scope.budget.place}"

    def settle(self) -> float | None:
        if self._excess > 0:
            now = timezone.now()
            others = Task.objects.filter(workflow__owner_id=self.workflow.owner_id).exclude(workflow=self.workflow)
            sharing = 1 + others.filter(paced_until__gt=now + HEAD_START / 2).count()
            self.until = max(self.until or now, now) + timedelta(seconds=self._excess * sharing / SHARE)
        return self.pause

    def store(self, change: Change) -> None:
        if self._excess > 0:
            self.slowest = self._named if self.pause else self.slowest * self._was_slow
            self._row.update(paced_until=self.until, slowest=self.slowest)
            if self.slowest and not self._was_slow:
                change.record(f"held back: {self.reason}")

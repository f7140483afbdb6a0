"""The selection of a workflow's jobs that an action is for."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from django.db.models import Exists, OuterRef, Q, QuerySet

from sites.db.chunks import CHUNK, chunks, id_chunks
from workflows.errors import NotFound
from workflows.formats.patterns import MATCH_SECONDS, TooSlow, compile_pattern, matches
from workflows.formats.values import show
from workflows.models import Job, Progress, Workflow
from workflows.selection.criteria import Criteria

SECONDS_TO_COMPILE = 0.002
SECONDS_TO_MATCH = 5e-5

T = TypeVar("T")


@dataclass(frozen=True)
class Selector:
    """Jobs given by id, name or pattern, narrowed by the other fields. If empty, it selects all problem jobs."""

    ids: Sequence[int] = ()
    names: Sequence[str] = ()
    # A pattern must match the whole name.
    patterns: Sequence[str] = ()
    # An empty list means any problem, and None means jobs with or without one.
    problems: Sequence[str] | None = None
    causes: Sequence[str] = ()
    tags: Sequence[Mapping[str, str]] = ()
    phases: Sequence[int] = ()
    all: bool = False
    # The jobs that a page's filters have selected.
    among: QuerySet[Job] | None = None

    @property
    def names_jobs(self) -> bool:
        return bool(self.ids or self.names or self.patterns)

    @property
    def is_empty(self) -> bool:
        return self.problems is None and not (self.names_jobs or self.causes or self.tags or self.phases or self.all)

    def conditions(self) -> Q:
        """Return what must be true of a job when the action reaches it."""
        conditions = Criteria().all_of(phase=self.phases, problem=self.problems, cause=self.causes, tags=self.tags)
        if self.is_empty or self.problems is not None:
            conditions &= Q(progress=Progress.PROBLEM)
        if self.among is not None:
            conditions &= Q(Exists(self.among.filter(id=OuterRef("id"))))
        return conditions


def select(workflow: Workflow, selector: Selector, size: int = CHUNK) -> Iterator[list[int]]:
    """Return the selected ids in ascending chunks. An unknown id or name is refused before the first chunk."""
    jobs = Job.objects.filter(workflow=workflow)
    if not selector.names_jobs:
        return id_chunks(jobs.filter(selector.conditions()), size)
    selected = set(_matching(workflow, selector.patterns))
    for field, given in (("id", selector.ids), ("name", selector.names)):
        for chunk in chunks(given):
            found = dict(jobs.filter(**{f"{field}__in": chunk}).values_list("id", field))
            if unknown := set(chunk) - set(found.values()):
                label = "with id" if field == "id" else "named"
                raise NotFound(f"workflow {workflow} has no job {label} {min(unknown, key=chunk.index)}")
            selected.update(found)
    return chunks(sorted(selected), size)


def _matching(workflow: Workflow, patterns: Sequence[str]) -> Iterator[int]:
    # Each name adds a little to the allowance, so that a big workflow is not refused for its size.
    allowance = MATCH_SECONDS

    def timed(pattern: str, work: Callable[[], T]) -> T:
        nonlocal allowance
        started = time.thread_time()
        with suppress(TimeoutError):
            result = work()
            if (allowance := allowance - (time.thread_time() - started)) >= 0:
                return result
        raise TooSlow(f"the pattern {show(pattern)} takes too long to match")

    compiled = []
    for text in patterns:
        allowance += SECONDS_TO_COMPILE
        compiled.append(timed(text, partial(compile_pattern, text)))
    for ids in id_chunks(Job.objects.filter(workflow=workflow), 10_000) if compiled else ():
        names = Job.objects.filter(workflow=workflow, id__range=(ids[0], ids[-1])).values_list("id", "name")
        for job_id, name in names:
            for pattern in compiled:
                allowance += SECONDS_TO_MATCH
                if timed(pattern.pattern, partial(matches, pattern, name, whole=True)):
                    yield job_id

"""Which of a workflow's jobs an action is for."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import regex

from sites.database import chunks, id_chunks
from workflows.errors import Invalid, NotFound
from workflows.formats.values import show
from workflows.models import Job, Progress, Workflow

MATCH_SECONDS = 0.25
MAX_PATTERN_REPEATS = 100_000


@dataclass(frozen=True)
class Selector:
    """Jobs given by id, name or pattern, narrowed to those with these problems. An empty one means every problem."""

    ids: Sequence[int] = ()
    names: Sequence[str] = ()
    # Each must match a whole name.
    patterns: Sequence[str] = ()
    # Empty for any problem; None for jobs with or without one.
    problems: Sequence[str] | None = None

    @property
    def names_jobs(self) -> bool:
        return bool(self.ids or self.names or self.patterns)

    def conditions(self) -> dict[str, object]:
        """What must hold of a job when the action reaches it."""
        if self.problems:
            return {"progress": Progress.PROBLEM, "problem__in": list(self.problems)}
        return {} if self.names_jobs and self.problems is None else {"progress": Progress.PROBLEM}


def select(workflow: Workflow, selector: Selector) -> Iterator[list[int]]:
    """The jobs' ids, in chunks. An unknown id or name is refused before the first."""
    jobs = Job.objects.filter(workflow=workflow)
    if not selector.names_jobs:
        return id_chunks(jobs.filter(**selector.conditions()))
    selected = set(_matching(workflow, selector.patterns))
    for field, given in (("id", selector.ids), ("name", selector.names)):
        for chunk in chunks(given):
            found = dict(jobs.filter(**{f"{field}__in": chunk}).values_list("id", field))
            if unknown := set(chunk) - set(found.values()):
                label = "with id" if field == "id" else "named"
                raise NotFound(f"workflow {workflow} has no job {label} {min(unknown, key=chunk.index)}")
            selected.update(found)
    return chunks(sorted(selected))


def _matching(workflow: Workflow, patterns: Sequence[str]) -> Iterator[int]:
    compiled = [_compile(pattern) for pattern in patterns]
    if not compiled:
        return
    # Each name adds a little to the allowance, so that a big workflow is not refused for its size.
    allowance = MATCH_SECONDS
    for ids in id_chunks(Job.objects.filter(workflow=workflow), 10_000):
        names = Job.objects.filter(workflow=workflow, id__range=(ids[0], ids[-1])).values_list("id", "name")
        for job_id, name in names:
            for pattern in compiled:
                started = time.thread_time()
                try:
                    matches = pattern.fullmatch(name, timeout=MATCH_SECONDS)
                except TimeoutError:
                    allowance = -1
                allowance += 1e-4 - (time.thread_time() - started)
                if allowance < 0:
                    raise Invalid(f"the pattern {show(pattern.pattern)} takes too long to match")
                if matches:
                    yield job_id


def _compile(pattern: str) -> regex.Pattern[str]:
    # The compiler unrolls counted repeats, so nested ones could take all memory.
    repeats = 1
    for count in regex.findall(r"\{\s*(\d+)", pattern):
        repeats *= max(int(count), 1)
    if repeats > MAX_PATTERN_REPEATS:
        raise Invalid(f"the pattern {show(pattern)} repeats too much")
    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError) as error:
        raise Invalid(f"{show(pattern)} is not a regular expression: {error}") from None

"""A workflow's problems, grouped by cause, with advice for each group."""

import heapq
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from django.db.models import Count, Min, QuerySet

from sites.db.planner import in_id_order
from workflows import plugins
from workflows.models import Attempt, Job, Progress, Workflow
from workflows.models.choices import NODE_FAIL
from workflows.problems import causes
from workflows.problems.advice import FIXES, KNOWN_LINES, RETRY, ROLLBACK, WITH_ARGUMENTS

MAX_GROUPS = 200
FEW_NODES = 3
# How many of the latest attempts show where the workflow's jobs usually run.
BASELINE = 2000
SAMPLED = 2000


@dataclass
class Group:
    cause: str
    count: int
    # Whether some of the attempts had started, and so can be blessed.
    ran: bool
    example: Attempt
    # The number of failures on each node.
    seen_on: Counter[str] = field(default_factory=Counter)
    # The size of the sample behind `seen_on`, or 0 if it covers the whole group.
    sampled: int = 0
    # The nodes that are to blame, if a few are.
    nodes: list[str] = field(default_factory=list)
    advice: str = ""
    # The subcommand of swif2 that might cure the problem, with its flags, and then the whole command line.
    fix: str = ""
    command: str = ""

    @property
    def pattern(self) -> str:
        return causes.mask(self.example.telling_line)

    @property
    def exit_code(self) -> int | None:
        """Return the exit code, which only means something if the job ended by itself."""
        return self.example.exit_code if self.example.problem == "SLURM_FAILED" else None


def groups(
    workflow: Workflow, cause: str = "", among: QuerySet[Job] | None = None, *, blame: bool = True
) -> list[Group]:
    """Return the groups, the largest first. Turn `blame` off if the jobs were selected by their node."""
    found = _of_all(workflow, cause) if among is None else _of_jobs(among)
    if found and blame:
        _blame_nodes(workflow, found)
    for group in found:
        group.advice, group.fix = _fix(group, plugins.of(workflow).advice)
        name, *flags = group.fix.split(" ", 1)
        group.command = " ".join(["swif2", name, shlex.quote(workflow.name), "-cause", group.cause, *flags])
        if group.fix == ROLLBACK:
            group.command = WITH_ARGUMENTS
    return found


def _of_all(workflow: Workflow, cause: str) -> list[Group]:
    """Count the groups from the index on causes. A large group's other facts come from a sample."""
    unresolved = Attempt.objects.filter(workflow_id=workflow.id, resolution="")
    attempts = unresolved.filter(cause=cause) if cause else unresolved.filter(cause__gt="")
    counted = attempts.values_list("cause").annotate(jobs=Count("id"), first=Min("id"))
    rows = heapq.nsmallest(MAX_GROUPS, counted.order_by("cause"), key=lambda row: (-row[1], row[2]))
    examples = _examples([first for *_, first in rows])
    found = [Group(cause, count, False, examples[first]) for cause, count, first in rows]
    most = SAMPLED if sum(group.count for group in found) <= SAMPLED else max(SAMPLED // len(found), 50)
    for group in found:
        sample = unresolved.filter(cause=group.cause).order_by("-job_id").values_list("nodes", "started_at")[:most]
        for nodes, started_at in sample:
            group.ran |= started_at is not None
            group.seen_on.update([nodes] if nodes else [])
        group.sampled = most if most < group.count else 0
    return found


def _of_jobs(jobs: QuerySet[Job]) -> list[Group]:
    attempts = jobs.filter(progress=Progress.PROBLEM).order_by()
    counted = attempts.values_list("latest_attempt__cause", "latest_attempt__nodes").annotate(
        Count("id"), Count("latest_attempt__started_at"), Min("latest_attempt_id")
    )
    sizes: Counter[str] = Counter()
    started: Counter[str] = Counter()
    seen_on: dict[str, Counter[str]] = defaultdict(Counter)
    first: dict[str, int] = {}
    for cause, nodes, count, ran, attempt_id in counted:
        sizes[cause] += count
        started[cause] += ran
        seen_on[cause].update({nodes: count} if nodes else {})
        first[cause] = min(first.get(cause, attempt_id), attempt_id)
    largest = heapq.nsmallest(MAX_GROUPS, sizes, key=lambda cause: (-sizes[cause], first[cause]))
    examples = _examples([first[cause] for cause in largest])
    return [Group(each, sizes[each], started[each] > 0, examples[first[each]], seen_on[each]) for each in largest]


def _examples(attempt_ids: list[int]) -> dict[int, Attempt]:
    return Attempt.objects.select_related("job").defer("command").in_bulk(attempt_ids)


def _blame_nodes(workflow: Workflow, found: list[Group]) -> None:
    latest = in_id_order(workflow.attempts.all()).reverse().values_list("nodes", "cause")[:BASELINE]
    usual = [(nodes, cause) for nodes, cause in latest if nodes]
    for group in found:
        others = Counter(nodes for nodes, cause in usual if cause != group.cause)
        if group.example.problem == NODE_FAIL and len(group.seen_on) <= FEW_NODES:
            group.nodes = sorted(group.seen_on)
        else:
            group.nodes = suspects(group.seen_on, others)


def suspects(failures: Counter[str], others: Counter[str]) -> list[str]:
    """Return the few nodes that have nearly all of the failures, if that is unlikely to be chance."""
    for size in range(1, FEW_NODES + 1):
        nodes = dict(failures.most_common(size))
        share = (sum(others[node] for node in nodes) + 0.5) / (others.total() + 1)
        count = sum(nodes.values())
        # The first failure on each node had to happen somewhere, so it is no evidence.
        if count >= 0.9 * failures.total() and share <= 0.6 and share ** (count - len(nodes)) < 0.01:
            return sorted(nodes) if others and min(nodes.values()) > 1 else []
    return []


def _fix(group: Group, first: Sequence[tuple[str, str, tuple[str, str]]]) -> tuple[str, str]:
    problem = group.example.problem
    if group.nodes:
        return "Keep off the nodes on which it happens", f"modify-jobs -add-sbatch --exclude={','.join(group.nodes)} ::"
    for code, telling, fix in [*first, *KNOWN_LINES]:
        if problem == code and re.search(telling, group.example.telling_line, re.IGNORECASE):
            return fix
    return FIXES.get(problem, ("Try again, or abandon them", RETRY))

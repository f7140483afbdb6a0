"""A workflow's problems, grouped by cause, each with what might cure it."""

import heapq
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from django.db.models import Count, Min, Q, QuerySet

from sites.database import in_id_order
from workflows import causes, plugins
from workflows.models import Attempt, Job, Problem, Progress, Workflow
from workflows.models.choices import NODE_FAIL, OUT_OF_MEMORY, PREEMPTED, TIMEOUT

MAX_GROUPS = 200
FEW_NODES = 3
# How many of the latest attempts show where the workflow's jobs usually run.
BASELINE = 2000
SAMPLED = 2000
# Up to so many jobs are fetched by way of their cause. A commoner one is looked for on each problem in turn.
RARE = 30_000

RETRY, RESUME, ROLLBACK = "retry-jobs", "resume-jobs", "rollback"
# swif2's own rollback takes no arguments.
WITH_ARGUMENTS = "pipeline rollbackStream --minimum -D NAME=VALUE 'TASK[ID]'"
MEND_STORAGE = "Correct the storage with swif2 modify-storage"
LARGER_SPOOL = ("Ask an administrator to raise the spool's quota, then go on", RESUME)
MORE_MEMORY = ("Ask for more memory", "modify-jobs -ram mult 2")
# Advice and a command, by code.
FIXES = {
    OUT_OF_MEMORY: MORE_MEMORY,
    TIMEOUT: ("Ask for more time", "modify-jobs -time mult 2"),
    NODE_FAIL: ("The jobs are not at fault, so try again", RETRY),
    PREEMPTED: ("Try again, or run them where jobs are not preempted", RETRY),
    "SLURM_HELD": ("Mend what the reason names, with modify-jobs if the job asks for too much; or try again", RETRY),
    "SLURM_FAILED": ("Read the example's log and mend the cause, then try again", RETRY),
    Problem.SITE_PREP_FAIL: ("Make the directory writable, then try again", RETRY),
    Problem.SITE_LAUNCH_FAIL: ("Correct what the batch system refused, with modify-jobs; or try again", RETRY),
    Problem.SWIF_INPUT_FAIL: ("Mend what keeps the input from being staged, then go on", RESUME),
    Problem.SWIF_OUTPUT_FAIL: (
        "Mend the destination, or name another with -redirect OLD NEW, then go on",
        RESUME,
    ),
    Problem.SWIF_MISSING_OUTPUT: ("This may be why its outputs were not made: mend the cause, then try again", RETRY),
    Problem.SWIF_SMALL_OUTPUT: ("Mend the cause and try again, or bless the jobs if the files are right", RETRY),
    Problem.SWIF_CHECK_FAIL: ("Mend the cause and try again, or bless the jobs if the files are right", RETRY),
    Problem.SWIF_SYSTEM_ERROR: ("Tell the server's administrator, then try again", RETRY),
}
# These go first: a code, what its telling line holds, and the fix.
KNOWN_LINES = [
    (
        Problem.SITE_PREP_FAIL,
        "has no container runtime",
        ("Have the site given a runtime and try again, or send it to a site that has one", "modify-jobs -site SITE"),
    ),
    (Problem.SITE_PREP_FAIL, "exceed the disk request", ("Ask for more disk", "modify-jobs -disk mult 2")),
    (Problem.SITE_PREP_FAIL, "exceed the quota", ("Have the quota raised, or use another site, then try again", RETRY)),
    (Problem.SITE_PREP_FAIL, "no space left|quota exceeded", ("Make room on that disk, then try again", RETRY)),
    (Problem.SITE_PREP_FAIL, "Storage .* cannot be used", (f"{MEND_STORAGE}, then try again", RETRY)),
    (Problem.SWIF_INPUT_FAIL, "Storage .* cannot be used", (f"{MEND_STORAGE}, then go on", RESUME)),
    (Problem.SWIF_INPUT_FAIL, "spool's quota", LARGER_SPOOL),
    (Problem.SWIF_OUTPUT_FAIL, "spool's quota", LARGER_SPOOL),
    (
        Problem.SWIF_OUTPUT_FAIL,
        "has delivered other content there",
        ("Send the file elsewhere, with this or with -output LOCAL REMOTE", "resume-jobs -redirect OLD NEW"),
    ),
    (Problem.SWIF_CHECK_FAIL, "did not run to its end", ("To deliver the files unchecked, bless again", "bless-jobs")),
    (
        Problem.SWIF_INPUT_FAIL,
        "No such file|Permission denied",
        ("Put the input in place and make it readable, then go on", RESUME),
    ),
    (Problem.SWIF_SYSTEM_ERROR, "after the database's backup", ("Unless they are to run again", "bless-jobs")),
    (Problem.SWIF_MISSING_OUTPUT, "^Not made: ", ("If those files do not matter, deliver the others", "bless-jobs")),
    (
        "SLURM_HELD",
        "fits no node class",
        ("Ask for no more than a class has", "modify-jobs -cores N -ram SIZE -time T"),
    ),
    (Problem.SITE_LAUNCH_FAIL, "partition", ("Name a partition of this site", "modify-jobs -partition NAME")),
    (Problem.SITE_LAUNCH_FAIL, "invalid account", ("Name an account of yours", "modify-jobs -account NAME")),
    (Problem.SITE_LAUNCH_FAIL, "feature", ("Name a feature of this site, or none", "modify-jobs -constraint ''")),
    (Problem.SITE_LAUNCH_FAIL, "cores|cpu count", ("Ask for fewer cores", "modify-jobs -cores 1")),
    (Problem.SITE_LAUNCH_FAIL, "memory|node configuration", ("Ask for less", "modify-jobs -ram mult 0.5")),
    (Problem.SITE_LAUNCH_FAIL, "time limit|WallDuration", ("Ask for less time", "modify-jobs -time mult 0.5")),
    ("SLURM_FAILED", r"bad_alloc|MemoryError|out of memory|cannot allocate|\bKilled\b", MORE_MEMORY),
    ("SLURM_FAILED", "no space left|quota exceeded", ("Free some space, or ask for more disk, and try again", RETRY)),
    ("SLURM_FAILED", "command not found", ("A job does not inherit your PATH: give the program's full path", RETRY)),
    ("SLURM_FAILED", "shared librar|No module named", ("Set up the environment inside the job's script", RETRY)),
    ("SLURM_FAILED", "permission denied", ("Correct the file's permissions, then try again", RETRY)),
    ("SLURM_FAILED", "timed out|connection re|stale file|temporar", ("This may have passed, so try again", RETRY)),
]


@dataclass
class Group:
    cause: str
    count: int
    # Some of them had started, and so can be blessed.
    ran: bool
    example: Attempt
    # How many failed on each node.
    seen_on: Counter[str] = field(default_factory=Counter)
    # If that is not of them all, of how many.
    sampled: int = 0
    # Those that are to blame, if a few are.
    nodes: list[str] = field(default_factory=list)
    advice: str = ""
    # The subcommand of swif2 that might cure it, with its flags; and the whole line.
    fix: str = ""
    command: str = ""

    @property
    def pattern(self) -> str:
        return causes.mask(self.example.telling_line)

    @property
    def exit_code(self) -> int | None:
        """Only a job that ended by itself has one that means anything."""
        return self.example.exit_code if self.example.problem == "SLURM_FAILED" else None


def unresolved(workflow_id: int) -> QuerySet[Attempt]:
    """The attempts that are their jobs' problems. An index has their causes and their jobs."""
    return Attempt.objects.filter(workflow_id=workflow_id, resolution="", cause__gt="")


def has_cause(workflow_id: int, cause: str) -> Q:
    job_ids = Attempt.objects.filter(workflow_id=workflow_id, resolution="", cause=cause).values("job_id")
    if cause and not job_ids[RARE : RARE + 1]:
        return Q(id__in=job_ids)
    return Q(progress=Progress.PROBLEM, latest_attempt__cause=cause)


def groups(
    workflow: Workflow, cause: str = "", among: QuerySet[Job] | None = None, *, blame: bool = True
) -> list[Group]:
    """The largest first. Jobs that were chosen by their node say nothing of which node is to `blame`."""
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
    """The index gives the counts. What else is said of a large group is from a sample."""
    in_play = Attempt.objects.filter(workflow_id=workflow.id, resolution="")
    attempts = in_play.filter(cause=cause) if cause else unresolved(workflow.id)
    counted = attempts.values_list("cause").annotate(jobs=Count("id"), first=Min("id"))
    rows = heapq.nsmallest(MAX_GROUPS, counted.order_by("cause"), key=lambda row: (-row[1], row[2]))
    examples = _examples([first for *_, first in rows])
    found = [Group(cause, count, False, examples[first]) for cause, count, first in rows]
    most = SAMPLED if sum(group.count for group in found) <= SAMPLED else max(SAMPLED // len(found), 50)
    for group in found:
        sample = in_play.filter(cause=group.cause).order_by("-job_id").values_list("nodes", "started_at")[:most]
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
    alike: dict[str, list[tuple[str, int, int, int]]] = defaultdict(list)
    for cause, nodes, count, ran, first in counted:
        alike[cause].append((nodes, count, ran, first))
    sums = [(-sum(row[1] for row in rows), min(row[3] for row in rows), cause) for cause, rows in alike.items()]
    largest = sorted(sums)[:MAX_GROUPS]
    examples = _examples([first for _, first, _ in largest])
    return [
        Group(
            cause,
            -fewer,
            any(ran for _, _, ran, _ in alike[cause]),
            examples[first],
            Counter({nodes: count for nodes, count, _, _ in alike[cause] if nodes}),
        )
        for fewer, first, cause in largest
    ]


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
    """The few nodes that have nearly all of the failures, if chance would hardly have put those there."""
    for size in range(1, FEW_NODES + 1):
        nodes = dict(failures.most_common(size))
        share = (sum(others[node] for node in nodes) + 0.5) / (others.total() + 1)
        count = sum(nodes.values())
        # The first failure on each had to be somewhere, and is no evidence.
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

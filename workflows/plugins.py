"""How a kind of workflow that grows as it runs plugs into the engine. Each registers in its AppConfig.ready."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from django.db.models import Q

from sites import containers
from sites.db.fields import digest
from sites.models import Installation, Login
from workflows.datasets.lineage import NO_SOURCES, Sources
from workflows.errors import Invalid
from workflows.models import Attempt, Input, Job, SiteJob, Workflow

if TYPE_CHECKING:
    from workflows.audit.findings import Finding
    from workflows.state.states import Change
    from workflows.workdir.output_files import Harvest


@dataclass
class Launch:
    """What a plug-in adds to an attempt's directory, or why the attempt cannot run.

    The wrapper hands the command to `.swif/launch`, if there is one. What `.swif/results` holds in the end comes back.
    """

    # Texts by path, relative or in its paperwork. Those in .swif/bin are programs on the job's PATH.
    files: dict[str, str] = field(default_factory=dict)
    error: str = ""
    # This pass had no time left for it.
    postponed: bool = False


@dataclass
class Downstream:
    """What a rollback reaches, by the jobs' ids."""

    # Those that it was asked for come first.
    reset: list[int]
    superseded: list[int] = field(default_factory=list)
    # What the plug-in calls the groups of jobs that are superseded.
    groups: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Unmodifiable:
    """Settings that mean nothing to some of a workflow's jobs, or that are Swif's own there."""

    jobs: Q
    # As `Edits.names` has them.
    names: frozenset[str]
    why: str


@dataclass
class Prepared:
    """What a plug-in has worked out with no transaction open. Each adds its own fields."""

    # In how many seconds the workflow is to be analysed again, even if nothing wakes it.
    again_in: float | None = None


class Plugin:
    """These defaults are a plain workflow's. A plug-in holds a job back by keeping its `unmet` above 0."""

    # Whether each attempt has a directory of its own among the logs; see Attempt.paperwork.
    keeps_paperwork = False
    # Whether a job's failure may release other jobs.
    acts_on_failures = False
    # As problems.KNOWN_LINES, which these go before.
    advice: Sequence[tuple[str, str, tuple[str, str]]] = ()
    unmodifiable: Sequence[Unmodifiable] = ()

    def jobs_changed(self, change: "Change", job_ids: Collection[int]) -> None:
        """Follow what the change did to these jobs, before it commits. It is told of its own moves too."""

    def prepare(self, workflow: Workflow) -> Prepared:
        """Do a bounded part of the work that takes users' expressions, for `advance`. No transaction may be open."""
        return Prepared()

    def advance(self, change: "Change", prepared: Prepared) -> bool:
        """Do a bounded part of what is outstanding, and commit as much of `prepared` as is still valid.

        Returns whether more must be done before anything starts.
        """
        return False

    def can_advance(self, workflow: Workflow) -> bool:
        """Whether anything is outstanding. This needs no lock."""
        return False

    def lacks_outputs(self, workflow: Workflow) -> bool:
        """Whether it has not made what it is for, even if all of its jobs are done or abandoned."""
        return False

    def try_again(self, change: "Change") -> None:
        """Its user has told it to run, and may have mended what it waits for."""

    def widest_reach(self, workflow: Workflow) -> int:
        """The most jobs that `jobs_changed` moves for one, with that one. Bulk changes take so many times fewer."""
        return 1

    def launches(self, attempts: Sequence[Attempt]) -> dict[int, Launch]:
        """By attempt. They are of one workflow."""
        errors = {it.id: containers.no_runtime(it.login.site, it.job.image) for it in attempts if it.job.image}
        # Version 0.1.0 ran such jobs on the host, and its workflows must finish.
        if not any(errors.values()) or Installation.objects.filter(upgraded_at__gt=attempts[0].workflow.created_at):
            return {}
        return {id: Launch(error=error) for id, error in errors.items() if error}

    def identities(self, jobs: Sequence[Job]) -> dict[int, tuple[str, str]]:
        """By job: the part of the workflow that a rollback of it stays within, and a digest of which job it is.

        A job that is made again after a restore must come to the same, so no row's id may go into them.
        """
        inputs = defaultdict(list)
        for job_id, *names in Input.objects.filter(job__in=jobs).values_list("job_id", "local", "remote"):
            inputs[job_id].append(names)
        commands = dict(SiteJob.objects.filter(job__in=jobs).order_by("-id").values_list("job_id", "command"))
        return {job.id: ("", digest(job.name, commands[job.id], inputs[job.id], job.outputs)) for job in jobs}

    def harvest(self, login: Login, attempts: Sequence[Attempt], harvests: dict[int, "Harvest"]) -> None:
        """Add to what is to be delivered of these attempts. One that it takes out is left for the next pass."""

    def take_results(self, change: "Change", attempt_id: int, results: str) -> None:
        """The attempt is about to be done. If this raises Invalid, what it did is undone and the attempt fails."""

    def sources(self, attempt: Attempt) -> Sources:
        """What the datasets that it registers were made from, beside its job's inputs. No transaction may be open."""
        return NO_SOURCES

    def take_failures(self, change: "Change", attempts: Sequence[Attempt], results: Mapping[int, str]) -> list[int]:
        """No rule takes these attempts' problems. Returns the ids of those that are to be retried all the same."""
        return []

    def downstream(self, workflow: Workflow, job_ids: Sequence[int]) -> Downstream | None:
        """What a rollback of these jobs reaches, or None if their dependencies say it. It must change nothing."""
        return None

    def caveats(self, workflow: Workflow, reached: Downstream) -> Iterable[str]:
        """What else its user should know before that rollback, such as what becomes of modified settings."""
        return ()

    def why_held(self, workflow: Workflow, jobs: Sequence[Job]) -> dict[int, str]:
        """For those of the pending jobs that it holds back. It is empty for one that only waits for its turn."""
        return {}

    def held(self, workflow: Workflow) -> Iterable[tuple[str, int, str]]:
        """The same in sum: each reason, with the number of jobs and the name of one."""
        return ()

    def hindrances(self, workflow: Workflow) -> Iterable[tuple[str, int, str]]:
        """What keeps it from making more jobs, in the same form."""
        return ()

    def audit(self, workflow: Workflow) -> Iterable["Finding"]:
        """What is wrong in what it keeps of the workflow. It reads a snapshot, in bounded memory."""
        return ()

    def purge(self, workflow_id: int, job_ids: Sequence[int]) -> bool:
        """Remove what it has of these jobs of a deleted workflow. Given none, remove some of the rest.

        Returns whether more of that rest is left.
        """
        return False


_registered: dict[str, Plugin] = {"": Plugin()}


def register(kind: str, plugin: Plugin) -> None:
    _registered[kind] = plugin


def of(workflow: Workflow) -> Plugin:
    return _registered[workflow.kind]


def require_plain(workflow: Workflow, cannot: str) -> None:
    if workflow.kind:
        raise Invalid(f"{workflow} is a {workflow.kind}, which makes its own jobs, so {cannot}")

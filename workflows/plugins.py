"""The interface through which pipelines and WDL runs plug into the engine.

The engine never tests `workflow.kind`: it asks `plugins.of(workflow)`. A plug-in registers in its `AppConfig.ready`.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from django.db.models import Q

from sites import containers
from sites.db.chunks import chunks, grouped
from sites.db.fields import digest
from sites.models import Installation, Login
from sites.users import User
from workflows.datasets.lineage import NO_SOURCES, Sources
from workflows.errors import Invalid
from workflows.models import Attempt, Input, Job, SiteJob, Workflow

if TYPE_CHECKING:
    from workflows.audit.findings import Finding
    from workflows.state.states import Change
    from workflows.workdir.output_files import FoundOutputs


@dataclass
class Launch:
    """The files that a plug-in adds to an attempt's directory, or the reason why the attempt cannot run.

    The wrapper passes the command to `.swif/launch`, if that exists. `.swif/results` is later read for the plug-in.
    """

    # File contents by path, which is relative or inside the paperwork. Files in .swif/bin are on the job's PATH.
    files: dict[str, str] = field(default_factory=dict)
    error: str = ""
    # This pass ran out of time, so the attempt is left for the next.
    postponed: bool = False


@dataclass
class Downstream:
    """The ids of the jobs that a rollback reaches."""

    # The jobs that the user selected come first.
    reset: list[int]
    superseded: list[int] = field(default_factory=list)
    # The plug-in's names for the superseded groups of jobs, such as streams.
    groups: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Unmodifiable:
    """Settings that users cannot modify on the matching jobs. `names` are spelled as in `Edits.names`."""

    jobs: Q
    names: frozenset[str]
    why: str


@dataclass
class Prepared:
    """The result of `Plugin.prepare`. A plug-in adds its own fields in a subclass."""

    # The seconds after which the workflow is analysed again, even if nothing wakes it.
    again_in: float | None = None


class Plugin:
    """The behaviour of one kind of workflow. The defaults are those of a plain SWIF workflow."""

    # The plug-in creates the jobs, so users cannot add any, and a job that is made again has another id.
    makes_jobs = False
    # The plug-in keeps a job waiting by leaving its `unmet` above 0, in place of Dependency rows.
    releases_jobs = False
    # An attempt's `.swif/results` is read and passed to `apply_results` or `handle_failures`.
    takes_results = False
    # A job that reads another's output waits for it, and runs again when it changes. See workflows.dataflow.
    ordered_by_files = True
    # Each attempt has a directory of its own among the logs. See Attempt.paperwork.
    keeps_paperwork = False
    # A job's failure may release other jobs.
    acts_on_failures = False
    # Entries like those of problems.KNOWN_LINES, which are tried before those.
    advice: Sequence[tuple[str, str, tuple[str, str]]] = ()
    unmodifiable: Sequence[Unmodifiable] = ()

    def jobs_changed(self, change: "Change", job_ids: Collection[int]) -> None:
        """React to the moves of these jobs before they commit. The plug-in's own moves are reported too."""

    def prepare(self, workflow: Workflow) -> Prepared:
        """Evaluate a bounded number of users' expressions for `advance`. No transaction may be open."""
        return Prepared()

    def advance(self, change: "Change", prepared: Prepared) -> bool:
        """Do a bounded part of the outstanding work, and commit as much of `prepared` as is still valid.

        Return whether more must be done before any job starts.
        """
        return False

    def can_advance(self, workflow: Workflow) -> bool:
        """Return whether `advance` has work to do. This needs no lock."""
        return False

    def lacks_outputs(self, workflow: Workflow) -> bool:
        return workflow.id in self.lacking_outputs([workflow.id])

    def lacking_outputs(self, workflow_ids: Sequence[int]) -> Iterable[int]:
        """Return the ids of the workflows whose final outputs are missing, even if all their jobs have finished."""
        return ()

    def resolve_alias(self, owner: User, name: str) -> int | None:
        """Return the id of the owner's workflow that `name` stands for, although no workflow has that name."""
        return None

    def run_requested(self, change: "Change") -> None:
        """Retry what had failed outside any job: the user has run the workflow, and may have fixed the cause."""

    def max_fan_out(self, workflow: Workflow) -> int:
        """Return the most jobs that move when one does, counting that one. Bulk changes divide their size by it."""
        return 1

    def prepare_launches(self, attempts: Sequence[Attempt]) -> dict[int, Launch]:
        """Return the launches by attempt id. The attempts are all of one workflow."""
        errors = {a.id: containers.no_runtime(a.login.site, a.job.image) for a in attempts if a.job.image}
        # Version 0.1.0 ran such jobs on the host, and its workflows must finish.
        if not any(errors.values()) or Installation.objects.filter(upgraded_at__gt=attempts[0].workflow.created_at):
            return {}
        return {id: Launch(error=error) for id, error in errors.items() if error}

    def job_identities(self, jobs: Sequence[Job]) -> dict[int, tuple[str, str]]:
        """Return by job id the part of the workflow that the job's rollback stays within, and a digest of the job.

        A job that is made again after a restore must get the same values, so they may not depend on any row's id.
        """
        ids = {job.id for job in jobs}
        rows = Input.objects.filter(job_id__in=ids).values_list("job_id", "local", "remote")
        inputs = grouped((job_id, names) for job_id, *names in rows)
        commands = dict(SiteJob.objects.filter(job_id__in=ids).order_by("-id").values_list("job_id", "command"))
        return {job.id: ("", digest(job.name, commands[job.id], inputs[job.id], job.outputs)) for job in jobs}

    def collect_outputs(self, login: Login, attempts: Sequence[Attempt], found: dict[int, "FoundOutputs"]) -> None:
        """Add to the attempts' outputs in `found`. An attempt that is removed from it is left for the next pass."""

    def apply_results(self, change: "Change", attempt_id: int, results: str) -> None:
        """Apply the results of an attempt that is about to be done. Raising Invalid undoes this, and fails it."""

    def lineage_sources(self, attempt: Attempt) -> Sources:
        """Return what the attempt's datasets were made from, beside its job's inputs. No transaction may be open."""
        return NO_SOURCES

    def handle_failures(self, change: "Change", attempts: Sequence[Attempt], results: Mapping[int, str]) -> list[int]:
        """Handle failed attempts that no rule has matched. Return the ids of the attempts to retry."""
        return []

    def downstream(self, workflow: Workflow, job_ids: Sequence[int]) -> Downstream | None:
        """Return what a rollback of these jobs reaches, or None to follow their dependencies. Change nothing."""
        return None

    def rollback_caveats(self, workflow: Workflow, reached: Downstream) -> Iterable[str]:
        """Return notes for the rollback's preview, such as what becomes of modified settings."""
        return ()

    def waiting_reasons(self, workflow: Workflow, jobs: Sequence[Job]) -> dict[int, str]:
        """Return by job id why the plug-in keeps pending jobs waiting: "" for a job that only waits for its turn."""
        return {}

    def waiting_summary(self, workflow: Workflow) -> Iterable[tuple[str, int, str]]:
        """Return each reason for which jobs are kept waiting, with the number of jobs and the name of one."""
        return ()

    def expansion_blockers(self, workflow: Workflow) -> Iterable[tuple[str, int, str]]:
        """Return what keeps the plug-in from making more jobs, in the form of `waiting_summary`."""
        return ()

    def audit(self, workflow: Workflow) -> Iterable["Finding"]:
        """Return the faults in the plug-in's own rows. This reads a snapshot, and must use bounded memory."""
        return ()

    def purge(self, workflow_id: int, job_ids: Sequence[int]) -> bool:
        """Delete the plug-in's rows for these jobs of a deleted workflow.

        Given no jobs, delete a chunk of its other rows, and return whether any are left.
        """
        return False


_registered: dict[str, Plugin] = {"": Plugin()}


def register(kind: str, plugin: Plugin) -> None:
    _registered[kind] = plugin


def of(workflow: Workflow) -> Plugin:
    return _registered[workflow.kind]


def set_waiting(job_ids: Iterable[int], waiting: bool = True) -> None:
    """Keep a plug-in's pending jobs from starting, or let them start. See `Plugin.releases_jobs`."""
    for ids in chunks(job_ids):
        Job.objects.filter(id__in=ids).update(unmet=int(waiting))


def kinds_that_make_jobs() -> list[str]:
    return [kind for kind, plugin in _registered.items() if plugin.makes_jobs]


def workflows_with_alias(owner: User, name: str) -> list[int]:
    return [id for plugin in _registered.values() if (id := plugin.resolve_alias(owner, name))]


def require_plain(workflow: Workflow, cannot: str) -> None:
    if of(workflow).makes_jobs:
        raise Invalid(f"{workflow} is a {workflow.kind}, which makes its own jobs, so {cannot}")

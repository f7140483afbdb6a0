"""The interface to a batch system.

Each has a folder here, or a package of its own, and an entry point in the group `swif.batch_systems`.
All must pass tests/sites/test_batch_contract.py.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import TYPE_CHECKING

from sites.errors import SiteFault
from sites.shells import Shell

if TYPE_CHECKING:
    from sites.models import Site

# Every batch system reports in Slurm's words. A state that is not listed here counts as alive.
PENDING, RUNNING, COMPLETED = "PENDING", "RUNNING", "COMPLETED"
# Slurm has no word for this: HTCondor held the job, and it has been taken out of the queue.
HELD = "HELD"
FAILED_STATES = ("BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT")
FINAL_STATES = frozenset({COMPLETED, HELD, *FAILED_STATES})


@dataclass(frozen=True)
class Request:
    """A job to submit: run `script` with bash in `directory`, with its stdout and stderr in `log`."""

    # The name is unique and has only safe characters. It finds the job again after a lost reply.
    name: str
    directory: str
    script: str
    log: str
    account: str = ""
    partition: str = ""
    constraint: str = ""
    cores: int | None = None
    ram_bytes: int | None = None
    disk_bytes: int | None = None
    time_secs: int | None = None
    exclusive: bool = False
    flags: Sequence[str] = ()
    # An existing directory that outlives the attempt. It is given script.submit, stdout.submit and stderr.submit.
    paperwork: str = ""


@dataclass(frozen=True)
class Accepted:
    batch_id: str


@dataclass(frozen=True)
class Refused:
    """The job is at fault, and would be refused again."""

    reason: str


@dataclass(frozen=True)
class Deferred:
    """The job was certainly not queued, and is not at fault. A reason blocks the login for a while."""

    reason: str = ""
    # The reason concerns only the jobs that ask for the same account, partition and QOS, so only those wait.
    queue_only: bool = False


@dataclass(frozen=True)
class Unknown:
    """The job may or may not have been queued."""

    reason: str


Answer = Accepted | Refused | Deferred | Unknown


@dataclass(frozen=True)
class Handle:
    """A job that was submitted. `batch_id` is empty if the reply was lost."""

    name: str
    batch_id: str
    submitted_at: datetime
    directory: str = ""


@dataclass(frozen=True)
class Report:
    name: str
    batch_id: str
    state: str
    # Why it is pending, or the batch system's own words on why it was stopped.
    reason: str = ""
    exit_code: int | None = None
    signal: int | None = None
    nodes: str = ""
    started_at: datetime | None = None
    ended_at: datetime | None = None
    max_rss_bytes: int | None = None
    # The limits that it got on each node. They reveal the batch system's own defaults.
    granted_ram_bytes: int | None = None
    granted_time_secs: int | None = None

    @property
    def final(self) -> bool:
        return self.state in FINAL_STATES


@dataclass(frozen=True)
class Listed:
    """A job that has yet to end, whoever submitted it."""

    batch_id: str
    state: str
    name: str
    directory: str


class BatchSystem(ABC):
    # If so, a site that uses it is pinned to the host on which the site was defined.
    runs_on_this_host = False
    # Whether a job's own flags are sbatch's, so that its -o and -e say where its logs go.
    takes_sbatch_flags = False
    # Whether attempts may share its jobs. See workflows/bundles/.
    takes_bundles = False
    # The variable in which a job finds its own batch id.
    id_variable: str
    # The commands that it needs on the login host. A site's self-test looks for them.
    programs: Sequence[str] = ()
    # In seconds, for a site that sets none.
    default_poll_interval = 30.0
    # If others share it, the poll interval limits our queries, and a job's clean end is read from its own record.
    rate_limited = True
    # Each pending job delays the next poll for ended jobs by this many seconds.
    leisure_per_waiting_job = 0.0
    # The most jobs that one call of `submit` is given. None of them is known to be queued until it returns.
    submitted_together = 250

    def __init__(self, site: "Site", shell: Shell, login_tag: str = "") -> None:
        self.site = site
        self.shell = shell
        self.login_tag = login_tag
        # A poll calls this before each query but its first, and skips the query if the answer is no.
        self.may_query: Callable[[], bool] = lambda: True

    @abstractmethod
    def submit(self, requests: Sequence[Request]) -> dict[str, Answer]:
        """Return an answer for each request, by name, within the site's `submit_timeout`.

        Raising SiteFault means Unknown for all of them.
        """

    @abstractmethod
    def poll(self, handles: Sequence[Handle]) -> list[Report]:
        """Report on every batch job that bears one of these names, which are all the login's live jobs.

        Leave a job out only if the queue answered and does not hold it. Otherwise raise SiteFault.
        """

    def poll_with_others(self, handles: Sequence[Handle]) -> list[Report]:
        """Report as `poll` does, and on the user's other unfinished jobs too if that takes no further query."""
        return self.poll(handles)

    @abstractmethod
    def cancel(self, handles: Sequence[Handle]) -> None:
        """Ask for these jobs to end. It is called again until a poll shows that they have. It must make no query."""

    def queued(self) -> list[Listed]:
        """List all of the login's unfinished jobs, for the audit. It changes nothing, and may list others' too."""
        raise SiteFault(f"the batch system {self.site.batch} cannot list its jobs")


@cache
def _installed() -> EntryPoints:
    return entry_points(group="swif.batch_systems")


def batch_system_names() -> list[str]:
    return sorted(_installed().names)


def load_batch_system(name: str) -> type[BatchSystem]:
    if name not in _installed().names:
        raise SiteFault(f"the batch system {name} is not installed")
    return _installed()[name].load()

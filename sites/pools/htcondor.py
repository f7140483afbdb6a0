"""The pool's HTCondor commands, run as the login whose jobs they concern. A query that fails raises SiteFault."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime

from sites.batch import commands
from sites.batch.htcondor.description import EVICTED
from sites.batch.htcondor.queue import IDLE, RUNS
from sites.errors import SiteFault
from sites.models import Login
from sites.pools.packing import Need, Size
from sites.shells import call, last_line, library

# In the order of Size.
SIZE = [
    "int(RequestGpus ?: 0)",
    "int(RequestMemory ?: 0)",
    "int(RequestCpus ?: 1)",
    "ceiling((RequestDisk ?: 0) / 1024.0)",
]
WALL = "int(SwifWallSeconds ?: 0)"
SLOT_FIELDS = ["SwifPilot", "SwifClosesAt", "JobStarts ?: 0"]
WORKERS_RIGHTS = ["ADVERTISE_STARTD", "ADVERTISE_MASTER", "READ"]
# A pilot's token has to outlast its wait in Slurm's queue.
LONGEST_WAIT_SECONDS = 30 * 86400


@dataclass(frozen=True)
class Worker:
    closes_at: datetime
    started_jobs: int


@dataclass
class Queue:
    """One login's jobs and workers. Workers and running jobs are keyed by the name of their pilot."""

    # The schedd's name for the login.
    owner: str = ""
    waiting: Counter[Need] = field(default_factory=Counter)
    running: dict[str, list[Size]] = field(default_factory=lambda: defaultdict(list))
    workers: dict[str, Worker] = field(default_factory=dict)


def look(login: Login) -> Queue:
    shell = login.shell()
    try:
        queue = Queue(read_owner(commands.query(shell, "condor_ping", "-type", "SCHEDD", "WRITE")))
    except SiteFault as fault:
        raise SiteFault(f"HTCondor's schedd cannot be asked: {fault}") from None
    # A job that has run once is about to be removed, and not to run again.
    live = f"JobStatus == {RUNS} || JobStatus == {IDLE} && (NumJobStarts ?: 0) == 0"
    jobs = f'{_ours(login)} && Owner == "{queue.owner}" && ({live})'
    read_jobs(
        commands.query(shell, "condor_q", "-constraint", jobs, "-af:t", "JobStatus", WALL, *SIZE, "RemoteHost"), queue
    )
    slots = f'{_ours(login)} && splitUserName(AuthenticatedIdentity ?: "")[0] =?= "{queue.owner}"'
    read_slots(commands.query(shell, "condor_status", "-constraint", slots, "-af:t", *SLOT_FIELDS), queue)
    return queue


def fetch_token(login: Login, wall_secs: int) -> str:
    """Return a token that only lets a worker join in the login's name, or "" if the schedd gives none."""
    limits = [word for right in WORKERS_RIGHTS for word in ("-authz", right)]
    fetch = call("query", "condor_token_fetch", *limits, "-lifetime", wall_secs + LONGEST_WAIT_SECONDS)
    [(status, token, _)] = commands.ask(login.shell(), [fetch])
    return token.strip() if status == "0" else ""


def read_owner(answer: str) -> str:
    if not (found := re.search(r"succeeded as ([\w.+-]+)@", answer)):
        raise SiteFault(f"it does not know this login: {last_line(answer)}")
    return found[1]


def read_jobs(listing: str, queue: Queue) -> None:
    for line, jobs in Counter(filter(str.strip, listing.splitlines())).items():
        *numbers, slot = line.split("\t")
        if len(numbers) != 2 + len(SIZE) or not all(re.fullmatch("[0-9]{1,18}", each) for each in numbers):
            raise SiteFault(f"condor_q's answer could not be read: {last_line(line)}")
        status, secs, gpus, memory, cores, disk = map(int, numbers)
        size = Size(gpus, memory, max(cores, 1), disk)
        if status == IDLE:
            queue.waiting[Need(size, secs or None)] += jobs
        else:
            # As in slot1_2@PILOT@HOST.
            queue.running[slot.partition("@")[2].partition("@")[0]] += [size] * jobs


def read_slots(listing: str, queue: Queue) -> None:
    for line in filter(str.strip, listing.splitlines()):
        if not (found := re.fullmatch(r"([\w.-]+)\t([0-9]{1,11})\t([0-9]{1,9})", line)):
            raise SiteFault(f"condor_status's answer could not be read: {last_line(line)}")
        # Each slot gives the whole node's count, as it was when the slot last reported.
        started_jobs = max(int(found[3]), queue.workers[found[1]].started_jobs if found[1] in queue.workers else 0)
        queue.workers[found[1]] = Worker(datetime.fromtimestamp(int(found[2]), UTC), started_jobs)


def hold(login: Login, need: Need, reason: str) -> bool:
    """Hold the waiting jobs with exactly this need, and return whether there were any. Polling makes them problems."""
    alike = [f"{amount} == {value}" for amount, value in zip([*SIZE, WALL], [*need.size, need.secs or 0], strict=True)]
    return _hold(login, " && ".join([f"JobStatus == {IDLE}", *alike]), reason)


def evict(login: Login, pilot_name: str) -> None:
    """Hold a dead node's jobs, which the schedd would count as running until their leases ran out."""
    _hold(login, f'JobStatus == {RUNS} && split(RemoteHost, "@")[1] == "{pilot_name}"', EVICTED)


def clear_slots(login: Login, pilot_names: Collection[str]) -> None:
    """Remove dead nodes' slots, which would go on winning matches. The next pass sees whether it worked."""
    if pilot_names:
        login.shell().ask(library("sites.pools", "nodes.sh"), [call("clear_slots", name) for name in pilot_names])


def _hold(login: Login, which: str, reason: str) -> bool:
    hold = call("query", "condor_hold", "-reason", reason, "-constraint", f"{_ours(login)} && {which}")
    [(status, _, _)] = commands.ask(login.shell(), [hold])
    return status == "0"


def _ours(login: Login) -> str:
    return f'SwifLogin == "{login.tag}"'

"""Reads condor_q's listing of a login's jobs, and explains why the idle ones wait."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from sites.batch import PENDING, RUNNING, Report
from sites.errors import SiteFault
from sites.shells import last_line

IDLE, RUNS, COMPLETED, HELD = 1, 2, 4, 5
# By JobStatus. A job in any other status has ended or been told to, and has yet to leave the queue.
STATES = {IDLE: PENDING, RUNS: RUNNING, 7: "SUSPENDED"}
LEAVING = "COMPLETING"

# HTCondor's own words come last, on one line: they may hold any character.
JOB_FIELDS = [
    *("SwifName", "JobStatus", "RequestCpus", "RequestMemory", "RequestDisk", "RequestGPUs", "NumJobStarts"),
    *("RemoteHost", "HoldReasonCode", "PeriodicHoldReason"),
    r'replaceAll("[[:cntrl:]]", (JobStatus == 5 ? HoldReason : LastRejMatchReason) ?: "", " ")',
]
MACHINE_FIELDS = ["TotalSlotCpus", "TotalSlotMemory", "TotalSlotDisk", "TotalSlotGPUs ?: GPUs"]


class Size(NamedTuple):
    cores: int
    megabytes: int
    disk_kilobytes: int
    gpus: int

    def holds(self, other: "Size") -> bool:
        return all(has >= needs for has, needs in zip(self, other, strict=True))


@dataclass(frozen=True)
class Queued:
    batch_id: str
    name: str
    status: int
    size: Size
    ran: bool
    node: str
    hold_code: int
    # The reason for which its periodic_hold is true, if it is. HTCondor checks that only once a minute.
    must_stop: str
    # Why it is held, or why the negotiator last passed it over.
    reason: str

    @property
    def to_remove(self) -> bool:
        return self.status == HELD or bool(self.must_stop)


def read_jobs(listing: str) -> list[Queued]:
    jobs = []
    for line in filter(str.strip, listing.split("\n")):
        fields = ["" if field == "undefined" else field for field in line.split("\t")]
        if len(fields) != len(JOB_FIELDS) + 1 or not re.fullmatch(r"[0-9]+\.[0-9]+", fields[0]):
            raise SiteFault(f"condor_q's answer could not be read: {last_line(line)}")
        batch_id, name, status, *size, starts, slot, hold_code, must_stop, reason = fields
        jobs.append(
            Queued(
                batch_id=batch_id,
                name=name,
                status=_number(status),
                size=Size(*map(_number, size)),
                ran=_number(starts) > 0,
                node=slot.rpartition("@")[2],
                hold_code=_number(hold_code),
                must_stop=must_stop,
                reason=reason.strip(),
            )
        )
    return jobs


def read_machines(listing: str) -> set[Size]:
    rows = (line.split("\t") for line in set(listing.splitlines()))
    return {Size(*map(_number, row)) for row in rows if len(row) == len(MACHINE_FIELDS)}


def reports(jobs: Sequence[Queued], machines: Callable[[], set[Size] | None]) -> list[Report]:
    """Report on the jobs. `machines` asks the collector, so it is called only for jobs larger than any that runs."""
    running, machines = {job.size for job in jobs if job.status == RUNS}, cache(machines)

    def report(job: Queued) -> Report:
        if job.to_remove:
            return Report(job.name, job.batch_id, LEAVING, (job.must_stop or job.reason)[:300], nodes=job.node)
        if (state := STATES.get(job.status, LEAVING)) != PENDING:
            return Report(job.name, job.batch_id, state, nodes=job.node)
        fits = any(size.holds(job.size) for size in running)
        return Report(job.name, job.batch_id, state, _why_idle(job, running if fits else machines()))

    return [report(job) for job in jobs]


def _why_idle(job: Queued, machines: set[Size] | None) -> str:
    if job.reason not in ("", "no match found"):
        return f"HTCondor passed it over: {job.reason[:300]}"
    if machines is None or any(size.holds(job.size) for size in machines):
        return "waiting for a node that is free and accepts it"
    if not machines:
        return "no node has joined the HTCondor pool"
    wanted = job.size._replace(disk_kilobytes=job.size.disk_kilobytes // 1024)
    amounts = [
        f"{amount} {unit}"
        for amount, unit in zip(wanted, ("cores", "MiB of memory", "MiB of disk", "GPUs"), strict=True)
    ]
    lacking = [text for index, text in enumerate(amounts) if all(size[index] < job.size[index] for size in machines)]
    return "no node in the HTCondor pool has " + re.sub(r"\b(1 (core|GPU))s", r"\1", ", ".join(lacking or amounts))


def _number(text: str) -> int:
    return int(found[0]) if (found := re.match(r"[0-9]{1,18}", text)) else 0

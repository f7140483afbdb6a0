import logging
import math
import re
from collections.abc import Container, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from sites.batch import (
    FINAL_STATES,
    Accepted,
    Answer,
    BatchSystem,
    Deferred,
    Handle,
    Listed,
    Refused,
    Report,
    Request,
    Unknown,
    commands,
    sbatch_flags,
)
from sites.database import chunks
from sites.errors import SiteFault
from sites.shells import call, last_line

log = logging.getLogger(__name__)

# Longer lists of ids have hung sacct on large clusters.
IDS_PER_COMMAND = 100
# Enough for a time in seconds, and too few for one that `datetime` cannot hold.
NUMBER = re.compile(r"[0-9]{1,10}")

# The name comes last: other jobs of the same user may have any character in theirs.
SQUEUE_FIELDS = "JobID:|,State:|,exit_code:|,StartTime:|,EndTime:|,NodeList:|,TimeLimit:|,tres-alloc:|,Reason:|,Name:"
SACCT_FIELDS = "JobID,State,ExitCode,Start,End,NodeList,Timelimit,AllocTRES,JobName"

# The request never reached the controller, or the controller takes no jobs from this user just now.
NOT_NOW = re.compile(
    r"connect failure|Connection refused|MaxSubmitJob|GrpSubmitJob|temporarily unable|Resource temporarily unavailable"
    r"|inactive or drain|standby mode|Munge encode failed|authentication (error|credential)"
    r"|configuration (file|source)",
    re.IGNORECASE,
)
# The request may have reached the controller.
REPLY_LOST = re.compile(
    r"timed out|time-?out on|Zero Bytes|(send|receive|shutdown) failure|Connection reset|Unable to contact"
    r"|Unexpected (missing socket|message)|Communication",
    re.IGNORECASE,
)


class Slurm(BatchSystem):
    id_variable = "SLURM_JOB_ID"
    takes_sbatch_flags = True
    leisure_per_waiting_job = 0.02
    submitted_together = 100

    def submit(self, requests: Sequence[Request]) -> dict[str, Answer]:
        answers: dict[str, Answer] = {}
        deadline = math.ceil(self.site.submit_timeout)
        calls = []
        for request in requests:
            if reason := sbatch_flags.why_unusable(request.flags):
                answers[request.name] = Refused(reason)
                calls += commands.leave_refusal(request, reason)
            else:
                answers[request.name] = Deferred()
                arguments = sbatch_arguments(request, self.site.disk_flag)
                script = request.paperwork and f"#!/bin/bash\n{call('sbatch', *arguments)}"
                calls.append(call("submit", deadline, request.name, request.paperwork, script, *arguments))
        for name, status, text in self._ask(calls, deadline + 5):
            answers[name] = read_sbatch(int(status), text)
        return answers

    def poll(self, handles: Sequence[Handle]) -> list[Report]:
        names = {handle.name for handle in handles}
        return [report for report in self.poll_with_others(handles) if report.name in names]

    def poll_with_others(self, handles: Sequence[Handle]) -> list[Report]:
        # By user, not by id: squeue fails on an id that the controller has forgotten.
        everything = ("--me", "--all", "--noheader", "--states=all")
        listing = commands.query(self.shell, "squeue", *everything, f"--Format={SQUEUE_FIELDS}")
        reports = read_squeue(listing, ends_of={handle.name for handle in handles})
        listed = {report.name for report in reports}
        return reports + self._ask_accounting([handle for handle in handles if handle.name not in listed])

    def cancel(self, handles: Sequence[Handle]) -> None:
        # Whether it worked is for the next poll to say. The name guards against an id that Slurm has reused.
        listed = {(report.name, report.batch_id) for report in self.poll(handles) if not report.final}
        ids = [handle.batch_id for handle in handles if (handle.name, handle.batch_id) in listed]
        for chunk in chunks(ids, IDS_PER_COMMAND):
            self._ask([call("query", "scancel", "--quiet", *chunk)])

    def queued(self) -> list[Listed]:
        listing = commands.query(self.shell, "squeue", "--me", "--all", "--noheader", "--format=%i|%T|%j|%Z")
        return [Listed(*fields) for line in listing.split("\n") if len(fields := line.split("|", 3)) == 4]

    def _ask_accounting(self, handles: Sequence[Handle]) -> list[Report]:
        """The ends of jobs that the controller has forgotten. A site need not have accounting."""
        reports: list[Report] = []
        for chunk in chunks([handle for handle in handles if handle.batch_id], IDS_PER_COMMAND):
            # Without a start, sacct looks no further back than midnight.
            days = (datetime.now(UTC) - min(handle.submitted_at for handle in chunk)).days + 2
            ids = ",".join(handle.batch_id for handle in chunk)
            sacct = call("query", "sacct", "-nPX", f"--starttime=now-{days}days", f"--jobs={ids}", "-o", SACCT_FIELDS)
            [(status, listing, errors)] = self._ask([sacct])
            if status != "0":
                log.debug("sacct at %s: %s", self.site, last_line(errors))
                break
            # Slurm reuses ids, so the name must match too.
            wanted = {(handle.name, handle.batch_id) for handle in chunk}
            reports += [row for row in read_sacct(listing) if (row.name, row.batch_id) in wanted and row.final]
        return reports

    def _ask(self, calls: list[str], timeout: float = commands.QUERY_TIMEOUT) -> list[list[str]]:
        return commands.ask(self.shell, calls, timeout, "slurm.sh")


def sbatch_arguments(request: Request, disk_flag: str) -> list[str]:
    """The job's settings, then the user's own flags, which override them, then what Swif depends on."""
    own_memory = any(flag.startswith(("--mem=", "--mem-per-")) or flag == "--mem" for flag in request.flags)
    settings = {
        "account": request.account,
        "partition": request.partition,
        "constraint": request.constraint,
        "cpus-per-task": request.cores,
        # Slurm reads 0 as all of the node's memory.
        "mem": None if request.ram_bytes is None or own_memory else f"{math.ceil(request.ram_bytes / 2**20)}M",
        "time": math.ceil(request.time_secs / 60) if request.time_secs else None,
    }
    arguments = [f"--{name}={value}" for name, value in settings.items() if value]
    if request.exclusive:
        arguments.append("--exclusive")
    if request.disk_bytes and disk_flag:
        arguments.append(disk_flag.replace("{mb}", str(math.ceil(request.disk_bytes / 2**20))))
    log_file = request.log.replace("%", "%%")
    return [
        *arguments,
        *request.flags,
        "--no-requeue",
        "--parsable",
        f"--job-name={request.name}",
        f"--chdir={request.directory}",
        f"--output={log_file}",
        f"--error={log_file}",
        request.script,
    ]


def read_sbatch(status: int, text: str) -> Answer:
    # Warnings may surround the id, and a wrapper around sbatch may fail after printing it.
    if found := re.search(r"^(?:Submitted batch job )?(\d+)(?:;\S+)?$", text, re.MULTILINE):
        return Accepted(found[1])
    message = " ".join(text.split())[:1000]
    if status in commands.TIMED_OUT:
        return Unknown("Command timed out: sbatch")
    if status in commands.CANNOT_BE_RUN:
        return Deferred(f"sbatch cannot be run: {message}")
    if NOT_NOW.search(text):
        return Deferred(message)
    # Above 128 it was killed by a signal, but 255 is how it refuses a flag.
    if status == 0 or 128 < status < 255 or not message or REPLY_LOST.search(text):
        return Unknown(message or f"sbatch ended with status {status} and no message")
    return Refused(message)


def read_squeue(listing: str, ends_of: Container[str] | None = None) -> list[Report]:
    """Slurm lists a job for minutes after its end. With `ends_of`, those of other names are passed over."""
    reports, readable = [], False
    for line in listing.splitlines():
        fields = [field.strip() for field in line.split("|")]
        if len(fields) >= 10 and NUMBER.fullmatch(fields[2]):
            readable = True
            batch_id, state, wait_status = fields[:3]
            if state in FINAL_STATES and ends_of is not None and fields[-1] not in ends_of:
                continue
            exit_code, signal = divmod(int(wait_status), 256)
            reason = "|".join(fields[8:-1])
            reports.append(_report(fields[-1], batch_id, state, exit_code % 256, signal % 128, fields[3:8], reason))
    if listing.strip() and not readable:
        raise SiteFault(f"squeue's answer could not be read: {last_line(listing)}")
    return reports


def read_sacct(listing: str) -> list[Report]:
    reports = []
    for line in listing.splitlines():
        fields = line.split("|", 8)
        if len(fields) == 9 and (codes := re.fullmatch(r"([0-9]{1,3}):([0-9]{1,3})", fields[2])):
            reports.append(_report(fields[8], fields[0], fields[1], int(codes[1]), int(codes[2]), fields[3:8]))
    return reports


def _report(
    name: str, batch_id: str, state: str, code: int, signal: int, allocation: Sequence[str], reason: str = ""
) -> Report:
    start, end, nodes, time_limit, resources = allocation
    # "CANCELLED by 1000" and "CANCELLED+" are both CANCELLED.
    state = state.partition(" ")[0].rstrip("+")
    if state == "PENDING":
        return Report(name, batch_id, state, reason="" if reason == "None" else reason)
    # A job cancelled while it was pending is given a start time, but no node.
    nodes = "" if nodes in ("None assigned", "(null)") else nodes
    report = Report(name, batch_id, state, nodes=nodes, started_at=_time(start) if nodes else None)
    if not report.final:
        return report
    return replace(
        report,
        exit_code=code,
        signal=signal,
        ended_at=_time(end),
        granted_ram_bytes=_memory_per_node(resources),
        # Where there is no limit, Slurm may speak of a year.
        granted_time_secs=None if time_limit == "365-00:00:00" else sbatch_flags.seconds(time_limit),
    )


def _memory_per_node(resources: str) -> int | None:
    """From a list such as cpu=2,mem=1000M,node=2."""
    amounts = dict(re.findall(r"(?:^|,)(mem|node)=([^,]+)", resources))
    nodes = int(amounts["node"]) if NUMBER.fullmatch(amounts.get("node", "")) else 1
    return (sbatch_flags.size(amounts.get("mem")) or 0) // max(nodes, 1) or None


def _time(text: str) -> datetime | None:
    return datetime.fromtimestamp(int(text), UTC) if NUMBER.fullmatch(text) else None

"""Reading what sbatch, squeue and sacct print, in every release from 22.05 to 26.05."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from sites.batch import FINAL_STATES, PENDING, Accepted, Answer, Deferred, Handle, Refused, Report, Unknown
from sites.batch.commands import CANNOT_BE_RUN, TIMED_OUT
from sites.batch.sbatch_flags import seconds, size

# Enough digits for a timestamp, and too few for one that `datetime` cannot hold.
NUMBER = re.compile(r"[0-9]{1,10}")
# The last three may hold any character, the separator too. sacct's reason says nothing of how a job ended.
SQUEUE_FIELDS = (
    "JobID:|,State:|,exit_code:|,StartTime:|,EndTime:|,NodeList:|,TimeLimit:|,tres-alloc:|,Reason:|,WorkDir:|,Name:"
)
SACCT_FIELDS = "JobIDRaw,State,ExitCode,Start,End,NodeList,Timelimit,AllocTRES,Reason,WorkDir,JobName"
FIELD_COUNT = 11
# What a cluster of a federation says of a job that another has taken.
REVOKED = "REVOKED"
# CODE:SIGNAL, or nothing. squeue before 23.02 prints the status as wait(2) gives it, or -2 for none.
ROW = re.compile(r"([0-9]{1,10})\|([A-Z_?]+)[^|]*\|(?:([0-9]{1,3}):([0-9]{1,3})|([0-9]{1,10})|-2)?\|")

# The messages are those of src/common/slurm_errno.c and src/sbatch/sbatch.c, and of TACC's and NERSC's submit filters.
# The request may have reached the controller.
REPLY_LOST = re.compile(
    r"timed out|time-?out on|quiesce timeout|Zero Bytes|(send|receive|shutdown) failure|Connection reset|Broken pipe"
    r"|Unexpected (missing socket|message)|Header lengths|Insane message length|zero length message"
    r"|Failed to send entire|Unable to process (incoming|outgoing)",
    re.IGNORECASE,
)
# The request never reached the controller, or the controller takes no jobs from this user just now.
NOT_NOW = re.compile(
    r"connect(ion)? failure|Connection (refused|rejected)|standby mode|Can't find an address|Rate limit exceeded"
    r"|System submissions disabled|Incompatible (versions|plugin version)|MaxJobCount|job queue full|temporarily"
    r"|Unable to create job record|I/O error writing script|Slurm internal error|presently disabled"
    r"|Munge (en|de)code failed|authentication (error|credential|agent)|Rejecting authentication|unpack credential"
    r"|Error generating job credential|Token Generation|sackd|Invalid (user|group) id|Unable to resolve (user|group)"
    r"|configuration (file|source)|DNS SRV|Plugin (init|has invalid|missing|file not|access denied)"
    r"|plugin type not loaded|(talking to the|connect to) database|be reached now|Cannot allocate memory"
    r"|exceeded a file ?system quota",
    re.IGNORECASE,
)
# The same, for the jobs of one account, partition, QOS or reservation.
NOT_IN_THIS_QUEUE = re.compile(
    r"MaxSubmitJob|GrpSubmitJob|too many simultaneous jobs|QOS usage threshold|inactive or drain|Partition in DOWN"
    r"|reservation not usable now|maintenance reservation|Required node not available|Requested nodes are busy"
    r"|ports are in use|Licenses currently unavailable|Switch resources currently|Max powered up nodes"
    r"|Lua (function|script|state)",
    re.IGNORECASE,
)
# In sbatch's refusal or as a pending job's reason: it asks for more time than its partition, QOS or account allows.
TOO_LONG = re.compile(r"PartitionTimeLimit|MaxWallDurationPerJob|Requested time limit is invalid")


class Unreadable(Exception):
    """A line of a listing cannot be parsed. The message is that line."""


def read_sbatch(status: int, text: str) -> Answer:
    # A banner and warnings may surround the id, and a wrapper around sbatch may fail after printing it.
    if ids := re.findall(r"^(?:Submitted batch job )?([0-9]{1,10})(?:;\S+| on cluster \S+)?$", text, re.MULTILINE):
        return Accepted(ids[-1])
    # The cause comes after any banner.
    message = " ".join(text.split())[-1000:]
    if status in TIMED_OUT:
        return Unknown(f"Command timed out: sbatch{message and f', after saying: {message}'}")
    if status in CANNOT_BE_RUN:
        return Deferred(f"sbatch cannot be run: {message}")
    # Above 128 it was killed by a signal, but 255 is how it refuses a flag.
    if status == 0 or 128 < status < 255 or not message:
        return Unknown(message or f"sbatch ended with status {status} and no message")
    # sbatch retries, and only its last line tells how the last try went.
    last = text.strip().rpartition("\n")[2]
    if REPLY_LOST.search(last) and not NOT_NOW.search(last):
        return Unknown(message)
    if NOT_IN_THIS_QUEUE.search(text):
        return Deferred(message, queue_only=True)
    if NOT_NOW.search(text):
        return Deferred(message)
    return Unknown(message) if REPLY_LOST.search(text) else Refused(message)


def read_listing(listing: str, handles: Sequence[Handle]) -> list[Report]:
    """Parse the rows of squeue or sacct. Slurm lists ended jobs for minutes, and those not asked about are skipped.

    Raises Unreadable for a row of one of these jobs, which would otherwise count as gone, or if there is no row at all.
    """
    names = {handle.name for handle in handles}
    by_id = {handle.batch_id: handle for handle in handles if handle.directory}
    reports, readable = [], False
    for line in listing.split("\n"):
        fields = line.split("|")
        name = fields[-1].strip()
        # A job may rename itself, and a site's submit filter may rename it.
        if (handle := by_id.get(fields[0].strip())) and f"|{handle.directory}|" in line:
            name = handle.name
        if len(fields) < FIELD_COUNT or not (row := ROW.match(line)):
            if not names.isdisjoint([name, *re.split(r"[|\s]+", line)]):
                raise Unreadable(line)
            continue
        readable = True
        if name in names or row[2] not in FINAL_STATES:
            reports.append(_report(name, row, fields))
    if listing.strip() and not readable:
        raise Unreadable(listing.strip().partition("\n")[0])
    # A job has a row for each cluster of a federation, and in sacct for each run. The last of the most advanced counts.
    reports.sort(key=lambda report: {REVOKED: 0, PENDING: 1}.get(report.state, 2))
    return list({(report.name, report.batch_id): report for report in reports}.values())


def _report(name: str, row: re.Match[str], fields: Sequence[str]) -> Report:
    batch_id, state = row[1], row[2]
    start, end, nodes, time_limit, resources, reason = (field.strip() for field in fields[3:9])
    if state in (PENDING, REVOKED):
        return Report(name, batch_id, state, reason="" if reason == "None" else reason)
    # A job cancelled while it was pending is given a start time, but no node.
    nodes = "" if nodes in ("None assigned", "(null)") else nodes
    report = Report(name, batch_id, state, nodes=nodes, started_at=_time(start) if nodes else None)
    if not report.final:
        return report
    exit_code = signal = None
    if row[3]:
        exit_code, signal = int(row[3]), int(row[4])
    elif row[5]:
        exit_code, signal = int(row[5]) // 256 % 256, int(row[5]) % 128
    return replace(
        report,
        exit_code=exit_code,
        signal=signal,
        ended_at=_time(end),
        granted_ram_bytes=_memory_per_node(resources),
        # Where there is no limit, Slurm may speak of a year.
        granted_time_secs=None if time_limit == "365-00:00:00" else seconds(time_limit),
    )


def _memory_per_node(resources: str) -> int | None:
    """Read the memory from a list such as cpu=2,mem=1000M,node=2."""
    amounts = dict(re.findall(r"(?:^|,)(mem|node)=([^,]+)", resources))
    nodes = int(amounts["node"]) if NUMBER.fullmatch(amounts.get("node", "")) else 1
    return (size(amounts.get("mem")) or 0) // max(nodes, 1) or None


def _time(text: str) -> datetime | None:
    return datetime.fromtimestamp(int(text), UTC) if NUMBER.fullmatch(text) else None

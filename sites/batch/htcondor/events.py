"""Reads how a job ended from its event log, which unlike the schedd's history lasts as long as the attempt."""

import re
from collections import defaultdict
from dataclasses import replace

from sites.batch import COMPLETED, HELD, Report
from sites.batch.htcondor.description import EVICTED, MIB, OVER_MEMORY, OVER_TIME

EVENT = re.compile(r"([0-9]{3}) \(([0-9]{1,10})\.([0-9]{1,10})\.[0-9]+\) (.*)", re.DOTALL)
SUBMITTED_AT = re.compile(r"^000 \(.* Job submitted from host: (<[\w.:?&=+%\[\],-]{1,1000}>)$", re.MULTILINE)
EXECUTING, EVICTION, TERMINATED, SHADOW_FAILED, ABORTED, HOLD, RELEASE = 1, 4, 5, 7, 9, 12, 13
DISCONNECTED, RECONNECTED, RECONNECT_FAILED = 22, 23, 24

# HoldReasonCode, where the administrator's policy gives the reason in its own words.
OUT_OF_RESOURCES, POLICIES, TIME_LIMITS = 34, (3, 21, 26), (46, 47)
OUR_REASONS = {EVICTED: "PREEMPTED", OVER_TIME: "TIMEOUT", OVER_MEMORY: "OUT_OF_MEMORY"}
# The wrapper's exit code when it finds its attempt taken.
TAKEN = 13
SIGTERM = 15

Event = tuple[int, str]


def read(name: str, log: str, terminated: bool) -> list[Report]:
    """Report on the jobs in the log that have ended. `terminated` says that the wrapper was sent SIGTERM."""
    jobs: dict[str, list[Event]] = defaultdict(list)
    for found in filter(None, map(EVENT.match, log.split("\n...\n")[:-1])):
        code, cluster, proc, text = found.groups()
        jobs[f"{int(cluster)}.{int(proc)}"].append((int(code), text))
    return [report for batch_id, events in jobs.items() if (report := _end(name, batch_id, events, terminated))]


def schedds(log: str) -> list[str]:
    """Return the address of each schedd that took one of the log's jobs."""
    return SUBMITTED_AT.findall(log)


def stopped(name: str, batch_id: str, reason: str, hold_code: int | None, ran: bool) -> Report:
    """Return the end of a job that was held for that reason or, if there is no code, removed."""
    for words, state in OUR_REASONS.items():
        if reason.startswith(words):
            return Report(name, batch_id, state)
    state = "CANCELLED" if hold_code is None else HELD
    # A job that never ran may be held for asking too much, and must not be given more.
    if ran and hold_code in (OUT_OF_RESOURCES, *POLICIES) and re.search("memory", reason, re.IGNORECASE):
        state = "OUT_OF_MEMORY"
    elif hold_code in TIME_LIMITS or (ran and hold_code in POLICIES and re.search(r"(?i)(run|wall).?time", reason)):
        state = "TIMEOUT"
    return Report(name, batch_id, state, reason=reason[:1000])


def _end(name: str, batch_id: str, events: list[Event], terminated: bool) -> Report | None:
    codes, last = [code for code, _ in events], dict(events)
    if TERMINATED in last:
        interrupted = codes.count(EXECUTING) > 1 or not {EVICTION, SHADOW_FAILED, RECONNECT_FAILED}.isdisjoint(codes)
        report = _exit(name, batch_id, last[TERMINATED], interrupted, terminated)
    elif ABORTED not in last:
        return None
    elif _latest(codes, HOLD, RELEASE) == HOLD:
        hold_code = _number(r"^\tCode ([0-9]+)", last[HOLD]) or 0
        report = stopped(name, batch_id, _reason(last[HOLD]), hold_code, EXECUTING in last)
    else:
        report = stopped(name, batch_id, _reason(last[ABORTED]), None, EXECUTING in last)
    contact = _latest(codes, DISCONNECTED, RECONNECTED, RECONNECT_FAILED, TERMINATED)
    if report.state in ("PREEMPTED", "TIMEOUT") and contact in (DISCONNECTED, RECONNECT_FAILED):
        report = Report(name, batch_id, "NODE_FAIL", reason="HTCondor lost contact with it")
    start = last.get(EXECUTING, "")
    slot = re.search(r"SlotName: \S*@([\w.-]+)|alias=([\w.-]+)", start)
    used = [_number(r"^\t([0-9]+) +- +ResidentSetSize", text) or 0 for _, text in events]
    return replace(
        report,
        nodes=(slot[1] or slot[2])[:255] if slot else "",
        max_rss_bytes=1024 * max(used) or None,
        granted_ram_bytes=MIB * (_number(r"^\tMemory = ([0-9]+)", start) or 0) or None,
    )


def _exit(name: str, batch_id: str, text: str, interrupted: bool, terminated: bool) -> Report:
    code, signal = _number(r"\(return value ([0-9]+)\)", text), _number(r"\(signal ([0-9]+)\)", text)
    # When Slurm ends a pilot it signals the jobs too, and one may exit, even with 0, before HTCondor has noticed.
    if terminated or signal == SIGTERM or (interrupted and code == TAKEN):
        return Report(name, batch_id, "PREEMPTED")
    return Report(name, batch_id, COMPLETED if code == 0 else "FAILED", exit_code=code, signal=signal)


def _latest(codes: list[int], *among: int) -> int | None:
    return next((code for code in reversed(codes) if code in among), None)


def _reason(text: str) -> str:
    return [*text.splitlines(), "", ""][1].strip()


def _number(pattern: str, text: str) -> int | None:
    found = re.search(pattern, text, re.MULTILINE)
    return int(found[1]) if found and len(found[1]) <= 12 else None

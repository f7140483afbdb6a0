"""Decides what one poll means for one attempt. Nothing here reads or writes anything."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django.utils import timezone

from sites import batch
from sites.containers.pulls import failure_on_node
from sites.shells import last_line
from workflows.formats.values import Json
from workflows.models import Attempt, Problem
from workflows.problems import causes
from workflows.state.states import Failure
from workflows.workdir.records import LogTails, Records

# A job that never started is submitted again after the batch system has not listed it for this long.
UNSTARTED_SILENCE = timedelta(seconds=90)
MAX_RESUBMISSIONS = 3
# A job that has started expires after this long. It allows for several heartbeats, and a minute of NFS caching.
SILENCE = timedelta(minutes=3)
SILENCE_WITHOUT_HEARTBEAT = timedelta(days=5)
EXPIRED = "EXPIRED"
# A job that ended by its own record may be listed as running for this long.
ENDING = timedelta(minutes=2)
# A resubmission changes the end of the token in the batch job's name. The rest identifies the old batch job.
RENEWED_DIGITS = 4
# This much of a failed job's stderr is stored, for when its site cannot be reached.
KEPT_CHARACTERS = 2000
GONE = {"may_be_running": False, "urgent_since": None, "batch_reason": ""}

UNSUBMITTED = GONE | {
    "submitted_at": None,
    "cancel_requested": False,
    "batch_id": "",
    "batch_state": "",
    "bundle_queue": "",
    "silent_secs": 0,
}

# Slurm without cgroups kills a job that is over its memory, and reports it as failed or cancelled.
# From 25.05 a time stands where "slurmstepd:" did.
OVER_MEMORY = re.compile(
    r"^(\S* ?|\[[^]]*\] )(slurmstepd|error:).*(xceeded (job |step |virtual )?memory limit|oom[-_]kill)", re.MULTILINE
)
# For a job that Slurm has forgotten or requeued, its parting message is all there is to go by.
PARTING_MESSAGES = {
    "DUE TO TIME LIMIT": "TIMEOUT",
    "DUE TO NODE FAILURE": "NODE_FAIL",
    "DUE TO PREEMPTION": "PREEMPTED",
    "DUE TO JOB REQUEUE": "PREEMPTED",
}
# A message of wrapper.sh.
INPUT_GONE = "a staged input is gone, so nothing was run"
# The wrapper's exit code if the disk was too full for its records or the logs, where it may leave no message.
NO_ROOM = 75
NO_ROOM_REASON = "waiting for room for its directory or its logs, since its node found the disk full"
NO_ROOM_PAUSE = timedelta(seconds=10)
# Slurm reports a launch that failed as a signal above those that a process can get.
LAST_SIGNAL = 31
DETAILS = {
    "TIMEOUT": "Reached its time limit",
    "OUT_OF_MEMORY": "Exceeded its memory limit",
    "CANCELLED": "Cancelled in the batch system",
    "NODE_FAIL": "Its node failed",
    "PREEMPTED": "Preempted, or evicted from its node",
    batch.HELD: "Held by the batch system",
    "BOOT_FAIL": "Its node did not boot",
    "DEADLINE": "Could not finish by its deadline",
}


@dataclass
class Verdict:
    # The attempt's fields that change.
    facts: dict[str, Json] = field(default_factory=dict)
    # How the batch job ended, if it has.
    state: str = ""
    details: str = ""
    # The batch system answered, and does not know the job, or no longer knows the run that it had.
    forgotten: bool = False
    # The ids of live batch jobs that are not wanted.
    to_cancel: list[str] = field(default_factory=list)
    # No wrapper is known to have run, and none may from now on. `after_sealing` completes the verdict.
    to_seal: bool = False
    # Why the attempt is to be submitted again, if it is.
    again_because: str = ""
    telling_line: str = ""
    # The batch system's own words on why it stopped the job.
    reason: str = ""

    @property
    def needs_log_tails(self) -> bool:
        return self.forgotten or self.state not in ("", batch.COMPLETED)

    def problem(self) -> Failure | None:
        if self.state == EXPIRED:
            return Problem.SWIF_EXPIRATION.value, self.details
        if self.state in ("", batch.COMPLETED):
            return None
        if self.state == "FAILED" and (why := failure_on_node(self.facts.get("stderr_tail", ""))):
            return Problem.SITE_PREP_FAIL.value, why
        code = f"SLURM_{self.state}"
        # What a job was printing when it was stopped does not explain why it was stopped.
        if self.state in DETAILS:
            return code, DETAILS[self.state] + (self.reason and f": {self.reason}")
        cause = causes.of_problem(code, self.telling_line or self.details, self.facts.get("exit_code"))
        return code, self.details, cause


@dataclass(frozen=True)
class Evidence:
    """What one poll has found of one attempt."""

    reports: Sequence[batch.Report]
    records: Records
    heartbeat: bool
    asked_at: datetime
    # How much of the time since the last poll counts as silence.
    elapsed: float


def needs_records(attempt: Attempt, reports: Sequence[batch.Report]) -> bool:
    if attempt.bundle_queue or len(reports) != 1 or reports[0].batch_id != attempt.batch_id:
        return True
    return reports[0].final or (reports[0].state == batch.PENDING and attempt.started_at is not None)


def judge(attempt: Attempt, found: Evidence, submit_timeout: float) -> Verdict:
    reports, records = found.reports, found.records
    if records.verdict:
        return _by_own_verdict(attempt, records, records.verdict)
    alive = [report.batch_id for report in reports if not report.final]
    batch_id = records.batch_id or attempt.batch_id or next(iter(alive or [each.batch_id for each in reports[-1:]]), "")
    report = next((report for report in reports if report.batch_id == batch_id), None)
    twins = [each for each in alive if each != batch_id]
    if not batch_id:
        assert attempt.submitted_at is not None
        # After the timeout, the submission never arrived and may be repeated.
        lapsed = (found.asked_at - attempt.submitted_at).total_seconds() > submit_timeout + 5
        verdict = Verdict(dict(UNSUBMITTED), to_seal=True) if lapsed else Verdict()
    elif report and report.state == batch.PENDING and attempt.started_at and records.exit_code is not None:
        # The site requeued the job in spite of --no-requeue, and its wrapper would run nothing the second time.
        verdict = _by_end_record(attempt, records)
        verdict.to_cancel = alive
    elif report and not report.final:
        verdict = _alive(attempt, report)
        # Until one batch job has taken the lock, it is too early to say which is the twin.
        verdict.to_cancel = alive if attempt.cancel_requested else twins if records.batch_id else []
    elif twins:
        verdict = Verdict({"urgent_since": attempt.urgent_since or found.asked_at}, to_cancel=twins)
    elif report:
        verdict = _ended(report, records)
        # A controller that crashes forgets its latest cancellations, and runs those jobs.
        verdict.to_seal = not records.batch_id
    elif not attempt.batch_id:
        # The job may have been submitted after the batch system answered.
        verdict = Verdict({"urgent_since": found.asked_at, "batch_reason": ""})
    elif records.exit_code is not None:
        verdict = _by_end_record(attempt, records)
    else:
        verdict = _unlisted(attempt, found)
    if batch_id != attempt.batch_id:
        verdict.facts["batch_id"] = batch_id
    return verdict


def proven_end(attempt: Attempt, records: Records) -> Verdict | None:
    """Return a verdict if the wrapper's records leave nothing to ask the batch system."""
    if records.verdict or records.clean:
        return _by_own_verdict(attempt, records, records.verdict or batch.COMPLETED)
    return _by_own_verdict(attempt, records, "CANCELLED") if records.whole and attempt.cancel_requested else None


def _by_own_verdict(attempt: Attempt, records: Records, state: str) -> Verdict:
    verdict = _ended(batch.Report(attempt.batch_name, records.batch_id, state), records)
    verdict.facts["batch_id"] = records.batch_id
    return verdict


def after_sealing(attempt: Attempt, verdict: Verdict, reports: Sequence[batch.Report]) -> None:
    """Complete the verdict on an attempt whose command never ran, and which no earlier batch job can now run."""
    if final := next((report for report in reports if report.final), None):
        if attempt.cancel_requested:
            return
        if verdict.state == "FAILED" and final.exit_code == NO_ROOM:
            _submit_again(attempt, verdict, "its node found the disk full before it started")
            put_off = {"batch_reason": NO_ROOM_REASON, "put_off_until": timezone.now() + NO_ROOM_PAUSE}
            verdict.facts |= put_off | {"resubmissions": attempt.resubmissions}
        elif INPUT_GONE in verdict.details and attempt.resubmissions < MAX_RESUBMISSIONS:
            _submit_again(attempt, verdict, "a staged input was lost while it was queued")
        elif verdict.state == "CANCELLED" and final.nodes:
            verdict.state, verdict.reason = "NODE_FAIL", "it was ended before it began, as when the node's prolog fails"
        elif verdict.state == "FAILED" and (final.signal or 0) > LAST_SIGNAL:
            verdict.state, verdict.reason = "NODE_FAIL", "it could not be launched there; can the node see $SWIF_DIR?"
    elif attempt.cancel_requested and attempt.batch_id:
        verdict.state, verdict.facts = "", dict(GONE)
    elif attempt.batch_id and attempt.resubmissions >= MAX_RESUBMISSIONS:
        verdict.state, verdict.facts = EXPIRED, dict(GONE)
        verdict.details = f"The batch system has lost it {MAX_RESUBMISSIONS + 1} times before it started"
    else:
        _submit_again(attempt, verdict, "the batch system lost it before it started")


def estimate_end(attempt: Attempt, verdict: Verdict, asked_at: datetime) -> None:
    """Estimate an unknown end time as the last sign of life, capped by the time limit."""
    facts = verdict.facts
    started_at = facts.get("started_at", attempt.started_at)
    if started_at and facts.get("may_be_running") is False and not facts.get("ended_at"):
        ran = (asked_at - started_at).total_seconds() - facts.get("silent_secs", attempt.silent_secs)
        facts["ended_at"] = started_at + timedelta(seconds=max(min(ran, attempt.time_secs or ran), 0))


def _submit_again(attempt: Attempt, verdict: Verdict, reason: str) -> None:
    verdict.facts = unsubmitted(attempt, int(bool(attempt.batch_id)))
    verdict.state, verdict.again_because = "", reason


def unsubmitted(attempt: Attempt, resubmissions: int) -> dict[str, Json]:
    """Return the fields of a sealed attempt that may be submitted again, under a name that no earlier batch job has."""
    name = attempt.batch_name[:-RENEWED_DIGITS] + secrets.token_hex(RENEWED_DIGITS // 2)
    count = attempt.resubmissions + resubmissions
    return UNSUBMITTED | {"batch_name": name, "resubmissions": count, "started_at": None, "nodes": ""}


def is_held_after_requeue(report: batch.Report) -> bool:
    return report.reason.endswith("requeued held")


def _alive(attempt: Attempt, report: batch.Report) -> Verdict:
    if is_held_after_requeue(report):
        # Nobody would release the held job. Failing the attempt cancels it.
        return Verdict(state="NODE_FAIL", reason=report.reason)
    facts = {
        "batch_state": report.state[:32],
        "batch_reason": report.reason,
        "nodes": report.nodes,
        "started_at": attempt.started_at or report.started_at,
        "silent_secs": 0,
    }
    return Verdict({name: value for name, value in facts.items() if value != getattr(attempt, name)})


def _unlisted(attempt: Attempt, found: Evidence) -> Verdict:
    """Judge an attempt that the batch system does not list, and that has left no end record."""
    started = bool(found.records.batch_id or attempt.started_at)
    # The silence begins with the first poll that misses the job, however long ago the previous poll was.
    silent = attempt.silent_secs + found.elapsed if attempt.silent_secs and not found.heartbeat else 0.001
    verdict = Verdict({"silent_secs": silent, "urgent_since": None}, forgotten=True)
    verdict.to_seal = not started and (attempt.cancel_requested or silent >= UNSTARTED_SILENCE.total_seconds())
    is_mute = found.records.batch_id and not found.records.has_heartbeat and not attempt.cancel_requested
    if silent >= (SILENCE_WITHOUT_HEARTBEAT if is_mute else SILENCE).total_seconds():
        verdict.state, verdict.details = EXPIRED, "The batch system has lost it, and it gives no sign of life"
        # If the job was only frozen, its wrapper must still be told to stop.
        verdict.facts |= GONE if attempt.cancel_requested else {}
    return verdict


def _by_end_record(attempt: Attempt, records: Records) -> Verdict:
    state = "FAILED" if records.exit_code else batch.COMPLETED
    verdict = _ended(batch.Report(attempt.batch_name, records.batch_id, state), records)
    verdict.forgotten = True
    return verdict


def _ended(report: batch.Report, records: Records) -> Verdict:
    exit_code = records.exit_code
    if exit_code is None or (report.state == "FAILED" and not exit_code):
        exit_code = 128 + report.signal if report.signal else report.exit_code
    facts = GONE | {
        "batch_state": report.state,
        "nodes": report.nodes or records.host,
        "started_at": report.started_at or records.started_at,
        "ended_at": report.ended_at or records.ended_at,
        "exit_code": exit_code,
        "cpu_secs": records.cpu_secs,
        "max_rss_bytes": max(filter(None, [report.max_rss_bytes, records.max_rss_bytes]), default=None),
        "granted_ram_bytes": report.granted_ram_bytes or records.granted_ram_bytes,
        "granted_time_secs": report.granted_time_secs or records.granted_time_secs,
    }
    details = f"Exited with code {exit_code}"
    if report.signal and records.exit_code is None:
        details = f"Killed by signal {report.signal}"
    return Verdict(facts, report.state, details, reason=report.reason)


def explain(verdict: Verdict, logs: LogTails) -> None:
    """Refine the verdict on a job that ended badly, from the ends of its logs."""
    verdict.facts["stderr_tail"] = logs.stderr[-KEPT_CHARACTERS:]
    parting = [state for text, state in PARTING_MESSAGES.items() if text in logs.batch_log]
    if verdict.forgotten and " CANCELLED AT " in logs.batch_log:
        parting.append("CANCELLED")
    if parting and (verdict.forgotten or verdict.state == "FAILED"):
        # Slurm's message proves the end, even if the wrapper was killed before it could write its record.
        verdict.state = parting[0]
        verdict.facts |= GONE | {"batch_state": verdict.state}
        verdict.to_seal &= not verdict.forgotten
    if verdict.state in ("FAILED", "CANCELLED") and OVER_MEMORY.search(f"{logs.batch_log}\n{logs.stderr}"):
        verdict.state = "OUT_OF_MEMORY"
    elif logs.batch_log.strip():
        verdict.details += f": {last_line(logs.batch_log)}"
    if verdict.state == "FAILED":
        verdict.telling_line = causes.telling_line(logs.stderr, logs.stdout)

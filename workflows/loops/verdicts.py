"""What one poll means for one attempt. Nothing here reads or writes anything."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from sites import batch
from sites.shells import last_line
from workflows import causes
from workflows.models import Attempt, Problem
from workflows.states import Failure
from workflows.workdir.records import LastWords, Records

EXPIRY = timedelta(days=5)
EXPIRED = "EXPIRED"
# Of a failed job's stderr, for when its site cannot be reached.
KEPT_CHARACTERS = 2000
GONE = {"may_be_running": False, "urgent_since": None, "batch_reason": ""}

# Slurm without cgroups kills a job that is over its memory, and reports it as failed or cancelled.
OVER_MEMORY = re.compile(r"^\S* ?(slurmstepd|error:).*(xceeded (job |step )?memory limit|oom[-_]kill)", re.MULTILINE)
# For a job that Slurm has forgotten, its parting message is all there is to go by.
PARTING_MESSAGES = {
    "DUE TO TIME LIMIT": "TIMEOUT",
    "DUE TO NODE FAILURE": "NODE_FAIL",
    "DUE TO PREEMPTION": "PREEMPTED",
    " CANCELLED AT ": "CANCELLED",
}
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
    facts: dict[str, Any] = field(default_factory=dict)
    # How the batch job ended, if it has.
    state: str = ""
    details: str = ""
    # The batch system answered, and does not know the job.
    forgotten: bool = False
    # Ids of other live batch jobs for the same attempt.
    twins: list[str] = field(default_factory=list)
    telling_line: str = ""
    # The batch system's own words on why it stopped the job.
    reason: str = ""

    @property
    def needs_last_words(self) -> bool:
        return self.forgotten or self.state not in ("", batch.COMPLETED)

    def problem(self) -> Failure | None:
        if self.state == EXPIRED:
            return Problem.SWIF_EXPIRATION.value, f"No word of its batch job for {EXPIRY.days} days"
        if self.state in ("", batch.COMPLETED):
            return None
        code = f"SLURM_{self.state}"
        # What a job happened to be printing when it was stopped says nothing of why it was.
        if self.state in DETAILS:
            return code, DETAILS[self.state] + (self.reason and f": {self.reason}")
        return (
            code,
            self.details,
            causes.of_problem(code, self.telling_line or self.details, self.facts.get("exit_code")),
        )


def needs_records(attempt: Attempt, reports: Sequence[batch.Report]) -> bool:
    return len(reports) != 1 or reports[0].final or reports[0].batch_id != attempt.batch_id


def judge(
    attempt: Attempt,
    reports: Sequence[batch.Report],
    records: Records | None,
    asked_at: datetime,
    elapsed: float,
    submit_timeout: float,
) -> Verdict:
    """`elapsed` is how much of the time since the last poll counts towards expiry."""
    records = records or Records()
    alive = [report.batch_id for report in reports if not report.final]
    batch_id = records.batch_id or attempt.batch_id or next(iter(alive or [each.batch_id for each in reports[-1:]]), "")
    report = next((report for report in reports if report.batch_id == batch_id), None)
    twins = [each for each in alive if each != batch_id]
    if not batch_id:
        assert attempt.submitted_at is not None
        # It never arrived, and may be submitted again.
        lapsed = (asked_at - attempt.submitted_at).total_seconds() > submit_timeout + 5
        verdict = Verdict(GONE | {"submitted_at": None, "cancel_requested": False} if lapsed else {})
    elif report and not report.final:
        # Until one has taken the lock, it is too early to say which is the twin.
        verdict = _alive(attempt, report)
        verdict.twins = twins if records.batch_id or attempt.cancel_requested else []
    elif twins:
        verdict = Verdict({"urgent_since": attempt.urgent_since or asked_at}, twins=twins)
    elif report:
        verdict = _ended(report, records)
    elif not attempt.batch_id:
        # It may have been submitted after the batch system answered.
        verdict = Verdict({"urgent_since": asked_at, "batch_reason": ""})
    elif records.exit_code is not None:
        state = "FAILED" if records.exit_code else batch.COMPLETED
        verdict = _ended(batch.Report(attempt.batch_name, batch_id, state), records)
        verdict.forgotten = True
    elif attempt.cancel_requested:
        verdict = Verdict(dict(GONE))
    else:
        silent = attempt.silent_secs + min(elapsed, (asked_at - (attempt.submitted_at or asked_at)).total_seconds())
        verdict = Verdict({"silent_secs": silent}, EXPIRED if silent >= EXPIRY.total_seconds() else "")
        verdict.forgotten = True
    if batch_id != attempt.batch_id:
        verdict.facts["batch_id"] = batch_id
    return verdict


def ends_unstarted(attempt: Attempt, verdict: Verdict, records: Records | None) -> bool:
    """Whether the attempt is over for good, with its wrapper's lock still free."""
    over = verdict.facts.get("may_be_running") is False and bool(verdict.state or attempt.cancel_requested)
    return over and not (records and records.batch_id)


def _alive(attempt: Attempt, report: batch.Report) -> Verdict:
    facts = {
        "batch_state": report.state[:32],
        "batch_reason": report.reason,
        "nodes": report.nodes,
        "started_at": attempt.started_at or report.started_at,
        "silent_secs": 0,
    }
    return Verdict({name: value for name, value in facts.items() if value != getattr(attempt, name)})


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
        "granted_ram_bytes": report.granted_ram_bytes,
        "granted_time_secs": report.granted_time_secs,
    }
    details = f"Exited with code {exit_code}"
    if report.signal and records.exit_code is None:
        details = f"Killed by signal {report.signal}"
    return Verdict(facts, report.state, details, reason=report.reason)


def explain(verdict: Verdict, words: LastWords) -> None:
    """Refine the verdict on a job that ended badly, from the ends of its logs."""
    verdict.facts["stderr_tail"] = words.stderr[-KEPT_CHARACTERS:]
    parting = [state for text, state in PARTING_MESSAGES.items() if text in words.batch_log]
    if verdict.forgotten and parting:
        # This is word of its end even if the wrapper was killed before it could write its record.
        verdict.state = parting[0]
        verdict.facts |= GONE | {"batch_state": verdict.state}
    if verdict.state in ("FAILED", "CANCELLED") and OVER_MEMORY.search(f"{words.batch_log}\n{words.stderr}"):
        verdict.state = "OUT_OF_MEMORY"
    elif words.batch_log.strip():
        verdict.details += f": {last_line(words.batch_log)}"
    if verdict.state == "FAILED":
        verdict.telling_line = causes.telling_line(words.stderr, words.stdout)

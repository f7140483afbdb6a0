"""Applies Slurm's and HTCondor's answers to a pilot in memory. The loop then stores it."""

import re
from datetime import datetime, timedelta

from sites import batch
from sites.pools.htcondor import Queue
from sites.pools.models import Pilot
from sites.pools.nodes import LastWords
from sites.pools.packing import Size, margin

State = Pilot.State

# A request that Slurm does not list this long after the site's submit_timeout counts as never made.
LATE_SECONDS = 5
ERROR_LINE = re.compile(r"error|denied|fail|cannot|can't|not found|gone|no such", re.IGNORECASE)
TIME_STAMP = re.compile(r"^[0-9/]+ [0-9:.]+ (\(pid:\d+\) )?|^swif: ")


def has_ended(pilot: Pilot, report: batch.Report | None, asked_at: datetime) -> bool:
    if report:
        return report.final
    waited = (asked_at - pilot.requested_at).total_seconds()
    return bool(pilot.batch_id) or waited > pilot.slurm_login.site.submit_timeout + LATE_SECONDS


def apply_answer(pilot: Pilot, answer: batch.Answer, now: datetime) -> None:
    match answer:
        case batch.Accepted(batch_id):
            pilot.state, pilot.batch_id = State.PENDING, batch_id
        case batch.Unknown(reason):
            pilot.batch_reason = reason
        # A failure pauses only this pilot's class.
        case batch.Refused(reason) | batch.Deferred(reason, queue_only=True):
            pilot.state, pilot.ended_at, pilot.failure = State.ENDED, now, f"Slurm refused it: {reason}"[:300]
        case batch.Deferred():
            pilot.state, pilot.ended_at = State.ENDED, now


def apply_report(pilot: Pilot, report: batch.Report, now: datetime) -> None:
    pilot.batch_id, pilot.batch_reason, pilot.host = report.batch_id, report.reason, report.nodes[:255] or pilot.host
    if pilot.state == State.REQUESTED:
        pilot.state = State.PENDING
    # A node that is being powered up is not ours yet.
    if report.nodes and report.state != "CONFIGURING" and not pilot.started_at:
        pilot.state, pilot.started_at = State.STARTING, min(report.started_at or now, now)
        pilot.closes_at = pilot.started_at + timedelta(seconds=pilot.wall_secs - margin(pilot.wall_secs))
    if report.state == "COMPLETING":
        pilot.state, pilot.running_jobs, pilot.load = State.LEAVING, 0, 0


def end(pilot: Pilot, report: batch.Report | None, words: LastWords, now: datetime) -> None:
    if not (pilot.failure or pilot.returning) and pilot.batch_id:
        pilot.failure = _what_went_wrong(pilot, report, words)
    if pilot.failure:
        pilot.last_words = str(words)
        pilot.failure = ": ".join(filter(None, [pilot.failure, _error_line(words)]))[:300]
    pilot.state, pilot.running_jobs = State.ENDED, 0
    pilot.ended_at = min(report.ended_at, now) if report and report.ended_at else now


def _what_went_wrong(pilot: Pilot, report: batch.Report | None, words: LastWords) -> str:
    if report and report.state not in (batch.COMPLETED, "TIMEOUT"):
        return f"Slurm says {report.state}"
    if not words.ran_a_job and (pilot.stuck_since or not pilot.has_joined):
        return why_stuck(pilot)
    return ""


def why_stuck(pilot: Pilot) -> str:
    return "HTCondor gave it none of the waiting jobs" if pilot.has_joined else "it did not join HTCondor"


def _error_line(words: LastWords) -> str:
    for text in words.ends:
        if lines := [line for line in text.splitlines() if ERROR_LINE.search(line)]:
            return " ".join(TIME_STAMP.sub("", lines[-1]).split())
    return ""


def apply_queue(pilot: Pilot, queue: Queue, now: datetime) -> None:
    jobs, worker = queue.running.get(pilot.name, []), queue.workers.get(pilot.name)
    pilot.state = State.JOINED if jobs or worker else State.STARTING
    pilot.has_joined |= pilot.state == State.JOINED
    pilot.running_jobs, pilot.load = len(jobs), taken(pilot, queue).share_of(pilot.size)
    # Short jobs come and go between two looks.
    if jobs or (worker and worker.started_jobs > pilot.started_jobs):
        pilot.needed_at, pilot.stuck_since = now, None
    if worker:
        pilot.closes_at, pilot.started_jobs = worker.closes_at, max(worker.started_jobs, pilot.started_jobs)


def taken(pilot: Pilot, queue: Queue) -> Size:
    return Size(*map(sum, zip(*queue.running.get(pilot.name, []), strict=True)))

"""HTCondor, through its command-line tools.

Every job's ad has SwifName, SwifLogin (which is Login.tag) and, if it has a time limit, SwifWallSeconds.
"""

import math
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from sites.batch import Accepted, Answer, BatchSystem, Deferred, Handle, Listed, Refused, Report, Request, Unknown
from sites.batch.commands import CANNOT_BE_RUN, QUERY_TIMEOUT, TIMED_OUT, ask, leave_refusal, query
from sites.batch.htcondor import description, events, queue
from sites.batch.htcondor.description import EVENTS, Description, Unfit, describe, submit_file
from sites.batch.htcondor.queue import Queued, Size
from sites.db.chunks import chunks
from sites.errors import SiteFault
from sites.shells import call, exports, library

IDS_PER_COMMAND = 500
# The most schedds that are asked beside the one that the login's settings name.
OTHER_SCHEDDS = 3
# What the wrapper leaves if it was sent SIGTERM.
TERMINATED = ".swif/terminated"
SCRIPT_SUBMIT = """#!/bin/bash
# Swif submits many jobs with one command. For this job, that amounts to:
condor_submit -terse submitFile"""

# Nothing was queued, and no job is at fault.
NOT_NOW = re.compile(
    # The request never reached the schedd.
    r"Can't find address|Failed to connect|AUTHENTICATE|CONDOR_CONFIG|condor_config|[Cc]onfiguration [Ee]rror"
    r"|for security reasons|SECMAN|job credential requests"
    # The schedd takes no jobs from this user.
    r"|User (\S+ )?is disabled|Unknown User|not allowed to own jobs|create new User record|No OS user"
    # The connection broke before the commit; 110 is ETIMEDOUT.
    r"|for job \S+ \(110\)"
    r"|No space left on device|Disk quota exceeded|Resource temporarily unavailable"
)
# The schedd has no room for so many, or takes fewer at a time.
FULL = re.compile(r"MAX_JOBS_(SUBMITTED|PER_OWNER)|Failed to create (cluster|proc)|SUBMIT_MAX_PROCS_IN_CLUSTER")
# The schedd gives a reason if it refuses to commit.
REPLY_LOST = re.compile(r"Failed to commit job submission into the queue\.\s*\Z|timed out|Connection reset")


class HTCondor(BatchSystem):
    id_variable = description.ID_VARIABLE
    programs = ("condor_submit", "condor_q", "condor_rm", "condor_status")
    takes_sbatch_flags = True
    default_poll_interval = 15.0
    leisure_per_waiting_job = 0.02

    def submit(self, requests: Sequence[Request]) -> dict[str, Answer]:
        started = time.monotonic()
        answers: dict[str, Answer] = {request.name: Deferred() for request in requests}
        jobs, refusals, pooled = [], [], hasattr(self.site, "pool")
        for request in requests:
            try:
                jobs.append((request, describe(request, self.login_tag, self.site.env, pooled)))
            except Unfit as unfit:
                answers[request.name] = Refused(str(unfit))
                refusals += leave_refusal(request, str(unfit))
        ask(self.shell, refusals)
        batches = [jobs] if jobs else []
        # Nothing is started in the last two thirds of the time. What is left over is deferred.
        while batches and (spent := time.monotonic() - started) < self.site.submit_timeout / 3:
            jobs = batches.pop()
            answer = self._submit(jobs, math.ceil(self.site.submit_timeout - spent))
            # A submission is all or nothing, so halving finds the job that is at fault, or as many as have room.
            if len(jobs) > 1 and (isinstance(answer, Refused) or _is_full(answer)):
                batches += [jobs[len(jobs) // 2 :], jobs[: len(jobs) // 2]]
                continue
            for position, (request, _) in enumerate(jobs):
                own = Accepted(f"{answer.batch_id}.{position}") if isinstance(answer, Accepted) else answer
                answers[request.name] = own
            if isinstance(answer, Deferred | Unknown):
                break
        return answers

    def poll(self, handles: Sequence[Handle]) -> list[Report]:
        jobs, ends = self._look(handles)
        if stopped := [job for job in jobs if job.to_remove]:
            self._remove_stopped(stopped, handles)
            if self.may_query():
                jobs, ends = self._look(handles)
        listed = {(job.name, job.batch_id) for job in jobs}
        ends = [*map(_end_of, stopped), *ends]
        ended = {(end.name, end.batch_id): end for end in ends if (end.name, end.batch_id) not in listed}
        return [*queue.reports(jobs, self._machines), *ended.values()]

    def cancel(self, handles: Sequence[Handle]) -> None:
        self._remove(handles, "cancelled through Swif")

    def queued(self) -> list[Listed]:
        listing = query(self.shell, *self._condor_q(["JobStatus", "SwifName", "Iwd"]))
        rows = (line.split("\t", 3) for line in listing.split("\n") if line.count("\t") >= 3)
        return [Listed(id, queue.STATES.get(int(status), queue.LEAVING), *rest) for id, status, *rest in rows]

    def _submit(self, jobs: Sequence[tuple[Request, Description]], seconds: int) -> Answer:
        """Submit the jobs as one cluster, and return one answer for all. If accepted, it has the cluster's id."""
        paperwork = [
            word
            for position, (request, description) in enumerate(jobs)
            if request.paperwork
            for word in (position, f"{request.directory}/{EVENTS}", request.paperwork, submit_file([description]))
        ]
        submit = call("submit", seconds, submit_file([each for _, each in jobs]), SCRIPT_SUBMIT, *paperwork)
        try:
            calls = ["forget_submit_settings", exports(self.site.env), submit]
            [(status, printed, errors)] = self._ask(calls, seconds + 5)
        except SiteFault as fault:
            return Unknown(str(fault))
        # There is no status if the shell could not start a process.
        return read_submit(int(status or 125), printed, errors)

    def _look(self, handles: Sequence[Handle]) -> tuple[list[Queued], list[Report]]:
        """Return the jobs that are in a queue, and the ends of the others."""
        jobs = _named(handles, query(self.shell, *self._condor_q()))
        # A job writes its last event before it leaves the queue, so the logs are read second.
        ends, schedds = self._read_logs(_unlisted(handles, jobs))
        if not schedds:
            return jobs, ends
        # The user's own settings may name another schedd now than when these jobs were submitted.
        for schedd in schedds:
            [(status, listing, _)] = self._ask([call("query_at", schedd, *self._condor_q())])
            # A schedd that has been restarted has a new address, so a failure here is expected.
            if status == "0":
                jobs += _named(handles, listing)
        ends, _ = self._read_logs(_unlisted(handles, jobs))
        return list({(job.name, job.batch_id): job for job in jobs}.values()), ends

    def _condor_q(self, fields: Sequence[str] = queue.JOB_FIELDS) -> list[str]:
        # A site may keep completed jobs in its queue.
        ours = f'SwifLogin == "{self.login_tag}" && JobStatus != {queue.COMPLETED}'
        return ["condor_q", "-constraint", ours, "-af:jt", *fields]

    def _machines(self) -> set[Size] | None:
        try:
            whole = ("-constraint", "DynamicSlot =!= true", "-af:t", *queue.MACHINE_FIELDS)
            return queue.read_machines(query(self.shell, "condor_status", *whole))
        except SiteFault:
            # The machines only make a pending job's reason more exact.
            return None

    def _read_logs(self, handles: Sequence[Handle]) -> tuple[list[Report], list[str]]:
        """Return the ends in the jobs' event logs, and the schedds that took the jobs which have not ended."""
        calls = [
            call("events", f"{handle.directory}/{EVENTS}", f"{handle.directory}/{TERMINATED}") for handle in handles
        ]
        ends, schedds = [], []
        for handle, (log, terminated) in zip(handles, self._ask(calls), strict=True):
            ends += (found := events.read(handle.name, log, bool(terminated)))
            if not found:
                schedds += events.schedds(log)
            if terminated and handle.batch_id and not found:
                # Otherwise the wrapper's end record would decide, and for a job that was cut short it may say 0.
                ends.append(Report(handle.name, handle.batch_id, "PREEMPTED"))
        return ends, list(dict.fromkeys(schedds))[:OTHER_SCHEDDS]

    def _remove_stopped(self, jobs: Sequence[Queued], handles: Sequence[Handle]) -> None:
        """Remove the jobs with a reason. That goes into each log, so a later poll can still tell how they ended."""
        by_name, by_reason = {handle.name: handle for handle in handles}, defaultdict(list)
        for job in jobs:
            reason = job.must_stop or "Swif removes a job that is held"
            by_reason[reason].append(replace(by_name[job.name], batch_id=job.batch_id))
        for reason, group in by_reason.items():
            self._remove(group, reason)

    def _remove(self, handles: Sequence[Handle], reason: str) -> None:
        """Run condor_rm. The next listing shows whether it worked. The name guards against a reused id."""
        for chunk in chunks(handles, IDS_PER_COMMAND):
            listed = ",".join(f"{job.name}/{job.batch_id}" for job in chunk)
            these = f'stringListMember(strcat(SwifName, "/", ClusterId, ".", ProcId), "{listed}")'
            command = ["condor_rm", "-reason", reason, "-constraint", f'SwifLogin == "{self.login_tag}" && {these}']
            [(status, _, _)] = self._ask([call("query", *command)])
            for schedd in self._read_logs(chunk)[1] if status != "0" else ():
                self._ask([call("query_at", schedd, *command)])

    def _ask(self, calls: list[str], timeout: float = QUERY_TIMEOUT) -> list[list[str]]:
        return ask(self.shell, calls, timeout, library(__name__, "htcondor.sh"))


def read_submit(status: int, printed: str, errors: str) -> Answer:
    if found := re.search(r"^([0-9]+)\.0 - [0-9.]+$", printed, re.MULTILINE):
        return Accepted(found[1])
    message = " ".join(f"{errors} {printed}".split())[:1000]
    if status in TIMED_OUT:
        return Unknown("Command timed out: condor_submit")
    if status in CANNOT_BE_RUN:
        return Deferred(f"condor_submit cannot be run: {message}")
    if NOT_NOW.search(message) or FULL.search(message):
        return Deferred(message)
    if status != 1 or not message or REPLY_LOST.search(message):
        return Unknown(message or f"condor_submit ended with status {status} and no message")
    return Refused(message)


def _named(handles: Sequence[Handle], listing: str) -> list[Queued]:
    names = {handle.name for handle in handles}
    return [job for job in queue.read_jobs(listing) if job.name in names]


def _unlisted(handles: Sequence[Handle], jobs: Sequence[Queued]) -> list[Handle]:
    listed = {(job.name, job.batch_id) for job in jobs}
    return [handle for handle in handles if (handle.name, handle.batch_id) not in listed]


def _is_full(answer: Answer) -> bool:
    return isinstance(answer, Deferred) and bool(FULL.search(answer.reason))


def _end_of(job: Queued) -> Report:
    """Return the end of a stopped job from its ad. Its log may be unwritable, which may be just why it was held."""
    if job.status == queue.HELD:
        return events.stopped(job.name, job.batch_id, job.reason, job.hold_code, job.ran)
    return events.stopped(job.name, job.batch_id, job.must_stop, None, job.ran)

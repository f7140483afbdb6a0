"""Slurm, through its commands. replies.py reads what they print."""

import logging
import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING

from sites.batch import Accepted, Answer, BatchSystem, Deferred, Handle, Listed, Refused, Report, Request, sbatch_flags
from sites.batch.commands import QUERY_TIMEOUT, ask, leave_refusal, printed
from sites.batch.slurm.replies import REVOKED, SACCT_FIELDS, SQUEUE_FIELDS, Unreadable, read_listing, read_sbatch
from sites.db.chunks import chunks
from sites.errors import SiteFault
from sites.shells import call, exports, last_line, library

if TYPE_CHECKING:
    from sites.models import Site

log = logging.getLogger(__name__)

# Longer lists of ids have hung sacct on large clusters.
IDS_PER_COMMAND = 100
# In a federation, the bits of a job's id from here up name the cluster that took it.
FIRST_FEDERATED_ID = 2**26
# With these, sbatch would do something other than queue one job and return.
UNUSABLE_VARIABLES = ("SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_CLUSTERS", "SLURM_CLUSTERS")
# The flags of `swif2 add-job` for the options that a site may require.
JOB_FLAGS = {name: f"-{name}" for name in ("account", "partition", "constraint", "time")}
JOB_FLAGS |= {"mem": "-ram", "cpus-per-task": "-cores"}


class Slurm(BatchSystem):
    id_variable = "SLURM_JOB_ID"
    programs = ("sbatch", "squeue", "scancel")
    takes_sbatch_flags = True
    takes_bundles = True
    leisure_per_waiting_job = 0.02
    submitted_together = 100

    @cached_property
    def _known(self) -> set[tuple[str, str]]:
        """Return the names and ids of the live jobs that this object has just submitted or seen."""
        return set()

    def submit(self, requests: Sequence[Request]) -> dict[str, Answer]:
        answers: dict[str, Answer] = {}
        deadline = math.ceil(self.site.submit_timeout)
        calls = []
        for request in requests:
            options = sbatch_options(request, self.site)
            if reason := sbatch_flags.why_unusable(options) or _why_incomplete(options, self.site):
                answers[request.name] = Refused(reason)
                calls += leave_refusal(request, reason)
            else:
                answers[request.name] = Deferred()
                arguments = [*options, *self._cluster, *_own_options(request), request.script]
                script = request.paperwork and f"#!/bin/bash\n{call('sbatch', *arguments)}"
                places = (request.directory, request.paperwork)
                calls.append(call("submit", deadline, request.name, *places, script, *arguments))
        for name, status, text in self._ask(calls, deadline + 5):
            answers[name] = read_sbatch(int(status), text)
        self._known.update((name, each.batch_id) for name, each in answers.items() if isinstance(each, Accepted))
        return answers

    def poll(self, handles: Sequence[Handle]) -> list[Report]:
        names = {handle.name for handle in handles}
        return [report for report in self.poll_with_others(handles) if report.name in names]

    def poll_with_others(self, handles: Sequence[Handle]) -> list[Report]:
        # By user, not by id: squeue fails on an id that the controller has forgotten.
        everything = ("--me", "--all", "--noheader", "--states=all", f"--Format={SQUEUE_FIELDS}")
        # With --federation it would show only the first cluster's row of a job that runs at another.
        scope = self._scope(handles, "--sibling")
        reports = self._read("squeue", self._query("squeue", *scope, *everything), handles)
        listed = {report.name for report in reports}
        reports += self._ask_accounting([handle for handle in handles if handle.name not in listed])
        self._known.update((report.name, report.batch_id) for report in reports if not report.final)
        return reports

    def cancel(self, handles: Sequence[Handle]) -> None:
        # The name guards against an id that Slurm has reused. Whether it worked is for the next poll to say.
        self.scancel([handle.batch_id for handle in handles if (handle.name, handle.batch_id) in self._known])
        others = [job for job in handles if (job.name, job.batch_id) not in self._known and not _may_be_federated(job)]
        if others and self._controller_checks_names():
            by_name = ("query", "scancel", "--quiet", "--ctld", "--me", *self._cluster)
            self._ask([call(*by_name, f"--name={job.name}", job.batch_id) for job in others])

    def scancel(self, ids: Sequence[str], *flags: str) -> bool:
        """Return whether it succeeded for all ids. They must come from a recent poll, because Slurm reuses them."""
        groups = chunks(ids, IDS_PER_COMMAND)
        replies = self._ask([call("query", "scancel", "--quiet", *self._cluster, *flags, *group) for group in groups])
        return all(status == "0" for status, _, _ in replies)

    def queued(self) -> list[Listed]:
        scope = self._cluster or ["--sibling"]
        listing = self._query("squeue", *scope, "--me", "--all", "--noheader", "--format=%i|%T|%j|%Z")
        rows = (line.split("|", 3) for line in listing.split("\n"))
        return list({row[0]: Listed(*row) for row in rows if len(row) == 4 and row[1] != REVOKED}.values())

    def version(self) -> str:
        """Return the version of the commands, such as "slurm 24.11.5". No daemon is asked."""
        [(_, version, errors)] = self._ask([call("query", "squeue", "--version")])
        return last_line(version or errors)[:100]

    def _controller_checks_names(self) -> bool:
        """Before 24.05, scancel checks names itself, and for that asks for the list of all jobs."""
        release = re.search(r"([0-9]{2})\.([0-9]{2})", self.version())
        return bool(release and release.groups() >= ("24", "05"))

    @property
    def _cluster(self) -> list[str]:
        name = cluster_of(self.site)
        return [f"--clusters={name}"] if name else []

    def _scope(self, handles: Sequence[Handle], everywhere: str = "--federation") -> list[str]:
        """Return the flags that say which clusters to ask. The ids usually spare a request about the federation."""
        return self._cluster or [everywhere if any(map(_may_be_federated, handles)) else "--local"]

    def _ask_accounting(self, handles: Sequence[Handle]) -> list[Report]:
        """Ask sacct about the jobs that squeue does not list. A site need not have accounting."""
        if not (handles := [handle for handle in handles if handle.batch_id]) or not self.may_query():
            return []
        # Without a start, sacct looks no further back than midnight. Without ids, it lists all of the user's jobs.
        hours = math.ceil((datetime.now(UTC) - min(job.submitted_at for job in handles)).total_seconds() / 3600) + 1
        ids = [f"--jobs={','.join(job.batch_id for job in handles)}"] if len(handles) <= IDS_PER_COMMAND else []
        selection = [*self._scope(handles), f"--starttime=now-{hours}hours", *ids, "--duplicates"]
        # Without --user, an operator's login would be shown everyone's jobs.
        [reply] = self._ask([call("query", "sacct", "-nPX", *selection, "-o", SACCT_FIELDS) + ' --user="$EUID"'])
        try:
            listing = printed("sacct", reply)
        except SiteFault as fault:
            log.debug("%s: %s", self.site, fault)
            return []
        # Slurm reuses ids, so the name must match too.
        rows = {(row.name, row.batch_id): row for row in self._read("sacct", listing, handles)}
        reports = [rows[key] for job in handles if (key := (job.name, job.batch_id)) in rows]
        alive = next((report for report in reports if not report.final), None)
        return [report for report in reports if report.final] if alive and self._is_runaway(alive) else reports

    def _is_runaway(self, report: Report) -> bool:
        """Ask whether the controller has forgotten the job in a crash. Accounting would call it alive for ever."""
        if not self.may_query():
            return False
        scope = self._scope([Handle(report.name, report.batch_id, datetime.now(UTC))])
        [(status, shown, errors)] = self._ask([call("query", "scontrol", *scope, "show", "job", report.batch_id)])
        if status != "0":
            return "Invalid job id" in errors
        return "JobName=" in shown and report.name not in shown

    def _read(self, program: str, listing: str, handles: Sequence[Handle]) -> list[Report]:
        try:
            return read_listing(listing, handles)
        except Unreadable as line:
            raise SiteFault(f"{program} ({self.version()}) printed a line that cannot be read: {line!s:.500}") from None

    def _query(self, program: str, *arguments: str) -> str:
        [reply] = self._ask([call("query", program, *arguments)])
        return printed(" ".join([program, *self._cluster]), reply)

    def _ask(self, calls: list[str], timeout: float = QUERY_TIMEOUT) -> list[list[str]]:
        # slurm.sh unsets these variables to be rid of the user's own, so the site's are set again.
        kept = {
            name: value
            for name, value in self.site.env.items()
            if name.startswith(("SBATCH_", "SLURM_")) and name not in UNUSABLE_VARIABLES
        }
        return ask(self.shell, calls and [exports(kept), *calls], timeout, library(__name__, "slurm.sh"))


def _may_be_federated(handle: Handle) -> bool:
    return not handle.batch_id.isdecimal() or int(handle.batch_id) >= FIRST_FEDERATED_ID


def cluster_of(site: "Site") -> str:
    return site.cluster or site.env.get("SLURM_CLUSTERS", "")


def sbatch_options(request: Request, site: "Site") -> list[str]:
    """Combine the site's flags, the job's settings, and the job's own flags. Each overrides those before it."""
    settings = {
        "account": request.account,
        "partition": request.partition,
        "constraint": request.constraint,
        "cpus-per-task": request.cores,
        # Slurm reads 0 as all of the node's memory.
        "mem": None if request.ram_bytes is None else f"{math.ceil(request.ram_bytes / 2**20)}M",
        "time": math.ceil(request.time_secs / 60) if request.time_secs else None,
    }
    from_settings = [f"--{name}={value}" for name, value in settings.items() if value]
    if request.exclusive:
        from_settings.append("--exclusive")
    if request.disk_bytes and site.disk_flag:
        from_settings.append(site.disk_flag.replace("{mb}", str(math.ceil(request.disk_bytes / 2**20))))
    # With --quiet, sbatch would not print the id.
    unwanted = [*site.sbatch_omitted, "quiet"]
    if sbatch_flags.value(request.flags, "clusters") == cluster_of(site):
        unwanted.append("clusters")
    options = list(site.sbatch_flags)
    for more in (sbatch_flags.without(flags, *unwanted) for flags in (from_settings, request.flags)):
        if sbatch_flags.options_in(more) & sbatch_flags.MEMORY:
            options = sbatch_flags.without(options, *sbatch_flags.MEMORY)
        options = sbatch_flags.extended(options, more)
    return options


def _why_incomplete(options: Sequence[str], site: "Site") -> str:
    given = sbatch_flags.options_in(options)
    if not (missing := [name for name in site.sbatch_required if name not in given]):
        return ""
    flags = " and ".join(JOB_FLAGS.get(name, f"-sbatch --{name}=VALUE ::") for name in missing)
    return f"{site} requires {' and '.join(f'--{name}' for name in missing)} of every job: give it {flags}"


def _own_options(request: Request) -> list[str]:
    """Return the options that Swif depends on. They come last, and so override all others."""
    log_file = request.log.replace("%", "%%")
    return [
        "--no-requeue",
        "--parsable",
        f"--job-name={request.name}",
        f"--chdir={request.directory}",
        f"--output={log_file}",
        f"--error={log_file}",
        # A site may requeue the job all the same, and the first run's messages tell why.
        "--open-mode=append",
    ]

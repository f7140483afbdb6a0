"""Explain to a user why a job is not moving."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cached_property

from django.db.models import Q, QuerySet
from django.utils import timezone

from sites import batch
from sites.db.chunks import chunks, grouped
from sites.limits import holds
from sites.logins.selection import Place, home_login, places
from sites.loops import set_aside
from sites.loops.set_aside import Row
from sites.models import GLOBAL_LOOPS, Lease, Login, Loop, SiteHold, Storage, SubmitLimit
from sites.pools import reasons as pool_reasons
from sites.storage import disks
from transfers.models import TAPE_WRITE, UNSETTLED, Transfer
from workflows import plugins
from workflows.models import Attempt, AttemptState, Barrier, Bundle, Job, JobState, Progress, Workflow
from workflows.models.choices import IN_BATCH_SYSTEM
from workflows.reports import bundling
from workflows.scheduling import limits
from workflows.scheduling.limits import Capacity
from workflows.state import dependencies, summaries

NO_WORKER_AFTER_SECONDS = 10


class PendingReasons:
    """Explains the waits of one workflow's jobs at one moment. Its queries are cached, so use one for many jobs."""

    def __init__(self, workflow: Workflow) -> None:
        self.workflow = workflow
        self.counts = summaries.count(workflow.id)
        self.phase = self.counts.phase or 0
        self.room = limits.headroom(workflow, self.counts)

    @cached_property
    def logins(self) -> dict[int, Login]:
        return Login.objects.filter(user_id=self.workflow.owner_id).select_related("site").in_bulk()

    @cached_property
    def leases(self) -> dict[tuple[str, int], Lease]:
        """Return the leases by loop and login id, which is 0 for the global loops and this workflow's analysis."""
        others = Q(loop__in=GLOBAL_LOOPS, scope=0) | Q(loop=Loop.ANALYSIS, scope=self.workflow.id)
        found = Lease.objects.filter(Q(login_id__in=list(self.logins)) | others)
        return {(each.loop, each.login_id or 0): each for each in found}

    @cached_property
    def set_aside(self) -> str:
        """Return why the workflow's analysis is set aside, or ""."""
        return self._set_aside(Loop.ANALYSIS, 0, Row("workflow", self.workflow.id))

    @property
    def lacks_room(self) -> bool:
        return Transfer.objects.filter(state=Transfer.State.NO_ROOM, login_id__in=list(self.logins)).exists()

    @cached_property
    def site_holds(self) -> dict[int, SiteHold]:
        return {hold.site_id: hold for hold in holds.in_force().select_related("site")}

    @cached_property
    def submit_limits(self) -> dict[tuple[int, str], SubmitLimit]:
        limits = SubmitLimit.objects.filter(login_id__in=list(self.logins)).select_related("login__site")
        return {(each.login_id, each.queue): each for each in limits}

    @cached_property
    def node_waits(self) -> dict[int, str]:
        """Return, for the logins at a pool's site, why the pool has no node for their jobs."""
        found = pool_reasons.for_logins(self.logins)
        return {login_id: self._stalled(Loop.POOL, login_id) or reason for login_id, reason in found.items()}

    @cached_property
    def moving_files(self) -> dict[int, dict[str, str]]:
        """Return by attempt the states of its unsettled transfers, each with its mover task's note."""
        unsettled = Transfer.objects.filter(login_id__in=list(self.logins), state__in=UNSETTLED)
        found: dict[int, dict[str, str]] = defaultdict(dict)
        rows = unsettled.values_list("attempt_id", "state", "task__kind", "task__note").distinct()
        for attempt_id, state, kind, note in rows:
            writing = state == Transfer.State.ACTIVE and kind == TAPE_WRITE
            key = Transfer.State.TAPE if writing else state
            found[attempt_id][key] = note or found[attempt_id].get(key, "")
        return found

    @cached_property
    def delayed_files(self) -> dict[int, str]:
        """Return by attempt why one of its transfers waits for a disk, or was set aside."""
        unsettled = Transfer.objects.filter(login_id__in=list(self.logins), state__in=UNSETTLED)
        aside = unsettled.filter(state=Transfer.State.ACTIVE, task__setbacks__gt=0)
        reasons = unsettled.exclude(wait_reason="").values_list("attempt_id", "wait_reason")
        return dict(reasons.distinct()) | dict(aside.values_list("attempt_id", "task__note").distinct())

    @cached_property
    def places(self) -> dict[int, Place]:
        return places(self.workflow.owner_id, self.workflow.login, self.workflow.storage)

    @cached_property
    def storages(self) -> dict[int, Storage]:
        sites = {login.site_id for login in self.logins.values()}
        return Storage.objects.filter(site_id__in=sites).select_related("site").in_bulk()

    @cached_property
    def jammed_storages(self) -> list[int]:
        return [each.id for each in self.storages.values() if each.jammed]

    @cached_property
    def capacity(self) -> Capacity:
        return Capacity(self.workflow.owner_id)

    @cached_property
    def outstanding(self) -> bool:
        workflow = self.workflow
        return workflow.rollbacks.exists() or workflow.reviews.exists() or plugins.of(workflow).can_advance(workflow)

    def attempts(self, **conditions: object) -> QuerySet[Attempt]:
        # Filtering by login makes the database use the indexes that hold only live work.
        return Attempt.objects.filter(login_id__in=list(self.logins), workflow=self.workflow, **conditions)

    def pending_in_phase(self) -> QuerySet[Job]:
        return Job.objects.filter(workflow=self.workflow, progress=Progress.PENDING, phase=self.phase)

    def of_job(self, job: Job) -> str:
        """Return why the job is waiting, or "" if it is running or finished."""
        [(_, reason)] = self.of_jobs([job])
        return reason

    def of_jobs(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, str]]:
        pending = (job for job in jobs if job.state == JobState.PENDING)
        unmet = {job.id: [each.barrier for each in job.dependencies.all() if not each.barrier.met] for job in pending}
        awaited = {barrier.writer_id or barrier.subject for barriers in unmet.values() for barrier in barriers}
        blocked, writers = dependencies.unmeetable(self.workflow.id, awaited, self.counts), writers_names(awaited)
        waiting = [job for job in jobs if job.id in unmet and job.unmet]
        from_plugin = plugins.of(self.workflow).waiting_reasons(self.workflow, waiting)
        for job in jobs:
            if job.state != JobState.PENDING:
                attempt = job.latest_attempt if job.state == JobState.ATTEMPTING else None
                yield job, self.of_attempt(attempt) if attempt else ""
            elif self.workflow.suspended:
                yield job, self.room.reason
            elif self.set_aside:
                yield job, self.set_aside
            elif job.phase != self.counts.phase:
                yield job, self.phase_reason
            elif job.id in from_plugin:
                yield job, from_plugin[job.id] or self.about_to_start
            elif unmet[job.id]:
                barrier = min(unmet[job.id], key=lambda each: (each.writer_id or each.subject) not in blocked)
                why = blocked.get(barrier.writer_id or barrier.subject, "")
                writer = writers.get(barrier.writer_id)
                yield job, barrier_reason(barrier.kind, barrier.subject, writer, why, len(unmet[job.id]))
            else:
                yield job, self.unblocked_reason(job) if self.room.size else self.room.reason

    @property
    def about_to_start(self) -> str:
        return (self._stalled(Loop.ANALYSIS) or "about to start") if self.room.size else self.room.reason

    @cached_property
    def phase_reason(self) -> str:
        phase, limit = self.phase, self.workflow.phase_limit
        reason = f"waiting for phase {phase} to finish"
        if self.workflow.job_counts.filter(progress=Progress.PROBLEM, phase=phase).exists():
            return f"{reason}, which has problems"
        at_limit = limit is not None and limit <= phase
        return f"{reason}, and then held by the phase limit of {limit}" if at_limit else reason

    def problem_reason(self, problem: str, note: str, rules_due_at: datetime | None, login_id: int) -> str:
        if rules_due_at is None:
            return f"{problem}, until someone acts{note and f': {note}'}"
        if (left := (rules_due_at - timezone.now()).total_seconds()) > 0:
            return f"{problem}: {note}, within {math.ceil(left / 60)} min"
        return f"{problem}: {self._stalled(Loop.RULES, login_id) or 'the rules are about to look at it'}"

    def unblocked_reason(self, job: Job) -> str:
        sites = [site_job.site for site_job in job.site_jobs.all()]
        if not (logins := [self.places[site.id].login for site in sites if site.id in self.places]):
            return f"{self.workflow.owner} has no login at {' or '.join(site.name for site in sites)}"
        if earlier := job.latest_attempt:
            if earlier.may_be_running:
                stalled = self._stalled(Loop.POLLING, earlier.login_id)
                return stalled or "waiting for the earlier batch job to be confirmed gone"
            if earlier.id in self.moving_files:
                stalled = self._stalled(Loop.TRANSFER, earlier.login_id)
                return stalled or "waiting for the earlier attempt's transfers to stop"
        if all(full := [self._limit_reason(login, with_inputs=job.data_key != 0) for login in logins]):
            return "; ".join(full)
        if job.data_key is None and (home := self._home):
            return self._stalled(Loop.SURVEY, home.id) or "finding out where its inputs lie"
        return self.about_to_start

    @cached_property
    def _home(self) -> Login | None:
        return home_login(self.workflow.owner_id, self.workflow.site)

    def _limit_reason(self, login: Login, *, with_inputs: bool) -> str:
        if (active := self.capacity.active(login.site)) and not active.free:
            return f"{login.site} has its limit of {active.size} attempts, which its users share"
        if with_inputs and not (ahead := self.capacity.ahead(login)).free_for(self.workflow.id):
            return f"{ahead.size} attempts at {login.site} are staged ahead of the compute already"
        return ""

    def _moving_reason(self, attempt: Attempt) -> str:
        states, inbound = self.moving_files.get(attempt.id, {}), attempt.state == AttemptState.PREPARING
        if states and (delay := self.delayed_files.get(attempt.id)):
            return self._stalled(Loop.TRANSFER, attempt.login_id) or delay
        if Transfer.State.NO_ROOM in states and inbound:
            return self._room_reason(attempt)
        if states.keys() & {Transfer.State.NO_ROOM, Transfer.State.TAPE}:
            doing = "its inputs to be read from tape" if inbound else "its outputs to be written to tape"
            stalled = self._stalled(Loop.TAPE, attempt.login_id) or self._stalled(Loop.TRANSFER, attempt.login_id)
            return stalled or f"waiting for {doing if Transfer.State.TAPE in states else 'room in the tape spool'}"
        note = states.get(Transfer.State.ACTIVE, "")
        doing = "staging its inputs" if inbound else "delivering its outputs"
        return self._stalled(Loop.TRANSFER, attempt.login_id) or f"{doing}{note and f': {note}'}"

    @cached_property
    def _jammed_by_own_outputs(self) -> set[int]:
        outputs = Transfer.objects.filter(takes_room=True, direction=Transfer.Direction.OUTPUT)
        own = outputs.filter(storage_id__in=self.jammed_storages, login_id__in=list(self.logins))
        return set(own.values_list("storage_id", flat=True).distinct())

    def _room_reason(self, attempt: Attempt) -> str:
        storage = self.storages[attempt.storage_id]
        if self.workflow.suspended:
            return self.room.reason
        if storage.jammed:
            taken = f"the quota of storage {storage} is taken by outputs that were not delivered"
            if storage.id in self._jammed_by_own_outputs:
                return f"{taken}; resume or abandon those"
            return f"{taken}; they are another user's, so ask an operator"
        stalled = self._stalled(Loop.TRANSFER, attempt.login_id) or self._stalled(Loop.REAP, attempt.login_id)
        room = f"waiting for room {'under the quota of' if storage.quota else 'in'} storage {storage}"
        return stalled or self._stalled(Loop.STORAGE) or room

    def of_attempt(self, attempt: Attempt) -> str:
        for loop in self._setting_aside.get(attempt.login_id, ()):
            if reason := self._set_aside(loop, attempt.login_id, Row("attempt", attempt.id)):
                return reason
        awaits_analysis = attempt.state in (AttemptState.PREPARING, AttemptState.REAPING)
        if awaits_analysis and self.set_aside and attempt.id not in self.moving_files:
            return self.set_aside
        return self._state_reason(attempt)

    @cached_property
    def _setting_aside(self) -> dict[int, list[str]]:
        """Return by login id the loops that have set anything aside."""
        return grouped((login_id, loop) for (loop, login_id), lease in self.leases.items() if lease.set_aside)

    def _set_aside(self, loop: str, login_id: int, row: Row) -> str:
        lease = self.leases.get((loop, login_id))
        if not (failure := set_aside.read(lease.set_aside if lease else None).get(row)):
            return ""
        return f"the {row.kind} is set aside for now, since the {loop} loop failed on it: {failure.error}"

    def _state_reason(self, attempt: Attempt) -> str:
        match attempt.state:
            case AttemptState.PROBLEM if not attempt.resolution:
                return self.problem_reason(attempt.problem, attempt.rule_note, attempt.rules_due_at, attempt.login_id)
            case AttemptState.PREPARING if attempt.awaited_image:
                return self._stalled(Loop.IMAGE, attempt.login_id) or self._image_reason(attempt)
            case AttemptState.PREPARING:
                return self._moving_reason(attempt)
            case AttemptState.READY:
                return self._ready_reason(attempt)
            case AttemptState.DISPATCHED:
                return self._stalled(Loop.POLLING, attempt.login_id) or self._batch_reason(attempt)
            case AttemptState.REAPING if attempt.may_be_running:
                return self._stalled(Loop.POLLING, attempt.login_id) or "waiting for its batch job to be confirmed gone"
            case AttemptState.REAPING if attempt.outputs_queued:
                return self._moving_reason(attempt)
            case AttemptState.REAPING:
                return self._stalled(Loop.REAP, attempt.login_id) or "looking for its outputs"
        return ""

    def _image_reason(self, attempt: Attempt) -> str:
        image, site = attempt.awaited_image, self.logins[attempt.login_id].site
        if attempt.pulling:
            return f"waiting for the image {image} to be pulled at {site}"
        return f"looking for the image {image} at {site}"

    def _ready_reason(self, attempt: Attempt) -> str:
        site = self.logins[attempt.login_id].site
        if attempt.submitted_at:
            stalled = self._stalled(Loop.POLLING, attempt.login_id)
            return stalled or "submitted, and the batch system has yet to confirm it"
        if self.workflow.suspended:
            return self.room.reason
        if hold := self.site_holds.get(site.id):
            return f"the site {hold}"
        if self.counts.total(IN_BATCH_SYSTEM) >= self.workflow.max_concurrent:
            return f"the limit of {self.workflow.max_concurrent} concurrent attempts is reached"
        if stalled := self._stalled(Loop.DISPATCH, attempt.login_id):
            return stalled
        if attempt.put_off_until and attempt.batch_reason:
            return attempt.batch_reason
        if refusal := self.submit_limits.get((attempt.login_id, attempt.queue)):
            return str(refusal)
        if attempt.batch_reason:
            return attempt.batch_reason
        return "waiting to be submitted" + (f"; {site} takes {site.max_jobs} at a time" if site.max_jobs else "")

    def _batch_reason(self, attempt: Attempt) -> str:
        if attempt.silent_secs:
            then = "expires if it gives no sign of life" if attempt.started_at else "is submitted again if that lasts"
            return f"the batch system has no word of it; it {then}"
        if attempt.batch_state == batch.RUNNING:
            return ""
        if attempt.bundle_queue and not attempt.batch_id:
            return self._stalled(Loop.BUNDLE, attempt.login_id) or self._bundle_reason(attempt)
        if attempt.batch_state == batch.PENDING and not attempt.direct and self.node_waits.get(attempt.login_id):
            return self.node_waits[attempt.login_id]
        state = attempt.batch_state.lower() or "somewhere"
        return f"{state} in the batch system" + (f": {attempt.batch_reason}" if attempt.batch_reason else "")

    @cached_property
    def _bundles(self) -> dict[tuple[int, str], list[Bundle]]:
        states = [Bundle.State.QUEUED, Bundle.State.RUNNING, Bundle.State.DEFERRED]
        found = Bundle.objects.filter(login_id__in=list(self.logins), state__in=states, workflow_id=self.workflow.id)
        return grouped(((each.login_id, each.queue), each) for each in found.order_by("id"))

    @cached_property
    def _at_max_jobs(self) -> set[int]:
        return {id for id, login in self.logins.items() if not limits.batch_jobs_allowed(login)}

    def _bundle_reason(self, attempt: Attempt) -> str:
        site, bundles = self.logins[attempt.login_id].site, self._bundles[attempt.login_id, attempt.bundle_queue]
        hold = self.site_holds.get(site.id)
        limit = f"{site} takes {site.max_jobs} batch jobs at a time" if attempt.login_id in self._at_max_jobs else ""
        return bundling.why_waiting(bundles, f"the site {hold}" if hold else limit)

    def _stalled(self, loop: Loop, login_id: int = 0) -> str:
        """Return what keeps the loop from working for the login, or ""."""
        site = self.logins[login_id].site if login_id else None
        if (lease := self.leases.get((loop, login_id))) is None:
            return ""
        if lease.set_aside and (reason := self._set_aside(loop, login_id, Row("workflow", self.workflow.id))):
            return reason
        if lease.block_reason:
            again = "; it is being tried again" if lease.is_recovering else ""
            return f"the login at {site} is held: {lease.block_reason}{again}"
        if lease.error:
            return f"the {loop} loop is failing: {lease.error}"
        if lease.lag(timezone.now()) > NO_WORKER_AFTER_SECONDS:
            if disks.home_is_full():
                return "the server's own disk is full, and work goes on when it has room"
            where = f" on {site.pinned_to}" if site and site.pinned_to else ""
            return f"no worker{where} is running the {loop} loop"
        return ""


def writers_names(awaited: Iterable[dependencies.Awaited]) -> dict[int | None, str]:
    rows = Job.objects.values_list("id", "name")
    return dict(row for ids in chunks(id for id in awaited if isinstance(id, int)) for row in rows.filter(id__in=ids))


def barrier_reason(kind: str, subject: str, writer: str | None, why_blocked: str, unmet: int) -> str:
    """Describe one of the `unmet` barriers that a job waits for."""
    more = f", and for {unmet - 1:,} more" * (unmet > 1)
    if kind == Barrier.Kind.FILE:
        return f"waiting for the file {subject.removeprefix('file:')}{more}"
    what = f"the antecedent {subject}" if writer is None else f"its input {subject.removeprefix('file:')} from {writer}"
    return f"waiting for {what}{why_blocked and f', which {why_blocked}'}{more}"

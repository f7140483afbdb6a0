"""The trends loop: samples the job counts, what attempts have done, and the loops' timings. It also runs retention."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db.models import CharField, Q, QuerySet, Sum
from django.db.models.functions import Cast
from django.utils import timezone

from sites import samples
from sites.db.bulk import insert_rows, update_rows
from sites.db.chunks import chunks
from sites.db.planner import in_id_order
from sites.loops.leases import PassContext
from sites.loops.set_aside import Row
from sites.models import Lease, Login, Sample
from sites.samples import Figures, Key, merge
from transfers.models import Transfer
from workflows.formats import resources
from workflows.loops import retention
from workflows.models import Attempt, AttemptState, Event, JobCount, Outcome, Problem, Workflow
from workflows.reports.trends import EVERYTHING, Checkpoint
from workflows.state.states import STOPPED

EVERY_SECONDS = 15.0
EVENTS_PER_PASS = 10_000
# Each subject takes five rows, and all are written in one transaction.
SCOPES_PER_PASS = 500
# A deleted workflow's rows are purged after this long, even if its events have not been counted.
PURGE_PATIENCE = timedelta(hours=1)
SITE, USER, WORKFLOW = (Sample.Scope[name].value for name in ("SITE", "USER", "WORKFLOW"))
# The events at which an attempt's inputs are staged, its batch job has ended, and it has succeeded or failed.
COUNTED_EVENTS = (
    Q(new_state=AttemptState.READY)
    | Q(old_state=AttemptState.DISPATCHED)
    | Q(subject=Event.Subject.ATTEMPT, reason=STOPPED)
    | Q(subject=Event.Subject.ATTEMPT, new_state__in=[AttemptState.DONE, AttemptState.PROBLEM])
)
ATTEMPT_FIELDS = [
    *("id", "login_id", "nodes", "submitted_at", "started_at", "ended_at", "cancel_requested"),
    *("cpu_secs", "max_rss_bytes", "granted_ram_bytes", *resources.FIELDS),
]
# The files that have been moved by the time that an attempt enters a state.
DIRECTIONS: dict[str, str] = {AttemptState.READY: "input", AttemptState.DONE: "output"}
Columns = Mapping[str, Any]


class EventRow(NamedTuple):
    id: int
    at: datetime
    attempt_id: int
    old_state: str
    new_state: str
    reason: str


class TrendsWriter(samples.Writer):
    """Stores the checkpoints in the same transaction as the figures, so that everything is counted once."""

    def __init__(self, workflows: QuerySet[Workflow], deleted_ids: Collection[int]) -> None:
        super().__init__()
        self.seen: dict[Key, Checkpoint] = defaultdict(Checkpoint)
        self._stored: dict[Key, tuple[int, Checkpoint]] = {}
        for subjects in (
            Q(scope__in=[EVERYTHING[0], SITE, USER]),
            Q(scope=WORKFLOW, subject_id__in=workflows.values("id")),
            Q(scope=WORKFLOW, subject_id__in=list(deleted_ids)),
        ):
            rows = Sample.objects.filter(subjects, step=0)
            for id, scope, subject_id, figures in rows.values_list("id", "scope", "subject_id", "figures"):
                self._stored[scope, subject_id] = (id, figures)
                self.seen[scope, subject_id] = figures.copy()

    def store(self) -> None:
        super().store()
        new = {key: seen for key, seen in self.seen.items() if seen and key not in self._stored}
        at_zero = {"step": 0, "start": 0}
        insert_rows(Sample, [{"scope": key[0], "subject_id": key[1], "figures": new[key], **at_zero} for key in new])
        changed = {id: {"figures": self.seen[key]} for key, (id, old) in self._stored.items() if self.seen[key] != old}
        update_rows(Sample, changed)


def run(ctx: PassContext) -> float:
    now, started = timezone.now(), time.monotonic()
    current = Workflow.objects.listed().filter(archived=False)
    # The time is read as text and only compared, so that one bad value cannot keep the other rows from being read.
    rows = current.values_list("id", "owner_id", Cast("summary__updated_at", CharField()))
    workflows = {id: (owner_id, updated_at) for id, owner_id, updated_at in rows}
    deleted = Workflow.objects.filter(deleted=True).values_list("id", "owner_id")
    # A deleted workflow's rows stay until they are counted, so nothing is stored for one that is gone.
    leaving = {id: (owner_id, now.isoformat()) for id, owner_id in deleted if has_yet_to_count(id)}
    writer = TrendsWriter(current, leaving)
    owners = {id: owner_id for id, (owner_id, _) in workflows.items()}
    more_to_count = _count_jobs(writer, now, JobCount.objects.filter(workflow__in=current), owners)
    _record_timings(writer, now, ctx)
    budget = EVENTS_PER_PASS
    for workflow_id, (owner_id, updated_at) in (leaving | workflows).items():
        seen = writer.seen[WORKFLOW, workflow_id]
        if seen.get("updated_at") != updated_at and Row("workflow", workflow_id) not in ctx.set_aside:
            with ctx.working_on("workflow", workflow_id):
                read = _count_events(writer, workflow_id, owner_id, budget)
            if read < budget:
                seen["updated_at"] = updated_at
            if not (budget := max(budget - max(read, EVENTS_PER_PASS // SCOPES_PER_PASS), 0)):
                break
    with ctx.write():
        more_to_delete = retention.delete_expired(now)
        # History is pruned only once all events have been counted.
        if budget:
            more_to_delete |= retention.prune_history(now, writer.seen[EVERYTHING])
        writer.store()
    if more_to_count or more_to_delete or not budget:
        # Nobody waits for this, so it runs only a quarter of the time.
        return min(3 * (time.monotonic() - started), EVERY_SECONDS)
    return EVERY_SECONDS


def has_yet_to_count(workflow_id: int) -> bool:
    """Return whether a deleted workflow has events left to count in the trends of its sites and its owner."""
    seen = samples.of((WORKFLOW, workflow_id)).filter(step=0).values_list("figures", flat=True)
    unread = Event.objects.filter(COUNTED_EVENTS, workflow_id=workflow_id, id__gt=(seen.first() or {}).get("event", 0))
    return in_id_order(unread.filter(at__gt=timezone.now() - PURGE_PATIENCE)).exists()


def _scopes(workflow_id: int, owner_id: int, site_id: int) -> list[Key]:
    return [(WORKFLOW, workflow_id), (USER, owner_id), (SITE, site_id), EVERYTHING]


def _count_jobs(writer: TrendsWriter, now: datetime, job_counts: QuerySet[JobCount], owners: dict[int, int]) -> bool:
    """Record how the job counts have changed, and return whether some changes are left for the next pass."""
    counts: dict[Key, dict[str, int]] = defaultdict(dict)
    groups = job_counts.values_list("workflow_id", "site_id", "progress", "outcome").annotate(Sum("count"))
    for workflow_id, site_id, progress, outcome, jobs in groups:
        state = outcome if outcome == Outcome.SKIPPED else progress
        # A workflow that was listed a moment ago is left to the next pass.
        for key in _scopes(workflow_id, owners[workflow_id], site_id) if workflow_id in owners else ():
            counts[key][state] = counts[key].get(state, 0) + jobs
    changed = sorted(key for key in {*counts, *writer.seen} if counts[key] != writer.seen[key].get("jobs", {}))
    for key in changed[:SCOPES_PER_PASS]:
        before = writer.seen[key].get("jobs", {})
        for state in counts[key].keys() | before.keys():
            if change := counts[key].get(state, 0) - before.get(state, 0):
                writer.add_change(key, now, state, change)
        writer.seen[key]["jobs"] = dict(counts[key])
    return len(changed) > SCOPES_PER_PASS


def _record_timings(writer: TrendsWriter, now: datetime, ctx: PassContext) -> None:
    started = time.perf_counter()
    Lease.objects.filter(id=ctx.lease.id).exists()
    read = time.perf_counter()
    ctx.renew()
    writer.add(EVERYTHING, now, _measured("read", read - started) | _measured("write", time.perf_counter() - read))

    totals: dict[Key, Counter[str]] = defaultdict(Counter)
    by_site = Lease.objects.values_list("loop", "site_id").annotate(Sum("passes"), Sum("busy_secs"))
    for loop, site_id, passes, seconds in by_site:
        for key in [EVERYTHING, (SITE, site_id)] if site_id else [EVERYTHING]:
            totals[key].update({f"count:loop:{loop}": passes, f"sum:loop:{loop}": seconds})
    for key, total in totals.items():
        writer.add(key, now, total - Counter(writer.seen[key].get("loops", {})))
        writer.seen[key]["loops"] = dict(total)


def _count_events(writer: TrendsWriter, workflow_id: int, owner_id: int, most: int) -> int:
    """Count the new events, and return how many. They are written under the workflow's lock, so none appears late."""
    seen = writer.seen[WORKFLOW, workflow_id]
    history = in_id_order(Event.objects.filter(workflow_id=workflow_id))
    newest = history.values_list("id", flat=True).last() or 0
    unread = history.filter(COUNTED_EVENTS, id__gt=seen.get("event", 0), id__lte=newest)
    events = [EventRow(*row) for row in unread.values_list(*EventRow._fields)[:most]]
    by_minute: dict[tuple[datetime, int], Figures] = defaultdict(dict)
    # In this order each attempt is read once, and not once for each of its events.
    for chunk in chunks(sorted(events, key=lambda event: event.attempt_id or 0)):
        ids = {event.attempt_id for event in chunk}
        attempts = {row["id"]: row for row in Attempt.objects.filter(id__in=ids).values(*ATTEMPT_FIELDS)}
        carried = Transfer.objects.filter(attempt_id__in=ids, carried=True).values_list("attempt_id", "direction")
        moved = {(attempt_id, direction): size for attempt_id, direction, size in carried.annotate(Sum("size"))}
        # An attempt that is not there has been deleted with its workflow.
        for event in (event for event in chunk if event.attempt_id in attempts):
            attempt = attempts[event.attempt_id]
            if figures := dict(_of_event(event, attempt, moved)):
                merge(by_minute[event.at.replace(second=0, microsecond=0), attempt["login_id"]], figures)
    # In a join, MySQL may go through all of a login's attempts.
    sites = dict(Login.objects.filter(id__in={login_id for _, login_id in by_minute}).values_list("id", "site_id"))
    for (minute, login_id), figures in by_minute.items():
        by_workflow = {f"held:{workflow_id}": figures["sum:held"]} if "sum:held" in figures else {}
        for key in _scopes(workflow_id, owner_id, sites[login_id]):
            writer.add(key, minute, figures | by_workflow)
    seen["event"] = events[-1].id if len(events) == most else newest
    return len(events)


def _of_event(event: EventRow, attempt: Columns, moved: Mapping[tuple[int, str], int]) -> Iterator[tuple[str, float]]:
    direction = DIRECTIONS.get(event.new_state, "")
    if size := moved.get((event.attempt_id, direction)):
        yield f"bytes:{direction}", size
    if event.new_state == AttemptState.DONE:
        yield "done", 1
    code = event.reason.partition(":")[0]
    if event.new_state == AttemptState.PROBLEM and code != Problem.USER_CANCEL:
        yield f"failed:{code}", 1
        if event.old_state == AttemptState.DISPATCHED and attempt["nodes"]:
            yield f"node:{attempt['nodes'][:100]}", 1
    # An attempt that goes back to ready has not run. One that had to be stopped is counted when it has stopped.
    ended_by_itself = event.old_state == AttemptState.DISPATCHED and event.new_state != AttemptState.READY
    if event.reason == STOPPED or (ended_by_itself and not attempt["cancel_requested"]):
        yield from _of_run(attempt).items()


def _of_run(attempt: Columns) -> Figures:
    if not attempt["started_at"] or not attempt["ended_at"]:
        return {}
    asked = resources.requested(attempt, attempt)
    wall = max((attempt["ended_at"] - attempt["started_at"]).total_seconds(), 0)
    held = wall * (asked["cores"] or 1)
    figures = _measured("wall", wall) | {"sum:held": held}
    if attempt["submitted_at"]:
        figures |= _measured("wait", max((attempt["started_at"] - attempt["submitted_at"]).total_seconds(), 0))
    if attempt["cpu_secs"] is not None and held:
        figures |= {"sum:cpu": attempt["cpu_secs"], "count:cpu": held}
    for measure, size in (("asked", asked["ram_bytes"]), ("used", attempt["max_rss_bytes"])):
        figures |= _measured(measure, size) if size else {}
    return figures


def _measured(measure: str, value: float) -> Figures:
    return {f"sum:{measure}": value, f"count:{measure}": 1, f"most:{measure}": value}

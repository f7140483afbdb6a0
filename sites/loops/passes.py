"""Runs one pass under its lease, and records when the next is due and what went wrong."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache

from django.db import DatabaseError, InterfaceError, OperationalError, connection
from django.utils import timezone

from sites import shells, signals
from sites.db.bulk import delete_rows
from sites.db.chunks import chunks
from sites.errors import SiteFault
from sites.loops import leases, message_log, set_aside, wakeups
from sites.loops.leases import HEARTBEAT_SECONDS, SAFETY_NET_SECONDS, LeaseLost, Pass, PassContext, soonest, until, wake
from sites.loops.message_log import Level
from sites.models import GLOBAL_LOOPS, Lease, Login, Loop, Priority

log = logging.getLogger(__name__)

# A pass that asks to run again within this time keeps the priority of one that was woken.
PROMPT_SECONDS = 2.0
SHORTEST_REST_SECONDS = 120.0
# Thousands of logins and workflows may be idle. Together they get at most one pass in this time.
SECONDS_BETWEEN_SWEEPS = 2.0
# A deadlock or a lost connection is no fault of the work, so the pause after one is short.
PAUSE_FOR_THE_DATABASE = timedelta(seconds=1)
# When this many workers in a row have died in a pass, the pass itself is taken to be the cause.
MOST_UNFINISHED = 4
RENEWED_TOGETHER = 100

_running: set[PassContext] = set()
_lock = threading.Lock()


class WorkersLost(Exception):
    """A pass keeps killing or hanging its workers."""


@dataclass
class Outcome:
    delay: float | None = 0
    block_reason: str = ""
    error: str = ""
    faults: int = 0
    pause: timedelta = timedelta()


def run(ctx: PassContext, function: Pass) -> None:
    started = time.monotonic()
    try:
        outcome = _try(ctx, function)
    except LeaseLost:
        log.warning("%s: another worker took the lease over", ctx.lease)
        return
    if ctx.is_last and ctx.is_complete:
        delete_rows(ctx.row)
    elif _release(ctx, outcome, time.monotonic() - started):
        _report(ctx, outcome)
    # If this fails, the broker delivers the wake-ups.
    with suppress(OperationalError):
        wakeups.deliver()


def others_running_at(site_id: int) -> bool:
    """Return whether this process is running a pass at that site."""
    with _lock:
        return any(ctx.lease.site_id == site_id for ctx in _running)


def _try(ctx: PassContext, function: Pass) -> Outcome:
    lease = ctx.lease
    try:
        if lease.unfinished >= MOST_UNFINISHED:
            raise WorkersLost(f"{lease.unfinished} workers in a row died or hung in this pass")
        with _running_pass(ctx):
            delay = function(ctx)
    except LeaseLost:
        raise
    except SiteFault as fault:
        faults = 1 if ctx.progressed else lease.faults + 1
        pause = timedelta(seconds=min(2 ** min(faults, 20), leases.LONGEST_BLOCK_SECONDS))
        log.warning("%s is held for %s: %s", lease, pause, fault)
        return Outcome(block_reason=str(fault), faults=faults, pause=pause)
    except Exception as error:
        log.exception("%s failed", lease)
        if ctx.culprit and ctx.culprit[0] is error and ctx.culprit[1] not in ctx.set_aside:
            ctx.set_aside.add(ctx.culprit[1], error)
            return Outcome(block_reason=lease.block_reason, faults=lease.faults)
        faults = lease.faults + 1
        is_transient = isinstance(error, OperationalError | InterfaceError) and faults < 5
        pause = PAUSE_FOR_THE_DATABASE if is_transient else set_aside.pause_after(faults)
        return Outcome(error=set_aside.describe(error), faults=faults, pause=pause)
    outcome = Outcome(soonest(delay, until(ctx.set_aside.next_try())))
    if ctx.in_doubt:
        outcome.block_reason, outcome.faults = lease.block_reason, lease.faults
    ctx.is_complete, ctx.has_more = not ctx.in_doubt, delay == 0
    return outcome


def _release(ctx: PassContext, outcome: Outcome, duration: float) -> bool:
    now = timezone.now()
    pause = max(outcome.pause, ctx.rest)
    wanted = None if outcome.delay is None else max(outcome.delay, pause.total_seconds())
    delay, priority = _next_pass(ctx.lease, wanted)
    return ctx.update(
        due_at=now + timedelta(seconds=delay),
        priority=priority,
        started_at=None,
        expires_at=now,
        unfinished=0,
        epoch=ctx.lease.epoch + 1,
        block_reason=outcome.block_reason,
        error=outcome.error,
        faults=outcome.faults,
        **({"blocked_until": now + pause} if pause else {}),
        set_aside=ctx.set_aside.to_store(complete=ctx.is_complete),
        finished_at=now,
        duration=duration,
        passes=ctx.lease.passes + 1,
        busy_secs=ctx.lease.busy_secs + duration,
    )


def _next_pass(lease: Lease, delay: float | None) -> tuple[float, Priority]:
    if delay is not None:
        return delay, Priority.PROMPT if delay < PROMPT_SECONDS else Priority.TIMER
    if lease.loop in GLOBAL_LOOPS:
        return SAFETY_NET_SECONDS, Priority.TIMER
    if lease.priority != Priority.SWEEP:
        return SAFETY_NET_SECONDS, Priority.SWEEP
    return max(SHORTEST_REST_SECONDS, Lease.objects.count() * SECONDS_BETWEEN_SWEEPS), Priority.SWEEP


def _report(ctx: PassContext, outcome: Outcome) -> None:
    before, login = ctx.lease, ctx.lease.login
    about = "" if login or not before.scope else f"{before}: "
    was_troubled, is_troubled = bool(before.block_reason or before.error), bool(outcome.block_reason or outcome.error)
    if outcome.error:
        message_log.post(Level.ERROR, before.loop, about + outcome.error, login=login)
    elif outcome.pause:
        message_log.post(Level.WARNING, before.loop, f"the login is held: {outcome.block_reason}", login=login)
    elif was_troubled and not is_troubled:
        message_log.post(Level.INFO, before.loop, f"{about}works again", login=login)
    if login and (outcome.block_reason or login.blocked_since):
        _update_blocked_since(login, timezone.now())
    if login and was_troubled != is_troubled:
        # Work leaves a login that is blocked, and the login gets its share of storage back afterwards.
        signals.login_changed.send(Login, login=login)
        wake(Loop.STORAGE)


def _update_blocked_since(login: Login, now: datetime) -> None:
    row = Login.objects.filter(id=login.id)
    if not login.blocked_lease():
        row.update(blocked_since=None)
    elif row.filter(blocked_since=None).update(blocked_since=now):
        wake(Loop.NOTIFY)


@contextmanager
def _running_pass(ctx: PassContext) -> Iterator[None]:
    with _lock:
        _running.add(ctx)
        _start_heartbeat(os.getpid())
    token, guard = leases.current_pass.set(ctx), shells.guard.set(ctx.confirm)
    try:
        yield
    finally:
        leases.current_pass.reset(token)
        shells.guard.reset(guard)
        with _lock:
            _running.discard(ctx)


@cache
def _start_heartbeat(pid: int) -> None:
    """Start the thread once in each process, since a thread does not survive a fork."""
    threading.Thread(target=_renew_leases, daemon=True).start()


def _renew_leases() -> None:
    """Keep the leases of all this process's long passes alive."""
    while True:
        time.sleep(HEARTBEAT_SECONDS / 2)
        now = time.monotonic()
        with _lock:
            contexts = [ctx for ctx in _running if ctx.heartbeat_due and ctx.heartbeat_due < now]
        for ctx in contexts:
            ctx.heartbeat_due = now + HEARTBEAT_SECONDS * 0.9
        try:
            for some in chunks(contexts, RENEWED_TOGETHER):
                leases.renew(some)
        except (DatabaseError, InterfaceError) as error:
            log.warning("leases could not be renewed: %s", error)
        connection.close()

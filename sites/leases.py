"""Leases and wake-ups: which worker may run a pass of a loop, and when."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import Any

import psutil
from django.db import DatabaseError, connection, transaction
from django.db.models import Case, F, Q, QuerySet, Value, When
from django.db.models.functions import Least
from django.utils import timezone

from sites import messages, shells
from sites.errors import SiteFault
from sites.models import GLOBAL_LOOPS, Lease, Login, Loop, Site, SubmitLimit

log = logging.getLogger(__name__)

LIFETIME = timedelta(seconds=12)
HEARTBEAT_SECONDS = 3
# Wake-ups drive the loops. This period only makes up for one that a crash lost.
SAFETY_NET_SECONDS = 20.0
SAFETY_NET_AT_REST_SECONDS = 120.0
# There may be thousands of logins, most of them at rest. Together they get no more than a pass in this time.
SECONDS_BETWEEN_RESTING_PASSES = 2.0
LONGEST_HOLD_SECONDS = 120
RETRY_AFTER_ERROR_SECONDS = 5.0
# A loop that a pass wakes is left for this long to the same worker, which gets to it sooner than the queue would.
FIRST_REFUSAL = timedelta(seconds=0.1)


class LeaseLost(Exception):
    """Another worker has taken the lease over, so this pass may write nothing more."""


class Turn:
    """One pass's hold on a lease."""

    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        # Set by a pass that got work done before a fault: the back-off then starts afresh.
        self.progressed = False
        # Set by a pass that cannot tell yet whether an earlier fault is gone: the reason and the back-off then stay.
        self.in_doubt = False
        # The loops that this pass has woken, each with its scope.
        self.woken: list[tuple[str, int]] = []
        # Whether the pass ended with more that it could do at once.
        self.has_more = False
        self.renewed_at = timezone.now()

    @property
    def login(self) -> Login:
        assert self.lease.login is not None
        return self.lease.login

    @contextmanager
    def write(self) -> Iterator[None]:
        """A transaction that runs only if the lease is still ours, and keeps it ours until it ends."""
        with transaction.atomic():
            if not self.renew():
                raise LeaseLost(str(self.lease))
            yield

    def renew(self) -> bool:
        now = timezone.now()
        if ours := self.update(expires_at=now + LIFETIME):
            self.renewed_at = now
        return ours

    def confirm(self) -> None:
        """A worker that has stalled, or lost the database, must not act at a site on what it knew before."""
        if timezone.now() - self.renewed_at > LIFETIME / 2 and not self.renew():
            raise LeaseLost(str(self.lease))

    def update(self, **values: Any) -> bool:
        return bool(Lease.objects.filter(id=self.lease.id, epoch=self.lease.epoch).update(**values))


# A pass returns the seconds after which it wants to run again, or None if it has nothing to follow.
Pass = Callable[[Turn], float | None]

_current_turn: ContextVar[Turn | None] = ContextVar("turn", default=None)


def soonest(*delays: float | None) -> float | None:
    return min((delay for delay in delays if delay is not None), default=None)


def until(moment: datetime | None) -> float | None:
    """The delay for a pass that is due then, if ever."""
    return max((moment - timezone.now()).total_seconds(), 0) if moment else None


def patience(since: datetime, shortest: float, longest: float) -> float:
    """How long to wait before looking again at something that began at `since`: a fifth of its age."""
    return min(max((timezone.now() - since).total_seconds() / 5, shortest), longest)


def wake(loop: Loop, login_id: int | None = None) -> None:
    """Ask for a pass, once the current transaction has made its work visible.

    A pass cannot wake its own loop: its return value says when to run again.
    """
    scope, turn = login_id or 0, _current_turn.get()
    lease = Lease.objects.filter(loop=loop, scope=scope)
    if turn is None:
        _wake(lease)
    elif (loop, scope) != (turn.lease.loop, turn.lease.scope):
        turn.woken.append((loop, scope))
        _wake(lease, queued_until=timezone.now() + FIRST_REFUSAL)


def wake_all(lift_holds_at: Site | None = None) -> None:
    for loop in GLOBAL_LOOPS:
        Lease.objects.get_or_create(loop=loop, scope=0)
    if lift_holds_at:
        Lease.objects.filter(scope__in=list(lift_holds_at.logins.values_list("id", flat=True))).update(
            held_until=timezone.now()
        )
        SubmitLimit.objects.filter(login__site=lift_holds_at).update(retry_at=timezone.now())
    _wake(Lease.objects.all())


def _wake(leases: QuerySet[Lease], **values: Any) -> None:
    def count() -> None:
        leases.update(wakeups=F("wakeups") + 1, due_at=Least("due_at", Value(timezone.now())), **values)

    transaction.on_commit(count, robust=True)


def due() -> QuerySet[Lease]:
    now = timezone.now()
    return Lease.objects.filter(due_at__lte=now, expires_at__lte=now, held_until__lte=now)


def any_to_queue() -> bool:
    """It is asked many times a second, and building a query would cost more than running it."""
    times = " AND ".join(f"{name} <= %s" for name in ("due_at", "expires_at", "held_until", "queued_until"))
    now = connection.ops.adapt_datetimefield_value(timezone.now())
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT 1 FROM {Lease._meta.db_table} WHERE {times} LIMIT 1", [now] * 4)
        return cursor.fetchone() is not None


def held_logins(among: Q) -> set[int]:
    """The ids of the logins that a fault is holding on one of these leases."""
    return set(Lease.objects.filter(among).exclude(hold_reason="").values_list("scope", flat=True))


def held_on_this_host() -> QuerySet[Lease]:
    return Lease.objects.filter(holder_host=socket.gethostname(), expires_at__gt=timezone.now())


def release_dead_holders() -> None:
    """Spare the wait for leases to lapse whose holders were processes of this host."""
    for lease in held_on_this_host():
        if not _is_alive(lease.holder_pid):
            Turn(lease).update(expires_at=timezone.now(), epoch=lease.epoch + 1)


def _is_alive(pid: int | None) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def acquire(lease_id: int) -> Turn | None:
    lease = Lease.objects.select_related("login__site", "login__user").filter(id=lease_id).first()
    if lease is None or (lease.login and not lease.login.site.reachable_from_here):
        return None
    now = timezone.now()
    taken = Lease.objects.filter(id=lease.id, epoch=lease.epoch, expires_at__lte=now, held_until__lte=now).update(
        epoch=lease.epoch + 1,
        holder_host=socket.gethostname(),
        holder_pid=os.getpid(),
        expires_at=now + LIFETIME,
        queued_until=now,
    )
    lease.epoch += 1
    if taken and lease.holder_pid and lease.expires_at != lease.finished_at:
        # Its last holder died in a pass, perhaps between making work and waking the loop that takes it.
        _wake(Lease.objects.exclude(id=lease.id))
    return Turn(lease) if taken else None


def run_pass(turn: Turn, function: Pass) -> None:
    """Run one pass and release its lease, recording when the next is due and what went wrong."""
    started = time.monotonic()
    delay: float | None = 0
    outcome: dict[str, Any] = {"error": "", "hold_reason": "", "faults": 0}
    try:
        with _running(turn):
            delay = function(turn)
        turn.has_more = delay == 0
        if turn.in_doubt:
            outcome |= {"hold_reason": turn.lease.hold_reason, "faults": turn.lease.faults}
    except LeaseLost:
        log.warning("%s: another worker took the lease over", turn.lease)
        return
    except SiteFault as fault:
        faults = 1 if turn.progressed else turn.lease.faults + 1
        pause = timedelta(seconds=min(2**faults, LONGEST_HOLD_SECONDS))
        outcome |= {"hold_reason": str(fault), "faults": faults, "held_until": timezone.now() + pause}
        log.warning("%s is held for %s: %s", turn.lease, pause, fault)
    except Exception as error:
        log.exception("%s failed", turn.lease)
        outcome["error"] = f"{type(error).__name__}: {error}"
        delay = RETRY_AFTER_ERROR_SECONDS
    now, duration = timezone.now(), time.monotonic() - started
    next_pass = now + timedelta(seconds=_safety_net(turn.lease) if delay is None else delay)
    turn.update(
        due_at=Case(When(wakeups=turn.lease.wakeups, then=Value(next_pass)), default=Value(now)),
        expires_at=now,
        **({"queued_until": now + FIRST_REFUSAL} if turn.has_more else {}),
        epoch=turn.lease.epoch + 1,
        finished_at=now,
        duration=duration,
        passes=F("passes") + 1,
        busy_secs=F("busy_secs") + duration,
        **outcome,
    )
    if not turn.in_doubt:
        _report(turn.lease, outcome["hold_reason"], outcome["error"])
    if (login := turn.lease.login) and (outcome["hold_reason"] or login.held_since):
        _note_hold(login, now)


def _safety_net(lease: Lease) -> float:
    """For a login's loop it grows with how long that was left in peace."""
    quiet = (lease.due_at - lease.finished_at).total_seconds() if lease.login_id and lease.finished_at else 0
    if (wanted := max(3 * quiet, SAFETY_NET_SECONDS)) <= SAFETY_NET_AT_REST_SECONDS:
        return wanted
    return min(wanted, max(SAFETY_NET_AT_REST_SECONDS, Lease.objects.count() * SECONDS_BETWEEN_RESTING_PASSES))


def _report(before: Lease, hold_reason: str, error: str) -> None:
    if error:
        messages.post(messages.Level.ERROR, before.loop, error, login=before.login)
    elif hold_reason:
        messages.post(messages.Level.WARNING, before.loop, f"the login is held: {hold_reason}", login=before.login)
    elif before.hold_reason or before.error:
        messages.post(messages.Level.INFO, before.loop, "works again", login=before.login)


def _note_hold(login: Login, now: datetime) -> None:
    row = Login.objects.filter(id=login.id)
    # Work leaves a login that is held, and is given room again when it is not.
    wake(Loop.ANALYSIS)
    wake(Loop.STORAGE)
    if not login.hold():
        row.update(held_since=None)
    elif row.filter(held_since=None).update(held_since=now):
        wake(Loop.NOTIFY)


@contextmanager
def _running(turn: Turn) -> Iterator[None]:
    """Keeps the lease alive through a long pass."""
    over = threading.Event()

    def beat() -> None:
        while not over.wait(HEARTBEAT_SECONDS):
            try:
                turn.renew()
            except DatabaseError as error:
                log.warning("%s: could not renew the lease: %s", turn.lease, error)
            finally:
                connection.close()

    threading.Thread(target=beat, daemon=True).start()
    token, guard = _current_turn.set(turn), shells.guard.set(turn.confirm)
    try:
        yield
    finally:
        _current_turn.reset(token)
        shells.guard.reset(guard)
        over.set()

"""Leases decide which worker may run a pass of a loop, and wake-ups decide when. passes.py runs the pass."""

import logging
import os
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import NamedTuple

import psutil
from django.db import InterfaceError, OperationalError, connection, transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from sites import signals
from sites.db.bulk import insert_rows
from sites.errors import SiteFault
from sites.loops import wakeups
from sites.loops.set_aside import Row, SetAside
from sites.models import GLOBAL_LOOPS, Lease, Login, Loop, Priority, Site, SubmitLimit, Wakeup
from sites.models.loop import Scope

log = logging.getLogger(__name__)

LIFETIME = timedelta(seconds=12)
HEARTBEAT_SECONDS = 3
# Wake-ups drive the loops. An idle loop runs once more after this long, and then seldom, in case one was missed.
SAFETY_NET_SECONDS = 20.0
LONGEST_BLOCK_SECONDS = 120
TROUBLED = ~Q(block_reason="", error="", set_aside__isnull=True)


class LeaseLost(Exception):
    """Another worker has taken the lease over, so this pass may write nothing more."""


# These errors are not caused by the row that a pass was working on.
NOT_THE_ROWS_FAULT = (SiteFault, LeaseLost, OperationalError, InterfaceError)


class Key(NamedTuple):
    """Identifies a lease. `user_id` is set only for a workflow's, and is its owner."""

    loop: str
    scope: int = 0
    user_id: int = 0


class PassContext:
    """What a loop's function is given: its lease, and the means to write under it and to report back."""

    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        # A pass sets this if it got work done before a fault. The back-off then starts afresh.
        self.progressed = False
        # A pass sets this if it cannot tell yet whether an earlier fault is gone. The lease then stays blocked.
        self.in_doubt = False
        # A pass sets this if it used more than its share of a core. No wake-up starts the next one sooner.
        self.rest = timedelta()
        # A pass sets this to delete the lease of its workflow or site. A wake-up would make a new one.
        self.is_last = False
        # Returns whether the pass may keep its worker waiting for news, because no other pass needs it.
        self.has_spare_worker: Callable[[], bool] = lambda: False
        # The loops that this pass has woken, each with its scope.
        self.woken: set[tuple[str, int]] = set()
        # Whether the pass ended with no error and no doubt, and whether it asked to run again at once.
        self.is_complete = self.has_more = False
        self.set_aside = SetAside(lease.set_aside)
        # The latest error that was raised inside `working_on`, and the row that it concerned.
        self.culprit: tuple[BaseException, Row] | None = None
        self.renewed_at = timezone.now()
        # On the monotonic clock. It is None during a write, when the row's lock keeps the lease ours.
        self.heartbeat_due: float | None = time.monotonic() + HEARTBEAT_SECONDS

    @property
    def login(self) -> Login:
        assert self.lease.login is not None
        return self.lease.login

    @contextmanager
    def write(self) -> Iterator[None]:
        """Open a transaction that runs only if the lease is still ours, and keeps it ours until it ends."""
        due, self.heartbeat_due = self.heartbeat_due, None
        try:
            with transaction.atomic():
                if not self.renew():
                    raise LeaseLost(str(self.lease))
                yield
                self.confirm()
        finally:
            self.heartbeat_due = due

    @contextmanager
    def working_on(self, kind: str, id: int) -> Iterator[None]:
        """Blame this row if an error ends the pass. The next pass then starts at once, with the row set aside."""
        try:
            yield
        except NOT_THE_ROWS_FAULT:
            raise
        except Exception as error:
            if not (self.culprit and self.culprit[0] is error):
                self.culprit = error, Row(kind, id)
            raise

    @contextmanager
    def isolating(self, kind: str, id: int) -> Iterator[None]:
        """Set this row aside after an error, and go on with the pass. Use it for steps that nothing depends on."""
        try:
            yield
        except NOT_THE_ROWS_FAULT:
            raise
        except Exception as error:
            log.exception("%s failed on %s %s", self.lease, kind, id)
            self.set_aside.add(Row(kind, id), error)

    def renew(self) -> bool:
        return renew([self])

    def confirm(self) -> None:
        """Raise LeaseLost if a stall has cost us the lease, so that we do not act at a site on stale facts."""
        if timezone.now() - self.renewed_at > LIFETIME / 2 and not self.renew():
            raise LeaseLost(str(self.lease))

    @property
    def row(self) -> QuerySet[Lease]:
        """Return the lease's row, or nothing once another worker has taken it."""
        return Lease.objects.filter(id=self.lease.id, epoch=self.lease.epoch)

    def update(self, **values: object) -> bool:
        return bool(self.row.update(**values))


def renew(contexts: Sequence[PassContext]) -> bool:
    """Extend the leases, and return whether all are still ours. Raw SQL is used since every write calls this."""
    now = timezone.now()
    ours = " OR ".join(f"(id = {ctx.lease.id:d} AND epoch = {ctx.lease.epoch:d})" for ctx in contexts)
    with connection.cursor() as cursor:
        expiry = connection.ops.adapt_datetimefield_value(now + LIFETIME)
        cursor.execute(f"UPDATE {Lease._meta.db_table} SET expires_at = %s WHERE {ours}", [expiry])
        if cursor.rowcount < len(contexts):
            return False
    for ctx in contexts:
        ctx.renewed_at = now
    return True


# A pass returns the seconds after which it wants to run again, or None if it has nothing to follow.
Pass = Callable[[PassContext], float | None]

current_pass: ContextVar[PassContext | None] = ContextVar("current_pass", default=None)


def soonest(*delays: float | None) -> float | None:
    return min((delay for delay in delays if delay is not None), default=None)


def until(moment: datetime | None) -> float | None:
    """Return the seconds from now to that moment, or None if there is none."""
    return max((moment - timezone.now()).total_seconds(), 0) if moment else None


def patience(since: datetime, shortest: float, longest: float) -> float:
    """Return the delay before looking again at something that began at `since`: a fifth of its age."""
    return min(max((timezone.now() - since).total_seconds() / 5, shortest), longest)


def wake(loop: Loop, login_id: int | None = None) -> None:
    """Ask for a pass of a login's loop or of a global one. Call it in the transaction that makes its work."""
    assert loop.scope != Scope.WORKFLOW
    wake_each([Key(loop, login_id or 0)])


def wake_each(keys: Iterable[Key]) -> None:
    """Ask for a pass under each lease. A pass cannot wake its own: its return value says when to run again."""
    ctx = current_pass.get()
    own = ctx and (ctx.lease.loop, ctx.lease.scope)
    if not (wanted := {key for key in keys if key[:2] != own}):
        return
    # A change that concerns several users, such as one to a site, gives none of them priority.
    asked = not ctx and len({key.user_id for key in wanted} - {0}) <= 1
    insert_rows(Wakeup, [key._asdict() | {"loop": str(key.loop), "asked": asked} for key in wanted])
    if ctx:
        ctx.woken.update(key[:2] for key in wanted)
    else:
        # The broker delivers too, but without a due lease the pages could not tell that no worker is running.
        transaction.on_commit(wakeups.deliver_and_signal, robust=True)


def retry(leases: QuerySet[Lease]) -> None:
    """End these leases' back-offs, because a changed setting may cure their faults or alter their work."""

    def end_back_offs() -> None:
        now, idle = timezone.now(), leases.filter(started_at=None)
        idle.filter(TROUBLED).update(blocked_until=now, due_at=now, priority=Priority.TIMER, set_aside=None)
        idle.filter(due_at__gt=now).update(blocked_until=now, due_at=now)
        running = leases.filter(started_at__isnull=False)
        wake_each(Key(*row) for row in running.values_list(*Key._fields))

    # A pass locks its lease first, so a transaction that holds other locks must not wait for a lease.
    transaction.on_commit(end_back_offs, robust=True)


def retry_at(site: Site) -> None:
    """End all back-offs at a site whose settings have changed."""
    SubmitLimit.objects.filter(login__site=site).update(retry_at=timezone.now())
    retry(Lease.objects.filter(site_id=site.id))
    wake_each(map(Key, GLOBAL_LOOPS))
    signals.site_changed.send(Site, site=site)


def after_a_start() -> None:
    """Retry what had failed, since the settings or the code may be new. No wake-up is lost in a restart."""
    wake_each(map(Key, GLOBAL_LOOPS))
    retry(Lease.objects.exclude(error="", set_aside__isnull=True))


def due(now: datetime | None = None) -> QuerySet[Lease]:
    now = now or timezone.now()
    return Lease.objects.filter(due_at__lte=now, expires_at__lte=now, blocked_until__lte=now)


def blocked_logins(among: Q) -> set[int]:
    """Return the ids of the logins that a fault blocks on one of these leases."""
    return set(Lease.objects.filter(among).exclude(block_reason="").values_list("scope", flat=True))


def running_on_this_host() -> QuerySet[Lease]:
    # The bound makes the database use the index on started_at, which only running passes have set.
    running = Lease.objects.filter(started_at__gt=timezone.now() - timedelta(days=1))
    return running.filter(holder_host=socket.gethostname(), expires_at__gt=timezone.now())


def release_dead_holders() -> None:
    """Free the leases of this host's dead processes at once, without waiting for them to lapse."""
    for lease in running_on_this_host():
        if not _is_alive(lease.holder_pid):
            PassContext(lease).update(expires_at=timezone.now(), epoch=lease.epoch + 1)


def _is_alive(pid: int | None) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def acquire(lease_id: int, *, only_if_due: bool = False) -> PassContext | None:
    lease, now = next(iter(Lease.objects.filter(id=lease_id)), None), timezone.now()
    if lease is None or lease.expires_at > now or (only_if_due and lease.due_at > now):
        return None
    if lease.login_id:
        lease.login = next(iter(Login.objects.select_related("site", "user").filter(id=lease.login_id)), None)
        if lease.login is None or not lease.login.site.reachable_from_here:
            return None
    if lease.started_at and _is_locked(lease):
        return None
    taken = Lease.objects.filter(id=lease.id, epoch=lease.epoch, expires_at__lte=now, blocked_until__lte=now).update(
        epoch=lease.epoch + 1,
        holder_host=socket.gethostname(),
        holder_pid=os.getpid(),
        started_at=now,
        # If the worker dies, the pass must not be left to wait among the sweeps.
        priority=min(lease.priority, Priority.TIMER),
        expires_at=now + LIFETIME,
        unfinished=lease.unfinished + 1,
    )
    lease.epoch += 1
    return PassContext(lease) if taken else None


def _is_locked(lease: Lease) -> bool:
    """Return whether a stalled holder has the row locked. Every worker that tried to take it would block."""
    try:
        with transaction.atomic():
            return not Lease.objects.select_for_update(nowait=True).filter(id=lease.id).values_list("id")
    except OperationalError:
        return True

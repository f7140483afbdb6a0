"""Leases and wake-ups: which worker may run a pass of a loop, and when. sites/loops/passes.py runs the pass."""

import logging
import os
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, timedelta
from typing import Any, NamedTuple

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
# Wake-ups drive the loops. A loop that has nothing to follow looks once more after this long, and then seldom.
SAFETY_NET_SECONDS = 20.0
LONGEST_BLOCK_SECONDS = 120
TROUBLED = ~Q(block_reason="", error="", set_aside__isnull=True)


class LeaseLost(Exception):
    """Another worker has taken the lease over, so this pass may write nothing more."""


# These say nothing about the row that a pass was working on.
NOT_THE_ROWS_FAULT = (SiteFault, LeaseLost, OperationalError, InterfaceError)


class Key(NamedTuple):
    """Names a lease."""

    loop: str
    scope: int = 0
    # For a workflow, its owner.
    user_id: int = 0


class PassContext:
    """One pass's hold on a lease."""

    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        # Set by a pass that got work done before a fault: the back-off then starts afresh.
        self.progressed = False
        # Set by a pass that cannot tell yet whether an earlier fault is gone: the reason and the back-off then stay.
        self.in_doubt = False
        # Set by a pass that has used more than its share of a core: no wake-up starts the next one sooner.
        self.rest = timedelta()
        # Set by a pass whose workflow or site needs no lease any more. A wake-up would make a new one.
        self.is_last = False
        # The loops that this pass has woken, each with its scope.
        self.woken: set[tuple[str, int]] = set()
        # Whether the pass ran to its end and left no doubt, and whether it had more that it could do at once.
        self.is_complete = self.has_more = False
        self.set_aside = SetAside(lease.set_aside)
        # The latest error that came of working on one row, and that row.
        self.culprit: tuple[BaseException, Row] | None = None
        self.renewed_at = timezone.now()
        # By the monotonic clock. It is None during a write, whose lock on the row keeps the lease ours.
        self.heartbeat_due: float | None = time.monotonic() + HEARTBEAT_SECONDS

    @property
    def login(self) -> Login:
        assert self.lease.login is not None
        return self.lease.login

    @contextmanager
    def write(self) -> Iterator[None]:
        """A transaction that runs only if the lease is still ours, and keeps it ours until it ends."""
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
        """If an error from inside ends the pass, the row is set aside, and the next pass starts at once without it."""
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
        """The same, for a step on which the rest of the pass does not depend, and so goes on."""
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
        """A worker that has stalled, or lost the database, must not act at a site on what it knew before."""
        if timezone.now() - self.renewed_at > LIFETIME / 2 and not self.renew():
            raise LeaseLost(str(self.lease))

    @property
    def row(self) -> QuerySet[Lease]:
        """Empty once another worker has the lease."""
        return Lease.objects.filter(id=self.lease.id, epoch=self.lease.epoch)

    def update(self, **values: Any) -> bool:
        return bool(self.row.update(**values))


def renew(contexts: Sequence[PassContext]) -> bool:
    """Returns whether all are still ours. Each write does it, and building a query would cost more than running it."""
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

current_pass: ContextVar[PassContext | None] = ContextVar("turn", default=None)


def soonest(*delays: float | None) -> float | None:
    return min((delay for delay in delays if delay is not None), default=None)


def until(moment: datetime | None) -> float | None:
    """The delay for a pass that is due then, if ever."""
    return max((moment - timezone.now()).total_seconds(), 0) if moment else None


def patience(since: datetime, shortest: float, longest: float) -> float:
    """How long to wait before looking again at something that began at `since`: a fifth of its age."""
    return min(max((timezone.now() - since).total_seconds() / 5, shortest), longest)


def wake(loop: Loop, login_id: int | None = None) -> None:
    """Ask for a pass of a login's loop or of a global one. Call it in the transaction that makes its work."""
    assert loop.scope != Scope.WORKFLOW
    wake_each([Key(loop, login_id or 0)])


def wake_each(keys: Iterable[Key]) -> None:
    """A pass cannot wake its own loop: its return value says when to run again."""
    ctx = current_pass.get()
    own = ctx and (ctx.lease.loop, ctx.lease.scope)
    if not (wanted := {key for key in keys if key[:2] != own}):
        return
    # A change that concerns many, as to a site, is nobody's own command.
    asked = not ctx and len({key.user_id for key in wanted} - {0}) <= 1
    insert_rows(Wakeup, [key._asdict() | {"loop": str(key.loop), "asked": asked} for key in wanted])
    if ctx:
        ctx.woken.update(key[:2] for key in wanted)
    else:
        # The broker would do it too, but then the pages could not tell that no worker is running.
        transaction.on_commit(wakeups.deliver, robust=True)


def retry(leases: QuerySet[Lease]) -> None:
    """A setting has changed, which may cure what these loops failed on, or alter what they would do."""

    def end_back_offs() -> None:
        now, resting = timezone.now(), leases.filter(started_at=None)
        resting.filter(TROUBLED).update(blocked_until=now, due_at=now, priority=Priority.TIMER, set_aside=None)
        resting.filter(due_at__gt=now).update(blocked_until=now, due_at=now)
        running = leases.filter(started_at__isnull=False)
        wake_each(Key(*row) for row in running.values_list(*Key._fields))

    # A pass locks its lease first, so a transaction that has other locks must not wait for one.
    transaction.on_commit(end_back_offs, robust=True)


def retry_at(site: Site) -> None:
    """The same, for all that is done at a site."""
    SubmitLimit.objects.filter(login__site=site).update(retry_at=timezone.now())
    retry(Lease.objects.filter(site_id=site.id))
    wake_each(map(Key, GLOBAL_LOOPS))
    signals.site_changed.send(Site, site=site)


def after_a_start() -> None:
    """No wake-up is ever lost, so only the settings and the code can be new."""
    wake_each(map(Key, GLOBAL_LOOPS))
    retry(Lease.objects.exclude(error="", set_aside__isnull=True))


def due(now: datetime | None = None) -> QuerySet[Lease]:
    now = now or timezone.now()
    return Lease.objects.filter(due_at__lte=now, expires_at__lte=now, blocked_until__lte=now)


def blocked_logins(among: Q) -> set[int]:
    """The ids of the logins that a fault is holding on one of these leases."""
    return set(Lease.objects.filter(among).exclude(block_reason="").values_list("scope", flat=True))


def running_on_this_host() -> QuerySet[Lease]:
    # The bound leads the database to the index, which has a time only for the passes that are running.
    running = Lease.objects.filter(started_at__gt=timezone.now() - timedelta(days=1))
    return running.filter(holder_host=socket.gethostname(), expires_at__gt=timezone.now())


def release_dead_holders() -> None:
    """Spare the wait for leases to lapse whose holders were processes of this host."""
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
        # If the worker dies, the pass must not wait its turn among the sweeps.
        priority=min(lease.priority, Priority.TIMER),
        expires_at=now + LIFETIME,
        unfinished=lease.unfinished + 1,
    )
    lease.epoch += 1
    return PassContext(lease) if taken else None


def _is_locked(lease: Lease) -> bool:
    """By a holder that stands still in a transaction. Each worker in turn would wait for it."""
    try:
        with transaction.atomic():
            return not Lease.objects.select_for_update(nowait=True).filter(id=lease.id).values_list("id")
    except OperationalError:
        return True

"""A broker for django-q2 whose queue is the leases that are due.

django-q2's own schedules repeat once a minute at best. It asks its broker for a task only when it has room for one, so
nothing piles up, and each pass is chosen just before a worker takes it.
"""

import select
import socket
import time
from collections import deque
from contextlib import suppress
from functools import cache

from django.db import OperationalError, close_old_connections
from django_q.brokers import Broker
from django_q.tasks import async_task

from sites import batch
from sites.db.prepared import reusing_statements
from sites.loops import wakeups
from sites.models import Priority
from swifsite.control import order, tasks
from swifsite.control.processes import settle_memory
from swifsite.middleware import outages

BEAT_SECONDS = 3
SECONDS_BETWEEN_SWEEPS = 0.1
# The broker polls often just after a pass, when more work is likely, and less often the longer nothing happens.
BUSY_POLL_SECONDS = 0.025
IDLE_POLL_SECONDS = 0.2
OUTAGE_POLL_SECONDS = 0.5
# A long backlog takes long to sort, so it is planned less often: for at most this share of the time.
MOST_SPENT_ON_PLANNING = 1 / 3
SIGNALS_AT_ONCE = 1000


class LoopBroker(Broker):
    def __init__(self, list_key: str | None = None) -> None:
        super().__init__(list_key)
        self._reset()
        # The cluster makes its broker just before it forks the workers.
        for name in batch.batch_system_names():
            batch.load_batch_system(name)
        settle_memory()

    def _reset(self) -> None:
        self.packages: deque[str] = deque()
        self.plan: deque[order.WorkerTask] = deque()
        self.handed_out: list[order.WorkerTask] = []
        self.last_beat = self.last_pass = self.last_sweep = 0.0
        # The next plan is made at the first of these times, or after a signal at the second.
        self.next_plan = self.earliest_plan = 0.0

    def __setstate__(self, state: tuple[str, object]) -> None:
        super().__setstate__(state)
        self._reset()

    def enqueue(self, task: str) -> None:
        self.packages.append(task)

    def dequeue(self) -> list[tuple[None, str]] | None:
        # django-q2 would sleep for 10 s on an error.
        with outages.sitting_out():
            self._queue_next()
            return [(None, self.packages.popleft())] if self.packages else None
        time.sleep(OUTAGE_POLL_SECONDS)
        return None

    def _queue_next(self) -> None:
        now = time.monotonic()
        if now - self.last_beat > BEAT_SECONDS:
            self.last_beat = now
            async_task(tasks.beat, self.list_key, broker=self)
            return
        # A plan is carried out whole, since busy workers would otherwise only ever get the first pass of each.
        if now >= self.next_plan and not self.plan:
            self._make_plan(now)
        if not self.plan:
            if _await_signal(max(self.next_plan - time.monotonic(), 0)):
                time.sleep(max(self.earliest_plan - time.monotonic(), 0))
                self.next_plan = self.earliest_plan
            return
        self.handed_out.append(task := self.plan.popleft())
        if task.passes[0].priority == Priority.SWEEP:
            self.last_sweep = now
        else:
            self.last_pass = now
        async_task(tasks.run_from, *(each.id for each in task.passes), broker=self)

    @reusing_statements()
    def _make_plan(self, now: float) -> None:
        close_old_connections()
        # After a deadlock the wake-ups are left for the next plan. An outage shows again in the next query.
        with suppress(OperationalError):
            wakeups.deliver()
        started = time.monotonic()
        self.handed_out = order.not_begun(self.handed_out)
        self.plan = deque(order.plan(self.handed_out, may_sweep=now - self.last_sweep > SECONDS_BETWEEN_SWEEPS))
        quiet = 0 if self.plan and self.plan[0].passes[0].priority != Priority.SWEEP else now - self.last_pass
        ended = time.monotonic()
        rest = min((ended - started) / MOST_SPENT_ON_PLANNING, IDLE_POLL_SECONDS)
        self.earliest_plan = ended + rest
        self.next_plan = ended + min(max(quiet / 10, BUSY_POLL_SECONDS, rest), IDLE_POLL_SECONDS)


def _await_signal(seconds: float) -> bool:
    """Sleep, and return whether `wakeups.signal_broker` cut that short."""
    if not select.select([line := _listener()], [], [], seconds)[0]:
        return False
    with suppress(BlockingIOError):
        for _ in range(SIGNALS_AT_ONCE):
            line.recv(1, socket.MSG_DONTWAIT)
    return True


@cache
def _listener() -> socket.socket:
    line = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    # If another cluster on this host has the address, this one only polls.
    with suppress(OSError):
        line.bind(wakeups.broker_address())
    return line

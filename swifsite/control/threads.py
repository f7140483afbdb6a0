"""Keeps a worker free while a pass waits for a site.

A worker runs its task in a thread. If the task waits for long, the worker detaches that thread, and takes the next
task in a new one. So a site that hangs costs threads, and no workers.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from queue import Empty, SimpleQueue

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from sites.shells.waiting import on_waiting

log = logging.getLogger(__name__)

# Most commands at a healthy site answer sooner.
LONG_WAIT_SECONDS = 0.1
# This many of a worker's detached threads may work at once.
_working = threading.BoundedSemaphore(2)
# A thread has a connection to the database only while it works, so a worker needs no more than three.
_idle_connections: list[BaseDatabaseWrapper] = []


class TaskThread(threading.Thread):
    def __init__(self) -> None:
        super().__init__()
        self.detached = False
        self._tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._change = threading.Condition()
        self._busy = False
        self._waiting_since: float | None = None
        self.start()

    def do(self, task: Callable[[], None]) -> None:
        """Run the task, and return when it has ended or has waited for so long that this thread is detached."""
        with self._change:
            self._busy = True
            self._tasks.put(task)
            while self._busy:
                waited = time.monotonic() - (self._waiting_since or time.monotonic())
                if waited >= LONG_WAIT_SECONDS:
                    self.detached = True
                    return
                self._change.wait(LONG_WAIT_SECONDS - waited)

    def run(self) -> None:
        on_waiting.set(self._waiting)
        # A worker that stops waits for its threads, so each must notice the stop and end.
        while not self.detached and threading.main_thread().is_alive():
            with suppress(Empty):
                self._run(self._tasks.get(timeout=0.5))
        if self.detached:
            _working.release()

    def _run(self, task: Callable[[], None]) -> None:
        try:
            _take_connection()
            task()
        # No error may end the thread, since its worker goes on giving it tasks.
        except BaseException:
            log.exception("a task failed")
        _give_up_connection()
        with self._change:
            self._busy = False
            self._change.notify()

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        # A transaction must not be broken off, nor be made to wait for threads that may need its locks.
        if self._waiting_since or connections[DEFAULT_DB_ALIAS].in_atomic_block:
            yield
            return
        _give_up_connection()
        if self.detached:
            _working.release()
        self._waiting_since = time.monotonic()
        try:
            yield
        finally:
            with self._change:
                self._waiting_since = None
            if self.detached:
                _working.acquire()
            _take_connection()


def _take_connection() -> None:
    try:
        database = connections[DEFAULT_DB_ALIAS] = _idle_connections.pop()
    except IndexError:
        connections[DEFAULT_DB_ALIAS].inc_thread_sharing()
    else:
        database.close_if_unusable_or_obsolete()


def _give_up_connection() -> None:
    database = connections[DEFAULT_DB_ALIAS]
    del connections[DEFAULT_DB_ALIAS]
    _idle_connections.append(database)


@cache
def _worker_thread() -> TaskThread:
    return TaskThread()


def run(task: Callable[[], None]) -> None:
    (thread := _worker_thread()).do(task)
    if thread.detached:
        _worker_thread.cache_clear()


def is_detached() -> bool:
    return getattr(threading.current_thread(), "detached", False)

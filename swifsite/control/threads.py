"""Keeps a worker free while a pass waits for a site.

A worker runs its task in a thread. If that waits for long, the worker leaves it to finish alone, and takes the next
task in a new thread. So a site that hangs costs threads, and no workers.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections

from sites.shells.waiting import on_waiting

log = logging.getLogger(__name__)

# Most commands at a healthy site answer sooner.
LONG_WAIT_SECONDS = 0.1
# Of the threads that a worker has left, so many may work at once.
_working = threading.BoundedSemaphore(2)
# A thread has a connection to the database only while it works, so a worker needs no more than three.
_idle_connections: list[Any] = []


class TaskThread(threading.Thread):
    def __init__(self) -> None:
        super().__init__()
        self.left_alone = False
        self._tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._change = threading.Condition()
        self._busy = False
        self._waiting_since: float | None = None
        self.start()

    def do(self, task: Callable[[], None]) -> None:
        """Returns when the task has ended, or this thread is left alone with it."""
        with self._change:
            self._busy = True
            self._tasks.put(task)
            while self._busy:
                waited = time.monotonic() - (self._waiting_since or time.monotonic())
                if waited >= LONG_WAIT_SECONDS:
                    self.left_alone = True
                    return
                self._change.wait(LONG_WAIT_SECONDS - waited)

    def run(self) -> None:
        on_waiting.set(self._waiting)
        # A worker that stops waits for its threads, so each must notice that.
        while not self.left_alone and threading.main_thread().is_alive():
            with suppress(Empty):
                self._run(self._tasks.get(timeout=0.5))
        if self.left_alone:
            _working.release()

    def _run(self, task: Callable[[], None]) -> None:
        try:
            _take_connection()
            task()
        # Nothing must end the thread while its worker goes on giving it tasks.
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
        if self.left_alone:
            _working.release()
        self._waiting_since = time.monotonic()
        try:
            yield
        finally:
            with self._change:
                self._waiting_since = None
            if self.left_alone:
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
    if thread.left_alone:
        _worker_thread.cache_clear()


def is_left_alone() -> bool:
    return getattr(threading.current_thread(), "left_alone", False)

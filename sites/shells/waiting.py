"""Marks a wait for a site, a web service or a child process, so that a worker can do other work meanwhile."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

# The workers set it; see swifsite/control/threads.py.
on_waiting: ContextVar[Callable[[], AbstractContextManager[None]]] = ContextVar("on_waiting", default=nullcontext)


@contextmanager
def waiting() -> Iterator[None]:
    """Mark a wait. The block must not use the database, since another thread may have its connection."""
    with on_waiting.get()():
        yield

"""A login's one connection, and the pool of sessions that threads share on it."""

import threading
import time
from collections import deque

from sites.errors import SiteFault
from sites.shells.ssh.connection import CONNECT_SECONDS, ChannelRefused, Connection, Dialer
from sites.shells.ssh.session import Session

# sshd's MaxSessions is 10 by default.
MOST_SESSIONS = 8
IDLE_SECONDS = 300
# A session that was idle for longer is pinged first, since a script cannot be sent twice.
TRUSTED_SECONDS = 1
ANSWER_SECONDS = 10
# sshd counts a session that was closed until its processes have ended.
CLOSING_SECONDS = 0.5


class Pool:
    def __init__(self, dialer: Dialer, connection: Connection | None = None) -> None:
        self.dialer, self.access = dialer, dialer.access
        self._connection = connection
        self._connecting = threading.Lock()
        self._last_failure = (0.0, "")
        # This lock guards the attributes below.
        self._change = threading.Condition()
        self._idle: list[Session] = []
        self._taken = 0
        # Threads get sessions in order of arrival, so that a busy thread cannot starve the others.
        self._queue: deque[int] = deque()
        # The host's limit on sessions, judged by its last refusal.
        self._limit, self._refused_at = MOST_SESSIONS, 0.0
        self._used_at = time.monotonic()

    @property
    def connected(self) -> bool:
        return bool(self._connection and self._connection.alive)

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def run(self, script: bytes, seconds: float, data: bytes = b"") -> tuple[bytes, bytes] | None:
        """Call Session.run on a free session. The wait for one counts towards the timeout."""
        deadline, session = time.monotonic() + seconds, None
        try:
            with self._change:
                self._queue.append(threading.get_ident())
                self._wait_for_turn(deadline)
            session = self._session(deadline)
            left = deadline - time.monotonic()
            return session.run(script, left, data) if left > 0 else None
        finally:
            with self._change:
                self._taken -= 1
                self._used_at = time.monotonic()
                if session and session.open:
                    self._idle.append(session)
                self._change.notify_all()

    def tidy(self) -> bool:
        """Close what has long been idle, and return whether the pool is still in use."""
        since = time.monotonic() - IDLE_SECONDS
        interactive = bool(self._connection and self._connection.interactive)
        with self._change:
            # An interactive connection keeps its last session, since sshd may close one that has none.
            stale = [session for session in self._idle[: -1 if interactive else None] if session.used_at < since]
            self._idle = [session for session in self._idle if session not in stale]
            if not (interactive or self._taken) and self._used_at < since:
                self.close()
            if self._refused_at < since:
                self._limit = MOST_SESSIONS
            in_use = bool(self._taken or self.connected)
        for session in stale:
            # Closing may block if the host does not answer.
            threading.Thread(target=session.close, daemon=True).start()
        return in_use

    def _wait_for_turn(self, deadline: float) -> None:
        """Wait in the queue, with the lock held. The thread then counts in `_taken`, even if this raises."""
        me = threading.get_ident()
        in_time = self._change.wait_for(
            lambda: self._queue[0] == me and self._taken < self._limit, deadline - time.monotonic()
        )
        self._queue.remove(me)
        self._taken += 1
        self._change.notify_all()
        if not in_time:
            raise SiteFault(f"every shell on {self.access.host} is busy, or the host does not answer")

    def _session(self, deadline: float) -> Session:
        """Return a working session. No script has been sent yet, so a dead one can be replaced."""
        while (left := deadline - time.monotonic()) > 0:
            with self._change:
                session = self._idle.pop() if self._idle else None
            if session:
                fresh = time.monotonic() - session.used_at < TRUSTED_SECONDS
                if session.open and (fresh or session.answers(min(ANSWER_SECONDS, max(left / 2, 1)))):
                    return session
                session.close()
                continue
            connection, new = self._connect(left)
            try:
                return Session(connection, min(CONNECT_SECONDS, left))
            except ChannelRefused:
                with self._change:
                    if others := self._taken - 1 + len(self._idle):
                        self._limit, self._refused_at = others, time.monotonic()
                        self._taken -= 1
                        self._queue.appendleft(threading.get_ident())
                        self._wait_for_turn(deadline)
                        continue
                if new:
                    raise
                if connection.interactive:
                    time.sleep(CLOSING_SECONDS)
                else:
                    connection.close()
            except SiteFault:
                if new or connection.alive:
                    raise
        raise SiteFault(f"no shell could be started on {self.access.host} in time")

    def _connect(self, seconds: float) -> tuple[Connection, bool]:
        """Return the connection, and whether it is new."""
        asked_at = time.monotonic()
        if not self._connecting.acquire(timeout=seconds):
            raise SiteFault(f"{self.access.host} is slow to let {self.access.user} sign in")
        try:
            if self._connection and self._connection.alive:
                return self._connection, False
            # Threads that waited for a failed sign-in share its error, since sites ban repeated tries.
            failed_at, reason = self._last_failure
            if failed_at > asked_at:
                raise SiteFault(reason)
            try:
                self._connection = self.dialer.connect(min(seconds, CONNECT_SECONDS))
            except SiteFault as fault:
                self._last_failure = (time.monotonic(), str(fault))
                raise
            return self._connection, True
        finally:
            self._connecting.release()

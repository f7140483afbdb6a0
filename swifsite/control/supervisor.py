"""Runs gunicorn and the django-q2 cluster, and replaces either when it dies or hangs."""

import logging
import os
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import close_old_connections, connection
from django.utils import timezone

from sites.loops import leases, message_log
from sites.models import Lease
from swifsite import environment
from swifsite.control.models import Cluster
from swifsite.control.processes import ProcessGroup
from swifsite.middleware import outages
from swifsite.middleware.waiting_requests import THREADS

log = logging.getLogger(__name__)

WATCH_SECONDS = 1
HUNG_AFTER_SECONDS = 10
BUSY_WITHIN_SECONDS = 5
START_UP_SECONDS = 30
STOP_SECONDS = 5
NAMED_PASSES = 6
FULL_BELOW_BYTES = 10**5


class Service:
    """A process group that is restarted whenever `trouble` returns a reason."""

    name: str
    group: ProcessGroup

    def start(self) -> None:
        raise NotImplementedError

    def trouble(self) -> str:
        return "" if self.group.alive else "has ended"

    def tidy(self) -> None:
        """Clean up after the processes have gone."""


class WebServer(Service):
    name = "the web server"

    def __init__(self, listener: socket.socket) -> None:
        self.listener = listener

    def start(self) -> None:
        descriptor = self.listener.fileno()
        web_workers = environment.text("SWIF_WEB_WORKERS")
        options = [
            f"--bind=fd://{descriptor}",
            f"--workers={web_workers}",
            f"--threads={THREADS}",
            "--preload",
            f"--graceful-timeout={STOP_SECONDS - 2}",
            "--limit-request-line=8190",
            "--log-level=warning",
            # ProxyMiddleware decides whom to believe. By default gunicorn believes anyone on loopback.
            "--forwarded-allow-ips=",
            # Otherwise X_Client_Subject, which a proxy passes on, would arrive as X-Client-Subject.
            "--header-map=drop",
            "--no-control-socket",
            "--config=python:swifsite.control.gunicorn_config",
        ]
        command = [sys.executable, "-P", "-m", "gunicorn", *options, "swifsite.wsgi"]
        self.group = ProcessGroup(command, {}, [descriptor])


class Workers(Service):
    """The watchdog: django-q2 replaces a dead worker, but hangs for good if that one held its queue's lock."""

    name = "the worker cluster"

    def __init__(self, sites: Sequence[str] = ()) -> None:
        self.sites = sites
        self.cluster = f"{socket.gethostname()[:80]}:{os.getpid()}"
        self.last_beat: datetime | None = None
        self.deadline = 0.0

    def start(self) -> None:
        self.tidy()
        self.last_beat, self.deadline = None, time.monotonic() + START_UP_SECONDS
        env = {"SWIF_CLUSTER": self.cluster, "SWIF_CLUSTER_SITES": ",".join(self.sites)}
        self.group = ProcessGroup([sys.executable, "-P", "-m", "swifsite", "qcluster", "--skip-checks"], env)

    def trouble(self) -> str:
        try:
            beat = Cluster.objects.filter(name=self.cluster).values_list("beat_at", flat=True).first()
            if beat != self.last_beat or (time.monotonic() > self.deadline and (self._is_busy() or _cannot_write())):
                self.last_beat, self.deadline = beat, time.monotonic() + HUNG_AFTER_SECONDS
        except DatabaseError as error:
            # The cluster cannot beat without the database, and a new one would do no better.
            log.warning("the database does not answer: %s", error)
            self.deadline = time.monotonic() + START_UP_SECONDS
            connection.close()
        return super().trouble() or (self._describe_hang() if time.monotonic() > self.deadline else "")

    def _describe_hang(self) -> str:
        unfinished = Lease.objects.filter(started_at__isnull=False, holder_host=socket.gethostname())
        with suppress(DatabaseError):
            if ours := [str(each) for each in unfinished.order_by("started_at") if self.group.holds(each.holder_pid)]:
                return f"is hung (in {', '.join(ours[:NAMED_PASSES])})"
        return "is hung"

    def _is_busy(self) -> bool:
        """Return whether the heartbeat is only waiting: behind many short passes, or with all workers in long ones."""
        lately = timezone.now() - timedelta(seconds=BUSY_WITHIN_SECONDS)
        ended = Lease.objects.filter(holder_host=socket.gethostname(), finished_at__gt=lately)
        if any(map(self.group.holds, set(ended.values_list("holder_pid", flat=True)))):
            return True
        holders = set(leases.running_on_this_host().values_list("holder_pid", flat=True))
        return sum(map(self.group.holds, holders)) >= settings.Q_CLUSTER["workers"]

    def tidy(self) -> None:
        with suppress(DatabaseError):
            Cluster.objects.filter(name=self.cluster).delete()
            Cluster.objects.filter(beat_at__lt=timezone.now() - timedelta(hours=1)).delete()
            leases.release_dead_holders()


def _cannot_write() -> bool:
    """Return whether SQLite's disk is full. A new cluster could not record its heartbeat either."""
    if connection.vendor != "sqlite" or connection.is_in_memory_db():  # type: ignore[attr-defined]
        return False
    if is_full := shutil.disk_usage(connection.settings_dict["NAME"]).free < FULL_BELOW_BYTES:
        log.warning(outages.FULL_REASON)
    return is_full


def supervise(services: Sequence[Service], alongside: Callable[[], None] | None = None) -> None:
    """Run the services until SIGINT, SIGTERM or SIGHUP. `alongside` runs in a thread once they have started."""
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup, a hang-up is not meant for us.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: stopping.set())
    for service in services:
        service.start()
    if alongside:
        threading.Thread(target=alongside, daemon=True).start()
    while not stopping.wait(WATCH_SECONDS):
        close_old_connections()
        for service in services:
            if trouble := service.trouble():
                log.error("%s %s; restarting it", service.name, trouble)
                service.group.kill()
                service.start()
                text = f"{service.name} on {socket.gethostname()} {trouble}, and was restarted"
                message_log.post(message_log.Level.ERROR, "watchdog", text)
    for service in services:
        service.group.ask_to_stop()
    deadline = time.monotonic() + STOP_SECONDS
    for service in services:
        service.group.kill(after=max(deadline - time.monotonic(), 0))
        service.tidy()

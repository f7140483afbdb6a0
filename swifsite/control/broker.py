"""django-q2's ORM broker, taught to queue the passes that are due.

django-q2's own schedules repeat once a minute at best. The broker polls the database anyway, so it looks at the
leases too. Each cluster has a queue of its own, and so takes only the sites that it may reach.
"""

import time
from datetime import timedelta
from typing import Any

from django.db import close_old_connections
from django.utils import timezone
from django_q.brokers.orm import ORM
from django_q.tasks import async_task

from sites import batch, leases
from sites.models import Lease
from swifsite import outages
from swifsite.control import tasks
from swifsite.control.processes import settle_memory

# If no worker has taken a queued pass by then, any cluster may queue it again.
QUEUED_FOR = timedelta(seconds=5)
BEAT_SECONDS = 3
# It looks often just after a pass, when more work is likely, and less often the longer nothing happens.
BUSY_POLL_SECONDS = 0.025
IDLE_POLL_SECONDS = 0.2
OUTAGE_POLL_SECONDS = 0.5


class LoopBroker(ORM):
    last_beat = last_pass = 0.0
    backlog = False

    def __init__(self, list_key: str | None = None) -> None:
        super().__init__(list_key)
        # The cluster makes its broker just before it forks the workers.
        for name in batch.batch_system_names():
            batch.load_batch_system(name)
        settle_memory()

    def dequeue(self) -> list[Any] | None:
        # django-q2 would sleep for 10 s on an error.
        with outages.sitting_out():
            return self._dequeue()
        time.sleep(OUTAGE_POLL_SECONDS)
        return None

    def acknowledge(self, task_id: Any) -> None:
        # The monitor would die of an error. A task that is delivered again does no harm.
        with outages.sitting_out():
            super().acknowledge(task_id)

    def _dequeue(self) -> list[Any] | None:
        close_old_connections()
        queued = self._queue_due_passes()
        now = time.monotonic()
        if queued:
            self.last_pass = now
        if now - self.last_beat > BEAT_SECONDS:
            self.last_beat = now
            async_task(tasks.beat, self.list_key, broker=self)
            queued = True
        # Other tasks wait for the next beat at most.
        if queued or self.backlog:
            found = super().dequeue()
            self.backlog = bool(found)
            return found
        time.sleep(min(max((now - self.last_pass) / 10, BUSY_POLL_SECONDS), IDLE_POLL_SECONDS))
        return None

    def _queue_due_passes(self) -> bool:
        now = timezone.now()
        queued = False
        if not leases.any_to_queue():
            return False
        for lease_id in tasks.due_here().filter(queued_until__lte=now).values_list("id", flat=True):
            if Lease.objects.filter(id=lease_id, queued_until__lte=now).update(queued_until=now + QUEUED_FOR):
                async_task(tasks.run_from, lease_id, broker=self)
                queued = True
        return queued

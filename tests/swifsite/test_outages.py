"""A database that goes away, and a cluster that is busy. tests/soak/ has the real thing."""

import os
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.db import OperationalError, connection

from sites.models import Lease
from swifsite.control import broker, tasks
from swifsite.control.supervisor import Workers
from workflows.api.views import jobs as views
from workflows.models import Job

pytestmark = pytest.mark.once

LOST = OperationalError(2013, "Lost connection to server during query")


def failing_with(error):
    def execute(*arguments):
        raise error

    return connection.execute_wrapper(execute)


def test_users_are_told_that_the_database_is_down(swif, client):
    client.force_login(swif.user)
    with failing_with(LOST):
        assert swif.refusal("list") == "swif2: the server's database does not answer\n"
        page = client.get("/")
    assert (page.status_code, page.content[:37]) == (503, b"The server's database does not answer")


def test_a_change_whose_commit_was_not_confirmed_is_asked_for_again_and_made_once(swif, monkeypatch):
    errors, finish = [LOST], views.JobViewSet.finalize_response

    def lose_the_first(*arguments, **keywords):
        if errors:
            raise errors.pop()
        return finish(*arguments, **keywords)

    monkeypatch.setattr(views.JobViewSet, "finalize_response", lose_the_first)
    assert [swif.add("once")] == [job.id for job in Job.objects.all()]
    assert not errors


def test_workers_sit_out_an_outage_and_no_other_error(site, monkeypatch):
    monkeypatch.setattr(broker, "OUTAGE_POLL_SECONDS", 0)
    monkeypatch.setattr(broker, "close_old_connections", lambda: None)
    queue, lease_id = broker.LoopBroker(), Lease.objects.first().id
    # The first task is a heartbeat, which takes no query.
    queue.dequeue()
    calls = [queue.dequeue, lambda: tasks.run_passes(lease_id), lambda: tasks.beat("c")]
    with failing_with(LOST):
        assert [call() for call in calls] == [None] * 3
    for call in calls:
        queue.next_plan = 0
        with failing_with(OperationalError(1054, "Unknown column")), pytest.raises(OperationalError):
            call()


def test_the_watchdog_spares_a_cluster_whose_heartbeat_waits_behind_passes(site, clock):
    workers = Workers()
    workers.group = SimpleNamespace(alive=True, holds=lambda pid: pid == os.getpid())
    tasks.run_loop(Lease.objects.first().id)
    workers.deadline = time.monotonic() - 1
    assert workers.trouble() == ""
    clock.shift(timedelta(seconds=10))
    workers.deadline = time.monotonic() - 1
    assert workers.trouble() == "is hung"

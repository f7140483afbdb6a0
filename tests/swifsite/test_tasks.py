import threading
import time
from datetime import timedelta

import pytest
from django.utils import timezone

from sites.loops import leases
from sites.models import Lease, Loop
from swifsite.control import broker, tasks
from workflows.loops.polling import markers, timing
from workflows.models import Attempt


def test_a_worker_stays_with_a_busy_loop_until_another_is_kept_waiting(site, clock, monkeypatch):
    for lease in Lease.objects.all():
        tasks.run_loop(lease.id)
    busy, passes = Lease.objects.get(loop=Loop.DISPATCH), []

    def never_done(ctx):
        passes.append(ctx)
        clock.shift(timedelta(seconds=0.4))
        if len(passes) == 5:
            leases.wake(Loop.REAP, ctx.login.id)
        return 0

    monkeypatch.setitem(tasks.PASSES, Loop.DISPATCH, never_done)
    leases.wake(Loop.DISPATCH, busy.login_id)
    tasks.run_passes(busy.id)
    assert len(passes) == 6
    assert {Loop.DISPATCH, Loop.REAP} <= set(leases.due().values_list("loop", flat=True))


def test_a_command_signals_the_broker(swif):
    broker._listener.cache_clear()
    assert not broker._await_signal(0)
    swif.load([{}])
    swif("run w")
    assert (broker._await_signal(0), broker._await_signal(0)) == (True, False)
    broker._listener().close()
    broker._listener.cache_clear()


@pytest.mark.parametrize("is_busy", [False, True])
def test_an_idle_worker_waits_at_the_site_for_a_jobs_end(swif, cluster, settings, monkeypatch, is_busy):
    cluster.auto_run = False
    swif.load([{}])
    swif("run w")
    swif.settle(0.01)
    monkeypatch.setattr(markers, "AWAIT_SECONDS", 60)
    monkeypatch.setattr(timing, "LATELY", timedelta(hours=1))
    settings.Q_CLUSTER = settings.Q_CLUSTER | {"workers": 1 if is_busy else 2}
    lease = Lease.objects.get(loop=Loop.POLLING)
    Lease.objects.filter(id=lease.id).update(due_at=timezone.now())
    job = threading.Timer(0.2, cluster.jobs[0].run)
    if not is_busy:
        job.start()
    started = time.monotonic()
    tasks.run_loop(lease.id, in_a_worker=True)
    assert time.monotonic() - started < 60
    assert bool(Attempt.objects.get().started_at) != is_busy
    if not is_busy:
        job.join()

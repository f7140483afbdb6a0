from datetime import timedelta

from sites.loops import leases
from sites.models import Lease, Loop
from swifsite.control import tasks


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

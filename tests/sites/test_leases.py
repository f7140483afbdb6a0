import contextvars
from contextlib import closing
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.utils import timezone

from sites.errors import SiteFault
from sites.loops import leases, passes, wakeups
from sites.models import Lease, Loop, Priority, Site, Wakeup


@pytest.fixture
def lease(site, clock):
    return Lease.objects.get(loop=Loop.DISPATCH)


def run(lease, function):
    passes.run(leases.acquire(lease.id), function)
    lease.refresh_from_db()


def fail_with(error):
    def function(ctx):
        raise error

    return function


def test_a_lease_has_one_holder_until_it_lapses_within_15_seconds(lease, clock):
    first = leases.acquire(lease.id)
    clock.shift(timedelta(seconds=10))
    assert (first.renew(), leases.acquire(lease.id)) == (True, None)
    clock.shift(timedelta(seconds=10))
    assert leases.acquire(lease.id) is None
    clock.shift(timedelta(seconds=5))
    assert leases.acquire(lease.id)


def test_a_holder_that_was_replaced_can_neither_write_nor_release(lease, clock):
    def stall_then_write(ctx):
        clock.shift(timedelta(seconds=15))
        assert leases.acquire(lease.id)
        with ctx.write():
            Site.objects.update(cores=7)

    run(lease, stall_then_write)
    assert (Site.objects.get().cores, lease.error, leases.acquire(lease.id)) == (None, "", None)


def test_a_wake_up_during_a_pass_is_not_lost(lease):
    elsewhere = contextvars.Context()
    run(lease, lambda ctx: elsewhere.run(leases.wake, Loop.DISPATCH, lease.login_id))
    assert lease in leases.due()
    run(lease, lambda ctx: None)
    assert lease not in leases.due()


def test_a_fault_backs_off_and_a_wake_up_does_not_cut_that_short(lease, clock):
    pauses = []
    for _ in range(8):
        run(lease, fail_with(SiteFault("down")))
        leases.wake(Loop.DISPATCH, lease.login_id)
        assert leases.acquire(lease.id) is None
        pauses.append(round((lease.blocked_until - timezone.now()).total_seconds()))
        clock.shift(timedelta(seconds=pauses[-1] + 1))
    assert pauses == [2, 4, 8, 16, 32, 64, 120, 120]
    run(lease, lambda ctx: None)
    assert lease.login.blocked_lease() is None


def test_changing_a_site_lifts_its_holds(lease, site):
    run(lease, fail_with(SiteFault("sbatch cannot be run")))
    site.save()
    assert lease in leases.due()


def test_a_bug_is_recorded_and_tried_again_with_back_off_or_after_a_restart(lease, clock):
    pauses = []
    for _ in range(8):
        clock.shift(max(lease.due_at - timezone.now(), timedelta()))
        run(lease, fail_with(KeyError("oops")))
        pauses.append(round((lease.due_at - timezone.now()).total_seconds()))
    assert (lease.error, pauses) == ("KeyError: 'oops'", [5, 10, 20, 40, 80, 160, 300, 300])
    leases.after_a_start()
    assert lease in leases.due()


def test_a_pass_that_keeps_killing_its_worker_is_named_and_backs_off(lease, clock):
    for _ in range(4):
        assert leases.acquire(lease.id)
        clock.shift(timedelta(seconds=13))
    run(lease, lambda ctx: pytest.fail("it ran"))
    assert (lease.error, lease in leases.due()) == ("WorkersLost: 4 workers in a row died or hung in this pass", False)


def test_no_other_host_reaches_a_pinned_site(lease):
    Site.objects.update(pinned_to="egress")
    assert leases.acquire(lease.id) is None


def test_only_the_leases_of_dead_processes_are_released_early(lease):
    leases.acquire(lease.id)
    leases.release_dead_holders()
    assert leases.acquire(lease.id) is None
    Lease.objects.update(holder_pid=2**22 + 1)
    leases.release_dead_holders()
    assert leases.acquire(lease.id)


def test_a_login_at_rest_is_looked_at_less_often_until_it_is_woken(lease, clock):
    def rest():
        clock.shift(max(lease.due_at - timezone.now(), timedelta()))
        run(lease, lambda ctx: None)
        return (lease.due_at - lease.finished_at).total_seconds()

    leases.wake(Loop.DISPATCH, lease.login_id)
    lease.refresh_from_db()
    assert ([rest() for _ in range(3)], lease.priority) == ([20, 120, 120], Priority.SWEEP)
    for number in range(20):
        Site.objects.create(name=f"site{number}", batch="fake", root=f"/nowhere/{number}")
    assert rest() == 2 * Lease.objects.count()


def test_a_wake_up_commits_with_its_work_and_outlives_the_process_that_made_it(lease, monkeypatch):
    run(lease, lambda ctx: None)
    # The process dies just after each commit.
    monkeypatch.setattr(leases.transaction, "on_commit", lambda function, robust: None)
    with transaction.atomic():
        leases.wake(Loop.DISPATCH, lease.login_id)
        transaction.set_rollback(True)
    wakeups.deliver()
    assert lease not in leases.due()
    leases.wake(Loop.DISPATCH, lease.login_id)
    wakeups.deliver()
    assert lease in leases.due()


def test_a_start_wakes_no_login(lease):
    for each in Lease.objects.all():
        run(each, lambda ctx: None)
    leases.after_a_start()
    assert set(leases.due().values_list("loop", flat=True)) == {"storage", "notify", "trends"}


@pytest.mark.django_db(transaction=True)
@pytest.mark.slow
def test_wake_ups_are_delivered_while_another_transaction_is_adding_one():
    if connection.vendor != "mysql":
        pytest.skip("SQLite has one writer at a time")
    Wakeup.objects.bulk_create(Wakeup(loop="analysis", scope=number, user_id=1) for number in range(10))
    with closing(connection.copy()) as other, other.cursor() as cursor:
        cursor.execute("BEGIN")
        cursor.execute("INSERT INTO sites_wakeup (`loop`, scope, user_id) VALUES ('analysis', 99, 1)")
        connection.cursor().execute("SET innodb_lock_wait_timeout = 1")
        wakeups.deliver()
        cursor.execute("ROLLBACK")
    assert (leases.due().count(), Wakeup.objects.count()) == (10, 0)

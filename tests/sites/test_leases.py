import contextvars
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from sites import leases
from sites.errors import SiteFault
from sites.models import Lease, Loop, Site
from swifsite.control import gunicorn_config


@pytest.fixture
def lease(site, clock):
    return Lease.objects.get(loop=Loop.DISPATCH)


def run(lease, function):
    leases.run_pass(leases.acquire(lease.id), function)
    lease.refresh_from_db()


def fail_with(error):
    def function(turn):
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
    def stall_then_write(turn):
        clock.shift(timedelta(seconds=15))
        assert leases.acquire(lease.id)
        with turn.write():
            Site.objects.update(cores=7)

    run(lease, stall_then_write)
    assert (Site.objects.get().cores, lease.error, leases.acquire(lease.id)) == (None, "", None)


def test_a_wake_up_during_a_pass_is_not_lost(lease):
    elsewhere = contextvars.Context()
    run(lease, lambda turn: elsewhere.run(leases.wake, Loop.DISPATCH, lease.login_id))
    assert lease in leases.due()
    run(lease, lambda turn: None)
    assert lease not in leases.due()


def test_a_fault_backs_off_and_a_wake_up_does_not_cut_that_short(lease, clock):
    pauses = []
    for _ in range(8):
        run(lease, fail_with(SiteFault("down")))
        leases.wake(Loop.DISPATCH, lease.login_id)
        assert leases.acquire(lease.id) is None
        pauses.append(round((lease.held_until - timezone.now()).total_seconds()))
        clock.shift(timedelta(seconds=pauses[-1] + 1))
    assert pauses == [2, 4, 8, 16, 32, 64, 120, 120]
    run(lease, lambda turn: None)
    assert lease.login.hold() is None


def test_changing_a_site_lifts_its_holds(lease, site):
    run(lease, fail_with(SiteFault("sbatch cannot be run")))
    site.save()
    assert lease in leases.due()


def test_a_bug_is_recorded_and_tried_again(lease, clock):
    run(lease, fail_with(KeyError("oops")))
    clock.shift(timedelta(seconds=6))
    assert (lease.error, lease in leases.due()) == ("KeyError: 'oops'", True)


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
        run(lease, lambda turn: None)
        return (lease.due_at - lease.finished_at).total_seconds()

    assert [rest() for _ in range(4)] == [20, 60, 120, 120]
    leases.wake(Loop.DISPATCH, lease.login_id)
    lease.refresh_from_db()
    assert rest() == 20
    for number in range(20):
        Site.objects.create(name=f"site{number}", batch="fake", root=f"/nowhere/{number}")
    assert [rest() for _ in range(6)] == [20, 60, 180, 540, *[2 * Lease.objects.count()] * 2]


def test_a_new_web_worker_makes_up_for_lost_wake_ups(lease, monkeypatch):
    monkeypatch.setattr(connection, "close", lambda: None)
    for each in Lease.objects.all():
        run(each, lambda turn: None)
    assert not leases.due()
    gunicorn_config.post_worker_init(None)
    assert leases.due().count() == Lease.objects.count()


def test_a_holder_that_died_may_have_lost_wake_ups(lease, clock):
    for each in Lease.objects.all():
        run(each, lambda turn: None)
    leases.acquire(lease.id)
    assert not leases.any_to_queue()
    clock.shift(timedelta(seconds=15))
    assert not leases.any_to_queue()
    leases.acquire(lease.id)
    assert (leases.any_to_queue(), leases.due().count()) == (True, Lease.objects.count() - 1)

"""Which passes the workers get, and that a pass which waits for a site keeps none."""

import threading
from collections import Counter
from datetime import timedelta
from functools import partial

import pytest
from django.db.models import F
from django.utils import timezone
from django_q.signing import SignedPackage

from sites.loops import leases, wakeups
from sites.models import Lease, Priority
from sites.shells.local import LocalShell
from swifsite.control import broker, order, tasks, threads


@pytest.fixture
def due(db, clock):
    """Makes so many leases that are due."""
    scopes = iter(range(1, 10**6))

    def make(count, loop="dispatch", priority=Priority.PROMPT, **values):
        clock.shift(timedelta(seconds=1))
        Lease.objects.bulk_create(
            Lease(loop=loop, scope=next(scopes), priority=priority, **values) for _ in range(count)
        )
        clock.shift(timedelta(seconds=1))

    return make


def plan():
    return [each for task in order.plan() for each in task.passes]


def start(passes):
    now = timezone.now()
    running = {"started_at": now - timedelta(seconds=1), "expires_at": now + timedelta(hours=1)}
    Lease.objects.filter(id__in=[each.id for each in passes]).update(
        holder_host=leases.socket.gethostname(), epoch=F("epoch") + 1, **running
    )
    return passes


def users(tasks):
    return [[each.user_id for each in task.passes] for task in tasks]


def test_a_backlog_gets_a_third_of_the_workers_and_its_users_take_turns(due):
    due(500, priority=Priority.SWEEP, user_id=1)
    due(500, priority=Priority.TIMER, user_id=2)
    due(500, "analysis", user_id=3)
    due(500, user_id=4)
    due(1, user_id=5)
    first, second = tasks = order.plan()
    assert users(tasks) == [[3, 2, 4, 2, 5, 2, 3, 2], [4, 2, 3, 2, 4, 2, 3, 2]]
    assert order.plan(order.not_begun(tasks)) == []
    start([*first.passes, second.passes[0]])
    assert [len(task.passes) for task in order.not_begun(tasks)] == [7]
    assert len(order.plan(order.not_begun(tasks))) == 1
    Lease.objects.filter(user_id__gt=1).delete()
    assert users(order.plan()) == [[1]]


def test_all_that_follows_from_a_command_goes_before_a_backlog_of_any_age(due, clock):
    due(300)
    Lease.objects.update(user_id=F("id") + 1000)
    due(1, user_id=7), due(1, priority=Priority.TIMER, user_id=7), due(1, user_id=8), due(1, "notify")
    due(300, user_id=9)
    for user_id, count in ((7, 1), (8, 1), (9, 101)):
        leases.wake_each(leases.Key("analysis", user_id * 1000 + number, user_id) for number in range(count))
        wakeups.deliver()
        clock.shift(timedelta(seconds=1))
    assert users(task for task in order.plan() if task.goes_first) == [[0], [8], [7], [8], [7], [7]]
    clock.shift(order.FIRST_FOR)
    assert users(task for task in order.plan() if task.goes_first) == [[0]]


def test_a_user_s_analysis_gets_a_third_of_the_workers(due):
    due(9, "analysis", user_id=1, asked_at=timezone.now())
    assert len(start(plan())) == 2
    assert plan() == []


def test_however_many_sites_hang_a_healthy_one_has_room(due):
    for site_id in range(1, 21):
        due(40, site_id=site_id, user_id=site_id)
    hung = Counter()
    while passes := start(plan()):
        hung.update(each.site_id for each in passes)
    assert (len(hung), 300 < hung.total() < 400) == (20, True)
    due(9, site_id=21)
    while start(plan()):
        pass
    assert Lease.objects.filter(site_id=21, started_at__isnull=False).count() >= order.LEAST_AT_A_SITE


def test_logins_that_keep_failing_leave_their_site_s_places_to_its_others(due):
    due(100, site_id=1, faults=3)
    while start(plan()):
        pass
    due(1, site_id=1, priority=Priority.TIMER)
    assert (Lease.objects.filter(started_at__isnull=False).count(), len(plan())) == (11, 1)


@pytest.mark.once
def test_the_broker_hands_a_pass_out_once_and_only_when_asked(due, monkeypatch):
    monkeypatch.setattr(broker, "close_old_connections", lambda: None)
    monkeypatch.setattr(order, "LOST", timedelta(hours=1))
    monkeypatch.setattr(broker, "BEAT_SECONDS", 10**10)
    due(5)
    queue = broker.LoopBroker()
    handed = [SignedPackage.loads(package) for _ in range(8) for _, package in queue.dequeue() or ()]
    expected = [(tasks.run_from, each.id) for each in Lease.objects.order_by("-id")]
    assert [(task["func"], *task["args"]) for task in handed] == expected


@pytest.mark.once
def test_a_worker_goes_on_while_its_passes_wait_for_a_site(tmp_path):
    ended, all_ended = [], threading.Semaphore(0)

    def ask(name, command):
        LocalShell({}).ask("", [command])
        ended.append(name)
        all_ended.release()

    for _ in range(4):
        threads.run(partial(ask, "hung", f"until [[ -e {tmp_path}/answer ]]; do sleep 0.05; done"))
    threads.run(partial(ask, "healthy", "true"))
    assert (all_ended.acquire(timeout=30), ended) == (True, ["healthy"])
    (tmp_path / "answer").touch()
    assert all(all_ended.acquire(timeout=30) for _ in range(4))

from datetime import timedelta
from pathlib import Path

import pytest
from django.apps import apps
from django.contrib.sessions.models import Session
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from django_q.models import Task

from sites.loops import message_log
from sites.models import Message, Sample
from tests.pages import browser
from workflows.loops import retention
from workflows.models import Event, Product


def sizes():
    return {model._meta.label: model.objects.count() for model in apps.get_models()}


def shrunk(before):
    return {label for label, size in sizes().items() if size < before[label]}


@pytest.fixture
def past(swif, site, cluster, clock):
    """Some work, people's actions on it, and what a server leaves about, all of it ten years ago."""
    Path("in").write_text("x")
    swif.add("made", "-input in in -output out made.out -catalog /made", "cp in out")
    swif.add("blessed", command="false")
    swif.hold()()
    swif.run()
    swif("bless-jobs w")
    swif.settle()
    swif.step("trends")
    browser(swif)
    message_log.post(message_log.Level.ERROR, "watchdog", "restarted")
    now, login = timezone.now(), site.logins.get()
    login.pilots.create(slurm_login=login, shape=[0, 1, 1, 1], wall_secs=60, ended_at=now, followed=False)
    Task.objects.create(id="a", name="a", func="a", started=now, stopped=now, success=False)
    assert Product.objects.exists()
    clock.shift(timedelta(days=3650))
    return sizes()


@pytest.mark.once
def test_by_default_only_what_is_no_history_goes(swif, past):
    then = timezone.now() - timedelta(days=1)
    swif.settle()
    assert shrunk(past) - {"sites.Sample", "django_q.Failure", "sites.Lease"} == {
        "sessions.Session",
        "workflows.IdempotencyRecord",
        "django_q.Task",
    }
    assert not Session.objects.exists()
    assert set(Sample.objects.filter(start__lt=then.timestamp()).values_list("step", flat=True)) == {0, 86400}


@pytest.mark.slow
def test_pruning_keeps_attempts_people_s_actions_and_lineage(swif, past, settings, monkeypatch):
    swif.step("trends")
    before, by_people = sizes(), list(Event.objects.exclude(actor__startswith="loop:"))
    settings.SWIF_PRUNE_DAYS = 3651
    swif.step("trends")
    assert not shrunk(before)

    swif.add("young")
    swif.run()
    young = list(Event.objects.filter(job__name="young"))
    before, settings.SWIF_PRUNE_DAYS = sizes(), 30
    monkeypatch.setattr(retention, "CHUNK", 5)
    swif.step("trends")
    assert 0 < before["workflows.Event"] - Event.objects.count() <= 5
    for _ in range(6):
        swif.step("trends")
    assert shrunk(before) == {"workflows.Event", "sites.Message", "pools.Pilot"}
    assert {*by_people, *young} <= set(Event.objects.all())
    assert set(Message.objects.values_list("source", flat=True)) == {"operator"}
    kept = (
        Event.objects.filter(job__name="blessed")
        .exclude(new_state="")
        .order_by("id")
        .values_list("subject", "new_state")
    )
    assert list(kept) == [("attempt", "problem"), ("attempt", "reaping"), ("attempt", "done"), ("job", "done")]
    assert browser(swif).get(swif.attempt("blessed").job.get_absolute_url()).status_code == 200

    with CaptureQueriesContext(connection) as queries:
        swif.step("trends")
    assert not [each for each in queries if each["sql"].startswith("DELETE")]

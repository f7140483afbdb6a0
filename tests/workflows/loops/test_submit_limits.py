"""A full QOS or a drained partition holds back only the jobs that ask for it."""

from datetime import timedelta
from pathlib import Path

import pytest
from django.core import mail

from sites.batch import Deferred
from sites.models import Site, SubmitLimit
from tests.harness import change
from workflows.models import Attempt

DEBUG = {"batch_flags": ["-q", "debug"]}


@pytest.fixture
def refusals(swif, site, cluster):
    """The QOS debug takes one job at a time, and its jobs wait to be run."""
    refused = []

    def submit(request):
        limited = "debug" in request.flags and request.directory.startswith(site.root)
        if limited and cluster.alive():
            refused.append(request)
            return Deferred("QOSMaxSubmitJobPerUserLimit", queue_only=True)
        cluster.auto_run = not limited
        return cluster.accept(request)

    cluster.on_submit = submit
    return refused


def test_only_its_own_jobs_wait_and_each_end_makes_room(swif, cluster, refusals):
    swif.load([{"name": f"d{n}", **DEBUG} for n in range(3)] + [{"name": "same workflow"}])
    swif.run()
    swif.load([{"name": "other workflow"}], "v")
    swif("run v")
    swif.settle()
    waiting = {"d0": "queued", "d1": "preparing", "d2": "preparing"}
    assert swif.progress() == {**waiting, "same workflow": "done", "other workflow": "done"}
    assert swif.why("d2") == "farm takes no more jobs for qos=debug just now: QOSMaxSubmitJobPerUserLimit"
    swif.settle(70)
    assert len({each.name for each in refusals}) == 2
    assert len(refusals) <= 12
    asked = len(refusals)
    change(Site.objects.get())
    swif.settle()
    assert len(refusals) > asked
    for _ in range(3):
        cluster.alive()[0].run()
        swif.settle(5)
    assert (set(swif.progress().values()), Attempt.objects.count(), SubmitLimit.objects.count()) == ({"done"}, 5, 0)


@pytest.mark.parametrize("limit", ["stage_ahead", "max_active"])
@pytest.mark.once
def test_they_take_no_other_workflow_s_places(swif, site, refusals, limit):
    change(site, **{limit: 3})
    Path("in").touch()
    reading = {"inputs": [{"local": "in", "remote": "in"}]}
    swif.load([{"name": f"d{n}", **DEBUG, **reading} for n in range(8)])
    swif.run()
    swif.load([{"name": "other", **reading}], "v")
    swif("run v")
    swif.settle()
    assert swif.progress()["other"] == "done"
    assert Attempt.objects.filter(state="ready").count() <= 3


@pytest.mark.once
def test_they_leave_for_another_site_at_no_cost(swif, refusals, tmp_path):
    Site.objects.create(name="far", batch="fake", root=str(tmp_path / "far"))
    swif.load([{"name": name, **DEBUG} for name in "ab"])
    swif.run()
    swif("add-site-job w -all -site far")
    swif.settle(20)
    assert (swif.progress(), swif.attempt("b").login.site.name) == ({"a": "queued", "b": "done"}, "far")
    assert Attempt.objects.count() == 2


@pytest.mark.once
def test_the_user_is_told_of_one_that_lasts(swif, refusals):
    swif.load([{"name": name, **DEBUG} for name in "ab"])
    swif("notify w -email someone@example.org -when held")
    swif.run()
    assert mail.outbox == []
    swif.clock.shift(timedelta(hours=1))
    swif.settle()
    assert "takes no more jobs for qos=debug" in mail.outbox[0].body

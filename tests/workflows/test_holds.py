"""Operators' holds on sites, and the message log."""

from datetime import timedelta

import pytest
from django.utils import timezone

from sites.models import Message
from swifsite.client import ClientError
from tests.pages import browser, text


def hold(swif, **window):
    times = {key: (timezone.now() + timedelta(hours=hours)).isoformat() for key, hours in window.items()}
    return swif.server.post("holds/", site="farm", reason="new disks", **times)["id"]


@pytest.mark.once
def test_a_hold_stops_submissions_and_lets_running_jobs_finish(swif, cluster):
    cluster.auto_run = False
    swif.add("running")
    swif.run()
    hold_id = hold(swif)
    swif.add("new")
    cluster.jobs[0].run()
    swif.settle(60)
    assert swif.progress() == {"running": "done", "new": "preparing"}
    assert "the site farm is held by owner: new disks" in swif("diagnose w").out
    swif.server.request("DELETE", f"holds/{hold_id}/", {})
    swif.settle()
    assert (swif.progress()["new"], swif.attempt("new").number) == ("queued", 1)


def test_a_window_begins_and_ends_by_itself(swif, clock):
    hold(swif, starts_at=1, ends_at=2)
    swif.add("before")
    swif.run()
    clock.shift(timedelta(minutes=119, seconds=50))
    swif.add("during")
    swif.settle()
    assert swif.progress() == {"before": "done", "during": "preparing"}
    swif.settle(11)
    assert (swif.progress()["during"], list(swif.server.pages("holds/"))) == ("done", [])


@pytest.mark.parametrize("window", [{"ends_at": -1}, {"starts_at": 2, "ends_at": 1}])
def test_a_window_that_holds_nothing_is_refused(swif, window):
    with pytest.raises(ClientError, match="must end in the future, and after it starts"):
        hold(swif, **window)


def test_the_clock_of_expiry_stops_while_a_site_is_held(swif, cluster, clock):
    cluster.auto_run = False
    swif.add("a")
    swif.run()
    cluster.jobs[0].forgotten = True
    hold(swif)
    clock.shift(timedelta(days=6))
    swif.settle()
    assert swif.progress() == {"a": "queued"}


@pytest.mark.once
@pytest.mark.slow
def test_an_outage_is_one_message_and_its_end_another(swif, stranger, cluster):
    cluster.auto_run, cluster.down = False, True
    swif.add("a")
    swif.run()
    swif.settle(60)
    cluster.down = False
    swif.settle(130)
    first, second = Message.objects.order_by("id")
    assert (first.text, first.times > 3, second.text) == (
        "the login is held: the controller is down",
        True,
        "works again",
    )
    hold(swif)

    def shown(person, query=""):
        page = text(browser(person).get(f"/messages/?{query}"))
        return [word for word in ("controller", "works again", "new disks") if word in page]

    assert shown(swif, "level=30&source=polling&site=farm&hours=1") == shown(swif, "q=CONTROLLER") == ["controller"]
    assert shown(stranger) == ["new disks"]

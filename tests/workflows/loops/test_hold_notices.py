from datetime import timedelta

from django.utils import timezone

from tests.pages import address, browser, text
from workflows.actions.sites import holds


def test_an_operator_s_hold_is_told_once_to_those_whose_work_it_holds(swif, site, clock, mailoutbox):
    for name in ("finished", "w", "late"):
        swif.load([{"name": name}], name)
        swif(f"notify {name} -when held -email {name}@example.org")
    swif("run finished")
    swif.settle()
    holds.place(swif.user, site, "new disks")
    swif.run()
    for _ in range(2):
        clock.shift(timedelta(seconds=11))
        swif.settle()
        assert [(mail.to, "new disks" in mail.body) for mail in mailoutbox][:1] == [(["w@example.org"], True)]
        swif("run late")
    assert [mail.to for mail in mailoutbox] == [["w@example.org"], ["late@example.org"]]
    shown = ["farm is held: new disks" in text(browser(swif).get(address("jobs/", name))) for name in ("w", "finished")]
    assert shown == [True, False]


def test_a_hold_that_is_to_come_is_shown_at_once_and_told_when_it_begins(swif, site, clock, mailoutbox):
    swif.add("a")
    swif("notify w -when held")
    holds.place(swif.user, site, "new disks", timezone.now() + timedelta(hours=1))
    swif.run("-joblimit 0")
    assert ("farm will be held from" in text(browser(swif).get(address())), mailoutbox) == (True, [])
    clock.shift(timedelta(hours=1))
    swif.settle()
    assert [mail.subject for mail in mailoutbox] == ["[Swif] w is held at farm"]

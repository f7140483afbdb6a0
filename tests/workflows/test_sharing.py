"""Groups, delegates and tiers, through the client. tests/test_routes.py has every route."""

import json
from pathlib import Path

import pytest
from django.contrib.auth.models import Group

from workflows.models import Event, Workflow


@pytest.fixture
def failed(swif):
    swif.add("a", command="echo words; false")
    swif.run()


def test_a_group_sees_and_acts_for_as_long_as_it_is_shared(swif, stranger, failed):
    stranger.user.groups.add(Group.objects.create(name="hall"))
    assert "may not see the commands, files and logs of owner's workflow w" in stranger.refusal("logs w a -user owner")
    assert "unknown group hal; there are: hall" in swif.refusal("share w -group hal")
    assert swif("share w -group hall").out == "w is shared with hall\n"
    assert "words" in stranger("logs w a -user owner").out
    stranger("modify-jobs w -user owner -ram 2GB")
    assert Event.objects.get(reason__startswith="modified").actor == "stranger"
    for line in ("modify-jobs w -all -partition x", "cancel w -delete", "share w -off", "add-job w -name b -shell sh"):
        assert "stranger may not" in stranger.refusal(f"{line} -user owner", *["true"] * line.startswith("add"))
    swif("share w -off")
    assert "may not act on" in stranger.refusal("pause w -user owner")


def test_a_delegate_acts_as_the_account_and_events_name_the_person(swif, stranger):
    Path("w.json").write_text(json.dumps({"name": "imported", "jobs": []}))
    Path("w.jsub").write_text("PROJECT: p\nTRACK: t\nCOMMAND: true\n")
    lines = ["create made -user owner", "import -file w.json -user owner", "add-jsub auger -script w.jsub -user owner"]
    lines += ["add-job w -create -user owner -name a false"]
    for line in lines:
        assert "stranger may not create workflows for owner" in stranger.refusal(line)
    swif.user.delegates.add(stranger.user)
    for line in [*lines, "run w -user owner"]:
        stranger(line)
    swif.settle()
    stranger("modify-jobs w -user owner -command true")
    swif.settle()
    assert (swif.progress()["a"], swif.attempt("a").login.user) == ("done", swif.user)
    assert {each.owner for each in Workflow.objects.all()} == {swif.user}
    assert set(Event.objects.exclude(actor__contains=":").values_list("actor", flat=True)) == {"stranger"}


def test_a_delegate_gets_neither_the_account_s_tier_nor_what_it_is_a_delegate_of(swif, stranger, failed):
    operator = swif.person("operator", "operator")
    swif.user.delegates.add(operator.user)
    operator.user.delegates.add(stranger.user)
    assert "may not act on" in stranger.refusal("pause w -user owner")


@pytest.mark.parametrize("change", [{"is_active": False}, {"tier": "viewer"}])
def test_a_delegate_gets_nothing_from_an_account_that_may_do_nothing(swif, stranger, change):
    production = swif.person("production")
    production("create w")
    production.user.delegates.add(stranger.user)
    type(swif.user).objects.filter(username="production").update(**change)
    assert "may not act on" in stranger.refusal("run w -user production")


def test_a_viewer_changes_nothing_even_in_a_group(swif, failed):
    viewer = swif.person("viewer", "viewer")
    viewer.user.groups.add(Group.objects.create(name="hall"))
    swif("share w -group hall")
    assert viewer("status w -user owner").pairs["problems"] == "1"
    for line in ("create mine", "retry-jobs w -user owner"):
        assert "viewer is a viewer, and may not" in viewer.refusal(line)


def test_only_operators_raise_a_priority(swif, stranger):
    stranger("create w")
    assert "only an operator may raise the priority above 0" in stranger.refusal("run w -priority 1")
    assert "priority" in swif.refusal("run w -user stranger -priority 6")
    swif("run w -user stranger -priority 3")
    stranger("run w -priority 2")
    assert "above 2" in stranger.refusal("run w -priority 3")


def test_a_full_site_is_shared_by_priority(swif, site, cluster):
    cluster.auto_run, site.max_jobs = False, 10
    site.save()
    for name, priority in (("low", 0), ("high", 2)):
        swif.load([{"name": name}] * 20, name)
        swif("run", name, "-priority", priority)
    swif.step("analysis")
    swif.settle()
    assert sorted(job.request.name.split(".")[0] for job in cluster.jobs) == ["high"] * 8 + ["low"] * 2

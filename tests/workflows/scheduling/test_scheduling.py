"""The order in which jobs start, how workflows share a site, and the choice among a job's sites."""

from collections import Counter
from pathlib import Path

import pytest

from sites.batch import Deferred
from sites.models import Site
from tests.disk import leftovers
from tests.harness import change
from transfers.models import Transfer
from workflows.models import Attempt, Job, Stray
from workflows.scheduling import start_order


def reading(files, prefix=""):
    for name in files:
        Path(name).write_text(name)
    return [{"name": f"{prefix}{name}{n}", "inputs": [{"local": "in", "remote": name}]} for n, name in enumerate(files)]


def started():
    return " ".join(Attempt.objects.order_by("id").values_list("job__name", flat=True))


def active():
    return Counter(Attempt.objects.exclude(state="done").values_list("workflow__name", flat=True))


def finish(swif, cluster, jobs=None):
    for job in cluster.alive()[:jobs]:
        job.run()
    swif.settle(3)


def sites():
    return dict(Job.objects.values_list("name", "site__name"))


@pytest.fixture
def far(swif, tmp_path):
    return Site.objects.create(name="far", batch="fake", root=str(tmp_path / "far"))


def test_jobs_that_share_a_file_run_together(swif):
    swif.load(reading("abcabc"))
    swif.run("-maxconcurrent 1")
    assert (started(), Transfer.objects.filter(carried=True).count()) == ("a0 a3 b1 b4 c2 c5", 3)


def test_what_another_workflow_has_staged_comes_first(swif, cluster):
    cluster.auto_run = False
    swif.load(reading("c", "other-"), name="other")
    swif("run other")
    swif.settle()
    swif.load(reading("abc"))
    swif.run("-maxconcurrent 1")
    assert started() == "other-c0 c2"


def test_the_costliest_input_decides(swif):
    Path("large").write_text("x" * 1000)
    jobs = reading("abc")
    for job in (jobs[0], jobs[2]):
        job["inputs"].append({"local": "more", "remote": "large"})
    swif.load(jobs)
    swif.run("-maxconcurrent 1")
    assert started() == "a0 c2 b1"


@pytest.mark.once
def test_no_job_starves_behind_cheaper_ones(swif, monkeypatch):
    monkeypatch.setattr(start_order, "MAX_OVERTAKEN", 2)
    swif.load(reading("abaaa"))
    swif.run("-maxconcurrent 1")
    assert started() == "a0 a2 a3 b1 a4"


def test_staging_runs_only_so_far_ahead_of_the_compute(swif, site, cluster):
    change(site, max_jobs=1)
    cluster.auto_run = False
    swif.load([*reading("abcde"), {"name": "bare"}])
    swif.run()
    assert sorted(swif.progress().values()) == ["pending"] * 3 + ["preparing"] * 2 + ["queued"]
    assert swif.why("e4") == "2 attempts at farm are staged ahead of the compute already"
    cluster.auto_run = True
    finish(swif, cluster)
    assert set(swif.progress().values()) == {"done"}


def test_users_share_a_site_equally_and_workflows_by_priority(swif, site, cluster, give_login):
    change(site, max_active=6)
    cluster.auto_run = False
    other = swif.person("other")
    give_login(other, site)
    for person, name in ((swif, "w"), (swif, "urgent"), (other, "theirs")):
        person.load([{"name": name}] * 20, name=name)
    swif("run urgent -priority 1")
    swif("run w")
    other("run theirs")
    swif.settle(0)
    # A user's weight is that of their weightiest workflow.
    assert active() == {"urgent": 3, "w": 1, "theirs": 2}
    assert "farm has its limit of 6 attempts, which its users share" in other("diagnose theirs").out


@pytest.mark.once
def test_a_latecomer_gets_the_places_that_come_free(swif, site, cluster):
    change(site, max_active=4)
    cluster.auto_run = False
    swif.load([{"name": "early"}] * 12)
    swif.run()
    swif.load([{"name": "late"}] * 3, name="late")
    swif("run late")
    finish(swif, cluster, 3)
    assert active() == {"w": 2, "late": 2}


def test_a_share_that_is_not_used_goes_to_others(swif, site, cluster):
    change(site, max_active=6)
    cluster.auto_run = False
    swif.load([{"name": "many"}] * 12)
    swif.load([{"name": "few"}] * 12, name="few")
    swif("run few -maxconcurrent 1")
    swif.run()
    assert active() == {"w": 5, "few": 1}


def test_jobs_spread_over_their_sites_and_follow_their_data(swif, far, cluster):
    cluster.auto_run = False
    swif.load([*reading("abab"), {"name": "bare"}])
    swif("add-site-job w -all -site far")
    swif.run()
    assert sites() == {"a0": "farm", "a2": "farm", "b1": "far", "b3": "far", "bare": "farm"}
    assert Transfer.objects.filter(carried=True).count() == 2


def test_a_full_site_does_not_hide_the_jobs_of_another(swif, site, far, cluster):
    change(site, max_active=1)
    cluster.auto_run = False
    for name, where in (("a", "farm"), ("b", "farm"), ("c", "farm"), ("d", "far")):
        swif.add(name, f"-site {where}" * (where == "far"))
    swif.run("-maxconcurrent 2")
    assert started() == "a d"


def test_a_held_site_is_given_only_the_jobs_that_have_no_other(swif, far):
    swif.load([{"name": "either"}, {"name": "bound"}])
    swif("add-site-job w either -site far")
    swif.hold()
    swif.run()
    assert (swif.progress(), sites()) == ({"either": "done", "bound": "preparing"}, {"either": "far", "bound": "farm"})


def test_work_leaves_a_login_that_is_held_at_no_cost(swif, site, far, cluster):
    swif.load([reading("a")[0] | {"command": "echo farm > out", "outputs": [{"local": "out", "remote": "out"}]}])
    swif("add-site-job w -all -site far", "cat in > out")
    limited = Deferred("too many jobs")
    cluster.on_submit = lambda it: limited if it.directory.startswith(site.root) else cluster.accept(it)
    swif("run w")
    swif.settle(3)
    assert (swif.progress(), sites()) == ({"a0": "preparing"}, {"a0": "farm"})
    swif.settle(10)
    assert (swif.progress(), sites(), Path("out").read_text()) == ({"a0": "done"}, {"a0": "far"}, "a")
    assert (Attempt.objects.count(), Stray.objects.count(), swif.leftovers(), leftovers(far.root)) == (1, 0, [], [])
    assert "moved to far, since farm is held" in swif.attempt("a0").job.events.values_list("reason", flat=True)


def test_what_is_submitted_stays_at_a_site_that_is_held(swif, site, far, cluster):
    change(site, max_jobs=1)
    cluster.auto_run = False
    swif.load([{"name": "a"}, {"name": "b"}])
    swif.run()
    swif("add-site-job w -all -site far")
    swif.hold()
    swif.settle()
    assert (sites(), set(swif.progress().values())) == ({"a": "farm", "b": "far"}, {"queued"})

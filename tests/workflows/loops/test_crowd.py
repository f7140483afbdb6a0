"""Many workflows and users on one server: what waits costs nothing, and what fails holds up nothing else."""

from datetime import timedelta

import pytest
from django.core import mail
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from django.utils import timezone

from sites.loops import leases
from sites.models import Lease, Message, Site
from swifsite.control import order
from tests.benchmarks.crowd_fill import add_workflows
from tests.harness import change
from workflows.models import Demand, Event, Summary, Webhook, Workflow
from workflows.state.states import Change
from workflows.workdir import verdicts


@pytest.mark.once
def test_passes_take_the_same_queries_beside_100_and_1000_waiting_workflows(swif, site, cluster, monkeypatch):
    monkeypatch.setattr("tests.harness.check_books", lambda: None)
    Webhook.objects.create(name="all", url="http://127.0.0.1:9/", occasions=["stalled", "held"])
    change(site, max_active=1)
    cluster.auto_run = False
    swif.load([{}, {}])
    swif.run()
    costs = {}
    for total, more in ((100, 100), (1000, 900)):
        add_workflows([swif.user] * more, site, f"of-{total}", waiting=True)
        for _ in range(4):
            swif.step("trends")
        with CaptureQueriesContext(connection) as idle:
            for loop in ("sharing", "notify", "storage", "dispatch", "trends"):
                swif.step(loop)
            swif.pass_of(Lease.objects.filter(loop="analysis").latest("id"))
            order.plan()
        analysed = Lease.objects.filter(loop="analysis", due_at__lte=timezone.now()).count()
        # A place comes free, and goes to one of them.
        swif("cancel", Workflow.objects.get(job_counts__progress="queued").name)
        swif.settle(3)
        costs[total] = len(idle), analysed, len(cluster.alive())
    assert costs[100] == costs[1000] == (costs[100][0], 0, 1)
    assert Lease.objects.filter(loop="analysis", passes__gt=0).count() <= 5


def test_workflows_that_wait_for_a_full_site_are_woken_one_by_one_and_users_take_turns(swif, site, cluster, give_login):
    change(site, max_active=1)
    cluster.auto_run = False
    give_login(other := swif.person("other"), site)
    for person, name in ((swif, "a1"), (swif, "a2"), (swif, "a3"), (swif, "a4"), (other, "b1")):
        person.load([{"name": name}], name)
        person("run", name)
        swif.settle(0)
    passes = Lease.objects.get(loop="analysis", scope=Workflow.objects.get(name="a4").id).passes
    for _ in range(3):
        cluster.alive()[0].run()
        swif.settle(2)
    started = [job.request.name.partition(".")[0] for job in cluster.jobs]
    assert (sorted(started[1:3]), started[3]) == (["a2", "b1"], "a3")
    assert Lease.objects.get(loop="analysis", scope=Workflow.objects.get(name="a4").id).passes == passes
    change(site, max_active=None)
    swif.settle(0)
    assert (len(cluster.jobs), Demand.objects.exists()) == (5, False)


def test_a_workflow_whose_analysis_fails_is_set_aside_and_everyone_is_told(swif, site, cluster, client):
    swif.may_fail = True
    for name in ("bad", "good"):
        swif.load([{"name": name}], name)
    (broken := Summary.objects.filter(workflow__name="bad")).update(other_sites=7)
    swif("run bad"), swif("run good")
    swif.settle()
    why = "the analysis loop failed on it: TypeError: 'int' object is not iterable"
    assert swif.progress() == {"bad": "pending", "good": "done"}
    assert swif.why("bad") == f"the workflow is set aside for now, since {why}"
    assert why in swif("diagnose bad").out
    assert Message.objects.get(level=40).text == f"owner's workflow bad is set aside, since {why}"
    assert Event.objects.get(reason__contains=why).workflow.name == "bad"
    assert 'swif_loop_failing{loop="analysis",site=""} 1.0' in client.get("/metrics", SERVER_NAME="localhost").text
    client.force_login(swif.user)
    assert "TypeError" in client.get(reverse("loops")).text

    lease, pauses = Lease.objects.get(set_aside__isnull=False), []
    for _ in range(3):
        pauses.append((lease.due_at - lease.finished_at).total_seconds())
        swif.clock.shift(lease.due_at - timezone.now() + timedelta(seconds=0.1))
        swif.settle(0)
        lease.refresh_from_db()
    assert pauses == pytest.approx([5, 10, 20], rel=0.4)
    assert [(each.to, each.subject) for each in mail.outbox] == [(["owner@localhost"], "[Swif] bad is set aside")]

    broken.update(other_sites=[])
    swif.settle(0)
    assert swif.progress()["bad"] == "pending"
    swif("run bad")
    swif.settle()
    assert (swif.progress()["bad"], Lease.objects.filter(leases.TROUBLED).exists()) == ("done", False)


@pytest.mark.once
@pytest.mark.sampled("polling", "dispatch")
@pytest.mark.parametrize("loop", ["dispatch", "polling", "reap", "rules", "condition", "survey", "notify"])
def test_a_workflow_on_which_another_loop_fails_holds_up_none_of_its_user_s_others(swif, loop, monkeypatch, tmp_path):
    swif.may_fail, finish, failed = True, Change._finish, []

    def failing(change):
        if (change.workflow.name, change.actor) == ("bad", f"loop:{loop}"):
            failed.append(loop)
            raise KeyError("oops")
        finish(change)

    (tmp_path / "in").touch()
    inputs = [{"local": name, "remote": "in"} for name in "ab"]
    job = {"rules": {"command": "false"}, "condition": {"conditions": [f"file:{tmp_path}/in"]}}.get(loop, {})
    jobs = [{"inputs": [inputs[0], {"local": "c", "remote": "import.json"}]}] * 2 if loop == "survey" else [job]
    with monkeypatch.context() as patch:
        patch.setattr(Change, "_finish", failing)
        for name in ("bad", "good"):
            swif.load([{"name": name} | each for each in jobs], name)
            swif(f"notify {name} -when done")
            swif("run", name)
        swif.settle(3)
        assert (failed[0], len(failed) < 5) == (loop, True)
        assert not swif.server.diagnose(swif.server.workflow("good")) or loop == "rules"
        assert f"workflow bad is set aside, since the {loop} loop failed on it" in Message.objects.get(level=40).text
    swif.settle(10)
    assert len(set(swif.progress().values())) == 1
    assert not Lease.objects.filter(leases.TROUBLED).exists()


@pytest.mark.once
def test_an_attempt_that_cannot_be_judged_holds_up_none_of_its_workflow_s_others(swif, monkeypatch):
    swif.may_fail, judge = True, verdicts.judge
    swif.add("bad"), swif.add("good")
    with monkeypatch.context() as patch:
        patch.setattr(verdicts, "judge", lambda it, *rest: 1 / 0 if it.batch_name[:4] == "bad." else judge(it, *rest))
        swif.run()
        assert swif.progress()["good"] == "done"
        assert swif.why("bad").startswith("the attempt is set aside for now, since the polling loop failed on it: Zero")
    swif.settle(70)
    assert (swif.progress()["bad"], swif.attempt("bad").number) == ("done", 1)


@pytest.mark.once
def test_a_timed_hold_moves_work_when_it_begins(swif, site, cluster, tmp_path):
    Site.objects.create(name="far", batch="fake", root=str(tmp_path / "far"))
    change(site, max_jobs=1)
    cluster.auto_run = False
    swif.load([{"name": name} for name in "abc"])
    swif.run()
    swif("add-site-job w -all -site far")
    swif.server.post("holds/", site="farm", reason="later", starts_at=str(timezone.now() + timedelta(seconds=100)))
    swif.settle(0)
    assert len(cluster.jobs) == 1
    swif.clock.shift(timedelta(seconds=101))
    # Not by the safety net.
    Lease.objects.filter(priority=2).update(due_at=timezone.now() + timedelta(days=1))
    swif.settle(0)
    assert [swif.attempt(name).login.site.name for name in "abc"] == ["farm", "far", "far"]


@pytest.mark.once
def test_an_offer_waits_for_a_slow_server_and_not_for_a_workflow_that_fails(swif, site):
    change(site, max_active=1)
    add_workflows([swif.user] * 3, site, waiting=True)
    first, second, _ = Workflow.objects.order_by("id")
    for failing, offered_to in ((False, first), (False, first), (True, second)):
        Lease.objects.filter(loop="analysis", scope=first.id).update(error="KeyError" * failing)
        swif.step("sharing")
        assert [each.workflow for each in Demand.objects.filter(offered=1)] == [offered_to]
        swif.clock.shift(timedelta(seconds=10))


@pytest.mark.once
def test_a_job_on_which_the_batch_system_s_code_fails_holds_up_none_that_are_submitted_with_it(swif, cluster):
    cluster.on_submit = lambda request: 1 / 0 if "bad" in request.name else cluster.accept(request)
    swif.load([{"name": "bad"}, {"name": "good"}])
    swif.run()
    assert swif.progress() == {"bad": "SWIF_SYSTEM_ERROR", "good": "done"}

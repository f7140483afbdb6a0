"""Phases, antecedents, conditions and limits."""

from datetime import timedelta
from pathlib import Path

import pytest

from workflows.models import Dependency, Job, Workflow


def started(cluster):
    return [job.request.name.partition(".")[0] for job in cluster.jobs]


def test_a_new_workflow_is_suspended_and_later_jobs_need_no_second_run(swif):
    swif.add("a")
    swif.settle()
    assert swif.progress() == {"a": "pending"}
    assert "suspended" in swif.job("a")["job_waiting_for"]
    swif.run()
    swif.add("b")
    swif.settle()
    assert swif.progress() == {"a": "done", "b": "done"}


def test_phases_run_in_order_across_gaps(swif, cluster):
    for name, phase in [("c", 80), ("a", -1), ("b", 0)]:
        swif.add(name, f"-phase {phase}")
    swif.run()
    assert started(cluster) == ["a", "b", "c"]


def test_an_abandoned_job_releases_its_phase_but_not_its_dependents(swif):
    swif.add("a", command="false")
    swif.add("after", "-antecedent a")
    swif.add("later", "-phase 1")
    swif.run()
    assert swif.job("later")["job_waiting_for"] == "waiting for phase 0 to finish, which has problems"
    swif("abandon-jobs w a")
    swif.settle()
    assert swif.job("after")["job_waiting_for"] == "waiting for the antecedent a, which was abandoned"
    assert swif.try_to("wait w").code == 1
    swif("abandon-jobs w after")
    swif.settle()
    assert swif.progress() == {"a": "abandoned", "after": "abandoned", "later": "done"}
    assert swif.try_to("wait w").code == 0


def test_an_antecedent_means_every_job_of_that_name_even_one_added_later(swif, cluster):
    cluster.auto_run = False
    for _ in range(3):
        swif.add("sim")
    swif.add("merge", "-antecedent sim")
    swif.add("sim")
    swif.run()
    assert Dependency.objects.count() == 1
    for job in cluster.jobs[:3]:
        job.run()
    swif.settle(3)
    assert swif.progress()["merge"] == "pending"
    cluster.jobs[3].run()
    swif.settle(3)
    assert started(cluster) == ["sim"] * 4 + ["merge"]


def test_a_resurrected_antecedent_holds_back_dependents_that_have_not_started(swif, cluster):
    swif.add("a")
    swif.run()
    swif("pause w")
    swif.add("b", "-antecedent a")
    swif("retry-jobs w -resurrect a")
    cluster.auto_run = False
    swif.run()
    assert swif.progress() == {"a": "queued", "b": "pending"}


def test_a_condition_waits_for_its_file(swif, tmp_path):
    swif.add("a", f"-condition file:///{tmp_path}/ready")
    swif.run()
    assert swif.job("a")["job_waiting_for"] == f"waiting for the file {tmp_path}/ready"
    assert swif.try_to("wait w -timeout 0").code == 2
    Path("ready").touch()
    swif.settle(3)
    assert swif.progress() == {"a": "done"}
    Path("ready").unlink()
    swif.add("b", f"-condition file:///{tmp_path}/ready")
    swif.settle(3)
    assert swif.progress()["b"] == "pending"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-name c -antecedent nobody", "antecedent nobody is not a job"),
        ("-name c -antecedent c", "cycle: c waits for c"),
        ("-name a -phase 1 -antecedent b", "cycle"),
        ("-name c -phase 0 -antecedent b", "cycle: a job in phase 0 waits for b"),
        ("-name a -phase 2", "cycle: a job in phase 1 waits for a"),
        ("-site moon", "unknown site moon; there are: farm"),
    ],
)
@pytest.mark.once
def test_a_job_that_could_never_start_is_refused(swif, flags, cause):
    swif.add("a", "-phase 1")
    swif.add("b", "-phase 1 -antecedent a")
    assert cause in swif.refusal(f"add-job w {flags} true")
    swif.run()
    assert swif.progress() == {"a": "done", "b": "done"}


def test_a_refused_job_does_not_leave_its_new_workflow_behind(swif):
    swif.refusal("add-job w -create -antecedent nobody true")
    assert not Workflow.objects.exists()


def test_the_concurrency_limit(swif, cluster):
    cluster.auto_run = False
    for name in "abcde":
        swif.add(name)
    swif.run("-maxconcurrent 2")
    assert started(cluster) == ["a", "b"]
    assert "limit of 2 concurrent" in swif.job("c")["job_waiting_for"]
    cluster.jobs[0].run()
    swif.settle(3)
    assert started(cluster) == ["a", "b", "c"]


def test_resumed_attempts_keep_to_the_concurrency_limit(swif, cluster):
    cluster.auto_run = False
    for name in "abcde":
        swif.add(name, "-input in late")
    swif.run("-maxconcurrent 2")
    Path("late").touch()
    swif("resume-jobs w")
    swif.settle()
    assert len(cluster.jobs) == 2


def test_a_site_s_limit_on_batch_jobs(swif, cluster, site):
    site.max_jobs = 1
    site.save()
    cluster.auto_run = False
    swif.add("a")
    swif.add("b")
    swif.run()
    assert "farm takes 1 at a time" in swif.job("b")["job_waiting_for"]
    cluster.jobs[0].run()
    swif.settle(3)
    assert started(cluster) == ["a", "b"]


@pytest.mark.parametrize(
    ("limit", "ran", "reason"),
    [
        ("-errorlimit 1", "ab", "problem limit of 1"),
        ("-joblimit 1", "a", "job limit of 1"),
        ("-phaselimit 0", "a", "phase limit"),
    ],
)
@pytest.mark.once
def test_a_limit_stops_the_workflow_until_it_is_lifted(swif, cluster, limit, ran, reason):
    swif.add("a")
    swif.add("b", "-phase 1", "false")
    swif.add("c", "-phase 1")
    swif.run(f"-maxconcurrent 1 {limit}")
    swif.run()
    assert started(cluster) == list(ran)
    assert reason in swif("diagnose w").out
    assert swif.try_to("wait w").code == 1
    swif.run(f"{limit.split()[0]} none")
    assert started(cluster) == list("abc")


def test_someone_without_a_login_runs_nothing_and_is_told_why(swif, stranger, cluster):
    stranger.add("a")
    stranger.run()
    assert cluster.jobs == []
    assert stranger.job("a")["job_waiting_for"] == "stranger has no login at farm"
    assert stranger.try_to("wait w").code == 1


@pytest.mark.slow
def test_a_dormant_workflow_is_archived_and_any_use_undoes_it(swif, cluster, clock):
    swif.add("a")
    cluster.auto_run = False
    swif("add-job busy -create true")
    swif("run busy")
    swif.settle()
    clock.shift(timedelta(days=29))
    swif.settle()
    assert len(swif("list -display json").json) == 2
    clock.shift(timedelta(days=2))
    swif.settle()
    assert [each["workflow_name"] for each in swif("list -display json").json] == ["busy"]
    assert len(swif("list -archived -display json").json) == 2
    swif("status w")
    swif.settle(30)
    assert len(swif("list -display json").json) == 2


def test_names_are_exact_on_every_database(swif):
    names = ["a", "A", "ä", "a ", "🙂"]
    for name in names:
        swif.add(name)
        swif("create", name)
    swif("abandon-jobs w -names a")
    assert list(Job.objects.filter(state="abandoned").values_list("name", flat=True)) == ["a"]
    assert [swif("status -display json", name).json[0]["workflow_name"] for name in names] == names

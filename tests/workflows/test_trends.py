import re
from datetime import timedelta
from pathlib import Path

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from sites.models import Sample, Site
from tests.pages import browser
from workflows.loops import trends
from workflows.models import Attempt, Workflow
from workflows.reports.trends import PERIODS, Series


def series(scope="all", subject=0, period="hour"):
    return Series((scope, subject), PERIODS[period])


def plots(swif, query=""):
    figures = browser(swif).get(f"/trends/plots.json?{query}").json()
    return {name: figure and {trace["name"]: trace for trace in figure["data"]} for name, figure in figures.items()}


@pytest.fixture
def midnight(swif, clock):
    clock.move_to((timezone.now() + timedelta(days=1)).replace(hour=0, minute=0, second=0, microsecond=0))


@pytest.mark.parametrize("period", PERIODS)
@pytest.mark.sampled
def test_each_period_counts_each_attempt_once(swif, monkeypatch, period):
    monkeypatch.setattr(trends, "EVENTS_PER_PASS", 4)
    Path("in").write_bytes(bytes(3000))
    for name in "abc":
        swif.add(name, f"-input in in -output out {name}.out", "cp in out")
    swif.add("blessed", command="false")
    swif.run()
    swif("bless-jobs w")
    swif.settle(60)
    found = series(period=period)
    assert (sum(found.of("done")), found.totals("failed"), found.jobs("done")[-1]) == (4, {"SLURM_FAILED": 1}, 4)
    # The three share one staged copy.
    assert found.totals("bytes") == {"input": 3000, "output": 9000}
    assert sum(found.of("count:wall")) == 4


def test_a_run_s_figures_reach_its_workflow_its_site_and_its_user_and_no_other(swif, stranger, tmp_path, give_login):
    other = Site.objects.create(name="other", batch="fake", root=str(tmp_path / "other"))
    give_login(stranger, other)
    swif.add("a", "-cores 2 -ram 4GB", "false")
    swif("run w")
    for loop in ("analysis", "dispatch", "polling"):
        swif.step(loop)
    now = timezone.now()
    times = {"submitted_at": now - timedelta(minutes=70), "started_at": now - timedelta(minutes=60), "ended_at": now}
    Attempt.objects.update(cpu_secs=5400, max_rss_bytes=3 * 10**9, nodes="<b>n1</b>", **times)
    swif.settle(20)

    def last(trace):
        return next(value for value in reversed(trace["y"]) if value)

    for query in ("", f"workflow={Workflow.objects.get().id}", "site=farm", "user=owner"):
        found = plots(swif, query)
        assert (last(found["wait"]["mean"]), last(found["wall"]["longest"]), last(found["cpu"]["efficiency"])) == (
            10,
            60,
            75,
        )
        assert {name: last(trace) for name, trace in found["memory"].items()} == {
            "used, mean": 3,
            "used, most": 3,
            "asked for, mean": 4,
        }
        assert found["nodes"]["failures"]["x"] == [1]
    assert plots(swif)["workflows"]["core hours"]["x"] == [2]
    assert "&lt;b&gt;n1&lt;/b&gt;" in browser(swif).get("/trends/plots.json?plot=nodes").text
    for query in ("site=other", "user=stranger"):
        assert [name for name, traces in plots(swif, query).items() if traces and name != "loops"] == []


def test_counts_hold_through_quiet_times_and_are_means_over_each_step(swif, clock, midnight):
    swif.load([{"name": "a"}] * 8)
    swif.step("trends")
    clock.shift(timedelta(hours=6, minutes=30))
    swif("abandon-jobs w -all")
    swif.step("trends")
    clock.shift(timedelta(hours=4))
    swif.step("trends")
    key = ("workflow", Workflow.objects.get().id)
    # Points of two hours: the jobs were pending for a quarter of the fourth.
    assert series(*key, "week").jobs("pending")[-8:] == pytest.approx([0, 8, 8, 8, 2, 0, 0, 0], abs=0.02)
    assert set(series(*key).jobs("abandoned")) == {8}
    assert Sample.objects.filter(scope="workflow", step=3600).count() == 2


@pytest.mark.parametrize("period", PERIODS)
@pytest.mark.once
@pytest.mark.sampled
def test_a_short_burst_shows_in_every_period(swif, cluster, period):
    cluster.auto_run = False
    swif.add("a")
    swif.run()
    swif.settle(40)
    cluster.jobs[0].run()
    swif.settle(40)
    assert 0 < max(series(period=period).jobs("queued")) <= 1


def test_short_steps_are_dropped_and_the_year_keeps_their_sum(swif, clock):
    swif.add("a")
    swif.run()
    swif.settle(20)
    clock.shift(timedelta(days=40))
    swif.settle()
    old = Sample.objects.filter(step__gt=0, start__lt=timezone.now().timestamp() - 86400)
    assert set(old.values_list("step", flat=True)) == {86400}
    assert [sum(series(period=period).of("done")) for period in ("month", "year")] == [0, 1]


def test_a_deleted_workflow_s_work_stays_in_its_site_s_trends(swif, site):
    swif.add("a")
    swif.run()
    swif.settle(20)
    swif("cancel w -delete")
    swif.settle(20)
    assert not Sample.objects.filter(scope="workflow").exists()
    assert (sum(series("site", site.id).of("done")), series("site", site.id).jobs("done")[-1]) == (1, 0)


def test_cancelling_is_no_failure(swif, cluster):
    cluster.auto_run = False
    swif.add("a")
    swif.run()
    swif("cancel w")
    swif.settle(20)
    assert (series().totals("failed"), series().jobs("problem")[-1]) == ({}, 1)


def test_the_loops_and_the_database_are_timed(swif):
    swif("create w")
    swif.settle(40)
    found = plots(swif)
    assert {"analysis", "polling", "trends"} <= found["loops"].keys()
    assert all(
        any(trace["y"]) for trace in [*found["loops"].values(), found["database"]["read"], found["database"]["write"]]
    )


def test_neither_the_plots_nor_the_sampling_read_the_job_table(swif):
    swif.add("a")
    swif.run()
    with CaptureQueriesContext(connection) as queries:
        swif.step("trends")
        assert plots(swif)["outcomes"]
    assert [each["sql"] for each in queries if re.search(r"\bworkflows_job\b", each["sql"])] == []


@pytest.mark.parametrize(
    ("query", "status"), [("period=ever", 400), ("site=moon", 404), ("user=nobody", 404), ("workflow=9", 404)]
)
def test_an_unknown_period_or_subject_is_refused(swif, query, status):
    assert {browser(swif).get(f"/trends/{page}?{query}").status_code for page in ("", "plots.json")} == {status}

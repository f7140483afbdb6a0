"""What the engine does costs what its live work costs. SQLite counts the steps of each statement exactly."""

from contextlib import contextmanager

import pytest
from django.db import connection
from django.db.models.sql.compiler import SQLCompiler
from django.test.utils import CaptureQueriesContext

from sites.db.planner import forget_statistics
from sites.models import Lease, Loop, Site
from swifsite.control import tasks as control
from tests import tasks
from tests.benchmarks import million_fill, passes
from tests.harness import change
from workflows.models import Attempt, Job
from workflows.scheduling import start_order

pytestmark = pytest.mark.once


@contextmanager
def counting_steps():
    """Yields a function that says how many there have been, in tens."""
    if connection.vendor != "sqlite":
        pytest.skip("only SQLite counts steps")
    steps = []
    connection.connection.set_progress_handler(lambda: steps.append(1), 10)
    try:
        yield steps.__len__
    finally:
        connection.connection.set_progress_handler(None, 0)


@pytest.mark.parametrize("state", ["pending", "done"])
def test_a_pass_costs_the_same_beside_many_jobs(swif, site, state, monkeypatch):
    monkeypatch.setattr("workflows.scheduling.start_order.WARM_FILES", 20)
    change(site, poll_interval=0.001)
    with counting_steps() as steps:
        few, many = (passes.costs(swif, state, jobs, steps, rounds=1, per_round=5) for jobs in (200, 6000))
    assert {loop: (few[loop], many[loop]) for loop in few if many[loop] > 1.5 * few[loop] + 20} == {}


def test_jobs_are_found_behind_many_that_wait_for_a_full_site(swif, site, cluster, monkeypatch, tmp_path):
    monkeypatch.setattr(start_order, "FAR", 100)
    change(site, max_active=1)
    cluster.auto_run = False
    Site.objects.create(name="other", batch="fake", root=str(tmp_path / "other"))
    costs = {}
    for name, jobs in {"few": 200, "w": 6000}.items():
        million_fill.fill(name, pending=jobs, bare=True)
        swif(f"add-job {name} -name merge -site other -antecedent fit_0 true")
        swif("run", name)
        swif.settle()
        swif(f"add-job {name} -name late -site other true")
        with counting_steps() as steps:
            swif.step("analysis")
        costs[name] = steps()
        assert Job.objects.get(workflow__name=name, name="late").state == "attempting"
        swif("pause", name)
    assert costs["w"] < 1.5 * costs["few"]
    swif("run w")
    swif("modify-jobs w -names fit_5 -site other")
    swif.settle(60)
    assert Job.objects.get(workflow__name="w", name="fit_5").progress == "queued"


@pytest.mark.parametrize("action", ["retry", "bless", "abandon"])
def test_an_action_costs_as_much_for_each_job_among_many_problems(swif, action):
    costs = {}
    for jobs in (500, 5000):
        million_fill.fill(f"w{jobs}", problems=jobs)
        with counting_steps() as steps, CaptureQueriesContext(connection) as queries:
            swif(f"{action}-jobs w{jobs} -problems SLURM_FAILED")
        costs[jobs] = steps() / jobs
        assert len(queries) < 40 + 50 * jobs / 500
    assert costs[5000] < 1.1 * costs[500]


def test_an_import_takes_no_query_for_each_job(swif):
    costs = {}
    for jobs in (20, 420):
        files = {"inputs": [{"local": "in", "remote": "in"}], "outputs": [{"local": "out", "remote": "out"}]}
        with CaptureQueriesContext(connection) as queries:
            swif.load(
                [{"name": f"j{n}", "tags": [{"name": "n", "value": str(n)}], **files} for n in range(jobs)], f"w{jobs}"
            )
        costs[jobs] = len(queries)
    assert Job.objects.count() == 440
    assert costs[420] - costs[20] < 100


def test_a_fan_out_takes_no_query_for_each_substream(swif, cluster):
    split = tasks.job("split", 'seq -f "PipelineCreateStream.sub.%g: " ${N} >> pipeline_summary', creates="sub")
    tasks.load(swif, split, tasks.task("sub", tasks.job("p")))
    swif.pipeline("throttle T p 0")
    costs = {}
    for count in (20, 420):
        swif.pipeline(f"createStream T -D N={count}")
        with CaptureQueriesContext(connection) as queries:
            swif.settle()
        costs[count] = len(queries)
    assert Job.objects.filter(name__startswith="sub.p[").count() == 440
    assert costs[420] - costs[20] < 200


def test_statistics_are_dropped(swif):
    with counting_steps(), connection.cursor() as cursor:
        cursor.execute("ANALYZE")
        assert cursor.execute("SELECT count(*) FROM sqlite_stat1").fetchone()[0]
        forget_statistics("default")
        assert not cursor.execute("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_stat1'").fetchall()


def test_the_links_of_a_chain_take_few_queries_and_compile_hardly_any(swif, site, monkeypatch):
    compiled, counts = [], []
    as_sql, run_loop = SQLCompiler.as_sql, control.run_loop

    def watched(lease_id):
        with monkeypatch.context() as patch, CaptureQueriesContext(connection) as queries:
            if Lease.objects.get(id=lease_id).loop not in (Loop.ANALYSIS, Loop.DISPATCH, Loop.POLLING, Loop.REAP):
                return run_loop(lease_id)
            patch.setattr(SQLCompiler, "as_sql", lambda self, **kw: compiled.append(self.query) or as_sql(self, **kw))
            run_loop(lease_id)
        return counts.append(len(queries))

    def run_chain(name):
        swif.load([{"name": f"j{n}", "antecedents": [f"j{n - 1}"] if n else []} for n in range(4)], name)
        swif(f"run {name}")
        swif.settle()

    run_chain("first")
    monkeypatch.setattr(control, "run_loop", watched)
    run_chain("second")
    assert Job.objects.filter(state="done").count() == 8
    # What a pass does only now and then, such as renewing a claim, may come up for the first time.
    assert len(compiled) < 12, [query.model for query in compiled]
    assert sum(counts) < 4 * 330


def test_a_chain_is_cleaned_up_behind_its_next_job_and_at_once_after_its_last(swif):
    swif.load([{"name": "a"}, {"name": "b", "antecedents": ["a"]}])
    swif("run w")
    cleaned = []
    for _ in range(2):
        for loop in ("analysis", "dispatch", "polling", "reap"):
            swif.step(loop)
        cleaned.append(list(Attempt.objects.values_list("state", "cleaned")))
    assert cleaned == [[("done", False)], [("done", True)] * 2]

"""What the engine does costs what its live work costs. SQLite counts the steps of each statement exactly."""

from contextlib import contextmanager

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from sites.database import forget_statistics
from tests.benchmarks import million_fill, passes
from tests.harness import change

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
    monkeypatch.setattr("workflows.scheduling.choosing.WARM_FILES", 20)
    change(site, poll_interval=0.001)
    with counting_steps() as steps:
        few, many = (passes.costs(swif, state, jobs, steps, rounds=1, per_round=5) for jobs in (200, 6000))
    assert {loop: (few[loop], many[loop]) for loop in few if many[loop] > 1.5 * few[loop] + 20} == {}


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


def test_statistics_are_dropped(swif):
    with counting_steps(), connection.cursor() as cursor:
        cursor.execute("ANALYZE")
        assert cursor.execute("SELECT count(*) FROM sqlite_stat1").fetchone()[0]
        forget_statistics("default")
        assert not cursor.execute("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_stat1'").fetchall()

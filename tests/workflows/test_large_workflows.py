"""What keeps a workflow of a million jobs quick, shown on a few."""

from collections import Counter

from tests.benchmarks.million_fill import fill
from tests.harness import check_books


def test_the_benchmarks_workflow_is_one_that_the_engine_could_have_made(swif):
    fill("w", done=20, problems=5, pending=7, phases=2)
    check_books()
    assert Counter(swif.progress().values()) == {"done": 20, "SLURM_FAILED": 5, "pending": 7}
    assert swif.job("fit_31")["tags"] == {"run": "0", "kind": "1"}

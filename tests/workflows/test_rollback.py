"""swif2 rollback, for plain jobs. tests/workflows/pipelines/ has streams."""

from pathlib import Path

import pytest

from swifsite.client import datacat
from tests.tasks import batch_job
from transfers.catalog.models import Version
from workflows.actions import rollback
from workflows.models import Attempt, Job
from workflows.state import dependencies, rollbacks


def executions():
    return dict(Job.objects.values_list("name", "execution"))


def test_it_reruns_what_follows_by_antecedent_and_phase(swif):
    swif.load(
        [
            *({"name": "earlier", "phase": -1}, {"name": "a"}, {"name": "beside"}),
            *({"name": "b", "antecedents": ["a"]}, {"name": "c", "antecedents": ["b", "beside"]}),
            *({"name": "later", "phase": 1}, {"name": "given up", "phase": 1}),
        ]
    )
    swif("abandon-jobs w 'given up'")
    swif.run()
    assert swif("rollback w a -dry-run").out == "Would reset 4 jobs\n  a\n  b\n  c\n  later\n"
    assert set(executions().values()) == {1}
    assert swif("rollback w a").out == "Reset 4 jobs\n  a\n  b\n  c\n  later\n"
    swif.settle()
    assert list(Attempt.objects.filter(execution=2).order_by("id").values_list("job__name", flat=True)) == [
        *"abc",
        "later",
    ]
    assert swif("rollback w 'given up' -display json").json["reset"]["count"] == 1
    assert "say which jobs" in swif.refusal("rollback w")
    assert "no job named z" in swif.refusal("rollback w a z")


@pytest.mark.once
def test_what_is_running_downstream_is_cancelled_and_waits_again(swif, cluster, monkeypatch):
    swif.load([{"name": "a"}, {"name": "b", "antecedents": ["a"]}, {"name": "c", "antecedents": ["b"]}])
    cluster.auto_run = False
    swif.run()
    batch_job(cluster, "a").run()
    swif.settle(3)
    (old := batch_job(cluster, "b")).start()
    monkeypatch.setenv("SWIF_JOB_ATTEMPT_ID", str(swif.attempt("b").id))
    swif.using(datacat)("registerDataset RAW /Runs /data/early.dat")
    assert "Cancelled 1 live attempt, of these jobs\n  b\nMarked 1 dataset" in swif("rollback w a").out
    assert Version.objects.get().superseded
    swif.settle(3)
    assert (old.state, swif.progress()) == ("CANCELLED", {"a": "queued", "b": "pending", "c": "pending"})
    assert (executions(), swif.attempt("b").resolution) == ({"a": 2, "b": 2, "c": 1}, "rollback")


def test_one_whose_request_dies_is_finished_before_anything_starts(swif, monkeypatch):
    swif.load([{"name": f"j{n}", "phase": n} for n in range(3)])
    swif.run()
    apply_next_chunk, calls = rollbacks.apply_next_chunk, []

    def dying(change):
        calls.append(change)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return apply_next_chunk(change)

    monkeypatch.setattr(rollbacks, "JOBS_PER_CHUNK", 1)
    monkeypatch.setattr(rollback, "apply_next_chunk", dying)
    with pytest.raises(KeyboardInterrupt):
        swif("rollback w j0")
    assert executions() == {"j0": 2, "j1": 1, "j2": 1}
    swif.step("analysis")
    assert (executions(), Attempt.objects.count()) == ({"j0": 2, "j1": 2, "j2": 1}, 3)
    swif.settle()
    assert (set(swif.progress().values()), Attempt.objects.filter(execution=2).count()) == ({"done"}, 3)


@pytest.mark.once
def test_one_that_could_never_finish_is_refused(swif):
    swif.add("late", "-phase 1")
    swif.run()
    swif.add("early", "-antecedent late")
    assert "a job in phase 0 waits for late" in swif.refusal("rollback w late")
    assert executions() == {"late": 1, "early": 1}


@pytest.mark.once
def test_the_preview_names_datasets_and_what_is_on_tape(swif, library):
    swif.add("a", "-catalog /Runs -output a.dat a.dat", "date +%N > a.dat")
    swif.add("b", "-antecedent a -output b.dat mss:/mss/hall/b.dat", "date > b.dat")
    swif.run()
    swif.until(lambda: swif.progress()["b"] == "done")
    assert swif("rollback w a -dry-run").out.splitlines()[3:] == [
        *("Would mark 1 dataset version as superseded", "  /Runs/a.dat;v=0"),
        *("Would collide with 1 file on tape, which is never overwritten", "  /mss/hall/b.dat"),
    ]
    swif("rollback w a")
    swif.until(lambda: swif.progress()["b"] == "SWIF_OUTPUT_FAIL")
    assert list(Version.objects.order_by("id").values_list("superseded", flat=True)) == [True, False]
    assert Path("a.dat").exists()


@pytest.mark.parametrize("look_ups", [2, 500])
@pytest.mark.once
def test_what_lies_downstream_is_read_as_it_is_needed_or_at_last_whole(swif, monkeypatch, look_ups):
    monkeypatch.setattr(dependencies, "MOST_LOOK_UPS", look_ups)
    swif.load([{"name": f"{it}{n}", "antecedents": [f"{it}{n - 1}"] * bool(n)} for it in "ab" for n in range(6)])
    names = dict(Job.objects.values_list("id", "name"))
    start = Job.objects.get(name="a1")
    assert [names[each] for each in dependencies.downstream(start.workflow_id, [start.id])] == [
        "a1",
        "a2",
        "a3",
        "a4",
        "a5",
    ]

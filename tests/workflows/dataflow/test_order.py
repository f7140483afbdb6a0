"""Files give the order."""

import json
from importlib import import_module
from pathlib import Path

import pytest
from django.apps import apps
from django.urls import reverse

from tests.harness import check_books
from tests.workflows.dataflow.jobs import add_each, edges, job, words
from workflows.dataflow import links, outputs
from workflows.models import Event, Job, Summary, Workflow
from workflows.reports import graph


@pytest.fixture(params=["imported", "added together", "added one by one"])
def add(request, swif):
    return {
        "imported": lambda *jobs: swif.load(jobs),
        "added together": lambda *jobs: swif.server.add_jobs("w", list(jobs), create=True),
        "added one by one": lambda *jobs: add_each(swif, *jobs),
    }[request.param]


def test_a_reader_waits_for_its_writer_and_everything_follows_that(swif, cluster, tmp_path):
    Path("gains").write_text("old")
    Path("sub").mkdir()
    add_each(swif, job("plot", "fit", "plot"), job("fit", "sub/../gains", "fit"), job("gain", "", "gains", "exit 1"))
    swif.run()
    assert swif.why("fit") == f"waiting for its input {tmp_path}/gains from gain, which has the problem SLURM_FAILED"
    assert f"{tmp_path}/fit from fit, which in turn waits for gain, which has the problem" in swif("diagnose w").out
    assert swif.try_to("wait w").code == 1
    assert graph.by_job(Workflow.objects.get()).antecedents == {(2, 1), (1, 0)}

    swif("modify-jobs w gain -command", "echo new > out0")
    swif.settle()
    assert words("plot") == "new fit plot"
    assert swif("rollback w fit -dry-run").out.split() == ["Would", "reset", "2", "jobs", "plot", "fit"]
    # It is no antecedent, which would be there for good in a copy of the workflow.
    assert not any("antecedents" in each for each in json.loads(swif("export w").out)["jobs"])


@pytest.mark.once
@pytest.mark.parametrize(
    ("jobs", "expected"),
    [
        ([job("r", "f"), job("w", "", "f"), job("r2", "f g")], "w>r w>r2"),
        ([job("same", "f"), job("same", "", "f")], "same>same"),
        ([job("r", "d/sub/f"), job("w", "", "d"), job("r2", "d/g"), job("no", "dd/f")], "w>r w>r2"),
        ([job("r", "d/out0"), job("w", "", "d/")], "w>r"),
        ([job("r", "f"), job("w", "", "f", phase=1), job("r2", "f", phase=2)], "w>r2"),
        ([job("r", "f"), job("between", antecedents=["r"]), job("w", "", "f", antecedents=["between"])], ""),
        ([job("x", "a", "b"), job("r", "f", "a"), job("w", "b", "f", antecedents=["r"])], "r>x x>w"),
        ([job("r", "f"), job("u1", "f", "f"), job("u2", "f", "f"), job("w", "", "f")], "w>u1 w>u2 u1>u2 w>r u1>r u2>r"),
        ([job("a", "x", "y"), job("b", "y", "z"), job("c", "z", "x")], "a>b b>c"),
    ],
    ids=["any order", "one name", "directory", "into", "phase", "antecedents", "both", "updates", "cycle"],
)
def test_who_waits_for_whom(add, jobs, expected):
    add(*jobs)
    assert edges() == set(expected.split())
    check_books()


@pytest.mark.once
def test_jobs_that_update_one_file_take_turns_and_cost_few_rows(swif, tmp_path):
    swif.load([job(f"u{n}", "log", "log") for n in range(100)])
    assert {f"u{n}>u{n + 1}" for n in range(99)} <= edges()
    assert len(edges()) < 1000


@pytest.mark.once
def test_a_cycle_of_files_is_told_in_the_history(swif, tmp_path):
    Path("x").write_text("start\n")
    swif.load([job("a", "x", "y"), job("b", "y", "x")])
    swif.run()
    assert words("x") == "start a b"
    assert Event.objects.get(reason__contains=f"before b, which writes its input {tmp_path}/x").job.name == "a"
    assert swif("stale w").out == "No job is out of date\n"


@pytest.mark.once
def test_an_output_that_is_sent_elsewhere_gets_its_new_readers(swif):
    swif.load([job("r", "new", "r"), job("w", "", "old")])
    swif("modify-jobs w w -output out0 new")
    swif.run()
    assert words("r") == "w r"


@pytest.mark.once
def test_jobs_that_version_0_1_0_stored_are_linked_before_any_starts(swif, monkeypatch):
    monkeypatch.setattr(links, "CHUNK", 2)
    Path("f").write_text("old\n")
    with monkeypatch.context() as then:
        then.setattr(outputs, "insert", lambda workflow_id, written: None)
        swif.load([job("r", "f", "r"), job("x", "y", "z"), job("w", "", "f"), job("y", "z", "y")])
    assert edges() == set()
    import_module("workflows.migrations.0003_mend_0_1_records").prepare_for_linking(apps, None)
    swif("abandon-jobs w x y")
    swif.run()
    assert (words("r"), edges(), Summary.objects.get().unlinked_after) == ("w r", {"w>r", "x>y"}, None)


def test_the_pages_follow_these_edges(swif, client, tmp_path):
    swif.load([job("reader", "f"), job("writer", "", "f"), job("other")])
    client.force_login(swif.user)
    reader, writer, _ = Job.objects.order_by("id")
    assert f'<a href="{writer.get_absolute_url()}">writer</a>' in client.get(reader.get_absolute_url()).text
    assert f'<a href="{reader.get_absolute_url()}">reader</a>' in client.get(writer.get_absolute_url()).text
    for query, job_shown in [
        ({"after": "writer"}, reader),
        ({"after": f"file:{tmp_path}/f"}, reader),
        ({"before": reader.id}, writer),
    ]:
        page = client.get(reverse("workflow-jobs", args=[reader.workflow_id]), query)
        assert [row.record for row in page.context["table"].paginated_rows] == [job_shown]
    asked = client.get(reverse("act", args=[reader.workflow_id]), {"action": "abandon", "job": writer.id})
    assert "A file that is not made will be missed by up to 1 job." in asked.text

"""An account's transfers and staged files, and the summary's counts of tape and Globus."""

from pathlib import Path

import pytest

from sites.models import Login
from transfers.models import MoverTask, Transfer
from workflows.models import Summary


@pytest.fixture
def moved(swif):
    Path("in").write_text("data")
    swif.add("a", "-input in in", "false"), swif.add("b", "-input in nothing")
    swif.run()


def test_transfers_are_those_that_need_attention_unless_others_are_asked_for(swif, moved):
    def jobs(flags):
        rows = swif(f"transfers -display json {flags}").json
        return [(row["workflow_name"], row["job_name"], row["site_name"], row["transfer_status"]) for row in rows]

    done, failed = ("w", "a", "farm", "done"), ("w", "b", "farm", "failed")
    assert (jobs(""), jobs("-all -site farm"), jobs("-state done,active")) == ([failed], [done, failed], [done])
    assert jobs("-all -direction output") == []
    assert swif("transfers").pairs["remote"] == f"file:{Path.cwd()}/nothing"
    assert "state: " in swif.refusal("transfers -state lost")


def test_staged_files_say_where_they_lie(swif, moved):
    shown = swif("staged-files -site farm -storage default").pairs
    assert (Path(shown["staged_path"]).read_text(), shown["staged_bytes"]) == ("data", "4")
    assert swif("staged-files -storage other").out == ""


@pytest.mark.parametrize("command", ["transfers -all", "staged-files"])
def test_only_an_operator_sees_another_s_files(swif, stranger, moved, command):
    assert stranger(command).out == ""
    assert "may not see the transfers and staged files of owner" in stranger.refusal(f"{command} -for owner")
    assert swif.person("operator", "operator")(f"{command} -for owner").out == swif(command).out != ""


def test_the_summary_counts_tape_bytes_and_attempts_that_globus_is_serving(swif):
    for name in ("two", "copied", "waiting"):
        swif.add(name, "-input a /data/a -input b /data/b")
    swif("add-job other -create -name elsewhere -input a /data/a true")
    swif("run w"), swif("run other")
    for loop in ("analysis", "survey", "analysis", "staging", "analysis"):
        swif.step(loop)
    login = Login.objects.get()
    for name, kind, state in [
        *[("two", "globus", "active"), ("copied", "copy", "active")],
        *[("waiting", "globus", "done"), ("elsewhere", "globus", "active")],
    ]:
        task = MoverTask.objects.create(login=login, home=login, kind=kind, inbound=True, token=name)
        assert Transfer.objects.filter(attempt_id=swif.attempt(name).id).update(task=task, state=state)
    Summary.objects.filter(workflow__name="w").update(tape_bytes=7_400_000)
    counts = [(each["xfer_mb_from_tape"], each["xfer_globus_jobs"]) for each in swif("list -display json").json]
    assert counts == [(7, 1), (0, 1)]

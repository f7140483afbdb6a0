"""A mode sees and acts on only its own streams."""

import pytest

from tests.tasks import executions, job, load, log, script, task


@pytest.fixture
def pipeline(swif):
    load(swif, job("a"))
    swif.pipeline("createStream T -S 1")
    swif.pipeline("-m DEV createStream T -S 2 -n 2")
    swif.settle()
    return swif.pipeline


@pytest.mark.once
def test_it_changes_no_stream_of_another(swif, pipeline, monkeypatch):
    for line in ("rollbackStream T[1]", "rollbackStream T[2] T[1] -D x=1", "rollbackProcess T[1] a", "status T[1]"):
        assert "T[1] is a PROD stream, and the mode is DEV" in pipeline.refusal(f"-m DEV {line}")
    assert "T[2] is a DEV stream, and the mode is PROD" in pipeline.refusal("rollbackStream T[2]")
    assert "would hold for the PROD streams" in pipeline.refusal("-m DEV throttle T a 0")
    pipeline("-m dev rollbackStream T[2]")
    # As in a job of a DEV stream.
    monkeypatch.setenv("PIPELINE_MODE", "DEV")
    assert "is a PROD stream" in pipeline.refusal("rollbackStream T[1]")
    pipeline("createStream T")
    swif.settle()
    assert executions() == {"a[1]": 1, "a[2]": 2, "a[3]": 1, "a[4]": 1}
    assert pipeline("status T[4]").pairs["mode"] == "DEV"
    load(swif, job("a"), name="U")
    pipeline("createStream U")
    pipeline("throttle U 1")


def test_it_lists_and_counts_only_its_own(swif, pipeline):
    for flag, streams in {"-m PROD": ["1"], "-m DEV": ["2", "3"], "": ["1", "2", "3"]}.items():
        count = str(len(streams))
        assert pipeline(f"{flag} find T a stream").out.split() == streams
        assert pipeline(f"{flag} find T a --count").out.strip() == pipeline(f"{flag} list").out.split()[-1] == count
        status = pipeline(f"{flag} status T")
        assert status.pairs["streams SUCCESS"] == status.out.split()[-1] == count
    assert pipeline("find T a mode --count").out == "1,PROD\n2,DEV\n"
    assert [each["path"] for each in swif.server.pages("streams/", task=swif.server.task("T")["id"], mode="PROD")] == [
        "1"
    ]


@pytest.mark.once
def test_scriptlets_and_expressions_find_no_stream_of_another(swif):
    twins = "pipeline.getCurrentStream().getTask().getStreams(0)"
    sub = task("sub", script("look", f"print {twins}, COUNT", variables={"COUNT": f"${{{twins}.size()}}"}))
    load(swif, job("split", "pipelineCreateStream sub 0", creates="sub"), sub)
    for mode in ("PROD", "DEV"):
        swif.pipeline(f"-m {mode} createStream T")
        swif.settle()
    assert log("sub.look[1.0]") == "[sub[1.0]] 1\n"

"""A job reads what its writer has made this time."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.workflows.dataflow.jobs import job, runs, words
from workflows.dataflow import reruns
from workflows.models import Attempt, Event


def again(swif, name, command):
    swif(f"modify-jobs w {name} -resurrect -command", command)
    swif.settle()


@pytest.mark.once
@pytest.mark.slow
def test_more_readers_than_a_chunk_all_run_again(swif, monkeypatch):
    monkeypatch.setattr(reruns, "CHUNK", 2)
    monkeypatch.setattr(reruns, "INPUTS_PER_ROW", 3)
    swif.load([job("w", "", "f"), *(job(f"r{n}", "f") for n in range(7))])
    swif.run()
    again(swif, "w", "echo v2 > out0")
    assert set(runs().values()) == {2}


def test_other_content_runs_the_readers_again_as_far_as_it_makes_a_difference(swif, tmp_path):
    blind = job("count", "b", "n", "wc -l < in0 > out0")
    swif.load([job("a", "", "a"), job("b", "a", "b"), blind, job("last", "n", "last"), job("given up", "a", "x")])
    swif("abandon-jobs w 'given up'")
    swif.run()
    again(swif, "a", "echo a > out0")
    assert runs() == {"a": 2, "b": 1, "count": 1, "last": 1, "given up": 0}
    again(swif, "a", "echo v2 > out0")
    assert (words("b"), runs()) == ("v2 b", {"a": 3, "b": 2, "count": 2, "last": 1, "given up": 0})
    assert Event.objects.get(job__name="b", old_state="done").reason == f"a has delivered another {tmp_path}/a"
    assert (swif.try_to("wait w").code, swif("stale w").out) == (0, "No job is out of date\n")


@pytest.mark.once
@pytest.mark.sampled
@pytest.mark.parametrize("how", ["pattern", "swif2 output"])
def test_files_that_were_not_declared_count_too(swif, tmp_path, how):
    outputs = [{"local": "match:*.dat", "remote": "d"}] * (how == "pattern")
    telling = f"; swif2 output x.dat {tmp_path}/d/x.dat" * (not outputs)
    swif.load([job("r", "d/x.dat", "r"), job("w", command=f"echo 1 > x.dat{telling}", outputs=outputs)])
    swif.run()
    assert (words("r"), swif.progress()) == ("1 r", {"r": "done", "w": "done"})
    before = runs()["r"]
    again(swif, "w", f"echo 2 > x.dat{telling}")
    assert (words("r"), runs()["r"]) == ("2 r", before + 1)
    assert "Would reset 2 jobs" in swif("rollback w w -dry-run").out


@pytest.mark.once
def test_a_reader_that_is_under_way_or_has_failed_starts_again(swif, cluster):
    swif.load([job("w", "", "f"), job("live", "f", "live"), job("failed", "f", "x", "grep v2 in0 > out0")])
    cluster.auto_run = False
    swif.run()
    for name in ("w", "failed"):
        next(each for each in cluster.alive() if each.request.name.startswith(f"{name}.")).run()
        swif.settle(3)
    cluster.auto_run = True
    again(swif, "w", "echo v2 > out0")
    swif.settle(70)
    assert (words("live"), words("x"), set(swif.progress().values())) == ("v2 live", "v2", {"done"})


@pytest.mark.once
@pytest.mark.slow
def test_an_update_is_made_again_when_its_file_is_written_again_and_a_reader_that_comes_first_is_left(swif):
    Path("f").write_text("old\n")
    swif.load([job("first", "f", "first"), job("w", "", "f", antecedents=["first"]), job("u", "f", "f", phase=1)])
    swif.run()
    swif("retry-jobs w w -resurrect")
    swif.settle()
    assert (words("first"), words("f"), runs()) == ("old first", "w u", {"first": 1, "w": 2, "u": 2})
    swif("retry-jobs w u -resurrect")
    swif.settle(3)
    assert (words("f"), runs()["w"]) == ("w u", 3)
    assert swif("stale w").out == "No job is out of date\n"


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("action", "fate"), [("bless", "was blessed without delivering it"), ("abandon", "was abandoned")]
)
def test_an_older_file_does_not_stand_in_for_an_output_that_was_not_made(swif, tmp_path, action, fate):
    Path("old").write_text("last pass\n")
    swif.load([job("w", "", "old none", "true"), job("r", "old", "r", antecedents=["w"] * (action == "bless"))])
    swif.server.add_jobs("w", [job("r2", "none", "r2")])
    swif.run()
    # The test's clock is ahead of the file system's.
    began = datetime.fromtimestamp(Path("import.json").stat().st_ctime + 0.02, UTC)
    Attempt.objects.filter(job__name="w").update(created_at=began)
    swif(f"{action}-jobs w w")
    swif.settle(70)
    assert (swif.progress()["r"], swif.progress()["r2"], Path("r").exists()) == (*["SWIF_INPUT_FAIL"] * 2, False)
    why = f"it was to come from w, which {fate}"
    assert swif.attempt("r").details.startswith(f"{tmp_path}/old is an older file; {why}. Put the right one there")
    assert swif.attempt("r2").details == f"{tmp_path}/none: No such file or directory; {why}"
    swif("retry-jobs w r")
    swif.settle()
    assert swif.progress()["r"] == "SWIF_INPUT_FAIL"
    Path("old").write_text("by hand\n")
    swif("resume-jobs w r")
    swif.settle()
    assert words("r") == "by hand r"


@pytest.mark.once
def test_a_job_that_replaces_an_abandoned_writer_serves_its_readers(swif):
    swif.load([job("w", "", "f", "exit 1"), job("r", "f", "r"), job("w2", "", "f")])
    swif.run()
    swif("abandon-jobs w w")
    swif.settle()
    assert words("r") == "w2 r"


@pytest.mark.once
def test_a_job_downstream_whose_output_is_replaced_by_a_rerun_delivers_it_again(swif):
    swif.load([job("draft", "", "f"), job("final", "", "f", antecedents=["draft"])])
    swif.run()
    swif("retry-jobs w draft -resurrect")
    swif.settle(3)
    assert (words("f"), runs()) == ("final", {"draft": 2, "final": 2})


@pytest.mark.once
def test_an_update_is_never_made_twice_for_a_change_upstream(swif, tmp_path):
    Path("raw").write_text("raw\n")
    jobs = [
        job("gain", "", "gain"),
        job("sim", "", "hits"),
        job("cal", "hits gain", "hits"),
        job("plot", "hits", "plot"),
    ]
    swif.load([*jobs, job("fix", "raw gain", "raw")])
    swif.run()
    again(swif, "gain", "echo v2 > out0")
    swif.settle(3)
    assert (words("plot"), words("raw")) == ("sim v2 cal plot", "raw gain fix")
    assert swif.attempt("fix").details.startswith(f"{tmp_path}/raw holds what this job made of it before.")
    swif("add-rule w -problems SWIF_INPUT_FAIL -max-attempts 2")
    swif.settle(3)
    assert words("raw") == "raw gain fix"
    next(Path(".swif-kept").glob("*/raw")).replace("raw")
    swif("resume-jobs w")
    swif.settle()
    assert (words("raw"), set(swif.progress().values())) == ("raw v2 fix", {"done"})


@pytest.mark.once
@pytest.mark.slow
@pytest.mark.parametrize("which", ["guess", "fit", "between", "refine"])
def test_a_file_that_is_written_twice_ends_the_same_whichever_job_runs_again(swif, which):
    jobs = [job("guess", "", "c"), job("fit", "c", "fit"), job("between", "fit", "b"), job("refine", "b", "c")]
    swif.load([*jobs, job("plot", "c", "plot")])
    swif.run("-max-concurrent 1")
    swif(f"retry-jobs w {which} -resurrect")
    swif.settle(10)
    assert (words("plot"), set(swif.progress().values())) == ("guess fit between refine plot", {"done"})
    assert swif("stale w").out == "No job is out of date\n"


@pytest.mark.once
def test_a_blessed_pattern_that_matched_nothing_hands_no_older_file_to_a_later_job(swif):
    for name in ("rec.hipo", "raw.hipo"):
        Path(name).write_text("last pass\n")
    failing = job("rec", command="exit 1", outputs=[{"local": "match:*.hipo", "remote": str(Path.cwd())}])
    swif.load([failing, job("merge", "rec.hipo", antecedents=["rec"]), job("other", "raw.hipo", conditions=["go"])])
    swif.run()
    swif("bless-jobs w")
    Path("go").touch()
    swif.settle(3)
    assert swif.progress() == {"rec": "done", "merge": "SWIF_INPUT_FAIL", "other": "done"}
    assert "it was to come from rec, which was blessed without delivering it" in swif.attempt("merge").details


@pytest.mark.once
@pytest.mark.slow
def test_a_chain_of_updates_does_not_begin_again_on_its_own_result(swif):
    Path("f").write_text("raw\n")
    swif.load([job("u1", "f", "f"), job("u2", "f", "f")])
    swif.run()
    swif("retry-jobs w u2 -resurrect")
    swif.settle(3)
    assert (words("f"), swif.progress()) == ("raw u1 u2", {"u1": "SWIF_INPUT_FAIL", "u2": "pending"})

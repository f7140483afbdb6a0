"""Outputs that a job adds as it runs, and work directories on the compute node."""

import subprocess
import sys
from pathlib import Path

import pytest

from sites.models import Site
from transfers.models import MoverTask, Transfer

pytestmark = pytest.mark.once
INSTALLED = str(Path(sys.executable).parent / "swif2")


@pytest.fixture(params=["in place", "on scratch"])
def anywhere(request, site, tmp_path):
    if request.param == "on scratch":
        Site.objects.update(scratch=str(tmp_path / "node/{user}"))


@pytest.mark.parametrize("program", ["swif2", "./.swif/swif2", INSTALLED], ids=["path", "helper", "installed"])
@pytest.mark.sampled
def test_a_job_adds_outputs_without_a_server(swif, anywhere, tmp_path, program):
    Path("elsewhere").write_text("3")
    command = f"""mkdir sub; printf 1 > 'a é'; printf 2 > sub/b; touch x.png y.png
        export SWIF_URL=http://127.0.0.1:1
        {program} output 'a é' '{tmp_path}/out/a é'
        {program} output "$PWD/sub/b" file:{tmp_path}/out/b
        {program} output {tmp_path}/elsewhere {tmp_path}/out/c
        {program} output 'match:*.png' {tmp_path}/out/plots"""
    swif.add("a", command=command)
    swif.run()
    assert (swif.progress(), swif.leftovers()) == ({"a": "done"}, [])
    assert [Path("out", name).read_text() for name in ("a é", "b", "c")] == ["1", "2", "3"]
    assert (sorted(path.name for path in Path("out/plots").iterdir()), Path("elsewhere").exists()) == (
        ["x.png", "y.png"],
        True,
    )


@pytest.mark.parametrize("program", ["./.swif/swif2", INSTALLED], ids=["helper", "installed"])
@pytest.mark.sampled
def test_outputs_are_added_by_hand_before_a_bless(swif, anywhere, tmp_path, program):
    swif.add("a", command="echo partial > f; false")
    swif.run()
    directory = swif.job("a")["attempts"][0]["job_attempt_directory"]
    subprocess.run([program, "output", "f", tmp_path / "saved"], cwd=directory, env={}, check=True)
    swif("bless-jobs w")
    swif.settle()
    assert Path("saved").read_text() == "partial\n"


@pytest.mark.parametrize("program", ["swif2", INSTALLED], ids=["helper", "installed"])
@pytest.mark.sampled
def test_a_job_that_tidies_its_directory_keeps_its_added_outputs(swif, anywhere, tmp_path, program):
    add = f"touch $name.root; {program} output $name.root {tmp_path}/out/"
    swif.add("a", command=f"for name in a b; do {add}; find . -maxdepth 1 -type f ! -name '*.root' -delete; done")
    swif.run()
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.root", "b.root"]


def test_an_added_output_that_was_not_made_is_missed(swif, anywhere, tmp_path):
    swif.add("a", command=f"swif2 output nothing {tmp_path}/x")
    swif.run()
    assert swif.progress() == {"a": "SWIF_MISSING_OUTPUT"}


@pytest.mark.parametrize("program", ["swif2", INSTALLED], ids=["helper", "installed"])
@pytest.mark.parametrize(
    ("words", "cause"), [("f", "needs LOCAL REMOTE"), ("f here", "not an absolute path"), ("'a\nb' /x", "line break")]
)
@pytest.mark.sampled
def test_a_bad_call_fails_in_the_job(swif, program, words, cause):
    swif.add("a", command=f"{program} output {words}")
    swif.run()
    assert (swif.progress(), cause in swif("logs w a -stderr").out) == ({"a": "SLURM_FAILED"}, True)


def test_a_job_works_on_its_node_and_its_outputs_and_logs_arrive(swif, tmp_path):
    Site.objects.update(scratch=f"{tmp_path}/node/$FAKE_ID")
    Path("raw").write_text("data\n")
    command = "mkdir d; cp in/raw d/f; touch junk; echo $PWD; echo $SWIF_JOB_WORK_DIR; echo $SWIF_JOB_STAGE_DIR"
    swif.add("a", "-input in/raw raw -output match:d/* out", command)
    swif.run()
    place, work, stage = swif("logs w a -stdout").out.splitlines()
    assert (place, Path(work).parent, stage) == (work, tmp_path / "node/1000", swif.attempt("a").directory)
    assert (Path("out/d/f").read_text(), list(Path("node/1000").iterdir()), swif.leftovers()) == ("data\n", [], [])


def test_a_node_without_its_scratch_directory_runs_nothing(swif, tmp_path):
    Path("node").touch()
    Site.objects.update(scratch=f"{tmp_path}/node/scratch")
    swif.add("a", command=f"touch {tmp_path}/ran")
    swif.run()
    assert (swif.job("a")["slurm_exitcode"], Path("ran").exists()) == (13, False)
    assert "no scratch directory" in swif("logs w a").out


def test_inputs_that_exceed_the_disk_request_are_reported_before_any_is_moved(swif, cluster):
    for name in "xy":
        Path(name).write_bytes(bytes(600))
    swif.add("a", "-disk 1kB -input x x -input y y")
    swif.run()
    assert "exceed the disk request" in swif.job("a")["job_attempt_problem_details"]
    assert (swif.progress(), swif.leftovers(), cluster.jobs) == ({"a": "SITE_PREP_FAIL"}, [], [])
    assert (MoverTask.objects.count(), Transfer.objects.filter(state="done").count()) == (0, 0)
    swif(swif("problems w -display json").json[0]["command"].removeprefix("swif2 "))
    swif.settle()
    assert swif.progress() == {"a": "done"}

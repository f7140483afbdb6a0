"""An output's least size, and a job's check."""

import json
from pathlib import Path

import pytest

from tests.harness import change
from tests.pages import browser, text
from tests.standins.containers import Runtimes

pytestmark = pytest.mark.once


def act(swif, line, *words):
    swif(line, *words)
    swif.settle()


def test_a_file_that_is_too_small_holds_back_all_outputs_until_it_is_mended_or_blessed(swif):
    for name in ("mended", "blessed"):
        swif.add(name, f"-output o {name} -output log {name}.log -min-size o 1kB", "echo 1234 > o; : > log")
    swif.add("enough", "-output o enough -min-size ./o 5", "echo 1234 > o")
    swif.add("pattern", "-output 'match:*.dat' d -min-size '*.dat' 2", "echo 1 > a.dat; : > b.dat")
    swif.add("no match", "-output 'match:*.dat' d -min-size 'match:*.dat' 1")
    swif.run()
    assert {name: swif.attempt(name).details for name in ("mended", "enough", "pattern", "no match")} == {
        "mended": "Too small: o has 5 bytes and needs 1000",
        "enough": "",
        "pattern": "Too small: b.dat has 0 bytes and needs 2",
        "no match": "Too small: *.dat has no file of at least 1 bytes",
    }
    assert (swif.progress()["mended"], [*Path().glob("*.log"), *Path().glob("d")]) == ("SWIF_SMALL_OUTPUT", [])
    Path(swif.attempt("mended").directory, "o").write_bytes(bytes(1000))
    act(swif, "resume-jobs w")
    assert [swif.progress()[name] for name in ("mended", "blessed")] == ["done", "SWIF_SMALL_OUTPUT"]
    act(swif, "bless-jobs w blessed")
    assert Path("blessed").read_text() == "1234\n"
    assert "waiving the least sizes" in swif("history w blessed").out


@pytest.mark.sampled("True")
@pytest.mark.parametrize("scratch", [False, True])
def test_a_check_runs_where_the_job_did_and_decides_on_delivery(swif, site, tmp_path, scratch):
    change(site, scratch=f"{tmp_path}/node" * scratch)
    check = "-check '[[ $(<o) == good && $(<where) == $PWD ]] || { echo \"o is $(<o)\"; exit 3; }'"
    for name in ("good", "bad"):
        swif.add(name, f"-output o {name} {check}", f"echo {name} > o; pwd > where; echo fatal error >&2")
    swif.run()
    assert (swif.progress(), Path("bad").exists()) == ({"good": "done", "bad": "SWIF_CHECK_FAIL"}, False)
    assert swif.attempt("bad").details == "Its check failed with code 3: o is bad"
    assert "swif: running the check\no is bad\n" in swif("logs w bad -stderr").out
    assert Path(swif.attempt("bad").directory, "where").exists()
    assert "passed over 1" in swif("resume-jobs w").out
    act(swif, "bless-jobs w")
    assert Path("bad").read_text() == "bad\n"


def test_blessing_a_failed_command_does_not_waive_the_check_that_never_ran(swif, tmp_path):
    swif.add("a", f"-output o out -check 'touch {tmp_path}/ran'", "echo 1 > o; exit 7")
    swif.run()
    assert (swif.progress(), swif.attempt("a").exit_code, Path("ran").exists()) == ({"a": "SLURM_FAILED"}, 7, False)
    act(swif, "bless-jobs w")
    assert (swif.progress(), "bless again" in swif("problems w").out) == ({"a": "SWIF_CHECK_FAIL"}, True)
    act(swif, "bless-jobs w")
    assert Path("out").exists()


@pytest.mark.slow
def test_the_check_of_a_job_with_an_image_runs_in_that(swif, site, tmp_path):
    change(site, containers="apptainer", env=Runtimes(tmp_path / "tools").env)
    swif.add("a", "-image ubuntu:22.04 -output o out -check 'cat o; echo $IMAGE; exit 4'", "echo made > o")
    swif("run w")
    swif.until(lambda: swif.progress() == {"a": "SWIF_CHECK_FAIL"})
    assert "made\ndocker://ubuntu:22.04\nswif: the check ended with code 4" in swif("logs w a -stderr").out


def test_both_are_shown_changed_exported_and_imported(swif):
    job_id = swif.add("a", "-output o out -min-size o 2kB -check 'test -s o'", "echo 1 > o")
    shown = swif("show-job w a").pairs
    assert (shown["job_check"], shown["min_bytes"]) == ("test -s o", "2000")
    assert "Check test -s o Least size 2 kB for o" in text(browser(swif).get(f"/jobs/{job_id}/"))
    Path("w.json").write_text(exported := swif("export w").out)
    swif("import -file w.json -workflow copy")
    assert json.loads(swif("export copy").out)["jobs"] == json.loads(exported)["jobs"]
    assert (json.loads(exported)["jobs"][0]["check"], next(swif.server.jobs("copy"))["check"]) == ("test -s o",) * 2
    assert "no -output named x" in swif.refusal("add-job w -output o out -min-size x 1 true")
    assert "an output named 'x'" in swif.refusal("modify-jobs w a -min-size x 1")
    swif("modify-jobs w a -min-size o 0 -check false")
    swif.run()
    assert swif.attempt("a").details == "Its check failed with code 1"
    act(swif, "modify-jobs w a -check", "")
    assert Path("out").exists()

"""Two jobs deliver to one path."""

from pathlib import Path

import pytest

from tests.disk import write_files
from tests.pages import address, browser, text
from tests.workflows.dataflow.jobs import job, runs, words
from tests.workflows.dataflow.test_keeping import again, kept, mv  # noqa: F401


def test_the_second_fails_naming_the_first_and_is_redirected_without_another_run(swif, tmp_path):
    swif.load([job("r1", "", "hist"), job("r2", "", "hist own"), job("twin", "", "hist", "echo r1 > out0")])
    swif.run("-joblimit 1 -replace")
    swif.run("-joblimit none")
    assert swif.progress() == {"r1": "done", "r2": "SWIF_OUTPUT_FAIL", "twin": "done"}
    assert (words("hist"), words("own")) == ("r1", "r2")
    [problem] = swif.server.problems("w")
    assert problem["example"]["details"].startswith(f"{tmp_path}/hist: job r1 (id {swif.job('r1')['job_id']}) has")
    assert problem["command"].endswith("-redirect OLD NEW")
    assert "Send the file elsewhere" in text(browser(swif).get(address("problems/")))
    swif("resume-jobs w")
    swif.settle()
    assert swif.progress()["r2"] == "SWIF_OUTPUT_FAIL"
    swif("resume-jobs w -output out0 hist2")
    swif.settle()
    assert (words("hist"), words("hist2"), set(runs().values()), swif.try_to("wait w").code) == ("r1", "r2", {1}, 0)


@pytest.mark.once
@pytest.mark.sampled("copy")
@pytest.mark.parametrize("far", ["copy", "sftp", "globus"], indirect=True)
def test_of_jobs_that_end_together_at_two_sites_one_content_stays(swif, far):
    write_files({"hist": "precious"})
    sites = {"a": "farm", "b": "far", "c": "farm", "d": "far"}
    swif.load([job(name, "", "hist same", f"echo {name} > out0; echo x > out1", site=sites[name]) for name in sites])
    swif("run w")
    swif.settle(60)
    first = words("hist")
    assert swif.progress() == dict.fromkeys(sites, "SWIF_OUTPUT_FAIL") | {first: "done"}
    assert all(f"hist: job {first} " in swif.attempt(name).details for name in sites.keys() - {first})
    assert kept() == {"hist": ["precious"]}


@pytest.mark.once
@pytest.mark.sampled
@pytest.mark.parametrize("how", ["pattern", "swif2 output"])
def test_a_file_that_was_not_declared_clashes_too_and_can_be_sent_elsewhere(swif, tmp_path, how):
    outputs = [{"local": "match:*.dat", "remote": "d"}] * (how == "pattern")
    telling = f"; swif2 output x.dat {tmp_path}/d/x.dat" * (not outputs)
    swif.load([job(name, command=f"echo {name} > x.dat{telling}", outputs=outputs) for name in "abc"])
    swif.run()
    assert swif.progress() == {"a": "done", "b": "SWIF_OUTPUT_FAIL", "c": "SWIF_OUTPUT_FAIL"}
    swif("resume-jobs w -redirect d e")
    swif.settle()
    assert "job b " in swif.attempt("c").details
    swif("resume-jobs w -output x.dat c.dat")
    swif.settle()
    assert ([words(path) for path in ("d/x.dat", "e/x.dat", "c.dat")], set(runs().values())) == (["a", "b", "c"], {1})


def test_a_job_of_the_same_name_or_downstream_or_upstream_may_replace_it(swif):
    jobs = [job("same", "", "named", f"echo {number} > out0") for number in (1, 2)]
    jobs += [job("top", "", "ordered"), job("middle", antecedents=["top"], command="true")]
    jobs += [job("bottom", "", "ordered", antecedents=["middle"]), job("maker", "", "read phased")]
    swif.load([*jobs, job("updater", "read", "read"), job("late", "", "phased", phase=1)])
    swif.run()
    assert set(swif.progress().values()) == {"done"}
    assert [words(path) for path in ("ordered", "read", "phased")] == ["bottom", "maker updater", "late"]
    found = kept()
    assert {words("named"), *found.pop("named")} == {"1", "2"}
    assert found == {"ordered": ["top"], "read": ["maker"], "phased": ["maker"]}
    again(swif, "top", "echo v2 > out0")
    # The job downstream has the last word.
    assert (words("ordered"), kept()["ordered"]) == ("bottom", ["top", "bottom", "v2"])


@pytest.mark.once
@pytest.mark.sampled
@pytest.mark.parametrize("how", ["abandoned", "redirected", "removed"])
def test_the_first_can_give_up_the_path(swif, how):
    write_files({"blocked/x": ""})
    swif.load([job("first", "", "hist blocked"), job("second", "", "hist")])
    swif.run()
    assert "job first " in swif.attempt("second").details
    if how == "removed":
        Path("hist").unlink()
    else:
        swif("abandon-jobs w first" if how == "abandoned" else "resume-jobs w first -output out0 other")
        swif.settle()
    swif("resume-jobs w second")
    swif.settle()
    assert (words("hist"), kept()) == ("second", {} if how == "removed" else {"hist": ["first"]})


@pytest.mark.once
def test_the_second_waits_with_a_reason_and_takes_the_path_if_the_first_fails(swif, mv, tmp_path):  # noqa: F811
    wait = f"until [[ -e {tmp_path}/go ]]; do sleep 0.02; done"
    mv(before=f'if grep -q first "$from"; then touch {tmp_path}/held; {wait}; echo refused >&2; exit 1; fi')
    swif.load([job("first", "", "hist"), job("second", "", "hist")])
    swif("run w")
    swif.step_until(Path("held").exists)
    reason = swif.why("second")
    Path("go").touch()
    assert reason == f"waiting for first, which is delivering {tmp_path}/hist too"
    swif.settle()
    assert (swif.progress(), words("hist")) == ({"first": "SWIF_OUTPUT_FAIL", "second": "done"}, "second")

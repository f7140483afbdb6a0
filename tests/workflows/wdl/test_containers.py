"""A call runs in its image or not at all, and the call cache knows which image that was."""

import hashlib
import json
from pathlib import Path

import pytest
from django.urls import reverse

from sites.models import Installation, Site
from tests.harness import change
from tests.pages import browser, text
from tests.standins.containers import Runtimes
from tests.wdls import document, task, workflow
from workflows.models import Job, Workflow


def says(runtime, inputs=""):
    return task("t", 'echo "$IMAGE"', inputs, "String image = read_string(stdout())", runtime)


TOOL = document(says('docker: "tool:1"'))
FIRST = task("first", outputs='String name = "tool"')


@pytest.fixture
def tools(swif, site, tmp_path):
    tools = Runtimes(tmp_path / "tools")
    change(site, containers="apptainer", env=tools.env)
    return tools


def add(swif, wdl, flags="", inputs="{}", name="w"):
    Path("main.wdl").write_text(wdl)
    Path("in.json").write_text(inputs)
    return swif.try_to(f"add-wdl {name} -wdl main.wdl -inputs in.json {flags}")


def finish(swif, name, flags=""):
    """Returns what show-job says of the call."""
    assert add(swif, TOOL, flags, name=name).code == 0
    swif(f"run {name}")
    swif.until(lambda: swif.try_to(f"wait {name} -timeout 0").code == 0)
    return swif(f"show-job {name} t").pairs


@pytest.mark.once
def test_an_image_is_refused_at_a_site_with_no_runtime_however_it_is_named(swif):
    Path("tool.wdl").write_text(TOOL)
    later = workflow("call first  call t after first")
    passed_on = later.replace("after first", "{ input: name = first.name }")
    for wdl, inputs in [
        (TOOL, "{}"),
        (document(says('container: ["a", "b"]').replace("runtime", "requirements"), version="1.2"), "{}"),
        (document(says("docker: name", "String? name")), '{"t.name": "tool"}'),
        (document(FIRST, says("docker: name", "String name"), passed_on), "{}"),
        (document(FIRST, says(""), later), '{"main.t.runtime.docker": "tool"}'),
        (document('import "tool.wdl"\n', FIRST, later.replace("call t", "call tool.t")), "{}"),
    ]:
        refused = add(swif, wdl, inputs=inputs)
        assert refused.code, wdl
        assert ("farm has no container runtime" in refused.err, "-on-host" in refused.err) == (True, True)
    assert not Workflow.objects.exists()
    for wdl, inputs in [
        (document(FIRST, says('container: "*"'), later), "{}"),
        (document(says("docker: name", "String? name")), "{}"),
        (document(FIRST, says('docker: "tool"'), later), '{"main.t.runtime.docker": ""}'),
    ]:
        assert add(swif, wdl, inputs=inputs).code == 0, wdl


@pytest.mark.once
def test_the_submit_page_refuses_it_too_and_takes_the_remedy(swif, tmp_path):
    form = {"sources": json.dumps({"main": "a.wdl", "files": {"a.wdl": TOOL}}), "name": "w", "inputs": "{}"}
    assert "no container runtime" in text(browser(swif).post(reverse("add-wdl"), form))
    browser(swif).post(reverse("add-wdl"), form | {"on_host": "on", "run": "on", "outdir": f"{tmp_path}/there"})
    swif.settle()
    assert json.loads(Path("there/w/1/outputs.json").read_text()) == {"t.image": ""}
    assert swif("show-job w t").pairs["job_ran_in"] == "host"
    assert "Ran in the host" in text(browser(swif).get(Job.objects.get().get_absolute_url()))


@pytest.mark.sampled
@pytest.mark.parametrize("how", ["moved", "setting"])
def test_it_does_not_slip_onto_a_bare_host_later(swif, site, tools, cluster, tmp_path, how):
    assert add(swif, TOOL).code == 0
    if how == "moved":
        Site.objects.create(name="bare", batch="fake", root=str(tmp_path / "bare"))
        swif("modify-jobs w t -site bare")
    else:
        change(site, containers="none")
    swif.run()
    assert (swif.progress(), cluster.jobs) == ({"t": "SITE_PREP_FAIL"}, [])
    assert "has no container runtime for its image tool:1" in swif.attempt("t").details


def test_nor_does_a_plain_job_which_goes_to_a_site_with_a_runtime_if_it_has_one(swif, site, tools, tmp_path):
    change(Installation.get(), upgraded_at=None)
    Site.objects.create(name="bare", batch="fake", root=str(tmp_path / "bare"))
    for name in ("stranded", "either"):
        swif.add(name, "-site bare -image tool")
    swif("add-site-job w either -site farm")
    swif("run w")
    swif.until(lambda: swif.progress() == {"stranded": "SITE_PREP_FAIL", "either": "done"})
    assert swif.job("either")["job_ran_in"] == "docker://tool:latest"


@pytest.mark.sampled
@pytest.mark.parametrize("runtime", ["apptainer", "podman-hpc", "shifter"])
def test_the_cache_goes_by_the_digest_of_the_image_that_ran(swif, site, tools, runtime):
    change(site, containers=runtime)
    first, again = finish(swif, "first"), finish(swif, "again")
    assert (first["job_ran_in"], again["job_outcome"]) == ("docker://tool:1", "cached")
    assert again["job_image_digest"] == first["job_image_digest"]
    assert first["job_image_digest"] in text(browser(swif).get(Job.objects.last().get_absolute_url()))
    tools.move_tags()
    tools.refusal.write_text("no route to host")
    assert "could not be had" in swif.refusal("pull-image tool:1")
    tools.refusal.unlink()
    said, moved = swif("pull-image tool:1").out, finish(swif, "moved")
    assert (moved["job_outcome"], moved["job_image_digest"] in said) == ("succeeded", True)
    assert (moved["job_image_digest"] != first["job_image_digest"], len(tools.pulls)) == (True, 3)
    on_host = finish(swif, "host", "-on-host")
    assert (on_host["job_outcome"], on_host["job_ran_in"]) == ("succeeded", "host")


@pytest.mark.once
@pytest.mark.slow
def test_the_digest_is_that_of_the_image_that_the_node_found(swif, tools, cluster):
    cluster.auto_run = False
    add(swif, TOOL)
    swif("run w")
    swif.until(lambda: cluster.jobs)
    # The file is purged while the job is queued, and the node pulls a tag that has moved.
    next(Path(swif.root, "images").glob("*.sif")).unlink()
    tools.move_tags()
    cluster.jobs[0].run()
    swif.settle(3)
    assert swif.job("t")["job_image_digest"] == f"sha256:{hashlib.sha256(b'docker://tool:12').hexdigest()}"

"""Attempts wait for their images, which stand-ins pull. tests/e2e/test_apptainer.py has the real tool."""

import os
import shutil
from pathlib import Path

import pytest

from sites.containers import pulls
from sites.containers.names import parse
from sites.errors import SiteFault
from sites.models import Login, Site
from tests import testbed
from tests.harness import change
from tests.standins.containers import Runtimes
from tests.testbed.sshd import until
from tests.wdls import Wdl, document, task
from workflows.models import Attempt, Job


@pytest.fixture
def tools(swif, site, tmp_path):
    tools = Runtimes(tmp_path / "tools")
    change(site, containers="apptainer", env=tools.env)
    yield tools
    tools.gate.unlink(missing_ok=True)


def load(swif, images, name="w", **keys):
    swif.load([{"name": job, **keys} for job in images], name)
    for job, image in images.items():
        Job.objects.filter(name=job).update(image=image)


def reach(swif, **progress):
    swif.until(lambda: progress.items() <= swif.progress().items())


def kept(directory):
    return sorted(path.read_text() for path in Path(directory).glob("*.sif"))


@pytest.mark.once
@pytest.mark.slow
def test_a_pull_that_finds_the_disk_full_fails_no_job(swif, tools):
    tools.refusal.write_text("write layer: no space left on device")
    load(swif, {"a": "ubuntu:22.04"})
    swif.run()
    swif.until(lambda: "no space left" in swif.why("a"))
    tools.refusal.unlink()
    os.utime(next(Path(swif.root).rglob("failed")), (0, 0))
    swif.clock.shift(120)
    reach(swif, a="done")
    assert swif.attempt("a").number == 1


def test_an_image_is_pulled_once_while_other_jobs_run(swif, tools):
    tools.gate.touch()
    load(swif, {"a": "ubuntu:22.04", "b": "docker://docker.io/library/ubuntu:22.04", "plain": ""})
    swif.run()
    until(lambda: tools.pulls)
    assert (swif.progress()["plain"], swif.attempt("a").state, swif.attempt("b").state) == ("done", *["preparing"] * 2)
    assert swif.why("a") == "waiting for the image ubuntu:22.04 to be pulled at farm"
    assert kept(f"{swif.root}/images") == []
    tools.gate.unlink()
    reach(swif, a="done", b="done")
    load(swif, {"later": "ubuntu:22.04"}, "again")
    swif("run again")
    reach(swif, later="done")
    assert tools.pulls == kept(f"{swif.root}/images") == ["docker://ubuntu:22.04"]


def test_a_site_without_a_runtime_pulls_nothing(swif, site, tools):
    change(site, containers="none")
    load(swif, {"a": "ubuntu"})
    swif.run()
    assert (swif.progress(), tools.pulls) == ({"a": "done"}, [])


@pytest.mark.parametrize(
    ("runtime", "words"),
    [
        ("apptainer", "manifest unknown"),
        ("shifter", "Pulling Image: docker:tool:1, status: FAILURE"),
        ("podman-hpc", "ERROR:root:Squash Failed ERROR:root:manifest unknown"),
    ],
)
@pytest.mark.sampled
def test_a_failed_pull_fails_all_who_wait_and_a_retry_pulls_again(swif, site, tools, runtime, words):
    change(site, containers=runtime)
    tools.refusal.write_text("manifest unknown")
    load(swif, {"a": "tool:1", "b": "tool:1"})
    swif.run()
    reach(swif, a="SITE_PREP_FAIL", b="SITE_PREP_FAIL")
    assert (swif.attempt("b").details, len(tools.pulls)) == (f"the image tool:1 could not be had: {words}", 1)
    tools.refusal.unlink()
    swif("retry-jobs w -all")
    reach(swif, a="done", b="done")
    assert len(tools.pulls) == 2


@pytest.mark.slow
def test_a_runtime_that_does_not_work_costs_no_attempt(swif, site, tools):
    (tools.directory / "apptainer").write_text("#!/bin/sh\necho 'no such module' >&2; exit 1")
    load(swif, {"a": "tool", "plain": ""})
    swif.run()
    assert swif.progress() == {"a": "preparing", "plain": "done"}
    assert swif.why("a") == "the login at farm is held: the image tool could not be had: no such module"
    change(site, containers="shifter")
    reach(swif, a="done")


def test_an_image_that_was_purged_is_pulled_again_before_submission(swif, tools):
    Path("in").write_text("data")
    release = swif.hold()
    load(swif, {"a": "tool"}, command="grep data in", inputs=[{"local": "in", "remote": "in"}])
    swif.run()
    swif.until(lambda: swif.attempt("a").state == "ready")
    next(Path(swif.root, "images").glob("*.sif")).unlink()
    release()
    reach(swif, a="done")
    assert (len(tools.pulls), Attempt.objects.count(), kept(f"{swif.root}/images")) == (2, 1, ["docker://tool:latest"])


@pytest.mark.sampled
@pytest.mark.parametrize(("kills", "end"), [(1, "done"), (3, "SITE_PREP_FAIL")])
def test_a_pull_that_is_killed_starts_again_but_not_for_ever(swif, tools, kills, end):
    tools.gate.touch()
    load(swif, {"a": "tool"})
    swif("run w")
    for number in range(1, kills + 1):
        swif.until(lambda number=number: len(tools.pulls) == number)
        tools.kill()
    tools.gate.unlink()
    reach(swif, a=end)
    if end == "done":
        assert kept(f"{swif.root}/images") == ["docker://tool:latest"]
        assert not list(Path(swif.root).rglob("*.part-*"))
    else:
        assert "its pull was killed 3 times" in swif.attempt("a").details


def test_a_pull_is_followed_from_another_login_host(swif, tools, hosts):
    tools.gate.touch()
    load(swif, {"a": "tool"})
    swif.run()
    until(lambda: tools.pulls)
    hosts.switch()
    swif.until(lambda: list(Path(swif.root).rglob("*.seen-*")))
    tools.gate.unlink()
    reach(swif, a="done")
    assert tools.pulls == kept(f"{swif.root}/images") == ["docker://tool:latest"]


def test_if_the_login_host_has_no_runtime_a_job_pulls_on_its_node(swif, site, tools, tmp_path):
    change(site, env={"PATH": os.defpath})
    Path("script").write_text(f'echo "$IMAGE" >>{tmp_path}/ran')
    command = f'env "PATH={tools.directory}:$PATH" swif-container {tmp_path} script'
    load(swif, {"a": "tool", "b": "tool"}, command=command)
    swif.run()
    reach(swif, a="done", b="done")
    assert (tools.pulls, Path("ran").read_text().split()) == (["docker://tool:latest"], ["docker://tool:latest"] * 2)


def test_an_attempt_that_moves_waits_for_the_image_at_its_new_site(swif, site, tools, tmp_path):
    far = Site.objects.create(name="far", batch="fake", root=f"{tmp_path}/far", containers="apptainer", env=tools.env)
    change(site, containers="none")
    tools.gate.touch()
    swif.hold()
    load(swif, {"a": "tool"})
    swif.run()
    swif("add-site-job w -all -site far")
    swif.settle()
    assert swif.why("a") == "waiting for the image tool to be pulled at far"
    tools.gate.unlink()
    reach(swif, a="done")
    assert kept(f"{far.root}/images") == ["docker://tool:latest"]


@pytest.mark.slow
def test_the_owner_s_unix_user_pulls_once_for_all(swif, site, tools, stranger, give_login, tmp_path):
    change(site, images=str(tmp_path / "shared"))
    give_login(stranger, site)
    tools.gate.touch()
    for person, name in [(swif, "a"), (stranger, "b")]:
        load(person, {name: "tool"})
        person.run()
    tools.gate.unlink()
    reach(swif, a="done", b="done")
    assert tools.pulls == kept(site.images) == ["docker://tool:latest"]


@pytest.mark.slow
def test_an_archive_is_its_user_s_own_and_is_pulled_again_when_it_changes(swif, site, tools, tmp_path):
    change(site, images=str(tmp_path / "shared"))
    for name, content, expected in [("a", "first", 1), ("b", None, 1), ("c", "second", 2)]:
        if content:
            Path("x.tar").write_text(content)
        load(swif, {name: f"docker-archive:{tmp_path}/x.tar"}, name)
        swif("run", name)
        reach(swif, **{name: "done"})
        assert len(tools.pulls) == expected
    assert (kept(site.images), len(kept(f"{swif.root}/images"))) == ([], 1)


def test_a_file_is_used_where_it_lies_and_what_cannot_be_had_says_why(swif, tools, tmp_path):
    (odd := tmp_path / "a 'b' $(touch ran).sif").write_text("image")
    load(swif, {"file": str(odd), "sandbox": f"file://{tmp_path}", "missing": "/no/such.sif", "option": "--help"})
    swif.run()
    assert swif.progress() == {"file": "done", "sandbox": "done"} | dict.fromkeys(
        ["missing", "option"], "SITE_PREP_FAIL"
    )
    assert swif.attempt("missing").details.endswith("/no/such.sif is missing at farm, or cannot be read")
    assert swif.attempt("option").details.startswith("the image '--help' must be")
    assert tools.pulls == []


@pytest.mark.slow
def test_only_a_few_pulls_run_at_once(swif, tools, monkeypatch):
    monkeypatch.setattr(pulls, "MOST_AT_ONCE", 1)
    tools.gate.touch()
    load(swif, {"a": "one", "b": "two"})
    swif.run()
    until(lambda: tools.pulls)
    assert len(list(Path(swif.root, "images").glob(".pull-*"))) == 1
    tools.gate.unlink()
    reach(swif, a="done", b="done")


@pytest.mark.slow
def test_a_pull_takes_no_place_for_staging_from_another_workflow(swif, site, tools):
    change(site, stage_ahead=1)
    Path("in").write_text("data")
    inputs = [{"local": "in", "remote": "in"}]
    tools.gate.touch()
    load(swif, {"a": "tool", "b": "tool"}, inputs=inputs)
    swif.run()
    load(swif, {"other": ""}, "second", inputs=inputs)
    swif("run second")
    reach(swif, a="preparing", b="pending", other="done")
    tools.gate.unlink()
    reach(swif, a="done", b="done")


@pytest.mark.parametrize("refused", [False, True])
def test_a_wdl_call_pulls_an_image_that_was_purged_while_it_was_queued(swif, cluster, tools, refused):
    cluster.auto_run = False
    runtime = 'container: "tool"  returnCodes: "*"'
    (wdl := Wdl(swif)).start(document(task("a", "echo $IMAGE", "", "String image = read_string(stdout())", runtime)))
    swif.until(lambda: cluster.jobs)
    next(Path(swif.root, "images").glob("*.sif")).unlink()
    if refused:
        tools.refusal.write_text("no route to host")
    cluster.jobs[0].run()
    swif.settle()
    if refused:
        assert wdl.problem("a") == ("SITE_PREP_FAIL", "the image tool could not be had: no route to host")
    else:
        assert wdl.outputs() == {"image": "docker://tool:latest"}


@pytest.mark.once
@pytest.mark.parametrize("opening", ["group", "sticky", "file", "parent", "link", "none"])
@pytest.mark.sampled("group", "none")
def test_a_shared_image_is_run_only_if_nobody_else_could_have_put_it_there(swif, site, tools, tmp_path, opening):
    (shared := tmp_path / "top/shared").mkdir(parents=True)
    (image := shared / parse("tool").file_name).write_text("planted")
    (tmp_path / "link").symlink_to("top/shared")
    modes = {"group": (shared, 0o2775), "sticky": (shared, 0o1777), "file": (image, 0o664), "none": (shared, 0o755)}
    path, mode = modes.get(opening, (shared.parent, 0o775))
    path.chmod(mode)
    change(site, images=str(tmp_path / "link" if opening in ("link", "none") else shared))
    Path("script").write_text(f'echo "$IMAGE" >{tmp_path}/seen')
    load(swif, {"a": "tool"}, command=f"swif-container {tmp_path} script")
    swif.run()
    reach(swif, a="done")
    expected = ("planted\n", 0) if opening == "none" else ("docker://tool:latest\n", 1)
    assert (Path("seen").read_text(), len(tools.pulls)) == expected


@pytest.mark.slurm
@pytest.mark.xdist_group("slurm")
def test_unix_users_take_the_owner_s_images_and_never_one_another_s(swif, site):
    with testbed.open_directory() as top:
        tools, (first, second) = Runtimes(top / "tools"), testbed.unix_users()
        for path in (tools.directory / "pulls", tools.directory / "pid"):
            path.touch()
            path.chmod(0o666)
        root, shared = (
            testbed.make_directory(top / "swif", mode=0o1777),
            testbed.make_directory(top / "all", mode=0o755),
        )
        change(site, containers="apptainer", env=tools.env, root=str(root), images=str(shared))
        alice, bob = (
            Login.objects.create(user=swif.person(name).user, site=site, method="sudo", unix_name=unix_name)
            for name, unix_name in [("alice", first), ("bob", second)]
        )
        owner = site.logins.get(user=swif.user)

        def pulls_for(login, name):
            before = len(tools.pulls)
            until(lambda: pulls.fetch(login, {name: "token"})[name].state == "present")
            return len(tools.pulls) - before

        # The owner's $SWIF_DIR is the root itself, where anyone may make a directory.
        (testbed.make_directory(root / "images", first) / parse("one").file_name).write_text("planted")
        with pytest.raises(SiteFault, match=f"images belongs to the Unix user {first}"):
            pulls.fetch(owner, {"one": "token"})
        shutil.rmtree(root / "images")

        assert [pulls_for(each, "one") for each in (owner, alice, bob)] == [1, 0, 0]
        assert [pulls_for(each, "two") for each in (alice, bob)] == [1, 1]
        shutil.chown(shared, first)
        assert pulls_for(bob, "one") == 1
        assert pulls.try_sharing(bob).endswith(f"is not used, because {shared} belongs to {first}")

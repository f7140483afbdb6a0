"""Where a run's final outputs go, and what is said of a run that cannot have them."""

import json
import pwd
import shutil
from pathlib import Path

import pytest
from django.core import mail

from sites.models import Login
from tests import testbed
from tests.disk import SmallDisk
from tests.harness import change
from tests.pages import browser, text
from tests.wdls import document, task, workflow
from workflows.models import Workflow

MAKE = task(
    "make",
    "mkdir -p d/empty; echo ~{n} $RANDOM$RANDOM > d/deep; echo ~{n} > 'a $b'",
    "Int n",
    'File file = "a $b"  Directory tree = "d"',
)
BODY = "scatter (n in [1, 2]) { call make { input: n } }"
TEXT = document(MAKE, workflow(BODY, "Array[File] files = make.file  Directory tree = make.tree[0]"), version="1.2")
ONE = document(task("t", "echo made > out", outputs='File out = "out"'))


@pytest.fixture(autouse=True)
def home(swif, tmp_path, monkeypatch):
    (home := tmp_path / "my home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    return home


def start(swif, wdl, flags="", name="w"):
    Path("main.wdl").write_text(wdl)
    assert swif.try_to(f"add-wdl {name} -wdl main.wdl {flags}").code == 0
    swif(f"run {name}")


def run(swif, wdl, flags="", name="w"):
    start(swif, wdl, flags, name)
    swif.settle()
    swif(f"wait {name} -timeout 0")
    return swif(f"wdl-outputs {name}").json


def waited(swif):
    output = swif.try_to("wait w -timeout 0")
    return output.code, output.out


def test_they_go_to_the_home_directory_and_outlive_a_purge_and_the_workflow(swif, site, home):
    outputs, top = run(swif, TEXT), home / "swif-outputs/w/1"
    files = [f"{top}/main.files/{number}/a $b" for number in "01"]
    assert outputs == {"main.files": files, "main.tree": f"{top}/main.tree/d"}
    assert (json.loads((top / "outputs.json").read_text()), swif.leftovers()) == (outputs, [])
    swif("cancel w -delete")
    swif.settle()
    # These are from the cache, and the workflow has the same name.
    assert run(swif, TEXT)["main.tree"] == f"{home}/swif-outputs/w/2/main.tree/d"
    shutil.rmtree(site.root)
    swif("download w fetched")
    assert [Path(each).read_text() for each in files] == ["1\n", "2\n"]
    assert (top / "main.tree/d/deep").read_text() == Path("fetched/main.tree/d/deep").read_text()
    assert (top / "main.tree/d/empty").is_dir()


@pytest.mark.once
def test_outdir_names_another_place_where_nothing_is_replaced(swif, home, tmp_path):
    Path("there/w").mkdir(parents=True)
    Path("there/w/1").write_text("mine")
    first = Path(run(swif, ONE.replace("made", "$RANDOM$RANDOM"), "-outdir there")["t.out"])
    before = first.read_text()
    swif("rollback w t")
    assert "has no outputs" in swif.refusal("wdl-outputs w")
    swif.settle()
    second = Path(swif("wdl-outputs w").json["t.out"])
    assert [first, second] == [tmp_path / f"there/w/{number}/t.out/out" for number in "23"]
    assert (Path("there/w/1").read_text(), list(home.iterdir())) == ("mine", [])
    assert second.read_text() != first.read_text() == before
    for outdir, words in [("there/w/1/x", "there/w/1 is not a directory"), ("/mss/x", "is on tape")]:
        assert words in swif.refusal("add-wdl other -wdl main.wdl -outdir", outdir)


@pytest.mark.once
def test_a_dead_path_is_named(swif):
    Path(path := run(swif, ONE, "-outdir ~/results")["t.out"]).unlink()
    assert "/my home/results/w/1/" in path
    assert f"{path} (t.out): No such file" in swif.refusal("wdl-outputs w")
    assert path in swif.refusal("download w fetched")


@pytest.mark.once
def test_a_full_disk_makes_it_wait_with_a_reason(swif, clock):
    with SmallDisk("small", "1m") as disk:
        disk.fill()
        start(swif, ONE, "-outdir small")
        swif.settle()
        code, said = waited(swif)
        assert (code, f"cannot be copied to {disk.path}/w" in said, "No space left" in said) == (2, True, True)
        assert "No space left" in swif.refusal("wdl-outputs w")
        disk.empty()
        swif.settle(15)
        assert (waited(swif)[0], [each.name for each in Path("small/w").iterdir()]) == (0, ["1"])


@pytest.mark.once
@pytest.mark.slow
def test_a_place_that_cannot_be_written_needs_a_person(swif):
    start(swif, ONE, "-outdir there")
    Path("there").touch()
    swif.settle()
    assert (waited(swif)[0], "Not a directory" in waited(swif)[1]) == (1, True)
    Path("there").unlink()
    swif.run()
    assert (waited(swif)[0], Path("there/w/1/t.out/out").read_text()) == (0, "made\n")


@pytest.mark.once
@pytest.mark.slow
@pytest.mark.parametrize("then", ["", "rollback w t", "cancel w -delete"])
def test_a_disk_that_stands_still_holds_up_no_other_run(swif, site, tmp_path, then):
    (tool := tmp_path / "bin/cp").parent.mkdir()
    tool.write_text(f'#!/bin/bash\nwhile [[ $* == *frozen* && -e {tmp_path}/gate ]]; do sleep 0.02; done; /bin/cp "$@"')
    tool.chmod(0o755)
    change(site, env={"PATH": f"{tool.parent}:/usr/bin:/bin"})
    Path("gate").touch()
    start(swif, ONE, "-outdir frozen")
    start(swif, ONE, name="other")
    swif.step_until(lambda: swif.clock.shift(1) or swif.try_to("wdl-outputs other").code == 0)
    swif.step_until(lambda: swif.clock.shift(1) or f"are being copied to {tmp_path}/frozen/w" in waited(swif)[1])
    assert waited(swif)[0] == 2
    if then:
        [task] = Path(swif.root).glob(".swif/outputs-*")
        swif(then)
        swif.step_until(lambda: not task.exists())
    Path("gate").unlink()
    swif.settle(15)
    swif.until(lambda: [each.name for each in Path("frozen/w").iterdir()] == ["1"] * ("delete" not in then))
    assert (swif.leftovers(), "delete" in then or waited(swif)[0] == 0) == ([], True)


@pytest.mark.slurm
@pytest.mark.xdist_group("slurm")
def test_another_user_s_go_to_that_user_s_home_and_are_theirs(swif, site, home):
    with testbed.open_directory() as top:
        account = pwd.getpwnam(testbed.unix_users()[0])
        change(site, root=str(testbed.make_directory(top / "swif", mode=0o1777)))
        Login.objects.create(user=(alice := swif.person("alice")).user, site=site, method="sudo", unix_name=account[0])
        (given := top / "given").write_text("text")
        wdl = document(workflow("", f'File out = "{given}"'))
        out = Path(run(alice, wdl, name=top.name)["main.out"])
        try:
            assert out.is_relative_to(f"{account.pw_dir}/swif-outputs")
            assert (out.stat().st_uid, out.read_text(), list(home.iterdir())) == (account.pw_uid, "text", [])
        finally:
            shutil.rmtree(out.parents[2])


NEVER = {
    "abandoned": (ONE.replace("echo", "exit 3; echo"), "abandon-jobs w t", "abandoned"),
    "blessed": (ONE.replace("> out", ""), "bless-jobs w t", "lacks its output"),
    "expression": (
        document(task("t", outputs="Int n = 2"), workflow("call t", "Int n = [1][t.n]")),
        "abandon-jobs w n",
        "abandoned",
    ),
}


@pytest.mark.sampled("abandoned", "blessed")
@pytest.mark.parametrize("case", NEVER)
def test_a_run_that_can_never_have_its_outputs_is_no_success(swif, case):
    wdl, action, reason = NEVER[case]
    start(swif, wdl)
    swif.settle(3)
    swif("notify w -when done,stalled -email me@example.org")
    swif(action)
    swif.settle(3)
    assert (waited(swif)[0], reason in waited(swif)[1], reason in swif.refusal("wdl-outputs w")) == (1, True, True)
    assert ({each.subject for each in mail.outbox}, "no outputs" in swif("list").out) == ({"[Swif] w is stalled"}, True)
    for url in ("/", Workflow.objects.get().get_absolute_url()):
        assert "has no outputs" in text(browser(swif).get(url))
    if case == "abandoned":
        assert list(run(swif, ONE)) == ["t.out"]

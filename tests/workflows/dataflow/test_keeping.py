"""An output replaces only what its own job has delivered. Any other file is kept."""

import fcntl
import json
import os
import shutil
from pathlib import Path

import pytest

from tests import tasks
from tests.disk import write_files
from tests.harness import change
from tests.pages import address, browser, hidden_fields, text
from tests.workflows.dataflow.jobs import job, words
from transfers.models import MoverTask
from transfers.movers import detached
from transfers.movers.copy.mover import CopyMover


def kept():
    """The contents of each name's kept files, the oldest first. A link stands for itself."""
    found = {}
    paths = sorted(Path().glob("**/.swif-kept*/*/*"), key=lambda path: float(path.parent.name))
    for path in paths:
        found.setdefault(path.name, []).append(f"-> {path.readlink()}" if path.is_symlink() else words(path))
    return found


def names_in(directory):
    return sorted(path.name for path in Path(directory).iterdir())


def told(swif):
    return [each["reason"] for each in swif.server.events("w") if "is kept as" in each["reason"]]


def again(swif, name, command):
    swif(f"modify-jobs w {name} -resurrect -command", command)
    swif.settle(30)


@pytest.fixture
def mv(site, tmp_path):
    """Puts lines of shell before and after each mv, whose last two arguments are $from and $to."""
    (tmp_path / "bin").mkdir()
    change(site, env={"PATH": f"{tmp_path}/bin:/usr/bin:/bin"})

    def put(before=":", after=":"):
        real = f'{shutil.which("mv")} "$@" || exit'
        (tmp_path / "bin/mv").write_text(f"#!/bin/bash\nfrom=${{*: -2:1}} to=${{*: -1}}\n{before}\n{real}\n{after}\n")
        (tmp_path / "bin/mv").chmod(0o755)

    return put


@pytest.mark.once
@pytest.mark.parametrize("far", ["copy", "sftp", "globus"], indirect=True)
def test_every_mover_keeps_what_the_job_has_not_delivered(swif, far, tmp_path):
    write_files({"mine": "precious", "read-only": "ro", "raw": "events", "target": "aim", "same": "a\n"})
    write_files({"d/x.dat": "pattern", "tree/sub/y": "directory", "added": "run time"})
    Path("read-only").chmod(0o444)
    Path("link").symlink_to("target")
    Path("dangling").symlink_to("nowhere")
    inode = Path("same").stat().st_ino
    names = ["mine", "read-only", "raw", "link", "dangling", "same", "new"]
    outputs = [{"local": "o", "remote": name} for name in names]
    outputs += [{"local": "match:*.dat", "remote": "d"}, {"local": "t", "remote": "tree"}]
    command = f"mkdir -p t/sub; echo $v | tee o x.dat t/sub/y; swif2 output o {tmp_path}/added"
    swif.load([job("a", "raw", command=f"v=a; {command}", outputs=outputs, site="far")])
    swif("run w")
    swif.settle(30)
    first = {"mine": ["precious"], "read-only": ["ro"], "raw": ["events"], "link": ["-> target"]}
    first |= {"dangling": ["-> nowhere"], "x.dat": ["pattern"], "y": ["directory"], "added": ["run time"]}
    assert (swif.progress(), kept(), len(told(swif))) == ({"a": "done"}, first, 8)
    assert ({words(name) for name in names}, words("target"), Path("same").stat().st_ino) == ({"a"}, "aim", inode)
    # Of the same size, so that only its content tells.
    Path("new").write_text("e\n")
    again(swif, "a", f"v=b; {command}")
    assert ({words(name) for name in names}, kept()) == ({"b"}, first | {"new": ["e"], "same": ["a"]})


def test_the_kept_files_are_shown_and_one_command_frees_only_those(swif, tmp_path):
    write_files({f"out/{name}": name * 1000 for name in "abcd"} | {"elsewhere/e": "e", "other/e": "e"})
    swif.load([job("j", "", "out/a out/b out/c out/d other/e")])
    swif.run()
    place = tmp_path / f"out/.swif-kept/{swif.attempt('j').id}"
    assert f"replaces {tmp_path}/out/a; that file (1 kB) is kept as {place}/a" in swif("history w j").out
    status = swif("status w -storage")
    assert (status.pairs["kept_files"], status.pairs["kept_bytes"], f"{place}/a" in status.out) == ("5", "4001", True)
    assert "5 kept files, of 4 kB Remove them Was at" in (page := text(browser(swif).get(address("kept/"))))
    assert f"{tmp_path}/out/a {place}/a 1 kB" in page
    assert swif("free-kept w -dry-run").out.startswith(f"Would remove 5 kept files (4.001kB)\n  {place}/a\n")
    (place / "b").rename("taken back")
    (place / "c").write_text("edited")
    (place / "not ours").touch()
    linked = Path("other/.swif-kept", place.name)
    (linked / "e").replace("elsewhere/e")
    linked.rmdir()
    linked.symlink_to(tmp_path / "elsewhere")
    freed = swif.try_to("free-kept w")
    assert (freed.code, freed.out.splitlines()[:2]) == (1, ["Removed 2 kept files (2kB)", "Left 2 files"])
    assert (names_in(place), words("elsewhere/e"), words("out/a")) == (["c", "not ours"], "e", "j")
    assert swif("status w -storage").pairs["kept_files"] == "1"
    assert "Left 1 kept file (1B) in the .swif-kept directories" in swif("cancel w -delete").out
    swif.settle(5)
    assert words("elsewhere/e") == "e"


@pytest.mark.once
def test_the_button_removes_what_its_question_counted(swif):
    write_files({"out/a": "a", "b": "b"})
    swif.load([job("a", "", "out/a"), job("b", "", "b", phase=1)])
    swif.run("-phaselimit 0")
    question = (client := browser(swif)).get(address("kept/free/"))
    assert "Remove 1 kept file?" in text(question)
    swif.run("-phaselimit none")
    client.post(address("kept/free/"), hidden_fields(question))
    assert (kept(), names_in("out")) == ({"b": ["b"]}, ["a"])


def test_a_resumed_attempt_still_knows_its_own_file_and_overwrites_no_kept_one(swif):
    write_files({"a": "first", "b": "first", "blocked/x": ""})
    swif.load([job("j", "", "a b blocked")])
    swif.run()
    for name in ("out0", "out1"):
        Path(swif.attempt("j").directory, name).write_text("mended")
    Path("b").write_text("second")
    shutil.rmtree("blocked")
    swif("resume-jobs w")
    swif.settle()
    assert (words("a"), words("b"), kept()) == ("mended", "mended", {"a": ["first"], "b": ["first", "second"]})


@pytest.mark.once
def test_a_workflow_can_say_replace(swif):
    write_files({"a": "old"})
    swif.add("a", "-replace -output o a", "echo 1 > o")
    swif.run()
    assert (words("a"), kept(), swif.summary()["workflow_replace"]) == ("1", {}, 1)
    Path("w.json").write_text(swif("export w").out)
    for name, flag in {"same": "", "careful": "-no-replace"}.items():
        swif(f"import -file w.json -workflow {name} {flag}")
    swif("create made -replace")
    assert [each["replace"] for each in swif.server.workflows()] == [True, True, False, True]
    assert "exists without it" in swif.refusal("add-job careful -create -replace true")
    operator = swif.person("operator", "operator")
    assert "may not change" in operator.refusal("run careful -user owner -replace")
    swif("run w -no-replace")
    write_files({"a": "edited"})
    again(swif, "a", "echo 2 > o")
    assert (kept(), "replace" in json.loads(swif("export w").out)) == ({"a": ["edited"]}, False)


@pytest.mark.once
@pytest.mark.slow
def test_a_pipeline_keeps_files_too_whatever_their_names(swif, tmp_path):
    Path(name := os.fsdecode(b"caf\xe9")).write_text("old")
    tasks.load(swif, tasks.job("a", f"echo new > $'caf\\xe9'; swif2 output 'match:caf*' {tmp_path}"))
    swif.pipeline("createStream T")
    swif.settle(5)
    assert (words(name), kept()) == ("new", {name: ["old"]})
    assert swif("free-kept T").out == "Removed 1 kept file (3B)\n"
    assert kept() == {}


@pytest.mark.once
@pytest.mark.sampled("aside-go on")
@pytest.mark.parametrize("then", ["go on", "abandon"])
@pytest.mark.parametrize("moment", ["before", "aside", "in place"])
def test_a_task_that_is_killed_loses_neither_file_nor_the_record(swif, mv, tmp_path, moment, then):
    which = "$to == */a" + (" && $from == *.part" if moment == "in place" else " && $to == */.swif-kept/*")
    wait = f"until [[ -e {tmp_path}/go ]]; do sleep 0.02; done"
    # The task's record names the leader of its process group.
    end = "read -r _ _ leader _ <process && kill -KILL -- -$leader"
    kill = f"if [[ {which} ]] && mkdir {tmp_path}/killed; then {wait}; {end}; fi 2>/dev/null"
    mv(**{"before" if moment == "before" else "after": kill})
    write_files({"a": "precious"})
    swif.load([job("j", "", "a")])
    swif("run w")
    swif.step_until(Path("killed").exists)
    if then == "abandon":
        swif("abandon-jobs w j")
    Path("go").touch()
    swif.settle(30)
    if (moment, then) == ("before", "abandon"):
        assert (words("a"), swif("free-kept w").out) == ("precious", "Removed 0 kept files (0B)\n")
    else:
        assert (kept(), len(told(swif))) == ({"a": ["precious"]}, 1)
    assert then == "abandon" or words("a") == "j"


@pytest.mark.once
def test_a_file_that_appears_just_before_the_rename_is_kept(swif, mv, tmp_path):
    mv(before=f'if [[ $to == */a ]] && mkdir {tmp_path}/once; then echo sudden > "$to"; fi 2>/dev/null')
    swif.load([job("j", "", "a")])
    swif.run()
    assert (words("a"), kept()) == ("j", {"a": ["sudden"]})


@pytest.mark.once
@pytest.mark.slow
def test_nothing_is_moved_through_a_link_that_has_the_hidden_name(swif, tmp_path):
    write_files({"out/a": "precious", "elsewhere/x": ""})
    Path("out/.swif-kept").symlink_to(tmp_path / "elsewhere")
    swif.load([job("j", "", "out/a")])
    swif.run()
    assert (names_in("elsewhere"), [words(each) for each in Path("out").glob(".swif-kept-*/*/a")]) == (
        ["x"],
        ["precious"],
    )


@pytest.mark.once
def test_a_task_of_0_1_0_is_told_to_skip_an_output_whose_path_is_taken(swif, monkeypatch):
    """Such a task has a lock and no record. It says "cancelled" for a move that it has skipped."""
    write_files({"taken": "precious"})
    swif.load([job("j", "", "taken free")])
    with Path("lock").open("w") as lock, monkeypatch.context() as patch:
        fcntl.flock(lock, fcntl.LOCK_EX)

        def start(mover, task, moves):
            write_files({f"{detached.directory(task)}/results": ""})
            os.link("lock", f"{detached.directory(task)}/lock")

        patch.setattr(CopyMover, "start", start)
        swif("run w")
        swif.step_until(MoverTask.objects.exists)
        place, taken = (
            Path(detached.directory(MoverTask.objects.get())),
            MoverTask.objects.get().transfers.earliest("id"),
        )
        assert [path.name for path in place.glob("skip.*")] == [f"skip.{taken.id}"]
        (place / "results").write_text(f"4\0failed\0{taken.id}\0cancelled\0end\0")
    swif.settle(30)
    assert (words("taken"), words("free"), kept()) == ("j", "j", {"taken": ["precious"]})

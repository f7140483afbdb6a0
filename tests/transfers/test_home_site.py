"""Staging, delivery and clean-up, with the real copy mover."""

import hashlib
import os
import shutil
from pathlib import Path

import psutil
import pytest

from transfers.models import CatalogFile, MoverTask, Transfer
from workflows.models import Attempt


def tree(directory):
    return {str(path.relative_to(directory)): path.read_text() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture
def slow_cp(site, tmp_path):
    """Holds every copy, half done, until the file `go` exists."""
    (tmp_path / "bin").mkdir()
    script = f"""echo half > "$4"; echo $$ > {tmp_path}/cp.pid
        until [ -e {tmp_path}/go ]; do sleep 0.02; done
        exec /bin/cp "$@" """
    (tmp_path / "bin/cp").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "bin/cp").chmod(0o755)
    site.env = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
    site.save()
    yield tmp_path / "cp.pid"
    (tmp_path / "go").touch()


def test_an_input_is_one_read_only_copy_for_as_long_as_a_job_needs_it(swif, cluster):
    Path("raw").write_text("events")
    for name in "ab":
        swif.add(name, f"-input sub/in raw -output out {name}", "cp sub/in out")
    swif.add("later", "-input in raw -phase 1")
    cluster.auto_run = False
    swif.run("-phaselimit 0")
    [staged] = Path(swif.root, "input").iterdir()
    file = CatalogFile.objects.get()
    assert (staged.name, staged.stat().st_mode & 0o222, staged.is_symlink(), staged.samefile("raw")) == (
        str(file.id),
        0,
        False,
        False,
    )
    assert file.checksum == f"md5:{hashlib.md5(b'events').hexdigest()}"
    assert Path(swif.attempt("a").directory, "sub/in").readlink() == staged
    for job in cluster.jobs:
        job.run()
    swif.settle(3)
    assert (Path("a").read_text(), swif.leftovers()) == ("events", [f"input/{file.id}"])
    swif("abandon-jobs w later")
    swif.settle()
    assert swif.leftovers() == []


@pytest.mark.parametrize(
    ("remote", "cause"),
    [
        ("nothing", "nothing: No such file or directory"),
        (".", "Is a directory"),
        ("/dev/zero", "Not a regular file"),
        ("/mss/raw", "no tape library"),
    ],
)
def test_an_input_that_cannot_be_read_fails_the_attempt_not_the_submission(swif, cluster, remote, cause):
    swif.add("a", f"-input in {remote}")
    swif.run()
    assert (swif.progress(), cluster.jobs) == ({"a": "SWIF_INPUT_FAIL"}, [])
    assert swif.attempt("a").details.endswith(cause)


def test_an_input_may_be_an_antecedent_s_output(swif):
    swif.add("a", "-output out made/by/a", "echo 1 > out")
    swif.add("b", "-antecedent a -input /cache/in made/by/a -output out final", "cat in in > out")
    swif.run()
    assert Path("final").read_text() == "1\n1\n"


@pytest.mark.parametrize("change", ["rewritten", "refreshed"])
@pytest.mark.once
def test_a_changed_source_gets_a_new_catalog_number(swif, change):
    Path("raw").write_text("old")
    swif.add("a", "-input in raw -output in out", "false")
    swif.run()
    if change == "rewritten":
        times = Path("raw").stat()
        Path("raw").write_text("new")
        os.utime("raw", ns=(times.st_atime_ns, times.st_mtime_ns))
    swif("retry-jobs w", *(["-refresh-input", "raw"] if change == "refreshed" else []))
    swif.settle()
    swif("bless-jobs w")
    swif.settle()
    assert (Path("out").read_text(), CatalogFile.objects.count(), swif.leftovers()) == (Path("raw").read_text(), 2, [])


@pytest.mark.parametrize("damage", ['rm "$(readlink in)"', "chmod u+w in; echo junk >> in"])
@pytest.mark.once
def test_a_staged_copy_that_was_purged_or_changed_is_staged_again(swif, damage):
    Path("raw").write_text("events")
    swif.add("vandal", "-input in raw", damage)
    swif.add("b", "-phase 1 -input in raw -output in out")
    swif.run()
    assert (Path("out").read_text(), Path("raw").read_text(), Attempt.objects.count()) == ("events", "events", 2)


def test_patterns_keep_directories_and_skip_inputs(swif):
    Path("raw").write_text("in")
    outputs = "-output 'match:*.root' top -output 'match:./run/*/*.txt' deep"
    outputs += " -output 'match:*.none' none -output 'match:.*/*' dots"
    swif.add("a", f"-input in.root raw {outputs}", "mkdir -p run/1 dir.root; echo a > 'a b.root'; echo b > run/1/b.txt")
    swif.run()
    assert (tree("top"), tree("deep"), swif.progress()) == ({"a b.root": "a\n"}, {"run/1/b.txt": "b\n"}, {"a": "done"})
    assert not Path("none").exists()
    assert not Path("dots").exists()


def test_directories_as_outputs_and_as_destinations(swif):
    swif.add(
        "a", "-output plots kept -output sub/fit into/", "mkdir -p plots/x sub; echo 1 > plots/x/.p; echo 2 > sub/fit"
    )
    swif.run()
    assert (tree("kept"), tree("into")) == ({"x/.p": "1\n"}, {"fit": "2\n"})


def test_an_equal_destination_is_left_and_another_is_replaced(swif):
    Path("same").write_text("1\n")
    Path("other").write_text("old")
    os.link("other", "reader")
    inode = Path("same").stat().st_ino
    swif.add("a", "-output f same -output f other", "echo 1 > f")
    swif.run()
    assert (Path("same").stat().st_ino, Path("other").read_text(), Path("reader").read_text()) == (inode, "1\n", "old")


@pytest.mark.parametrize(
    ("outputs", "cause"), [("-output f taken", "not a regular file"), ("-output f x/ -output g x/f", "both become")]
)
def test_an_output_that_cannot_be_delivered_is_kept(swif, outputs, cause):
    Path("taken").mkdir()
    swif.add("a", outputs, "echo 1 > f; echo 2 > g")
    swif.run()
    attempt = swif.attempt("a")
    assert (attempt.problem, cause in attempt.details, Path(attempt.directory, "f").exists()) == (
        "SWIF_OUTPUT_FAIL",
        True,
        True,
    )


def test_an_output_that_the_node_saw_is_waited_for(swif, cluster):
    cluster.auto_run = False
    swif.add("a", "-output out out", "echo whole > out")
    swif.run()
    cluster.jobs[0].run()
    late = Path(swif.attempt("a").directory, "out")
    late.write_text("wh")
    swif.settle(20)
    assert swif.progress() == {"a": "reaping"}
    late.write_text("whole\n")
    swif.settle(10)
    assert Path("out").read_text() == "whole\n"


def test_a_killed_copy_leaves_no_partial_file_and_is_made_again(swif, slow_cp):
    swif.add("a", "-output out results/out", "echo whole > out")
    swif("run w")
    swif.step_until(lambda: slow_cp.exists() and slow_cp.read_text())
    assert not Path("results/out").exists()
    copier = psutil.Process(int(slow_cp.read_text()))
    os.killpg(os.getpgid(copier.pid), 9)
    Path("go").touch()
    swif.settle()
    assert (tree("results"), Attempt.objects.get().state, swif.leftovers()) == ({"out": "whole\n"}, "done", [])


def test_abandoning_stops_a_delivery_before_anything_is_removed(swif, slow_cp):
    swif.add("a", "-output out results/out", "echo whole > out")
    swif("run w")
    swif.step_until(slow_cp.exists)
    swif("abandon-jobs w a")
    for loop in ("analysis", "transfer", "reap"):
        swif.step(loop)
    assert Path(swif.attempt("a").directory).exists()
    Path("go").touch()
    swif.settle()
    assert (tree("results"), Transfer.objects.get().state, MoverTask.objects.count(), swif.leftovers()) == (
        {},
        "cancelled",
        0,
        [],
    )


def test_a_source_that_changes_while_it_is_staged_is_read_again(swif, slow_cp):
    Path("raw").write_text("old")
    for name in "ab":
        swif.add(name, f"-input in raw -output in {name}")
    swif("run w")
    swif.step_until(slow_cp.exists)
    Path("raw").write_text("newer")
    Path("go").touch()
    swif.settle()
    assert (Path("a").read_text(), Path("b").read_text(), swif.leftovers()) == ("newer", "newer", [])


def test_clean_up_follows_no_link(swif, cluster, tmp_path):
    Path("precious/1").mkdir(parents=True)
    Path("precious/1/data").write_text("mine")
    swif.add("links", command=f"ln -s {tmp_path}/precious dir; mkdir -p ro/x; chmod 0 ro")
    swif.run()
    assert swif.leftovers() == []
    swif.add("moved", command="false")
    swif.settle()
    directory = Path(swif.attempt("moved").directory)
    Path("precious/1").rename(f"precious/{directory.name}")
    shutil.rmtree(directory.parent)
    directory.parent.symlink_to(tmp_path / "precious")
    swif("abandon-jobs w")
    swif.settle()
    assert list(tree("precious").values()) == ["mine"]

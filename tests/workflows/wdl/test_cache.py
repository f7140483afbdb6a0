import json
import os
from datetime import timedelta
from pathlib import Path

import pytest

from tests.disk import write_files
from tests.harness import change
from tests.wdls import COPY, document, task, text_of, workflow
from workflows.wdl.cache import call_cache, checksums
from workflows.wdl.evaluator import named_files
from workflows.wdl.models import Call, Result

JOIN = task("join", "cat ~{sep(' ', squote(files))} > all", "Array[File] files", 'File all = "all"')
BODY = "scatter (file in files) { call copy { input: file } }  call join { input: files = copy.out }"
TEXT = document(COPY, JOIN, workflow(BODY, "File all = join.all", "Array[File] files"))
FILES = {"main.files": ["a.txt", "b.txt"]}
ONE = document(COPY)


@pytest.fixture(autouse=True)
def files(swif):
    for name in "ab":
        Path(f"{name}.txt").write_text(name)


def ran(wdl, name):
    return sorted(job for job, outcome in wdl.outcomes(name).items() if outcome != "cached")


def test_run_again_it_runs_nothing_and_with_one_input_changed_only_what_depends_on_it(wdl, swif, cluster):
    first = wdl.run(TEXT, FILES)
    swif("cancel w -delete")
    os.utime("a.txt", (1, 1))
    assert (text_of(wdl.run(TEXT, FILES, "same")["all"]), ran(wdl, "same"), len(cluster.jobs)) == ("ab", [], 3)
    assert Call.objects.get(job__name="join").result.workflow_name == "w"
    # Neither the size nor the time tells of this change.
    before = Path("b.txt").stat()
    Path("b.txt").write_text("B")
    os.utime("b.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert text_of(wdl.run(TEXT, FILES, "changed")["all"]) == "aB"
    assert (ran(wdl, "changed"), text_of(first["all"])) == (["copy[1]", "join"], "ab")


@pytest.mark.once
def test_a_call_that_misses_as_its_run_grows_is_not_held_for_a_lookup_and_still_enters_the_cache(wdl, monkeypatch):
    def commit(lookup, change, whole=call_cache.Lookup.commit):
        held.extend(call.job.name for call in lookup.calls)
        whole(lookup, change)

    held = []
    monkeypatch.setattr(call_cache.Lookup, "commit", commit)
    wdl.run(TEXT, FILES)
    assert set(held) == {"copy[0]", "copy[1]"}
    wdl.run(TEXT, FILES, "again")
    assert ran(wdl, "again") == []


@pytest.mark.once
@pytest.mark.slow
def test_the_key_is_the_task_its_image_and_the_inputs_contents(wdl, swif, give_login, site):
    def runs(name, text=ONE, file="a.txt", person=wdl, **options):
        person.run(text, {"copy.file": file}, name, **options)
        return bool(ran(wdl, name))

    Path("elsewhere").mkdir()
    Path("elsewhere/a.txt").write_text("a")
    give_login(other := swif.person("other"), site)
    assert [
        runs("uncached", cache=False),
        runs("first"),
        runs("moved", file="elsewhere/a.txt"),
        runs("commented", ONE.replace("task copy {", "# A remark.\ntask copy {")),
        runs("anew", cache=False),
        runs("edited", ONE.replace("cat ", "cat -- ")),
        runs("theirs", person=type(wdl)(other)),
    ] == [True, True, False, False, True, True, True]


@pytest.mark.once
def test_a_file_that_differs_only_in_its_inode_is_another_file(wdl):
    def same_times():
        for name in "ab":
            os.utime(f"{name}.txt", (1, 1))
        return Path("a.txt").stat().st_ctime_ns == Path("b.txt").stat().st_ctime_ns

    # A kernel with fine-grained times never makes such twins.
    any(same_times() for _ in range(100))
    for name in "ab":
        Path("link").unlink(missing_ok=True)
        Path("link").symlink_to(f"{name}.txt")
        assert text_of(wdl.run(ONE, {"copy.file": "link"}, name)["out"]) == name


@pytest.mark.once
@pytest.mark.sampled("edited")
@pytest.mark.parametrize("fate", ["edited", "removed"])
def test_a_hit_is_checked(wdl, fate):
    wdl.run(ONE, {"copy.file": "a.txt"})
    out = Path(Result.objects.get().outputs["out"]["File"])
    out.write_text("x") if fate == "edited" else out.unlink()
    assert text_of(wdl.run(ONE, {"copy.file": "a.txt"}, "again")["out"]) == "a"
    assert ran(wdl, "again") == ["copy"]


@pytest.mark.once
@pytest.mark.sampled("blessed", "input changed")
@pytest.mark.parametrize("case", ["blessed", "resumed", "modified", "input changed", "volatile"])
def test_what_is_never_cached(wdl, swif, cluster, case):
    text = ONE.replace("  command", "meta { volatile: true }  command") if case == "volatile" else ONE
    cluster.auto_run = False
    wdl.start(text, {"copy.file": "a.txt"})
    if case == "modified":
        swif("modify-jobs w copy -command", "echo other > copy.txt")
        swif.settle()
    cluster.jobs[-1].run()
    if case == "blessed":
        cluster.jobs[-1].state = "TIMEOUT"
        swif.settle(3)
        swif("bless-jobs w copy")
    if case == "resumed":
        (made := Path(swif.attempt("copy").directory, "execution/copy.txt")).unlink()
        made.mkdir()
        swif.settle(3)
        made.rmdir()
        made.write_text("by hand")
        swif("resume-jobs w copy")
    if case == "input changed":
        Path("a.txt").write_text("b")
    swif.settle(3)
    assert Path(wdl.outputs()["out"]).exists()
    assert list(Result.objects.values_list("key", flat=True)) == [""]


@pytest.mark.once
def test_a_large_input_is_summed_by_a_detached_task_and_only_once(wdl, swif, monkeypatch):
    monkeypatch.setattr(checksums, "SMALL_BYTES", 0)
    wdl.add(ONE, {"copy.file": "a.txt"})
    swif("run w")
    swif.step("wdl")
    assert swif.why("copy") == "its inputs' checksums are being computed, for the call cache"
    swif.until(lambda: wdl.outcomes() == {"copy": "succeeded"})
    monkeypatch.delattr(checksums, "_start")
    wdl.run(ONE, {"copy.file": "a.txt"}, "again")
    assert (ran(wdl, "again"), swif.leftovers()) == ([], [])


def edit(path, text):
    """Neither its size nor its time tells of it."""
    before = Path(path).stat()
    Path(path).write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def says(wdl, name, command, inputs="", given=None, runtime=""):
    """What the command printed, and whether it ran."""
    text = document(task("t", command, inputs, "String said = read_string(stdout())", runtime), version="1.2")
    said = wdl.run(text, {f"t.{key}": value for key, value in (given or {}).items()}, name)["said"]
    return said, bool(ran(wdl, name))


READERS = {
    "script": ("source 'DIR/sub/my db.sh'", "", ""),
    "string": ("source ~{x}/sub/*", "String x", "DIR"),
    "prefix": ("source '~{x}'.sh", "String x", "DIR/sub/my db"),
    "in a struct": ("source '~{x.left}'", "Pair[String, Int] x", {"left": "DIR/sub/my db.sh", "right": 1}),
    "reference": ("source ~{x}/sub/*", "Directory x", "DIR"),
}


@pytest.mark.once
@pytest.mark.sampled("script", "string")
@pytest.mark.parametrize("case", READERS)
def test_what_a_call_names_is_in_its_key(wdl, site, tmp_path, case):
    command, inputs, value = json.loads(json.dumps(READERS[case]).replace("DIR", f"{tmp_path}/data"))
    change(site, references=[f"{tmp_path}/data"] * (case == "reference"))
    write_files({"data/sub/my db.sh": "echo one"})
    # A file that it only adds to is no input.
    call = (f"{command}; echo >> {tmp_path}/log", inputs, {"x": value} if inputs else {})
    assert [says(wdl, name, *call) for name in ("first", "again")] == [("one", True), ("one", False)]
    edit("data/sub/my db.sh", "echo two")
    assert says(wdl, "edited", *call) == ("two", True)


@pytest.mark.once
def test_the_paths_that_a_command_names():
    command = """#!/bin/bash
    PATH=/opt/a:/opt/b:$PATH sort -T /tmp -I/inc --db=/ref/run=1/x "/my data/$n.fa" ~/tool "$HOME/other" </in >/out
    tr / _ 2>/dev/null; curl https://host/page; echo $((4 / 2)) a/b "$d"/bin s/x/y/ /__call__/inputs/0/f /glob/*.txt
    grep '>' /genome.fa >> /logs/one"""
    found = named_files.find(command, ["/a string", "-x /flag", "/", "word", "/logs"], ["/reference"])
    wanted = {"/opt/a", "/opt/b", "/inc", "/ref/run=1/x", "/my data/", "~/tool", "~/other", "/in", "/glob/"}
    wanted |= {"/genome.fa", "/a string", "/flag", "/reference"}
    # A program may or may not split these further.
    assert set(found) == wanted | {"/opt/a:/opt/b:", "/opt/b:", "/ref/run", "/my", "/a"}


@pytest.mark.once
@pytest.mark.sampled
@pytest.mark.parametrize("doubt", ["changed while it ran", "cannot be listed", "evaluated by 0.1.0"])
def test_a_call_is_not_entered_if_what_it_read_is_in_doubt(wdl, swif, cluster, tmp_path, doubt):
    write_files({"data/db": "one"})
    if doubt == "cannot be listed":
        Path("data/loop").symlink_to(".")
    cluster.auto_run = False
    wdl.start(document(task("t", f"cat {tmp_path}/data/db {tmp_path}/data/* > out; true", "", 'File out = "out"')))
    if doubt == "changed while it ran":
        edit("data/db", "two")
    if doubt == "evaluated by 0.1.0":
        change(call := Call.objects.get(), plan={key: it for key, it in call.plan.items() if key != "named"})
    cluster.jobs[0].run()
    swif.settle(3)
    assert (Path(wdl.outputs()["out"]).exists(), list(Result.objects.values_list("key", flat=True))) == (True, [""])


@pytest.mark.once
def test_resources_are_not_in_the_key_unless_the_command_has_them(wdl):
    inputs, runtime = "Int gb  Int cores", 'memory: "~{gb} GB"  cpu: cores'
    assert [
        says(wdl, "first", "echo ~{cores}", inputs, {"gb": 1, "cores": 1}, runtime),
        says(wdl, "more", "echo ~{cores}", inputs, {"gb": 2, "cores": 1}, f"{runtime}  disks: 1  runtime_minutes: 5"),
        says(wdl, "wider", "echo ~{cores}", inputs, {"gb": 2, "cores": 2}, runtime),
    ] == [("1", True), ("1", False), ("2", True)]


@pytest.mark.slow
def test_retention_spares_delivered_outputs_and_runs_that_have_not_finished(wdl, swif, site, clock):
    change(site, results_days=10)
    final = wdl.run(TEXT, FILES)["all"]
    Path("c.txt").write_text("c")
    wdl.start(TEXT.replace("> all", "> elsewhere"), {"main.files": ["b.txt", "c.txt"]}, "stuck")

    def stored_after(days):
        clock.shift(timedelta(days=days))
        swif.settle()
        return sorted(path.read_text() for path in Path(site.root, "results").rglob("*") if path.is_file())

    assert stored_after(9) == ["a", "ab", "b", "c"]
    assert stored_after(2) == ["b", "c"]
    swif("cancel stuck -delete")
    assert (stored_after(0), stored_after(11), text_of(final)) == (["b", "c"], [], "ab")

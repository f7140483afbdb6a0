import os
from datetime import timedelta
from pathlib import Path

import pytest

from tests.harness import change
from tests.wdls import COPY, document, task, text_of, workflow
from workflows.wdl import caching, checksums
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
    assert (wdl.run(TEXT, FILES, "same"), ran(wdl, "same"), len(cluster.jobs)) == (first, [], 3)
    assert Call.objects.get(job__name="join").result.workflow_name == "w"
    # Neither the size nor the time tells of this change.
    before = Path("b.txt").stat()
    Path("b.txt").write_text("B")
    os.utime("b.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert text_of(wdl.run(TEXT, FILES, "changed")["all"]) == "aB"
    assert (ran(wdl, "changed"), text_of(first["all"])) == (["copy[1]", "join"], "ab")


@pytest.mark.once
def test_a_call_that_misses_as_its_run_grows_is_not_held_for_a_lookup_and_still_enters_the_cache(wdl, monkeypatch):
    def commit(lookup, change, whole=caching.Lookup.commit):
        held.extend(call.job.name for call in lookup.calls)
        whole(lookup, change)

    held = []
    monkeypatch.setattr(caching.Lookup, "commit", commit)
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
    out = Path(wdl.run(ONE, {"copy.file": "a.txt"})["out"])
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


@pytest.mark.slow
def test_retention_spares_final_outputs_and_runs_that_have_not_finished(wdl, swif, site, clock):
    change(site, results_days=10)
    final = wdl.run(TEXT, FILES)["all"]
    Path("c.txt").write_text("c")
    wdl.start(TEXT.replace("> all", "> elsewhere"), {"main.files": ["b.txt", "c.txt"]}, "stuck")

    def stored_after(days):
        clock.shift(timedelta(days=days))
        swif.settle()
        return sorted(path.read_text() for path in Path(site.root, "results").rglob("*") if path.is_file())

    assert stored_after(9) == ["a", "ab", "b", "c"]
    assert stored_after(2) == ["ab", "b", "c"]
    swif("cancel stuck -delete")
    assert (stored_after(0), stored_after(11), text_of(final)) == (["ab", "b", "c"], ["ab"], "ab")

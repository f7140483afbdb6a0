"""Jobs from tape to tape, through the spool. The library is a stand-in."""

import hashlib
import random
from datetime import timedelta
from pathlib import Path

import pytest
from django.utils import timezone

from tests.harness import Peaks, change
from transfers.models import CatalogFile, MoverTask, Spooled, Transfer
from workflows.models import Attempt


def stock(library, tapes, files, size=100):
    """Positions run against the names, and are not in the order of their digits."""
    paths = {f"/mss/raw/{tape}-{n}": (f"V{tape}", 1000 - 150 * n) for tape in range(tapes) for n in range(files)}
    for path, (volume, position) in paths.items():
        library.add(path, path.encode().ljust(size), volume, position)
    return list(paths)


def reading(paths):
    return [{"name": f"j{n}", "inputs": [{"local": "in", "remote": path}]} for n, path in enumerate(paths)]


def attempts():
    return sorted(Attempt.objects.values_list("state", flat=True))


def test_a_job_goes_from_tape_to_tape(swif, library):
    library.add("/mss/raw/run 1", b"x" * 2_000_000, "V1", 5)
    swif.add("a", "-input in '/mss/raw/run 1' -output out /mss/results/", "wc -c < in > out")
    swif.run()
    assert (library.read("/mss/results/out"), swif.leftovers(), Spooled.objects.count()) == (b"2000000\n", [], 0)
    assert Transfer.objects.get(direction="output").checksum == "md5:" + hashlib.md5(b"2000000\n").hexdigest()
    assert swif.attempt("a").workflow.summary.tape_bytes == 2_000_000


@pytest.mark.once
def test_each_tape_is_mounted_once_and_read_in_order_within_the_quotas(swif, site, library, monkeypatch):
    change(site, quota=300, spool_quota=600)
    paths = stock(library, tapes=3, files=4)
    swif.load(reading(random.Random(1).sample(paths * 2, 24)))
    peaks = Peaks(site.root, monkeypatch)
    swif.run("-maxconcurrent 3")
    assert (attempts(), sorted(library.mounts), swif.leftovers()) == (["done"] * 24, ["V0", "V1", "V2"], [])
    assert [path[-1] for path in library.reads] == list("3210" * 3)
    assert Transfer.objects.filter(carried=True).count() == 12
    assert (100 <= peaks.staged <= 300, 400 <= peaks.spooled <= 600) == (True, True)


@pytest.mark.once
def test_a_tape_that_is_larger_than_the_spool_is_read_in_parts(swif, site, library, monkeypatch):
    change(site, spool_quota=250)
    swif.load(reading(stock(library, tapes=1, files=5)))
    peaks = Peaks(site.root, monkeypatch)
    swif.run()
    assert (attempts(), len(library.reads), peaks.spooled) == (["done"] * 5, 5, 200)


@pytest.mark.slow
def test_what_was_read_ahead_makes_way_for_an_output(swif, site, library):
    change(site, spool_quota=400)
    first, *others = reading(stock(library, tapes=1, files=4))
    first |= {"command": "head -c 400 /dev/zero > out", "outputs": [{"local": "out", "remote": "/mss/out"}]}
    swif.load([first | {"inputs": others[-1]["inputs"]}, *others[:-1]])
    swif.run("-maxconcurrent 1")
    assert (attempts(), len(library.read("/mss/out")), library.mounts) == (["done"] * 3, 400, ["V0", "V0"])


def test_a_trial_run_reads_no_more_than_it_needs(swif, library):
    swif.load(reading(stock(library, tapes=1, files=3)))
    swif.run("-joblimit 1")
    assert (attempts(), len(library.reads), swif.leftovers()) == (["done"], 1, [])


def test_abandoning_clears_what_was_read_ahead(swif, library, cluster):
    cluster.auto_run = False
    swif.load(reading(stock(library, tapes=1, files=3)))
    swif.run("-maxconcurrent 1")
    assert Spooled.objects.filter(state="present").count() == 2
    swif("abandon-jobs w -all")
    swif.settle(3)
    assert (Spooled.objects.count(), swif.leftovers()) == (0, [])


def test_a_file_in_the_cache_skips_the_recall(swif, library):
    library.add("/mss/raw/a", b"warm", "V1", 1, cached=True)
    swif.add("a", "-input in /mss/raw/a -output in copy")
    swif.run()
    assert (Path("copy").read_text(), library.calls) == ("warm", [])


def test_an_output_that_is_on_tape_is_reported_before_the_job_runs(swif, library, cluster):
    library.add("/mss/raw/a", b"raw", "V1", 1)
    library.add("/mss/results/out", b"precious", "V2", 1)
    swif.add("a", "-input in /mss/raw/a -output out /mss/results/", "cp in out")
    swif.run()
    attempt = swif.attempt("a")
    assert (attempt.problem, attempt.details) == ("SWIF_OUTPUT_FAIL", "File already exists on tape: /mss/results/out")
    assert (cluster.jobs, library.calls) == ([], [])
    swif("resume-jobs w")
    swif.settle()
    assert (swif.progress(), cluster.jobs) == ({"a": "SWIF_OUTPUT_FAIL"}, [])
    swif("resume-jobs w -redirect /mss/results /mss/again")
    swif.settle()
    assert (attempts(), library.read("/mss/again/out"), library.read("/mss/results/out")) == (
        ["done"],
        b"raw",
        b"precious",
    )


def test_a_failed_write_keeps_the_output_and_resumes(swif, library, cluster):
    library.make_unreadable("/mss/out")
    swif.add("a", "-output out /mss/out", "echo whole > out")
    swif.run()
    assert (swif.progress(), Spooled.objects.count()) == ({"a": "SWIF_OUTPUT_FAIL"}, 0)
    library.repair("/mss/out")
    swif("resume-jobs w")
    swif.settle()
    assert (library.read("/mss/out"), len(cluster.jobs), swif.leftovers()) == (b"whole\n", 1, [])


@pytest.mark.parametrize("damage", ["make_unreadable", "corrupt"])
@pytest.mark.once
def test_one_bad_file_fails_only_its_own_jobs(swif, library, damage):
    good, bad = stock(library, tapes=1, files=2)
    getattr(library, damage)(bad)
    swif.load(reading([good, bad, bad]))
    swif.run()
    assert swif.progress() == {"j0": "done", "j1": "SWIF_INPUT_FAIL", "j2": "SWIF_INPUT_FAIL"}
    assert (bad in swif.attempt("j1").details, library.reads.count(bad) <= 3, Spooled.objects.count()) == (
        True,
        True,
        0,
    )


@pytest.mark.parametrize(
    ("flags", "problem", "words"),
    [
        ("-input in /mss/none", "SWIF_INPUT_FAIL", "mss:/mss/none: No such file or directory"),
        ("-input in /mss/raw/0-0", "SWIF_INPUT_FAIL", "100 bytes exceed the tape spool's quota of 50 bytes"),
        ("-output out /mss/out", "SWIF_OUTPUT_FAIL", "60 bytes exceed the tape spool's quota of 50 bytes"),
    ],
)
@pytest.mark.once
def test_what_cannot_pass_is_a_problem(swif, site, library, flags, problem, words):
    change(site, spool_quota=50)
    stock(library, tapes=1, files=1)
    swif.add("a", flags, "head -c 60 /dev/zero > out")
    swif.run()
    assert (swif.attempt("a").problem, words in swif.attempt("a").details, library.calls) == (problem, True, [])


@pytest.mark.slow
def test_a_library_that_is_down_holds_the_work_with_a_growing_pause(swif, library):
    library.take_down()
    swif.load(reading(stock(library, tapes=1, files=2)))
    swif("run w")
    swif.settle(20)
    assert (attempts(), len(library.calls)) == (["preparing"] * 2, 4)
    assert swif.why("j0").startswith("the login at farm is held: ")
    assert "tried again" not in swif.why("j0")
    library.hold()
    library.bring_up()
    swif.clock.shift(swif.attempt("j0").login.blocked_lease().blocked_until - timezone.now())
    swif.step_until(lambda: swif.why("j0").endswith("; it is being tried again") and len(library.calls) > 4)
    library.release()
    swif.settle(20)
    assert (attempts(), swif.attempt("j0").login.blocked_lease(), swif.leftovers()) == (["done"] * 2, None, [])


def test_a_wait_for_tape_has_its_reason_and_outlasts_a_cancel(swif, library):
    library.hold()
    swif.load(reading(stock(library, tapes=1, files=1) * 2))
    swif("run w")
    swif.step_until(lambda: library.calls)
    assert swif.why("j0") == "waiting for its inputs to be read from tape"
    swif("abandon-jobs w j0")
    library.release()
    swif.settle()
    assert (swif.progress(), library.mounts, swif.leftovers()) == ({"j0": "abandoned", "j1": "done"}, ["V0"], [])


def test_a_file_that_was_purged_from_the_spool_is_read_again(swif, library, cluster):
    cluster.auto_run = False
    swif.load(reading(stock(library, tapes=1, files=2)))
    swif.run("-maxconcurrent 1")
    Path(Spooled.objects.get().path).unlink()
    cluster.auto_run = True
    cluster.jobs[0].run()
    swif.settle(3)
    assert (attempts(), len(library.reads), MoverTask.objects.count()) == (["done"] * 2, 3, 0)


@pytest.mark.once
def test_a_file_that_was_written_anew_gets_a_new_number(swif, library, cluster):
    cluster.auto_run = False
    for name, content in (("a", b"old"), ("b", b"new")):
        library.stub("/mss/raw").unlink(missing_ok=True)
        library.add("/mss/raw", content, "V1", 1)
        swif.add(name, f"-input in /mss/raw -output in {name}")
        swif.run()
    for job in cluster.jobs:
        job.run()
    swif.clock.shift(timedelta(seconds=30))
    swif.settle()
    assert (Path("a").read_text(), Path("b").read_text(), CatalogFile.objects.count()) == ("old", "new", 2)

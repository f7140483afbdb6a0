"""Staging under a storage's quota."""

from pathlib import Path

import pytest

from sites.models import Site
from tests.harness import Peaks, change
from transfers import queue
from transfers.models import StagedCopy, Transfer
from transfers.quotas import storage_quota
from transfers.quotas.fair_share import Sharer, in_turn
from workflows.models import Attempt, Event


@pytest.fixture(autouse=True)
def files(swif, site):
    """Six files of 100 bytes, and room for two."""
    for name in "ABCDEF":
        Path(name).write_text(name * 100)
    change(site, quota=200)


def needing(*jobs):
    return [{"name": names, "inputs": [{"local": name, "remote": name} for name in names.strip("'")]} for names in jobs]


def run_all(swif, cluster):
    cluster.auto_run = True
    for job in cluster.alive():
        job.run()
    swif.settle(5)


@pytest.mark.once
def test_jobs_that_each_need_all_the_room_take_turns(swif, site, monkeypatch):
    swif.load(needing("AB", "BC", "CA", "DE", "FA"))
    peaks = Peaks(site.root, monkeypatch)
    swif.run()
    assert (set(swif.progress().values()), Attempt.objects.count(), peaks.staged) == ({"done"}, 5, 200)
    assert swif.leftovers() == []


def test_a_job_that_can_never_fit_is_told_so(swif):
    swif.load(needing("ABC", "D"))
    swif.run()
    assert swif.progress() == {"ABC": "SITE_PREP_FAIL", "D": "done"}
    assert swif.attempt("ABC").details.startswith("Inputs of 300 bytes exceed the quota of 200 bytes")


@pytest.mark.once
def test_a_large_job_is_not_starved_by_small_ones(swif, cluster):
    cluster.auto_run = False
    swif.load(needing("A"))
    swif.run()
    for name in ("BC", "D", "A'"):
        swif.add(name, " ".join(f"-input {each} {each}" for each in name.strip("'")))
        swif.settle()
    # The last needs no room of its own.
    assert swif.progress() == {"A": "queued", "BC": "preparing", "D": "preparing", "A'": "queued"}
    assert swif.why("D") == "waiting for room under the quota of storage default at farm"
    run_all(swif, cluster)
    assert [job.request.name.partition(".")[0] for job in cluster.jobs] == ["A", "A_", "BC", "D"]


@pytest.mark.slow
def test_a_failed_job_s_inputs_stay_until_their_room_is_needed(swif):
    swif.add("failing", "-input a A -input b B", "test -e ../../../../../mended")
    swif.run()
    assert StagedCopy.objects.filter(state="present").count() == 2
    swif.add("next", "-input c C")
    swif.settle()
    assert (swif.progress()["next"], StagedCopy.objects.count()) == ("done", 1)
    Path("mended").touch()
    swif("retry-jobs w")
    swif.settle()
    assert (swif.progress()["failing"], Transfer.objects.filter(carried=True).count()) == ("done", 4)


def test_an_attempt_that_is_cancelled_while_its_inputs_are_pinned_holds_no_room(swif, monkeypatch):
    def lock_after_the_transfer_loop(owner_id):
        monkeypatch.setattr(queue, "lock", lock)
        Transfer.objects.update(copy=StagedCopy.objects.get(), takes_room=True)
        lock(owner_id)

    swif("add-job w -create -name j -input in A true")
    swif.hold()
    swif("run w")
    swif.settle()
    Transfer.objects.update(copy=None, takes_room=False)
    lock = queue.lock
    monkeypatch.setattr(queue, "lock", lock_after_the_transfer_loop)
    queue.unpin(swif.user.id, [Attempt.objects.get().id])
    assert Transfer.objects.values_list("copy", "takes_room").get() == (StagedCopy.objects.get().id, False)


@pytest.mark.slow
def test_a_suspended_workflow_gives_up_its_room(swif, site, cluster):
    release = swif.hold()
    swif.load(needing("AB"))
    swif.run()
    swif("pause w")
    swif.load(needing("CD"), name="other")
    swif("run other")
    release()
    swif.settle()
    assert swif.progress() == {"AB": "preparing", "CD": "done"}
    swif.run()
    assert (swif.progress()["AB"], Attempt.objects.count(), swif.leftovers()) == ("done", 2, [])


def test_undelivered_outputs_count_and_a_jam_is_told(swif, site):
    Path("taken").mkdir()
    swif.add("big", "-output out taken", "head -c 150 /dev/zero > out")
    swif.run()
    swif.add("waits", "-input a A")
    swif.settle(10)
    assert (swif.progress(), list(storage_quota.used([site.storages.get().id]).values())) == (
        {"big": "SWIF_OUTPUT_FAIL", "waits": "preparing"},
        [150],
    )
    assert "taken by outputs that were not delivered; resume or abandon those" in swif.why("waits")
    assert swif.try_to("wait w -timeout 1").code == 1
    Path("taken").rmdir()
    swif("resume-jobs w")
    swif.settle()
    assert (set(swif.progress().values()), site.storages.get().jammed) == ({"done"}, False)


def test_a_retry_is_not_jammed_by_the_outputs_of_the_attempt_before(swif):
    Path("taken").mkdir()
    swif.add("big", "-input a A -output out taken", "head -c 150 /dev/zero > out")
    swif.run()
    Path("taken").rmdir()
    swif("retry-jobs w -refresh-input A")
    swif.settle()
    assert (swif.progress(), swif.leftovers()) == ({"big": "done"}, [])


def test_a_source_that_grew_since_it_was_staged_holds_no_room_while_it_waits(swif, cluster):
    release = swif.hold()
    swif.load(needing("AB"))
    swif.run()
    Path(StagedCopy.objects.order_by("id")[0].path).unlink()
    Path("A").write_text("A" * 150)
    Path("B").write_text("B" * 50)
    release()
    swif.settle()
    assert (swif.progress(), Attempt.objects.count(), swif.leftovers()) == ({"AB": "done"}, 1, [])


def test_raising_the_quota_frees_those_that_wait(swif, site, cluster):
    cluster.auto_run = False
    swif.load(needing("AB", "CD"))
    swif.run()
    change(site, quota=None)
    swif.settle()
    assert swif.progress() == {"AB": "queued", "CD": "queued"}


def test_room_goes_to_whoever_holds_least_for_their_weight():
    many, few, urgent = Sharer(1, 1, 1), Sharer(1, 2, 1), Sharer(2, 3, 2)
    queues = {many: "aaaa", few: "bb", urgent: "cccccc"}
    assert "".join(in_turn(queues, {many: 1}, lambda _: 1)) == "ccbccaccbaaa"


def test_a_jam_of_another_user_s_is_not_mine_to_mend(swif, site, stranger, give_login):
    give_login(stranger, site)
    Path("taken").mkdir()
    swif.add("big", "-output out taken", "head -c 150 /dev/zero > out")
    swif.run()
    stranger.add("waits", "-input a A")
    stranger.run()
    assert swif.why("waits").endswith("they are another user's, so ask an operator")


def test_inputs_that_exceed_the_quota_go_to_a_site_where_they_fit(swif, tmp_path):
    Site.objects.create(name="far", batch="fake", root=str(tmp_path / "far"))
    swif.load(needing("ABC"))
    swif("add-site-job w ABC -site far")
    swif.run()
    assert (swif.progress(), Attempt.objects.get().login.site.name) == ({"ABC": "done"}, "far")


def test_a_retry_avoids_the_site_whose_quota_was_too_small(swif, tmp_path):
    far = Site.objects.create(name="far", batch="fake", root=str(tmp_path / "far"), quota=250)
    swif.load(needing("ABC"))
    swif("add-site-job w ABC -site far")
    swif.run()
    assert swif.progress() == {"ABC": "SITE_PREP_FAIL"}
    assert "Have the quota raised" in swif("problems w").out
    change(far, quota=300)
    swif("retry-jobs w")
    swif.settle()
    assert swif.progress() == {"ABC": "done"}
    assert not Event.objects.filter(reason__startswith="moved to").exists()


def test_refreshing_what_no_job_reads_is_refused(swif):
    swif.add("a", "-input a A", "false")
    swif.run()
    assert "no job of w has that input" in swif.refusal("retry-jobs w -refresh-input a")
    assert swif.progress() == {"a": "SLURM_FAILED"}

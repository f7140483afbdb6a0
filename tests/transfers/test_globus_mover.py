"""The Globus mover through its own interface, with the real SDK, real shells and the stand-in Globus."""

import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from sites.errors import SiteFault
from sites.models import Login, Site, Storage
from tests.globus_lab import Lab, delivered, errors, md5, write
from transfers.movers.globus import endpoints, history
from transfers.movers.globus.access import Access

pytestmark = pytest.mark.once


@pytest.fixture
def lab(globus, owner, tmp_path):
    return Lab(globus, owner, tmp_path)


def test_many_inputs_go_in_one_quiet_verified_task(lab, globus):
    moves = lab.inputs(9)
    assert delivered(lab.move(moves), *moves)
    assert lab.last.bytes_moved == sum(move.size for move in moves)
    (task,) = globus.tasks
    assert task.request["DATA"][0]["source_path"] == "/data/run0"
    assert task.request["DATA"][0]["destination_path"] == "/scratch/swif dir/input/1.part"
    assert task.request["verify_checksum"]
    assert [task.request[f"notify_on_{each}"] for each in ("succeeded", "failed", "inactive")] == [False] * 3


def test_the_spool_needs_no_entry_in_globus_paths(lab):
    move = lab.output("spooled", to=f"{lab.mover.home.spool}/1")
    assert delivered(lab.move([move]), move)


def test_a_link_is_delivered_as_its_target_even_if_the_root_is_a_link_too(lab):
    lab.root.rename(real := lab.root.with_name("real"))
    lab.root.symlink_to(real)
    inside, outside = lab.output("inside"), lab.output("outside")
    for move, target in [(inside, lab.root / "input/9"), (outside, lab.top / "elsewhere")]:
        Path(move.source).unlink()
        Path(move.source).symlink_to(write(target, "target"))
    results = lab.move([inside, outside])
    assert delivered(results, inside)
    assert not Path(inside.destination).is_symlink()
    assert f"Globus cannot see {lab.top}/elsewhere" in results[outside.id].error


@pytest.mark.parametrize(
    ("listed", "path", "name"),
    [
        ({}, "/work/a", "/work/a"),
        ({"/work/": "/w", "/work/hall": "/"}, "/work/hall/a", "/a"),
        ({"/work/": "/w", "/work/hall": "/"}, "/work/hallway", "/w/hallway"),
        ({"/home/{user}": "/~"}, "/home/owner/a", "/~/a"),
        ({"/work": "/"}, "/home/a", ""),
        ({"/work": "/"}, "/work/../home/a", ""),
        ({"/work": "/"}, "/site/swif/spool/1", "/site/swif/spool/1"),
        ({"/site": "/"}, "/site/swif/spool/1", "/swif/spool/1"),
    ],
)
def test_globus_names_at_home(owner, listed, path, name):
    site = Site.objects.create(name="a", batch="slurm", root="/site/swif", globus_collection="c", globus_paths=listed)
    home, _ = Login.objects.get_or_create(user=owner, site=site)
    assert endpoints.at_home(home).name(path) == name


def test_a_storage_has_its_own_collection(lab, globus):
    root = lab.top / "third/mine"
    collection = globus.add_collection(root.parent)
    storage = Storage.objects.create(
        site=lab.mover.login.site, name="big", root=str(root), globus_collection=collection, globus_path="/mine"
    )
    move = lab.input("a", destination=f"{root}/input/1", partial=f"{root}/input/1.part")
    task = lab.reserve([move])
    task.storage = storage
    assert delivered(lab.finish(task, [move]), move)


def test_a_file_that_cannot_go_has_its_own_error_and_is_not_given_to_globus(lab, globus):
    good, gone, unseen = lab.output("good"), lab.output("gone"), lab.output("unseen", to=lab.top / "else/where")
    taken, blocked, broken = lab.output("taken"), lab.output("file/below"), lab.output("line\nbreak")
    Path(gone.source).unlink()
    Path(taken.destination).mkdir(parents=True)
    write(lab.data / "out/file", "")
    moves = [good, gone, unseen, taken, blocked, broken]
    results = lab.move(moves)
    assert delivered(results, good)
    words = ["No such file", "none of the globus_paths of site lab", "not a regular file", "File exists", "line break"]
    for move, expected in zip(moves[1:], words, strict=True):
        assert expected in results[move.id].error
        assert not results[move.id].transient
    assert [len(task.request["DATA"]) for task in globus.tasks] == [1]


def test_a_task_with_nothing_to_move_ends_without_globus(lab, globus):
    results = lab.move([lab.input("a", stamp="older"), lab.input("b", cancelled=True)])
    assert errors(results) == {1: f"{lab.data}/a changed while it was being copied", 2: "cancelled"}
    assert not globus.tasks


def test_every_page_of_skipped_files_is_read(lab, globus):
    moves = lab.inputs(9)
    globus.fail_file("/data/run[0-4]", at_source=True)
    results = lab.move(moves)
    assert globus.tasks[0].status == "SUCCEEDED"
    assert errors(results) == {it.id: f"Globus could not read {it.source}: permission denied" for it in moves[:5]}
    assert delivered(results, *moves[5:])


def test_a_wrong_checksum_or_a_changed_source_is_found_without_checksums_from_globus(lab, globus):
    globus.transfer.reports_checksums = False
    moves = good, wrong, changed = [
        lab.input("good", checksum=md5("raw")),
        lab.input("wrong", checksum=md5("else")),
        lab.input("changed"),
    ]
    globus.pause()
    task = lab.start(moves)
    os.utime(changed.source, (1, 1))
    globus.resume()
    results = lab.finish(task, moves)
    assert delivered(results, good)
    assert results[good.id].checksum == md5("raw")
    for move, words in [(wrong, "does not have the checksum"), (changed, "changed")]:
        assert words in results[move.id].error
        assert results[move.id].transient
        assert not Path(move.destination).exists()


def test_a_wrong_globus_path_delivers_nothing(lab):
    lab.configure("centre", globus_path="/astray")
    (move,) = moves = [lab.input("a")]
    assert "Globus paths are wrong" in lab.until(lab.start(moves), moves, lambda it: it.results).results[1].error
    assert not Path(move.destination).exists()


@pytest.mark.parametrize(
    ("code", "transient"),
    [("PERMISSION_DENIED", False), ("NO_SPACE_LEFT", True), ("QUOTA_EXCEEDED", True), ("VERIFY_CHECKSUM", True)],
)
def test_a_file_that_globus_would_try_for_days_fails_alone(lab, globus, code, transient):
    first, bad, last = moves = [lab.output(name) for name in ("a1", "a", "a2")]
    globus.fail_file("*/jobs/a", code)
    results = lab.move(moves)
    assert errors(results) == {
        bad.id: f"Globus could not move {bad.source} to {bad.destination}: {code.lower().replace('_', ' ')}"
    }
    assert results[bad.id].transient == transient
    assert not Path(bad.destination).exists()
    assert delivered(results, first)
    # Globus itself ends a task at a quota error, and the rest is made again.
    assert last.id not in results if code == "QUOTA_EXCEEDED" else delivered(results, last)


def test_a_passing_error_is_told_and_left_to_globus(lab, globus):
    moves = [lab.output("a")]
    globus.pause()
    task = lab.start(moves)
    globus.fail_file("*", "NO_SPACE_LEFT", times=1)
    with globus.lock:
        globus.resume()
        globus.transfer.advance(globus.tasks[0])
        globus.tasks[0].retry_at = float("inf")
    progress = lab.follow(task, moves)
    assert progress.note == f"Globus tries {moves[0].destination} again after an error: no space left"
    globus.tasks[0].retry_at = 0
    assert delivered(lab.finish(task, moves), *moves)


@pytest.mark.parametrize(
    ("code", "details", "paths"),
    [
        ("PERMISSION_DENIED", "Error\r\nFile: /a b/c\r\nCommand: MKD /d/\r\nMessage: and/or", {"/a b/c", "/d"}),
        ("PERMISSION_DENIED", "File: /a%20b", {"/a b", "/a%20b"}),
        ("PERMISSION_DENIED", "File: /a\nDetails: 530 c=LOGIN_DENIED", set()),
        ("CONNECTION_RESET", "File: /a", set()),
    ],
)
def test_which_files_an_event_in_plain_text_blames(lab, globus, code, details, paths):
    globus.pause()
    lab.start(lab.inputs(1))
    globus.tasks[0].note(code, details)
    with Access(lab.user).client() as client:
        assert history.error_events(client, globus.tasks[0].id) == [history.ErrorEvent(code, frozenset(paths))]


def test_a_collection_that_is_down_holds_the_login_and_fails_no_file(lab, globus):
    moves = lab.inputs(2)
    globus.fail_collection(lab.far)
    task = lab.start(moves)
    progress = lab.until(task, moves, lambda it: it.fault)
    assert "connect failed" in progress.fault
    assert (progress.running, progress.results, lab.trouble) == (True, {}, "")
    globus.mend()
    assert delivered(lab.finish(task, moves), *moves)


@pytest.mark.parametrize("code", ["EXPIRED", "CANCELED"])
def test_a_failed_task_delivers_what_it_had_moved_and_gives_a_reason_for_the_rest(lab, globus, code):
    moves = lab.inputs(6)
    globus.pause(after=4)
    task = lab.start(moves)
    assert lab.until(task, moves, lambda it: "paused" in it.note).bytes_moved == 20
    assert not [move for move in moves if Path(move.destination).exists()]
    globus.fail_tasks(code)
    results = lab.finish(task, moves)
    assert delivered(results, *moves[:4])
    if code == "EXPIRED":
        assert (len(results), "expired" in lab.last.fault) == (4, True)
    else:
        assert all(results[it.id].transient and "canceled" in results[it.id].error for it in moves[4:])


def test_a_cancelled_move_does_not_arrive_and_a_task_that_nobody_wants_is_cancelled(lab, globus):
    globus.pause(after=1)
    one, other = lab.inputs(2)
    task = lab.start([one, other])
    one = replace(one, cancelled=True)
    assert lab.until(task, [one, other], lambda it: it.bytes_moved).running
    results = lab.finish(task, [one, replace(other, cancelled=True)])
    assert errors(results) == {1: "cancelled", 2: "cancelled"}
    assert (globus.tasks[0].status, list((lab.root / "input").iterdir())) == ("FAILED", [])


@pytest.mark.parametrize("interruption", ["cancel", "kill"])
def test_a_long_check_outlasts_the_pass(lab, globus, interruption, monkeypatch):
    monkeypatch.setattr("transfers.movers.globus.mover.PLACING_SECONDS", 0.01)
    script = f"""#!/bin/sh
        until [ -e {lab.top}/go ]; do sleep 0.02; done
        {"kill -9 0" if interruption == "kill" else "exec /usr/bin/md5sum"}"""
    write(lab.top / "bin/md5sum", script).chmod(0o755)
    lab.configure("centre", env={"PATH": f"{lab.top}/bin:/usr/bin:/bin"})
    globus.transfer.reports_checksums = False
    quick, slow = moves = [lab.input("quick"), lab.input("slow", checksum=md5("raw"))]
    try:
        lab.until(task := lab.start(moves), moves, lambda it: "being checked" in it.note)
        moves = [quick, replace(slow, cancelled=interruption == "cancel")]
        assert lab.follow(task, moves).running
    finally:
        (lab.top / "go").touch()
    results = lab.finish(task, moves)
    assert delivered(results, quick)
    assert ("cancelled" if interruption == "cancel" else "broken off") in results[slow.id].error
    assert not Path(slow.destination).exists()


def test_an_answer_that_was_not_recorded_is_given_again(lab, globus):
    moves = lab.inputs(3)
    globus.fail_file("/data/run1", at_source=True)
    task = lab.start(moves)
    first = lab.until(task, moves, lambda it: not it.running)
    task.external_id = ""
    assert lab.follow(task, moves) == first
    assert (len(first.results), len(errors(first.results))) == (3, 1)
    assert not lab.follow(task, []).running


@pytest.mark.parametrize("crash", ["a reply lost", "every reply lost", "and not listed yet"])
def test_a_task_is_submitted_once_whatever_is_lost(lab, globus, crash):
    task = lab.reserve(moves := lab.inputs(2))
    if crash == "a reply lost":
        globus.lose_reply()
        lab.mover.start(task, moves)
    else:
        globus.pause()
        globus.lose_reply(times=2)
        with pytest.raises(SiteFault, match="cannot be reached"):
            lab.mover.start(task, moves)
        globus.transfer.list_lags = crash == "and not listed yet"
        assert lab.follow(task, moves).external_id == globus.tasks[0].id
        globus.resume()
    assert delivered(lab.finish(task, moves), *moves)
    assert len(globus.tasks) == 1


def test_an_earlier_task_with_the_same_paths_is_waited_for_or_cancelled_if_nobody_follows_it(lab, globus):
    globus.pause()
    earlier = lab.start(moves := lab.inputs(2))
    task = lab.start(moves)
    assert "earlier Globus task" in lab.follow(task, moves).note
    assert [each.open for each in globus.tasks] == [True]
    earlier.delete()
    assert lab.follow(task, moves).external_id
    globus.resume()
    assert delivered(lab.finish(task, moves), *moves)
    assert ([each.status for each in globus.tasks], globus.most_open) == (["FAILED", "SUCCEEDED"], 1)


def test_a_task_that_globus_rejects_or_does_not_know_does_not_go_round_unseen(lab, globus):
    task = lab.reserve(moves := lab.inputs(1))
    task.submission_id = "too old"
    assert "Invalid submission_id" in lab.finish(task, moves)[1].error
    task = lab.start(moves)
    task.external_id = globus.tasks[0].id
    globus.wait_for()
    globus.link(lab.user, "another@example.org")
    moved = lab.finish(task, moves)[1]
    assert (moved.transient, "no record" in moved.error) == (True, True)


@pytest.mark.slurm
def test_files_are_read_and_written_as_their_owner(globus, owner, request):
    unix_name, top = os.environ["TESTBED_SSH_USER"], Path(tempfile.mkdtemp())
    request.addfinalizer(lambda: shutil.rmtree(top))
    lab = Lab(globus, owner, top, unix_name)
    subprocess.run(["chown", "-R", unix_name, top], check=True)
    good, secret = moves = lab.inputs(2)
    Path(secret.source).chmod(0o600)
    results = lab.move(moves)
    assert delivered(results, good)
    assert Path(good.destination).owner() == unix_name
    assert "Permission denied" in results[secret.id].error
    (lab.data / "out").mkdir()
    assert errors(lab.move([lab.output("a")])) == {3: f"cannot write in {lab.data}/out: Permission denied"}


def test_a_server_that_does_not_use_globus_loads_none_of_its_clients():
    code = """import sys, django; django.setup(); import transfers.movers.globus.mover
print([name for name in sys.modules if name.startswith(("globus_sdk.services", "globus_sdk.client"))])"""
    environment = os.environ | {"DJANGO_SETTINGS_MODULE": "swifsite.settings", "SWIF_DATABASE_URL": ""}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "[]\n"

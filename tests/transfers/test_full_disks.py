"""Swif leaves room on the disks that it fills, and a full disk holds work back. The disks are small tmpfs mounts."""

import re
from contextlib import ExitStack
from pathlib import Path

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from sites.models import Loop, Message, Site
from tests.disk import SmallDisk, write_files
from tests.harness import Peaks, change
from transfers.models import Transfer
from workflows.errors import Invalid
from workflows.models import Attempt
from workflows.wdl.client_files import uploads

pytestmark = pytest.mark.once

MB = 2**20


@pytest.fixture
def mount(swif):
    with ExitStack() as stack:
        yield lambda path, size=8 * MB, **options: stack.enter_context(SmallDisk(path, size, **options))


@pytest.fixture
def root(site, mount):
    return mount(site.root)


def counted(tmp_path, command="true"):
    return f"echo $SWIF_JOB_NAME >> {tmp_path}/runs; {command}"


def recovers(swif, disk):
    """Every job is done, at its first attempt and its first run."""
    disk.empty()
    swif.clock.shift(40)
    swif.settle(3)
    assert set(swif.progress().values()) == {"done"}
    assert sorted(Path("runs").read_text().split()) == sorted(Attempt.objects.values_list("job__name", flat=True))
    assert {each.number for each in Attempt.objects.all()} == {1}


def test_reading_ahead_and_staging_leave_room_with_no_quota(swif, site, root, library, monkeypatch):
    paths = [f"/mss/raw/{n}" for n in range(3)]
    for position, path in enumerate(paths):
        library.add(path, bytes([position]) * (3 * MB), "V1", position)
    swif.load([{"name": path[-1], "inputs": [{"local": "in", "remote": path}]} for path in paths])
    peaks = Peaks(site.root, monkeypatch)
    swif.run()
    swif.settle(5)
    assert (set(swif.progress().values()), Attempt.objects.count()) == ({"done"}, 3)
    assert max(peaks.spooled, peaks.staged) <= 4 * MB


@pytest.mark.slow
def test_a_job_that_needs_most_of_the_disk_goes_alone_and_one_that_needs_more_waits(swif, root, tmp_path):
    sizes = {"failing": 2, "huge": 9, "large": 6, "small": 1}
    write_files({name: bytes(size * MB) for name, size in sizes.items()})
    swif.add("failing", "-input in failing", "false")
    swif.run()
    for name in ("huge", "large", "small"):
        swif.add(name, f"-input in {name}")
    swif.settle(3)
    assert swif.progress() == {"failing": "SLURM_FAILED", "huge": "preparing", "large": "done", "small": "done"}
    assert swif.why("huge").endswith("swif dir, which is too full for 9.44 MB of inputs")


@pytest.mark.parametrize("lack", ["fill", "use_up_inodes"])
@pytest.mark.sampled
def test_a_full_root_holds_jobs_back(swif, site, mount, tmp_path, lack):
    disk = mount(site.root, inodes=200)
    getattr(disk, lack)()
    Path("in").write_text("data")
    swif.add("plain", "", counted(tmp_path))
    swif.add("staging", "-input in in", counted(tmp_path))
    swif.run()
    assert swif.why("plain").startswith(f"waiting for room in {site.root}, since the disk is full: No space left")
    assert "too full" in swif.why("staging")
    assert Message.objects.filter(text__contains="the disk is full").exists()
    recovers(swif, disk)


def test_a_full_disk_of_logs_or_outputs_holds_back_only_its_own_jobs(swif, mount, tmp_path):
    (disk := mount("small")).fill()
    swif.add("logging", f"-stdout {disk.path}/log", counted(tmp_path))
    swif.add("writing", "-output out small/out", counted(tmp_path, "echo data > out"))
    swif.add("other", "-output out out", counted(tmp_path, "echo data > out"))
    swif.run()
    assert swif.progress() == {"logging": "preparing", "writing": "reaping", "other": "done"}
    reason = f"waiting for room in {disk.path}, since the disk is full: No space left on device"
    assert swif.why("logging") == swif.why("writing") == reason
    recovers(swif, disk)
    assert Path("small/out").read_text() == "data\n"


@pytest.mark.parametrize("place", ["root", "logs", "inodes"])
@pytest.mark.slow
def test_a_disk_that_fills_while_a_job_is_queued_costs_no_attempt(swif, site, cluster, mount, tmp_path, place):
    disk = mount("logs" if place == "logs" else site.root, inodes=200)
    cluster.auto_run = False
    swif.add("a", f"-stdout {tmp_path}/logs/out", counted(tmp_path))
    swif.run()
    disk.use_up_inodes() if place == "inodes" else disk.fill()
    cluster.jobs[0].run()
    cluster.auto_run = True
    swif.settle(45)
    assert (swif.progress(), "disk is full" in swif.why("a")) == ({"a": "preparing"}, True)
    recovers(swif, disk)


@pytest.mark.parametrize("filling", ["cat /dev/zero > out", "echo > out; while touch junk$((n += 1)); do :; done"])
@pytest.mark.slow
def test_outputs_leave_a_root_that_their_job_has_filled(swif, site, mount, filling):
    mount(site.root, 2 * MB, inodes=100)
    swif.add("a", "-output out out -shell /bin/bash", f"{filling}; true")
    swif.run()
    swif.settle(130)
    assert (swif.progress(), Path("out").exists()) == ({"a": "done"}, True)


@pytest.mark.slow
def test_a_disk_quota_that_only_writes_meet_lets_the_jobs_through_in_turn(swif, site, tmp_path):
    """Two files fit under it, and each job needs two."""
    write_files({name: name * 1000 for name in "ABCDEF"})
    over = f'[[ $4 == *input/* ]] && (($(ls "{site.root}/input" | wc -l) >= 2))'
    write_files(
        {"bin/cp": f'#!/bin/bash\n! {{ {over}; }} || ! echo "cp: Disk quota exceeded" >&2 && exec /bin/cp "$@"'}
    )
    Path("bin/cp").chmod(0o755)
    change(site, env={"PATH": f"{tmp_path}/bin:/usr/bin:/bin"})
    for first, second in ("AD", "BE", "CF"):
        swif.add(first, f"-input 1 {first} -input 2 {second}")
    swif.run()
    swif.settle(100)
    assert (set(swif.progress().values()), Attempt.objects.count()) == ({"done"}, 3)


@pytest.mark.slow
def test_a_full_spool_holds_back_reads_and_writes(swif, site, library, mount, tmp_path):
    (disk := mount("spool")).fill()
    change(site, spool=str(disk.path))
    library.add("/mss/in", b"data", "V1", 1)
    swif.add("reading", "-input in /mss/in", counted(tmp_path))
    swif.add("writing", "-output out /mss/out", counted(tmp_path, "echo data > out"))
    swif.run()
    for name in ("reading", "writing"):
        assert swif.why(name).startswith(f"waiting for room in the tape spool, on the disk that holds {disk.path}")
    recovers(swif, disk)


@pytest.mark.slow
def test_a_job_waits_on_its_node_for_room_for_its_outputs(swif, site, root, cluster, tmp_path):
    change(site, scratch=str(tmp_path / "node"))
    filling = f"cat /dev/zero > '{root.path}/filler'; (sleep 1; rm '{root.path}/filler') &"
    swif.add("a", "-output out out", counted(tmp_path, f"echo data > out; {filling}"))
    swif.run()
    swif.settle(70)
    recovers(swif, root)
    assert Path("out").read_text() == "data\n"


@pytest.mark.slow
def test_a_remote_disk_that_fills_after_it_was_measured_holds_no_login(swif, mount, tmp_path):
    """Both ends of the sftp task are on this host."""
    disk = mount("far")
    Site.objects.create(name="far", batch="fake", mover="sftp", root=str(disk.path))
    write_files({"in": bytes(MB)})
    swif("create w -site far")
    swif.add("a", "-input in in", counted(tmp_path))
    swif("run w")
    swif.step_until(lambda: Transfer.objects.filter(state="ready").exists())
    disk.fill()
    swif.settle(5)
    # The mover says so first, and the storage loop once the disk has been measured again.
    why = re.fullmatch(r"waiting for room .*(the disk is full|too full).*", swif.why("a"))
    assert (bool(why), swif.attempt("a").login.blocked_lease()) == (True, None)
    recovers(swif, disk)


def test_an_upload_leaves_room(swif, root):
    assert uploads.missing(swif.user, {"a" * 64: 7 * MB}) == {"a" * 64: 0}
    with pytest.raises(Invalid, match=r"is too full for 8\.2 MB more"):
        uploads.missing(swif.user, {"a" * 64: 8_200_000})
    with pytest.raises(Invalid, match="too full"):
        uploads.write(swif.user, [uploads.Piece("a" * 64, 8_200_000, 0, b"x")])


@pytest.mark.slow
def test_the_storage_loop_s_queries_do_not_grow_with_the_logins_that_wait(swif, site, root, give_login):
    root.fill()
    Path("in").write_text("data")
    counts = []
    for names in ("ab", "cdef"):
        for name in names:
            give_login(person := swif.person(name), site)
            Path(f"{site.root}/user-{name}").mkdir(mode=0o700)
            person.add(name, "-input in in")
            person.run()
        with CaptureQueriesContext(connection) as queries:
            swif.step(Loop.STORAGE)
        counts.append(len(queries))
    assert (counts[0], "too full" in swif.why("f")) == (counts[1], True)


def test_a_local_job_that_ends_while_the_server_s_disk_is_full_is_not_lost(swif, site, settings, mount, tmp_path):
    disk = mount(settings.SWIF_HOME)
    change(site, batch="local")
    # It leaves a process behind, so that only the queue can say that it has ended.
    swif.add("a", "", counted(tmp_path, f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; sleep 60 &"))
    swif.run()
    swif.until(lambda: swif.progress() == {"a": "running"})
    disk.fill()
    Path("go").touch()
    swif.until(Path(swif.attempt("a").directory, ".swif/end").exists)
    swif.until(lambda: "its disk may be full" in swif.why("a"))
    disk.empty()
    swif.clock.shift(120)
    swif.until(lambda: swif.progress() != {"a": "running"})
    recovers(swif, disk)

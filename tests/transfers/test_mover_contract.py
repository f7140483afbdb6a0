"""The rules that every mover keeps. To test a new one, add its name to MOVERS, and a rig if it needs more set-up."""

import hashlib
import secrets
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from sites import movers
from sites.errors import SiteFault
from sites.models import Login, Site
from tests.harness import change
from tests.standins import mover as pigeon
from tests.testbed.sshd import until
from transfers import sources
from transfers.models import TAPE_READ, TAPE_WRITE, MoverTask
from transfers.movers import Move, mover_class
from transfers.movers.tape import stubs

pytestmark = pytest.mark.once

MOVERS = ["copy", "sftp", "globus", "tape", pigeon.NAME]


def cases(*directions, but=()):
    pairs = [(name, each) for name in MOVERS for each in directions if (name, each) not in but]
    return pytest.mark.parametrize("rig", pairs, indirect=True, ids="-".join)


def md5(content):
    return f"md5:{hashlib.md5(content).hexdigest()}"


class Rig:
    """A mover between two sites on this host. Each call has a new instance of it, as a later worker would."""

    on_disk = True

    def __init__(self, name, inbound, site, top, request):
        self.name = self.kind = name
        self.inbound, self.top, self.moves = inbound, top, []
        # Checksums wait while this file exists.
        self.gate = top / "gate"
        (top / "bin").mkdir()
        wait = f"while [[ -e {self.gate} ]]; do sleep 0.02; done"
        (top / "bin/md5sum").write_text(f'#!/bin/bash\n{wait}\nexec {shutil.which("md5sum")} "$@"\n')
        (top / "bin/md5sum").chmod(0o755)
        change(site, home=True, env={"PATH": f"{top}/bin:/usr/bin:/bin"})
        far = self.set_up(site, request)
        self.login, self.home = (Login.objects.get(site=each) for each in (far, site))
        self.origin, self.target = (top / "near", top / "far") if inbound else (top / "far", top / "near")

    def set_up(self, home, request, **settings):
        """Return the site that the mover serves."""
        return Site.objects.create(name="far", batch="fake", root=str(self.top / "far"), mover=self.name, **settings)

    @property
    def mover(self):
        return mover_class(self.name)(self.login, self.home)

    def add(self, name, content, **fields):
        number, source, destination = len(self.moves) + 1, self.origin / name, self.target / "new dir" / name
        self.write(source, content)
        stamp = sources.on_disk(self.home, [str(source)])[str(source)].stamp if self.inbound else ""
        move = Move(number, str(source), str(destination), f"{destination.parent}/.{number}.part", len(content), stamp)
        self.moves.append(replace(move, **fields))
        return self.moves[-1]

    def write(self, path, content):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(content)

    def file(self, path):
        """Return the file on this host whose existence shows that the path exists."""
        return Path(path)

    def read(self, path):
        return Path(path).read_bytes()

    def pause(self):
        self.gate.touch()

    def resume(self):
        self.gate.unlink(missing_ok=True)

    def commit(self):
        place = {"login": self.login, "home": self.home, "storage": self.login.storage, "root": self.home.root}
        ids = {"token": secrets.token_hex(8), "submission_id": self.mover.reserve()}
        self.task = MoverTask.objects.create(kind=self.kind, inbound=self.inbound, **place, **ids)
        self.results = {}

    def start(self):
        self.commit()
        self.mover.start(self.task, self.moves)

    @property
    def unfinished(self):
        return {self.task: [move for move in self.moves if move.id not in self.results]}

    def follow(self, record=True):
        progress = self.mover.follow(self.unfinished, 0.05)[self.task]
        assert progress.fault == ""
        if record:
            self.results |= progress.results
            self.task.external_id = progress.external_id
        return progress

    def wait(self, record=True):
        return until(lambda: (progress := self.follow(record)) and not progress.running and progress)

    def finish(self):
        progress = self.wait()
        self.mover.forget(self.unfinished)
        assert not [*self.top.rglob("*.part"), *self.top.rglob("*task-*")]
        return progress


class GlobusRig(Rig):
    def set_up(self, home, request):
        self.globus = request.getfixturevalue("globus")
        self.globus.link(request.getfixturevalue("owner"))
        change(home, globus_collection=self.globus.add_collection(self.top), globus_paths={str(self.top): "/"})
        return super().set_up(
            home, request, globus_collection=self.globus.add_collection(self.top), globus_paths={str(self.top): "/"}
        )

    def pause(self):
        self.globus.pause()

    def resume(self):
        self.globus.resume()


class TapeRig(Rig):
    on_disk = False

    def set_up(self, home, request):
        self.library, self.kind = request.getfixturevalue("library"), TAPE_READ if self.inbound else TAPE_WRITE
        return home

    def add(self, name, content, **fields):
        number = len(self.moves) + 1
        paths = [f"/mss/new dir/{name}", f"{self.home.spool}/{number}/{name}"]
        source, destination = paths if self.inbound else paths[::-1]
        self.write(source, content)
        checksum = stubs(self.home, [source])[source].checksum if self.inbound else md5(content)
        self.moves.append(replace(Move(number, source, destination, "", len(content), checksum=checksum), **fields))
        return self.moves[-1]

    def write(self, path, content):
        if path.startswith("/mss/"):
            self.library.add(path, content, "V1", len(self.moves))
        else:
            super().write(path, content)

    def file(self, path):
        return self.library.stub(path) if path.startswith("/mss/") else Path(path)

    def read(self, path):
        return self.library.read(path) if path.startswith("/mss/") else super().read(path)


@pytest.fixture
def rig(request, site, tmp_path, monkeypatch):
    name, direction = request.param
    if name == pigeon.NAME:
        pigeon.install(tmp_path / "packages", monkeypatch, request)
    rig = {"globus": GlobusRig, "tape": TapeRig}.get(name, Rig)(name, direction == "in", site, tmp_path, request)
    yield rig
    rig.resume()


def test_every_installed_mover_is_tested():
    assert set(movers.installed()) <= set(MOVERS)


@cases("in", "out")
def test_files_arrive_whole_and_verified_and_a_bad_one_fails_alone(rig):
    contents = {"empty": b"", "-a 'b' $(c) 100%25 é*": b"odd", "large": secrets.token_bytes(2**20 + 1)}
    good = {rig.add(name, content): content for name, content in contents.items()}
    missing, corrupt = rig.add("missing", b"x"), rig.add("corrupt", b"x", checksum=md5(b"y"))
    rig.file(missing.source).unlink()
    transient, lasting = [corrupt], [missing]
    if rig.inbound:
        transient.append(changed := rig.add("changed", b"old"))
        rig.write(changed.source, b"newer")
    elif rig.on_disk:
        lasting.append(blocked := rig.add("blocked", b"x"))
        Path(blocked.destination).mkdir(parents=True)
        lasting.append(folder := rig.add("folder", b"x"))
        Path(folder.source).unlink()
        Path(folder.source).mkdir()
    rig.start()
    rig.finish()
    for move, content in good.items():
        moved = rig.results[move.id]
        assert (moved.error, moved.size, moved.checksum) == ("", len(content), md5(content))
        assert rig.read(move.destination) == content
        if rig.inbound and rig.on_disk:
            status = Path(move.destination).stat()
            assert (moved.stamp, status.st_mode & 0o222) == (f"{len(content)} {int(status.st_mtime)}", 0)
    for move in transient + lasting:
        assert (bool(rig.results[move.id].error), rig.file(move.destination).is_file()) == (True, False)
    assert all(rig.results[move.id].transient for move in transient)
    if rig.on_disk:
        assert "No such file" in rig.results[missing.id].error
        assert not any(rig.results[move.id].transient for move in lasting)


@cases("out")
def test_any_worker_can_follow_a_task_and_it_starts_at_most_once(rig):
    move = rig.add("file", b"data")
    rig.pause()
    rig.start()
    assert (rig.follow(record=False).running, rig.file(move.destination).exists()) == (True, False)
    rig.resume()
    first = rig.wait(record=False)
    assert rig.follow(record=False).results == first.results
    assert (first.results[move.id].error, rig.read(move.destination)) == ("", b"data")
    rig.file(move.destination).unlink()
    with suppress(SiteFault):
        rig.mover.start(rig.task, rig.moves)
    assert rig.wait().results == first.results
    assert not rig.file(move.destination).exists()


@cases("in")
def test_a_late_start_moves_nothing_once_the_task_was_reported_as_ended(rig):
    move = rig.add("file", b"data")
    rig.commit()
    # A mover may either start such a task itself, or report that it has no results.
    rig.wait(record=False)
    rig.file(move.destination).unlink(missing_ok=True)
    with suppress(SiteFault):
        rig.mover.start(rig.task, rig.moves)
    rig.wait()
    assert not rig.file(move.destination).exists()


# A tape read fills the spool for all the attempts that want the file, so none of them cancels it.
@cases("in", "out", but=[("tape", "in")])
def test_a_cancelled_file_does_not_arrive(rig):
    move = rig.add("file", b"data")
    rig.pause()
    rig.start()
    rig.moves = [replace(move, cancelled=True)]
    rig.follow()
    rig.resume()
    rig.finish()
    assert {moved.error for moved in rig.results.values()} <= {"cancelled"}
    assert not rig.file(move.destination).exists()


@cases("out")
def test_an_output_destroys_no_other_file(rig):
    same, other = (rig.add(name, b"ours", replaceable="", kept_as="7") for name in ("same", "other"))
    refused = rig.add("refused", b"ours", replaceable="", kept_as="7", refusal="it is taken")
    own = rig.add("own", b"ours", replaceable=f"5 {md5(b'older')}", kept_as="7")
    for move, content in {same: b"ours", other: b"theirs", refused: b"theirs", own: b"older"}.items():
        rig.write(move.destination, content)
    inode = rig.file(same.destination).stat().st_ino
    if rig.on_disk:
        Path(other.partial).symlink_to(refused.destination)
    rig.start()
    progress = rig.finish()
    assert (rig.results[same.id].error, rig.file(same.destination).stat().st_ino) == ("", inode)
    assert (bool(rig.results[refused.id].error), rig.read(refused.destination)) == (True, b"theirs")
    if rig.on_disk:
        [kept] = progress.displaced.pop(other.id)
        assert (Path(other.destination).parent / kept.place / "other").read_bytes() == b"theirs"
        assert (rig.read(other.destination), rig.read(own.destination), progress.displaced) == (b"ours", b"ours", {})
        assert (progress.left_alone, rig.results[refused.id].error) == ({same.id}, "it is taken")
    else:
        # Tape is never overwritten.
        assert [rig.read(move.destination) for move in (other, own)] == [b"theirs", b"older"]
        assert all("already exists" in rig.results[move.id].error for move in (other, own))

"""The sftp mover against a real sshd. The remote user cannot enter the test's own directory, which is home."""

import hashlib
import json
import math
import os
import random
import re
import secrets
import shutil
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from sites.errors import SiteFault
from sites.shells.routes import Route
from sites.shells.ssh import keys
from sites.shells.ssh.shell import KeeperClient
from tests.standins.frozen import Frozen
from tests.testbed.relay import Relay
from tests.testbed.sshd import Sshd, until
from transfers.models import MoverTask
from transfers.movers import Move
from transfers.movers.sftp.mover import SftpMover

pytestmark = [pytest.mark.slurm, pytest.mark.once]

LARGE = random.Random(1).randbytes(12 * 2**20)
both_ways = pytest.mark.parametrize("inbound", [True, False], ids=["in", "out"])


def md5(content):
    return f"md5:{hashlib.md5(content).hexdigest()}"


class Lab:
    def __init__(self, sshd, tmp_path):
        self.sshd, self.swif_home = sshd, str(tmp_path / "server")
        self.site, self.home = Route({}, ssh=sshd.access()), Route({})
        self.far, self.near = sshd.directory_of(sshd.access().user), tmp_path
        self.inbound, self.moves, self.stall_seconds = True, [], SftpMover.stall_seconds

    def login(self, route):
        return SimpleNamespace(route=lambda: route, shell=lambda: route.shell(self.swif_home))

    def route(self, access):
        if not self.sshd.demands_codes:
            return Route({}, ssh=access)
        access, keeper = (
            replace(access, interactive=True, connection_name=secrets.token_hex()),
            KeeperClient(self.swif_home),
        )
        request = {"do": "connect", "access": asdict(access), "agent_socket": "", "step": ""}
        request["step"] = json.loads(keeper.ask(request, 60, data=b"[]")[0])["id"]
        assert json.loads(keeper.ask(request, 60, data=json.dumps([self.sshd.code()]).encode())[0])["kept"]
        return Route({}, ssh=access)

    @property
    def mover(self):
        """A new one each time, as a later worker would have."""
        mover = SftpMover(self.login(self.site), self.login(self.home))
        mover.stall_seconds = self.stall_seconds
        return mover

    @property
    def origin(self):
        return self.near if self.inbound else self.far

    @property
    def target(self):
        return self.far if self.inbound else self.near

    def put(self, path, content, mode=0o644):
        path = Path(path)
        path.write_bytes(content)
        path.chmod(mode)
        shutil.chown(path, path.parent.owner())

    def add(self, name, content, to="", mode=0o644, **fields):
        if content is not None:
            self.put(self.origin / name, content, mode)
        number, destination = len(self.moves) + 1, self.target / (to or f"{name}.copy")
        partial = destination.with_name(f".{number}.part")
        move = Move(number, str(self.origin / name), str(destination), str(partial), len(content or b""), **fields)
        self.moves.append(move)
        return move

    def start(self):
        self.task = MoverTask(id=1, token=secrets.token_hex(8), root=str(self.near), inbound=self.inbound)
        self.mover.start(self.task, self.moves)

    def look(self, wait=0):
        return self.mover.follow({self.task: self.moves}, wait)[self.task]

    def finish(self):
        # A wait would hold the one session.
        wait = 0 if self.sshd.demands_codes else 1
        progress = until(lambda: (found := self.look(wait)) and not found.running and found)
        self.mover.forget({self.task: [move for move in self.moves if move.id not in progress.results]})
        assert not list(self.near.glob(".swif/task-*"))
        return progress

    def run(self):
        self.start()
        return self.finish()

    def parts(self):
        return list(self.target.rglob(".*.part"))

    def start_and_stick(self, relay):
        """Begin a large copy over a link that carries only a third of it."""
        self.site = self.route(relay.access())
        relay.allowance = len(LARGE) // 3
        move = self.add("large", LARGE)
        self.start()
        until(lambda: self.look().bytes_moved > 2**20 and self.parts() and self.parts()[0].stat().st_size > 2**20)
        return move

    def process(self):
        [found] = [
            each
            for each in psutil.process_iter(["cmdline", "environ"])
            if "transfers.movers.sftp.task" in (each.info["cmdline"] or ())
            and (each.info["environ"] or {}).get("LAB") == self.swif_home
        ]
        return found


@pytest.fixture
def lab(request, tmp_path, monkeypatch, settings):
    """With the parameter "key" or "code", the host allows one session, and signing in takes that."""
    means = getattr(request, "param", "")
    limits = {"settings": ["MaxSessions 1"], "methods": "publickey" if means == "key" else "keyboard-interactive"}
    with Sshd(banner="Authorized use only\n", **limits if means else {}) as sshd:
        lab = Lab(sshd, tmp_path)
        settings.SWIF_HOME = Path(lab.swif_home)
        monkeypatch.setenv("LAB", lab.swif_home)
        lab.site = lab.route(sshd.access())
        yield lab


@pytest.fixture
def relay(lab):
    with Relay(lab.sshd) as relay:
        yield relay


@pytest.mark.parametrize(
    ("home", "lab"), [("server", ""), ("sudo", ""), ("ssh", ""), ("ssh", "key"), ("ssh", "code")], indirect=["lab"]
)
def test_files_go_there_and_back_as_their_owner(lab, home):
    other = os.environ["TESTBED_OTHER_USER"]
    if home != "server":
        lab.home = Route({}, sudo=other) if home == "sudo" else lab.route(lab.sshd.access(other))
        lab.near = lab.sshd.directory_of(other)
    contents = {"empty": b"", "-a 'b' \"c\"\n$(d) é*\\": b"odd", "blocks": LARGE[: 3 * 2**20 + 1], "run": b"#!/bin/sh"}
    for lab.inbound in (True, False):
        lab.moves = []
        moves = [
            lab.add(name, data, f"new dir/{name}", 0o750 if name == "run" else 0o600) for name, data in contents.items()
        ]
        if home != "server":
            (secret := lab.sshd.directory / "secret").write_text("the server's")
            secret.chmod(0o600)
            (lab.origin / "link").symlink_to(secret)
            forbidden = [lab.add("link", None), lab.add("mine", b"x", to=lab.sshd.directory / "planted")]
        progress = lab.run()
        assert progress.fault == ""
        for move, content in zip(moves, contents.values(), strict=True):
            moved, copy = progress.results[move.id], Path(move.destination)
            assert (moved.error, moved.size, moved.checksum) == ("", len(content), md5(content))
            assert moved.stamp == subprocess.check_output(["stat", "-c", "%s %Y", copy], text=True).strip()
            assert (copy.read_bytes(), copy.owner()) == (content, lab.target.owner())
            mode = 0o750 if copy.name == "run" else 0o600
            assert copy.stat().st_mode & 0o777 == (mode & 0o555 if lab.inbound else mode)
        for move in forbidden if home != "server" else ():
            assert "Permission denied" in progress.results[move.id].error
            assert not Path(move.destination).exists()
        assert not lab.parts()


def test_many_files_share_one_connection_past_a_greeting(lab):
    other = os.environ["TESTBED_OTHER_USER"]
    # Unlike internal-sftp, this one is started by the user's tcsh, which greets first.
    with Sshd(settings=["Subsystem sftp /usr/lib/openssh/sftp-server"]) as sshd:
        lab.site, lab.far = Route({}, ssh=sshd.access(other)), lab.sshd.directory_of(other)
        moves = [lab.add(str(number), b"%d" % number) for number in range(30)]
        progress = lab.run()
        assert (sshd.count("Accepted publickey"), sshd.count("Starting session")) == (1, 2)
    assert [Path(move.destination).read_text() for move in moves] == [str(number) for number in range(30)]
    assert (len(progress.results), progress.bytes_moved) == (30, 50)


@pytest.mark.parametrize(("inbound", "lab"), [(True, ""), (False, ""), (True, "code")], indirect=["lab"])
def test_what_lies_at_the_destination(lab, inbound):
    lab.inbound = inbound
    names = ["same", "other", "linked", "soft", "hard", "begun", "wrong", "long", "whole"]
    moves = {name: lab.add(name, b"0123456789") for name in names}
    lab.put(victim := lab.target / "victim", b"012")
    lab.put(moves["same"].destination, b"0123456789")
    lab.put(moves["other"].destination, b"9876543210")
    Path(moves["linked"].destination).symlink_to(victim)
    Path(moves["soft"].partial).symlink_to(victim)
    Path(moves["hard"].partial).hardlink_to(victim)
    for name, content in {
        "same": b"0",
        "begun": b"0123",
        "wrong": b"abc",
        "long": b"x" * 11,
        "whole": b"0123456789",
    }.items():
        lab.put(moves[name].partial, content, 0o400)
    before = {name: Path(moves[name].destination).stat().st_ino for name in ("same", "other")}
    progress = lab.run()
    for move in moves.values():
        assert progress.results[move.id].checksum == md5(Path(move.destination).read_bytes()) == md5(b"0123456789")
    assert [Path(moves[name].destination).stat().st_ino == inode for name, inode in before.items()] == [True, False]
    assert (victim.read_bytes(), lab.parts()) == (b"012", [])
    # Five are sent whole, one from its fifth byte, and one from its fourth and then again.
    assert progress.bytes_moved == 5 * 10 + 6 + 7 + 10


@pytest.mark.parametrize(("inbound", "mishap"), [(True, "outage"), (False, "outage"), (True, "kill"), (False, "stall")])
@pytest.mark.sampled
def test_a_broken_copy_resumes(lab, relay, inbound, mishap):
    lab.inbound = inbound
    if mishap == "stall":
        lab.stall_seconds = 3
    move = lab.start_and_stick(relay)
    if mishap == "outage":
        lab.sshd.stop()
        relay.allowance = math.inf
    elif mishap == "kill":
        lab.process().kill()
    progress = lab.finish()
    assert progress.results == {}
    assert re.search(
        {"outage": "was lost|sftp on .* ended", "kill": "", "stall": "stopped answering"}[mishap], progress.fault
    )
    assert bool(progress.fault) == (mishap != "kill")
    assert not Path(move.destination).exists()
    lab.sshd.stop()
    lab.sshd.start()
    lab.site, lab.stall_seconds = Route({}, ssh=lab.sshd.access()), SftpMover.stall_seconds
    progress = lab.run()
    assert 0 < progress.bytes_moved < len(LARGE) - 2**20
    assert progress.results[move.id].checksum == md5(Path(move.destination).read_bytes()) == md5(LARGE)


@pytest.mark.parametrize("lab", ["code"], indirect=True)
@both_ways
@pytest.mark.sampled
def test_a_copy_resumes_once_its_user_has_connected_again(lab, relay, inbound):
    lab.inbound = inbound
    move = lab.start_and_stick(relay)
    lab.sshd.drop_connections()
    relay.allowance = math.inf
    assert re.search("was lost|not connected", lab.finish().fault)
    assert "run swif2 connect" in lab.run().fault
    lab.site = lab.route(lab.sshd.access())
    progress = lab.run()
    assert 0 < progress.bytes_moved < len(LARGE) - 2**20
    assert progress.results[move.id].checksum == md5(Path(move.destination).read_bytes()) == md5(LARGE)


@pytest.mark.parametrize("lab", ["code"], indirect=True)
def test_a_large_file_leaves_the_one_session_to_others(lab):
    # Each of these waits for the test, which needs the same session to let it go on.
    (programs := lab.far / "bin").mkdir()
    for name, waits in [("dd", "false"), ("md5sum", f"[[ ! -e {lab.far}/go ]]")]:
        script = (
            f'#!/bin/bash\necho {name} >>{lab.far}/calls; while {waits}; do sleep 0.05; done; exec /usr/bin/{name} "$@"'
        )
        lab.put(programs / name, script.encode(), 0o755)
    lab.site = replace(lab.site, env={"PATH": f"{programs}:/usr/bin:/bin"})
    move, shell = lab.add("large", LARGE), lab.site.shell(lab.swif_home)
    lab.start()
    until(lambda: shell.ask("", [f"echo poll >>{lab.far}/calls; grep -q md5sum {lab.far}/calls && reply"]))
    shell.ask("", [f"touch {lab.far}/go"])
    assert lab.finish().results[move.id].checksum == md5(LARGE)
    assert re.search(r"dd (poll )+dd", " ".join((lab.far / "calls").read_text().split()))
    assert (lab.sshd.count("Connection from"), lab.sshd.count("Starting session")) == (1, 1)


@pytest.mark.parametrize("mishap", ["cancelled", "changed"])
def test_a_copy_that_is_overtaken_gets_no_name(lab, relay, mishap):
    move = lab.start_and_stick(relay)
    assert "PRIVATE" not in str([lab.process().cmdline(), lab.process().environ()])
    if mishap == "cancelled":
        lab.moves = [replace(move, cancelled=True)]
        assert lab.look().running
    else:
        os.utime(move.source, (0, 0))
    relay.allowance = math.inf
    assert mishap in lab.finish().results[move.id].error
    assert list(lab.far.iterdir()) == []


@both_ways
def test_only_the_parts_of_cancelled_moves_are_forgotten(lab, inbound):
    lab.inbound = inbound
    wanted, _ = lab.add("wanted", b"x"), lab.add("cancelled", b"x", cancelled=True)
    for move in lab.moves:
        lab.put(move.partial, b"x")
    lab.task = MoverTask(id=1, token="never-started", root=str(lab.near), inbound=inbound)
    assert lab.finish().results == {}
    assert lab.parts() == [Path(wanted.partial)]


@both_ways
@pytest.mark.sampled("out")
def test_a_task_that_stalls_at_home_gives_up_its_other_files(lab, inbound):
    frozen = Frozen(lab.near / "cold")
    lab.inbound, lab.home = inbound, Route(frozen.env)
    stuck = lab.add("cold/stuck", b"x", "stuck") if inbound else lab.add("stuck", b"x", "cold/stuck")
    other = lab.add("other", b"yy")
    frozen.freeze()
    try:
        lab.start()
        assert until(lambda: lab.look().kept) == {stuck.id}
    finally:
        frozen.thaw()
    progress = lab.finish()
    assert (progress.fault, list(progress.results), Path(stuck.destination).read_bytes()) == ("", [stuck.id], b"x")
    assert not Path(other.destination).exists()


@both_ways
@pytest.mark.sampled("out")
def test_a_name_need_not_be_utf_8(lab, inbound):
    lab.inbound = inbound
    move = lab.add("caf\udce9", b"x", "d\udcff/caf\udce9")
    assert (lab.run().results[move.id].error, Path(move.destination).read_bytes()) == ("", b"x")


def test_a_refused_key_is_no_files_fault(lab):
    lab.site = Route({}, ssh=lab.sshd.access(key=keys.new_pair("").private))
    lab.add("file", b"x")
    progress = lab.run()
    assert (progress.results, "did not let" in progress.fault) == ({}, True)


def test_a_full_disk_is_no_files_fault(lab):
    # A limit on the size of files makes sftp fail a write just as a full disk does, and needs no mount.
    server = lab.sshd.directory / "limited"
    server.write_text("#!/bin/bash\ntrap '' XFSZ; ulimit -f 64; exec /usr/lib/openssh/sftp-server\n")
    server.chmod(0o755)
    with Sshd(settings=[f"Subsystem sftp {server}"]) as sshd:
        lab.site = Route({}, ssh=sshd.access())
        large, small = lab.add("large", LARGE[: 2**20]), lab.add("small", b"x")
        progress = lab.run()
    assert "may be full" in progress.fault
    assert {id: moved.error for id, moved in progress.results.items()} == {small.id: ""}
    assert lab.parts() == [Path(large.partial)]


def test_a_home_that_cannot_keep_records_is_a_fault(lab):
    lab.home = Route({}, sudo=os.environ["TESTBED_OTHER_USER"])
    lab.add("file", b"x")
    with pytest.raises(SiteFault, match=r"cannot be written.*Permission denied"):
        lab.start()


def test_the_detached_processes_load_no_django():
    modules = "import sys, transfers.movers.sftp.task, sites.shells.ssh.keeper; print('django' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", modules], text=True) == "False\n"

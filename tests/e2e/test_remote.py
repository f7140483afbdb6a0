"""A real server that reaches real Slurm through real sshd. Globus and the tape library are stand-ins."""

import hashlib
import json
import os
import random
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests import testbed
from tests.disk import leftovers
from tests.e2e.server import eventually
from tests.standins.globus import Globus
from tests.standins.tape import Library
from tests.testbed.sshd import Sshd

# Others in this group take the cluster's nodes down.
pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("slurm")]


class Lab:
    """Home is the server's host, in a directory that the remote Unix user cannot enter."""

    def __init__(self, server, globus, top):
        self.server, self.globus, self.top = server, globus, top
        self.user = os.environ["TESTBED_SSH_USER"]
        self.root = testbed.make_directory(top / "scratch", self.user) / "swif dir"
        self.library = Library(server.directory / "library")
        server.env |= globus.env

    def start(self, mover, sshd=None):
        server, globus = self.server, self.globus
        server.configure(
            name="local",
            batch="local",
            root=str(server.directory / "home/local"),
            home=True,
            globus_collection=globus.add_collection(server.directory),
            globus_path="/home/local",
            globus_paths={str(server.directory): "/"},
            **self.library.settings,
        )
        server.configure(
            name="far",
            batch="slurm",
            root=str(self.root),
            default=True,
            mover=mover,
            host="127.0.0.1",
            port=sshd.port if sshd else int(os.environ["TESTBED_SSH_PORT"]),
            user=self.user,
            key=os.environ["TESTBED_SSH_KEY"],
            known_hosts=str(sshd.known_hosts) if sshd else os.environ["TESTBED_SSH_KNOWN_HOSTS"],
            env=testbed.site_env(),
            poll_interval=2,
            globus_collection=globus.add_collection(self.root.parent, self.user),
            globus_path="/swif dir",
        )
        server.start()
        if mover == "globus":
            self.link_globus()

    def link_globus(self):
        url = re.search(r"http\S+", self.server.run("swif2", "globus-login").stdout)[0]
        self.server.swif2("globus-login -code", self.globus.authorize(url))

    def submit(self, inputs, outputs):
        """Each job writes whom it ran as, and then its input."""
        files = [
            {"inputs": [{"local": "in", "remote": i}], "outputs": [{"local": "out", "remote": o}]}
            for i, o in zip(inputs, outputs, strict=True)
        ]
        self.server.load(
            [{"name": f"j{n}", "command": "id -un > out; cat in >> out", **each} for n, each in enumerate(files)]
        )
        self.server.swif2("run w")

    def finish(self):
        """Everything is done, at the first attempt, and nothing is left behind."""
        self.server.swif2("wait w -timeout 180s")
        [summary] = json.loads(self.server.swif2("status w -display json"))
        assert summary["succeeded"] == summary["attempts"] == summary["jobs"]
        eventually(lambda: leftovers(self.root) + leftovers(self.server.directory / "home/local") == [])
        self.server.output("swifsite", "audit --checksums")

    def expected(self, content):
        return md5(f"{self.user}\n".encode() + content)

    def is_held_for(self, words):
        return words in self.server.swif2("diagnose w")

    def kill_workers(self):
        """As they are in mid-pass, or idle. The server's watchdog has to replace them."""
        workers = [each for each in self.server.family() if "qcluster" in " ".join(each.cmdline())]
        assert workers
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()


def md5(content):
    return hashlib.md5(content).hexdigest()


@pytest.fixture
def lab(server):
    with testbed.open_directory() as top, Globus() as globus:
        yield Lab(server, globus, top)
        server.stop()


@pytest.mark.parametrize(("mover", "jobs"), [("sftp", 100), ("globus", 100)])
@pytest.mark.slow
def test_jobs_from_tape_to_tape(lab, mover, jobs):
    chance = random.Random(0)
    raw = {f"/mss/raw/{n}": chance.randbytes(20_000 + n) for n in range(jobs // 2)}
    for n, (path, content) in enumerate(raw.items()):
        lab.library.add(path, content, f"V{n % 5}", n)
    reach = subprocess.run(
        ["ssh", "-F", os.environ["TESTBED_SSH_CONFIG"], "testbed", "ls", lab.server.directory],
        capture_output=True,
        text=True,
        check=False,
    )
    assert "Permission denied" in reach.stderr
    lab.start(mover)
    inputs = chance.sample([*raw, *raw], jobs)
    lab.submit(inputs, outputs := [f"/mss/results/{n}" for n in range(jobs)])
    lab.finish()
    assert [md5(lab.library.read(path)) for path in outputs] == [lab.expected(raw[path]) for path in inputs]
    assert (len(lab.library.mounts), sorted(lab.library.reads)) == (5, sorted(raw))
    assert (0 < len(lab.globus.tasks) < 30) == (mover == "globus")


@pytest.mark.slow
def test_sftp_outlasts_an_outage_and_the_death_of_the_workers(lab):
    # Until `go` exists, the far side takes a megabyte of each connection and then no more.
    gate, real = lab.top / "gate", "/usr/lib/openssh/sftp-server"
    gate.write_text(f"""#!/bin/bash
        [[ ! -e {lab.top}/go ]] || exec {real}
        {{ stdbuf -o0 head -c 1000000; until [[ -e {lab.top}/go || ! -e {gate} ]]; do sleep 0.1; done; }} | {real}
    """)
    gate.chmod(0o755)
    (lab.server.directory / "raw").write_bytes(content := random.randbytes(5_000_000))
    with Sshd(settings=[f"Subsystem sftp {gate}"]) as sshd:
        lab.start("sftp", sshd)
        lab.submit(["raw"] * 3, outputs := [f"results/{n}" for n in range(3)])
        eventually(lambda: any(part.stat().st_size for part in lab.root.glob("input/*.part")))
        lab.kill_workers()
        sshd.stop()
        eventually(lambda: lab.is_held_for("the login at far is held"))
        (lab.top / "go").touch()
        sshd.start()
        lab.finish()
    assert [md5((lab.server.directory / path).read_bytes()) for path in outputs] == [lab.expected(content)] * 3
    assert sorted(path.name for path in (lab.server.directory / "results").iterdir()) == ["0", "1", "2"]


@pytest.mark.slow
def test_globus_outlasts_an_expired_token_and_the_death_of_the_server(lab):
    raw = {f"raw{n}": random.randbytes(1000) for n in range(4)}
    for name, content in raw.items():
        (lab.server.directory / name).write_bytes(content)
    lab.start("globus")
    lab.globus.pause(after=2)
    lab.submit(raw, outputs := [f"results/{n}" for n in range(4)])
    eventually(lambda: sum(part.stat().st_size for part in lab.root.glob("input/*")) == 2000)
    lab.server.kill(everything=True)
    lab.globus.expire_refresh_tokens()
    lab.server.start()
    eventually(lambda: lab.is_held_for("swif2 globus-login"))
    lab.globus.resume()
    lab.link_globus()
    lab.finish()
    found = [md5(Path(lab.server.directory, path).read_bytes()) for path in outputs]
    assert found == [lab.expected(content) for content in raw.values()]

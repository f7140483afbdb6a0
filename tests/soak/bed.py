"""A testbed of the soak's own, whose daemons it may kill."""

import fcntl
import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.testbed import make_directory, slurm_bin

SCRIPT = Path(__file__).parents[1] / "testbed/testbed"
# A testbed's Unix users and sudoers file are named after its first port, so these are apart from everyone else's.
PORTS = range(18800, 19800, 100)
DISK_BYTES = 256 * 2**20


class Bed:
    def __init__(self, port):
        self.port, self.top = port, Path(f"/var/tmp/swif-soak-{port}")
        # A small file system, for outputs.
        self.disk = self.top / "disk"
        self.env = {}

    def up(self):
        make_directory(self.top, mode=0o755)
        self.script("up")
        lines = (self.top / "bed/env").read_text().splitlines()
        self.env = dict(line.removeprefix("export ").split("=", 1) for line in lines)
        self.env["PATH"] = os.path.expandvars(self.env["PATH"])
        self.disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK_BYTES},mode=777", "tmpfs", self.disk], check=True)

    def down(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        self.script("down")
        if self.disk.is_mount():
            subprocess.run(["umount", "--lazy", self.disk], check=True)

    def script(self, command, *words):
        settings = {"TESTBED_PORT": str(self.port), "TESTBED_NODES": "2", "TESTBED_CPUS": "4"}
        settings["TESTBED_SLURM_PREFIX"] = str(slurm_bin().parent)
        done = subprocess.run(
            [SCRIPT, command, self.top / "bed", *words],
            env=os.environ | settings,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done

    def processes(self):
        """Those of the server that ran on it, with the helpers that outlive a server."""
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("SWIF_HOME", "").startswith(f"{self.top}/"):
                    yield process

    def output(self, *command):
        return subprocess.run(command, env=os.environ | self.env, capture_output=True, text=True, check=False)

    def sql(self, statement):
        """Its rows; none while the database is down."""
        socket = f"--socket={self.top}/bed/db/sock"
        return self.output("mariadb", "--no-defaults", socket, "-Ne", statement, "app").stdout.splitlines()


@contextmanager
def own_testbed():
    """After a failure its directory is kept, until the next soak takes its place."""
    for port in PORTS:
        with Path(f"/run/swif-soak-{port}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            if (bed := Bed(port)).top.exists():
                bed.down()
                shutil.rmtree(bed.top)
            try:
                bed.up()
                yield bed
            finally:
                bed.down()
            shutil.rmtree(bed.top)
            return
    raise AssertionError(f"{len(PORTS)} soaks are running already")

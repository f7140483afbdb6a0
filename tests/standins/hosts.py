"""Login hosts that share a file system. Each has its own name and process ids, and a `flock` that does not work."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from sites.shells.local import LocalShell

NAMESPACES = ["--uts", "--pid", "--mount"]
# Without root, it takes a user namespace to make the others.
MAKING, ENTERING = (["--map-root-user"], ["--user", "--preserve-credentials"]) if os.geteuid() else ([], [])
INIT = 'hostname "$0" && exec 9<> <(:) && { wait $! || :; } && echo up && read -ru 9'


class Host:
    def __init__(self, name):
        command = ["unshare", *MAKING, *NAMESPACES, "--kill-child", "--mount-proc", "bash", "-c", INIT, name]
        self.outside = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        with self.outside.stdout as said:
            assert (line := said.readline()) == b"up\n", line
        [self.init] = psutil.Process(self.outside.pid).children()
        self.enter = ["nsenter", *ENTERING, *NAMESPACES, f"--target={self.init.pid}"]

    def processes(self):
        """Those that were left running there."""
        return self.init.children(recursive=True)

    def signal(self, number, processes=None):
        for process in self.processes() if processes is None else processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def crash(self):
        self.signal(signal.SIGKILL, [self.init])
        self.outside.wait()


class Hosts:
    """Every local shell runs on `current`, which a test may change at any time."""

    def __init__(self, directory, monkeypatch):
        self.current, self.other = self.all = Host("login1"), Host("login2")
        self.programs = Path(directory)
        self.programs.mkdir()
        self.put("flock", "echo 'flock: 9: Function not implemented' >&2; exit 71")
        run = LocalShell._run

        def run_there(shell, command, *arguments):
            path = f"PATH={self.programs}:{shell.environment['PATH']}"
            return run(shell, [*self.current.enter, "env", path, *command], *arguments)

        monkeypatch.setattr(LocalShell, "_run", run_there)

    def put(self, program, script):
        (self.programs / program).write_text(f"#!/bin/bash\n{script}\n")
        (self.programs / program).chmod(0o755)

    def switch(self):
        self.current, self.other = self.other, self.current

    def stop(self):
        for host in self.all:
            host.crash()

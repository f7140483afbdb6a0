"""A real server, and the installed commands, as a user runs them."""

import json
import os
import shlex
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from urllib.error import URLError
from urllib.request import urlopen

import psutil

from swifsite.client import Client
from tests import tables, testbed

BIN = Path(sys.executable).parent


def eventually(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while True:
        asked_at = time.monotonic()
        if result := condition():
            return result
        assert asked_at < give_up, "it did not happen in time"
        # Many conditions start a command, and would otherwise take a core from what they wait for.
        time.sleep(min(max(4 * (time.monotonic() - asked_at), 0.1), 1))


class Server:
    def __init__(self, directory, database_url=""):
        self.directory, self.bin = Path(directory), BIN
        self.log = self.directory / "server.log"
        self.log.touch()
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("SWIF_", "DJANGO_"))}
        self.env |= {"SWIF_HOME": str(self.directory / "home"), "SWIF_DATABASE_URL": database_url, "SERVER_SECRET": "x"}
        # WDL runs deliver their outputs there.
        self.env["HOME"] = str(self.directory)
        self.processes = []

    def spawn(self, *words):
        with self.log.open("a") as log:
            command = [self.bin / "swifsite", *words]
            process = subprocess.Popen(
                command, env=self.env, stdout=log, stderr=log, cwd=self.directory, start_new_session=True
            )
        self.processes.append(process)
        return process

    def start(self, command="serve", *flags, health=200):
        self.process = self.spawn(command, "--bind", self.address, *flags)
        eventually(lambda: self.get("/healthz")[0] == health or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def copy_tables(self):
        """Spares it the migrations of a first start."""
        if url := self.env["SWIF_DATABASE_URL"]:
            tables.copy_to_mariadb(url)
        else:
            (home := Path(self.env["SWIF_HOME"])).mkdir(mode=0o700, exist_ok=True)
            (file := home / "swif.sqlite3").touch(0o600)
            with closing(sqlite3.connect(file)) as database:
                tables.copy_to_sqlite(database)
            shutil.chown(file, home.owner())

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def kill(self, *, everything=False):
        """SIGKILL to the server; with `everything`, to the commands that it is running too."""
        family = self.family()
        self.process.kill()
        for member in family if everything else ():
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self.process.wait()
        eventually(lambda: self.get("/healthz")[0] is None)

    def stop(self):
        for process in self.processes:
            process.send_signal(signal.SIGTERM)
        for process in self.processes:
            process.wait(30)

    def get(self, path):
        try:
            with urlopen(f"http://{self.address}{path}", timeout=10) as response:
                return response.status, response.read().decode()
        except (URLError, OSError) as error:
            return getattr(error, "code", None), ""

    def run(self, program, line, *words):
        command = [self.bin / program, *shlex.split(line), *map(str, words)]
        return subprocess.run(command, env=self.env, cwd=self.directory, capture_output=True, text=True, check=False)

    def swif2(self, line, *words, code=0):
        return self.output("swif2", line, *words, code=code)

    def pipeline(self, line, *words):
        return self.output("pipeline", line, *words)

    def output(self, program, line, *words, code=0):
        result = self.run(program, line, *words)
        assert (result.returncode, result.stderr) == (code, ""), (result, self.log.read_text())
        return result.stdout

    def client(self):
        saved = json.loads((self.directory / "home/client.json").read_text())
        return Client(saved["url"], saved["token"])

    def configure(self, **keys):
        def toml(value):
            return (
                f"{{ {', '.join(f'{json.dumps(k)} = {json.dumps(v)}' for k, v in value.items())} }}"
                if isinstance(value, dict)
                else json.dumps(value)
            )

        lines = [f"[sites.{keys.pop('name')}]", *(f"{key} = {toml(value)}" for key, value in keys.items())]
        (self.directory / "sites.toml").write_text("\n".join(lines))
        result = self.run("swifsite", "configure sites.toml")
        assert result.returncode == 0, result

    def load(self, jobs, name="w"):
        (self.directory / "import.json").write_text(json.dumps({"name": name, "jobs": jobs}))
        self.swif2("import -file import.json")

    def jobs(self):
        return {job["job_name"]: job for job in json.loads(self.swif2("status w -jobs -display json"))["jobs"]}

    def states(self):
        return {name: job.get("job_attempt_problem", job["job_status"]) for name, job in self.jobs().items()}


def new_server(directory):
    """Not yet started, on the kind of database that the suite runs on."""
    with testbed.new_database() if os.environ.get("SWIF_TEST_DATABASE") == "mariadb" else nullcontext("") as url:
        server = Server(directory, url)
        yield server
        server.stop()
    assert "Traceback" not in server.log.read_text(), server.log.read_text()

"""A server that is not root, with the sudoers rule of docs/isolation.md."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from sites.batch.local.runner import start_time
from swifsite.client import Client
from tests import testbed
from tests.e2e.server import BIN, Server, eventually
from tests.testbed import make_directory

pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("slurm")]


@pytest.fixture(scope="module")
def as_server():
    """What runs a command as the server's user. If the code is closed to that user, it may open any file, no more."""
    if not (name := os.environ.get("TESTBED_SERVER_USER")):
        pytest.skip("needs a testbed with a server's user: run `testbed up` again")
    plain = ["setpriv", f"--reuid={name}", f"--regid={name}", "--init-groups"]
    probe = [sys.executable, "-Pc", "import psutil, sites"]
    if subprocess.run([*plain, *probe], capture_output=True, check=False).returncode == 0:
        return plain
    return [*plain, "--inh-caps=+dac_override", "--ambient-caps=+dac_override"]


@pytest.fixture
def top():
    with testbed.open_directory() as directory:
        yield directory


class Unprivileged(Server):
    def __init__(self, directory, as_server):
        super().__init__(make_directory(directory, os.environ["TESTBED_SERVER_USER"], 0o755))
        # As an administrator might make it: its files have to protect themselves.
        make_directory(directory / "home", os.environ["TESTBED_SERVER_USER"], 0o755)
        self.env["HOME"] = str(directory)
        self.command = [*as_server, BIN / "swifsite"]
        self.copy_tables()

    def spawn(self, *words):
        with self.log.open("a") as log:
            self.processes.append(subprocess.Popen([*self.command, *words], env=self.env, stderr=log, stdout=log))
        return self.processes[-1]

    def python(self, code):
        command = [*self.command, "shell", "-v0", "-c", code]
        result = subprocess.run(command, env=self.env, cwd="/", capture_output=True, text=True, check=False)
        assert result.returncode == 0, result
        return result.stdout


SET_UP = """
from sites.logins import sudo
from sites.models import Site
from swifsite.install import setup
from swifsite.accounts.models import Token, User
setup.install()
site = Site.objects.get()
site.root, site.cores, site.sudo_name, site.env = {root!r}, 8, "{{user}}", {{"SITE_TOKEN": "x"}}
site.save()
farm = {{"root": site.root + "/farm", "sudo_name": "{{user}}", "poll_interval": 0.5, "env": {env!r}}}
Site.objects.create(name="farm", batch="slurm", **farm)
for name in {names!r}:
    print(Token.issue(User.objects.create_user(name), "test"))
sudo.apply_rule()
"""


def test_jobs_run_as_their_owners_within_their_limits(top, as_server):
    names, server = testbed.unix_users(), Unprivileged(top / "server", as_server)
    root, out = make_directory(top / "swif", mode=0o1777), make_directory(top / "out", mode=0o1777)
    make_directory(root / "farm", mode=0o1777)
    tokens = server.python(SET_UP.format(root=str(root), names=names, env=testbed.site_env())).split()[-2:]
    alice, bob = (Client(f"http://{server.address}", token) for token in tokens)
    (source := make_directory(top / "alice", names[0]) / "in").write_text("data ")

    def job(name, command, **keys):
        return {"name": name, "command": command, "shell": "/bin/bash", **keys}

    def copy(name):
        files = {"inputs": [{"local": "in", "remote": str(source)}]}
        files["outputs"] = [{"local": "out", "remote": f"{source.parent}/{name}"}]
        return job(name, "cat in >out; id -un >>out", **files)

    def hide(name):
        return f"trap '' TERM; (setsid sleep 300 & echo $! >{out}/{name}); sleep 300"

    def progress():
        jobs = (job for person in (alice, bob) for each in person.workflows() for job in person.jobs(each))
        return {job["name"]: job["problem"] or job["progress"] for job in jobs}

    try:
        server.start()
        look = f"find {server.directory}/home -type f -readable -printf '%f ' >{out}/readable; env >{out}/env; exit 7"
        alice.create("farm", site="farm")
        alice.add_jobs("farm", [copy("on slurm")])
        alice.add_jobs("w", [copy("here"), job("looks", look), job("slow", hide("slow"), time_secs=3)], create=True)
        hungry = job("hungry", "for n in 1 2 3 4; do (x=$(printf %30000000s); sleep 300; :) & done; wait")
        sharing = job("sharing", "x=$(printf %20000000s); for n in {1..9}; do (sleep 1; :) & done; wait")
        limited = [each | {"ram_bytes": 110_000_000} for each in (hungry, sharing)]
        bob.add_jobs("w", [*limited, job("cancelled", hide("cancelled")), job("orphan", hide("orphan"))], create=True)
        bob.add_rule("w", problems=["SLURM_NODE_FAIL"], max_attempts=1)
        for person, workflow in [(alice, "farm"), (alice, "w"), (bob, "w")]:
            person.run(workflow)

        def pid(name):
            return int(eventually(lambda: (out / name).exists() and (out / name).read_text()))

        assert psutil.Process(pid("cancelled")).username() == names[1]
        # The hidden process has been adopted by the job's runner.
        orphan = psutil.Process(pid("orphan"))
        eventually(lambda: orphan.parent().username() == os.environ["TESTBED_SERVER_USER"])
        family = (runner := orphan.parent()).children(recursive=True)
        runner.kill()
        orphan.kill()
        expected = {"on slurm": "done", "here": "done", "looks": "SLURM_FAILED", "slow": "SLURM_TIMEOUT"}
        expected |= {"hungry": "SLURM_OUT_OF_MEMORY", "sharing": "done", "orphan": "SLURM_NODE_FAIL"}
        with suppress(AssertionError):
            eventually(lambda: progress().items() >= expected.items())
        assert progress() == expected | {"cancelled": "running"}
        bob.cancel("w")
        eventually(lambda: not any(map(start_time, [pid("cancelled"), pid("slow"), *(each.pid for each in family)])))
    finally:
        server.stop()
        # After a failure, jobs would run on.
        for runner in psutil.process_iter(["cmdline"]):
            if any(word.startswith(f"{server.directory}/home/local-") for word in runner.info["cmdline"] or ()):
                with suppress(psutil.Error):
                    runner.send_signal(signal.SIGUSR1)
    for name in ("here", "on slurm"):
        assert ((source.parent / name).owner(), (source.parent / name).read_text()) == (names[0], f"data {names[0]}\n")
    assert {name for name in (out / "readable").read_text().split() if not name.endswith(".lock")} == set()
    variables = dict(line.split("=", 1) for line in (out / "env").read_text().splitlines())
    assert (variables["USER"], variables["SITE_TOKEN"]) == (names[0], "x")
    assert not variables.keys() & {"SERVER_SECRET", "SWIF_HOME", "SWIF_DATABASE_URL", "SUDO_USER", "PYTHONPATH"}
    assert "Traceback" not in server.log.read_text()


SHELL = """
from sites.errors import SiteFault
from sites.shells.sudo import SudoShell
for name, line, timeout in {cases!r}:
    try:
        print(SudoShell({{}}, name).ask("", [line], timeout))
    except SiteFault as fault:
        print(fault)
"""


def test_the_shell_stops_a_slow_script_leaves_a_detached_one_and_passes_on_a_refusal(top, as_server):
    name, out = testbed.unix_users()[0], make_directory(top / "out", mode=0o1777)
    detach = f"setsid -f bash -c 'until [ -e {out}/go ]; do sleep 0.05; done; id -un >{out}/late' <&- &>/dev/null"
    cases = [(name, detach, 60), (name, f"sleep 300 & echo $! >{out}/pid; wait", 2), ("daemon", "true", 60)]
    code = SHELL.format(cases=cases)
    result = subprocess.run([*as_server, sys.executable, "-Pc", code], capture_output=True, text=True, check=True)
    (out / "go").touch()
    refusal = "sudo to daemon failed: sudo: a password is required"
    assert result.stdout.splitlines() == ["[]", "no answer within 2 s", refusal]
    eventually(lambda: not start_time(int((out / "pid").read_text())))
    assert eventually(lambda: (out / "late").exists() and (out / "late").read_text()) == f"{name}\n"

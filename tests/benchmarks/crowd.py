"""One user's small job on a crowded server, beside each of the things that could stall it. It needs the testbed."""

import itertools
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import psutil

from swifsite.client import Client
from tests import testbed
from tests.benchmarks import streams
from tests.benchmarks.engine import processor_seconds
from tests.benchmarks.timing import report, timed
from tests.e2e.server import Server, eventually
from tests.standins import instant
from tests.standins.frozen import Frozen

ACCOUNTS, WORKFLOWS, HUNG_SITES, LOGINS_AT_EACH = 2000, 5000, 20, 6
PLACES = 300
SUBSTREAMS = 100_000
HEALTHY_WITHIN = 15


def run(other_server):
    if not testbed.is_up():
        print("  the crowded server needs the testbed")
        return
    database = testbed.new_database() if other_server.env["SWIF_DATABASE_URL"] else nullcontext("")
    with testbed.open_directory() as top, database as url:
        (top / "server").mkdir()
        server = Server(top / "server", url)
        server.env["PYTHONPATH"] = instant.install(top / "plug-ins")
        crowd = Crowd(server, top)
        try:
            crowd.measure()
        finally:
            crowd.end_hanging()
            server.stop()


class Crowd:
    def __init__(self, server, top):
        self.server, self.top = server, top
        self.crowd_name, self.small_name = testbed.unix_users()
        self.home = testbed.make_directory(top / "small", self.small_name)
        (self.home / "in").write_text("input\n")
        self.frozen = Frozen(top / "cold")
        self.frozen.directory.chmod(0o777)
        self.hanging = top / "hanging"
        self.numbers, self.alone = itertools.count(), []

    def measure(self):
        self.set_up_sites()
        self.server.start()
        self.small = self.add_small_user()
        self.alone = [self.small_job() for _ in range(6)][1:]
        self.server.stop()
        sizes = map(str, (ACCOUNTS, WORKFLOWS, HUNG_SITES, LOGINS_AT_EACH))
        subprocess.run(
            [sys.executable, "-m", "tests.benchmarks.crowd_fill", self.crowd_name, *sizes],
            env=self.server.env,
            check=True,
        )
        print(f"  {ACCOUNTS:,} accounts and logins, {WORKFLOWS:,} running workflows and {HUNG_SITES} hung sites")
        self.server.start()
        self.beside("1,000 of those starting, and 420 logins submitting", self.wait_for_the_crowd)
        self.beside("workflows that wait for a full site, and hung sites", lambda: time.sleep(15))
        self.cost_at_rest()
        self.server.kill()
        report("healthy after kill -9 and a restart", [timed(self.server.start)], "", [], HEALTHY_WITHIN)
        self.beside("that restart", lambda: time.sleep(10))
        self.beside("500 streams whose pattern takes too long", self.slow_expressions)
        self.beside("a workflow whose analysis raises", lambda: self.break_workflows(1))
        self.beside("100 such workflows at once", lambda: self.break_workflows(100))
        self.beside("its own user's output to a frozen directory", self.freeze)
        self.beside(f"a fan-out of {SUBSTREAMS:,}", self.fan_out)
        self.beside("its rollback", self.roll_back)
        restarts = self.server.log.read_text().count("restarting it")
        print(f"  the watchdog restarted the workers {restarts} times", flush=True)

    def set_up_sites(self):
        (programs := self.top / "hung-bin").mkdir()
        self.hanging.touch()
        for name in ("sbatch", "squeue", "scancel", "sacct", "scontrol"):
            (programs / name).write_text(f"#!/bin/bash\nwhile [[ -e {self.hanging} ]]; do sleep 5; done; exit 1\n")
            (programs / name).chmod(0o755)
        roots = testbed.make_directory(self.top / "roots", self.crowd_name)
        self.server.configure(name="near", batch="local", root=f"{self.home}/{{user}}", env=self.frozen.env)
        self.server.configure(name="farm", batch="queueing", root=f"{roots}/{{user}}", max_active=PLACES)
        path = testbed.site_env(programs)
        tables = (
            f'[sites.hung{n}]\nbatch = "slurm"\nroot = "{roots}/{{user}}-{n}"\n'
            f'env = {{ PATH = "{path["PATH"]}", SLURM_CONF = "{path["SLURM_CONF"]}" }}\n'
            for n in range(HUNG_SITES)
        )
        (self.server.directory / "hung.toml").write_text("".join(tables))
        self.server.output("swifsite", "configure hung.toml")

    def end_hanging(self):
        self.hanging.unlink(missing_ok=True)
        self.frozen.thaw()

    def add_small_user(self):
        self.server.output("swifsite", "add-user small")
        token = self.server.output("swifsite", "token small").strip()
        self.server.client().add_login("near", self.small_name, user="small", method="sudo")
        return Client(f"http://{self.server.address}", token)

    def small_job(self, destination=None):
        """It has an input and an output. Returns the seconds from `run` until its workflow is finished."""
        name = f"small-{next(self.numbers)}"
        workflow = self.small.create(name, site="near")
        files = {
            "inputs": [{"local": "in", "remote": f"{self.home}/in"}],
            "outputs": [{"local": "out", "remote": f"{destination or self.home}/{name}.out"}],
        }
        self.small.add_job(name, "cat in > out", **files)
        started = time.perf_counter()
        self.small.run(workflow)
        if not destination:
            eventually_done = self.small.wait(workflow, timeout=120)
            assert (self.home / f"{name}.out").exists(), eventually_done
        return time.perf_counter() - started

    def beside(self, what, work):
        with ThreadPoolExecutor() as pool:
            other, times = pool.submit(timed, work), []
            while not other.done():
                times.append(self.small_job())
                time.sleep(1)
        report(f"a small job beside {what} ({other.result():.3g} s)", times, "alone", self.alone, None)
        most = 2 * statistics.median(self.alone) + 2
        print(f"    target {most:.2g} s for the slowest: {'met' if max(times) <= most else 'MISSED'}", flush=True)

    def metric(self, name):
        lines = self.server.get("/metrics")[1].splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))

    def wait_for_the_crowd(self):
        while self.metric('swif_jobs{progress="queued"}') < PLACES or self.metric('swif_queue_depth{queue="tasks_') > 9:
            time.sleep(10)

    def cost_at_rest(self):
        before = processor_seconds(process := psutil.Process(self.server.process.pid))
        time.sleep(20)
        print(f"  the server meanwhile: {(processor_seconds(process) - before) / 20:.0%} of a core", flush=True)

    def slow_expressions(self):
        streams.slow_expressions(self.server, "Slow")
        time.sleep(15)
        self.server.swif2("pause Slow")

    def break_workflows(self, count):
        script = (
            "from workflows import models\nfrom workflows.state import wakeups\n"
            "ids = list(models.Workflow.objects.filter(name__startswith='w-').values_list('id', flat=True))\n"
            f"ids = sorted(ids)[-{count}:]\n"
            "models.Summary.objects.filter(workflow_id__in=ids).update(other_sites=7)\n"
            "wakeups.wake_analysis(models.Workflow.objects.filter(id__in=ids))"
        )
        self.server.output("swifsite", "shell -v 0 -c", script)
        time.sleep(12)
        eventually(lambda: self.metric('swif_loop_failing{loop="analysis"') == count)

    def freeze(self):
        self.frozen.freeze()
        self.small_job(self.frozen.directory)
        time.sleep(12)

    def fan_out(self):
        streams.create(self.server, "Wide", streams.CREATORS["a job"], SUBSTREAMS)

    def roll_back(self):
        self.server.swif2("pause Wide")
        self.server.pipeline("rollbackStream Wide[0]")

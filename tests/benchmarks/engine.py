"""What the engine itself costs: whole life cycles, and an idle server."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from tests.benchmarks.slurm import run_and_wait
from tests.benchmarks.timing import timed

JOBS = int(os.environ.get("SWIF_BENCH_CYCLES", "20000"))
TARGET = 1000
IDLE_SECONDS = 120
# The files of an attempt and of its wrapper, made and removed as quickly as a shell can.
FILES_ALONE = """mkdir -p $(seq -f %g/1/.swif/bin $1)
for ((n = 1; n <= $1; n++)); do
    for name in name command swif2 bin/swif2 run start end manifest began ended; do echo > $n/1/.swif/$name; done
done
rm -r -- *"""


def files_alone(directory):
    directory.mkdir()
    for _ in range(JOBS // 500):
        subprocess.run(["bash", "-ec", FILES_ALONE, "files", "500"], cwd=directory, check=True)


def cycles(server, name, jobs):
    """Returns the figures as text, and the rate. The processor time is the whole machine's, as movers are detached."""
    server.load(jobs, name)
    before = psutil.cpu_times()
    rate = len(jobs) / timed(run_and_wait, server, name)
    after = psutil.cpu_times()
    seconds = after.user + after.system - before.user - before.system
    return f"{rate:.0f} jobs/s, and {1000 * seconds / len(jobs):.1f} ms of processor time for each", rate


def life_cycles(server):
    server.configure(name="instant", batch="instant", root=str(server.directory / "instant"))
    job = {"site": "instant", "command": "true"}
    figures, rate = cycles(server, "cycles", [job] * JOBS)
    print(f"  {JOBS:,} whole life cycles, on a batch system that answers at once: {figures}")
    print(f"    target {TARGET:,} jobs/s: {'met' if rate >= TARGET else 'MISSED'}")
    rate = JOBS / timed(files_alone, server.directory / "files")
    print(f"    a shell that only makes and removes their files: {rate:.0f} jobs/s", flush=True)
    delivered = server.directory / "delivered"
    jobs = [job | {"outputs": [{"local": "out", "remote": f"{delivered}/{n}"}]} for n in range(JOBS // 4)]
    figures, _ = cycles(server, "cycles-with-outputs", jobs)
    assert [path.read_text() for path in delivered.iterdir()] == ["made\n"] * len(jobs)
    print(f"  {len(jobs):,} such life cycles with one small output each: {figures}", flush=True)


def processor_seconds(process):
    """With its descendants, and those that they have waited for."""
    total = 0
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += sum(member.cpu_times()[:4])
    return total


def idle(server):
    asking = "import sqlite3, time\nwhile sqlite3.connect('').execute('SELECT 1'): time.sleep(0.2)"
    with subprocess.Popen([sys.executable, "-c", asking]) as bare:
        time.sleep(30)
        watched = [psutil.Process(server.process.pid), psutil.Process(bare.pid)]
        before = [processor_seconds(each) for each in watched]
        time.sleep(IDLE_SECONDS)
        ours, theirs = (
            100 * (processor_seconds(it) - was) / IDLE_SECONDS for it, was in zip(watched, before, strict=True)
        )
        bare.kill()
    print(f"  an idle server, all of its processes for {IDLE_SECONDS} s: {ours:.1f}% of a core")
    print(f"    target 3%: {'met' if ours < 3 else 'MISSED'}")
    print(f"    Python that asks SQLite a question five times a second: {theirs:.2f}%", flush=True)

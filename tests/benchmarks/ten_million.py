"""Ten million jobs in a workflow, beside a million. SWIF_BENCH_HUGE gives another size, with a tenth as its baseline.

Each size has a server and a database of its own. One import gives its rate, and the workflow for all that follows.
"""

import os
import sqlite3
import tempfile
import time
from contextlib import closing, contextmanager, nullcontext
from itertools import count

from tests import testbed
from tests.benchmarks import million, passes
from tests.benchmarks.million import every, verdict
from tests.benchmarks.timing import timed
from tests.e2e.server import Server

JOBS = int(os.environ.get("SWIF_BENCH_HUGE", "10000000"))
FEWER = JOBS // 10
COMMANDS = ["status", "diagnose", "problems", "run -max-concurrent 0", "pause -now", "cancel", "cancel -delete"]
PURGE_SECONDS = 10


def write(path, jobs):
    """The same bytes as `million.write`, in a tenth of its time."""
    with path.open("w") as file:
        file.write('{"jobs": [')
        file.writelines(
            f'{"," * bool(n)}{{"name": "fit_{n}", "command": ["fit --part {n}"],'
            f' "inputs": [{{"local": "in.dat", "remote": "/data/raw/run{n // 100}/part{n}.dat"}}],'
            f' "outputs": [{{"local": "out.root", "remote": "/data/fits/run{n // 100}/part{n}.root"}}],'
            f' "tags": [{{"name": "run", "value": "{n // 100}"}}, {{"name": "kind", "value": "{n % 3}"}}]}}'
            for n in range(jobs)
        )
        file.write('], "name": "unnamed"}')


@contextmanager
def another(server):
    database = testbed.new_database() if server.env["SWIF_DATABASE_URL"] else nullcontext("")
    with tempfile.TemporaryDirectory() as directory, database as url:
        other = Server(directory, url)
        other.env["PYTHONPATH"] = server.env["PYTHONPATH"]
        try:
            yield other.start()
        finally:
            other.stop()


def ask(server, query):
    """The API shows neither a workflow that is being imported nor one that is being removed."""
    if url := server.env["SWIF_DATABASE_URL"]:
        return int(testbed.ask(url, f"SELECT COALESCE(({query}), 0)"))
    with closing(sqlite3.connect(server.directory / "home/swif.sqlite3")) as database:
        return database.execute(query).fetchone()[0] or 0


def progress(server):
    """Returns what prints the rate whenever another tenth of the large workflow is stored."""
    marks = count(FEWER, FEWER)
    mark, last = next(marks), None

    def look():
        nonlocal mark, last
        stored, now = ask(server, "SELECT MAX(jobs) FROM workflows_summary"), time.perf_counter()
        if not stored:
            last = stored, now
        elif last and stored >= mark:
            print(
                f"    {stored:,} are stored; the latest at {(stored - last[0]) / (now - last[1]):,.0f} jobs/s",
                flush=True,
            )
            mark, last = next(each for each in marks if each > stored), (stored, now)

    return look


def measure(server, jobs):
    name, file = passes.name_of("imported", jobs), server.directory / "jobs.json"
    write(file, jobs)
    print(f"  swif2 import of {jobs:,} jobs ({file.stat().st_size / 10**6:,.0f} MB)", flush=True)
    with every(1, progress(server)):
        seconds, *memory = million.watched(server, "import", "-file", file, "-workflow", name)
    file.unlink()
    assert server.client().workflow(name)["jobs"] == jobs
    print(
        f"    {seconds:,.0f} s, {jobs / seconds:,.0f} jobs/s; client {memory[0]:.0f} MB, server {memory[1]:.0f} MB",
        flush=True,
    )

    server.stop()
    loops = passes.in_home(server.env, server.directory, "imported", jobs)
    print(
        "    each loop's pass, in ms: " + "; ".join(f"{loop} {1000 * took:.1f}" for loop, took in loops.items()),
        flush=True,
    )

    server.start()
    times = {
        line: timed(server.swif2, command, name, *flags) for line in COMMANDS for command, *flags in [line.split()]
    }
    print("    in ms: " + "; ".join(f"swif2 {line} {1000 * took:.0f}" for line, took in times.items()))
    first = "SELECT MIN(id) FROM workflows_job"
    before = ask(server, first)
    time.sleep(PURGE_SECONDS)
    print(f"    in the next {PURGE_SECONDS} s, {ask(server, first) - before:,} of its jobs are removed", flush=True)
    return jobs / seconds, max(memory), loops


def run(server):
    ours, theirs = server.directory / "ours.json", server.directory / "theirs.json"
    write(ours, million.FEW)
    million.write(theirs, million.FEW)
    assert ours.read_bytes() == theirs.read_bytes()
    figures = []
    for jobs in (FEWER, JOBS):
        with another(server) as other:
            figures.append(measure(other, jobs))
    (base_rate, rate), (base_memory, memory), (base_loops, loops) = zip(*figures, strict=True)
    print(f"  {JOBS:,} jobs, beside {FEWER:,}:")
    print(
        f"    swif2 import: {rate:,.0f} and {base_rate:,.0f} jobs/s, so {base_rate / rate:.2f} times as long for a job;"
    )
    print(f"      target 1.3: {verdict(base_rate / rate <= 1.3)}")
    print(f"    the largest process: {memory:.0f} and {base_memory:.0f} MB;")
    print(f"      target, flat memory (under 50 MB more): {verdict(memory < base_memory + 50)}")
    ratio, loop = max((loops[loop] / base_loops[loop], loop) for loop in base_loops)
    print(
        f"    a loop's pass: at most {ratio:.2f} times as long, for {loop}; target 2: {verdict(ratio <= 2)}", flush=True
    )

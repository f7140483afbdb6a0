"""Jobs through Swif on the testbed's Slurm, beside the same jobs given to sbatch by a shell script."""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests import testbed
from tests.benchmarks.timing import compare, timed
from tests.e2e.server import eventually

JOBS = int(os.environ.get("SWIF_BENCH_SLURM_JOBS", "1000"))
RUNS = int(os.environ.get("SWIF_BENCH_RUNS", "3"))
CHAIN = 10
CHAIN_RUNS = int(os.environ.get("SWIF_BENCH_RUNS", "5"))
LONG_JOBS = 500
POLL_INTERVAL = 5
WATCHED_SECONDS = 60

LOOP = 'for ((n = 0; n < $1; n++)); do sbatch --quiet -J bare --wrap "echo $n > $n"; done'
AFTEROK = """for ((n = 0; n < $1; n++)); do
    id=$(sbatch --parsable -J bare ${id:+--dependency=afterok:$id} --wrap true)
done"""
ONE_BY_ONE = """for ((n = 0; n < $1; n++)); do
    sbatch --quiet -J bare --wrap true
    while [[ $(squeue --noheader --name bare) ]]; do sleep $2; done
done"""
WAIT = "while [[ $(squeue --noheader --name bare) ]]; do sleep $2; done"


def on_slurm(benchmark):
    def run(server):
        if not testbed.is_up():
            print(f"  {benchmark.__name__} on Slurm: left out, for want of tests/testbed/testbed")
            return
        benchmark(server)

    return run


def add_site(server, name, env=None, **keys):
    env = testbed.site_env() | (env or {})
    server.configure(name=name, batch="slurm", root=str(server.directory / name), env=env, **keys)


def bare(script, jobs, directory, pause):
    subprocess.run(["bash", "-ec", f"{script}\n{WAIT}", "bare", str(jobs), str(pause)], cwd=directory, check=True)


def run_and_wait(server, name):
    server.swif2("run", name)
    server.swif2("wait", name)


@on_slurm
def throughput(server):
    add_site(server, "many")
    ours, theirs = [], []
    for run in range(RUNS):
        there, here = (Path(tempfile.mkdtemp(dir=server.directory)) for _ in range(2))
        theirs.append(timed(bare, LOOP, JOBS, there, 0.25))
        jobs = [
            {"site": "many", "command": f"echo {n} > out", "outputs": [{"local": "out", "remote": f"{here}/{n}"}]}
            for n in range(JOBS)
        ]
        server.load(jobs, name := f"many-{run}")
        ours.append(timed(run_and_wait, server, name))
        assert all((each / str(n)).read_text() == f"{n}\n" for each in (there, here) for n in range(JOBS))
    compare(f"{JOBS:,} jobs on Slurm, each with an output", ours, "a bare sbatch loop", theirs, 1.5)


@on_slurm
def chain(server):
    add_site(server, "chained")
    ours, theirs, one_by_one = [], [], []
    for run in range(CHAIN_RUNS):
        theirs.append(timed(bare, AFTEROK, CHAIN, tempfile.mkdtemp(dir=server.directory), 0.05))
        jobs = [
            {"site": "chained", "name": f"j{n}", "command": "true", "antecedents": [f"j{n - 1}"] if n else []}
            for n in range(CHAIN)
        ]
        server.load(jobs, name := f"chained-{run}")
        ours.append(timed(run_and_wait, server, name))
        one_by_one.append(timed(bare, ONE_BY_ONE, CHAIN, tempfile.mkdtemp(dir=server.directory), 0.05))
    compare(f"a chain of {CHAIN} on Slurm", ours, "Slurm's own afterok chain", theirs, 1.2)
    floor = statistics.median(one_by_one)
    print(f"    a shell that submits each as soon as the last has ended: {floor:.3g} s", flush=True)


@on_slurm
def queries(server):
    """Each of Slurm's commands is given a front that notes the call."""
    fronts, calls = server.directory / "fronts", server.directory / "calls"
    fronts.mkdir()
    for name in ("squeue", "sacct", "scontrol", "sinfo", "sstat"):
        (fronts / name).write_text(f'#!/bin/sh\necho {name} >> {calls}\nexec {shutil.which(name)} "$@"\n')
        (fronts / name).chmod(0o755)
    add_site(server, "watched", testbed.site_env(fronts), poll_interval=POLL_INTERVAL)
    server.load([{"site": "watched", "command": "sleep 1000"}] * LONG_JOBS, "long")
    server.swif2("run long")
    eventually(lambda: len(testbed.batch_jobs(server.directory / "watched")) == LONG_JOBS, 300)
    calls.write_text("")
    time.sleep(WATCHED_SECONDS)
    counts = Counter(calls.read_text().split())
    server.swif2("abandon-jobs long -all")
    most = WATCHED_SECONDS // POLL_INTERVAL + 1
    print(f"  Slurm queries in {WATCHED_SECONDS} s, with {LONG_JOBS} long jobs there: {dict(counts)}")
    print(f"    target {most}, one for each poll interval: {'met' if counts.total() <= most else 'MISSED'}")
    eventually(lambda: not testbed.slurm("squeue", "--noheader"), 120)

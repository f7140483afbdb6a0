"""Short jobs in bundles on the testbed's Slurm, beside a bare sbatch loop and two ways of packing them by hand."""

import os
import shlex
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

from tests import testbed
from tests.benchmarks import slurm
from tests.benchmarks.slurm import CHAIN, JOBS, add_site, bare, on_slurm
from tests.benchmarks.timing import compare, timed
from tests.e2e.server import eventually

# A Python that has the package hyperqueue.
HYPERQUEUE = os.environ.get("SWIF_BENCH_HYPERQUEUE")
IN_HYPERQUEUE = """
import os, sys
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

with LocalCluster(worker_config=WorkerConfig(cores=4)) as cluster:
    client, job = cluster.client(), Job()
    for n in range(int(sys.argv[1])):
        job.program(["sh", "-c", f"echo {n} > {n}"], cwd=os.getcwd())
    client.wait_for_jobs([client.submit(job)])
"""
# HyperQueue listens on every address, so it is given a network of its own.
ON_LOOPBACK = "unshare --net --uts sh -c 'ip link set lo up && hostname localhost && exec \"$@\"' sh"
XARGS = "seq 0 $(({jobs} - 1)) | xargs -P4 -n1 sh -c 'echo $0 > $0'"


def in_one_allocation(command):
    return f"sbatch --quiet -J bare -c 4 --wrap {shlex.quote(command)}"


def run_in_bundles(server, name):
    server.swif2("run", name, "-bundle", "30min")
    server.swif2("wait", name)


def is_empty():
    return not testbed.slurm("squeue", "--noheader")


def has_outputs(directory):
    return all((directory / str(n)).read_text() == f"{n}\n" for n in range(JOBS))


@on_slurm
def throughput(server):
    add_site(server, "bundled")
    others = {"xargs -P4 in one allocation": in_one_allocation(XARGS.format(jobs=JOBS))}
    if HYPERQUEUE:
        program = f"{ON_LOOPBACK} {shlex.join([HYPERQUEUE, '-c', IN_HYPERQUEUE, str(JOBS)])}"
        others["HyperQueue in one allocation, from cold"] = in_one_allocation(program)
    ours, loop, packed = [], [], defaultdict(list)
    for run in range(slurm.RUNS):
        for name, script in {"": slurm.LOOP, **others}.items():
            there = Path(tempfile.mkdtemp(dir=server.directory))
            (packed[name] if name else loop).append(timed(bare, script, JOBS, there, 0.05 if name else 0.25))
            assert has_outputs(there)
        here = Path(tempfile.mkdtemp(dir=server.directory))
        jobs = [
            {"site": "bundled", "command": f"echo {n} > out", "outputs": [{"local": "out", "remote": f"{here}/{n}"}]}
            for n in range(JOBS)
        ]
        server.load(jobs, name := f"bundled-{run}")
        ours.append(timed(run_in_bundles, server, name))
        assert has_outputs(here)
        eventually(is_empty)
    compare(f"{JOBS:,} jobs in bundles, each with an output", ours, "a bare sbatch loop", loop, 0.25)
    for name, times in packed.items():
        seconds = statistics.median(times)
        print(f"    {name}: {seconds:.3g} s, which is {seconds / statistics.median(loop):.2f} of the loop", flush=True)
    if not HYPERQUEUE:
        print("    HyperQueue: left out, for want of SWIF_BENCH_HYPERQUEUE")


@on_slurm
def chain(server):
    add_site(server, "bundled")
    ours, theirs = [], []
    for run in range(slurm.CHAIN_RUNS):
        theirs.append(timed(bare, slurm.AFTEROK, CHAIN, tempfile.mkdtemp(dir=server.directory), 0.05))
        jobs = [
            {"site": "bundled", "name": f"j{n}", "command": "true", "antecedents": [f"j{n - 1}"] if n else []}
            for n in range(CHAIN)
        ]
        server.load(jobs, name := f"bundled-chain-{run}")
        ours.append(timed(run_in_bundles, server, name))
        eventually(is_empty)
    compare(f"a chain of {CHAIN} in bundles", ours, "Slurm's own afterok chain", theirs, 0.5)

"""`make bench`: each figure beside its baseline from the same run. docs/benchmarks.md gives the method."""

import os
import subprocess
import sys
import tempfile
from contextlib import nullcontext

from tests import testbed
from tests.benchmarks import (
    bundles,
    catalog,
    condor,
    crowd,
    engine,
    million,
    passes,
    scatter,
    slurm,
    streams,
    tape,
    ten_million,
)
from tests.benchmarks.timing import report, timed
from tests.e2e.server import Server
from tests.standins import instant

CHAIN = 10


def add_job(server):
    server.swif2("create adding")
    line = "add-job adding -ram 1GB -time 1h -tag run 7 -input in /data/in -output out /data/out true"
    times = [timed(server.swif2, line) for _ in range(50)]
    bare = [timed(subprocess.run, [sys.executable, "-c", "import json, socket"]) for _ in range(50)]
    report("swif2 add-job, whole process", times, "Python that only imports json and socket", bare, 100, "ms")


def chain(server, label, with_files):
    def run_and_wait(name):
        server.swif2("run", name)
        server.swif2("wait", name)

    times = []
    (server.directory / "link0").write_text("start\n")
    for run in range(5):
        jobs = [{"name": f"j{n}", "command": "true", "antecedents": [f"j{n - 1}"] if n else []} for n in range(CHAIN)]
        for n, job in enumerate(jobs if with_files else ()):
            job["command"] = f"(cat in; echo {run}) > out"
            job["inputs"] = [{"local": "in", "remote": f"link{n}"}]
            job["outputs"] = [{"local": "out", "remote": f"link{n + 1}"}]
        server.load(jobs, name := f"chain-{with_files}-{run}")
        times.append(timed(run_and_wait, name))
    bare = [timed(subprocess.run, ["bash", "-c", "bash -c true;" * CHAIN]) for _ in range(5)]
    report(
        f"a chain of {CHAIN} on local, {label}",
        times,
        f"{CHAIN} shells, one after another",
        bare,
        None if with_files else 1,
    )


def chains(server):
    chain(server, "no files", with_files=False)
    chain(server, "each reading the last one's output", with_files=True)


BENCHMARKS = {
    "idle": engine.idle,
    "add-job": add_job,
    "life-cycles": engine.life_cycles,
    "passes": passes.run,
    "retry": passes.retry,
    # Before thousands of ended jobs fill squeue's listing.
    "slurm-chain": slurm.chain,
    "bundles-chain": bundles.chain,
    "bundles": bundles.throughput,
    "slurm": slurm.throughput,
    "slurm-queries": slurm.queries,
    "chains": chains,
    "tape": tape.run,
    "fan-out": streams.fan_out,
    "fan-in": streams.fan_in,
    "crowd": crowd.run,
    "catalog": catalog.run,
    "condor": condor.run,
    "scatter": scatter.run,
    "million-import": million.importing,
    "million-antecedents": million.antecedents,
    "million-files": million.linked_by_files,
    "million-done": million.mostly_done,
    "ten-million": ten_million.run,
}


def main(names):
    databases = {"SQLite": lambda: nullcontext("")} | ({"MariaDB": testbed.new_database} if testbed.is_up() else {})
    for name, database in databases.items():
        if os.environ.get("SWIF_BENCH_DATABASE", name).lower() != name.lower():
            continue
        print(f"{name}, {len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f}")
        with tempfile.TemporaryDirectory() as directory, database() as url:
            server = Server(directory, url)
            server.env["PYTHONPATH"] = instant.install(server.directory / "plug-ins")
            try:
                server.start()
                for benchmark in names or BENCHMARKS:
                    BENCHMARKS[benchmark](server)
            finally:
                server.stop()


if __name__ == "__main__":
    main(sys.argv[1:])

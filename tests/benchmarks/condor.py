"""Short jobs through Swif, beside the same commands through a bare condor_submit, on the same two pilots."""

import os
import statistics
import time
from functools import partial

from tests import testbed
from tests.benchmarks.timing import report, timed
from tests.testbed import condor

JOBS = 1000
RUNS = 3
TARGET = 1.3
COMMON = """transfer_executable = false
should_transfer_files = NO
request_memory = 512
log = {directory}/log
queue {jobs}"""
# What a job is to Swif: a line for a shell, with its two logs kept.
SAME_JOBS = """executable = /bin/bash
arguments = {directory}/script $(ProcId)
output = {directory}/out.$(ProcId)
error = {directory}/err.$(ProcId)
"""
LEAST = """executable = /usr/bin/touch
arguments = {directory}/$(ProcId)
"""


def bare(description, directory):
    (directory / "script").write_text(f"touch {directory}/$1\n")
    condor.as_user("condor_submit", "-terse", "-", stdin=(description + COMMON).format(directory=directory, jobs=JOBS))
    condor.as_user("condor_wait", f"{directory}/log")


def through_swif(server, directory):
    name = f"condor-{directory.name}"
    server.load([{"site": "pilots", "command": f"touch {directory}/{n}"} for n in range(JOBS)], name)
    server.swif2("run", name)
    server.swif2("wait", name)


def free_slots():
    """So that neither finds the slots that the other has claimed."""
    while condor.as_user("condor_status", "-constraint", "NumDynamicSlots > 0", "-af", "Name"):
        time.sleep(0.5)


def run(server):
    if not condor.is_up():
        print("  short jobs on HTCondor: left out, for want of tests/testbed/testbed-condor")
        return
    ways = {"bare": partial(bare, SAME_JOBS), "swif": partial(through_swif, server), "least": partial(bare, LEAST)}
    user, times = os.environ["TESTBED_SSH_USER"], {name: [] for name in ways}
    with testbed.open_directory() as top, condor.pilot(), condor.pilot():
        ssh = {key: os.environ[f"TESTBED_SSH_{key.upper()}"] for key in ("host", "user", "key", "known_hosts")}
        root, port = str(testbed.make_directory(top / "swif", user)), int(os.environ["TESTBED_SSH_PORT"])
        server.configure(name="pilots", batch="htcondor", root=root, env=condor.site_env(), port=port, **ssh)
        for number in range(RUNS):
            for name, way in ways.items():
                free_slots()
                directory = testbed.make_directory(top / f"{name}{number}", user)
                times[name].append(timed(way, directory))
                assert len(list(directory.glob("[0-9]*"))) == JOBS
                print(f"  {name}: {times[name][-1]:.3g} s, load {os.getloadavg()[0]:.1f}", flush=True)
    report(f"{JOBS:,} short jobs on HTCondor, over ssh", times["swif"], "a bare condor_submit", times["bare"], None)
    swif, same, least = (statistics.median(times[name]) for name in ("swif", "bare", "least"))
    print(f"    {swif / same:.2f} times as long; target {TARGET}: {'met' if swif / same <= TARGET else 'MISSED'}")
    print(f"    the program alone, with no shell and no logs: {least:.3g} s; {swif / least:.2f} times as long")

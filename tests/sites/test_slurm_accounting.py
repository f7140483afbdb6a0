"""The testbed's real sacct, scontrol and scancel, where squeue shows nothing or may not be asked."""

import os
import re

import pytest
from django.utils import timezone

from sites.batch import Handle, Request
from sites.batch.slurm import Slurm
from sites.models import Site
from sites.shells.local import LocalShell
from tests.e2e.server import eventually
from tests.testbed import site_env, slurm

pytestmark = [pytest.mark.slurm, pytest.mark.every_slurm, pytest.mark.xdist_group("slurm")]

LISTINGS = r"REQUEST_JOB_(?:USER_)?INFO\b.*?count:\s*(\d+)"


@pytest.mark.parametrize("cluster", ["", "testbed"])
def test_a_hidden_job_is_alive_can_be_cancelled_and_has_its_end_read(tmp_path, cluster):
    (tmp_path / "squeue").write_text("#!/bin/sh\n")
    (tmp_path / "squeue").chmod(0o755)
    (tmp_path / "fails").write_text("#!/bin/sh\nexit 3\n")
    (tmp_path / "waits").write_text("#!/bin/sh\nsleep 600\n")
    system = Slurm(Site(cluster=cluster), LocalShell(site_env(tmp_path)))
    requests = [Request(name, str(tmp_path), f"{tmp_path}/{name}", f"{tmp_path}/log") for name in ("fails", "waits")]
    handles = [Handle(name, it.batch_id, timezone.now(), str(tmp_path)) for name, it in system.submit(requests).items()]

    def states():
        return [(report.state, report.exit_code if report.name == "fails" else None) for report in system.poll(handles)]

    try:
        eventually(lambda: states() == [("FAILED", 3), ("RUNNING", None)])
    finally:
        system.cancel(handles[1:])
    eventually(lambda: states() == [("FAILED", 3), ("CANCELLED", None)])


def test_a_job_is_cancelled_with_no_query_but_not_under_another_name(tmp_path):
    batch_id = slurm("sbatch", "--parsable", "--hold", "-J", "mine", "-o/dev/null", "--wrap=true").strip()
    system = Slurm(Site(), LocalShell(site_env()))
    try:
        states = []
        for name in ("earlier", "mine"):
            before = re.findall(LISTINGS, slurm("sdiag"))
            system.cancel([Handle(name, batch_id, timezone.now())])
            assert re.findall(LISTINGS, slurm("sdiag")) == before
            states.append(slurm("squeue", "-h", "-t", "all", "-j", batch_id, "-o", "%T").strip())
    finally:
        slurm("scancel", batch_id)
    assert states == ["PENDING", "CANCELLED" if os.environ["TESTBED_SLURM"] >= "24.05" else "PENDING"]

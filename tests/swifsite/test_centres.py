"""The settings in docs/centres, against what each centre's documentation says of sbatch."""

import io

import pytest
from django.core.management import call_command

from sites.batch import Accepted, Refused, Request
from sites.batch.slurm import Slurm
from sites.models import Site
from sites.shells.local import LocalShell
from sites.shells.ssh import keys
from tests.manual import CHECKOUT

pytestmark = pytest.mark.once

FRONTIER = ["--nodes=1", "--account=lab", "--time=60"]
# The site, the arguments that it must get, and the options that it refuses or that its guide says to avoid.
CENTRES = {
    "jlab": ("jlab/enp", ["--partition=production", "--gres=disk:1024"], []),
    "nersc-perlmutter": ("nersc/perlmutter", ["--constraint=cpu", "--qos=shared", "--time=60"], []),
    "slac-s3df": ("slac/s3df", ["--partition=milano", "--account=lab"], []),
    "olcf-frontier": ("olcf/frontier", FRONTIER, []),
    "olcf-frontier-dtn": (
        "olcf/frontier",
        [*FRONTIER, "--clusters=frontier", "--export=NONE", "--threads-per-core=1"],
        [],
    ),
    "tacc-stampede3": (
        "tacc/stampede3",
        ["--partition=skx", "--nodes=1", "--ntasks=1", "--time=60"],
        ["--mem", "--gres", "--gpus-per-task", "--export"],
    ),
}


@pytest.mark.parametrize("file", sorted((CHECKOUT / "docs/centres").iterdir()), ids=lambda file: file.stem)
def test_a_plain_job_gets_what_the_centre_requires(file, owner, tmp_path, monkeypatch):
    name, required, refused = CENTRES[file.stem]
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh/s3df").mkdir(parents=True)
    for key in ("nersc", "s3df/key"):
        (tmp_path / ".ssh" / key).write_text(keys.new_pair("").private)
    (tmp_path / ".ssh/known_hosts").touch()
    # The database is there already.
    monkeypatch.setattr("swifsite.install.setup.install", lambda: None)
    call_command("configure", str(file), stdout=io.StringIO())

    (tmp_path / "sbatch").write_text(f"#!/bin/bash\nprintf '%s\\n' \"$@\" >{tmp_path}/arguments\necho 7\n")
    (tmp_path / "sbatch").chmod(0o755)
    # With this shell in place of the login's, nothing is sent to the centre.
    slurm = Slurm(Site.objects.get(name=name), LocalShell({"PATH": f"{tmp_path}:/usr/bin:/bin"}))
    asked = {"account": "lab", "cores": 2, "ram_bytes": 2**30, "disk_bytes": 2**30, "time_secs": 3600}
    assert slurm.submit([Request("a", "/d", "/d/run", "/d/log", **asked)]) == {"a": Accepted("7")}
    arguments = (tmp_path / "arguments").read_text().splitlines()
    assert [each for each in required if each not in arguments] == []
    assert [each for each in arguments if each.partition("=")[0] in refused] == []

    [bare] = slurm.submit([Request("b", "/d", "/d/run", "/d/log")]).values()
    assert isinstance(bare, Refused) == any(each.startswith(("--account", "--time")) for each in required)

"""A real server whose home site is real Slurm with real Apptainer, reached through ssh as an unprivileged user."""

import os
import shutil
from pathlib import Path

import pytest

from tests import testbed
from tests.testbed.images import TinyImage


def find_program(name):
    """On PATH, or where its variable says."""
    variable = f"SWIF_TEST_{name.upper()}"
    if not (path := shutil.which(os.environ.get(variable, name))):
        pytest.skip(f"needs {name} on PATH, or its path in {variable}")
    return Path(path)


class Lab:
    def __init__(self, server, top):
        self.server, self.top, self.user = server, top, os.environ["TESTBED_SSH_USER"]
        self.apptainer = find_program("apptainer")
        self.work = testbed.make_directory(top / "work", self.user, 0o755)
        # The user could write here, were it not mounted read-only.
        self.reference = testbed.make_directory(top / "reference", self.user, 0o755)
        (self.reference / "genome").write_text("ACGT\n")
        self.root = self.work / "swif dir"
        self.image = TinyImage(top)

    def start(self, on_login_host=True, **keys):
        env = testbed.site_env(self.apptainer.parent)
        if not on_login_host:
            env["PATH"] = env["PATH"].partition(":")[2]
        self.server.configure(
            name="farm",
            batch="slurm",
            root=str(self.root),
            default=True,
            home=True,
            host="127.0.0.1",
            port=int(os.environ["TESTBED_SSH_PORT"]),
            user=self.user,
            key=os.environ["TESTBED_SSH_KEY"],
            known_hosts=os.environ["TESTBED_SSH_KNOWN_HOSTS"],
            poll_interval=2,
            containers="apptainer",
            references=[str(self.reference)],
            env=env | {"APPTAINER_NO_HTTPS": "true", "OF_THE_HOST": "x", "APPTAINERENV_OF_THE_HOST": "x"},
            **keys,
        )
        return self.server.start()

    def stop(self):
        self.server.stop()
        if live := [job for job, _, state in testbed.batch_jobs(self.top) if state in ("PENDING", "RUNNING")]:
            testbed.slurm("scancel", *live)

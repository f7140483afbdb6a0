"""A real server with a pool: the testbed's HTCondor, on nodes that it rents from the testbed's Slurm."""

import json
import os

from tests import testbed
from tests.e2e.server import eventually
from tests.testbed import condor

SITES = """
[sites.condor]
batch = "htcondor"
root = "{home}/swif dir"
default = true
poll_interval = 2
env = {{ PATH = "{PATH}", CONDOR_CONFIG = "{CONDOR_CONFIG}", SLURM_CONF = "{SLURM_CONF}" }}
{login}

[sites.slurm]
batch = "slurm"
root = "{home}/for pilots"
submit_timeout = 10
env = {{ PATH = "{SLURM_PATH}", SLURM_CONF = "{SLURM_CONF}" }}
{login}

[pools.pool]
site = "condor"
slurm = "slurm"
{pool}

[pools.pool.classes.small]
{node_class}
"""
LOGINS = {
    "ssh": 'host = "{TESTBED_SSH_HOST}"\nport = {TESTBED_SSH_PORT}\nuser = "{TESTBED_SSH_USER}"\n'
    'key = "{TESTBED_SSH_KEY}"\nknown_hosts = "{TESTBED_SSH_KNOWN_HOSTS}"',
    "sudo": 'sudo = {{ owner = "{TESTBED_SSH_USER}" }}',
}


def _lines(keys):
    return "\n".join(f"{key} = {json.dumps(value)}" for key, value in keys.items())


class RealPool:
    """Its site is "condor", the default. `home` is a directory that jobs can write to."""

    def __init__(self, server, top):
        self.server = server
        self.home = testbed.make_directory(top / "home", os.environ["TESTBED_SSH_USER"])
        server.env["SWIF_OWNER"] = "owner"

    def start(self, login="ssh", base="PILOT", pool=None, **node_class):
        """Over ssh, the sftp mover stages files from the server's host. Returns the server."""
        self.configure(login, base, pool, **node_class)
        return self.server.start()

    def configure(self, login="ssh", base="PILOT", pool=None, **node_class):
        text = SITES.format(
            home=self.home,
            login=LOGINS[login].format_map(os.environ),
            pool=_lines({"config": os.environ[f"TESTBED_CONDOR_{base}_CONFIG"], "idle": "3s", **(pool or {})}),
            node_class=_lines({"cores": 4, "memory": "8GB", "time": "2h", "most": 2, **node_class}),
            SLURM_PATH=testbed.site_env()["PATH"],
            **condor.site_env(),
        )
        (self.server.directory / "pool.toml").write_text(text)
        self.server.output("swifsite", "configure pool.toml")

    def status(self):
        return self.server.client().get("pools/1/")

    def in_slurm(self):
        """The ids of its pilots that Slurm's queue still has."""
        return [id for id, _, state in testbed.batch_jobs(self.home) if state in ("PENDING", "RUNNING", "COMPLETING")]

    def wait_until_empty(self, seconds=60):
        """No node is rented, and nothing of one is left."""
        eventually(lambda: not (self.in_slurm() or list(self.home.glob("for pilots/.swif/pilots/*"))), seconds)

    def clear(self):
        condor.as_user("condor_rm", "-constraint", f'regexp("^{self.home}(/|$)", Iwd)', check=False)
        if left := self.in_slurm():
            testbed.slurm("scancel", *left)

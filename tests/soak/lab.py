"""The installation under test: a web server and two `swifsite work` on one MariaDB, three sites and two users."""

import shutil
import time
from pathlib import Path

from swifsite.client import Client
from tests.e2e.server import Server, eventually
from tests.testbed import make_directory

SITES = ["local", "farm", "far"]
# A few jobs' inputs and outputs, so that attempts wait for room.
QUOTA = 600_000


class Lab:
    def __init__(self, bed):
        self.bed, self.began = bed, time.monotonic()
        url = "mysql://{TESTBED_DB_USER}:{TESTBED_DB_PASSWORD}@{TESTBED_DB_HOST}:{TESTBED_DB_PORT}/app"
        self.server = Server(make_directory(bed.top / "server"), url.format_map(bed.env))
        self.server.env |= bed.env | {"SWIF_WORKERS": "3"}
        self.shared = make_directory(bed.top / "shared", mode=0o755)
        make_directory(self.shared / "locks", mode=0o777)
        self.step = shutil.copy(Path(__file__).with_name("step.sh"), self.shared)
        self.ledger = self.shared / "ledger"
        self.ledger.touch()
        self.ledger.chmod(0o666)
        self.roots = [
            self.server.directory / "home/local",
            make_directory(bed.top / "farm", mode=0o1777) / "owner",
            bed.top / "farm/colleague",
            make_directory(bed.top / "far", bed.env["TESTBED_SSH_USER"]) / "swif dir",
        ]

    def start(self):
        env, server = self.bed.env, self.server
        server.env["SWIF_OWNER"] = "owner"
        slurm = f"""batch = "slurm"
            env = {{ SLURM_CONF = "{env["SLURM_CONF"]}", PATH = "{env["TESTBED_SLURM_BIN"]}:/usr/bin:/bin" }}
            poll_interval = 2
            submit_timeout = 10
            bundle = "20s"
            quota = {QUOTA}"""
        (server.directory / "sites.toml").write_text(f"""
            [sites.local]
            batch = "local"
            root = "{self.roots[0]}"
            cores = 4
            home = true
            default = true
            [sites.farm]
            {slurm}
            root = "{self.bed.top}/farm/{{user}}"
            [sites.far]
            {slurm}
            root = "{self.roots[3]}"
            host = "{env["TESTBED_SSH_HOST"]}"
            port = {env["TESTBED_SSH_PORT"]}
            user = "{env["TESTBED_SSH_USER"]}"
            key = "{env["TESTBED_SSH_KEY"]}"
            known_hosts = "{env["TESTBED_SSH_KNOWN_HOSTS"]}"
        """)
        server.output("swifsite", "configure sites.toml")
        self.start_web()
        self.workers = [server.spawn("work"), server.spawn("work")]
        server.output("swifsite", "add-user colleague")
        token = server.output("swifsite", "token colleague")
        eventually(lambda: server.get("/healthz")[0] == 200)
        self.owner = server.client()
        self.owner.add_login("farm", env["TESTBED_OTHER_USER"], user="colleague", method="sudo")
        self.colleague = Client(self.owner.url, token)

    def start_web(self):
        self.web = self.server.spawn("serve", "--bind", self.server.address, "--no-workers")

    def tend(self):
        """What systemd and an administrator would do."""
        self.workers = [each if each.poll() is None else self.server.spawn("work") for each in self.workers]
        # A controller that has crashed gives out ids again, and drains the nodes on which those are running.
        drained = self.bed.output("timeout", "2", "sinfo", "--noheader", "--states=drain", "--format=%N")
        for names in drained.stdout.split():
            self.bed.output("scontrol", "update", f"nodename={names}", "state=resume")

    def use_each_slurm_login(self):
        """Only a poll finds the ended jobs that a crashed controller has brought back."""
        for client, sites in ((self.owner, ["farm", "far"]), (self.colleague, ["farm"])):
            client.add_jobs("last", [{"site": site, "command": "true"} for site in sites], create=True)
            client.run("last")
            assert client.wait("last", 180) == "finished"

    def note(self, text):
        """Beside the server's own lines, so that a failure can be read in order."""
        with self.server.log.open("a") as log:
            log.write(f"{time.strftime('%F %T', time.gmtime())} SOAK {time.monotonic() - self.began:.1f} {text}\n")

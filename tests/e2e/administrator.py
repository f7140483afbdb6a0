"""An administrator who follows docs/production.md, with every path and port moved into a directory of the test's."""

import getpass
import subprocess
from contextlib import contextmanager

from tests.e2e.proxy import free_port
from tests.e2e.server import BIN, eventually
from tests.manual import example


def page(marker, moved=None):
    text = example("production.md", marker).replace("THE-SECRET", "5" * 64)
    for theirs, ours in (moved or {}).items():
        assert theirs in text
        text = text.replace(theirs, str(ours))
    return text


def variables(text):
    return dict(line.split("=", 1) for line in text.splitlines() if not line.startswith("#"))


class Database:
    """A MariaDB of its own, with the page's settings."""

    def __init__(self, directory, settings):
        self.directory, self.port = directory, free_port()
        directory.mkdir()
        place = f"datadir={directory}/data\nsocket={directory}/sock\nport={self.port}\nbind_address=127.0.0.1\n"
        (directory / "my.cnf").write_text(f"{page('60-swif.cnf')}{settings}\n{place}user={getpass.getuser()}\n")

    @contextmanager
    def running(self):
        settings = f"--defaults-file={self.directory}/my.cnf"
        install = ["mariadb-install-db", settings, "--auth-root-authentication-method=normal", "--skip-test-db"]
        subprocess.run(install, check=True, capture_output=True)
        with (self.directory / "log").open("w") as log:
            self.process = subprocess.Popen(["/usr/sbin/mariadbd", settings], stderr=log)
        try:
            eventually(lambda: "ready for connections" in (self.directory / "log").read_text(), 120)
            yield self
        finally:
            self.process.kill()
            self.process.wait()


class Administrator:
    def __init__(self, server, mail_port):
        self.server, self.mail_port, self.directory = server, mail_port, server.directory
        moved = {"/etc/swif": self.directory, "-u swif": f"-u {getpass.getuser()}", "/opt/swif/bin": BIN}
        (self.directory / "swifsite").write_text(page("runuser", moved))
        (self.directory / "swifsite").chmod(0o755)

    def use(self, database):
        """Writes /etc/swif/env, and gives the server what systemd would take from it."""
        self.database = database
        moved = {"/var/lib/swif/state": self.server.env["SWIF_HOME"], ":3306/": f":{database.port}/"}
        (self.directory / "env").write_text(text := page("SWIF_PROXY_SECRET=", moved | {":25": f":{self.mail_port}"}))
        self.server.env |= variables(text)

    def run(self, commands, database=None):
        """The test itself does what systemctl would."""
        socket = (database or self.database).directory / "sock"
        shell = "".join(
            f'{name}() {{ command {name} --no-defaults -uroot -S {socket} "$@"; }}\n'
            for name in ("mariadb", "mariadb-dump")
        )
        shell += f"systemctl() {{ :; }}\nset -eo pipefail\n{commands}"
        env = {"PATH": f"{self.directory}:/usr/sbin:/usr/bin:/sbin:/bin"}
        done = subprocess.run(
            ["bash", "-c", shell], cwd=self.directory, env=env, capture_output=True, text=True, check=False
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return done.stdout

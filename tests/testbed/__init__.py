"""The testbed's MariaDB, Slurm and Unix users, from the settings that `. DIR/env` puts in the environment."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path


def is_up():
    return "TESTBED_DIR" in os.environ


def database_url(name):
    return (
        "mysql://{TESTBED_DB_USER}:{TESTBED_DB_PASSWORD}@{TESTBED_DB_HOST}:{TESTBED_DB_PORT}/".format_map(os.environ)
        + name
    )


@contextmanager
def new_database():
    """Yields the URL of an empty database, in the latin1 that an unconfigured server would give it."""
    name = f"app_{secrets.token_hex(4)}"
    _sql(f"CREATE DATABASE {name} CHARACTER SET latin1")
    try:
        yield database_url(name)
    finally:
        _sql(f"DROP DATABASE {name}")


def dump(url):
    """Has the database's own collation too, which later tables will get."""
    name = url.rpartition("/")[2]
    collation = _client("mariadb", name, "-Ne", "SELECT @@collation_database").strip()
    return b"ALTER DATABASE COLLATE %s;\n" % collation + _client("mariadb-dump", name)


def load(url, dumped):
    _client("mariadb", url.rpartition("/")[2], stdin=dumped)


def ask(url, query):
    return _client("mariadb", url.rpartition("/")[2], "--skip-column-names", "-e", query)


def _sql(statement):
    _client("mariadb", "-e", statement)


def _client(program, *words, stdin=b""):
    command = [program, "--no-defaults", f"--socket={os.environ['TESTBED_DIR']}/db/sock", *words]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout


def slurm_bin():
    return Path(shutil.which("sbatch")).parent


def site_env(*first):
    """What a site needs to find Slurm, with those directories first on its PATH."""
    path = ":".join(map(str, [*first, slurm_bin(), "/usr/bin", "/bin"]))
    return {"SLURM_CONF": os.environ["SLURM_CONF"], "PATH": path}


def slurm(*command):
    assert os.environ["SLURM_CONF"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def unix_users():
    """The names of the one whose shell is bash, and of the one whose shell is tcsh."""
    return os.environ["TESTBED_SSH_USER"], os.environ["TESTBED_OTHER_USER"]


@contextmanager
def open_directory():
    """Yields a new directory that every Unix user can enter, as they cannot pytest's own."""
    with tempfile.TemporaryDirectory(dir=os.environ["TESTBED_DIR"]) as name:
        Path(name).chmod(0o755)
        yield Path(name)


def make_directory(path, owner="root", mode=0o700):
    path.mkdir()
    shutil.chown(path, owner, owner)
    path.chmod(mode)
    return path


def batch_jobs(directory):
    rows = (line.split("|") for line in slurm("squeue", "-h", "-t", "all", "-o", "%i|%j|%T|%Z").splitlines())
    return [row[:3] for row in rows if row[3].startswith(f"{directory}/")]

"""Copies of an empty, migrated database. Migrating takes as long as thirty tests, so it is done once for each kind."""

import fcntl
import hashlib
import os
import sqlite3
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from pathlib import Path

from tests import testbed

CHECKOUT = Path(__file__).parent.parent
KEPT = CHECKOUT / ".cache/tables"
# A change to any of these may change what migrating makes.
SOURCES = ["requirements.txt", "*/migrations/*.py", "*/*/migrations/*.py", "*/apps.py", "*/*/apps.py", "sites/db/*.py"]


def copy_to_sqlite(connection):
    with closing(sqlite3.connect(":memory:")) as source:
        source.deserialize(_dump("sqlite"))
        source.backup(connection)


def copy_to_mariadb(url):
    testbed.load(url, _dump("mariadb"))


def _dump(kind):
    files = [file for pattern in SOURCES for file in sorted(CHECKOUT.glob(pattern))]
    path = KEPT / f"{kind}-{hashlib.sha256(b''.join(map(Path.read_bytes, files))).hexdigest()}"
    KEPT.mkdir(parents=True, exist_ok=True)
    with (KEPT / f"{kind}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            for outdated in KEPT.glob(f"{kind}-*"):
                outdated.unlink()
            (partial := path.with_suffix(".partial")).write_bytes(_migrate(kind))
            partial.rename(path)
        return path.read_bytes()


def _migrate(kind):
    with tempfile.TemporaryDirectory() as home, testbed.new_database() if kind == "mariadb" else nullcontext("") as url:
        env = {name: value for name, value in os.environ.items() if not name.startswith(("SWIF_", "DJANGO_"))}
        env |= {"SWIF_HOME": home, "SWIF_DATABASE_URL": url}
        command = [sys.executable, "-m", "swifsite", "migrate", "--skip-checks"]
        subprocess.run(command, env=env, cwd=CHECKOUT, stdout=subprocess.DEVNULL, check=True)
        if url:
            return testbed.dump(url)
        with closing(sqlite3.connect(f"{home}/swif.sqlite3")) as database:
            # A database in memory cannot have a write-ahead log.
            database.execute("PRAGMA journal_mode = DELETE")
            return database.serialize()


if __name__ == "__main__":
    with ThreadPoolExecutor() as pool:
        list(pool.map(_dump, sys.argv[1:]))

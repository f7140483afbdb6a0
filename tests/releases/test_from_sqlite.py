"""The move from SQLite, with a release's snapshot for its rows."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests import testbed
from tests.e2e.server import Server, eventually
from tests.releases import snapshot

# It needs the testbed's MariaDB.
pytestmark = [pytest.mark.slurm, pytest.mark.slow]

AWKWARD = "a\\'\"%s\n\U0001f600 "


def test_every_value_arrives_or_else_none(tmp_path):
    def sql(statement, *values):
        with closing(sqlite3.connect(tmp_path / "home/swif.sqlite3")) as file, file:
            file.execute(statement, values)

    def everything(server):
        rows = json.loads(server.output("swifsite", "dumpdata --all"))
        return {(row["model"], str(row["pk"])): row["fields"] for row in rows}

    def refusal():
        result = new.run("swifsite", "from-sqlite")
        assert (result.returncode, result.stderr.count("\n")) == (1, 1), result
        return result.stderr

    with testbed.new_database() as url:
        old, new = Server(tmp_path), Server(tmp_path, url)
        assert "swif.sqlite3 cannot be read" in refusal()
        old.output("swifsite", "migrate")
        for app in ("accounts", "sites", "wdl", "catalog", "pipelines", "pools", "transfers", "workflows"):
            old.output("swifsite", f"migrate {app} 0001")
        with closing(sqlite3.connect(tmp_path / "home/swif.sqlite3")) as file, file:
            for table, columns, rows in snapshot.tables(snapshot.STORED / "0.1.0.jsonl"):
                file.executemany(f"REPLACE INTO {table} ({columns}) VALUES ({', '.join('?' * len(rows[0]))})", rows)
        old.output("swifsite", "migrate")
        sql("UPDATE sqlite_sequence SET seq = 5000 WHERE name = 'workflows_attempt'")
        sql("UPDATE workflows_tag SET name = ?", "x" * 256)
        assert "nothing was copied: `workflows_tag` is refused" in refusal()

        sql("UPDATE workflows_tag SET name = ?, value = ?", AWKWARD, AWKWARD * 100_000)
        new.output("swifsite", "from-sqlite")
        assert everything(new) == everything(old)
        counter = "from sites.db.counters import last_id; print(last_id('workflows_attempt'))"
        assert new.output("swifsite", "shell -v 0 -c", counter) == "5000\n"
        assert "in use already" in refusal()
        for line in ("add-user alice", "work --sites moon"):
            assert "has been copied to another database" in old.run("swifsite", line).stderr


def test_a_home_that_was_copied_while_a_local_job_ran_is_refused(tmp_path):
    (copied := tmp_path / "copied").mkdir()
    old = Server(tmp_path).start()
    try:
        old.swif2("add-job w -create", f"touch {tmp_path}/began; until [ -e {tmp_path}/go ]; do sleep 0.1; done")
        old.swif2("run w")
        eventually((tmp_path / "began").exists)
        old.process.terminate()
        old.process.wait()
        shutil.copytree(tmp_path / "home", copied / "home", symlinks=True)
        with testbed.new_database() as url:
            assert "do not report to it" in Server(copied, url).run("swifsite", "from-sqlite").stderr
            assert "Copied" in Server(tmp_path, url).output("swifsite", "from-sqlite")
    finally:
        (tmp_path / "go").touch()
        old.stop()

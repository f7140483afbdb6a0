"""docs/production.md, as it is written. test_tls.py has its proxy."""

import os
import shutil
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller

from tests.e2e.administrator import Administrator, Database, page, variables
from tests.e2e.proxy import free_port
from tests.e2e.server import BIN, eventually

pytestmark = pytest.mark.once


def test_the_page_s_settings_pass_every_check(server):
    pytest.importorskip("MySQLdb")
    server.env |= variables(page("SWIF_PROXY_SECRET=", {"/var/lib/swif/state": server.env["SWIF_HOME"]}))
    assert "no issues (4 silenced)" in server.output("swifsite", "check --deploy --fail-level WARNING")


@pytest.mark.slow
def test_systemd_finds_no_fault_in_the_units(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd")
    unit = page("[Service]", {"/opt/swif/bin": BIN})
    (start,) = [line for line in unit.splitlines(keepends=True) if line.startswith("ExecStart")]
    (tmp_path / "swif.service").write_text(unit)
    (tmp_path / "other.service").write_text(unit.replace(start, page("swifsite work", {"/opt/swif/bin": BIN})))
    command = ["systemd-analyze", "verify", *tmp_path.iterdir()]
    verified = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (verified.returncode, verified.stdout + verified.stderr) == (0, "")


@pytest.fixture
def mail():
    received = []

    async def take(server, session, envelope):
        received.append(envelope)
        return "250 OK"

    smtp = Controller(SimpleNamespace(handle_DATA=take), hostname="127.0.0.1", port=free_port(), ready_timeout=60)
    smtp.start()
    yield SimpleNamespace(port=smtp.port, received=received)
    smtp.stop()


@pytest.fixture
def databases(tmp_path_factory):
    if os.getuid() or not Path("/usr/sbin/mariadbd").exists():
        pytest.skip("needs root and MariaDB")
    directory = tmp_path_factory.mktemp("databases")
    primary = Database(directory / "primary", page("log_bin"))
    standby = Database(directory / "standby", page("log_bin", {"server_id = 1": "server_id = 2\nread_only = ON"}))
    with primary.running(), standby.running():
        yield primary, standby


@pytest.mark.slow
def test_work_lives_through_a_move_from_sqlite_a_restore_and_a_promotion(databases, mail, server, tmp_path):
    """A chain of jobs, each of which runs until it is let go."""

    def go_on_to(number):
        for earlier in range(number):
            (tmp_path / f"go{earlier}").touch()
        eventually(lambda: (tmp_path / "runs").exists() and f"j{number}" in (tmp_path / "runs").read_text(), 180)

    def job(number):
        command = f"echo j{number} | tee -a {tmp_path}/runs out; until [ -e {tmp_path}/go{number} ]; do sleep 1; done"
        files = {"outputs": [{"local": "out", "remote": f"{tmp_path}/out{number}"}]}
        return {"name": f"j{number}", "command": command, "antecedents": [f"j{number - 1}"] * (number > 0), **files}

    (primary, standby), admin = databases, Administrator(server, mail.port)
    server.env |= {"SWIF_WORKERS": "2", "SWIF_WEB_WORKERS": "1"}
    server.start().load([job(number) for number in range(7)])
    server.swif2("run w")
    go_on_to(1)
    server.stop()

    admin.use(primary)
    admin.run(page("CREATE DATABASE"))
    assert "7 workflows_job\n" in admin.run(page("swifsite from-sqlite"))
    assert "no issues" in admin.run(page("sendtestemail"))
    assert [(each.mail_from, each.rcpt_tos) for each in mail.received] == [("swif@example.org", ["you@example.org"])]
    server.start()
    go_on_to(2)
    admin.run(page("swif-backup\nset", {"/var/backups": tmp_path}))
    go_on_to(4)
    server.stop()

    dump = f"{tmp_path}/swif-{datetime.now(UTC).astimezone():%A}.sql.gz"
    admin.run(page("DROP DATABASE", {"/var/backups/swif-Monday.sql.gz": dump}))
    server.start()
    eventually(lambda: "2 submitted since, 2 finished since" in server.swif2("history w"))

    admin.run(page("GRANT REPLICATION", {"'STANDBY'": "'127.0.0.1'"}))
    admin.run(page("CHANGE MASTER", {"'PRIMARY'": "'127.0.0.1'", "3306": primary.port}), standby)
    admin.run(page("CREATE DATABASE", {"CREATE DATABASE swif;": ""}), standby)
    go_on_to(5)
    eventually(lambda: "ON" in admin.run("mariadb -Ne \"SHOW STATUS LIKE 'Rpl_semi_sync_master_status'\""))
    primary.process.kill()
    server.stop()
    server.log.write_text("")

    admin.use(standby)
    assert "swif.W010" in server.run("swifsite", "check --deploy --database default").stderr
    admin.run(page("RESET REPLICA"))
    assert admin.run("swifsite recover --go-on").endswith("0 finished since, 0 would run again; goes on\n")
    server.start()
    go_on_to(6)
    (tmp_path / "go6").touch()
    server.swif2("wait w -timeout 120")
    names = [f"j{number}\n" for number in range(7)]
    assert (tmp_path / "runs").read_text() == "".join(names)
    assert [(tmp_path / f"out{number}").read_text() for number in range(7)] == names
    assert [server.swif2(f"logs w j{number} -stdout") for number in range(7)] == names
    assert server.jobs()["j5"]["job_attempt_id"] > 10**7
    assert "nothing wrong" in server.output("swifsite", "audit")

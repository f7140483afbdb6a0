"""An import through a real server, with a terminal, and with either end killed."""

import os
import pty
import sqlite3
import subprocess
from contextlib import closing, contextmanager

import pytest

from tests.benchmarks.million import write
from tests.e2e.server import BIN, Server, eventually

pytestmark = pytest.mark.once

JOBS = 12_000


@pytest.fixture
def server(tmp_path):
    write(tmp_path / "many.json", JOBS)
    yield (server := Server(tmp_path).start("serve", "--no-workers", health=503))
    server.stop()


@contextmanager
def importing(server):
    """Yields swif2 once its bar shows that jobs are being added."""
    screen, terminal = pty.openpty()
    command, env = [BIN / "swif2", "import", "-file", "many.json"], server.env | {"TERM": "xterm"}
    with subprocess.Popen(command, env=env, cwd=server.directory, stdout=subprocess.PIPE, stderr=terminal) as client:
        os.close(terminal)
        shown = b""
        while b"adding" not in shown:
            shown += os.read(screen, 2**16)
        assert (b"sending" in shown, b"reading" in shown, b"%" in shown) == (True, True, True)
        try:
            yield client, screen
        finally:
            client.kill()
    os.close(screen)


def rows(server, query):
    with closing(sqlite3.connect(server.directory / "home/swif.sqlite3")) as database:
        return database.execute(query).fetchall()


@pytest.mark.slow
def test_the_import_of_a_client_that_is_killed_is_discarded(server):
    with importing(server) as (client, _):
        client.kill()
    eventually(lambda: rows(server, "SELECT listed, deleted FROM workflows_workflow") == [(None, True)])
    assert 0 < rows(server, "SELECT count(*) FROM workflows_job")[0][0] < JOBS
    assert (server.swif2("list -display json"), "Traceback" in server.log.read_text()) == ("[]\n", False)


@pytest.mark.slow
def test_an_import_whose_server_is_killed_is_made_once_by_the_next(server):
    with importing(server) as (client, screen):
        server.kill(everything=True)
        server.start("serve", "--no-workers", health=503)
        # The terminal must be read, or swif2 would wait for it.
        with pytest.raises(OSError, match="Input/output error"):
            list(iter(lambda: os.read(screen, 2**16), b""))
        assert client.wait() == 0
    assert [(each["name"], each["jobs"]) for each in server.client().workflows()] == [("unnamed", JOBS)]
    assert rows(server, "SELECT listed FROM workflows_workflow ORDER BY id") == [(None,), (True,)]

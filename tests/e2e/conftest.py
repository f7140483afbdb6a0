import os
from contextlib import nullcontext

import pytest

from tests import testbed
from tests.e2e.server import Server


@pytest.fixture
def server(tmp_path):
    """Not yet started, on the kind of database that the suite runs on."""
    with testbed.new_database() if os.environ.get("SWIF_TEST_DATABASE") == "mariadb" else nullcontext("") as url:
        server = Server(tmp_path, url)
        yield server
        server.stop()
    assert "Traceback" not in server.log.read_text(), server.log.read_text()

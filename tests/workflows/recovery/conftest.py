import pytest
from django.db import connection

from sites.db import counters
from swifsite.install import setup
from tests.workflows.recovery.backups import Backups
from workflows.audit import runner


@pytest.fixture
def backups(swif, settings, monkeypatch):
    monkeypatch.setattr(setup, "install", lambda: None)
    monkeypatch.setattr(runner, "SECOND_LOOK_AFTER_SECONDS", 0)
    if connection.vendor == "mysql":
        # It would commit the test's transaction. A rollback there leaves the counters as they are.
        monkeypatch.setattr(counters, "set_last_id", lambda table, last: None)
    return Backups(swif, settings.SWIF_HOME)


@pytest.fixture
def count(tmp_path):
    """A command that notes each run of its job."""
    return f'echo "$SWIF_JOB_NAME" >> {tmp_path}/runs'

import fcntl
import os
import shutil

import pytest

from tests.releases import snapshot


@pytest.fixture
def tmp_path(settings):
    """In place of pytest's own. Runs on one machine take turns."""
    settings.SECRET_KEY = snapshot.SECRET_KEY
    turn = os.open(snapshot.TOP.parent, os.O_RDONLY)
    fcntl.flock(turn, fcntl.LOCK_EX)
    try:
        shutil.rmtree(snapshot.TOP, ignore_errors=True)
        snapshot.TOP.mkdir(mode=0o700)
        yield snapshot.TOP
        shutil.rmtree(snapshot.TOP)
    finally:
        os.close(turn)

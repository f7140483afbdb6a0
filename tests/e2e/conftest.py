import shutil

import pytest

from tests.e2e import browser, containers
from tests.e2e.pool import RealPool
from tests.e2e.server import new_server
from tests.testbed import batch_jobs, condor, open_directory, site_env, slurm


@pytest.fixture
def server(request, tmp_path):
    for server in new_server(tmp_path):
        # Other tests are about the first start itself.
        if request.node.get_closest_marker("slurm"):
            server.copy_tables()
        yield server


@pytest.fixture
def chromium():
    with browser.launched() as chromium:
        yield chromium


@pytest.fixture
def page(chromium):
    with browser.watched_page(chromium) as page:
        yield page


@pytest.fixture
def farm(server, tmp_path):
    """Starts the server on the testbed, with the given programs in place of Slurm's own."""

    def start(**programs):
        (tmp_path / "bin").mkdir()
        for name, script in programs.items():
            (tmp_path / "bin" / name).write_text(f"#!/bin/bash\nreal={shutil.which(name)}\n{script}\n")
            (tmp_path / "bin" / name).chmod(0o755)
        env = site_env(tmp_path / "bin")
        root = str(tmp_path / "swif dir")
        server.configure(
            name="farm", batch="slurm", root=root, default=True, env=env, poll_interval=2, submit_timeout=10
        )
        return server.start()

    yield start
    if live := [batch_id for batch_id, _, state in batch_jobs(tmp_path) if state in ("PENDING", "RUNNING")]:
        slurm("scancel", *live)


@pytest.fixture
def real_pool(server):
    """`real_pool.start()` starts the server, whose default site is then a pool on the testbed."""
    if not condor.is_up():
        pytest.skip("needs HTCondor: start tests/testbed/testbed-condor and source its env file")
    with open_directory() as top:
        yield (pool := RealPool(server, top))
        # Or it would rent again.
        server.stop()
        pool.clear()


@pytest.fixture
def container_lab(server):
    with open_directory() as top:
        yield (lab := containers.Lab(server, top))
        lab.stop()

"""A real server whose own disk fills up under it."""

import pytest

from tests.disk import SmallDisk
from tests.e2e.server import Server, eventually

pytestmark = [pytest.mark.slow, pytest.mark.once]


def test_no_local_job_runs_twice_and_work_goes_on(tmp_path):
    with SmallDisk(tmp_path / "home", 64 * 2**20) as disk:
        server = Server(tmp_path)
        server.start()
        try:
            command = f"echo $SWIF_JOB_NAME >> {tmp_path}/runs; until [ -e {tmp_path}/go ]; do sleep 0.1; done"
            server.load([{"name": f"j{n}", "command": command} for n in range(16)])
            server.swif2("run w")
            eventually((tmp_path / "runs").exists)
            disk.fill()
            (tmp_path / "go").touch()

            def is_refused():
                disk.fill()
                return "full" in server.run("swif2", "add-job other -create", "true " * 10_000).stderr

            eventually(is_refused, 120)
            disk.empty()
            eventually(lambda: set(server.states().values()) == {"done"}, 180)
            assert sorted((tmp_path / "runs").read_text().split()) == sorted(f"j{n}" for n in range(16))
        finally:
            server.stop()

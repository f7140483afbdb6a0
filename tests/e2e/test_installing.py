"""Swif as it is installed outside a checkout."""

import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
import requests
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

from tests.e2e.server import eventually
from tests.manual import CHECKOUT

pytestmark = pytest.mark.once


def build(builder, source, directory):
    (built,) = builder(str(source)).build(directory=str(directory), versions=["standard"])
    return built


def test_a_wheel_made_from_the_sdist_holds_every_file_of_the_product_and_no_other(tmp_path):
    with tarfile.open(build(SdistBuilder, CHECKOUT, tmp_path)) as sdist:
        sdist.extractall(tmp_path / "source")
    (source,) = (tmp_path / "source").iterdir()
    with zipfile.ZipFile(build(WheelBuilder, source, tmp_path)) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    places = dict.fromkeys(["swifsite", "workflows", "transfers", "sites"], "")
    assert packed == {
        f"{within}{path.relative_to(CHECKOUT)}"
        for top, within in (places | {"templates": "swifsite/", "static": "swifsite/"}).items()
        for path in (CHECKOUT / top).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


SOURCES = {
    "wheel": lambda directory: build(WheelBuilder, CHECKOUT, directory),
    "sdist": lambda directory: build(SdistBuilder, CHECKOUT, directory),
    # What has been committed.
    "git": lambda directory: f"git+{CHECKOUT.as_uri()}",
}


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES)
def test_the_demo_runs_from_a_new_environment(server, tmp_path, source):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    server.bin = tmp_path / "venv/bin"
    installed = server.run("pip", "install --no-compile", SOURCES[source](tmp_path))
    assert installed.returncode == 0, installed.stderr
    where = server.output("python", "-c", "import swifsite; print(swifsite.__file__)")
    assert Path(where).is_relative_to(tmp_path)

    server.start("demo")
    link = eventually(lambda: re.search(r"http\S+/sign-in/\S+", server.log.read_text()), 300)[0]
    assert '"survey.richest_in_gc": "soil"' in server.log.read_text()
    assert re.search(r"^status +=\sSUCCESS$", server.log.read_text(), re.MULTILINE)
    session, assets = requests.Session(), set()
    session.trust_env = False
    workflow = session.get(link).url.removeprefix(f"http://{server.address}")
    for path in ("/", workflow, f"{workflow}graph/", "/trends/", "/tasks/", "/catalog/", "/admin/", "/api/docs/"):
        page = session.get(f"http://{server.address}{path}", allow_redirects=False)
        assert page.status_code == 200, path
        assets.update(re.findall(r'"(/static/[^"]+)"', page.text))
    assert {"swif", "plotly", "django_htmx", "admin", "drf_spectacular_sidecar"} <= {it.split("/")[2] for it in assets}
    assert {server.get(path)[0] for path in assets if not path.endswith(".png")} == {200}
    assert all(server.run(program, "--help").returncode == 0 for program in ("swif2", "pipeline", "datacat"))

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from swifsite import environment
from tests.manual import CHECKOUT

pytestmark = pytest.mark.once


def test_the_reference_is_what_the_code_gives():
    made = runpy.run_path(CHECKOUT / "docs/generate_reference.py")["pages"]()
    stored = {page.name: page.read_text() for page in (CHECKOUT / "docs/reference").iterdir()}
    assert made == stored, "run `make docs`"


def test_every_variable_that_is_read_is_declared():
    source = "".join(file.read_text() for file in (CHECKOUT / "swifsite").rglob("*.py") if file.stem != "environment")
    # Swif sets these itself, or only its tests do.
    internal = {
        "SWIF_CLUSTER",
        "SWIF_CLUSTER_SITES",
        "SWIF_JOB_ATTEMPT_ID",
        "SWIF_JOB_STAGE_DIR",
        "SWIF_SETTINGS_MODULE",
    }
    assert set(re.findall(r'\("(SWIF_[A-Z_]+)"', source)) - internal == {*environment.SERVER, *environment.CLIENTS}


def test_the_site_builds_with_every_link_and_a_search_index(tmp_path):
    shutil.copytree(CHECKOUT / "docs", tmp_path / "docs")
    navigation = Path(shutil.copy(CHECKOUT / "mkdocs.yml", tmp_path)).read_text()
    command = [sys.executable, "-m", "zensical", "build", "--strict"]
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert built.returncode == 0, built.stdout + built.stderr
    assert "My job is stuck" in (tmp_path / "build/site/search.json").read_text()
    pages = {str(page.relative_to(CHECKOUT / "docs")) for page in (CHECKOUT / "docs").rglob("*.md")}
    assert set(re.findall(r"[\w/-]+\.md", navigation)) == pages


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/architecture.md"])
def test_the_files_that_a_page_names_exist(page):
    text = (CHECKOUT / page).read_text()
    named = re.findall(r"`((?:sites|transfers|workflows|swifsite|templates|static|tests)/[\w./-]*)`", text)
    assert (bool(named), [each for each in named if not (CHECKOUT / each).exists()]) == (True, [])

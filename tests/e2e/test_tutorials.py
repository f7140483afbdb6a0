"""The tutorials as they are written: their files are saved, their commands run, and their output compared."""

import json
import os
import re
import subprocess

import pytest

from tests import testbed
from tests.e2e.server import BIN, new_server
from tests.manual import blocks


def follow(server, directory, steps):
    """Returns the last command's exit code. In a block of text, ... stands for anything."""
    env = server.env | {"PATH": f"{BIN}:{server.env['PATH']}"}
    for language, file_name, text in steps:
        if file_name:
            (directory / file_name).write_text(text)
        elif text.startswith("swifsite serve"):
            server.start()
        elif language == "sh":
            done = subprocess.run(
                ["bash", "-c", text], env=env, cwd=directory, capture_output=True, text=True, check=False
            )
            assert done.stderr == "", (text, done.stdout)
        elif language == "text":
            shown = re.escape(text.strip()).replace(re.escape("\n...\n"), ".*").replace(re.escape("..."), ".*")
            assert re.search(shown, done.stdout, re.DOTALL), done.stdout
    return done.returncode


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    for server in new_server(tmp_path_factory.mktemp("tutorials")):
        server.copy_tables()
        yield server.start()


@pytest.mark.once
@pytest.mark.xdist_group("tutorials")
@pytest.mark.parametrize("page", ["start", "tutorials/campaign", "tutorials/task", "tutorials/wdl"])
def test_a_user_s_tutorial(started, tmp_path, page):
    # test_installing.py has the steps that come before the server runs.
    steps = [each for each in blocks(f"{page}.md") if not each[2].startswith(("make install", "swifsite serve"))]
    assert follow(started, tmp_path, steps) == 0


@pytest.mark.slurm
def test_the_tutorial_for_a_lab_s_server(server):
    unix_name = os.environ["TESTBED_SSH_USER"]
    env = ", ".join(f"{name} = {json.dumps(value)}" for name, value in testbed.site_env().items())
    with testbed.open_directory() as top:
        moved = {
            "/scratch/swif": top / "swif",
            "127.0.0.1:8000": server.address,
            "default = true": f"default = true\npoll_interval = 1\nenv = {{ {env} }}",
            '= "alice"': f'= "{unix_name}"',
            "running as alice": f"running as {unix_name}",
        }
        assert follow(server, server.directory, blocks("tutorials/server.md", moved)) == 0
        assert "nothing wrong" in server.output("swifsite", "audit")
        server.stop()

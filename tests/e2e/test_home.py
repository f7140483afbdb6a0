"""Only a command that sets up a server creates a home."""

import shutil

import pytest

from tests import testbed
from tests.e2e.server import Server

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("line", "code"),
    [
        *[("token root", 1), ("audit", 2), ("work", 1), ("recover", 1), ("test-site local", 1), ("shell -c 1", 1)],
        *[("changepassword root", 1), ("migrate --plan", 1), ("check --database default", 0)],
    ],
)
@pytest.mark.sampled
def test_other_commands_say_that_the_home_is_missing(tmp_path, line, code):
    result = Server(tmp_path).run("swifsite", line)
    assert (result.returncode, f"({tmp_path}/home) does not exist" in result.stdout + result.stderr) == (code, True)
    assert not (tmp_path / "home").exists()


@pytest.mark.slow
def test_migrate_creates_a_private_home(tmp_path):
    assert "Created a new SWIF_HOME" in Server(tmp_path).output("swifsite", "migrate")
    assert {(tmp_path / "home" / name).stat().st_mode & 0o77 for name in (".", "secret-key", "swif.sqlite3")} == {0}


@pytest.mark.slow
def test_a_home_is_made_once_and_not_by_a_slip(tmp_path):
    server, home = Server(tmp_path), tmp_path / "home"
    for line in ("help", "serve --help", "serve --bind 8000", "configure nothing.toml", "srve", "from-sqlite"):
        server.run("swifsite", line)
        assert not home.exists()
    home.mkdir()
    assert "has no secret-key" in server.run("swifsite", "token alice").stderr
    assert server.output("swifsite", "check --database default")
    assert not list(home.iterdir())
    assert f"Created a new SWIF_HOME at {home}\n" in server.output("swifsite", "add-user alice")
    assert server.output("swifsite", "add-user alice") == "Updated user alice (user)\n"
    (home / "swif.sqlite3").unlink()
    assert "there is no database" in server.run("swifsite", "recover").stderr
    assert not (home / "swif.sqlite3").exists()


@pytest.mark.slow
@pytest.mark.skipif(not testbed.is_up(), reason="needs the testbed's MariaDB")
def test_a_further_host_needs_the_key_and_nothing_else(tmp_path):
    with testbed.new_database() as url:
        (tmp_path / "other").mkdir()
        first, second = Server(tmp_path, url), Server(tmp_path / "other", url)
        first.output("swifsite", "add-user alice")
        assert "the database is that of a server" in second.run("swifsite", "add-user bob").stderr
        (home := tmp_path / "other/home").mkdir()
        shutil.copy(tmp_path / "home/secret-key", home)
        assert "unknown site moon" in second.run("swifsite", "work --sites moon").stderr

import pytest

from tests.e2e.browser import launched
from tests.e2e.dashboard import MARKUP, PASSWORD, sign_in
from tests.e2e.server import new_server


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    for server in new_server(tmp_path_factory.mktemp("lab")):
        server.env["SWIF_OWNER"] = "owner"
        server.copy_tables()
        server.start()
        server.configure(name="local", cores=8)
        password = f"user = User.objects.get(); user.set_password({PASSWORD!r}); user.save()"
        assert server.run("swifsite", "shell -c", password).returncode == 0
        assert server.run("swifsite", "add-user colleague --group hall").returncode == 0
        # So that the trends loop has seen it by the time that the plots are looked at.
        (server.directory / "in.dat").write_bytes(bytes(5000))
        files = {"inputs": [{"local": "in", "remote": "in.dat"}], "outputs": [{"local": "out", "remote": "out.dat"}]}
        tags = [{"name": MARKUP, "value": MARKUP}]
        server.load(
            [
                {"name": "fine", "command": "sleep 2; cp in out", "ram_bytes": 10**9, **files},
                {"name": "long", "command": "sleep 17"},
                {"name": MARKUP, "command": f"echo '{MARKUP}' >&2; sleep 1; false", "tags": tags},
                {"name": "last", "command": "true", "antecedents": [MARKUP]},
            ],
            MARKUP,
        )
        server.swif2("run", MARKUP)
        yield server


@pytest.fixture(scope="package")
def chromium():
    with launched() as chromium:
        yield chromium


@pytest.fixture
def page(page, lab):
    return sign_in(page, lab)

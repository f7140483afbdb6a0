# ruff: noqa: E402 (pytest must be told to rewrite asserts before those modules are imported)
import gc
import os
import time
from contextlib import ExitStack
from datetime import timedelta
from importlib.metadata import EntryPoint, EntryPoints
from pathlib import Path
from types import SimpleNamespace

import pytest
import time_machine
from django.db import connection, transaction
from django.utils import timezone

pytest.register_assert_rewrite(
    "tests.harness", "tests.e2e.server", "tests.e2e.browser", "tests.pages", "tests.tasks", "tests.globus_lab"
)

from sites import batch
from sites.db import encryption
from sites.loops import leases
from sites.models import Lease, Login, Site
from sites.shells import detached
from sites.shells.routes import Route
from swifsite.accounts.models import User
from tests import tables, testbed
from tests.harness import Swif, change
from tests.standins.batch import Cluster, FakeBatch
from tests.standins.globus import Globus
from tests.standins.hosts import Hosts
from tests.standins.pool import Farm
from tests.standins.tape import Library
from tests.testbed import condor
from workflows.models import Attempt

# These files have the longest tests that use none of pytest-django's databases.
LONGEST = {"test_demo.py", "test_live_upgrade.py"}


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="count a test that lacks its component as failed")
    parser.addoption("--write-snapshot", action="store_true", help="store this version's database in tests/releases/")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """Of a `sampled` test, every case is slow but those that it names, or else the first."""
    first_cases = {}
    for item in items:
        if sampled := item.get_closest_marker("sampled"):
            first = first_cases.setdefault(item.function, item.callspec.id)
            if item.callspec.id not in (sampled.args or [first]):
                item.add_marker("slow")
    yield
    # pytest-django puts the longest last, where one worker would run them while the others have nothing left to do.
    items.sort(key=lambda item: item.path.name not in LONGEST)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What has been imported stays, and need not be searched for garbage again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


def pytest_runtest_setup(item):
    if item.get_closest_marker("slurm") and not testbed.is_up():
        pytest.skip("needs Slurm: start tests/testbed/testbed and source its env file")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--fail-on-skip"):
        report.outcome, report.longrepr = "failed", f"a skip counts as a failure: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def django_db_setup(django_test_environment, django_db_blocker):
    """In place of pytest-django's, which would migrate in every process."""
    connection.close()
    with ExitStack() as stack:
        with django_db_blocker.unblock():
            if connection.vendor == "sqlite":
                connection.settings_dict["NAME"] = "file:tests?mode=memory&cache=shared"
                connection.ensure_connection()
                tables.copy_to_sqlite(connection.connection)
            else:
                tables.copy_to_mariadb(url := stack.enter_context(testbed.new_database()))
                connection.settings_dict["NAME"] = url.rpartition("/")[2]
                stack.callback(connection.close)
        yield


@pytest.fixture(autouse=True)
def no_lazy_fields(monkeypatch):
    """A field that was left out of a query for many attempts would be fetched for each of them in turn."""

    def refresh(attempt, fields=None, whole=Attempt.refresh_from_db):
        if fields:
            pytest.fail(f"{fields} was not loaded")
        whole(attempt)

    monkeypatch.setattr(Attempt, "refresh_from_db", refresh)


@pytest.fixture(autouse=True, scope="session")
def no_real_home(tmp_path_factory):
    """WDL runs deliver their outputs to the home directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("user")))
        yield


@pytest.fixture
def clock():
    with time_machine.travel(time.time(), tick=True) as traveller:
        yield traveller


@pytest.fixture
def owner(db, monkeypatch, settings, tmp_path):
    settings.SWIF_HOME = tmp_path / "home"
    settings.SWIF_HOME.mkdir()
    # A test is one transaction that never commits, so wake-ups are delivered at once.
    at_once = SimpleNamespace(atomic=transaction.atomic, on_commit=lambda function, robust: function())
    monkeypatch.setattr(leases, "transaction", at_once)
    return User.objects.create_user("owner", owns_server=True, is_staff=True, is_superuser=True)


@pytest.fixture
def cluster(monkeypatch):
    fake = EntryPoint("fake", "tests.standins.batch:FakeBatch", "swif.batch_systems")
    installed = EntryPoints([*batch._installed(), fake])
    monkeypatch.setattr(batch, "_installed", lambda: installed)
    monkeypatch.setattr(FakeBatch, "cluster", Cluster())
    return FakeBatch.cluster


@pytest.fixture
def site(owner, cluster, tmp_path):
    return Site.objects.create(name="farm", batch="fake", root=str(tmp_path / "swif dir"), default=True)


@pytest.fixture
def swif(owner, site, clock, tmp_path, monkeypatch):
    """The product on the stand-in batch system. The working directory is the test's own."""
    monkeypatch.chdir(tmp_path)
    # As on a server that has been up for a while, only what is woken runs.
    Lease.objects.update(due_at=timezone.now() + timedelta(seconds=leases.SAFETY_NET_SECONDS))
    return Swif(owner, site.root, clock)


@pytest.fixture
def condor_site(request, swif, site):
    """Moves `swif` to the testbed's HTCondor, which has no workers until a test starts a pilot.

    The login is the testbed's Unix user, by "sudo" or, with that parameter, "ssh". `swif.home` is theirs.
    """
    if not condor.is_up():
        pytest.skip("needs HTCondor: start tests/testbed/testbed-condor and source its env file")
    method, unix_name, key = getattr(request, "param", "sudo"), os.environ["TESTBED_SSH_USER"], ""
    with testbed.open_directory() as top:
        swif.home = testbed.make_directory(top / "home", unix_name)
        swif.root = str(swif.home / "swif dir")
        change(site, batch="htcondor", root=swif.root, env=condor.site_env(), poll_interval=1, home=True)
        if method == "ssh":
            address = {"host": os.environ["TESTBED_SSH_HOST"], "port": int(os.environ["TESTBED_SSH_PORT"])}
            change(site, **address, known_hosts=os.environ["TESTBED_SSH_KNOWN_HOSTS"])
            key = encryption.seal(Path(os.environ["TESTBED_SSH_KEY"]).read_text())
        means = {"method": method, "unix_name": unix_name, "sealed_key": key}
        login, _ = Login.objects.update_or_create(user=swif.user, site=site, defaults=means)
        yield site
        condor.remove_jobs_of(login)


@pytest.fixture
def pooled(swif, site, cluster, monkeypatch):
    """Gives the site a pool, with stand-ins for HTCondor and Slurm."""
    return Farm(swif, site, cluster, monkeypatch)


@pytest.fixture
def library(site, tmp_path):
    """A stand-in tape library at the site."""
    library = Library(tmp_path / "library")
    change(site, **library.settings)
    yield library
    library.release()


@pytest.fixture
def hosts(tmp_path, monkeypatch):
    """Two login hosts behind one name. Heartbeats come five times a second."""
    monkeypatch.setattr(detached, "BEAT_SECONDS", 0)
    hosts = Hosts(tmp_path / "hosts", monkeypatch)
    yield hosts
    hosts.stop()


@pytest.fixture
def stranger(swif):
    return swif.person("stranger")


@pytest.fixture
def give_login(monkeypatch):
    """Lets anyone's jobs run, as the test's own Unix user."""
    monkeypatch.setattr(Login, "route", lambda login: Route(login.site.env))
    return lambda person, site: Login.objects.create(user=person.user, site=site, method="sudo", unix_name="somebody")


@pytest.fixture
def globus(settings, monkeypatch, request):
    """A stand-in for Globus. Its parameter says whether Swif is a confidential client."""
    with Globus(confidential=getattr(request, "param", False)) as server:
        yield server.install(settings, monkeypatch)

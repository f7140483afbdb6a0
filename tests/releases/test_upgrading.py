"""Today's code takes up the database of each release, with its work in every state."""

import io
import json
from collections import Counter
from datetime import timedelta
from pathlib import Path

import pytest
from django.core.management import call_command

from sites.db import encryption
from sites.models import Login, Sample
from sites.pools import htcondor, nodes, usage
from sites.pools.models import Pilot
from swifsite.accounts.models import User
from swifsite.client import datacat
from tests.harness import InProcess, Swif
from tests.pages import browser, text
from tests.releases import snapshot
from tests.standins import tape
from workflows.wdl.models import Run


@pytest.fixture(params=sorted(snapshot.STORED.glob("*.jsonl")), ids=lambda path: path.stem)
def facts(request, transactional_db, cluster, clock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    facts = snapshot.load(request.param, cluster, clock) | {"path": request.param}
    # The snapshot has the stand-ins of its day, and today's are closer to the manual.
    tape.install_programs(tmp_path / "library")
    return facts


@pytest.fixture
def swif(facts, clock):
    """The owner, with the token that they had then."""
    swif = Swif(User.objects.get(username="owner"), "", clock)
    swif.server = InProcess(swif.user, facts["token"])
    return swif


def test_a_release_s_database_shows_what_it_did(swif, facts, client, tmp_path):
    assert snapshot.jobs_of(swif) == facts["jobs"]
    assert client.post("/sign-in/", {"username": "alice", "password": snapshot.PASSWORD}).status_code == 302
    assert encryption.unseal(Login.objects.get(site__name="far").sealed_key) == snapshot.SSH_KEY
    assert swif.using(datacat)("find /L1 --recurse --filter nRun==2").out == f"{tmp_path}/b\n"
    for workflow in swif.server.pages("workflows/"):
        assert workflow["name"] in text(browser(swif).get(f"/workflows/{workflow['id']}/", follow=True))
    # Its sites have no container runtime, so its runs go on without their images.
    assert set(Run.objects.values_list("on_host", flat=True)) == {True}
    call_command("audit", "--database-only", stdout=io.StringIO())
    stored = Sample.objects.values_list("scope", "subject_id", "user_id", "step", "start", "figures")
    assert all(row in stored for row in samples_of_0_1(facts["path"]))


def samples_of_0_1(path):
    """That version had one table for the trends, and one for pools."""
    tables = {table: rows for table, _, rows in snapshot.tables(path)}
    for _, scope, subject_id, step, start, figures in tables.get("workflows_sample", ()):
        yield scope, subject_id, 0, step, start, json.loads(figures)
    for _, step, start, *figures, pool_id, user_id in tables.get("pools_sample", ()):
        yield "pool", pool_id, user_id, step, start, dict(zip(usage.FIGURES, figures, strict=True))


@pytest.mark.slow
def test_its_work_goes_on_to_the_end(swif, cluster, clock, monkeypatch):
    # While the server was away, the batch jobs ran, and the pool's nodes ended.
    monkeypatch.setattr(htcondor, "look", lambda login: htcondor.Queue("somebody"))
    monkeypatch.setattr(htcondor, "clear_slots", lambda login, names: None)
    monkeypatch.setattr(nodes, "_scancel", lambda pilots, *flags: list(pilots))
    for job in cluster.alive():
        job.end("COMPLETED") if job.request.name.startswith("pilot-") else job.run()
    clock.shift(timedelta(hours=1))
    Path("mended").touch()
    swif("run looking")
    swif("modify-jobs w -names 'too large' -disk 1MB")
    for name in ("w", "T"):
        swif(f"retry-jobs {name}")
    swif.settle(10)

    now = snapshot.jobs_of(swif)
    assert {name: state for name, state in now.items() if state not in ("done", "abandoned")} == {}
    assert {swif(f"wait {name} -timeout 0").code for name in {name.partition("/")[0] for name in now}} == {0}
    assert max(Counter(Path("runs").read_text().split()).values()) == 1
    assert [Path(f"{name}.out").read_text() for name in ("queued", "running", "c")] == ["a", "a", "c"]
    for name in ("finished", "cached", "rolled-back", "rolling-back", "looking", "hashing", "ended", "recorded"):
        assert swif(f"wdl-outputs {name}").json == {"main.sum": 12}
    assert not Pilot.objects.filter(followed=True).exists()
    call_command("audit", "--database-only", stdout=io.StringIO())

"""A savepoint is the backup, and rolling back to it the restore. The sites and the batch system keep what they have."""

import io
from datetime import timedelta
from pathlib import Path

import pytest
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.utils import timezone

from sites.models import Site
from swifsite import setup
from swifsite.control.models import Cluster
from tests import tasks
from tests.harness import change
from workflows import recovery
from workflows.models import Attempt, Workflow
from workflows.workdir import ledger


@pytest.fixture
def restore(swif, monkeypatch):
    monkeypatch.setattr(setup, "install", lambda: None)
    if connection.vendor == "mysql":
        # It would commit the test's transaction. A rollback there leaves the counters as they are.
        monkeypatch.setattr(recovery, "skip_ids", lambda: None)

    def restore(backup, *flags):
        if backup:
            transaction.savepoint_rollback(backup)
        call_command("recover", *flags, stdout=(out := io.StringIO()))
        return out.getvalue()

    return restore


def poll(swif):
    swif.clock.shift(3)
    swif.settle()


def runs():
    return sorted(Path("runs").read_text().split())


def test_nothing_that_was_submitted_after_the_backup_runs_again(swif, cluster, restore, tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "PIECE_BYTES", 150)
    Path("in.txt").write_text("data")
    cluster.auto_run = False
    command = f"echo $SWIF_JOB_NAME >> {tmp_path}/runs; echo $SWIF_JOB_NAME | tee made.txt"
    swif.add("queued", "-output made.txt queued.out", command)
    swif.add("failing", "", f"{command}; [ -e {tmp_path}/mended ]")
    swif.run()
    swif("add-rule w -problems SWIF_SYSTEM_ERROR")
    swif.add("staging", "-input in.txt in.txt -output made.txt staging.out", command)
    swif.step("analysis")
    swif.add("finished", f"-output made.txt finished.out -stdout {tmp_path}/log -stderr {tmp_path}/log", command)
    swif.add("live", f"-input in.txt in.txt -output match:*.txt {tmp_path}/live/ -antecedent finished", command)
    swif.add("never", "-antecedent live", command)
    backup = transaction.savepoint()

    swif.settle()
    for job in cluster.alive():
        job.run()
    poll(swif)
    swif("retry-jobs w")
    swif.settle()
    cluster.jobs[-1].run()
    poll(swif)
    Path("mended").touch()
    swif("retry-jobs w")
    swif.settle()
    last_id = Attempt.objects.latest("id").id

    assert restore(backup) == "owner/w: 4 submitted since, 3 finished since, 0 would run again; paused\n"
    assert restore(None) == "owner/w: 0 submitted since, 0 finished since, 0 would run again; paused\n"
    swif.run()
    for job in cluster.alive():
        job.run()
    cluster.auto_run = True
    poll(swif)
    finished = dict.fromkeys(["queued", "staging", "finished"], "SWIF_SYSTEM_ERROR")
    assert swif.progress() == finished | {"failing": "done", "live": "done", "never": "done"}
    assert swif("logs w staging -stdout").out == "staging\n"
    assert [group["command"].split()[1] for group in swif.server.problems("w")] == ["bless-jobs"]
    swif("bless-jobs w -problems SWIF_SYSTEM_ERROR")
    poll(swif)
    assert set(swif.progress().values()) == {"done"}
    assert runs() == [*["failing"] * 3, "finished", "live", "never", "queued", "staging"]
    assert [path.name for path in Path("live").iterdir()] == ["made.txt"]
    assert swif.attempt("never").id > last_id
    assert [path for path in swif.leftovers() if not path.startswith("input/")] == []


@pytest.mark.once
def test_an_attempt_that_was_noted_and_never_submitted_runs_once(swif, cluster, restore, tmp_path):
    cluster.auto_run = False
    swif.add("a", "", f"echo a >> {tmp_path}/runs")
    swif("run w")
    backup = transaction.savepoint()
    swif.settle()
    cluster.jobs.clear()
    assert restore(backup, "--go-on") == "owner/w: 1 submitted since, 0 finished since, 0 would run again; goes on\n"
    cluster.auto_run = True
    swif.clock.shift(Site.objects.get().submit_timeout + 60)
    swif.settle()
    assert (swif.progress(), runs()) == ({"a": "done"}, ["a"])


@pytest.mark.once
@pytest.mark.slow
def test_a_pipeline_that_grew_after_the_backup_stays_paused(swif, restore):
    part = tasks.task("part", tasks.job("work"))
    tasks.load(swif, tasks.job("split", tasks.fan_out("part", 2), creates="part"), part)
    swif.pipeline("createStream T")
    swif.step("analysis")
    backup = transaction.savepoint()
    swif.settle()
    assert restore(backup, "--go-on").endswith(": 1 submitted since, 1 finished since, 2 would run again; paused\n")
    swif.settle()
    assert list(swif.progress().values()) == ["SWIF_SYSTEM_ERROR"]


def test_it_says_what_it_could_not_look_at_and_waits_for_workers_to_stop(swif, site, restore):
    swif.add("a")
    swif("run w")
    change(site, pinned_to="elsewhere")
    with pytest.raises(CommandError, match="owner at farm: only elsewhere may reach it"):
        restore(None, "--go-on")
    assert Workflow.objects.get().suspended
    Cluster.objects.create(name="host:1", beat_at=timezone.now() + timedelta(minutes=1))
    with pytest.raises(CommandError, match="host:1 are running"):
        restore(None)

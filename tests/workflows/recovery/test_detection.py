"""When a restore is noticed, and when none is."""

import re
import shutil
from datetime import timedelta
from pathlib import Path

import pytest
from django.core.management import CommandError
from django.utils import timezone

from sites.models import Login, Serial
from sites.shells.local import LocalShell
from swifsite.client import datacat
from swifsite.control.models import Cluster
from tests.harness import change
from tests.workflows.recovery.backups import audit, poll, run_all, runs, told
from workflows.models import Workflow
from workflows.recovery import detection


@pytest.mark.once
@pytest.mark.slow
def test_what_is_made_before_the_restore_is_noticed_meets_nothing_of_the_lost_work(swif, cluster, backups):
    """The new workflow, job, attempt and input all get the ids and the names that the lost ones had."""

    def add(run):
        Path(f"{run}.dat").write_text(run)
        swif.add("fit", f"-input in {run}.dat -output out {run}.out", "cat in | tee out")
        swif("run w")

    backup, cluster.auto_run = backups.make(), False
    add("5001")
    swif.settle()
    lost = swif.attempt("fit")
    backups.restore(backup, "snapshot")
    add("9999")
    poll(swif)
    run_all(swif, cluster)
    assert (swif.progress(), swif.attempt("fit").number, Path("9999.out").read_text()) == ({"fit": "done"}, 1, "9999")
    assert Path(lost.directory, "out").read_text() == Path(lost.stdout_path).read_text() == "5001"


@pytest.mark.once
@pytest.mark.slow
def test_a_job_that_the_batch_system_has_forgotten_shows_that_a_disk_was_rolled_back(swif, cluster, backups, count):
    cluster.auto_run = False
    swif.add("a", "", count)
    swif.run()
    backup = backups.make()
    run_all(swif, cluster)
    cluster.jobs[0].forgotten = True
    backups.restore(backup, "snapshot")
    swif.clock.shift(120)
    poll(swif)
    assert (swif.progress(), swif.attempt("a").number, runs()) == ({"a": "done"}, 1, ["a"])


@pytest.mark.once
@pytest.mark.slow
def test_a_backup_from_after_one_restore_is_restored_in_turn(swif, cluster, backups, count):
    cluster.auto_run = False
    swif.add("a", "-output out a.out -catalog /made", f"{count}; echo a > out")
    swif.add("b", "-antecedent a", count)
    swif.add("given up", "", f"{count}; false")
    swif("run w")
    backup = backups.make()
    swif.settle()
    backups.restore(backup)
    poll(swif)
    backup = backups.make()
    run_all(swif, cluster)
    swif("abandon-jobs w -names 'given up'")
    swif.settle()
    backups.restore(backup)
    poll(swif)
    run_all(swif, cluster)
    assert swif.progress() == {"a": "done", "b": "done", "given up": "abandoned"}
    assert (runs(), audit()) == (["a", "b", "given", "up"], [])
    assert swif.using(datacat)("find /made").out == f"{Path.cwd()}/a.out\n"


class Killed(BaseException):
    pass


@pytest.mark.once
@pytest.mark.sampled("after")
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_crash_at_any_command_is_not_taken_for_a_restore(swif, backups, count, monkeypatch, when):
    """Each command that notes something in the ledger is the end of a server once."""
    seen = set()

    def execute(shell, script, *rest, real=LocalShell.execute):
        kind = re.findall(rb"(?m)^append .*\.ledger-[\d-]+(\.ends)?", script)
        if not kind or kind[0] in seen:
            return real(shell, script, *rest)
        seen.add(kind[0])
        if when == "after":
            real(shell, script, *rest)
        raise Killed

    monkeypatch.setattr(LocalShell, "execute", execute)
    swif.add("a", "", count)
    swif("run w")
    for _ in range(2):
        with pytest.raises(Killed):
            swif.settle()
        # Even where it has cause to read the ledgers.
        shutil.rmtree(backups.home / "serials")
        detection.at_start(first=False)
        swif.clock.shift(30)
    poll(swif)
    assert (swif.progress(), runs(), told(), swif.leftovers()) == ({"a": "done"}, ["a"], [], [])


@pytest.mark.once
@pytest.mark.slow
def test_a_login_with_nothing_to_do_asks_its_site_nothing(swif, stranger, site, backups, give_login, monkeypatch):
    idle = give_login(stranger, site)
    swif.add("a")
    swif("run w")
    backup = backups.make()
    swif.settle()
    asked = set()
    monkeypatch.setattr(Login, "shell", lambda login, real=Login.shell: asked.add(login.id) or real(login))
    backups.restore(backup)
    poll(swif)
    assert (swif.progress(), idle.id in asked, Serial.objects.filter(login=idle).exists()) == (
        {"a": "done"},
        False,
        False,
    )


def test_recover_says_what_it_could_not_look_at_and_waits_for_workers_to_stop(swif, site, backups):
    swif.add("a")
    swif("run w")
    change(site, pinned_to="elsewhere")
    with pytest.raises(CommandError, match="owner at farm: only elsewhere may reach it"):
        backups.recover(None, "--go-on")
    assert Workflow.objects.get().suspended
    Cluster.objects.create(name="host:1", beat_at=timezone.now() + timedelta(minutes=1))
    with pytest.raises(CommandError, match="host:1 are running"):
        backups.recover(None)

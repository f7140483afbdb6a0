"""Two installations with the same directories. A rollback and a new key make the second of the test's database."""

import io
import shutil
from pathlib import Path

import pytest
from django.core.management import CommandError, call_command
from django.db import transaction
from django.utils import timezone

from sites.models import Installation, Login
from sites.storage import claims
from tests.disk import write_files
from tests.harness import change
from workflows.models import Attempt

pytestmark = pytest.mark.once

TASK = 'version 1.0\ntask t { command <<< touch out >>> output { File made = "out" } }'


@pytest.fixture
def second(swif, cluster, settings, tmp_path):
    """Leaves a job of the first one's in the queue, and returns its attempt."""

    def second():
        empty, cluster.auto_run = transaction.savepoint(), False
        add(swif, "5001")
        first = swif.attempt("fit")
        transaction.savepoint_rollback(empty)
        Installation.objects.create(id=1, key="second", upgraded_at=None)
        Login.objects.update(created_at=timezone.now())
        settings.SWIF_HOME = tmp_path / "mistyped"
        return first

    return second


def add(swif, run):
    Path(f"{run}.dat").write_text(run)
    swif.add("fit", f"-input in {run}.dat -output out {run}.out", "cat in | tee out")
    swif.run()


def take_over(*words):
    call_command("take-over", *words, stdout=(out := io.StringIO()))
    return out.getvalue()


@pytest.mark.sampled
@pytest.mark.parametrize("first_version", ["today's", "0.1.0"])
def test_the_second_is_held_until_it_takes_the_root_over(swif, cluster, second, tmp_path, first_version):
    first = second()
    if first_version == "0.1.0":
        Path(swif.root, ".swif/installation").unlink()
    add(swif, "9999")
    why = swif.why("fit")
    assert f"{swif.root} belongs to another installation of Swif" in why
    assert (f":{tmp_path}/home;" in why) == (first_version != "0.1.0")
    assert why.endswith("swifsite take-over farm --user owner")
    assert (swif.progress(), len(cluster.jobs)) == ({"fit": "preparing"}, 1)

    assert take_over("farm", "--user", "owner") == f"{swif.root} now belongs to this installation.\n"
    assert take_over("farm") == "No directory at farm belongs to another installation.\n"
    swif.settle()
    for job in cluster.alive():
        job.run()
    swif.settle(5)
    assert (swif.progress(), Attempt.objects.count(), Path("9999.out").read_text()) == ({"fit": "done"}, 1, "9999")
    assert Path(first.directory, "out").read_text() == Path(first.stdout_path).read_text() == "5001"


@pytest.mark.slow
def test_another_root_is_not_enough_where_the_logs_are_shared(swif, site, second, tmp_path):
    change(site, logs=str(tmp_path / "logs"))
    second()
    change(site, root=str(tmp_path / "other root"))
    add(swif, "9999")
    assert f"{tmp_path}/logs belongs to another installation" in swif.why("fit")


@pytest.mark.parametrize("setting", ["spool", "results"])
def test_so_are_the_spool_and_the_store_one_installation_s(swif, site, tmp_path, setting):
    change(site, **{setting: str(tmp_path / setting)})
    login = Login.objects.get()
    claims.claim(login, f"{getattr(login, setting)}/below")
    Installation.objects.update(key="second")
    with pytest.raises(claims.Foreign, match=f"{setting}.* belongs to another"):
        claims.claim(login, getattr(login, setting), afresh=True)


@pytest.mark.slow
def test_work_under_way_in_a_root_that_has_become_another_s_ends_and_removes_nothing(swif, cluster):
    cluster.auto_run = False
    add(swif, "5001")
    Path(swif.root, ".swif/installation").write_text("second elsewhere\n")
    claims._claimed.clear()
    cluster.jobs[0].run()
    swif.settle(5)
    assert (swif.progress(), Path("5001.out").read_text()) == ({"fit": "done"}, "5001")
    assert (len(list(Path(swif.root, "input").iterdir())), Path(swif.attempt("fit").directory).exists()) == (1, True)


@pytest.mark.slow
def test_a_root_stays_ours_through_a_purge(swif, monkeypatch):
    monkeypatch.setattr(claims, "TRUSTED_SECONDS", 0)
    Installation.objects.create(id=1, key="new", upgraded_at=None)
    for name, purge in [("a", ""), ("b", ".swif/installation"), ("c", ".")]:
        if purge:
            shutil.rmtree(swif.root) if purge == "." else Path(swif.root, purge).unlink()
        swif.add(name)
        swif.run()
    assert set(swif.progress().values()) == {"done"}


@pytest.mark.slow
def test_a_wdl_run_puts_nothing_in_another_installation_s_store(swif, site, tmp_path):
    write_files({f"{swif.root}/.swif/installation": "second\n", "store/.swif-installation": "second\n", "t.wdl": TASK})
    change(site, results=str(tmp_path / "store"))
    assert "store belongs to another installation" in swif.refusal("add-wdl w -wdl t.wdl")
    change(site, results="")
    assert swif.try_to("add-wdl w -wdl t.wdl").code == 0
    swif.run()
    assert "swif dir belongs to another installation" in swif.why("t")
    change(site, root=str(tmp_path / "own"))
    swif.settle(15)
    [made] = swif("wdl-outputs w").json.values()
    assert (Path(made).exists(), [path.name for path in tmp_path.glob("own/**/calls/**/out")]) == (True, ["out"])


def test_take_over_names_what_it_cannot_find(swif):
    with pytest.raises(CommandError, match="unknown site frm; there are: farm"):
        take_over("frm")
    with pytest.raises(CommandError, match="bob has no login at farm"):
        take_over("farm", "--user", "bob")

"""A directory that does not answer holds up only its own files."""

from pathlib import Path

import pytest

from sites.models import Site
from tests.disk import write_files
from tests.harness import change
from tests.standins.frozen import Frozen
from transfers.models import MoverTask, Transfer
from transfers.sources.stalls import Stalls

pytestmark = pytest.mark.once


@pytest.fixture
def frozen(swif, site):
    frozen = Frozen("cold")
    change(site, env=frozen.env)
    yield frozen
    frozen.thaw()


def writing(name, *remotes):
    outputs = [{"local": "out", "remote": remote} for remote in remotes]
    return {"name": name, "command": f"echo {name} > out", "outputs": outputs}


def is_done(swif, name):
    return lambda: swif.progress()[name] == "done"


def test_other_outputs_pass_one_that_is_stuck_in_their_task(swif, frozen):
    frozen.freeze()
    swif.load([writing("before", "warm/a"), writing("stuck", "cold/b"), writing("after", "warm/c")])
    swif("run w")
    swif.step_until(lambda: swif.progress() == {"before": "done", "stuck": "reaping", "after": "done"})
    assert swif.why("stuck") == f"waiting for the directory {frozen.directory}, which does not answer"
    frozen.thaw()
    swif.step_until(is_done(swif, "stuck"))
    swif.settle()
    delivered = {str(path): path.read_text() for name in ("warm", "cold") for path in Path(name).iterdir()}
    assert delivered == {"warm/a": "before\n", "cold/b": "stuck\n", "warm/c": "after\n"}


@pytest.mark.slow
def test_many_stuck_outputs_take_few_processes_and_no_place_of_the_others(swif, frozen):
    frozen.freeze()
    swif.load([writing("stuck", *(f"cold/{n}" for n in range(200)))])
    swif("run w")
    swif.step_until(lambda: Transfer.objects.exists() and not Transfer.objects.filter(wait_reason="").exists())
    assert MoverTask.objects.count() <= 6
    Path("in").write_text("data")
    swif.add("other", "-input in in -output out warm/out", "cat in > out")
    swif.step_until(is_done(swif, "other"))
    frozen.thaw()
    swif.step_until(is_done(swif, "stuck"))
    assert sorted(int(path.name) for path in Path("cold").iterdir()) == list(range(200))


@pytest.mark.slow
def test_sftp_tasks_go_on_with_the_other_outputs_too(swif, frozen, tmp_path):
    """Both ends of the tasks are on this host."""
    Site.objects.create(name="far", batch="fake", mover="sftp", root=str(tmp_path / "far"), default=True)
    test_other_outputs_pass_one_that_is_stuck_in_their_task(swif, frozen)
    assert swif.attempt("stuck").login.site.name == "far"


def test_other_inputs_are_staged_beside_one_that_cannot_be_looked_at(swif, frozen):
    write_files({"cold/in": "cold", "warm/in": "warm"})
    frozen.freeze()
    for name in ("cold", "warm"):
        swif.add(name, f"-input in {name}/in -output out {name}.out", "cat in > out")
    swif("run w")
    swif.step_until(is_done(swif, "warm"))
    assert swif.why("cold") == f"waiting for the directory {frozen.directory}, which does not answer"
    frozen.thaw()
    swif.settle(40)
    assert (Path("cold.out").read_text(), swif.attempt("cold").number) == ("cold", 1)


@pytest.mark.slow
def test_stuck_inputs_leave_the_places_for_staging_ahead_to_other_workflows(swif, site, frozen):
    change(site, stage_ahead=1)
    write_files({"cold/in": "cold", "warm/in": "warm"})
    frozen.freeze()
    swif.add("cold", "-input in cold/in")
    swif.run()
    swif("add-job other -create -name warm -input in warm/in true")
    swif("run other")
    swif.step_until(is_done(swif, "warm"))


def test_only_a_directory_with_several_stalls_counts_as_frozen():
    assert Stalls(["/a/b/1", "/a/b/2", "/a/c/1", "/a/d/1"]).frozen == []
    assert Stalls(["/a/b/1", "/a/b/2", "/a/b/3"]).frozen == ["/a/b/"]
    assert Stalls(f"/a/b/run{n}/out/file" for n in range(8)).frozen == ["/a/b/"]
    assert Stalls(f"/top{n}/file" for n in range(8)).frozen == []

"""Jobs on the testbed's real HTCondor, with one pilot that is started by hand."""

from pathlib import Path

import pytest

from sites import selftest
from sites.batch import Request
from tests import tasks, wdls
from tests.e2e.server import eventually
from tests.harness import change
from tests.testbed import condor
from workflows.models import Attempt, Job

pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("slurm"), pytest.mark.usefixtures("condor_site", "pilot")]


@pytest.fixture(scope="module")
def pilot():
    if not condor.is_up():
        pytest.skip("needs HTCondor")
    # As a rule, a job's memory is looked at every five minutes.
    with condor.pilot(STARTER_UPDATE_INTERVAL=1, STARTER_INITIAL_UPDATE_INTERVAL=1):
        yield


def finish(swif, **expected):
    swif.until(lambda: not Job.objects.exclude(progress__in=["done", "problem"]).exists() and not rules_are_due())
    assert swif.progress() == expected, list(Attempt.objects.values_list("details", "stderr_tail"))
    # A job that ended cleanly is done, and its directory is gone, a moment before it leaves the queue.
    eventually(lambda: condor.jobs_of(swif.attempt(next(iter(expected))).login, "SwifName") == [], 10)


def rules_are_due():
    return Attempt.objects.filter(rules_due_at__isnull=False).exists()


def stalls_once(swif):
    """A command that runs until it is stopped, and then says that all went well. The second time it ends at once."""
    return f"echo $PWD >> {swif.home}/runs; mkdir {swif.home}/once || exit 0; trap 'exit 0' TERM; sleep 300 & wait"


@pytest.mark.sampled
@pytest.mark.parametrize("condor_site", ["ssh", "sudo"], indirect=True)
def test_each_end_gets_its_code_and_an_evicted_job_runs_again_elsewhere(swif):
    name = "a $(b) \"c\" 'd' $$(e)"
    swif.add(name, f"-output out {swif.home}/out", 'echo "$SWIF_JOB_NAME|$HOME|$USER|$SWIF_CONDOR_ID" > out')
    swif.add("failed", "", "exit 3")
    swif.add("evicted", "", stalls_once(swif))
    for stopped in ("held", "removed"):
        swif.add(stopped, "", f"touch {swif.home}/{stopped}; sleep 300")
    swif.add("wide", "-cores 99 -ram 1GB")
    swif.run()
    swif.until(lambda: all((swif.home / each).exists() for each in ("once", "held", "removed")))
    swif.until(lambda: "no node in the HTCondor pool has 99 cores" in swif.why("wide"))
    condor.as_user("condor_vacate_job", swif.attempt("evicted").batch_id)
    condor.as_user("condor_hold", "-reason", "disks are being changed", swif.attempt("held").batch_id)
    condor.as_user("condor_hold", "-reason", "over the memory limit of all nodes", swif.attempt("wide").batch_id)
    condor.as_user("condor_rm", swif.attempt("removed").batch_id)
    ends = {"failed": "SLURM_FAILED", "held": "SLURM_HELD", "wide": "SLURM_HELD", "removed": "SLURM_CANCELLED"}
    finish(swif, **{name: "done"}, evicted="done", **ends)

    user, home = condor.as_user("sh", "-c", "id -un; echo $HOME").split()
    assert (swif.home / "out").read_text() == f"{name}|{home}|{user}|{swif.attempt(name).batch_id}\n"
    assert swif.attempt("failed").exit_code == 3
    assert swif.attempt("held").details == f"Held by the batch system: disks are being changed (by user {user})"
    attempts = Attempt.objects.filter(job__name="evicted").order_by("id")
    assert [each.problem for each in attempts] == ["SLURM_PREEMPTED", ""]
    assert (swif.home / "runs").read_text().splitlines() == [each.directory for each in attempts]


@pytest.mark.slow
def test_limits_are_enforced_and_a_cancelled_job_leaves_the_queue(swif):
    swif.add("late", "-time 1s", "sleep 300")
    swif.add("greedy", "-ram 30MB", "perl -e '$x = q(x) x 100e6; sleep 300'")
    swif.add("cancelled", "", "sleep 300")
    swif.add("fine", "-time 1h -ram 200MB", "sleep 3")
    swif.run()
    swif.until(lambda: swif.attempt("cancelled").started_at)
    swif("cancel-jobs w -names cancelled")
    swif.until(lambda: swif.progress()["late"] == "SLURM_TIMEOUT")
    swif.until(lambda: swif.progress()["greedy"] == "SLURM_OUT_OF_MEMORY", 90)
    finish(swif, late="SLURM_TIMEOUT", greedy="SLURM_OUT_OF_MEMORY", cancelled="USER_CANCEL", fine="done")
    assert swif.attempt("greedy").max_rss_bytes > 10**8


@pytest.mark.slow
def test_a_job_that_is_always_evicted_is_left_to_a_person(swif):
    swif.add("a", "", "condor_vacate_job $SWIF_CONDOR_ID; sleep 300")
    swif.run()
    swif.until(lambda: Attempt.objects.count() == 4, 90)
    finish(swif, a="SLURM_PREEMPTED")
    assert "limit of 4 attempts" in swif.why("a")


@pytest.mark.slow
def test_a_job_whose_directory_is_gone_ends_with_a_reason(swif):
    swif.add("first", "-cores 4", f"until test -e {swif.home}/go; do sleep 0.1; done")
    swif.run()
    swif.until(lambda: swif.attempt("first").started_at)
    swif.add("second")
    swif.until(lambda: "waiting for a node that is free" in swif.why("second"))
    condor.as_user("rm", "-r", swif.attempt("second").directory)
    (swif.home / "go").touch()
    # From 24.12 on, HTCondor makes the directory again for the sake of its log, and starts the job there.
    is_remade = tuple(map(int, condor.as_user("condor_version").split()[1].split(".")[:2])) >= (24, 12)
    finish(swif, first="done", second="SLURM_FAILED" if is_remade else "SLURM_HELD")
    second = swif.attempt("second")
    assert (".swif/run: No such file" if is_remade else second.directory) in second.details


@pytest.mark.slow
def test_nodes_can_be_named_or_kept_off(swif):
    [node] = set(condor.as_user("condor_status", "-af", "Machine").split())
    swif.add("off", f"-sbatch --exclude=other[1-3],{node.partition('.')[0]} ::")
    swif.add("on", f"-sbatch -w {node} -x other1 ::")
    swif.run()
    swif.until(lambda: swif.progress()["on"] == "done")
    assert (swif.attempt("on").nodes, swif.attempt("off").batch_state) == (node, "PENDING")


@pytest.mark.slow
def test_a_pipeline_runs_with_its_batch_options(swif):
    options = "--cpus-per-task=2 --mem=300M --qos=long"
    command = 'pipelineSet CORES "$(sed -n "s/^RequestCpus = //p" "$_CONDOR_JOB_AD")"'
    first = tasks.process("first", f"<job batchOptions='{options}'>{command}</job>")
    told = 'pipeline.getProcessInstance("first").getVariable("CORES")'
    tasks.run(swif, first, tasks.script("second", f"assert int({told}) == 2", "first"))
    finish(swif, **{"first[0]": "done", "second[0]": "done"})


@pytest.mark.slow
def test_a_wdl_call_keeps_its_paperwork(swif):
    wdl = wdls.Wdl(swif)
    calls = wdls.workflow("scatter (n in [1, 2]) { call add { input: a = n } }", "Array[Int] sums = add.sum")
    wdl.start(wdls.document(wdls.ADD, calls))
    swif.until(lambda: set(wdl.outcomes().values()) == {"succeeded"} and not swif.leftovers())
    assert wdl.outputs() == {"sums": [2, 3]}
    for attempt in Attempt.objects.all():
        papers = {path.name: path.read_text() for path in Path(attempt.paperwork).iterdir()}
        assert (papers["stdout.submit"], papers["stderr.submit"]) == (f"{attempt.batch_id} - {attempt.batch_id}\n", "")
        assert "condor_submit" in papers["script.submit"]
        assert f"initialdir = {attempt.directory}\n" in papers["submitFile"]
        assert papers["execution.log"].count("Normal termination (return value 0)") == 1


@pytest.mark.slow
def test_paths_stay_text(swif, condor_site):
    directory = swif.home / "a $(b) $ENV(HOME) $$c \"d\" 'e' \\f, #é"
    condor.as_user("mkdir", "-p", directory / ".swif")
    (directory / 'it\'s "$(run)"').write_text("pwd")
    request = Request("a.1", str(directory), f'{directory}/it\'s "$(run)"', f"{directory}/$(log)")
    condor_site.logins.get().batch_system().submit([request])
    condor.as_user("condor_wait", "-wait", "60", directory / ".swif/events")
    assert (directory / "$(log)").read_text() == f"{directory}\n"


@pytest.mark.slow
@pytest.mark.parametrize("condor_site", ["ssh", "sudo"], indirect=True)
def test_the_site_passes_its_test(condor_site, monkeypatch):
    monkeypatch.setattr(selftest, "RUN_SECONDS", 60)
    steps = list(selftest.SiteTest(condor_site, condor_site.logins.get()).run())
    assert [step for step in steps if not step.passed] == []
    assert " ran on " in steps[-1].detail


@pytest.mark.slow
def test_a_job_can_work_in_htcondor_s_scratch_directory(swif, condor_site):
    change(condor_site, scratch="$_CONDOR_SCRATCH_DIR")
    condor_site.full_clean()
    swif.add("a", f"-output out {swif.home}/out", "pwd > out")
    swif.run()
    finish(swif, a="done")
    assert "/execute/dir_" in (swif.home / "out").read_text()

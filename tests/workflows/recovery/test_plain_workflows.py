"""After a restore, a plain workflow's jobs do not run again."""

import shutil
from pathlib import Path

import pytest
from django.db import transaction

from sites.errors import SiteFault
from sites.models import Installation, Login, Site
from tests.workflows.recovery.backups import as_version_0_1_0_left_it, audit, poll, run_all, runs, told
from workflows.models import Attempt, Job, Notice
from workflows.recovery import detection
from workflows.workdir import ledger


@pytest.mark.once
def test_a_job_whose_logs_were_deleted_does_not_run_again(swif, backups, count):
    swif.add("a", "", count)
    swif("run w")
    backup = backups.make()
    swif.settle()
    shutil.rmtree(Path(swif.root, "logs"))
    backups.restore(backup)
    poll(swif)
    assert (runs(), swif.progress()) == (["a"], {"a": "done"})


@pytest.mark.sampled
@pytest.mark.parametrize("how", ["database", "snapshot", "copied home", "running server", "recover"])
def test_nothing_that_was_submitted_after_the_backup_runs_again(swif, cluster, backups, count, monkeypatch, how):
    monkeypatch.setattr(ledger, "PIECE_BYTES", 300)
    Path("in.txt").write_text("data")
    cluster.auto_run, here = False, Path.cwd()
    command = f"{count}; echo $SWIF_JOB_NAME | tee made.txt"
    swif.add("queued", "-output made.txt queued.out", command)
    swif.add("failing", "", f"{command}; [ -e {here}/mended ]")
    swif.run()
    swif("add-rule w -problems SWIF_SYSTEM_ERROR")
    swif.add("staging", "-input in.txt in.txt -output made.txt staging.out", command)
    swif.step("analysis")
    swif.add("finished", f"-output made.txt finished.out -stdout {here}/log -stderr {here}/log", command)
    swif.add("live", f"-input in.txt in.txt -output match:*.txt {here}/live/ -antecedent finished", command)
    swif.add("never", "-antecedent live", command)
    backup = backups.make()

    swif.settle()
    run_all(swif, cluster)
    swif("retry-jobs w")
    swif.settle()
    cluster.jobs[-1].run()
    poll(swif)
    Path("mended").touch()
    swif("retry-jobs w")
    swif.settle()
    last_id = Attempt.objects.latest("id").id

    summary = "4 submitted since, 3 finished since, 0 would run again"
    if how == "recover":
        assert backups.recover(backup) == f"owner/w: {summary}; paused\n"
        assert backups.recover(None) == "owner/w: 0 submitted since, 0 finished since, 0 would run again; paused\n"
        swif("run w")
    else:
        backups.restore(backup, how)
        assert [kind for kind, _ in audit()] == ["not-checked"]
    poll(swif)
    assert audit() == []
    cluster.auto_run = True
    run_all(swif, cluster)
    assert set(swif.progress().values()) == {"done"}
    assert runs() == [*["failing"] * 3, "finished", "live", "never", "queued", "staging"]
    assert swif("logs w staging -stdout").out == "staging\n"
    assert [(it.problem, it.exit_code) for it in Job.objects.get(name="failing").attempts.order_by("id")] == [
        *[("SLURM_FAILED", 1)] * 2,
        ("", 0),
    ]
    assert [path.name for path in Path("live").iterdir()] == ["made.txt"]
    assert swif.attempt("never").id > last_id
    assert (swif.leftovers(), audit()) == ([], [])
    assert (told()[0], f"w: {summary}" in told()[1]) == (detection.NOTICED, True)
    assert f"w: {summary}" in Notice.objects.get().text
    Path("finished.out").unlink()
    assert [kind for kind, _ in audit()] == ["lost-output"]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["database", "copied home"])
def test_a_job_waits_for_a_site_that_is_down_if_it_may_have_run_there(swif, backups, count, monkeypatch, how):
    far = Site.objects.create(name="far", batch="fake", root=str(Path("far").absolute()), env={"AT": "far"})
    swif.add("either", "", count)
    swif("add-site-job w either -site far")
    swif.add("near", "", count)
    swif("run w")
    backup = backups.make()
    release = swif.hold()
    swif.settle()
    release()
    assert (runs(), swif.attempt("either").login.site) == (["either"], far)

    def shell(login, real=Login.shell):
        if login.site == far:
            raise SiteFault("no route to the host")
        return real(login)

    with monkeypatch.context() as patch:
        patch.setattr(Login, "shell", shell)
        backups.restore(backup, how)
        poll(swif)
        assert swif.progress() == {"either": "preparing", "near": "done"}
        assert "far has yet to tell whether the job has run there" in swif.why("either")
    swif.clock.shift(120)
    poll(swif)
    assert (set(swif.progress().values()), runs()) == ({"done"}, ["either", "near"])
    assert (swif.attempt("either").login.site, swif.attempt("either").number) == (far, 1)


@pytest.mark.once
@pytest.mark.slow
def test_a_job_that_is_added_again_is_known_and_a_lost_workflow_is_named(swif, backups, count):
    swif("create w")
    swif("run w")
    backup = backups.make()
    swif.add("changed", "", count)
    swif.add("same", "", count)
    swif("add-job later -create -name elsewhere", count)
    swif("run later")
    swif.settle()
    backups.restore(backup, "running server")
    swif.add("changed", "", f"{count}; true")
    swif.add("same", "", count)
    poll(swif)
    assert swif.progress() == {"changed": "done", "same": "done"}
    assert runs() == ["changed", "changed", "elsewhere", "same"]
    assert "does not have these later workflows: later." in told()[1]


@pytest.mark.once
@pytest.mark.slow
def test_what_followed_a_job_that_was_rolled_back_after_the_backup_is_not_shown_as_done(swif, cluster, backups, count):
    swif.add("first", "", count)
    swif.add("second", "-antecedent first", count)
    swif.add("apart", "", count)
    swif("run w")
    backup = backups.make()
    swif.settle()
    cluster.auto_run = False
    swif("rollback w -names first")
    swif.settle()
    backups.restore(backup)
    poll(swif)
    run_all(swif, cluster)
    assert swif.progress() == {"first": "done", "second": "SWIF_SYSTEM_ERROR", "apart": "done"}
    swif("bless-jobs w -problems SWIF_SYSTEM_ERROR")
    poll(swif)
    assert (set(swif.progress().values()), runs()) == ({"done"}, ["apart", "first", "first", "second"])


@pytest.mark.once
@pytest.mark.slow
def test_a_ledger_of_0_1_0_is_read_and_what_it_does_not_say_is_left_to_a_person(swif, cluster, backups, count):
    cluster.auto_run = False
    for name in ("finished", "live"):
        swif.add(name, f"-output out {name}.out", f"{count}; echo > out")
    swif("add-rule w -problems SWIF_SYSTEM_ERROR")
    swif("run w")
    backup = backups.make()
    swif.settle()
    cluster.jobs[0].run()
    poll(swif)
    transaction.savepoint_rollback(backup)
    as_version_0_1_0_left_it(swif)
    shutil.rmtree(backups.home / "serials")
    Installation.objects.all().delete()
    detection.at_start(first=False)
    poll(swif)
    run_all(swif, cluster)
    assert (swif.progress(), audit()) == ({"finished": "SWIF_SYSTEM_ERROR", "live": "done"}, [])
    assert [group["command"].split()[1] for group in swif.server.problems("w")] == ["bless-jobs"]
    swif("bless-jobs w -problems SWIF_SYSTEM_ERROR")
    poll(swif)
    assert (set(swif.progress().values()), runs()) == ({"done"}, ["finished", "live"])


@pytest.mark.once
@pytest.mark.slow
def test_an_attempt_that_was_noted_and_never_submitted_runs_once(swif, cluster, backups, count):
    cluster.auto_run = False
    Path("in.txt").write_text("data")
    swif.add("a", "-input in.txt in.txt", f"cat in.txt && {count}")
    swif("run w")
    backup = backups.make()
    swif.settle()
    cluster.jobs.clear()
    said = backups.recover(backup, "--go-on")
    assert said == "owner/w: 1 submitted since, 0 finished since, 0 would run again; goes on\n"
    shutil.rmtree(f"{swif.root}/input")
    cluster.auto_run = True
    swif.clock.shift(Site.objects.get().submit_timeout + 60)
    swif.settle()
    assert (swif.progress(), runs()) == ({"a": "done"}, ["a"])


@pytest.mark.parametrize("backed_up", ["before the run", "while they wait"])
@pytest.mark.sampled("while they wait")
def test_attempts_that_bundles_ran_after_the_backup_do_not_run_again(swif, cluster, backups, count, backed_up):
    cluster.auto_run = False
    swif.add("ran", "", count)
    swif.add("waits", "-ram 1GB", count)
    swif("run w -bundle 30min")
    if backed_up == "while they wait":
        swif.settle()
    backup = backups.make()
    swif.settle()

    def run_bundle(ram_bytes):
        job = [job for job in cluster.alive() if job.request.ram_bytes == ram_bytes][-1]
        Path(job.request.directory, "closed").touch()
        job.run(PATH="/usr/bin:/bin")
        swif.settle(3)

    run_bundle(None)
    assert swif.progress() == {"ran": "done", "waits": "queued"}
    backups.restore(backup)
    swif.settle(80)
    run_bundle(10**9)
    assert (runs(), swif.progress(), Attempt.objects.count()) == (["ran", "waits"], {"ran": "done", "waits": "done"}, 2)

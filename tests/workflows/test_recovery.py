"""A savepoint is the backup, and rolling back to it the restore. The sites and the batch system keep what they have."""

import io
import re
import shutil
from datetime import timedelta
from pathlib import Path

import pytest
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.utils import timezone

from sites.db import counters
from sites.errors import SiteFault
from sites.models import Installation, Login, Message, Serial, Site
from sites.shells.local import LocalShell
from sites.storage import claims
from swifsite.client import datacat
from swifsite.control.models import Cluster
from swifsite.install import setup
from tests import tasks
from tests.harness import change
from workflows.audit import runner
from workflows.models import Attempt, Job, LostAttempt, Notice, Workflow
from workflows.recovery import detection
from workflows.workdir import ledger


class Backups:
    def __init__(self, swif, home):
        self.swif, self.home = swif, home
        detection.at_start(first=True)

    def make(self):
        shutil.copytree(self.home, self.home.with_name("backup"), dirs_exist_ok=True)
        return transaction.savepoint()

    def restore(self, backup, how="database"):
        """`how` is what the server sees of it: SWIF_HOME may be as it was, a copy, or rolled back with its disk."""
        transaction.savepoint_rollback(backup)
        claims._claimed.clear()
        if how == "copied home":
            shutil.rmtree(self.home)
            shutil.copytree(self.home.with_name("backup"), self.home)
        elif how == "snapshot":
            for path in self.home.glob("serials/*/[0-9]*"):
                old = self.home.with_name("backup") / path.relative_to(self.home)
                path.write_bytes(old.read_bytes() if old.exists() else b"")
        self.swif.clock.shift(1)
        if how != "running server":
            detection.at_start(first=False)

    def recover(self, backup, *flags):
        if backup:
            transaction.savepoint_rollback(backup)
        call_command("recover", *flags, stdout=(out := io.StringIO()))
        return out.getvalue()


@pytest.fixture
def backups(swif, settings, monkeypatch):
    monkeypatch.setattr(setup, "install", lambda: None)
    monkeypatch.setattr(runner, "SECOND_LOOK_AFTER_SECONDS", 0)
    if connection.vendor == "mysql":
        # It would commit the test's transaction. A rollback there leaves the counters as they are.
        monkeypatch.setattr(counters, "set_last_id", lambda table, last: None)
    return Backups(swif, settings.SWIF_HOME)


@pytest.fixture
def count(tmp_path):
    """A command that notes each run of its job."""
    return f'echo "$SWIF_JOB_NAME" >> {tmp_path}/runs'


def poll(swif):
    """It also outlasts the hold of a loop that has met the restore."""
    for _ in range(2):
        swif.clock.shift(5)
        swif.settle(0)


def run_all(swif, cluster):
    for job in cluster.alive():
        job.run()
    poll(swif)


def runs():
    return sorted(Path("runs").read_text().split())


def audit():
    since = timezone.now() - timedelta(days=1)
    return [finding for login in runner.logins() for finding in runner.check_login(login, since, checksums=True)]


def told():
    return list(Message.objects.filter(source="recovery").order_by("id").values_list("text", flat=True))


def as_version_0_1_0_left_it(swif):
    shutil.rmtree(Path(swif.root, ".swif/ledgers"))
    for path in Path(swif.root).glob("logs/*/*/.ledger-*"):
        path.write_text(re.sub(r"(?m)^(\+.*)?\n", "", path.read_text()))
    for path in [*Path(swif.root).glob("logs/*/*/*.ends"), *Path(swif.root).glob(".swif/[si]*")]:
        path.unlink()
    Job.objects.update(added_at=None)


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


def pipeline(swif, count):
    part = tasks.task("part", tasks.job("work", f"{count}; pipelineSet square $((n * n))"))
    split = f"{count}; for n in 2 3; do pipelineCreateStream part $n n=$n; done; pipelineSet unit m"
    total = f"""
open("{Path.cwd()}/runs", "a").write("total\\n")
parts = pipeline.getCurrentStream().getSubStreams("part")
pipeline.setVariable("sum", sum(int(it.getProcessInstance("work").getVariable("square")) for it in parts))
"""
    values = '${pipeline.getProcessInstance("total").getVariable("sum")}'
    values += '${pipeline.getProcessInstance("split").getVariable("unit")}'
    tasks.load(
        swif,
        tasks.job("split", split, creates="part"),
        tasks.script("total", total, after="part.work"),
        tasks.job("report", f"{count}; echo $answer > {Path.cwd()}/answer", "total", variables={"answer": values}),
        part,
    )


@pytest.mark.once
@pytest.mark.sampled
@pytest.mark.parametrize("stream", ["before", "after"])
def test_a_pipeline_grows_again_from_what_its_processes_had_told_it(swif, cluster, backups, count, stream):
    pipeline(swif, count)
    if stream == "before":
        swif.pipeline("createStream T")
    backup = backups.make()
    if stream == "after":
        swif.pipeline("createStream T")
    cluster.auto_run = False
    swif.settle()
    run_all(swif, cluster)
    run_all(swif, cluster)
    swif.settle()
    assert (len(cluster.alive()), len(runs())) == (1, 4)

    # The second time, the ledger also has what the first restored database did.
    for _ in range(1 if stream == "before" else 2):
        backups.restore(backup)
        if stream == "after":
            swif.pipeline("createStream T")
        poll(swif)
        run_all(swif, cluster)
        assert list(swif.progress().values()) == ["done"] * 5
        assert runs() == ["part.work[0.2]", "part.work[0.3]", "report[0]", "split[0]", "total"]
    assert (Path("answer").read_text(), LostAttempt.objects.count(), audit()) == ("13m\n", 0, [])
    assert Job.objects.get(name="total[0]").instance.variables == {"sum": 13}


@pytest.mark.once
@pytest.mark.slow
def test_a_stream_with_a_lost_one_s_number_and_other_arguments_runs(swif, backups, tmp_path):
    tasks.load(swif, tasks.job("work", f"echo $run >> {tmp_path}/runs"))
    backup = backups.make()
    swif.pipeline("createStream T -D run=1")
    swif.settle()
    backups.restore(backup)
    swif.pipeline("createStream T -D run=2")
    poll(swif)
    assert (swif.progress(), runs()) == ({"work[0]": "done"}, ["1", "2"])


WDL = """version 1.0
task square {
  input { Int n }
  command <<< COUNT; echo $((~{n} * ~{n})) > out >>>
  output { File made = "out"  Int value = read_int("out") }
}
task add {
  input { Array[File] files  Int first }
  command <<< COUNT; echo $((~{first} + $(cat '~{sep="' '" files}' | paste -sd+))) >>>
  output { Int sum = read_int(stdout()) }
}
workflow main {
  call square as seed { input: n = 1 }
  scatter (n in [seed.value + 1, 3]) { call square { input: n = n } }
  call add { input: files = square.made, first = seed.value }
  output { Int sum = add.sum }
}
"""


@pytest.mark.once
@pytest.mark.slow
def test_a_wdl_run_goes_on_with_the_values_that_its_calls_had_given(swif, cluster, backups, count):
    Path("main.wdl").write_text(WDL.replace("COUNT", count))
    cluster.auto_run = False
    assert swif.try_to("add-wdl w -wdl main.wdl").code == 0
    swif("run w")
    backup = backups.make()
    swif.settle()
    run_all(swif, cluster)
    cluster.alive()[0].run()
    poll(swif)
    assert len(runs()) == 2

    backups.restore(backup)
    poll(swif)
    cluster.auto_run = True
    run_all(swif, cluster)
    assert swif("wdl-outputs w").json == {"main.sum": 14}
    assert (len(runs()), len(set(runs())), audit()) == (4, 4, [])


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
def test_a_pipeline_whose_results_0_1_0_did_not_keep_is_paused(swif, cluster, backups, count):
    tasks.load(swif, tasks.job("a", count), tasks.job("b", count, "a"), tasks.job("mend", count, "a:FAILED"))
    swif.pipeline("createStream T")
    backup = backups.make()
    swif.settle()
    transaction.savepoint_rollback(backup)
    as_version_0_1_0_left_it(swif)
    backups.recover(None, "--go-on")
    for name in ("a[0]", "b[0]"):
        poll(swif)
        assert (swif.progress()[name], Workflow.objects.get().suspended) == ("SWIF_SYSTEM_ERROR", True)
        swif("bless-jobs T -problems SWIF_SYSTEM_ERROR")
        poll(swif)
        swif("run T")
    assert (set(swif.progress().values()), runs()) == ({"done"}, ["a[0]", "b[0]"])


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

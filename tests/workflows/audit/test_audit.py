"""`swifsite audit`. Each case breaks one thing in a system that the audit has just found to be in order."""

import io
import shutil
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.db.models import F
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from sites.batch import Handle
from sites.models import Lease, Storage
from sites.shells import call, detached
from swifsite.install import setup
from swifsite.management.commands import audit as command
from tests import tasks, wdls
from tests.harness import change
from tests.testbed import site_env
from transfers.loops.transfer import partial_file
from transfers.models import StagedCopy, Transfer
from workflows.audit import leftovers, runner
from workflows.loops import retention
from workflows.models import Attempt, Barrier, Dependency, Event, Job, JobCount, Rollback, Summary, Workflow
from workflows.pipelines.models import Instance, Stream
from workflows.state import states
from workflows.wdl.models import Call, Run, Scope


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    monkeypatch.setattr(runner, "SECOND_LOOK_AFTER_SECONDS", 0)
    monkeypatch.setattr(setup, "needs_migrating", lambda: False)


def audit(*flags):
    """The exit code, and the findings."""
    out, code = io.StringIO(), 0
    try:
        call_command("audit", *flags, stdout=out)
    except CommandError as error:
        code = error.returncode
    return code, [line for line in out.getvalue().splitlines() if not line.startswith(("Checking", "The audit"))]


def finds(kind, words, *flags):
    code, lines = audit(*flags)
    assert code == 1
    assert any(line.startswith(f"{kind}: ") and words in line for line in lines), (kind, words, lines)


def each_is_found(cases, *flags):
    """Each case is what changes the database, a kind and some words."""
    assert audit(*flags) == (0, [])
    for damage, kind, words in cases:
        with transaction.atomic():
            assert damage(), words
            finds(kind, words, *flags)
            transaction.set_rollback(True)


def setting(rows, **values):
    return lambda: rows.update(**values)


def job(name):
    return Job.objects.filter(name=name)


def attempts(name):
    return Attempt.objects.filter(job__name=name)


@pytest.fixture
def busy(swif, cluster):
    """Jobs that are done, have failed twice, run, and wait."""
    Path("in").write_text("input")
    swif.add("done", "-input in in -output out result", "cat in > out")
    swif.add("failed", "-output out never", "echo half > out; false")
    swif.run()
    swif("retry-jobs w")
    swif.settle()
    cluster.auto_run = False
    swif.add("running", "-input in in -antecedent done")
    swif.add("waiting", "-antecedent running")
    swif.settle()
    cluster.jobs[-1].start()
    swif.settle(31)
    assert swif.progress() == {"done": "done", "failed": "SLURM_FAILED", "running": "running", "waiting": "pending"}
    return swif


def test_it_finds_what_is_wrong_in_the_database(busy):
    first, barrier = attempts("failed").filter(number=1), Barrier.objects.filter(subject="running")
    moves = Event.objects.filter(job__name="done", subject="attempt")
    inputs, outputs = (Transfer.objects.filter(direction=each) for each in ("input", "output"))
    live_input = inputs.filter(takes_room=True)

    def dispatched_again():
        (event := moves.get(new_state="dispatched")).id = None
        event.save()
        return event

    def unwanted_copy():
        job("running").get().inputs.update(needed=False)
        return inputs.update(copy=None) and StagedCopy.objects.update(maybe_unused=False)

    cases = [
        (dispatched_again, "ran-twice", "was dispatched 2 times"),
        (setting(first, may_be_running=True), "ran-twice", "may be running beside a later one"),
        (setting(attempts("failed"), state="done"), "ran-twice", "2 attempts that are done in execution 1"),
        (setting(outputs, state="failed"), "lost-output", "with 1 of its outputs not delivered"),
        (setting(attempts("done"), state="reaping"), "lost-output", "its latest attempt is not done"),
        (setting(attempts("failed"), cleanup_due=True), "lost-output", "its directory is given up"),
        (setting(attempts("done"), may_be_running=True), "orphan-job", "is not being cancelled"),
        (setting(job("running"), state="abandoned"), "orphan-job", "is not being cancelled"),
        (setting(attempts("done"), cleaned=False), "orphan-file", "keeps its directory"),
        (unwanted_copy, "orphan-file", "is not going to be removed"),
        (setting(attempts("failed"), resolution="retried"), "stuck", "neither a live attempt nor an open problem"),
        (setting(attempts("running"), may_be_running=False), "stuck", "is not being polled for"),
        (setting(job("waiting"), unmet=0), "stuck", "(waiting) could start"),
        (setting(barrier, changed=True), "stuck", "have yet to be told"),
        (setting(Dependency.objects.all(), satisfied=False), "stuck", "wait for done will never be told"),
        (lambda: Rollback.objects.create(workflow=Workflow.objects.get(), jobs=[]), "stuck", "rollback is unfinished"),
        (setting(live_input, state="active"), "stuck", "is being moved by no task"),
        (setting(live_input, state="waiting"), "stuck", "nobody is staging"),
        (setting(Storage.objects.all(), quota=4), "over-quota", "has 5 bytes of inputs, and a quota of 4"),
        (
            setting(JobCount.objects.filter(progress="done"), count=3),
            "wrong-count",
            "3 jobs as succeeded in phase 0 at farm",
        ),
        (lambda: JobCount.objects.filter(progress="problem").delete(), "wrong-count", "0 jobs as SLURM_FAILED"),
        (setting(Summary.objects.all(), jobs=5), "wrong-count", "counts 5 jobs, and there are 4"),
        (setting(Summary.objects.all(), attempts=3), "wrong-count", "counts 3 attempts, and there are 4"),
        (setting(Summary.objects.all(), output_bytes=0), "wrong-count", "counts 0 output bytes, and there are 5"),
        (setting(job("failed"), attempt_count=1), "wrong-count", "counts 1 attempts"),
        (setting(first, resolution=""), "wrong-count", "among the open problems"),
        (setting(job("waiting"), unmet=2), "wrong-count", "counts 2 unmet dependencies, and has 1"),
        (setting(barrier, outstanding=2), "wrong-count", "running with 2 of 1 left"),
        (setting(inputs, takes_room=True), "wrong-count", "though the attempt has ended"),
        (setting(outputs, takes_room=True), "wrong-count", "directory is gone"),
        (setting(job("running"), progress="queued"), "wrong-state", "is counted as queued, and is running"),
        (setting(Dependency.objects.all(), satisfied=True), "wrong-state", "never be told that it is not met"),
        (lambda: moves.filter(new_state="reaping").delete(), "wrong-state", "from dispatched to reaping with no event"),
        (lambda: moves.filter(new_state="done").delete(), "wrong-state", "from reaping to done with no event"),
        (setting(moves.filter(new_state="ready"), new_state="done"), "wrong-state", "which is not allowed"),
    ]
    each_is_found(cases, "--database-only")


def test_it_finds_what_is_wrong_in_a_pipeline(swif, cluster):
    sub = tasks.task("sub", tasks.job("p"))
    split = tasks.job("split", tasks.fan_out("sub", 2), creates="sub")
    cluster.auto_run = False
    tasks.run(swif, split, tasks.job("merge", after="sub.p"), sub)
    cluster.jobs[0].run()
    swif.settle(3)
    top, merge = Stream.objects.filter(parent=None), Instance.objects.filter(job__name="merge[0]")
    cases = [
        (setting(top, below={}), "wrong-count", "stream T[0] counts {} below it"),
        (setting(Stream.objects.filter(path="0.1"), latest=False), "wrong-count", "stream T[0] counts"),
        (setting(top, status="SUCCESS"), "wrong-state", "is recorded as SUCCESS, and is RUNNING"),
        (setting(merge, execution=2), "wrong-state", "is recorded as WAITING in execution 2"),
        (setting(job("merge[0]"), unmet=0), "wrong-state", "is WAITING, and yet free to start"),
        (setting(merge, status="READY"), "stuck", "has merge as READY, which by the rules is WAITING"),
        (setting(merge, status="QUEUED"), "stuck", "is QUEUED, and yet held back"),
        (merge.delete, "stuck", "has jobs for 1 of its 2 processes"),
        (setting(top, due="decide"), "stuck", "streams or processes are ready to go on"),
    ]
    each_is_found(cases, "--database-only")


def test_it_finds_what_is_wrong_in_a_wdl_run(swif, cluster):
    body = "scatter (n in [1, 2]) { call add { input: a = n } }"
    cluster.auto_run = False
    wdls.Wdl(swif).start(wdls.document(wdls.ADD, wdls.workflow(body, "Array[Int] sums = add.sum")))
    cluster.jobs[0].run()
    swif.settle(3)
    top, taken = Scope.objects.filter(parent=None), Call.objects.filter(state="taken")
    [(name, section)] = top.get().sections.items()
    cases = [
        (setting(top, sections={name: section | {"have": {}}}), "wrong-count", "counts the values {}"),
        (setting(Scope.objects.filter(index=1), current=False), "wrong-count", "counts 2 scopes, and has 1"),
        (setting(Run.objects.all(), shards=3), "wrong-count", "counts 3 shards, and has 2"),
        (setting(Run.objects.all(), finished_at=F("created_at")), "wrong-state", "is recorded as finished"),
        (setting(taken, state="released"), "wrong-state", "is done in 1, and its call is released"),
        (setting(taken, state="recorded"), "stuck", "has something to evaluate, and the wdl loop"),
        (setting(taken, state="retiring"), "stuck", "has calls to supersede"),
        (lambda: Call.objects.filter(state="released").delete(), "stuck", "add is ready to be evaluated"),
    ]
    each_is_found(cases, "--database-only")


@pytest.mark.once
@pytest.mark.slow
def test_it_finds_files_that_are_lost_partial_or_left_over(busy, monkeypatch):
    monkeypatch.setattr(leftovers, "PATHS_PER_REPLY", 2)
    assert audit("--checksums") == (0, [])
    Path("result").write_text("INPUT")
    assert audit() == (0, [])
    finds("partial-output", "has the checksum md5:", "--checksums")
    Path("result").write_text("in")
    finds("partial-output", "has 2 bytes, not 5")
    Path("result").unlink()
    Path(part := partial_file(Transfer.objects.get(direction="output"))).touch()
    shutil.rmtree((failed := busy.attempt("failed")).directory)
    made = [busy.attempt("done").directory, f"{busy.root}/jobs/owner/z\x1b/77", f"{busy.root}/.swif/task-abc"]
    made += [f"{busy.root}/{each}" for each in ("input/99", "input/98.part", "spool/5", ".swif/pilots/pilot-a-1")]
    for path in [*made, f"{busy.root}/jobs/owner/notes/mine"]:
        Path(path).mkdir(parents=True)
    code, lines = audit()
    orphans = [line.split(": ")[2].partition(" belongs to no ")[0] for line in lines if line.startswith("orphan-file")]
    assert (code, sorted(orphans)) == (1, sorted(path.replace("\x1b", r"\x1b") for path in made))
    [directory, broken, result] = [line for line in lines if not line.startswith("orphan-file")]
    assert directory == f"lost-output: owner at farm: {failed} has run and is not done, and {failed.directory} is gone"
    assert broken.startswith(f"partial-output: owner at farm: {part} is what a broken copy has left")
    assert result.startswith(f"lost-output: owner at farm: {Path.cwd()}/result, delivered by attempt")
    busy.clock.shift(timedelta(days=2))
    assert (len(audit()[1]), len(audit("--days", "3")[1])) == (len(lines) - 2, len(lines))


@pytest.mark.once
def test_it_finds_batch_jobs_that_ran_twice_or_belong_to_nothing(busy, cluster):
    failed, live = busy.attempt("failed"), cluster.jobs[-1]
    Path(failed.directory, ".swif/start").write_text("batch_id=77\n")
    cluster.accept(live.request)
    cluster.jobs[-1].start()
    cluster.jobs[0].state = "PENDING"
    record, shell = f"{failed.directory}/.swif/direct", failed.login.shell()
    shell.ask(detached.functions(), [call("process_start", record, "/dev/null", "sleep", 60)])
    code, lines = audit()
    shell.ask(detached.functions(), [call("process_cancel", record)])
    assert (code, [line.replace("owner at farm: ", "") for line in lines]) == (
        1,
        [
            f"orphan-job: batch job 1000 ({cluster.jobs[0].request.name}) is pending, and nothing follows it",
            f"ran-twice: {live.request.name} is running as the batch jobs {live.id} and {cluster.jobs[-1].id}",
            f"ran-twice: {failed} was started by batch job '77', and ended by '{failed.batch_id}'",
            f"ran-twice: {failed} ran as batch job '77', and is recorded as {failed.batch_id}",
            f"orphan-job: {failed} is still running in {failed.directory}, and nothing follows it",
        ],
    )


def forgets_its_batch_job(swif, flags=""):
    swif.add("j", flags, "sleep 60")
    swif("run w")
    swif.until(lambda: Attempt.objects.exclude(batch_id="").exists())
    attempt = swif.attempt("j")
    try:
        assert audit() == (0, [])
        Attempt.objects.update(may_be_running=False)
        finds("orphan-job", f"batch job {attempt.batch_id} ({attempt.batch_name}) is ")
    finally:
        attempt.login.batch_system().cancel([Handle(attempt.batch_name, attempt.batch_id, attempt.submitted_at)])


@pytest.mark.once
def test_it_lists_the_local_queue(swif, site):
    change(site, batch="local")
    forgets_its_batch_job(swif)


@pytest.mark.slurm
def test_it_lists_slurms_queue(swif, site):
    change(site, batch="slurm", env=site_env())
    forgets_its_batch_job(swif, "-sbatch --hold ::")


@pytest.mark.slurm
@pytest.mark.parametrize("condor_site", ["ssh"], indirect=True)
def test_it_lists_htcondors_queue_and_looks_as_the_logins_owner(swif, condor_site):
    forgets_its_batch_job(swif, "-cores 64")
    shutil.chown(closed := Path(swif.root, "jobs/owner"), "root")
    closed.chmod(0o700)
    assert f"not-checked: owner at farm: its directories: {closed} cannot be read" in audit()[1]


@pytest.mark.slow
def test_it_finds_attempts_that_a_loop_has_passed_over(busy):
    busy("pause w")
    busy.settle()
    busy.clock.shift(timedelta(minutes=2))
    for loop in ("analysis", "dispatch", "reap", "transfer"):
        busy.step(loop)
    Workflow.objects.update(suspended=False)

    def left(transfers="done", **values):
        Transfer.objects.filter(takes_room=True).update(state=transfers)
        return attempts("running").update(may_be_running=False, **values)

    cases = [
        (lambda: left(state="preparing"), "stuck", "has all of its inputs, and the analysis loop has passed it over"),
        (lambda: left(state="reaping", outputs_queued=True), "stuck", "has no output left to deliver"),
        (lambda: left(state="reaping"), "stuck", "has outputs to be looked for, and the reap loop"),
        (lambda: left(cleanup_due=True), "stuck", "has a directory to be removed"),
        (lambda: left(state="ready"), "stuck", "is ready to be submitted, and the dispatch loop"),
        (lambda: left("queued", state="preparing"), "stuck", "has files to be moved, and the transfer loop"),
    ]
    each_is_found(cases)
    left(state="ready")
    Lease.objects.filter(loop="dispatch").update(block_reason="the controller is down")
    assert not [line for line in audit()[1] if "passed it over" in line]


@pytest.mark.once
def test_what_has_mended_by_the_second_look_is_no_finding(busy, monkeypatch):
    Path(late := busy.attempt("done").directory).mkdir(parents=True)
    finds("orphan-file", late)
    monkeypatch.setattr(
        runner, "time", SimpleNamespace(monotonic=runner.time.monotonic, sleep=lambda seconds: Path(late).rmdir())
    )
    assert audit() == (0, [])


def test_replaced_outputs_pruned_history_and_rollbacks_are_no_findings(swif, settings):
    swif.add("first", "-output out result", "echo first > out")
    swif.add("second", "-antecedent first -output out result", "echo the second > out")
    swif.run()
    settings.SWIF_PRUNE_DAYS = 1
    retention.prune_history(timezone.now() + timedelta(days=2), {})
    settings.SWIF_PRUNE_DAYS = 0
    assert not Event.objects.filter(new_state="ready").exists()
    assert audit("--checksums") == (0, [])
    swif("pause w")
    swif("rollback w first")
    Path("result").unlink()
    assert audit() == (0, [])


@pytest.mark.once
def test_a_site_out_of_reach_is_not_checked_and_never_clean(busy, cluster, site):
    cluster.down = True
    assert audit() == (3, ["not-checked: owner at farm: its batch jobs: the controller is down"])
    change(site, pinned_to="egress")
    parts = "its batch jobs, its attempts' records, its directories, its outputs"
    assert audit() == (3, [f"not-checked: owner at farm: {parts}: only the host egress may reach the site"])
    assert audit("--database-only") == (0, [])
    assert audit("--sites", "elsewhere") == audit("--days", "nan") == (2, [])


@pytest.mark.slow
def test_it_writes_nothing_and_reads_jobs_in_chunks(busy, monkeypatch):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            assert audit() == (0, [])
        return [each["sql"].split()[0] for each in captured]

    few = queries()
    busy("pause w")
    busy.server.add_jobs("w", [{"command": "true"}] * 600)
    assert set(many := queries()) == {"SELECT"}
    assert len(many) <= len(few) + 6
    Job.objects.filter(name__startswith="w-").update(unmet=1)
    assert (len(audit()[1]), len(audit("--all")[1])) == (command.SHOWN_OF_EACH_KIND, 600)


@pytest.mark.once
def test_the_moves_that_it_allows_are_the_manuals():
    assert {state: " ".join(sorted(moves)) for state, moves in states.JOB_MOVES.items()} == {
        "pending": "abandoned attempting done",
        "attempting": "abandoned done pending",
        "done": "pending",
        "abandoned": "pending",
    }
    assert {state: " ".join(sorted(moves)) for state, moves in states.ATTEMPT_MOVES.items()} == {
        "preparing": "problem ready",
        "ready": "dispatched preparing problem",
        "dispatched": "problem ready reaping",
        "reaping": "done problem",
        "problem": "preparing reaping",
        "done": "",
    }

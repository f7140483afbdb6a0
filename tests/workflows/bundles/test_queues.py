"""Which attempts get bundles, how many bundles there are, and what a batch system's answers do to them."""

import json
import shutil
import time
from datetime import timedelta
from pathlib import Path

import pytest
from django.utils import timezone

from sites.batch import Deferred, Refused, Unknown
from sites.models import Loop
from tests.harness import change
from workflows.bundles import files, supply
from workflows.models import Attempt, Bundle, Event


def add_many(swif, count, flags=""):
    for n in range(count):
        swif.add(f"j{n}", flags)


def pretend_running(job):
    job.start()
    Path(job.request.directory, "start").touch()


def test_there_are_no_bundles_unless_asked_for(swif, cluster):
    add_many(swif, 2)
    swif.run()
    assert (
        len({job.request.directory for job in cluster.jobs if "/jobs/" in job.request.directory}),
        Bundle.objects.count(),
    ) == (2, 0)


def test_only_attempts_that_ask_for_the_same_things_share_bundles(swif, bundles):
    same = "-ram 1GB -time 5min -cores 2 -partition p"
    swif.add("a", same)
    swif.add("b", f"{same} -shell /bin/sh -sbatch -J other -o other.log ::")
    swif.add("more", same.replace("1GB", "2GB"))
    swif.add("flagged", "-sbatch --time=5 --gres=gpu:1 ::")
    swif.add("unlimited")
    swif.run()
    queues = dict(Attempt.objects.values_list("job__name", "bundle_queue"))
    assert (queues["a"] == queues["b"], len(set(queues.values())), bundles.alone) == (True, 4, [])
    asked = {
        (it.ram_bytes, it.cores, it.partition, it.time_secs, *it.flags) for it in (job.request for job in bundles.jobs)
    }
    assert asked == {
        (10**9, 2, "p", 1800),
        (2 * 10**9, 2, "p", 1800),
        (None, None, "", 1800, "--gres=gpu:1"),
        (None, None, "", None),
    }


@pytest.mark.once
def test_attempts_that_a_bundle_would_change_go_alone(swif, bundles):
    special = [
        "-time 30min",
        "-sbatch -t 1:00:00 ::",
        "-sbatch -N 2 ::",
        "-sbatch -n 4 ::",
        "-sbatch --signal=USR1@60 ::",
    ]
    for n, flags in enumerate(special):
        swif.add(f"j{n}", flags)
    swif.run()
    assert (len(bundles.alone), bundles.jobs) == (len(special), [])


@pytest.mark.parametrize(
    ("waits", "queued", "running", "more"),
    [
        ([0], 0, 0, 1),
        ([0], 0, 1, 0),
        ([0] * 500, 0, 0, 4),
        ([3] * 500, 0, 4, 0),
        ([7] * 500, 0, 4, 8),
        ([7] * 500, 5, 100, 195),
        ([2], 0, 50, 1),
        ([2] * 3, 3, 50, 0),
        ([3600] * 500, 8, 0, 232),
    ],
    ids=["one", "chain", "first", "brisk", "overdue", "triples", "straggler", "enough", "busy-cluster"],
)
def test_the_number_of_bundles_follows_the_wait(waits, queued, running, more):
    assert supply.more_bundles(waits, queued, running) == more


def test_more_are_submitted_while_attempts_wait_and_the_queued_ones_go_when_none_does(swif, bundles):
    add_many(swif, 30)
    swif.run()
    assert len(bundles.pending) == 4
    for job in bundles.pending:
        pretend_running(job)
    swif.settle(5)
    assert (len(bundles.pending), swif.why("j0")) == (
        8,
        "waiting for a bundle: 4 running, 8 pending in the batch system",
    )
    swif("pause w -now")
    swif.settle(5)
    assert (bundles.pending, set(swif.progress().values())) == ([], {"pending"})
    assert [Path(job.request.directory, "closed").exists() for job in bundles.jobs[:4]] == [True] * 4
    # These stand for jobs that a controller lists as running after its crash, though they have no process.
    bundles.let_pass(400)
    assert (bundles.cluster.alive(), Bundle.objects.exclude(state="removed").count()) == ([], 0)


def test_a_bundle_counts_as_one_of_the_sites_max_jobs(swif, bundles, site):
    change(site, max_jobs=2)
    add_many(swif, 6)
    swif.run()
    swif.add("alone", "-time 1h")
    swif.settle(5)
    assert (len(bundles.cluster.jobs), list(swif.progress().values())) == (2, ["queued"] * 6 + ["preparing"])
    assert swif.why("j5").endswith("; farm takes 2 batch jobs at a time")
    swif("abandon-jobs w -names", *(f"j{n}" for n in range(6)))
    swif.settle(5)
    assert len(bundles.alone) == 1


def test_a_held_site_gets_no_bundles(swif, bundles):
    swif.add("a")
    swif.run()
    release = swif.hold()
    bundles.jobs[0].stop("CANCELLED")
    bundles.let_pass(60)
    assert (bundles.pending, "the site" in swif.why("a") and "new disks" in swif.why("a")) == ([], True)
    release()
    bundles.let_pass(25)
    assert (len(bundles.pending), swif.attempt("a").number) == (1, 1)


def test_a_submit_limit_leaves_the_running_bundles_their_work(swif, bundles, cluster):
    asked = []

    def take_one_bundle(request):
        asked.append(request)
        if ".bundle-" in request.name and not cluster.jobs:
            return cluster.accept(request)
        return Deferred("QOSMaxSubmitJobPerUserLimit", queue_only=True)

    cluster.on_submit = take_one_bundle
    add_many(swif, 3)
    swif.add("alone", "-time 1h")
    swif("run w")
    bundles.let_pass(60)
    assert swif.why("j0").endswith("no more can be submitted for now: QOSMaxSubmitJobPerUserLimit")
    assert len([each for each in asked if ".bundle-" in each.name]) < 15
    swif.add("later")
    swif.settle(0.1)
    assert swif.progress()["later"] == "queued"


def test_a_refused_bundle_fails_its_attempts_with_the_reason(swif, bundles, cluster):
    cluster.on_submit = lambda request: Refused("invalid partition")
    add_many(swif, 2)
    swif.run()
    assert set(swif.progress().values()) == {"SITE_LAUNCH_FAIL"}
    assert swif.attempt("j1").details == "Its bundle was refused: invalid partition"
    swif("abandon-jobs w -all")
    swif.settle()
    assert swif.leftovers() == []


@pytest.mark.parametrize("arrived", [True, False])
def test_a_lost_reply_is_looked_into_before_more_are_submitted(swif, bundles, cluster, arrived):
    def time_out(request):
        if arrived:
            cluster.accept(request)
        return Unknown("timed out")

    cluster.on_submit = time_out
    swif.add("a")
    swif.run()
    cluster.on_submit = cluster.accept
    bundles.let_pass(30)
    assert len(bundles.jobs) == arrived
    bundles.let_pass(90)
    assert (
        [each.batch_id for each in Bundle.objects.filter(state="queued")] == [job.id for job in bundles.pending] != []
    )


def test_after_a_bundle_that_could_not_start_one_attempt_goes_alone(swif, bundles):
    add_many(swif, 2)
    swif.run()
    bundles.jobs[0].stop("NODE_FAIL")
    bundles.let_pass(40)
    assert ([job.request.name[:2] for job in bundles.alone], swif.attempt("j0").number) == (["j0"], 1)
    assert Event.objects.get(reason__contains="ended as NODE_FAIL before it ran anything").job.name == "j0"


def test_a_forgotten_bundle_is_replaced(swif, bundles):
    swif.add("a")
    swif.run()
    bundles.jobs[0].forgotten = True
    bundles.let_pass(40)
    assert (len(bundles.jobs), swif.progress()) == (2, {"a": "queued"})
    assert not Path(bundles.jobs[0].request.directory).exists()


def test_a_ticket_that_was_never_written_or_was_purged_is_made_again(swif, bundles, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(files, "put_tickets", lambda login, attempts: None)
        swif.add("a")
        swif.run()
    bundles.let_pass(30)
    [ticket] = Path(swif.root).glob(".swif/bundles-*/queue-*/*")
    attempt = swif.attempt("a")
    assert (ticket.read_text(), attempt.number) == (f"{attempt.batch_name}\n{attempt.directory}\n", 1)
    shutil.rmtree(attempt.directory)
    ticket.unlink()
    bundles.let_pass(30)
    assert swif.attempt("a").details == "Its directory was removed while it waited"


def test_an_old_ticket_cannot_start_an_attempt_that_was_withdrawn(swif, bundles, tmp_path):
    swif.add("a", command=f"touch {tmp_path}/ran")
    swif.run()
    [ticket] = Path(swif.root).glob(".swif/bundles-*/queue-*/*")
    text, job = ticket.read_text(), bundles.jobs[0]
    script = Path(job.request.script).read_text()
    swif.run("-bundle off")
    assert (len(bundles.alone), bundles.pending, swif.attempt("a").number) == (1, [], 1)
    for path, content in {
        ticket: text,
        Path(job.request.script): script,
        Path(job.request.directory, "closed"): "",
    }.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    job.run(PATH="/usr/bin:/bin")
    assert (Path(job.request.directory, "took").exists(), Path("ran").exists()) == (True, False)


@pytest.mark.once
def test_the_setting_comes_from_the_workflow_or_else_from_the_site(swif, cluster, site):
    cluster.auto_run = False
    change(site, bundle=timedelta(minutes=10))
    Path("w.json").write_text(
        json.dumps({"name": "w", "bundle_secs": 3600, "jobs": [{"command": "true", "time_secs": 60}]})
    )
    swif("import -file w.json")
    assert (json.loads(swif("export w").out)["bundle_secs"], swif.summary()["bundle_secs"]) == (3600, 3600)
    for flag, seconds in [("", 3600), ("-bundle site", 600), ("-bundle off", 60)]:
        swif.run(flag)
        swif.settle(3)
        assert [job.request.time_secs for job in cluster.alive()] == [seconds]
    assert "needs a unit, as in 30min" in swif.refusal("run w -bundle 30")


@pytest.mark.once
@pytest.mark.parametrize(
    ("flags", "run", "said"),
    [
        ("", "", "swif2 run w -bundle 30min"),
        ("-time 1h", "-bundle 30min", "swif2 run w -bundle 2h"),
        ("-time 8h", "", "With a lower time limit"),
        ("-sbatch -N 2 ::", "", None),
    ],
)
def test_bundles_are_suggested_for_short_jobs(swif, client, owner, flags, run, said):
    add_many(swif, 5, flags)
    swif.run(run)
    client.force_login(owner)
    usage, page = swif("usage w").out, client.get(swif.attempt("j0").workflow.get_absolute_url()).text
    assert ("Most of these jobs take" in usage, "Most of these jobs take" in page) == (bool(said), bool(said))
    assert (said or "") in " ".join(usage.split())
    assert ("SLURM_JOB_ID" in usage) == ("SLURM_JOB_ID" in page) == (not flags)


def pretend_taken(swif, job, name, end=""):
    pretend_running(job)
    attempt = swif.attempt(name)
    Path(attempt.directory, ".swif/start").write_text(f"batch_id={job.id}\nhost=n1\ntime={int(time.time())}\n")
    [markers] = Path(swif.root).glob(".swif/news-*")
    for kind in filter(None, ["start", end]):
        (markers / f"{attempt.id}.{kind}").touch()
    return attempt


@pytest.mark.parametrize(("marker", "seconds"), [("end", 10), ("", 40)], ids=["late record", "lost marker"])
def test_a_verdict_is_found_while_its_bundle_goes_on(swif, bundles, marker, seconds):
    swif.add("a")
    swif.run()
    attempt = pretend_taken(swif, job := bundles.jobs[0], "a", marker)
    swif.settle(2)
    assert swif.progress() == {"a": "running"}
    record = f"batch_id={job.id}\nexit_code=0\ntime={int(time.time())}\ntimes=\n0m0.0s 0m0.0s\nverdict=COMPLETED\n"
    Path(attempt.directory, ".swif/end").write_text(record)
    bundles.let_pass(seconds)
    assert (swif.progress(), job.state) == ({"a": "done"}, "RUNNING")


def test_a_bundle_that_does_not_stop_a_cancelled_attempt_is_cancelled_itself(swif, bundles):
    swif.add("a")
    swif.run()
    pretend_taken(swif, job := bundles.jobs[0], "a")
    swif.settle(2)
    swif("cancel w")
    bundles.let_pass(100)
    assert (job.state, swif.attempt("a").may_be_running) == ("RUNNING", True)
    bundles.let_pass(100)
    assert (job.state, swif.attempt("a").may_be_running) == ("CANCELLED", False)


@pytest.mark.parametrize("how", ["refused", "pending"])
@pytest.mark.parametrize(("allowed", "asked"), [(900, 900), (300, 300)], ids=["shorter", "alone"])
@pytest.mark.sampled("shorter-pending", "alone-refused")
def test_a_bundle_that_slurm_finds_too_long_is_halved_while_the_jobs_fit(swif, bundles, cluster, how, allowed, asked):
    def judge(request):
        if request.time_secs > allowed and how == "refused":
            return Refused("sbatch: error: QOSMaxWallDurationPerJobLimit")
        answer = cluster.accept(request)
        cluster.jobs[-1].reason = "PartitionTimeLimit" * (request.time_secs > allowed)
        return answer

    cluster.on_submit = judge
    swif.add("a", "-time 5min")
    swif.run()
    bundles.let_pass(50)
    [job] = cluster.alive()
    assert (job.request.time_secs, job in bundles.alone, swif.attempt("a").number) == (asked, allowed == 300, 1)


@pytest.mark.parametrize(("late", "problem"), [(0, "SLURM_TIMEOUT"), (25, "SLURM_PREEMPTED")])
def test_an_attempt_that_had_only_a_part_of_its_bundles_time_is_retried_alone(swif, bundles, late, problem):
    swif.add("a")
    swif.run()
    attempt = pretend_taken(swif, job := bundles.jobs[0], "a")
    job.started_at -= timedelta(seconds=late)
    job.stop("TIMEOUT")
    bundles.let_pass(40)
    assert (Attempt.objects.get(id=attempt.id).problem, len(bundles.alone)) == (problem, int(bool(late)))


@pytest.mark.parametrize(("started", "queued"), [(20, 8), (130, 0)])
def test_bundles_that_start_attempts_as_fast_as_they_can_be_fed_are_enough(swif, bundles, started, queued):
    swif.load([{}] * 150, "many")
    swif("run many -bundle 30min")
    swif.settle(0.1)
    for job in bundles.pending:
        pretend_running(job)
    swif.clock.shift(5)
    taken = list(Attempt.objects.order_by("id").values_list("id", flat=True)[:started])
    Attempt.objects.filter(id__in=taken).update(batch_id=bundles.jobs[0].id, started_at=timezone.now())
    swif.step(Loop.BUNDLE)
    assert len(bundles.pending) == queued

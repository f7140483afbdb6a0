"""The figures on the pages are those of what happened."""

import subprocess
from datetime import timedelta
from pathlib import Path

import pytest
from django.utils import timezone

from sites.models import Lease, Sample
from tests import tasks
from tests.disk import write_files
from tests.harness import change
from tests.pages import address, browser, exported, links, task_page, text
from tests.workflows.dataflow.jobs import job
from workflows.models import Attempt, Workflow
from workflows.reports import usage
from workflows.reports.diagnosis import diagnose
from workflows.reports.trends import PERIODS, Series


def core_seconds(swif):
    """Of everything, and of the user; and how many attempts that was."""
    swif.settle(20)
    everything, own = (Series(key, PERIODS["day"]) for key in (("all", 0), ("user", swif.user.id)))
    assert everything.of("sum:held") == own.of("sum:held")
    return sum(own.of("sum:held")), sum(own.of("count:wall"))


@pytest.fixture
def running(swif, cluster):
    """A job of two cores that has run for 1,000 s."""
    cluster.auto_run = False
    swif.add("a", "-cores 2")
    swif.run()
    (batch_job := cluster.jobs[0]).start()
    Path(batch_job.request.directory, ".swif/start").write_text(
        f"batch_id={batch_job.id}\nhost=n1\ntime=1\nheartbeat=20\n"
    )
    swif.clock.shift(timedelta(seconds=1000))
    swif.settle()
    assert swif.progress() == {"a": "running"}
    return batch_job


@pytest.mark.parametrize(
    "commands",
    [
        ["cancel w"],
        ["pause w -now"],
        ["abandon-jobs w a"],
        ["modify-jobs w a -ram set 1GB"],
        ["cancel w", "bless-jobs w a"],
        ["cancel w -delete"],
    ],
    ids=" then ".join,
)
@pytest.mark.sampled("cancel w then bless-jobs w a", "cancel w -delete")
def test_an_attempt_that_was_stopped_counts_once(swif, cluster, running, commands):
    cluster.obeys_cancel = False
    for command in commands:
        swif(command)
    assert core_seconds(swif) == (0, 0)
    cluster.obeys_cancel = True
    swif.settle(150)
    seconds, attempts = core_seconds(swif)
    assert (2040 <= seconds < 2400, attempts) == (True, 1)
    if workflow := Workflow.objects.first():
        assert [kind.time_secs.used_most for kind in usage.by_kind(workflow)] == [pytest.approx(seconds / 2, abs=1)]
    else:
        assert not Sample.objects.filter(scope="workflow").exists()


@pytest.mark.once
def test_a_lost_attempt_counts_up_to_its_last_sign_of_life(swif, running):
    running.forgotten = True
    for _ in range(20):
        swif.clock.shift(timedelta(seconds=30))
        swif.settle(0)
    seconds, attempts = core_seconds(swif)
    assert (swif.progress(), 2000 <= seconds < 2300, attempts) == ({"a": "SWIF_EXPIRATION"}, True, 1)


def test_a_workflow_that_is_deleted_at_once_is_counted(swif):
    swif.add("a")
    swif.run()
    swif("cancel w -delete")
    swif.settle(5)
    assert not Workflow.objects.exists()
    assert sum(Series(("all", 0), PERIODS["day"]).of("done")) == core_seconds(swif)[1] == 1


@pytest.mark.slow
@pytest.mark.once
def test_a_killed_shell_s_children_have_their_cpu_time_counted(swif, cluster):
    cluster.auto_run = False
    swif.add("a", command="sh -c 'while :; do :; done'; true")
    swif.run()
    (batch_job := cluster.jobs[0]).start()
    peak = Path(batch_job.request.directory, ".swif/peak")
    with subprocess.Popen(["bash", batch_job.request.script], env={"FAKE_ID": batch_job.id}) as wrapper:
        try:
            swif.until(lambda: peak.exists() and int((peak.read_text().split() or ["0"])[-1]) > 50)
        finally:
            wrapper.terminate()
    swif("cancel w")
    swif.settle(60)
    assert swif.attempt("a").cpu_secs > 0.5


def test_a_process_s_plots_have_its_retried_and_rolled_back_attempts(swif):
    tasks.run(swif, tasks.job("work", "(( PIPELINE_AUTORETRYNUMBER ))", autoRetryMaxAttempts=1))
    swif("pause T-1.0")
    swif.pipeline("rollbackStream T[0]")
    swif.settle()
    figures = browser(swif).get(task_page("plots.json", process="work")).json()
    assert [(each["name"], len(each["x"])) for each in figures["wall"]["data"]] == [("SUCCESS", 1), ("not SUCCESS", 1)]


def test_a_job_waits_once_however_many_antecedents_it_has(swif, cluster):
    names = [f"part_{n}" for n in range(40)]
    merges = [{"name": "merge", "antecedents": names}, {"name": "one", "antecedents": names[:1]}]
    swif.load([*({"name": name} for name in names), *merges])
    swif.run("-maxconcurrent 0")

    def waits():
        return {each.reason: each.jobs for each in diagnose(Workflow.objects.get()) if "anteced" in each.reason}

    first = {"waiting for the antecedent part_0": 1}
    assert waits() == first | {"waiting for the antecedent part_0, and for 39 more": 1}
    swif("abandon-jobs w part_30")
    swif.settle()
    assert swif.why("merge") == "waiting for the antecedent part_30, which was abandoned, and for 39 more"
    assert waits() == first | {swif.why("merge"): 1}
    rows = exported(browser(swif), address("jobs.csv"))
    assert [row["why"] for row in rows[-4:]] == [swif.why(name) for name in (*names[-2:], "merge", "one")]
    page = browser(swif).get(address())
    assert "Done Abandoned" in text(page)
    assert (address("jobs/", phase=0, state="abandoned"), "1") in links(page)


@pytest.mark.once
def test_a_blessed_job_is_not_said_to_have_exited_with_0(swif):
    swif.add("a", "-output out out", "echo 'Error: no calibration' >&2; exit 1")
    swif.run()
    swif("bless-jobs w")
    swif.settle()
    said = text(browser(swif).get(address("problems/"))) + swif("problems w").out
    assert ("SWIF_MISSING_OUTPUT" in said, "exited with 0" in said.lower()) == (True, False)


@pytest.mark.once
def test_an_abandoned_process_has_had_no_retry_and_its_attempt_leads_to_its_stream(swif):
    tasks.run(swif, tasks.job("work", "false", variables={"logRoot": Path("logs").absolute()}))
    swif("abandon-jobs T-1.0 -all")
    swif.settle()
    client, attempt = browser(swif), Attempt.objects.get()
    page = text(client.get(attempt.job.get_absolute_url()))
    assert ("execution 1(0/0)" in page, attempt.stdout_path in page, "@attempt_id@" in page) == (True, True, False)
    assert exported(client, task_page("instances.csv"))[0]["retries"] == "0"
    assert "Tasks / T(1.0) / T[0] / work[0] / Attempt 1" in text(client.get(attempt.get_absolute_url()))


def test_a_workflow_that_is_wholly_held_says_so(swif, cluster):
    def badges():
        return [
            word for url in ("/", address()) for word in ("held", "running") if f"w {word}" in text(client.get(url))
        ]

    cluster.auto_run, client, release = False, browser(swif), swif.hold()
    swif.add("a")
    swif.run()
    assert badges() == ["held"] * 2
    release()
    swif.settle()
    swif.hold()
    assert (swif.progress(), badges()) == ({"a": "queued"}, ["running"] * 2)
    change(Lease.objects.get(loop="polling"), block_reason="down", blocked_until=timezone.now() + timedelta(hours=1))
    assert badges() == ["held"] * 2


def test_the_csv_says_why_and_forgets_an_error_that_was_dealt_with(swif):
    swif.load([{"name": name, "command": "echo Error: bad >&2; exit 3"} for name in "ab"])
    swif.run()
    swif("pause w")
    swif("retry-jobs w b")
    rows = exported(browser(swif), address("jobs.csv"))
    assert [(row["why"], row["exit_code"], row["telling_line"], bool(row["details"])) for row in rows] == [
        ("Error: bad", "3", "Error: bad", True),
        (swif.why("b"), "", "", False),
    ]


@pytest.mark.once
def test_a_kept_file_names_its_attempt_by_number(swif):
    write_files({"b": "old"})
    swif.load([job("first", "", "a"), job("second", "", "b")])
    swif.run()
    assert "second , attempt 1" in text(browser(swif).get(address("kept/"), headers={"HX-Request": "true"}))

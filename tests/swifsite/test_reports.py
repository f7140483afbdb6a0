"""diagnose, logs, usage, transfers, storage, and XML."""

from datetime import timedelta
from pathlib import Path

import pytest
from defusedxml.ElementTree import fromstring
from django.db.models import F

from swifsite.client.swif2 import logs
from workflows.models import Attempt


def reasons(swif):
    return {each["name"]: each["reason"] for each in swif("diagnose w -jobs -display json").json}


def test_every_job_that_waits_has_its_true_reason(swif, cluster):
    cluster.auto_run = False
    for name in ("failed", "dropped", "queued", "running"):
        swif.add(name)
        swif.add(f"after_{name}", f"-antecedent {name}")
    swif.add("far", "-antecedent after_failed")
    swif.add("file", "-condition file:///no/such")
    swif.add("later", "-phase 3")
    assert set(reasons(swif).values()) == {"the workflow is suspended; swif2 run starts it"}
    swif("abandon-jobs w dropped")
    swif.run()
    cluster.jobs[0].end("FAILED")
    cluster.jobs[2].start()
    swif.clock.shift(31)
    swif.settle()
    failed = "failed, which has the problem SLURM_FAILED"
    assert reasons(swif) == {
        "failed": "SLURM_FAILED, until someone acts",
        "after_failed": f"waiting for the antecedent {failed}",
        "after_dropped": "waiting for the antecedent dropped, which was abandoned",
        "queued": "pending in the batch system",
        "after_queued": "waiting for the antecedent queued",
        "after_running": "waiting for the antecedent running",
        "far": f"waiting for the antecedent after_failed, which in turn waits for {failed}",
        "file": "waiting for the file /no/such",
        "later": "waiting for phase 0 to finish, which has problems",
    }
    assert sum(each["jobs"] for each in swif("diagnose w -display json").json) == len(reasons(swif))
    cluster.down = True
    swif.clock.shift(31)
    swif.settle()
    assert reasons(swif)["queued"] == "the login at farm is held: the controller is down"


def test_logs_of_each_attempt(swif):
    swif.add("a", command="echo out $SWIF_JOB_ATTEMPT_ID é; printf err >&2; false")
    assert "has 0 attempts" in swif.refusal("logs w a")
    swif("add-rule w -problems -max-attempts 2")
    swif.run()
    first, second = Attempt.objects.order_by("id")
    assert swif("logs w a").out == (
        f"==> stdout of attempt 2: {second.log_path('stdout')} <==\nout {second.id} é\n"
        f"==> stderr of attempt 2: {second.log_path('stderr')} <==\nerr"
    )
    assert swif("logs w a -stdout -attempt 1").out == f"out {first.id} é\n"
    assert swif("logs w a -stderr -last 2").out == "rr"


def test_a_log_that_was_written_over_does_not_pass_for_the_earlier_attempt_s(swif):
    swif.add("a", "-stdout log", "false")
    swif("add-rule w -problems -max-attempts 2")
    swif.run()
    assert "a later attempt has written over" in swif.refusal("logs w a -attempt 1")


def test_a_long_log_arrives_whole(swif):
    swif.add("a", command="yes €€€ | head -n 250001")
    swif.run()
    assert swif("logs w a -stdout").out == "€€€\n" * 250_001


def test_following_a_log_goes_through_retries_to_the_end(swif, monkeypatch, tmp_path):
    swif.add("a", command=f"mkdir {tmp_path}/once 2>&- && echo first && exit 1; echo second")
    swif("add-rule w -problems -backoff 5")
    swif("run w")
    monkeypatch.setattr(logs, "time", type("Time", (), {"sleep": lambda _: swif.settle(4), "monotonic": lambda: 0}))
    assert swif("logs w a -follow -stdout").out == "first\nsecond\n"


def test_usage_sets_requests_against_use_and_suggests_one(swif):
    for n in range(3):
        swif.add(f"fit_{n}", "-ram 8GB -time 10h")
    swif.add("crashed", command="false")
    swif.run()
    for n, attempt in enumerate(Attempt.objects.order_by("id"), 1):
        used = {"max_rss_bytes": n * 500 * 10**6, "ended_at": F("started_at") + timedelta(minutes=20 * n)}
        Attempt.objects.filter(id=attempt.id).update(cpu_secs=600 * n, **used)
    assert swif("usage w").out.splitlines() == [
        "fit_*: 3 attempts",
        "  memory   asked for 8GB; used 1GB (median), 1.5GB (most)",
        "  time     asked for 10h; used 40min (median), 60min (most)",
        "  cpu      50% of the cores' time was used",
        "  suggest  -ram 1900MB -time 80min",
    ]


def test_transfers_and_storage(swif, site):
    Path("raw").write_text("12345")
    swif.add("a", "-input in raw -output out out", "cat in in > out")
    swif.add("b", "-input in raw", "false")
    swif.run()
    status = swif("status w -transfers -storage -display json").json
    rows = [(each["job_name"], each["transfer_direction"], each["transfer_bytes"]) for each in status["transfers"]]
    assert sorted(rows) == [("a", "input", 5), ("a", "output", 10), ("b", "input", 5)]
    assert status["storage"] == [
        {"site_name": "farm", "site_path": site.root, "staged_files": 1, "staged_bytes": 5, "attempt_directories": 1}
    ]
    assert swif("status w -storage").pairs["staged_bytes"] == "5"


def test_xml_has_swif1_s_shape_and_text_stays_text(swif):
    swif.add("<é&>", "-tag 'a b' ']]>\x01'", "exit 2")
    swif.run()
    text = swif("status w -summary -runs -display xml").out
    status = fromstring(text)
    assert (text.isascii(), status.tag, status.findtext("summary/problems")) == (True, "status", "1")
    assert [status.findtext(f"jobs/job/{path}") for path in ("job_name", "tags/tag/name", "tags/tag/value")] == [
        *("<é&>", "a b", "]]>\\x01")
    ]
    assert status.findtext("jobs/job/attempts/attempt/slurm_exitcode") == "2"


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("list", "workflow/workflow_name"),
        ("status w", "summary/jobs"),
        ("status w -problems", "problems/problem/job_attempt_problem"),
        ("show-job w a", "job_name"),
        ("show-sites", "site/site_name"),
        ("problems w", "cause/example/job_name"),
        ("diagnose w", "reason/jobs"),
        ("history w", "event/actor"),
        ("list-rules w", "rule/flags"),
    ],
)
@pytest.mark.once
def test_each_report_comes_as_xml(swif, line, path):
    swif.add("a", command="false")
    swif.run()
    assert fromstring(swif(f"{line} -display xml").out).findtext(path)


def test_a_tag_cannot_pass_for_a_job_s_own_key(swif):
    job_id = swif.add("a", "-tag job_id 0 -tag note 'x\njob_id = 0'")
    assert swif("show-job w a").pairs.items() >= {"job_id": str(job_id), "tag:job_id": "0"}.items()

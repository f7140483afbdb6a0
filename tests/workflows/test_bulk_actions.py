"""Selectors, what modify-jobs can change, dry runs, and requests that are made twice."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
from django import db
from django.test.utils import CaptureQueriesContext

from sites.models import Site
from swifsite.client.errors import NoReply
from swifsite.client.http import connection
from tests.benchmarks import million_fill
from workflows.actions import jobs
from workflows.models import Attempt, Event, Job, Workflow


@pytest.fixture
def live(swif, cluster):
    cluster.auto_run = False
    for run in (1, 2, 3):
        swif.add(f"fit{run}", f"-tag run {run} -tag kind {'odd' if run % 2 else 'even'} -ram 1GB")
    swif.add("merge", "-phase 1 -tag kind odd")
    swif.run()


@pytest.mark.parametrize(
    ("selector", "names"),
    [
        ("-tag run 1", {"fit1"}),
        ("-tag run 1 -tag run 2", {"fit1", "fit2"}),
        ("-tag run 1 -tag run 2 -tag kind even", {"fit2"}),
        ("-tag kind odd -phase 1", {"merge"}),
        ("-tag kind ODD", set()),
        ("-phase 0 -names -regexp '.*[23]' merge", {"fit2", "fit3"}),
        ("-all", {"fit1", "fit2", "fit3", "merge"}),
        ("-all -problems", set()),
    ],
)
def test_selectors_narrow_each_other(swif, live, selector, names):
    swif(f"abandon-jobs w {selector}")
    assert {name for name, progress in swif.progress().items() if progress == "abandoned"} == names


def test_cancel_jobs_stops_those_and_the_workflow_goes_on(swif, live, cluster):
    assert "say which jobs" in swif.refusal("cancel-jobs w")
    assert swif("cancel-jobs w -tag kind odd").out == "Cancelled 2 jobs; passed over 1 to which cancel does not apply\n"
    swif.settle(3)
    assert [job.state for job in cluster.jobs] == ["CANCELLED", "PENDING", "CANCELLED"]
    assert swif.summary().items() >= {"problem_types": "USER_CANCEL", "problems": 2, "workflow_suspended": 0}.items()


def test_modify_changes_where_and_what_a_job_runs(swif, cluster, tmp_path):
    Site.objects.create(name="far", batch="fake", root=str(tmp_path / "far"))
    swif.add("a", "-account old -output f old/f -output g old/g -sbatch --partition=old --qos=x ::", "false")
    swif.run()
    changes = "-account '' -partition p -constraint c -cores 4 -add-sbatch --nice=5 :: -site far -shell /bin/bash"
    swif(f"modify-jobs w {changes} -output f new/renamed -redirect old moved -command", "touch g; echo $SWIF_DIR > f")
    swif.settle()
    request = cluster.jobs[-1].request
    assert (request.account, request.partition, request.constraint, request.cores) == ("", "p", "c", 4)
    assert swif.job("a")["site_job_batch_flags"] == ["--qos=x", "--nice=5"]
    assert Path("new/renamed").read_text() == f"{tmp_path}/far\n"
    assert (Path("moved/g").exists(), Path("old").exists(), swif.leftovers()) == (True, False, [])


def test_outputs_that_could_not_be_delivered_go_elsewhere_without_another_run(swif, cluster):
    Path("full").touch()
    for name in "ab":
        swif.add(name, f"-output f full/{name}", f"echo {name} > f")
    swif.run()
    assert "would all become" in swif.refusal("resume-jobs w -output f one")
    assert "none of these jobs has an output under" in swif.refusal("resume-jobs w -redirect ful spare")
    swif("resume-jobs w -redirect full spare")
    swif.settle()
    assert ([Path("spare", name).read_text() for name in "ab"], len(cluster.jobs)) == (["a\n", "b\n"], 2)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("retry-jobs w -all", "Would retry 2 jobs; would pass over 3 to which retry does not apply\n  fit1\n  fit2\n"),
        ("modify-jobs w -ram mult 2 -phase 0", "Would modify 3 jobs\n  fit1\n  fit2\n  fit3\n"),
        ("abandon-jobs w merge", "Would abandon 1 job; undelivered files would be discarded\n  merge\n"),
        ("bless-jobs w fit1", "Would bless 1 job\n  fit1\n"),
        ("resume-jobs w unstaged", "Would resume 0 jobs; would pass over 1 to which resume does not apply\n"),
        ("cancel-jobs w -tag run 3", "Would cancel 1 job\n  fit3\n"),
        ("pause w -now", "Would pause w; 1 job would be cancelled and pending again\n"),
        ("cancel w", "Would cancel w; 1 attempt would be stopped\n"),
        ("cancel w -delete", "Would delete w and its 5 jobs; 1 attempt would be stopped\n"),
        ("import -file x.json", "Would create x at farm, with 1 job\n"),
    ],
)
@pytest.mark.sampled
def test_a_dry_run_says_what_would_happen_and_nothing_does(swif, live, cluster, line, said):
    Path("x.json").write_text(json.dumps({"name": "x", "jobs": [{"command": "true"}]}))
    swif.add("unstaged", "-phase 1")
    for job in cluster.jobs[:2]:
        job.end("FAILED")
    swif.clock.shift(31)
    swif.settle()

    def state():
        return (
            swif("export w").out,
            swif.progress(),
            Event.objects.filter(workflow__listed=True).count(),
            swif("list").out,
        )

    before = state()
    assert (swif(f"{line} -dry-run").out, state()) == (said, before)


def test_a_dry_add_creates_no_workflow_and_still_finds_mistakes(swif):
    assert swif("add-job w -create -dry-run true").out == "Would add 1 job\n  w-1\n"
    assert "nobody" in swif.refusal("add-job w -create -dry-run -antecedent nobody true")
    assert Workflow.objects.count() == 0


def test_unique_skips_a_name_that_exists(swif):
    first = swif.add("a")
    assert (swif.add("a", "-unique"), swif.add("A", "-unique") > first, swif.summary()["jobs"]) == (first, True, 2)


@pytest.fixture
def lossy(swif, monkeypatch):
    """The first reply to each change is lost, after the server has done the work."""
    monkeypatch.setattr(connection, "PAUSES", [0])
    send, seen = swif.server.send, set()

    def lose(method, path, headers, *rest):
        reply = send(method, path, headers, *rest)
        if method != "GET" and headers["Idempotency-Key"] not in seen:
            seen.add(headers["Idempotency-Key"])
            raise NoReply("lost")
        return reply

    monkeypatch.setattr(swif.server, "send", lose)


def test_a_request_whose_reply_is_lost_is_done_once(swif, lossy):
    Path("x.json").write_text(json.dumps({"name": "x", "jobs": [{"command": "true"}]}))
    Path("x.jsub").write_text("PROJECT: p\nTRACK: t\nCOMMAND: true\n")
    swif("create w")
    job_id = swif.add("a", "-ram 1GB")
    assert swif("modify-jobs w -ram mult 2 a").out == "Modified 1 job\n"
    assert swif.job("a").items() >= {"job_id": job_id, "site_job_ram_bytes": 2 * 10**9}.items()
    assert swif("import -file x.json").pairs["jobs"] == "1"
    swif("add-jsub x -script x.jsub")
    swif("cancel w -delete")
    assert [(each["workflow_name"], each["jobs"]) for each in swif("list -display json").json] == [("x", 2)]


@pytest.mark.parametrize("done", [0, 100], ids=["consecutive", "scattered"])
@pytest.mark.parametrize(
    ("action", "progress"),
    [("retry-jobs w", "pending"), ("modify-jobs w -ram 1GB", "pending"), ("abandon-jobs w", "abandoned")],
)
def test_an_action_on_many_jobs_moves_them_with_one_statement(swif, action, progress, done):
    workflow = million_fill.fill("w", problems=600, done=done, pending=5, bare=True)
    failed = set(workflow.jobs.filter(progress="problem").values_list("id", flat=True))
    with CaptureQueriesContext(db.connection) as queries:
        swif(f"{action} -problems SLURM_FAILED")
    assert sum(bool(re.match(r"UPDATE .workflows_job. ", each["sql"])) for each in queries) == 1
    events = Event.objects.filter(old_state="attempting", new_state=progress)
    assert sorted(events.values_list("job_id", flat=True)) == sorted(failed)
    assert set(Attempt.objects.exclude(resolution="").values_list("job_id", flat=True)) == failed
    counted = dict(workflow.job_counts.values_list("progress", "count"))
    assert counted == Counter(workflow.jobs.values_list("progress", flat=True))
    assert counted == Counter({"pending": 5, "done": done}) + Counter({progress: 600})


def test_an_action_that_died_halfway_goes_on_from_there(swif, monkeypatch):
    swif.server.add_jobs("w", [{"command": "true", "ram_bytes": 1000}] * 5, create=True)
    monkeypatch.setattr(jobs, "SET_SIZE", 1)
    calls, modify = [], jobs.EFFECTS["modify"]

    def die_once(*arguments):
        calls.append(modify(*arguments))
        if len(calls) == 3:
            raise KeyboardInterrupt

    monkeypatch.setitem(jobs.EFFECTS, "modify", die_once)
    path = f"/api/v1/workflows/{Workflow.objects.get().id}/modify-jobs/"
    body = {"all": True, "ram_bytes": {"operation": "add", "value": 1}}

    def post(body):
        return swif.server.client.post(path, body, "application/json", headers={"Idempotency-Key": "k"}).json()

    with pytest.raises(KeyboardInterrupt):
        post(body)
    assert post(body)["changed"] == 5
    assert list(Job.objects.values_list("site_jobs__ram_bytes", flat=True)) == [1001] * 5
    assert "used for another request" in post(body | {"force": True})["detail"]

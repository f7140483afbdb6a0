"""Loading tasks, creating streams, and the rules."""

from datetime import timedelta
from pathlib import Path

import pytest
from django.core import mail
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.tasks import batch_job, document, executions, fan_out, job, load, log, run, statuses, stream_statuses, task
from workflows.models import Attempt, Job, Workflow
from workflows.pipelines.models import Instance, Process, Stream, Task
from workflows.pipelines.streams import expansion


def test_each_condition_is_met_or_skipped_and_skips_cascade(swif):
    run(
        swif,
        job("good"),
        job("bad", "exit 3"),
        job("onSuccess", after="good bad"),
        job("further", after="onSuccess"),
        job("onFailed", after="bad:FAILED"),
        job("notFailed", after="good:FAILED"),
        job("onSkipped", after="further:SKIPPED"),
        job("onDone", after="good:DONE bad:DONE further:DONE"),
    )
    ran = dict.fromkeys(["good[0]", "onFailed[0]", "onSkipped[0]", "onDone[0]"], "SUCCESS")
    skipped = dict.fromkeys(["onSuccess[0]", "further[0]", "notFailed[0]"], "SKIPPED")
    assert statuses() == ran | skipped | {"bad[0]": "FAILED"}
    assert stream_statuses() == {"0": "FAILED"}
    assert set(Job.objects.filter(outcome="skipped", attempt_count=0).values_list("name", flat=True)) == set(skipped)
    assert swif.try_to("wait T").code == 1


@pytest.mark.once
def test_a_wait_covers_every_substream_at_any_depth(swif, cluster):
    cluster.auto_run = False
    crumb = task("crumb", job("work"))
    chunk = task(
        "chunk", job("split", "(( PIPELINE_STREAM )) || { " + fan_out("crumb", 2) + "; }", creates="crumb"), crumb
    )
    run(swif, job("split", fan_out("chunk", 2), creates="chunk"), job("merge", after="chunk.crumb.work"), chunk)
    for name, why in [
        ("split[0]", "its substreams are yet to be created"),
        ("chunk.split[0.0]", "its substreams are yet to be created"),
        ("crumb.work[0.0.0]", "2 left"),
        ("crumb.work[0.0.1]", "1 left"),
        # It creates none.
        ("chunk.split[0.1]", "its substreams are yet to be created"),
    ]:
        assert swif.why("merge[0]") == f"waiting for chunk.crumb.work to succeed ({why})"
        assert "merge waits for chunk.crumb.work to succeed" in swif("diagnose T").out
        batch_job(cluster, name).run()
        swif.settle(3)
    assert statuses()["merge[0]"] == "SUBMITTED"
    assert stream_statuses() == dict.fromkeys(["0.0", "0.0.0", "0.0.1", "0.1"], "SUCCESS") | {"0": "RUNNING"}


@pytest.mark.once
def test_substreams_that_were_not_created_count_as_skipped_only_if_their_creator_did_not_succeed(swif):
    run(
        swif,
        job("none", creates="empty"),
        job("fails", fan_out("lost", 2) + "; false", creates="lost shared"),
        job("first", creates="either"),
        job("second", after="first:FAILED", creates="either"),
        job("afterEmpty", after="empty.p"),
        job("afterLost", after="lost.p"),
        job("handler", after="lost.p:SKIPPED shared.p:DONE"),
        job("afterEither", after="either.p"),
        *(task(name, job("p")) for name in ("empty", "lost", "shared", "either")),
    )
    found = statuses()
    assert [found[f"{name}[0]"] for name in ("afterEmpty", "afterLost", "handler", "afterEither")] == [
        *("SUCCESS", "SKIPPED", "SUCCESS", "SUCCESS")
    ]
    assert stream_statuses() == {"0": "FAILED"}


@pytest.mark.once
def test_a_failure_counts_once_the_automatic_retries_and_the_rules_are_spent(swif):
    tries = 'echo "$PIPELINE_PROCESS $PIPELINE_EXECUTIONNUMBER.$PIPELINE_AUTORETRYNUMBER" >> ${HERE}/tries; '
    load(
        swif,
        job("flaky", tries + "(( PIPELINE_AUTORETRYNUMBER == 1 ))", autoRetryMaxAttempts=2),
        job("hopeless", tries + "pipelineSet why full; exit 3", after="flaky", autoRetryMaxAttempts=1, retryOn="3"),
        job("picky", tries + "exit 4", after="hopeless:DONE", autoRetryMaxAttempts=5, retryOn="3"),
        job(
            "handler",
            "echo ${WHY}",
            after="hopeless:FAILED",
            variables={"WHY": '${pipeline.processInstance("hopeless").getVariable("why")}'},
        ),
    )
    swif("add-rule T -exit-code 4 -max-attempts 2")
    swif.pipeline("createStream T -D", f"HERE={Path.cwd()}")
    swif.settle()
    expected = ["flaky 1.0", "flaky 1.1", "hopeless 1.0", "hopeless 1.1", "picky 1.0", "picky 1.1"]
    assert Path("tries").read_text().splitlines() == expected
    assert (log("handler[0]"), set(executions().values())) == ("full\n", {1})
    # The rules look at every problem again, which changes nothing.
    swif("add-rule T -exit-code 9")
    swif.settle()
    assert (Attempt.objects.count(), statuses()["hopeless[0]"]) == (7, "FAILED")


@pytest.mark.sampled
@pytest.mark.parametrize(("action", "execution"), [("retry", 2), ("bless", 1)])
def test_retrying_or_blessing_a_failure_rolls_back_what_followed(swif, action, execution):
    run(
        swif,
        job("a", fan_out("sub", 1) + "; (( PIPELINE_EXECUTIONNUMBER > 1 ))", creates="sub"),
        job("b", after="sub.p"),
        job("handler", after="a:FAILED"),
        job("cleanUp", after="b:DONE"),
        job("apart"),
        task("sub", job("p")),
    )
    assert (statuses()["handler[0]"], stream_statuses()) == ("SUCCESS", {"0": "FAILED"})
    swif(f"{action}-jobs T")
    assert stream_statuses() == {"0": "RUNNING"}
    swif.settle()
    assert executions() == {
        "a[0]": execution,
        "b[0]": 2,
        "handler[0]": 2,
        "cleanUp[0]": 2,
        "apart[0]": 1,
        "sub.p[0.0]": 1,
    }
    assert (statuses()["handler[0]"], stream_statuses()) == ("SKIPPED", {"0": "SUCCESS", "0.0": "SUCCESS"})
    swif("wait T")


@pytest.mark.once
def test_abandoning_and_cancelling(swif, cluster):
    cluster.auto_run = cluster.obeys_cancel = False
    run(swif, job("a"), job("b"), job("c", after="b"), job("d", after="c:DONE"), job("handler", after="a:FAILED"))
    swif("cancel-jobs T a[0]")
    swif("abandon-jobs T c[0]")
    swif.settle()
    assert statuses() == {
        "a[0]": "CANCELING",
        "b[0]": "SUBMITTED",
        "c[0]": "CANCELED",
        "d[0]": "SUBMITTED",
        "handler[0]": "WAITING",
    }
    cluster.obeys_cancel = True
    swif.settle(5)
    swif("abandon-jobs T a[0]")
    for name in ("b[0]", "d[0]", "handler[0]"):
        batch_job(cluster, name).run()
    swif.settle(5)
    assert (statuses()["a[0]"], executions()["handler[0]"], stream_statuses()) == ("CANCELED", 1, {"0": "CANCELED"})


@pytest.mark.once
def test_a_job_that_vanishes_is_terminated(swif, cluster):
    cluster.auto_run = False
    run(swif, job("a"), *(job(status, after=f"a:{status}") for status in ("TERMINATED", "FAILED", "CANCELED")))
    (lost := batch_job(cluster, "a[0]")).start()
    swif.settle(31)
    lost.forgotten, cluster.auto_run = True, True
    for _ in range(2):
        swif.clock.shift(timedelta(minutes=4))
        swif.settle(3)
    handlers = {"TERMINATED[0]": "SUCCESS", "FAILED[0]": "SUCCESS", "CANCELED[0]": "SKIPPED"}
    assert (statuses(), stream_statuses()) == ({"a[0]": "TERMINATED", **handlers}, {"0": "TERMINATED"})


def test_stream_ids_prerequisites_and_versions(swif):
    load(swif, job("a"), task("sub", job("p")), needs="RUN:integer", version="1.10")
    assert load(swif, job("a"), version="1.9").out == "Loaded task T(1.9); swif2 knows it as the workflow T-1.9\n"
    pipeline = swif.pipeline
    assert "version 1.9 of task T is already loaded" in pipeline.refusal("load T.xml")
    assert pipeline("createStream --stream 7 --define RUN=1 T").out == "Created stream 7 of task T(1.10)\n"
    assert pipeline("-m DEV createStream T -S -1 -D RUN=2 --nStreams 2").out.split()[2::6] == ["8", "9"]
    assert pipeline("createStream 'T(1.9)' -m DEV").out == "Created stream 0 of task T(1.9)\n"
    for line, error in [
        ("createStream -S 5 --nStreams 3 -D RUN=1 T", "stream 7 of T already exists"),
        ("createStream T", "stream 10 of T: missing prerequisite: RUN"),
        ("createStream T -D RUN=x", "prerequisite RUN must be an integer"),
        ("createStream T -D RUN", "is not NAME=VALUE"),
        ("createStream T -S -5", "a stream id is from 0 to"),
        ("createStream T -n 0", "from 1 to 100000 streams"),
        ("createStream sub", "sub is a subtask"),
        ("createStream 'T(3)'", "task T has no version 3; it has: 1.10, 1.9"),
        ("createStream U", "there is no task named U"),
        ("find T b", "task T has no process 'b'; it has: a, sub.p"),
        ("find T a colour", "unknown field 'colour'"),
        ("rollbackStream T", "does not name a stream"),
        ("rollbackStream T[1]", "task T has no stream 1"),
        ("restart", "swifsite serve"),
        ("shutdown", "swif2 pause"),
    ]:
        assert error in pipeline.refusal(line)
    assert list(Stream.objects.order_by("id").values_list("number", "mode")) == [
        (7, "PROD"),
        (8, "DEV"),
        (9, "DEV"),
        (0, "DEV"),
    ]
    assert swif("status T").pairs["workflow_name"] == "T-1.10"
    assert "makes its own jobs" in swif.refusal("add-job T-1.9 true")
    assert "makes its own jobs" in swif.refusal("export T")


@pytest.mark.once
def test_a_bad_file_loads_nothing_and_validate_loads_nothing(swif):
    Path("good.xml").write_text(document(job("a"), task("sub", job("p"))))
    Path("bad.xml").write_text(document(job("a"), job("b", after="c")))
    assert swif.pipeline.refusal("load bad.xml").startswith("pipeline: bad.xml: line 3: process b waits for unknown")
    checked = swif.pipeline.try_to("validate bad.xml good.xml")
    assert (checked.code, checked.out) == (1, "good.xml: task T(1.0) is valid, with 1 subtask and 2 processes\n")
    assert "unknown site" in swif.pipeline.refusal("load good.xml --site moon")
    assert not Workflow.objects.exists()


def test_find_list_and_status(swif):
    run(swif, job("split", fan_out("sub", 3), creates="sub"), task("sub", job("p", "exit $((PIPELINE_STREAM == 1))")))
    pipeline = swif.pipeline
    assert pipeline("find T p stream status exitCode").out == "0.0,SUCCESS,0\n0.1,FAILED,1\n0.2,SUCCESS,0\n"
    assert pipeline("find --count sub p status").out == "2,SUCCESS\n1,FAILED\n"
    assert pipeline("find --count T/sub p --status canceled").out == "0\n"
    assert pipeline("find -c T p exitCode,status").out == "2,0,SUCCESS\n1,1,FAILED\n"
    assert pipeline("find T sub.p -s 0.2 streamId").out == "2\n"
    assert pipeline("find T split submitDate").out == f"{swif.attempt('split[0]').submitted_at:%Y-%m-%d %H:%M:%S}\n"
    assert pipeline("list").out.splitlines()[1].split(" | ")[-1] == "1"
    for name in ("T", "T[0]"):
        rows = [line.replace(" ", "") for line in pipeline("status", name).out.splitlines()[-3:]]
        assert rows == ["process|kind|throttle|SUCCESS|FAILED", "split|job|-|1|0", "sub.p|job|-|2|1"]
    assert pipeline("status sub[0.1]").pairs["status"] == "FAILED"
    assert pipeline("xml T").out == Path("T.xml").read_text()
    assert (pipeline("info").pairs["tasks"], "alive" in pipeline("ping").out) == ("1", True)


def test_throttles(swif, cluster):
    cluster.auto_run = False
    run(swif, job("split", fan_out("sub", 4), creates="sub"), task("sub", job("p"), job("q")))

    def submitted(line):
        swif.pipeline(f"throttle {line}")
        swif.settle(3)
        return sorted(name.removeprefix("sub.") for name, status in statuses().items() if status == "SUBMITTED")

    swif.pipeline("throttle T p 1")
    swif.pipeline("throttle T/sub 0")
    batch_job(cluster, "split[0]").run()
    swif.settle(3)
    assert swif.try_to("wait T").code == 1
    assert submitted("T/sub 3") == ["p[0.0]", "q[0.0]", "q[0.1]"]
    assert swif.why("sub.q[0.2]") == "the throttle of 3 on subtask sub is reached"
    swif.pipeline("throttle T 4")
    assert submitted("T/sub none") == ["p[0.0]", "q[0.0]", "q[0.1]", "q[0.2]"]
    assert swif.why("sub.p[0.1]") == "the throttle of 1 on process sub.p is reached"
    # What the engine has been given, and has not started, is taken back.
    swif.pipeline("throttle T q 2")
    batch_job(cluster, "sub.p[0.0]").run()
    assert submitted("T none") == ["p[0.1]", "q[0.0]", "q[0.1]", "q[0.2]"]


@pytest.mark.slow
def test_finishing_a_substream_costs_the_same_among_few_and_many(swif, cluster, monkeypatch):
    monkeypatch.setattr(expansion, "JOBS_PER_CHUNK", 250)
    cluster.auto_run = False
    split = 'seq -f "PipelineCreateStream.sub.%g: " ${N} >> pipeline_summary'
    load(swif, job("split", split, creates="sub"), job("merge", after="sub.p"), task("sub", job("p")))
    swif.pipeline("throttle T p 1")
    costs = []
    for stream, count in enumerate([3, 600]):
        swif.pipeline(f"createStream T -D N={count}")
        swif.settle(3)
        batch_job(cluster, f"split[{stream}]").run()
        swif.step_until(lambda: statuses().get(f"sub.p[{stream}.1]") == "SUBMITTED")  # noqa: B023
        assert Instance.objects.filter(stream__parent__number=stream).count() == count
        batch_job(cluster, f"sub.p[{stream}.1]").run()
        swif.step_until(lambda: swif.step("polling") or swif.attempt(f"sub.p[{stream}.1]").state != "dispatched")  # noqa: B023
        swif("abandon-jobs T", f"sub.p[{stream}.2]")
        with CaptureQueriesContext(connection) as queries:
            swif("abandon-jobs T", f"sub.p[{stream}.3]")
        costs.append(len(queries))
    assert abs(costs[0] - costs[1]) <= 1


@pytest.mark.once
def test_notify_tells_of_a_failed_stream(swif):
    load(swif, job("a", "exit ${CODE}"))
    swif("notify T -when failed -email me@example.org")
    swif.pipeline("createStream T -D CODE=0")
    swif.pipeline("createStream T -D CODE=1")
    swif.settle()
    [message] = mail.outbox
    assert (message.subject, "a: 1 FAILED" in message.body) == ("[Swif] stream T(1.0)[1] has failed", True)


def test_a_deleted_task_leaves_nothing(swif):
    run(swif, job("split", fan_out("sub", 2), creates="sub"), job("m", after="sub.p"), task("sub", job("p", "false")))
    swif("cancel T -delete")
    swif.settle(5)
    assert not any(model.objects.exists() for model in (Workflow, Task, Process, Stream, Instance))
    assert swif.leftovers() == []
    load(swif, job("again"))

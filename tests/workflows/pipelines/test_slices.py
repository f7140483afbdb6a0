"""Large changes are carried out in slices, and every commit between two of them is a state to go on from."""

import pytest

from tests import transactions
from tests.harness import check_books
from tests.tasks import batch_job, job, load, statuses, stream_statuses, task
from workflows.models import Attempt, Job, Workflow
from workflows.pipelines.launch import admission
from workflows.pipelines.launch.context import Context
from workflows.pipelines.models import Backlog, Stream
from workflows.pipelines.rollback import renewal, superseded
from workflows.pipelines.streams import creation, expansion
from workflows.state import rollbacks

SPLIT = 'seq -f "PipelineCreateStream.sub.%g: " ${FROM} ${N} >> pipeline_summary'


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    for module in (creation, superseded, renewal):
        monkeypatch.setattr(module, "STREAMS_PER_SLICE", 10)
    for module in (expansion, rollbacks):
        monkeypatch.setattr(module, "JOBS_PER_CHUNK", 10)
    monkeypatch.setattr(admission, "WITHDRAWN_PER_SLICE", 10)


def load_fan_out(swif, *more):
    parts = job("split", SPLIT, creates="sub"), job("merge", after="sub.p"), task("sub", job("p")), *more
    load(swif, *parts, variables={"FROM": 1})
    swif.pipeline("throttle T sub.p 0")


def until_created(swif, cluster, name):
    """The creator is done, and no analysis has followed."""
    batch_job(cluster, name).run()
    while swif.attempt(name).state == "dispatched":
        swif.clock.shift(1)
        swif.step("polling")
    swif.step("reap")


def test_no_transaction_grows_with_a_fan_out_or_its_rollback(swif):
    load_fan_out(swif)
    with transactions.recording() as costs:
        swif.pipeline("createStream T -D N=150")
        swif.settle()
        assert Job.objects.count() == 152
        swif("pause T")
        swif.pipeline("rollbackStream T[0]")
    assert (Job.objects.filter(superseded=True).count(), stream_statuses()) == (150, {"0": "RUNNING"})
    assert max(cost.rows for cost in costs) < 100


@pytest.mark.once
def test_no_transaction_grows_with_the_streams_that_are_created_or_rolled_back(swif):
    load(swif, job("p"))
    swif("pause T")
    with transactions.recording() as costs:
        swif.pipeline("createStream T --nStreams 120")
        assert Stream.objects.count() == 120
        swif.pipeline("rollbackStream -D A=1", *(f"T[{number}]" for number in range(120)))
    assert [(it.execution, it.arguments, len(it.earlier)) for it in Stream.objects.all()] == [(2, {"A": "1"}, 1)] * 120
    assert max(cost.rows for cost in costs) < 100


def test_half_a_fan_out_is_counted_hidden_and_can_be_rolled_back(swif, cluster):
    cluster.auto_run = False
    load_fan_out(swif)
    swif.pipeline("createStream T -D N=35")
    swif.settle()
    until_created(swif, cluster, "split[0]")
    swif.step("analysis")
    top = Stream.objects.get(parent=None)
    assert (top.substreams.count(), statuses()["merge[0]"]) == (10, "WAITING")
    assert Context(top.workflow).answer("substreams", top.id, "sub") == []
    assert "35 left" in swif.why("merge[0]")
    with transactions.recording(after_each=check_books):
        swif.pipeline("rollbackStream T[0] -D N=2")
    swif.settle()
    until_created(swif, cluster, "split[0]")
    swif.settle()
    assert dict(top.substreams.filter(latest=True).values_list("path", "execution")) == {"0.1": 2, "0.2": 2}


@pytest.mark.slow
def test_streams_that_are_yet_to_be_stored_keep_their_ids(swif, cluster):
    cluster.auto_run = False
    clashing = job("clash", "pipelineSet a 1; " + SPLIT, creates="sub", variables={"FROM": 25})
    load_fan_out(swif, clashing, job("next", "pipelineCreateStream sub -1", creates="sub"))
    swif.pipeline("createStream T -D N=25")
    swif.settle()
    for name in ("split[0]", "clash[0]", "next[0]"):
        until_created(swif, cluster, name)
    assert swif.attempt("clash[0]").details.endswith("stream 0.25 of sub already exists")
    swif.settle()
    assert sorted(Stream.objects.exclude(parent=None).values_list("number", flat=True)) == list(range(1, 27))
    swif.pipeline("rollbackProcess T[0] split")
    swif("pause T")
    assert set(stream_statuses()) == {"0", "0.26"}
    check_books()


@pytest.mark.slow
def test_a_rollback_of_nested_streams_skips_and_starts_nothing_until_it_is_whole(swif):
    middle = task(
        "sub",
        job("p", "seq -f 'PipelineCreateStream.leaf.%g: ' 12 >> pipeline_summary", creates="leaf"),
        task("leaf", job("q", "test $PIPELINE_STREAM != 12")),
    )
    load(swif, job("split", SPLIT, creates="sub"), job("merge", after="sub.leaf.q"), middle, variables={"FROM": 1})
    swif.pipeline("createStream T -D N=2")
    swif.settle()
    before, attempts = stream_statuses(), Attempt.objects.count()
    assert (before["0.2"], statuses()["merge[0]"]) == ("FAILED", "SKIPPED")
    swif("retry-jobs T -resurrect split[0]")
    while expansion.has_work(Workflow.objects.get()):
        check_books()
        assert (statuses()["merge[0]"], Attempt.objects.count()) == ("WAITING", attempts)
        swif.step("analysis")
    assert dict(Stream.objects.filter(latest=False).values_list("path", "status")) | {"0": "FAILED"} == before
    assert Job.objects.filter(superseded=True).count() == 26


@pytest.mark.once
def test_analysis_stores_the_streams_of_a_request_that_died(swif):
    def die():
        if Backlog.objects.exists():
            raise KeyboardInterrupt

    load(swif, job("p"))
    swif("pause T")
    with pytest.raises(KeyboardInterrupt), transactions.recording(after_each=die):
        swif.pipeline("createStream T --nStreams 25")
    assert Stream.objects.count() == 10
    assert "stream 24 of T already exists" in swif.pipeline.refusal("createStream T -S 24")
    swif.pipeline("createStream T")
    assert Stream.objects.latest("id").number == 25
    swif.settle(0)
    assert (Stream.objects.count(), Job.objects.count()) == (26, 26)

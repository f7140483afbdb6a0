"""Users' expressions run with no transaction open, and slow ones cost only their own task."""

import threading
from datetime import timedelta

import pytest

from tests import transactions
from tests.tasks import job, load, statuses
from workflows import plugins
from workflows.models import Attempt, Event, Workflow
from workflows.pipelines.formats import expressions
from workflows.pipelines.launch import admission, cpu_share, environment
from workflows.pipelines.models import Instance
from workflows.state.states import changing

pytestmark = pytest.mark.once

LONG = "run_" + "a" * 60
AMBIGUOUS = r"(\\w|[a-z]|_)*[.]root"
# RE2 has no references to groups.
HOPELESS = r'${FILE.matches("(\\w|[a-z]|_)*[.]root\\1") ? 1 : 2}'


def value(text, file):
    return expressions.evaluate(text, {"FILE": file}.get)


def test_a_pattern_that_backtracks_without_end_gives_the_right_answer():
    assert value(f'${{FILE.matches("{AMBIGUOUS}") ? 1 : 0}}', f"{LONG}.dat.root") == 0
    assert value(f'${{FILE.matches("{AMBIGUOUS}|.*") ? 1 : 0}}', f"{LONG}.dat.root") == 1
    assert value(f'${{FILE.replaceAll("^{AMBIGUOUS}", "")}}', f"{LONG}.dat.root") == f"{LONG}.dat.root"
    assert value(f'${{FILE.split("^{AMBIGUOUS}").size()}}', f"{LONG}.dat.root") == 1


def test_a_busy_thread_makes_no_pattern_fail():
    done = threading.Event()

    def spin():
        while not done.is_set():
            pass

    (neighbour := threading.Thread(target=spin)).start()
    try:
        assert {value(r'${FILE.matches("(a|b)*c\\1")}', "ab" * length + "cb") for length in range(300, 305)} == {"true"}
    finally:
        done.set()
        neighbour.join()


def test_one_that_takes_too_long_fails_its_own_instance_and_holds_no_transaction(swif, monkeypatch):
    evaluate, outside, depths = expressions.evaluate, transactions.depth(), set()
    monkeypatch.setattr(expressions, "evaluate", lambda *args: depths.add(transactions.depth()) or evaluate(*args))
    load(swif, job("p", settings={"maxCPU": HOPELESS}))
    swif.pipeline(f"createStream T -D FILE={LONG}.dat.root")
    swif.pipeline("createStream T -D FILE=short")
    swif.settle()
    swif.pipeline("rollbackStream T[1]")
    swif.settle()
    assert (statuses(), depths) == ({"p[0]": "FAILED", "p[1]": "SUCCESS"}, {outside})
    expected = f"maxCPU: {HOPELESS!r}: matches: the pattern takes too long, in process p of task T(1.0)"
    assert swif.attempt("p[0]").details == expected


def test_slow_ones_get_a_share_of_the_time_and_their_owner_is_told(swif, monkeypatch):
    monkeypatch.setattr(admission, "SECONDS_PER_PASS", 0)
    monkeypatch.setattr(cpu_share, "SHARE", 0.01)
    monkeypatch.setattr(cpu_share, "HEAD_START", timedelta(seconds=1))
    load(swif, job("p"), variables={"UNUSED": HOPELESS})
    for number in range(2):
        swif.pipeline(f"createStream T -D FILE={LONG}{number}.dat.root")
    swif.settle()
    assert statuses() == {"p[0]": "SUCCESS", "p[1]": "READY"}
    told = f"slow expressions get only 1% of a core, and the slowest is {HOPELESS!r}, in process p of task T(1.0)"
    assert (swif.why("p[1]"), Event.objects.filter(reason=f"held back: {told}").count()) == (told, 1)
    swif.clock.shift(cpu_share.CpuShare(Workflow.objects.get()).pause)
    swif.settle()
    assert statuses()["p[1]"] == "SUCCESS"


def test_what_was_evaluated_before_new_arguments_came_is_dropped(swif):
    load(swif, job("p", "echo ${A}"))
    swif.pipeline("createStream T -D A=old")
    workflow = Workflow.objects.get()
    prepared = plugins.of(workflow).prepare(workflow)
    swif.pipeline("rollbackStream T[0] -D A=new")
    with changing(workflow.id, "loop:analysis") as change:
        assert plugins.of(workflow).advance(change, prepared)
    assert (len(prepared.evaluated), Instance.objects.get().status) == (1, "READY")
    swif.settle()
    assert Attempt.objects.get().command == "echo new"


def test_dispatch_leaves_to_its_next_pass_what_it_has_no_time_to_evaluate(swif, monkeypatch):
    monkeypatch.setattr(environment, "SECONDS_PER_PASS", 0)
    load(swif, job("p"))
    swif.pipeline("createStream T --nStreams 2")
    swif.step("analysis")
    for submitted in (1, 2):
        swif.step("dispatch")
        assert Attempt.objects.exclude(batch_id="").count() == submitted

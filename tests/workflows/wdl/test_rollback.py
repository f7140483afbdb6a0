from pathlib import Path

import pytest

from tests import transactions
from tests.harness import check_books
from tests.wdls import ADD, document, task, workflow
from workflows.models import Job
from workflows.wdl import rollback, transitions
from workflows.wdl.models import Run

COUNT = task("count", "cat '~{path}'", "String path", "Int n = read_int(stdout())")
INNER = document(
    ADD, workflow("call add { input: a = n }  call add as aside { input: a = 0 }", "Int sum = add.sum", "Int n")
)
BODY = """
  call count { input: path }
  call add as apart { input: a = 100 }
  scatter (i in range(count.n)) { call add as varying { input: a = i } }
  scatter (j in [10, 20]) {
    call add as early { input: a = j }
    call add as late { input: a = early.sum, b = count.n }
    call inner.main as sub { input: n = early.sum }
  }
  call add as last { input: a = late.sum[0] + sub.sum[1], b = length(varying.sum) }
"""
TEXT = document('import "inner.wdl"\n', ADD, COUNT, workflow(BODY, "Int sum = last.sum", "String path", "outer"))


def start(wdl):
    Path("n").write_text("2")
    return wdl.run(TEXT, {"outer.path": f"{Path.cwd()}/n"}, imports={"inner.wdl": INNER})


def names(**conditions):
    return sorted(Job.objects.filter(**conditions).values_list("name", flat=True))


def previewed(swif, job):
    preview = swif(f"rollback w -names '{job}' -dry-run -display json").json
    return [sorted(each["name"] for each in preview[part]["shown"]) for part in ("reset", "superseded")]


@pytest.mark.slow
def test_a_rollback_runs_again_what_follows_and_scatters_anew(wdl, swif):
    assert start(wdl) == {"sum": 11 + 2 + 22 + 2}
    reached = [["count", "last", "late[0]", "late[1]"], ["varying[0]", "varying[1]"]]
    assert previewed(swif, "count") == reached
    Path("n").write_text("3")
    swif("rollback w -names count")
    assert swif.why("last") == "waiting for its inputs: late.sum, sub.sum, varying.sum"
    swif.settle()
    assert (wdl.outputs(), [names(execution=2), names(superseded=True)]) == ({"sum": 11 + 3 + 22 + 3}, reached)


@pytest.mark.slow
def test_a_rollback_in_one_shard_leaves_the_others(wdl, swif):
    start(wdl)
    assert previewed(swif, "sub[1].aside") == [["last", "sub[1].aside"], []]
    reached = [["early[0]", "last", "late[0]"], ["sub[0].add", "sub[0].aside"]]
    assert previewed(swif, "early[0]") == reached
    swif("rollback w -names early[0]")
    swif.settle()
    assert (wdl.outputs(), [names(execution=2), names(superseded=True)]) == ({"sum": 37}, reached)
    assert set(Job.objects.filter(execution=2).values_list("outcome", "attempt_count")) == {("succeeded", 2)}


@pytest.mark.once
def test_no_transaction_of_a_rollback_grows_with_a_scatter(wdl, swif, monkeypatch):
    body = """
      call add as first { input: a = 1 }
      scatter (i in range(20 * first.sum)) { scatter (k in [1]) { call add as gone { input: a = i } } }
      scatter (j in range(40)) { call add as again { input: a = first.sum } }
    """
    wdl.add(document(ADD, workflow(body)), cache=False)
    swif.run("-joblimit 1")
    assert (Job.objects.count(), Run.objects.get().shards) == (81, 120)
    swif("pause w")
    monkeypatch.setattr(rollback, "SCOPES_PER_SLICE", 10)
    monkeypatch.setattr(transitions, "CHUNK", 10)
    with transactions.recording(after_each=check_books) as costs:
        swif("retry-jobs w -resurrect first")
        swif.settle(0)
    assert (len(names(superseded=True)), Run.objects.get().shards) == (40, 40)
    assert Job.objects.filter(name__startswith="again", unmet=0).count() == 0
    assert max(cost.rows for cost in costs) < 70

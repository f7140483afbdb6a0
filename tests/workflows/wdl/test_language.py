import pytest

from tests.wdls import ADD, document, task, workflow
from workflows.errors import Invalid
from workflows.models import Job
from workflows.wdl import evaluation, expansion

TWICE = document(
    ADD,
    workflow("call add { input: a = n, b = n }", "Int doubled = add.sum  Int same = n", "Int n", name="twice"),
)


def test_scatters_conditionals_and_sub_workflows_nest(wdl):
    body = """
      call add as base { input: a = 9 }
      scatter (i in range(3)) {
        if (i != 1) {
          call lib.twice { input: n = i + base.sum }
        }
        scatter (j in range(i)) {
          Int product = 10 * i + j
        }
      }
      call add as total after twice { input: a = select_first(twice.doubled), b = length(flatten(product)) }
    """
    outputs = "Array[Int?] doubled = twice.doubled  Array[Array[Int]] products = product  Int sum = total.sum"
    text = document('import "lib/twice.wdl" as lib\n', ADD, workflow(body, outputs))
    assert wdl.run(text, imports={"lib/twice.wdl": TWICE}) == {
        "doubled": [20, None, 24],
        "products": [[], [10], [20, 21]],
        "sum": 23,
    }
    assert list(Job.objects.order_by("id").values_list("name", flat=True)) == [
        "base",
        "twice[0].add",
        "twice[2].add",
        "total",
    ]


def test_a_shard_s_call_starts_without_waiting_for_what_only_another_needs(wdl, cluster):
    cluster.auto_run = False
    body = """
      call add as slow { input: a = 1 }
      scatter (i in [1, 2]) {
        call add as first { input: a = i }
        if (true) { call add as second { input: a = first.sum, b = slow.sum } }
      }
    """
    wdl.start(document(ADD, workflow(body, "Array[Int?] sums = second.sum")))
    assert set(wdl.outcomes()) == {"slow", "first[0]", "first[1]"}
    cluster.auto_run = True
    for job in reversed(cluster.jobs.copy()):
        assert not Job.objects.filter(name__startswith="second").exists()
        job.run()
        wdl.swif.settle(3)
    assert wdl.outputs() == {"sums": [4, 5]}


def test_a_wide_scatter_is_made_in_steps_and_gathered_in_order(wdl, monkeypatch):
    monkeypatch.setattr(expansion, "MOST_SCOPES", 7)
    monkeypatch.setattr(expansion, "CHUNK", 5)
    body = "scatter (i in range(6)) { scatter (j in range(4)) { Int x = 4 * i + j + length(late) } }"
    body += "scatter (k in range(9)) { Int late = k }"
    assert wdl.run(document(workflow(body, "Array[Int] all = flatten(x)"))) == {"all": list(range(9, 33))}


@pytest.mark.once
def test_a_large_map_is_looked_up_as_a_small_one_is(wdl):
    body = "Map[String, Int] m = as_map(zip(prefix('k', range(200)), range(200)))  scatter (k in keys) { Int n = m[k] }"
    text = document(workflow(body, "Array[Int] found = n", "Array[String] keys"))
    assert wdl.run(text, {"main.keys": ["k199", "k0"]}) == {"found": [199, 0]}
    with pytest.raises(Invalid, match="n: Map key not found"):
        wdl.add(text, {"main.keys": ["k200"]})


@pytest.mark.once
def test_values_of_every_type_come_through_unchanged(wdl):
    struct = "struct Sample { String name  Int? depth  Map[Int, Float] weights  Pair[Boolean, Array[String]] flags }\n"
    through = task("through", "true", "Sample given", "Sample same = given")
    sample = {
        "name": "ä 'q' \"\\ $HOME\n",
        "depth": None,
        "weights": {"9": 1.0, "10": 2.5, "2": -1e-9},
        "flags": {"left": True, "right": []},
    }
    body = "scatter (each in [sample]) { call through { input: given = each } }"
    outputs = "Sample back = through.same[0]  Array[Int] order = keys(back.weights)  String f = '~{back.weights[9]}'"
    found = wdl.run(document(struct, through, workflow(body, outputs, "Sample sample")), {"main.sample": sample})
    assert found == {"back": sample, "order": [9, 10, 2], "f": "1.000000"}


@pytest.mark.once
def test_defaults_nulls_and_inputs_of_calls(wdl):
    show = task("show", "true", "Int a = 1  Int? b = 2  Int c = 3", "Array[Int?] seen = [a, b, c]")
    body = "call show { input: a = nothing, b = nothing }  call lib.twice { input: n = late }"
    inputs = "Int? nothing  Int late = length(show.seen)  Int given = 5"
    outputs = "Array[Int?] seen = show.seen  Int doubled = twice.doubled  Int kept = given"
    text = document('import "twice.wdl" as lib\n', show, workflow(body, outputs, inputs))
    found = wdl.run(text, {"main.show.c": 30, "main.given": None}, imports={"twice.wdl": TWICE})
    assert found == {"seen": [1, None, 30], "doubled": 6, "kept": 5}


@pytest.mark.once
def test_a_lone_task_runs_and_a_workflow_without_an_output_section_gives_its_calls_outputs(wdl):
    assert wdl.run(document(ADD), {"add.a": 4}) == {"sum": 5}
    bare = "workflow main { scatter (i in [1, 2]) { call add { input: a = i } } }"
    assert wdl.run(document(ADD, bare, version="1.0"), name="bare") == {"add.sum": [2, 3]}


@pytest.mark.once
def test_wdl_1_2_has_variables_and_knows_its_own_attempt(wdl):
    text = """version 1.2
      task t {
        input { env String word = "a 'b' $c" }
        command <<<
          echo "$word ~{task.attempt} ~{task.cpu}"
          exit ~{if task.attempt < 1 then 1 else 7}
        >>>
        output {
          String said = read_string(stdout())  Int code = task.return_code  Array[Int] disks = values(task.disks)
        }
        requirements { cpu: 2  max_retries: 1  return_codes: [7]  disks: "1 GB" }
      }
    """
    assert wdl.run(text) == {"said": "a 'b' $c 1 2.000000", "code": 7, "disks": [10**9]}


def test_a_workflow_takes_several_runs_and_no_other_jobs(wdl, swif):
    wdl.run(document(ADD), {"add.a": 1})
    assert wdl.run(document(ADD), {"add.a": 7}) == {"sum": 8}
    assert "makes its own jobs" in swif.refusal("add-job w true")
    swif("cancel w -delete")
    swif.settle()
    assert not Job.objects.exists()


def test_shards_that_are_shared_among_evaluators_get_their_own_values(wdl, monkeypatch, tmp_path):
    monkeypatch.setattr(evaluation, "ITEMS_PER_EVALUATOR", 3)
    monkeypatch.setattr(evaluation, "MOST_EVALUATORS", 2)
    files = [tmp_path / f"part{size}" for size in range(7)]
    for size, file in enumerate(files):
        file.write_text("x" * size)
    body = "scatter (file in files) { Int bytes = round(size(file)) }"
    text = document(workflow(body, "Array[Int] sizes = bytes", "Array[File] files"))
    assert wdl.run(text, {"main.files": list(map(str, files))}) == {"sizes": list(range(7))}

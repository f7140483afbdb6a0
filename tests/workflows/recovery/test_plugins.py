"""After a restore, pipelines and WDL runs grow again from what the ledgers kept."""

from pathlib import Path

import pytest
from django.db import transaction

from tests import tasks
from tests.workflows.recovery.backups import as_version_0_1_0_left_it, audit, poll, run_all, runs
from workflows.models import Job, LostAttempt, Workflow


def pipeline(swif, count):
    part = tasks.task("part", tasks.job("work", f"{count}; pipelineSet square $((n * n))"))
    split = f"{count}; for n in 2 3; do pipelineCreateStream part $n n=$n; done; pipelineSet unit m"
    total = f"""
open("{Path.cwd()}/runs", "a").write("total\\n")
parts = pipeline.getCurrentStream().getSubStreams("part")
pipeline.setVariable("sum", sum(int(it.getProcessInstance("work").getVariable("square")) for it in parts))
"""
    values = '${pipeline.getProcessInstance("total").getVariable("sum")}'
    values += '${pipeline.getProcessInstance("split").getVariable("unit")}'
    tasks.load(
        swif,
        tasks.job("split", split, creates="part"),
        tasks.script("total", total, after="part.work"),
        tasks.job("report", f"{count}; echo $answer > {Path.cwd()}/answer", "total", variables={"answer": values}),
        part,
    )


@pytest.mark.once
@pytest.mark.sampled
@pytest.mark.parametrize("stream", ["before", "after"])
def test_a_pipeline_grows_again_from_what_its_processes_had_told_it(swif, cluster, backups, count, stream):
    pipeline(swif, count)
    if stream == "before":
        swif.pipeline("createStream T")
    backup = backups.make()
    if stream == "after":
        swif.pipeline("createStream T")
    cluster.auto_run = False
    swif.settle()
    run_all(swif, cluster)
    run_all(swif, cluster)
    swif.settle()
    assert (len(cluster.alive()), len(runs())) == (1, 4)

    # The second time, the ledger also has what the first restored database did.
    for _ in range(1 if stream == "before" else 2):
        backups.restore(backup)
        if stream == "after":
            swif.pipeline("createStream T")
        poll(swif)
        run_all(swif, cluster)
        assert list(swif.progress().values()) == ["done"] * 5
        assert runs() == ["part.work[0.2]", "part.work[0.3]", "report[0]", "split[0]", "total"]
    assert (Path("answer").read_text(), LostAttempt.objects.count(), audit()) == ("13m\n", 0, [])
    assert Job.objects.get(name="total[0]").instance.variables == {"sum": 13}


@pytest.mark.once
@pytest.mark.slow
def test_a_stream_with_a_lost_one_s_number_and_other_arguments_runs(swif, backups, tmp_path):
    tasks.load(swif, tasks.job("work", f"echo $run >> {tmp_path}/runs"))
    backup = backups.make()
    swif.pipeline("createStream T -D run=1")
    swif.settle()
    backups.restore(backup)
    swif.pipeline("createStream T -D run=2")
    poll(swif)
    assert (swif.progress(), runs()) == ({"work[0]": "done"}, ["1", "2"])


WDL = """version 1.0
task square {
  input { Int n }
  command <<< COUNT; echo $((~{n} * ~{n})) > out >>>
  output { File made = "out"  Int value = read_int("out") }
}
task add {
  input { Array[File] files  Int first }
  command <<< COUNT; echo $((~{first} + $(cat '~{sep="' '" files}' | paste -sd+))) >>>
  output { Int sum = read_int(stdout()) }
}
workflow main {
  call square as seed { input: n = 1 }
  scatter (n in [seed.value + 1, 3]) { call square { input: n = n } }
  call add { input: files = square.made, first = seed.value }
  output { Int sum = add.sum }
}
"""


@pytest.mark.once
@pytest.mark.slow
def test_a_wdl_run_goes_on_with_the_values_that_its_calls_had_given(swif, cluster, backups, count):
    Path("main.wdl").write_text(WDL.replace("COUNT", count))
    cluster.auto_run = False
    assert swif.try_to("add-wdl w -wdl main.wdl").code == 0
    swif("run w")
    backup = backups.make()
    swif.settle()
    run_all(swif, cluster)
    cluster.alive()[0].run()
    poll(swif)
    assert len(runs()) == 2

    backups.restore(backup)
    poll(swif)
    cluster.auto_run = True
    run_all(swif, cluster)
    assert swif("wdl-outputs w").json == {"main.sum": 14}
    assert (len(runs()), len(set(runs())), audit()) == (4, 4, [])


@pytest.mark.once
@pytest.mark.slow
def test_a_pipeline_whose_results_0_1_0_did_not_keep_is_paused(swif, cluster, backups, count):
    tasks.load(swif, tasks.job("a", count), tasks.job("b", count, "a"), tasks.job("mend", count, "a:FAILED"))
    swif.pipeline("createStream T")
    backup = backups.make()
    swif.settle()
    transaction.savepoint_rollback(backup)
    as_version_0_1_0_left_it(swif)
    backups.recover(None, "--go-on")
    for name in ("a[0]", "b[0]"):
        poll(swif)
        assert (swif.progress()[name], Workflow.objects.get().suspended) == ("SWIF_SYSTEM_ERROR", True)
        swif("bless-jobs T -problems SWIF_SYSTEM_ERROR")
        poll(swif)
        swif("run T")
    assert (set(swif.progress().values()), runs()) == ({"done"}, ["a[0]", "b[0]"])

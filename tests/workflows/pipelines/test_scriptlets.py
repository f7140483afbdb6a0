"""Scriptlets as attempts: the real runtime, started through the owner's shell and answered by the loop."""

import os
import signal
from pathlib import Path

import psutil
import pytest

from tests.harness import change
from tests.tasks import job, load, log, run, script, statuses, stream_statuses, task
from transfers.catalog.models import Version
from workflows.errors import Invalid
from workflows.models import Attempt, Workflow
from workflows.pipelines.launch import throttles
from workflows.pipelines.launch.context import Context
from workflows.pipelines.models import Instance, Stream


def test_it_reads_the_pipeline_and_the_catalog_and_its_effects_commit(swif, site, cluster, tmp_path):
    # Only the stand-in's compute nodes have that variable.
    change(site, scratch=f"{tmp_path}/$FAKE_ID")
    Path("shared.py").write_text("def half(n):\n    print 'halving', n\n    return n / 2\n")
    split = f"""
        execfile("{Path.cwd()}/shared.py")
        for n in range(half(pipeline.getProcessInstance("count").getVariable("n"))):
            pipeline.createSubstream("sub", n, "SQUARE=%d" % (n * n))
        datacatalog.registerDataset("RAW", "/Runs/raw:r%d" % RUN, "/data/r.dat", "nRun=%d" % RUN)
    """
    total = """
        streams = pipeline.getCurrentStream().getSubStreams("sub")
        pipeline.setVariable("total", sum([each.getProcessInstance("p").getVariable("got") for each in streams]))
        print datacatalog.getDatasets("/Runs", True, True, "*", True, "nRun == 7", None, None, None).size()
    """
    version = '${datacatalog.getDatasetLatestVersion("r7", "/Runs", "raw")}'
    run(
        swif,
        job("count", "pipelineSet n 7"),
        script("split", split, after="count", creates="sub"),
        script("total", total, after="sub.p"),
        job(
            "last", f"echo {version} " + '${pipeline.processInstance("total").getVariable("total") + 1}', after="total"
        ),
        task("sub", job("p", "pipelineSet got $SQUARE")),
        define="RUN=7",
    )
    assert (log("split[0]"), log("total[0]"), log("last[0]")) == ("halving 7\n", "1\n", "0 6\n")
    assert len(cluster.jobs) == 5
    assert swif.leftovers() == []


@pytest.mark.once
def test_a_script_that_fails_in_any_way_fails_alone_and_has_no_effect(swif, settings):
    settings.SWIF_SCRIPT_SECONDS, settings.SWIF_SCRIPT_BYTES = 2, 300 * 10**6
    effects = 'pipeline.setVariable("x", 1)\npipeline.createSubstream("sub", %d)\n'
    effects += 'datacatalog.registerDataset("RAW", "/F:d", "/data/d")\n'
    ends = {
        "raises": ("x = 1 / 0", "SLURM_FAILED"),
        "loops": ("while 1: pass", "SLURM_TIMEOUT"),
        "hoards": ("x = 'x' * 10**9", "SLURM_OUT_OF_MEMORY"),
        "floods": ("while 1: print 'x' * 10000", "SLURM_FAILED"),
        "crashes": ("import os; os.abort()", "SLURM_FAILED"),
        "refused": ('datacatalog.addDatasetMetaData("none", "/F", None, {"a": "b"})', "SWIF_OUTPUT_FAIL"),
    }
    scripts = [script(name, effects % n + end, creates="sub") for n, (name, (end, _)) in enumerate(ends.items())]
    run(swif, *scripts, script("fine", "pass"), task("sub", job("p")))
    assert swif.progress() == {"fine[0]": "done"} | {f"{name}[0]": problem for name, (_, problem) in ends.items()}
    assert (Stream.objects.count(), Version.objects.count(), Instance.objects.exclude(variables={}).count()) == (
        1,
        0,
        0,
    )
    raised = swif.attempt("raises[0]")
    assert raised.telling_line.startswith("T.xml, line 5: ZeroDivisionError")
    assert "x = 1 / 0" in Path(raised.stderr_path).read_text()


def sleepers(swif, count):
    text = f"import os, time\nopen('{Path.cwd()}/pid%d' % pipeline.stream, 'w').write(str(os.getpid()))\n"
    load(swif, script("s", text + f"while not os.path.exists('{Path.cwd()}/go'): time.sleep(0.02)"))
    swif.pipeline(f"createStream T -n {count}")
    swif.step_until(lambda: Path("pid0").exists() and Path("pid0").read_text())
    return psutil.Process(int(Path("pid0").read_text()))


@pytest.mark.once
def test_only_so_many_run_at_once_and_one_can_be_cancelled(swif, monkeypatch):
    monkeypatch.setattr(throttles, "SCRIPTLETS_AT_ONCE", 1)
    first = sleepers(swif, 2)
    assert swif.why("s[1]") == "a task runs 1 scriptlets at a time"
    swif("cancel-jobs T s[0]")
    swif.step_until(Path("pid1").exists)
    assert not first.is_running()
    Path("go").touch()
    swif.settle()
    assert stream_statuses() == {"0": "CANCELED", "1": "SUCCESS"}


@pytest.mark.once
def test_one_whose_host_goes_down_is_retried(swif):
    session = os.getsid(sleepers(swif, 1).pid)
    family = psutil.Process(session)
    for each in [family, *family.children(recursive=True)]:
        each.send_signal(signal.SIGKILL)
    Path("go").touch()
    swif.clock.shift(60)
    swif.settle()
    assert (list(Attempt.objects.order_by("id").values_list("problem", flat=True)), statuses()) == (
        ["SLURM_NODE_FAIL", ""],
        {"s[0]": "SUCCESS"},
    )


@pytest.mark.once
def test_it_is_told_nothing_of_another_task(swif):
    for name in ("T", "Other"):
        load(swif, job("a"), name=name)
        swif.pipeline("createStream", name)
    context, other = Context(Workflow.objects.get(name="T-1.0")), Stream.objects.get(task__name="Other")
    assert context.answer("task_streams", other.task_id, 0) == []
    for question in [("stream", other.id), ("substreams", other.id, "sub"), ("stream", "x"), ("drop",)]:
        with pytest.raises(Invalid):
            context.answer(*question)

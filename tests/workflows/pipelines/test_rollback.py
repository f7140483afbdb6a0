"""What test_random_pipelines.py leaves out: arguments, history, batch jobs that linger, and the catalog."""

import pytest

from swifsite.client import datacat
from tests.tasks import batch_job, executions, fan_out, job, log, run, script, statuses, task
from transfers.catalog.models import Version
from workflows.datasets import relatives
from workflows.models import Job
from workflows.pipelines.models import Instance, Stream


@pytest.mark.slow
def test_new_arguments_and_earlier_executions(swif):
    split = job("split", "pipelineSet n $N; for n in $(seq $N); do pipelineCreateStream sub $n; done", creates="sub")
    run(
        swif,
        split,
        job("merge", after="sub.p"),
        task("sub", job("p", "echo $N $GAIN")),
        needs="N:integer",
        define="N=2,GAIN=1",
    )
    assert "N must be an integer" in swif.pipeline.refusal("rollbackStream T[0] -D N=x")
    assert swif.pipeline("rollbackStream T[0] -D N=1").out.splitlines() == [
        *("Reset 2 jobs", "  split[0]", "  merge[0]", "Superseded 2 substreams", "  sub[0.1]", "  sub[0.2]"),
        *("Superseded 2 jobs", "  sub.p[0.1]", "  sub.p[0.2]"),
    ]
    swif.settle()
    assert swif.pipeline("rollbackProcess T[0.1] p -D GAIN=3").out == "Reset 2 jobs\n  merge[0]\n  sub.p[0.1]\n"
    swif.settle()
    assert (log("sub.p[0.1]"), executions()) == ("1 3\n", {"split[0]": 2, "merge[0]": 3, "sub.p[0.1]": 3})
    found = swif.pipeline("find --all T p stream executionNumber isLatest status").out
    assert found == "0.1,1,0,SUCCESS\n0.2,1,0,SUCCESS\n0.1,2,0,SUCCESS\n0.1,3,1,SUCCESS\n"
    [earlier], top = Instance.objects.get(job__name="split[0]").earlier, Stream.objects.get(parent=None)
    assert (earlier["status"], earlier["variables"], earlier["by"]) == ("SUCCESS", {"n": "2"}, "owner")
    assert (top.execution, [each["arguments"] for each in top.earlier]) == (2, [{"N": "2", "GAIN": "1"}])
    assert swif("retry-jobs T -resurrect sub.p[0.2]").out.startswith("Retried 0 jobs")
    assert swif("show-job T -name sub.p[0.2] -display json").json["job_superseded"] is True
    assert swif("rollback T sub.p[0.2]").out == "Reset 0 jobs\n"


@pytest.mark.once
@pytest.mark.slow
def test_a_successor_waits_for_the_batch_job_that_it_supersedes(swif, cluster):
    cluster.auto_run = cluster.obeys_cancel = False
    run(
        swif,
        job("split", fan_out("sub", 2), creates="sub"),
        task("sub", job("p", fan_out("leaf", 1), creates="leaf"), task("leaf", job("q"))),
    )
    batch_job(cluster, "split[0]").run()
    swif.settle(3)
    lingering, finishing = batch_job(cluster, "sub.p[0.0]"), batch_job(cluster, "sub.p[0.1]")
    swif.pipeline("rollbackStream T[0.1]")
    assert swif.pipeline("find -a T p stream jobId --status canceled").out == f"0.1,{finishing.id}\n"
    swif.pipeline("rollbackProcess T[0] split")
    swif.settle(3)
    finishing.run()
    batch_job(cluster, "split[0]").run()
    swif.settle(3)
    assert statuses() == {"split[0]": "SUCCESS", "sub.p[0.0]": "READY", "sub.p[0.1]": "SUBMITTED"}
    assert "confirmed gone" in swif("diagnose T").out
    lingering.end("CANCELLED")
    swif.settle(10)
    assert statuses()["sub.p[0.0]"] == "SUBMITTED"
    assert (
        list(Job.objects.filter(superseded=True).values_list("state", "instance__status"))
        == [("abandoned", "CANCELED")] * 2
    )


@pytest.mark.once
def test_only_its_owner_gives_new_arguments(swif):
    run(swif, job("a"))
    operator = swif.person("operator", "operator").pipeline
    assert "may not change what runs" in operator.refusal("--user owner rollbackStream T[0] -D A=1")
    assert "may not change what runs" in operator.refusal("--user owner createStream T")
    assert operator("--user owner rollbackStream T[0]").out.startswith("Reset 1 job")


@pytest.mark.slow
def test_datasets_descend_from_those_upstream_and_are_superseded(swif):
    def register(name, after="", **more):
        text = (
            f'datacatalog.registerDataset("D", "/F/g:{name}%d" % pipeline.stream, "/data/{name}%d" % pipeline.stream)'
        )
        return script(name, text, after, **more)

    swif.using(datacat)("registerDataset D /F /data/given")
    sub = task("sub", register("part"))
    run(
        swif,
        register("raw"),
        job("split", fan_out("sub", 2), "raw", "sub"),
        register("whole", "sub.part"),
        sub,
        define="IN=/data/given",
    )

    def ancestors(name):
        found = relatives.ancestors(Version.objects.get(dataset__name=name, superseded=False)).found
        return sorted((each.generation, each.version.dataset.name, each.version.number) for each in found)

    assert ancestors("whole0") == [(1, "given", 0), (1, "part0", 0), (1, "part1", 0), (2, "raw0", 0)]
    touched = swif.pipeline("rollbackStream T[0.1]").out.partition("Marked 2 dataset versions as superseded")[2]
    assert touched.split() == ["/F/g/part1;v=0", "/F/g/whole0;v=0"]
    swif.settle()
    swif("cancel T -delete")
    swif.settle(5)
    assert not Job.objects.exists()
    assert ancestors("whole0") == [(1, "given", 0), (1, "part0", 0), (1, "part1", 1), (2, "raw0", 0)]

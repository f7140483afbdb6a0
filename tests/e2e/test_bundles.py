"""Bundles on the testbed's real Slurm."""

import os
from collections import Counter

import pytest

from tests import tasks, testbed, wdls
from tests.disk import leftovers
from tests.e2e.server import eventually
from tests.testbed import batch_jobs, slurm

# Others in this group take the cluster's nodes down.
pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("slurm")]

HOG = "perl -e '$x = q(x) x 150e6; sleep 60'"


def is_clean(top, root):
    return not leftovers(root) and not [job for job in batch_jobs(top) if job[2] in ("PENDING", "RUNNING")]


@pytest.mark.every_slurm
def test_many_jobs_share_a_few_of_slurms_and_each_ends_in_its_own_way(farm, tmp_path):
    server = farm()
    odd = {"memory": HOG, "time": "sleep 600", "failed": "exit 3", "abandoned": "sleep 600", "killed": "sleep 600"}
    jobs = [{"name": name, "command": command} for name, command in odd.items()]
    for n in range(60):
        outputs = [{"local": "out", "remote": f"results/{n}"}]
        jobs.append({"name": f"j{n}", "command": f"echo {n} | tee out >> {tmp_path}/ran", "outputs": outputs})
    server.load([{"ram_bytes": 10**8, "time_secs": 2 if job["name"] == "time" else 120, **job} for job in jobs])
    server.swif2("run w -bundle 5min")
    # The two that go on running delay none of the others.
    expected = {"done": 60, "attempting": 2, "SLURM_OUT_OF_MEMORY": 1, "SLURM_TIMEOUT": 1, "SLURM_FAILED": 1}
    eventually(lambda: Counter(server.states().values()) == expected and "slurm_id" in server.jobs()["killed"])
    assert [(tmp_path / f"results/{n}").read_text() for n in range(60)] == [f"{n}\n" for n in range(60)]
    killed = str(server.jobs()["killed"]["slurm_id"])
    assert slurm("squeue", "-h", "-j", killed, "-o", "%l %m").split() == ["5:00", "104M"]
    server.swif2("abandon-jobs w -names abandoned")
    slurm("scancel", killed)
    eventually(lambda: server.states()["killed"] == "SLURM_CANCELLED")
    server.swif2("abandon-jobs w -all")
    eventually(lambda: is_clean(tmp_path, tmp_path / "swif dir"))
    assert sorted(map(int, (tmp_path / "ran").read_text().split())) == list(range(60))
    assert ({job["num_attempts"] for job in server.jobs().values()}, len(batch_jobs(tmp_path)) < 30) == ({1}, True)
    server.output("swifsite", "audit")


def test_pipeline_processes_and_wdl_calls_run_in_a_sites_bundles_over_ssh(server):
    with testbed.open_directory() as top:
        root = testbed.make_directory(top / "scratch", user := os.environ["TESTBED_SSH_USER"]) / "swif dir"
        server.configure(name="local", batch="local", root=str(server.directory / "home/local"), home=True)
        server.configure(
            name="far",
            batch="slurm",
            root=str(root),
            default=True,
            bundle="10min",
            host="127.0.0.1",
            port=int(os.environ["TESTBED_SSH_PORT"]),
            user=user,
            key=os.environ["TESTBED_SSH_KEY"],
            known_hosts=os.environ["TESTBED_SSH_KNOWN_HOSTS"],
            env=testbed.site_env(),
            poll_interval=2,
        )
        client = server.start().client()
        steps = tasks.job("first", "pipelineSet SEEN $SLURM_JOB_ID"), tasks.job("second", "true", after="first")
        (server.directory / "T.xml").write_text(tasks.document(*steps, version="1"))
        [task] = client.load_task(server.directory / "T.xml")
        client.create_streams(task, count=6)
        square = wdls.task("square", "echo $((~{n} * ~{n}))", "Int n", "Int out = read_int(stdout())")
        body = "scatter (n in range(8)) { call square { input: n = n } }"
        (server.directory / "w.wdl").write_text(
            wdls.document(square, wdls.workflow(body, "Array[Int] all = square.out"))
        )
        client.add_wdl("w", server.directory / "w.wdl", {})
        client.run("w")
        for name, count in (("w", 8), (task["workflow_name"], 12)):
            server.swif2("wait", name, "-timeout", "120s")
            attempts = [attempt for job in client.jobs(name) for attempt in job["attempts"]]
            assert [bool(each["bundle_queue"]) for each in attempts] == [True] * count
            assert len({each["batch_id"] for each in attempts}) < count
        assert client.wdl_outputs("w")["main.all"] == [n * n for n in range(8)]
        server.swif2("pause w")
        server.swif2("pause", task["workflow_name"])
        eventually(lambda: is_clean(top, root))


@pytest.fixture
def small_partition():
    """One node, which it gives out whole, for at most five minutes."""
    slurm("scontrol", "create", "PartitionName=small", "Nodes=n4", "OverSubscribe=EXCLUSIVE", "MaxTime=5")
    yield "small"
    slurm("scancel", "--partition=small")
    eventually(lambda: not slurm("squeue", "-h", "-p", "small"))
    slurm("scontrol", "delete", "PartitionName=small")


@pytest.mark.slow
def test_steps_of_srun_share_a_whole_node_in_a_bundle_that_is_shortened_to_fit(server, small_partition, tmp_path):
    keys = {"batch": "slurm", "default": True, "env": testbed.site_env(), "poll_interval": 1, "sbatch_omitted": ["mem"]}
    server.configure(name="farm", root=str(tmp_path / "root"), **keys)
    # None of them ends until all four steps are running.
    meet = f"echo task >> {tmp_path}/met; until [ $(wc -l < {tmp_path}/met) -ge 4 ]; do sleep 0.1; done"
    job = {"partition": small_partition, "ram_bytes": 10**8, "time_secs": 60}
    commands = [f"srun sh -c '{meet}'"] * 3 + [f"srun sh -c '{meet}; perl -e \"\\$x = q(x) x 150e6; sleep 2\"'"]
    server.start().load([{**job, "command": command} for command in commands])
    server.swif2("run w -bundle 30min")
    server.swif2("wait w -timeout 120s")
    assert ((tmp_path / "met").read_text(), len({job["slurm_id"] for job in server.jobs().values()})) == (
        "task\n" * 4,
        1,
    )

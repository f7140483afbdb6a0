"""A pool, on the testbed's real HTCondor and Slurm."""

import os
import time
from collections import Counter

import pytest

from tests.e2e.server import eventually
from tests.testbed import condor, slurm

pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("slurm")]


def nodes(pool, state):
    return [node for node in pool.status()["nodes"] if node["state"] == state]


def slots(name):
    return condor.as_user("condor_status", "-constraint", f'SwifPilot == "{name}"', "-af", "Name").split()


@pytest.mark.parametrize(("count", "most", "login", "base"), [(16, 2, "ssh", "PILOT"), (500, 3, "sudo", "COMMON")])
@pytest.mark.sampled
def test_short_jobs_rent_nodes_and_outlive_a_cancelled_pilot_and_a_killed_server(real_pool, count, most, login, base):
    server, home = real_pool.start(login, base, most=most), real_pool.home
    # The first few stay until the pilot has been cancelled under them.
    stay = f"until test -e {home}/go; do sleep 0.2; done"
    finish = f"echo $SWIF_JOB_NAME >> {home}/finished"
    commands = [f"set -e; {stay if number < 4 * most else ':'}; {finish}" for number in range(count)]
    jobs = [{"name": f"j{number}", "command": command, "time_secs": 300} for number, command in enumerate(commands)]
    server.load([*jobs, {"name": "wide", "command": "true", "cpu_cores": 5}])
    server.swif2("run w")
    eventually(lambda: [node["running_jobs"] for node in nodes(real_pool, "busy")] == [4] * most)
    assert f"waiting for a node: the class small has its limit of {most} nodes" in server.swif2("diagnose w")

    victim = nodes(real_pool, "busy")[0]
    slurm("scancel", victim["batch_id"])
    server.kill(everything=True)
    eventually(lambda: victim["batch_id"] not in real_pool.in_slurm())
    (home / "go").touch()
    server.start()
    if count > 100:
        eventually(lambda: (home / "finished").exists() and len((home / "finished").read_text().split()) > 200, 240)
        slurm("scancel", "--batch", "--signal=TERM", nodes(real_pool, "busy")[0]["batch_id"])
        server.kill()
        server.start()
    server.swif2("wait w -timeout 300", code=1)

    found = server.jobs()
    assert "fits no node class of the pool pool. It needs 5 cores" in found.pop("wide")["job_attempt_problem_details"]
    ends = Counter((job["job_status"], job["num_attempts"]) for job in found.values())
    assert ends == {("done", 1): count - 4, ("done", 2): 4}
    assert sorted((home / "finished").read_text().split()) == sorted(found)
    real_pool.wait_until_empty()
    status = real_pool.status()
    assert (status["nodes"], slots(victim["name"])) == ([], [])
    assert [node["batch_id"] for node in status["ended"] if node["failure"]] == [victim["batch_id"]]
    assert status["node_hours"][0]["used"] > 0


@pytest.mark.slow
def test_a_standby_node_stays_while_the_server_lives_and_leaves_when_it_dies(real_pool):
    server = real_pool.start(least=1)
    [node] = eventually(lambda: nodes(real_pool, "idle"))
    server.swif2("add-job w -create true")
    server.swif2("run w")
    server.swif2("wait w -timeout 60")
    # Twice the time for which it would stay by itself.
    time.sleep(30)
    assert real_pool.in_slurm() == [node["batch_id"]]
    server.kill(everything=True)
    eventually(lambda: not real_pool.in_slurm())


@pytest.mark.slow
def test_a_node_takes_only_its_logins_jobs_and_only_those_that_it_has_time_for(real_pool):
    real_pool.start(least=1, time="10min")
    [node] = eventually(lambda: nodes(real_pool, "idle"))
    real_pool.server.stop()
    tag = condor.as_user("condor_status", "-constraint", f'SwifPilot == "{node["name"]}"', "-af", "SwifLogin").strip()
    description = f"executable = /bin/touch\nshould_transfer_files = NO\ninitialdir = {real_pool.home}\n"
    for name, login, seconds in [("other", "another", 60), ("long", tag, 590), ("fits", tag, 60)]:
        job = f'arguments = {name}\nMY.SwifLogin = "{login}"\nMY.SwifWallSeconds = {seconds}\nqueue\n'
        condor.as_user("condor_submit", "-", stdin=description + job)
    eventually(lambda: not real_pool.in_slurm())
    assert [name for name in ("other", "long", "fits") if (real_pool.home / name).exists()] == ["fits"]


@pytest.mark.slow
def test_a_paused_pool_lets_its_job_finish_and_starts_no_other(real_pool):
    server, home = real_pool.start(most=1), real_pool.home
    for name in "ab":
        server.swif2(f"add-job w -create -name {name} -cores 4", f"until test -e {home}/go; do sleep 0.2; done")
    server.swif2("run w")
    eventually(lambda: nodes(real_pool, "busy"))
    real_pool.configure(most=1, pool={"paused": True})
    eventually(lambda: nodes(real_pool, "draining"))
    time.sleep(3)
    (home / "go").touch()
    real_pool.wait_until_empty()
    eventually(lambda: server.states() == {"a": "done", "b": "attempting"})
    assert server.jobs()["a"]["num_attempts"] == 1
    # HTCondor 25 first tries it on the node that has left, and calls it running for those seconds.
    eventually(lambda: "waiting for a node: the pool pool is paused" in server.swif2("diagnose w"))


@pytest.mark.slow
def test_a_node_that_is_killed_outright_loses_its_slots_and_no_job(real_pool):
    server, home = real_pool.start(most=1), real_pool.home
    server.swif2("add-job w -create -name a", f"! mkdir {home}/first || exec sleep 600")
    server.swif2("run w")
    [node] = eventually(lambda: (home / "first").exists() and nodes(real_pool, "busy"))
    slurm("scancel", "--signal=KILL", node["batch_id"])
    server.swif2("wait w -timeout 120")
    assert (server.jobs()["a"]["num_attempts"], slots(node["name"])) == (2, [])
    real_pool.wait_until_empty()


@pytest.mark.slow
def test_a_pilot_that_cannot_start_says_why_and_a_mended_pool_goes_on(real_pool):
    server = real_pool.start(pool={"master": "/nowhere/condor_master"})
    server.swif2("add-job w -create true")
    server.swif2("run w")
    eventually(lambda: "Slurm says FAILED: /nowhere/condor_master is not found" in server.swif2("diagnose w"))
    real_pool.configure(pool={"master": "", "config": ""})
    server.swif2("wait w -timeout 60")
    real_pool.wait_until_empty()


@pytest.mark.slow
def test_a_worker_with_the_shared_token_gets_no_job_whatever_it_claims(real_pool):
    server, owner = real_pool.start(pool={"paused": True}), os.environ["TESTBED_SSH_USER"]
    claims = {"AuthenticatedIdentity": f'"{owner}@testbed"', "SLOT_TYPE_1_STARTD_ATTRS": "AuthenticatedIdentity"}
    with condor.pilot(**claims):
        server.swif2("add-job w -create -name a true")
        server.swif2("run w")
        eventually(lambda: "the pool pool is paused" in server.swif2("diagnose w") or server.states() == {"a": "done"})
        # A later job of the same user has been matched with it, so the first has had its chance.
        job = f"executable = /bin/touch\narguments = later\nshould_transfer_files = NO\ninitialdir = {real_pool.home}\n"
        condor.as_user("condor_submit", "-", stdin=f"{job}queue\n")
        eventually((real_pool.home / "later").exists)
        assert (
            condor.as_user("condor_q", "-constraint", f'regexp("^{real_pool.home}/", Iwd)', "-af", "NumJobStarts")
            == "0\n"
        )


@pytest.mark.slow
def test_the_collector_overrules_what_a_worker_says_of_itself(real_pool):
    claims = {"AuthenticatedIdentity": '"somebody@testbed"', "SLOT_TYPE_1_STARTD_ATTRS": "AuthenticatedIdentity"}
    with condor.pilot(**claims) as id:
        listed = condor.as_user("condor_status", "-constraint", f'PilotId == "{id}"', "-af", "MyAddress", *claims)
        address, identity, _ = listed.split()
        claimed = condor.as_user("condor_status", "-direct", address, "-af", "AuthenticatedIdentity")
        assert (claimed, identity) == ("somebody@testbed\n", "pilot@testbed")
